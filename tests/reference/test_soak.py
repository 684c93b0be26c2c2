"""Clients that misbehave, on both ports of a server that preempts all the time.

SOAK_SECONDS makes it longer, and SOAK_SEED changes what the clients do.
"""

import collections
import contextlib
import itertools
import os
import random
import re
import socket
import struct
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf import json_format

import cases
import prompts
import web
from server import FLOAT32, GREEDY, TIMEOUT, Server, api, wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
SEED = os.environ.get("SOAK_SEED", "0")
CLIENTS = 8
NEAR_TIE = 1e-3  # Between log-probabilities.
COMPLETIONS = "/v1/completions"

# An eviction, and an answer's length. Admission plans for 128 tokens, so longer ones preempt.
ANSWERS = [
    ({}, 400),
    (cases.contourkv(budget=24), 360),
    (cases.kvzap(threshold=-4.5), 360),
    (cases.compactor(budget=24, chunk=32), 40),
    (cases.streaming(), 40),
    (cases.rkv(), 40),
    (cases.kvzap(budget=48), 40),
    (cases.contourkv(budget=24) | cases.rkv(budget=16), 40),
]


def catalogue():
    """Requests that share a context, so that they reuse each other's pages."""
    context = prompts.distinct_tokens(80)
    return [
        {"token_ids": context + prompts.distinct_tokens(4, seed), "context_tokens": len(context)}
        | {"eviction": eviction, "max_tokens": length}
        | GREEDY
        for seed, (eviction, length) in enumerate(ANSWERS, start=1)
    ]


def open_stream(stub, fields, timeout=TIMEOUT):
    request = json_format.ParseDict(fields, api.GenerateStreamRequest())
    return stub.GenerateStream(request, timeout=timeout)


def read_stream(call):
    messages = list(call)
    assert [bool(m.finish_reason) for m in messages] == [False] * (len(messages) - 1) + [True]
    return [token for message in messages for token in message.token_ids]


# What a client does with a request. Each returns the answer's tokens, or None if it left.


def asks(server, fields, _pause):
    return list(server.generate(**fields).token_ids)


def stalls(server, fields, pause):
    # With so small a window, the server's writes really wait.
    window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)]
    channel, stub = server.connect(*window)
    with channel:
        call = open_stream(stub, fields)
        time.sleep(pause)
        return read_stream(call)


def cancels(server, fields, pause):
    call = open_stream(server.stub, fields)
    time.sleep(pause)
    call.cancel()


def has_a_deadline(server, fields, pause):
    try:
        return read_stream(open_stream(server.stub, fields, timeout=pause))
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
    return None


def hangs_up(server, fields, pause):
    channel, stub = server.connect()
    with channel:
        _call = open_stream(stub, fields)  # Dropping it would cancel it.
        time.sleep(pause)


def posts(server, fields, _pause):
    answer = web.call(server.url, COMPLETIONS, fields | {"return_token_ids": True}).json()
    return answer["choices"][0]["token_ids"]


def posts_and_stalls(server, fields, pause):
    streamed = fields | {"return_token_ids": True, "stream": True}
    connection = web.send(server.url, COMPLETIONS, streamed)
    time.sleep(pause)
    choices = [event["choices"][0] for event in web.receive(connection).events()]
    assert [c["finish_reason"] for c in choices] == [None] * (len(choices) - 1) + ["length"]
    return [token for choice in choices for token in choice["token_ids"]]


def posts_and_vanishes(server, fields, pause):
    with contextlib.closing(web.send(server.url, COMPLETIONS, fields | {"stream": True})) as sent:
        sent.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # Reset.
        time.sleep(pause)


HABITS = [asks, stalls, cancels, has_a_deadline, hangs_up]
HABITS += [posts, posts_and_stalls, posts_and_vanishes]


class Soak:
    def __init__(self, server):
        self.server = server
        self.random = random.Random(SEED)
        self.numbers = itertools.count()
        self.answered = set()  # Requests' ids.
        self.requests = [
            (fields, server.generate(**fields, logprobs=2, cache_salt=f"alone-{index}"))
            for index, fields in enumerate(catalogue())
        ]

    def round(self):
        """Each habit meets each request once. It ends with no page in use."""
        jobs = [
            (habit, *request, f"soak-{next(self.numbers)}", self.random.uniform(0, 0.3))
            for habit, request in itertools.product(HABITS, self.requests)
        ]
        self.random.shuffle(jobs)
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(lambda job: self.run(*job), jobs))
        self.server.wait_until_idle()

    def run(self, habit, fields, alone, name, pause):
        tokens = habit(self.server, fields | {"request_id": name}, pause)
        if tokens is None:
            return
        self.answered.add(name)
        for token, expected in zip(tokens, alone.logprobs, strict=True):
            if token != expected.token_id:
                best, second = expected.top
                assert (token, best.logprob - second.logprob < NEAR_TIE) == (second.token_id, True)
                return

    def endings(self):
        """Each request's id and status, as often as the server's log ended it."""
        return re.findall(r"request_id=(soak-\d+) status=(\w+)", self.server.output())

    def resident_bytes(self):
        """Without the pages of files, since the kernel may drop those and so hide a leak."""
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status)))


@pytest.fixture(scope="module")
def soaked(small, random_predictor):
    # The pool holds 640 tokens, and swap too few for every preempted request.
    flags = (*FLOAT32, "--kv-cache", "960KiB", "--swap", "480KiB", "--max-num-batched-tokens", 64)
    flags += ("--threads", 1)  # The clients need a core too.
    with Server(small, *flags, predictor=random_predictor(small, "linear")) as server:
        soak = Soak(server)
        before = web.Scrape(server.url)
        soak.round()
        warm, deadline = soak.resident_bytes(), time.monotonic() + SECONDS
        soak.round()
        while time.monotonic() < deadline:
            soak.round()
        growth = soak.resident_bytes() / warm - 1

        finished = {(name, "OK") for name in soak.answered}
        wait_until(lambda: finished <= set(soak.endings()), "every answer to be logged")
        endings, scrape = soak.endings(), web.Scrape(server.url)

    statuses = collections.Counter(status for _, status in endings)
    preemptions = scrape("num_preemptions_total")
    print(f"{dict(statuses)}, {preemptions:.0f} preemptions, {warm >> 20} MiB grew {growth:.2%}")
    return types.SimpleNamespace(endings=endings, before=before, after=scrape, growth=growth)


def test_each_request_ends_once(soaked):
    assert len(soaked.endings) == len(dict(soaked.endings))
    assert {status for _, status in soaked.endings} == {"OK", "CANCELLED"}


def test_it_preempted_reused_and_evicted(soaked):
    assert soaked.after("num_preemptions_total") > 0
    assert soaked.after("prefix_cache_hits_total") > 0
    for policy in ("compactor", "contourkv", "kvzap", "rkv", "streaming"):
        before = soaked.before("evicted_entries_total", policy=policy)
        assert soaked.after("evicted_entries_total", policy=policy) > before


def test_memory_does_not_grow(soaked):
    assert soaked.growth < 0.02
