"""`./dev lint` and `./dev format`, over the files that Git tracks or would add."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import includes
import tidy

ROOT = Path(__file__).resolve().parents[1]
RELEASED_API = ".ci/released-api.binpb"


def list_files(paths: list[Path]) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *paths], text=True).split("\0")
    return sorted({Path(name) for name in names if Path(name).is_file()})


def is_shell(file: Path) -> bool:
    with file.open("rb") as stream:
        first = stream.readline(80)
    return file.suffix == ".sh" or (first.startswith(b"#!") and first.rstrip().endswith(b"sh"))


def tool(command: str) -> Callable[[list[Path]], bool]:
    return lambda files: subprocess.call([*command.split(), *files]) == 0


def buf(command: str) -> Callable[[list[Path]], bool]:
    return lambda _: subprocess.call(["buf", *command.split(), "proto"]) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="rewrite instead of checking")
    parser.add_argument(
        "--build", type=Path, action="append", help="a finished build of every target; repeatable"
    )
    parser.add_argument("--cache", type=Path, help="where clean clang-tidy results are kept")
    parser.add_argument("paths", nargs="*", type=Path, help="by default, the whole checkout")
    args = parser.parse_args()
    for path in args.paths:
        if not path.exists():
            parser.error(f"there is no {path}")
    paths = [path.resolve() for path in args.paths]
    os.chdir(ROOT)

    files = list_files(paths)
    if not files:
        parser.error("there are no files there")
    cpp = [file for file in files if file.suffix in (".h", ".cc", ".cuh", ".cu")]
    protos = [file for file in files if file.suffix == ".proto"]
    python = [file for file in files if file.suffix == ".py"]

    steps: list[tuple[str, Callable[[list[Path]], bool], list[Path]]]
    if args.format:
        steps = [
            ("clang-format", tool("clang-format -i"), cpp),
            ("buf format", buf("format --write"), protos),
            ("import order", tool("ruff check --quiet --select I --fix"), python),
            ("ruff format", tool("ruff format --quiet"), python),
        ]
    else:
        steps = [
            ("clang-format", tool("clang-format --dry-run --Werror"), cpp),
            ("includes", includes.check, cpp),
            ("buf lint", buf("lint"), protos),
            ("buf breaking", buf(f"breaking --against {RELEASED_API}"), protos),
            ("buf format", buf("format --diff --exit-code"), protos),
            ("shellcheck", tool("shellcheck"), [file for file in files if is_shell(file)]),
            ("ruff check", tool("ruff check --quiet"), python),
            ("ruff format", tool("ruff format --quiet --diff"), python),
            ("mypy", tool("mypy --strict"), [file for file in python if file.parts[0] != "tests"]),
            (
                "clang-tidy",
                lambda sources: tidy.check(sources, args.build, args.cache),
                [file for file in cpp if file.suffix == ".cc"],
            ),
        ]

    failed = []
    for name, step, inputs in steps:
        if inputs:
            print(f"== {name} ({len(inputs)})", flush=True)
            if not step(inputs):
                failed.append(name)
    if failed:
        print(f"Failed: {', '.join(failed)}. `./dev format` mends formatting.", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
