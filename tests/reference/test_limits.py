"""The table of limits in docs/deploying.md: each figure is served, and one more is refused."""

import contextlib
import gzip
import json
import math
import socket
import struct
import zlib

import grpc
import pytest
import safetensors.torch

import web
from server import GREEDY, TIMEOUT, Server, api, refusal
from test_serve import altered_copy

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = {"prompt": "Hello", "max_tokens": 1}
USER = {"role": "user", "content": "Hi"}
MIB = 1 << 20


def over_grpc(server, fields):
    """The refusal, or None. `fields` are spelt as for HTTP; without max_tokens, it tokenizes."""

    def message(given):
        return given | {"tool_calls": [call["function"] for call in given.get("tool_calls", [])]}

    tools, messages = fields.get("tools", []), fields.get("messages", [])
    spelt = fields | {"tools": [*map(json.dumps, tools)], "messages": [*map(message, messages)]}
    try:
        (server.generate if "max_tokens" in fields else server.tokenize)(**spelt)
    except grpc.RpcError as error:
        code, details = error.code(), error.details()
    else:
        return None
    assert code == grpc.StatusCode.INVALID_ARGUMENT, details
    return details


def over_http(server, fields):
    generating = CHAT if "messages" in fields else COMPLETIONS
    reply = web.call(server.url, generating if "max_tokens" in fields else "/tokenize", fields)
    if reply.status == 200:
        return None
    assert reply.status == 400, reply.text
    return reply.json()["error"]["message"]


@pytest.fixture(params=[over_grpc, over_http], ids=["grpc", "http"])
def ask(request):
    return request.param


def assert_names(message, *words):
    assert message is not None, "it was served"
    for word in words:
        assert word in message


@pytest.mark.parametrize(
    ("field", "limit", "value_of"),
    [
        ("n", 128, int),
        ("logprobs", 20, int),
        ("prompt_logprobs", 20, int),
        ("stop", 64, lambda count: ["a"] * count),
        ("stop", 1024, lambda size: ["a" * size]),
        ("stop_token_ids", 1024, lambda count: [5] * count),
        ("request_id", 1024, lambda size: "r" * size),
        ("cache_salt", 1024, lambda size: "s" * size),
        ("presence_penalty", 2, float),
        ("presence_penalty", -2, float),
        ("frequency_penalty", 2, float),
        ("frequency_penalty", -2, float),
    ],
)
def test_a_field_of_the_answer(server, ask, field, limit, value_of):
    assert ask(server, HELLO | {field: value_of(limit)}) is None
    past = limit + (1 if limit > 0 else -1)
    assert_names(ask(server, HELLO | {field: value_of(past)}), f"{field} ", f" {limit}")


def with_tools(count=1, **function):
    tool = {"type": "function", "function": {"name": "f"} | function}
    return {"messages": [USER], "tools": [tool] * count}


def with_calls(count=1, arguments="{}"):
    calls = [{"function": {"name": "f", "arguments": arguments}}] * count
    return {"messages": [USER, {"role": "assistant", "tool_calls": calls}]}


def with_values(count):
    """Shared between a tool, which has six besides its zeros, and arguments, which have two."""
    tool = with_tools(parameters={"enum": [0] * 100})
    return tool | with_calls(arguments=json.dumps({"a": [0] * (count - 108)}))


def nested(levels):
    return '{"a":' * levels + "0" + "}" * levels


@pytest.mark.parametrize(
    ("word", "limit", "fields_of"),
    [
        ("messages", 16384, lambda count: {"messages": [USER] * count}),
        ("tools", 1024, with_tools),
        ("tool_calls", 1024, with_calls),
        ("levels", 64, lambda levels: with_calls(arguments=nested(levels))),
        ("values", 250_000, with_values),
    ],
)
def test_a_part_of_a_chat(qwen_caller, ask, word, limit, fields_of):
    assert ask(qwen_caller, fields_of(limit)) is None
    assert_names(ask(qwen_caller, fields_of(limit + 1)), word, f" {limit}")


@pytest.fixture(scope="module")
def long_and_wordy(small, tmp_path_factory):
    """It has 131,072 positions, and a template that repeats as often as a request says."""
    template = (
        b"{% for i in range(loops or 0) %}{% for j in range(10000) %}{% endfor %}{% endfor %}"
        b"{% for i in range(copies or 1) %}{{ messages[0].content }}{% endfor %}"
    )
    folder = altered_copy(small, tmp_path_factory.mktemp("wordy"), "chat_template.jinja", template)
    longer = ("--hf-overrides", '{"max_position_embeddings": 131072}', "--max-model-len", 131072)
    with Server(folder, "--kv-cache", "4MiB", "--max-waiting", 2, *longer) as running:
        yield running


def test_the_prompts_tokens(server, ask):
    assert_names(ask(server, HELLO | {"prompt": "7" * 32768}), "max_model_len is 32768")


def test_the_prompts_text(server, long_and_wordy, ask):
    rows = [(server, HELLO, 2 * MIB), (server, {}, 8 * MIB), (long_and_wordy, HELLO, 32 * 131072)]
    for asked, fields, limit in rows:
        halves = {"context": "a" * (limit // 2), "prompt": "a" * (limit // 2 + 1)}
        assert_names(ask(asked, fields | halves), f"{limit + 1} bytes", f"the limit is {limit}")


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"loops": 10_000}, "over 10000000 steps"), ({"copies": 129}, "output is over 128 MiB")],
    ids=["steps", "output"],
)
def test_a_templates_run(long_and_wordy, ask, variables, words):
    chat = {"messages": [USER | {"content": "a" * MIB}], "chat_template_kwargs": variables}
    assert_names(ask(long_and_wordy, chat), words)
    assert ask(long_and_wordy, {"messages": [USER], "chat_template_kwargs": {"loops": 9}}) is None


