"""Two replicas behind gRPC's round-robin policy, one of which is drained."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from server import GREEDY, ROOT, TIMEOUT, Server, Stream, api, wait_until

EXAMPLE = runpy.run_path(ROOT / "docs/examples/grpc_client.py")
Stub = EXAMPLE["services"].InferenceServiceStub
TOKENS = 30
REQUEST = api.GenerateStreamRequest(prompt="Hello", max_tokens=TOKENS, **GREEDY)


@pytest.fixture
def replicas(small):
    flags = ("--kv-cache", "4MiB", "--threads", 1, "--served-model-name")
    with Server(small, *flags, "leaving") as leaving, Server(small, *flags, "staying") as staying:
        yield leaving, staying, f"ipv4:{leaving.address},{staying.address}"


def send(channel):
    return Stream(Stub(channel).GenerateStream(REQUEST, timeout=TIMEOUT))


def reach_both(channel):
    """Round robin takes turns among the connections that are up, so wait for both to be."""
    models = set()

    def seen_both():
        models.add(Stub(channel).GetServerInfo(api.GetServerInfoRequest(), timeout=TIMEOUT).model)
        return len(models) == 2

    wait_until(seen_both, "both replicas")


def test_what_a_draining_replica_accepted_is_answered(replicas):
    leaving, staying, target = replicas
    # With no retries, which would hide a loss.
    config = json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})
    with grpc.insecure_channel(target, [("grpc.service_config", config)]) as channel:
        reach_both(channel)
        blockers = [leaving.block(), staying.block()]
        streams = [send(channel) for _ in range(8)]
        leaving.wait_for(running=1, waiting=4)
        staying.wait_for(running=1, waiting=4)

        leaving.process.terminate()
        wait_until(lambda: leaving.health() == "NOT_SERVING", "the drain")
        for blocker in blockers:
            blocker.wait_for_more()
            blocker.cancel()
        assert [len(stream.result().token_ids) for stream in streams] == [TOKENS] * 8
    assert leaving.process.wait(TIMEOUT) == 0


def test_the_examples_channel_loses_nothing_under_a_steady_load(replicas):
    leaving, staying, target = replicas
    lengths, done = [], threading.Event()

    def keep_asking(channel):
        while not done.is_set():
            lengths.append(len(send(channel).result().token_ids))

    def wait_for_answers(count):
        goal = len(lengths) + count
        wait_until(lambda: len(lengths) >= goal, "answers")

    with EXAMPLE["connect"](target) as channel, ThreadPoolExecutor(8) as pool:
        reach_both(channel)
        clients = [pool.submit(keep_asking, channel) for _ in range(8)]
        try:
            wait_for_answers(16)
            assert min(leaving.info().peak_running, staying.info().peak_running) > 0
            leaving.process.terminate()
            assert leaving.process.wait(TIMEOUT) == 0
            wait_for_answers(16)
        finally:
            done.set()
        for client in clients:
            client.result()
    assert set(lengths) == {TOKENS}
