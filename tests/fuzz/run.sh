#!/usr/bin/env bash
# run.sh BUILD [TARGET] [FLAGS...], for `./dev fuzz`. Flags are libFuzzer's. A file among them is
# replayed instead, as for a finding.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
out=$1
shift
if [[ ${1:--} == -* ]]; then
  mapfile -t targets < <(ls "$here/seeds")
else
  targets=("$1")
  shift
fi
ASAN_SYMBOLIZER_PATH=$(type -P llvm-symbolizer-22)
export ASAN_SYMBOLIZER_PATH UBSAN_OPTIONS=print_stacktrace=1

failed=()
for target in "${targets[@]}"; do
  if [[ ! -d $here/seeds/$target ]]; then
    echo "dev: there is no target '$target'; choose from: $(cd "$here/seeds" && echo *)" >&2
    exit 1
  fi
  mkdir -p "$out/corpus/$target" "$out/findings"
  inputs=("$out/corpus/$target" "$here/seeds/$target")
  for flag; do [[ $flag == -* ]] || inputs=(); done
  echo "== $target" >&2
  "$out/bin/fuzzer" "--target=$target" -max_total_time=600 -max_len=4096 -timeout=30 \
    -dict="$here/dictionaries/$target.dict" -artifact_prefix="$out/findings/$target-" \
    -print_final_stats=1 "$@" "${inputs[@]}" || failed+=("$target")
done
if ((${#failed[@]})); then
  echo "dev: ${failed[*]} failed; the inputs are in $out/findings" >&2
  exit 1
fi
