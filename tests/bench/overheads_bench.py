"""What reuse, HTTP and scraping cost: one load under each, in turns, since the machine drifts.

usage: ./dev python tests/bench/overheads_bench.py [ROUNDS]
"""

import contextlib
import json
import math
import re
import statistics
import sys
import threading
import urllib.request
from pathlib import Path

import huggingface_hub

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))

from server import Server, run

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LOAD = ("--requests", 8, "--input-tokens", 18, "--output-tokens", 10, "--no-limit", "--json")


def throughput(*target):
    result = run("bench", *LOAD, *target)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["output_tokens_per_second"]


@contextlib.contextmanager
def scraping(url):
    done = threading.Event()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        while not done.wait(0.05):
            direct.open(f"{url}/metrics").read()

    thread = threading.Thread(target=scrape)
    thread.start()
    yield
    done.set()
    thread.join()


def main(rounds):
    folder = huggingface_hub.snapshot_download(
        MODEL, allow_patterns=["*.json", "model.safetensors"]
    )
    flags = ("--kv-cache", "160MiB")
    with Server(folder, *flags) as plain, Server(folder, *flags, "--no-reuse") as forgetful:
        url = re.search(r"http://\S+", plain.output())[0]

        def scraped():
            with scraping(url):
                return throughput("--server", plain.address)

        runs = {
            "gRPC": lambda: throughput("--server", plain.address),
            "--no-reuse": lambda: throughput("--server", forgetful.address),
            "HTTP": lambda: throughput("--url", url),
            "scraped": scraped,
        }
        rates = {name: [] for name in runs}
        for turn in range(rounds):
            for name in list(runs)[:: -1 if turn % 2 else 1]:
                rates[name].append(runs[name]())
    for name, own in rates.items():
        ratios = [math.log(a / b) for a, b in zip(own, rates["gRPC"], strict=True)]
        error = statistics.stdev(ratios) / math.sqrt(rounds)
        print(
            f"{name:11} median {statistics.median(own):5.1f} tokens a second, best {max(own):5.1f};"
            f" against gRPC {math.exp(statistics.mean(ratios)):.3f} ± {error:.3f}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
