"""Runs clang-tidy, except on files that passed before with exactly the same inputs.

Keys leave out the checkout's own path, so that one cache serves every clone.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CUDA_BUILD_ONLY = Path("model/cuda/torch_gpu.cc")


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def toolchain_flags(compiler: str) -> list[str]:
    """Has clang read the headers that the build's GCC does."""
    sysroot = output(compiler, "-print-sysroot").strip()
    installation = Path(output(compiler, "-print-libgcc-file-name").strip()).parent
    target = output(compiler, "-dumpmachine").strip()
    return [f"--target={target}", f"--sysroot={sysroot}", f"--gcc-install-dir={installation}"]


def read_dependencies(build: Path) -> dict[Path, list[Path]]:
    """For each object file, all that the compiler read to make it."""
    [ninja] = re.findall(r"CMAKE_MAKE_PROGRAM:\w+=(.*)", (build / "CMakeCache.txt").read_text())
    dependencies = {}
    for block in output(ninja, "-C", build, "-t", "deps").strip().split("\n\n"):
        title, *names = block.splitlines()
        if title.endswith("(VALID)"):
            files = [Path(os.path.normpath(build / name.strip())) for name in names]
            dependencies[build / title.partition(": #deps")[0]] = files
    return dependencies


def check(sources: list[Path], builds: list[Path], cache: Path) -> bool:
    """`sources` are relative to the working directory, which is the checkout."""
    root = Path.cwd()
    version = output("clang-tidy", "--version").partition("Host CPU")[0]
    database = []
    dependencies: dict[Path, list[Path]] = {}
    for build in dict.fromkeys(builds):
        for entry in json.loads((build / "compile_commands.json").read_text()):
            database.append(entry | {"output": build / entry["output"]})
        dependencies |= read_dependencies(build)
    cache.mkdir(parents=True, exist_ok=True)
    # A source is checked in the unit that compiles it, which in a unity build holds several. One
    # that is compiled a second time, by tests or by a later build, is checked as it is first.
    entries = {Path(entry["file"]): entry for entry in reversed(database)}
    units = {
        file: Path(entry["file"])
        for entry in reversed(database)
        for file in dependencies.get(entry["output"], [])
    }
    if len(set(builds)) == 1 and CUDA_BUILD_ONLY in sources:
        print(f"{CUDA_BUILD_ONLY} is left to `./dev lint --cuda`")
        sources = [source for source in sources if source != CUDA_BUILD_ONLY]
    unbuilt = [source for source in sources if root / source not in units]
    for source in unbuilt:
        print(f"{source}: no target builds it")

    def complaints(source: Path) -> str:
        entry = entries[source]
        compiler, *flags = shlex.split(entry["command"].rpartition(" -o ")[0])
        command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(source), "--"]
        command += [*toolchain_flags(compiler), *flags]
        files = [root / ".clang-tidy", *dependencies[entry["output"]]]
        inputs = [version, *command, *(f"{digest(f)} {f}" for f in files)]
        key = "\n".join(inputs).replace(str(root), "")
        passed = cache / hashlib.sha256(key.encode()).hexdigest()
        if not passed.exists():
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                return f"{result.stdout}{result.stderr}{source}: clang-tidy failed\n"
            passed.touch()
        return ""

    clean = not unbuilt
    wanted = {units[root / source] for source in sources if source not in unbuilt}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(complaints, sorted(wanted)):
            print(text, end="", flush=True)
            clean &= not text
    return clean
