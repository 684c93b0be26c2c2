"""kvpress's KVzip, KVzap and Compactor, run on a dense.Model's transformers module."""

import kvpress
import torch
import transformers
from kvpress.presses.kvzap_press import KVzapModel


def kvzip_scores(model, context, *, plus):
    """[L, H, positions], where the template's prefix scores 0."""
    scores = []

    class Scoring(kvpress.KVzipPress):
        def compress_post(self, _model):
            scores.append(self.score_val[:, 0].clone())

    with Scoring(compression_ratio=0.5, kvzip_plus_normalization=plus)(model.module):
        cache = transformers.DynamicCache()
        model.module.model(input_ids=torch.tensor([context]), past_key_values=cache)
    return scores[0]


def compactor_scores(model, context, **settings):
    """[L, H, positions]. Each layer draws the sketch that winnow does."""
    scores = []

    class Seeded(kvpress.CompactorPress):
        def score(self, module, *arguments):
            with torch.random.fork_rng():
                torch.manual_seed(module.layer_idx)
                scores.append(super().score(module, *arguments))
            return scores[-1]

    with Seeded(**settings)(model.module):
        cache = transformers.DynamicCache()
        model.module.model(input_ids=torch.tensor([context]), past_key_values=cache)
    return torch.cat(scores)


def kvzap_kept(model, tokens, mark, predictor_folder, threshold, window):
    """A mask [L, H, positions], after a prefill up to `mark` and then one token at a time."""

    class Local(kvpress.KVzapPress):
        def post_init_from_model(self, _model):
            self.kvzap_model = KVzapModel.from_pretrained(predictor_folder)

    cache = transformers.DynamicCache()
    with kvpress.DMSPress(Local(), threshold, window, decoding=True)(model.module):
        for piece in [tokens[:mark], *([token] for token in tokens[mark:])]:
            model.module.model(input_ids=torch.tensor([piece]), past_key_values=cache)

    kept = torch.ones(*model.shape[:2], len(tokens), dtype=torch.bool)
    for index, layer in enumerate(model.layers):
        if layer.self_attn.masked_key_indices is not None:
            _, heads, positions = layer.self_attn.masked_key_indices
            kept[index, heads, positions] = False
    return kept
