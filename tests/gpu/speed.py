"""The benchmarks, beside their targets. Those are for an H100, so missing one is no failure."""

import json
import time

from processes import run, serving, write_model

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": False,
}
SAMPLING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "ignore_eos": True}


def report(name, figure, target):
    print(f"{name:<44}{figure:>10}   (target on an H100: {target})")


def one_stream(winnow, folder, config, tokens, flags=()):
    """As a client sees it, with a prompt of 32 tokens."""
    with serving(winnow, write_model(folder, config), "--device", "cuda", *flags) as complete:
        complete(prompt=[0] * 32, max_tokens=4, **SAMPLING)  # captures the graph
        start = time.monotonic()
        response = complete(prompt=[1] * 32, max_tokens=tokens, **SAMPLING)
        rate = response["usage"]["completion_tokens"] / (time.monotonic() - start)
    report("One stream, tokens a second", f"{rate:.1f}", "140 or more")
    return rate


def steady_state(steady_bench, folder, config, flags=()):
    output = run(steady_bench, "rkv", write_model(folder, config), *flags, capture=True)
    none, rkv = runs = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    for one in runs:
        one["rate"] = one["tokens"] / one["seconds"]
        print(
            f"  {one['eviction']:<5}{one['requests']:4} requests in {one['pool_use']:.0%} of the "
            f"pool: {one['rate']:.0f} tokens a second, {1e3 * one['seconds'] / one['steps']:.1f} "
            f"ms a step, {one['cuts']} cuts"
        )
    report("R-KV's throughput over no eviction's", f"{rkv['rate'] / none['rate']:.2f}", "4 or more")
    share = rkv["eviction_seconds"] / rkv["seconds"]
    report("Eviction's share of the time", f"{share:.1%}", "5% at most")
    return runs
