"""Plots throughput against the pool's size, with and without eviction.

usage: ./dev python tests/bench/pool_bench.py IMAGE

Each point sends as many requests as the pool can finish at once.
"""

import sys

import matplotlib.pyplot as plt

from default_model import TOKEN_BYTES, bench, serve

POOLS = [32, 64, 128, 256]  # MiB.
PROMPT, ANSWER = 64, 704
# The most entries that a request holds.
PEAKS = {"rkv:budget=160,buffer=64": 224, "none": PROMPT + ANSWER}


def throughput(pool, eviction):
    requests = (pool << 20) // (TOKEN_BYTES * PEAKS[eviction])
    lengths = ("--input-tokens", PROMPT, "--output-tokens", ANSWER)
    with serve("--kv-cache", f"{pool}MiB", "--eviction", eviction) as server:
        report = bench("--server", server.address, "--requests", requests, *lengths)
    rate = report["output_tokens_per_second"]
    print(f"{pool} MiB, {eviction}: {requests} requests, {rate:.1f} tokens a second", flush=True)
    return requests, rate


def plot(results, image):
    figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
    for eviction in PEAKS:
        points = [results[pool, eviction] for pool in POOLS]
        axes.plot(POOLS, [rate for _, rate in points], "o-", label=eviction)
        for pool, (requests, rate) in zip(POOLS, points, strict=True):
            axes.annotate(requests, (pool, rate), (-4, 7), textcoords="offset points", fontsize=8)
    axes.set_xscale("log", base=2)
    axes.set_xticks(POOLS, map(str, POOLS))
    axes.set(xlabel="Pool (MiB)", ylabel="Output tokens a second")
    axes.set_ylim(0, 1.12 * max(rate for _, rate in results.values()))
    axes.set_title(f"Answers of {ANSWER} tokens; labels are requests at once", fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(title="Eviction")
    figure.savefig(image, dpi=110)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    plot({(pool, each): throughput(pool, each) for pool in POOLS for each in PEAKS}, sys.argv[1])
