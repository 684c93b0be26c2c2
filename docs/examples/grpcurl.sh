#!/bin/sh
# Usage: grpcurl.sh [HOST:PORT]. The server has reflection, so grpcurl needs no .proto files.
set -eu
server=${1:-127.0.0.1:50051}

grpcurl -plaintext "$server" winnow.v1.InferenceService/GetServerInfo
grpcurl -plaintext -d '{
  "messages": [{"role": "user", "content": "Tell me a long story about a lighthouse."}],
  "eviction": {"rkv": {"budget": 96, "buffer": 32}},
  "temperature": 0,
  "max_tokens": 300
}' "$server" winnow.v1.InferenceService/Generate
