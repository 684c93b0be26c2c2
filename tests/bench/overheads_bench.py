"""What reuse, HTTP and scraping cost: one load under each, in turns, since the machine drifts.

usage: ./dev python tests/bench/overheads_bench.py [ROUNDS]
"""

import contextlib
import math
import statistics
import sys
import threading
import urllib.request

from default_model import bench, serve

LOAD = ("--requests", 8, "--input-tokens", 18, "--output-tokens", 10)


def throughput(*target):
    return bench(*LOAD, *target)["output_tokens_per_second"]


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
    flags = ("--kv-cache", "160MiB")
    with serve(*flags) as plain, serve(*flags, "--no-reuse") as forgetful:
        url = plain.url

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
