"""`winnow bench`'s workloads, and its --url against winnow and a stand-in for another server."""

import http.server
import json
import socket
import threading

import pytest

from server import assert_fails_in_one_line, run

SMALL = ("--requests", 3, "--input-tokens", 40, "--output-tokens", 5)


def report(*flags):
    result = run("bench", *flags, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_lengths_from_a_range_and_poisson_arrivals(server):
    lengths = ("--input-tokens", "10-50", "--output-tokens", "2-6")
    flags = ("--server", server.address, "--requests", 8, *lengths)
    at_once, spread = report(*flags, "--no-limit"), report(*flags, "--request-rate", 50)
    assert 8 * 10 < at_once["input_tokens"] == spread["input_tokens"] < 8 * 50
    assert 8 * 2 < at_once["output_tokens"] == spread["output_tokens"] < 8 * 6
    assert spread["workload"]["input_tokens"] == [10, 50]
    assert at_once["limit"] is spread["limit"] is None
    for name in ("first_token_seconds", "inter_token_seconds"):
        ranks = [spread[name][key] for key in ("p50", "p90", "p99", "max")]
        assert ranks == sorted(ranks)


def test_url_reports_what_grpc_does(server):
    flags = (
        *SMALL,
        "--context-tokens",
        32,
        "--eviction",
        "streaming:budget=16,buffer=8",
        "--no-limit",
    )
    web, grpc = report("--url", server.url, *flags), report("--server", server.address, *flags)
    for key in ("model", "input_tokens", "output_tokens", "eviction", "cut_short"):
        assert web[key] == grpc[key]
    assert web["cache"]["full_bytes"] == grpc["cache"]["full_bytes"] > web["cache"]["bytes"] > 0
    assert web["inter_token_seconds"]["max"] < web["seconds"]


def test_only_a_repeated_seed_finds_its_prompts_cached(server):
    for door in (("--server", server.address), ("--url", server.url)):
        flags = (*door, *SMALL, "--no-limit")
        report(*flags, "--seed", 1)
        assert report(*flags, "--seed", 1)["cached_share"] >= 0.8
        assert report(*flags)["cached_share"] < 0.1


class Foreign(http.server.BaseHTTPRequestHandler):
    """Streams a chunk a token, with no running count. The model's name picks a fault."""

    def do_GET(self):
        assert self.path == "/v1/models"
        self.answer(200, json.dumps({"data": [{"id": "theirs"}]}))

    def do_POST(self):
        assert self.path == "/v1/completions"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"key": self.headers["Authorization"]})
        fault, count = body["model"], body["max_tokens"]
        if fault == "refuses" or (fault == "refuses one" and len(self.server.requests) == 4):
            return self.answer(400, json.dumps({"error": {"message": "not\ntoday"}}))
        if fault == "refuses one" and len(self.server.requests) > 1:
            return self.rfile.read()  # Until the client leaves.
        if fault == "stops early":
            count -= 1
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": count}
        events = [{"choices": [{"text": "a", "finish_reason": None}], "usage": None}] * count
        if fault == "fails":
            events.append({"error": {"message": "out of memory"}})
        if fault != "breaks off":
            events.append({"choices": [{"text": "", "finish_reason": "length"}]})
        if fault != "counts nothing":
            usage["prompt_tokens_details"] = {"cached_tokens": 10}
            events.append({"choices": [], "usage": usage})
        lines = [*map(json.dumps, events), "[DONE]"]
        return self.answer(200, ": hello\r\n\r\n" + "".join(f"data: {x}\r\n\r\n" for x in lines))

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def foreign():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Foreign) as running:
        running.requests = []
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def test_url_sends_another_server_nothing_of_our_own(foreign):
    result = report("--url", foreign.url + "/v1/", "--api-key", "k", "--vocab-size", 100, *SMALL)
    assert (result["model"], result["input_tokens"], result["output_tokens"]) == ("theirs", 120, 15)
    assert (result["cached_tokens"], result["cached_share"]) == (30, 0.25)
    assert result["cache"] is result["limit"] is result["peak_batch"] is None
    _warm_up, *requests = foreign.requests
    assert len(requests) == 3
    for request in requests:
        assert max(request.pop("prompt")) < 100
        assert request == {
            "model": "theirs",
            "max_tokens": 5,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            "key": "Bearer k",
        }


def test_prompts_repeat_only_with_a_seed(foreign):
    def prompts(*flags):
        foreign.requests.clear()
        report("--url", foreign.url, *SMALL, *flags)
        return {tuple(request["prompt"]) for request in foreign.requests[1:]}

    assert len(prompts() | prompts()) == 6
    assert len(prompts("--seed", 1) | prompts("--seed", 1)) == 3


def test_url_counts_what_really_came(foreign):
    flags = ("--url", foreign.url, *SMALL, "--model")
    result = report(*flags, "counts nothing")
    assert (result["input_tokens"], result["output_tokens"], result["cut_short"]) == (120, 15, 0)
    text = run("bench", *flags, "stops early").stdout
    assert "3 requests ended early" in text
    assert "25% of 120 input tokens" in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--model", "refuses"), "answered 400: not today"),
        (("--model", "refuses one"), "answered 400"),
        (("--model", "fails"), "out of memory"),
        (("--model", "breaks off"), "finish_reason"),
        (("--request-rate", 0), "--request-rate"),
        (("--input-tokens", "9-8"), "64-512"),
    ],
)
def test_a_failure_is_one_line(foreign, flags, words):
    assert_fails_in_one_line(run("bench", "--url", foreign.url, "--requests", 3, *flags), words)


def test_url_without_a_server():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert_fails_in_one_line(run("bench", "--url", f"http://{address}"), "winnow serve")
        assert_fails_in_one_line(run("bench", "--url", address), "http://")
