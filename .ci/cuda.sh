#!/usr/bin/env bash
# Builds for CUDA, which fails if a kernel spills registers, and starts the result with no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "CUDA build: $*" >&2 && exit 1; }

./dev build --cuda
winnow=build/cuda/bin/winnow
export CUDA_VISIBLE_DEVICES=

libraries=$(ldd $winnow)
cuda_half=$(awk '$1 == "libtorch_cuda.so" { print $3 }' <<<"$libraries")
[[ -e $cuda_half ]] || fail "libtorch_cuda is not linked"
grep -qF "${cuda_half%/*}/libtorch_cpu.so" <<<"$libraries" || fail "it mixes two builds of LibTorch"

said=$($winnow serve --device cuda --grpc-port 0 --http-port 0 2>&1) && fail "--device cuda served"
[[ $said =~ "not available: no "(NVIDIA|GPU) && $said != *$'\n'* ]] || fail "--device cuda said: $said"

said=$($winnow selftest 2>&1) || fail "--device auto said: $said"
[[ $said == *"auto took the CPU"* ]] || fail "--device auto said: $said"
echo "The CUDA build links, refuses --device cuda in one line, and takes the CPU by itself."
