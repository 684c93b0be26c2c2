"""How long four running streams wait while a long prompt goes by, for each size of step.

usage: ./dev python tests/bench/latency_bench.py PROMPT_TOKENS none|contourkv STEP_TOKENS...
"""

import itertools
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from default_model import GREEDY, PATIENCE, api, serve

STREAMS = 4


def arrivals(call, times):
    for message in call:
        times.extend([time.monotonic()] * len(message.token_ids))


def measure(prompt_tokens, policy, step_tokens):
    rng = random.Random(0)

    def prompt(length):
        return rng.choices(range(300, 30000), k=length)

    flags = ("--kv-cache", "1GiB", "--max-num-batched-tokens", step_tokens)
    with serve(*flags) as server, ThreadPoolExecutor(STREAMS) as readers:
        streams = [[] for _ in range(STREAMS)]
        requests = [api.GenerateStreamRequest(token_ids=prompt(8), **GREEDY) for _ in streams]
        calls = [server.stub.GenerateStream(request) for request in requests]
        for call, times in zip(calls, streams, strict=True):
            readers.submit(arrivals, call, times)
        time.sleep(1)
        start = time.monotonic()
        eviction = {} if policy == "none" else {policy: {}}
        server.generate(PATIENCE, token_ids=prompt(prompt_tokens), eviction=eviction, max_tokens=1)
        end = time.monotonic()
        for call in calls:
            call.cancel()
    pairs = [pair for times in streams for pair in itertools.pairwise(times)]
    waits = [after - before for before, after in pairs if start < after < end]
    print(
        f"{step_tokens:4} a step: the prompt took {end - start:.1f} s, in which a stream got"
        f" {len(waits) / STREAMS:.0f} tokens and waited {statistics.median(waits):.2f} s,"
        f" at most {max(waits):.2f}",
        flush=True,
    )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    for size in sys.argv[3:]:
        measure(int(sys.argv[1]), sys.argv[2], int(size))
