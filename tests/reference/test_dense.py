"""The reference and its checkpoints can be trusted. No server runs here."""

import pytest
import torch
import transformers

import checkpoints
import dense
import oracle
import policies
import prompts


def last_logprobs(module, tokens):
    return module(torch.tensor([tokens]), logits_to_keep=20).logits[0].log_softmax(-1)


@pytest.mark.parametrize("name", [*checkpoints.FAMILIES, "small"])
def test_chunks_equal_transformers(name):
    model = dense.load(checkpoints.model_folder(name))
    tokens = prompts.raw_prose(model, 60).tokens
    cache = dense.Cache(model, tokens)
    for end in (45, 46, 60):
        cache.run_to(end)
    actual = cache.logits(slice(-20, None)).log_softmax(-1)
    oracle.assert_close(actual, last_logprobs(model.module, tokens))


@pytest.mark.parametrize("name", ["qwen3", "llama"])
def test_ignoring_a_checkpoints_rope_scaling_would_show(name):
    folder = checkpoints.model_folder(name)
    model = dense.load(folder)
    plain = {"rope_type": "default", "rope_theta": model.config.rope_parameters["rope_theta"]}
    unscaled = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, rope_parameters=plain
    )
    tokens = prompts.raw_prose(model, 300).tokens
    gap = last_logprobs(unscaled, tokens) - last_logprobs(model.module, tokens)
    assert gap.abs().mean() > 30 * oracle.MEAN_TOLERANCE


def test_ties_go_to_the_newer_entry_then_to_the_lower_cell():
    ranking = torch.tensor([[1.0, 0, 0], [0, 0, 0]])
    assert policies.best(ranking, 2).int().tolist() == [[1, 0, 1], [0, 0, 0]]
    assert policies.best(ranking, 4).int().tolist() == [[1, 1, 1], [0, 0, 1]]