def test_each_prompt_of_a_batch_needs_a_place_but_not_each_sample(long_and_wordy):
    server = long_and_wordy
    blocker = server.block()
    refused = web.call(server.url, COMPLETIONS, HELLO | {"prompt": ["a", "b", "c"]})
    assert (refused.status, "--max-waiting is 2" in refused.text) == (429, True)
    server.wait_for(running=1, waiting=0)

    samples = web.send(server.url, COMPLETIONS, HELLO | {"n": 3})
    server.wait_for(running=1, waiting=3)
    blocker.cancel()
    assert len(web.receive(samples).json()["choices"]) == 3


def test_a_batchs_samples_are_no_more_than_the_seats_and_the_queue(server):
    limits = server.info().limits
    most = (limits.max_num_seqs + limits.max_waiting) // 128
    batch = HELLO | {"prompt": ["a"] * (most + 1), "n": 128}
    assert_names(over_http(server, batch), f"{most + 1} prompts", f"the limit is {most}")


def test_a_request_id_in_a_header(server):
    def post(size):
        return web.call(server.url, COMPLETIONS, HELLO, {"X-Request-Id": "r" * size})

    assert (post(1024).status, post(1025).status) == (200, 400)
    assert_names(post(1025).text, "request_id", " 1024")


def test_a_request_of_64_mib_is_read(server):
    assert web.call(server.url, "/tokenize", b'{"prompt": "a"}'.ljust(64 * MIB)).status == 200
    request = api.TokenizeRequest(prompt="a" * (64 * MIB - 5))
    assert request.ByteSize() == 64 * MIB
    assert_names(refusal(server.stub.Tokenize, request, timeout=TIMEOUT)[1], "bytes of text")


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body(server, encoding, compress):
    body = compress(json.dumps(HELLO).encode())
    reply = web.call(server.url, COMPLETIONS, body, {"Content-Encoding": encoding})
    assert (reply.status, "compressed" in reply.text) == (400, True), reply.text


def test_the_values_of_a_body(server):
    def post(values):
        zeros = b",".join([b"0"] * (values - 3))
        return web.call(server.url, "/tokenize", b'{"prompt": "a", "padding": [%s]}' % zeros)

    assert post(1 << 22).status == 200
    assert_names(post((1 << 22) + 1).text, "more than 4194304 values")


def test_the_fields_of_a_grpc_request(server):
    def tokenize(fields):
        message = {"role": "user", "parts": [""] * (fields - 2)}
        return server.stub.Tokenize(api.TokenizeRequest(messages=[message]), timeout=TIMEOUT)

    assert tokenize(1 << 20).token_ids
    assert_names(refusal(tokenize, (1 << 20) + 1)[1], "more than 1048576 fields")


def test_a_grpc_client_is_told_how_many_calls_it_may_open(server):
    settings_frame, max_concurrent_streams = 4, 3  # RFC 9113
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, settings_frame, 0, 0, 0, 0, 0])
    host, port = server.address.split(":")
    with socket.create_connection((host, port), TIMEOUT) as sock, sock.makefile("rb") as frames:
        sock.sendall(preface)
        header = frames.read(9)
        assert header[3] == settings_frame
        settings = dict(struct.iter_unpack(">HI", frames.read(int.from_bytes(header[:3]))))
    assert settings[max_concurrent_streams] == 16384


def test_an_http_client_is_told_how_long_it_may_idle(server):
    with contextlib.closing(web.send(server.url, "/health")) as connection:
        assert "timeout=75," in connection.getresponse().headers["Keep-Alive"]


@pytest.fixture(scope="module")
def damaged(small, random_predictor, tmp_path_factory):
    """Its token 777 is embedded as NaN."""
    weights = safetensors.torch.load_file(small / "model.safetensors")
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["model.embed_tokens.weight"][777] = math.nan
    content = safetensors.torch.save(weights)
    folder = altered_copy(small, tmp_path_factory.mktemp("damaged"), "model.safetensors", content)
    with Server(folder, "--kv-cache", "2MiB", predictor=random_predictor(small, "linear")) as one:
        yield one


@pytest.mark.parametrize(
    "fields",
    [
        {"eviction": {"rkv": {"budget": 32, "buffer": 8}}},
        {"eviction": {"contourkv": {"keep": 0.3}}},
        {"eviction": {"compactor": {"keep": 0.3}}},
        {"eviction": {"kvzap": {"budget": 140, "buffer": 8}}},
        {"n": 3, "temperature": 1, "top_p": 0.5},
        {"prompt_logprobs": 3},
    ],
    ids=str,
)
def test_scores_and_draws_that_are_not_finite_fail_only_their_own_request(damaged, fields):
    sound = {"token_ids": [300] * 40, "max_tokens": 20} | GREEDY
    expected = damaged.generate(**sound).token_ids
    blocker = damaged.block()
    neighbour = damaged.stream(**sound)
    spoilt = sound | {"token_ids": [*sound["token_ids"], 777, *range(400, 600)]} | fields
    post = web.send(damaged.url, COMPLETIONS, spoilt | {"context_tokens": 200})
    damaged.wait_for(running=1, waiting=1 + fields.get("n", 1))
    blocker.cancel()
    reply = web.receive(post)
    assert (reply.status, "not finite" in reply.text) == (500, True), reply.text
    assert neighbour.result().token_ids == damaged.generate(**sound).token_ids == expected
    damaged.wait_until_idle()
