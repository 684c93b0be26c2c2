"""Checks and times winnow on a GPU host. Each step builds what it needs, and uses no network."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import compare
import libraries
import offline_build
import speed
from processes import ROOT, CheckError, run

SANITIZERS = ("memcheck", "racecheck", "synccheck")


def pack(args):
    libraries.pack(args.environment, args.libraries)


def check_kernels(args):
    program = offline_build.kernels(args.build)
    run(program, "check")
    run(program, "time")

    def sanitize(tool):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
        return f"{tool}:\n{run(*command, program, 'check-brief', capture=True)}"

    with ThreadPoolExecutor() as pool:
        print("", *pool.map(sanitize, SANITIZERS), sep="\n")


def check_server(args):
    winnow = offline_build.programs(args.build, args.libraries, "winnow") / "winnow"
    run(winnow, "selftest", "--device", "cuda")
    for name, config in compare.MODELS.items():
        print(f"\n{name}")
        with tempfile.TemporaryDirectory() as folder:
            compare.training(winnow, Path(folder), config)
            compare.policies(winnow, Path(folder), config)


def check_speed(args):
    programs = offline_build.programs(args.build, args.libraries, "winnow", "steady_bench")
    with tempfile.TemporaryDirectory() as folder:
        speed.one_stream(programs / "winnow", Path(folder), speed.QWEN3_8B, tokens=1000)
        speed.steady_state(programs / "steady_bench", Path(folder), speed.QWEN3_8B)


STEPS = {"pack": pack, "kernels": check_kernels, "server": check_server, "speed": check_speed}


def main():
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("step", choices=STEPS, help="pack comes first, on a machine with a network")
    parser.add_argument("--environment", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--libraries",
        type=Path,
        default=ROOT / "dist/gpu-check-libraries.tar.xz",
        help="what pack writes, and server and speed read (default: %(default)s)",
    )
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build/gpu-check", help="default: %(default)s"
    )
    args = parser.parse_args()
    args.build = args.build.resolve()
    sys.stdout.reconfigure(line_buffering=True)

    start = time.monotonic()
    try:
        if args.step != "pack" and shutil.which("nvidia-smi"):
            subprocess.run(["nvidia-smi", "--list-gpus"], check=False)
        STEPS[args.step](args)
    except (CheckError, OSError) as error:
        sys.exit(f"gpu-check {args.step} FAILED after {time.monotonic() - start:.0f} s: {error}")
    print(f"\ngpu-check {args.step} passed in {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
