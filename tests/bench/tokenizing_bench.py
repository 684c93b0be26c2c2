"""How long a running stream waits for a token while one huge prompt is tokenized.

usage: ./dev python tests/bench/tokenizing_bench.py
"""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from default_model import GREEDY, PATIENCE, api, serve

BYTES = 8 << 20  # The most that Tokenize takes.
PROSE = (Path(__file__).resolve().parents[2] / "docs/examples/report.txt").read_text()
PIECES = {"prose": PROSE.encode("ascii", "ignore").decode(), "one word": "endlessness"}


def arrivals(call, times):
    times.extend(time.monotonic() for _ in call)


def report(what, times, work):
    start = time.monotonic()
    work()
    end = time.monotonic()
    while times[-1] < end:
        time.sleep(0.01)
    waits = [b - a for a, b in itertools.pairwise(list(times)) if b > start and a < end]
    print(
        f"{what:18} took {end - start:4.1f} s; the stream got {len(waits):3} tokens and waited"
        f" {1e3 * statistics.median(waits):.0f} ms, at most {1e3 * max(waits):.0f}",
        flush=True,
    )


def main():
    with serve("--kv-cache", "320MiB") as server, ThreadPoolExecutor(1) as reader:
        times = []
        call = server.stub.GenerateStream(api.GenerateStreamRequest(token_ids=[300], **GREEDY))
        reader.submit(arrivals, call, times)
        # Bytes both ways, so that this process does not hold up its own reader.
        channel, _ = server.connect(("grpc.max_receive_message_length", -1))
        tokenize = channel.unary_unary("/winnow.v1.InferenceService/Tokenize")
        with channel:
            time.sleep(1)
            report("nothing", times, lambda: time.sleep(3))
            for name, piece in PIECES.items():
                prompt = (piece * (BYTES // len(piece)))[:BYTES]
                wire = api.TokenizeRequest(prompt=prompt).SerializeToString()
                report(f"8 MiB of {name}", times, lambda wire=wire: tokenize(wire, PATIENCE))
        call.cancel()


if __name__ == "__main__":
    main()
