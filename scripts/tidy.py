"""Run clang-tidy on every file of a finished Ninja build, unless it has passed as it is before.

Reading LibTorch's headers takes seconds however short the file, so this is meant for a build that compiles each
folder as one file. A pass is remembered under a digest of all that it depended on: the checks, the compiler's command,
and the contents of the file and of everything that it includes.

Usage: tidy.py BUILD_FOLDER JOBS [--all]
Without --all, the two slowest checks see only the library, and not the tests, tools, examples and benchmarks.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "fulgur"
PASSES = CACHE / "clang-tidy"
# Each walks all of LibTorch's declarations in every file, which is four fifths of the time for a short one.
WITHOUT_SLOWEST = "-checks=-modernize-use-using,-readability-identifier-naming"


@dataclass
class Unit:
    file: Path
    output: Path
    command: str
    inputs: list[Path]
    """Empty if it has not been compiled. It is then checked every time."""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def digest(text: str) -> str:
    """Leave the project's own location out, so that every clone of it has the same digests."""
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


@cache
def digest_of_file(path: Path) -> str:
    return digest(path.read_text(encoding="latin-1"))


def units_of(build: Path) -> list[Unit]:
    """List what was compiled, with the longest work first."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        heading, *paths = record.splitlines()
        inputs[build / heading.partition(": #deps")[0]] = [
            build / path.strip() for path in paths if not path.endswith(".pch")
        ]
    units = [
        Unit(Path(entry["file"]), output, entry["command"], inputs.get(output, []))
        for entry in json.loads((build / "compile_commands.json").read_text())
        if (output := build / entry["output"]).suffix == ".o"
    ]
    return sorted(units, key=lambda unit: -sum(one.stat().st_size for one in unit.inputs if one.suffix == ".cpp"))


def complaints_about(unit: Unit, build: Path, checks: str, everywhere: bool) -> str:
    flags = [] if everywhere or unit.output.is_relative_to(build / "src") else [WITHOUT_SLOWEST]
    passed = PASSES / digest("".join([checks, *flags, unit.command, *map(digest_of_file, unit.inputs)]))
    if unit.inputs and passed.exists():
        return ""
    done = subprocess.run(["clang-tidy", f"-p={build}", "-quiet", *flags, unit.file], capture_output=True, text=True)
    if done.returncode != 0:
        return f"{done.stdout}{done.stderr}\n"
    passed.touch()
    return ""


def main(build: Path, jobs: int, everywhere: bool) -> None:
    PASSES.mkdir(parents=True, exist_ok=True)
    checks = output_of("clang-tidy", "--version") + (ROOT / ".clang-tidy").read_text()
    with ThreadPoolExecutor(jobs) as pool:
        complaints = pool.map(lambda unit: complaints_about(unit, build, checks, everywhere), units_of(build))
        sys.exit("".join(complaints) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), sys.argv[3:] == ["--all"])
