"""The examples in docs/, and the command line as an operator meets it."""

import json
import re
import sys

import pytest

from programs import call, output_of
from server import BIN, ROOT, Server, assert_fails_in_one_line, environment, run

EXAMPLES = ROOT / "docs/examples"


@pytest.fixture(scope="module")
def running(small):
    with Server(small, "--kv-cache", "8MiB") as server:
        yield server


def test_the_python_client(running):
    document, question = EXAMPLES / "report.txt", "What is the deadline?"
    printed = output_of(
        *(sys.executable, EXAMPLES / "grpc_client.py", document, question),
        *("--server", running.address),
        env=environment(PYTHONPATH=str(ROOT / "proto"), PYTHONUTF8="1"),
    )
    held, full = map(int, re.search(r".\nHeld (\d+) of (\d+) bytes\.\n$", printed, re.S).groups())
    assert 0 < held < full / 2


def test_grpcurl(running):
    printed = output_of(EXAMPLES / "grpcurl.sh", running.address)
    info, answer = json.loads("[" + printed.replace("\n}\n{", "\n},{") + "]")
    assert info["model"] == running.info().model
    assert answer["text"]
    assert answer["cache"]["eviction"]["rkv"]["budget"] == 96


def test_help_ends_with_examples():
    commands = re.findall(r"^  ([a-z-]+)  +[A-Z]", run("--help").stdout, re.MULTILINE)
    assert "serve" in commands
    for command in commands:
        assert f"winnow {command}" in run(command, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(
    "setting",
    [
        "WINNOW_DEVICE=abacus",
        "WINNOW_EVICTION=rkv:bugdet=9",
        "WINNOW_HF_OVERRIDES={",
        "WINNOW_HTTP_PORT=tcp://winnow:8000",
        "WINNOW_KV_CACHE=1KiB",
        "WINNOW_LOG_FORMAT=xml",
        "WINNOW_METRICS_PREFIX=my-",
    ],
)
def test_a_wrong_variable_ends_start_up_by_name(small, setting):
    name, value = setting.split("=", 1)
    variables = {"WINNOW_GRPC_PORT": "0", "WINNOW_HTTP_PORT": "0", name: value}
    result = call(BIN / "winnow", "serve", small, env=environment(**variables), timeout=20)
    assert_fails_in_one_line(result, name)
