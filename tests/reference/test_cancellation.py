"""A client that leaves is cancelled in whatever state it is: nothing leaks, nobody else notices.

The `server` fixture checks that the pool ends empty.
"""

import contextlib

import grpc
import pytest

import oracle
import prompts
from server import FLOAT32, GREEDY, TIMEOUT, Server, Stream, api, refusal, wait_until

BYSTANDER = prompts.raw(prompts.distinct_tokens(30))
ENDLESS = {"token_ids": [300] * 10} | GREEDY


@contextlib.contextmanager
def watched(server, bystander):
    """Afterwards the bystander runs alone, and all that it has said is right."""
    bystander.wait_for_more()
    yield
    server.wait_for(running=1, waiting=0)
    for _ in range(3):
        bystander.wait_for_more()
    bystander.cancel()
    response = bystander.joined()
    oracle.check_logprobs(oracle.run(server, BYSTANDER, {}, response), BYSTANDER, response)


@pytest.fixture
def beside_another(server):
    return watched(server, server.stream(**BYSTANDER.fields, **GREEDY, logprobs=0))


def wait_until_holding(server, tokens):
    enough = tokens * server.info().pool.bytes_per_token
    wait_until(lambda: server.info().pool.used_bytes > enough, f"{tokens} tokens in the pool")


def test_while_waiting(server, beside_another):
    with beside_another:
        victim = server.hog()
        server.wait_for(running=1, waiting=1)
        victim.cancel()
    assert not victim.messages


def test_in_prefill(server, beside_another):
    with beside_another:
        victim = server.stream(token_ids=prompts.distinct_tokens(14000), **GREEDY)
        wait_until_holding(server, 1000)
        victim.cancel()
    assert not victim.messages


def test_in_mid_replay(server, beside_another):
    with beside_another:
        context = prompts.distinct_tokens(8192)
        victim = server.stream(token_ids=context, eviction={"contourkv": {}}, **GREEDY)
        wait_until_holding(server, len(context) + 1000)  # Only a replay holds that much.
        victim.cancel()
    assert not victim.messages


@pytest.mark.parametrize("policy", ["rkv", "kvzap", "streaming"])
def test_in_decode(server, beside_another, policy):
    with beside_another:
        eviction = {policy: {"budget": 140, "buffer": 1}}  # Every step cuts.
        victim = server.stream(token_ids=[300] * 200, eviction=eviction, **GREEDY)
        victim.wait_for_more()
        victim.cancel()


@pytest.mark.parametrize("swap", ["16MiB", "0"])
def test_while_preempted(small, swap):
    with Server(small, *FLOAT32, "--kv-cache", "9MiB", "--swap", swap) as server:
        bystander, victim = server.start_together(
            BYSTANDER.fields | GREEDY | {"logprobs": 0},
            {"token_ids": prompts.distinct_tokens(server.pool_tokens() - 400)} | GREEDY,
        )
        with watched(server, bystander):
            victim.wait_for_more()
            server.wait_for(running=1, waiting=1)
            assert (server.info().pool.swap_used_bytes > 0) == (swap != "0")
            victim.cancel()
        server.wait_until_idle()


def test_a_unary_call(server, beside_another):
    with beside_another:
        call = server.stub.Generate.future(api.GenerateRequest(**ENDLESS), timeout=TIMEOUT)
        server.wait_for(running=2, waiting=0)
        assert call.cancel()


def test_a_connection_that_closes(server, beside_another):
    channel, stub = server.connect()
    with beside_another, channel:
        Stream(stub.GenerateStream(api.GenerateStreamRequest(**ENDLESS))).wait_for_more()


def test_a_deadline(server, beside_another):
    with beside_another:
        unary, _ = refusal(server.generate, **ENDLESS, timeout=0.2)
        streaming, _ = refusal(server.stream(**ENDLESS, timeout=0.2).result)
        assert unary == streaming == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_client_that_does_not_read_holds_up_no_step(server):
    channel, stub = server.connect(("grpc.http2.bdp_probe", 0))  # Its window stays at 64 KiB.
    most = server.info().limits.max_logprobs
    request = api.GenerateStreamRequest(**ENDLESS, max_tokens=800, logprobs=most)
    with channel:
        blocker = server.block()
        call = stub.GenerateStream(request, timeout=TIMEOUT)
        server.wait_for(running=1, waiting=1)
        blocker.cancel()
        server.wait_until_idle()
        assert len(Stream(call).result().logprobs) == 800
