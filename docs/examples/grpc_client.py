"""Streams an answer about a document, from a quarter of its cache.

pip install grpcio grpcio-tools
PYTHONPATH=proto python docs/examples/grpc_client.py docs/examples/report.txt "Who wrote it?"
"""

import argparse
import json
from pathlib import Path

import grpc  # type: ignore[import-untyped]

# Compiled on the fly, from the folder on PYTHONPATH.
api, services = grpc.protos_and_services("winnow/v1/inference.proto")

# Where the address has several replicas: take turns among those that are ready, and go on to the
# next if one has begun to drain. gRPC never retries a stream that has started to answer.
SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
    "methodConfig": [
        {
            "name": [{"service": "winnow.v1.InferenceService"}],
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.1s",
                "maxBackoff": "2s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ],
}


def connect(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, [("grpc.service_config", json.dumps(SERVICE_CONFIG))])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("document", type=Path)
    parser.add_argument("question")
    parser.add_argument("--server", default="127.0.0.1:50051")
    args = parser.parse_args()

    request = api.GenerateStreamRequest(
        context=args.document.read_text(encoding="utf-8"),
        messages=[{"role": "user", "content": args.question}],
        eviction={"contourkv": {"keep": 0.25}},
        temperature=0,
        max_tokens=64,
    )
    with connect(args.server) as channel:
        for message in services.InferenceServiceStub(channel).GenerateStream(request):
            print(message.text, end="", flush=True)
    print(f"\nHeld {message.cache.bytes} of {message.cache.full_bytes} bytes.")


if __name__ == "__main__":
    main()
