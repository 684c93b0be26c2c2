"""The logic of `./dev gpu-check`'s steps, with the emulation as its GPU."""

import os
import random
import re
import tarfile
from pathlib import Path

import pytest

import compare
import libraries
import speed
from processes import ROOT, CheckError, run

BIN = Path(os.environ.get("WINNOW_BIN", ROOT / "build/cpu/bin")).resolve()
WINNOW = BIN / "winnow_emulated"
MODEL = compare.MODELS["Llama, with 3 heads of 64 to a cell"] | {"num_attention_heads": 2}
SMALL_STEPS = ("--max-num-batched-tokens", 32, "--max-num-seqs", 32)


def test_every_kernel_is_timed():
    output = run(BIN / "gpu_kernels", "time-tiny", capture=True)
    times = [float(figure) for figure in re.findall(r"([\d.]+) us", output)]
    assert len(times) == 26, output
    assert min(times) > 0
    assert output.count("85%") == 2


@pytest.mark.parametrize(("defect", "words"), [("miscounting", "WRONG"), ("no-driver", "driver")])
def test_a_wrong_gpu_fails_the_kernels_step(defect, words):
    with pytest.raises(CheckError, match=words):
        run(BIN / "gpu_kernels", "check-brief", capture=True, EMULATED_GPU=defect)


def test_the_comparison_passes_a_sound_gpu_and_can_fail(tmp_path):
    # A budget that is never reached has no effect, so its row would prove nothing.
    evictions = ("none", compare.EVICTIONS[1], "rkv")
    with pytest.raises(CheckError, match=r"^out of bounds: rkv$"):
        compare.policies(WINNOW, tmp_path, MODEL, evictions, prompts=1)


def test_one_stream_is_timed(tmp_path, capsys):
    rate = speed.one_stream(WINNOW, tmp_path, MODEL, 4, (*SMALL_STEPS, "--kv-cache", "1MiB"))
    assert f"{rate:.1f}" in capsys.readouterr().out


def test_the_steady_state_fills_the_pool_and_cuts_each_request_twice(tmp_path):
    flags = (*SMALL_STEPS, "--kv-cache", "512KiB", "--tokens-out", 280, "--buffer", 4)
    none, rkv = speed.steady_state(BIN / "steady_bench", tmp_path, MODEL, flags)
    assert (none["cuts"], none["tokens"]) == (0, none["requests"] * none["steps"])
    assert rkv["requests"] == 512 // (280 // 10 + 4) > 3 * none["requests"]
    assert min(none["pool_use"], rkv["pool_use"]) > 0.7
    assert rkv["requests"] < rkv["cuts"] <= 2 * rkv["requests"]
    assert 0 < rkv["eviction_seconds"] < rkv["seconds"]


def test_a_missing_or_damaged_archive_names_the_remedy(tmp_path):
    archive = tmp_path / "libraries.tar.xz"
    with pytest.raises(CheckError, match=r"there is no .*gpu-check pack"):
        libraries.unpack(archive, tmp_path / "libraries")
    archive.write_text("not an archive")
    with pytest.raises(CheckError, match=r"(?s)damaged.*gpu-check pack"):
        libraries.unpack(archive, tmp_path / "libraries")


def test_an_archive_that_breaks_midway_never_counts_as_unpacked(tmp_path):
    archive, folder = tmp_path / "libraries.tar.xz", tmp_path / "libraries"
    library = random.Random(0).randbytes(1 << 17).hex().encode()
    with tarfile.open(archive, "w:xz", preset=0) as tar:
        for name, content in {"pins.sha256": libraries.stamp().encode(), "a.so": library}.items():
            (tmp_path / name).write_bytes(content)
            tar.add(tmp_path / name, name)
    whole = archive.read_bytes()
    archive.write_bytes(whole[:100_000] + bytes(1000) + whole[101_000:])
    with pytest.raises(CheckError, match="damaged"):
        libraries.unpack(archive, folder)
    archive.write_bytes(whole)
    libraries.unpack(archive, folder)
    assert (folder / "a.so").read_bytes() == library
