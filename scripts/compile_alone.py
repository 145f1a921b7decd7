"""Compile each source of the library, the tools and the examples by itself, unless it has passed as it is before.

The pinned build compiles each folder as one file, in which a source may lean on what its neighbours include. Users'
builds don't.

Usage: compile_alone.py BUILD_FOLDER JOBS
"""

import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import CACHE, Unit, digest, digest_of_file, units_of

PASSES = CACHE / "alone"


def neighbours_in(unit: Unit, build: Path) -> list[str]:
    """List the sources that were compiled together, if there were several."""
    if unit.file.parent.name != "Unity" or unit.output.is_relative_to(build / "tests"):
        return []
    sources = re.findall(r'#include "(.*)"', unit.file.read_text())
    return sources if len(sources) > 1 else []


def complaints_about(source: str, unit: Unit, build: Path) -> str:
    headers = [one for one in unit.inputs if one.suffix not in (".cpp", ".cxx")]
    passed = PASSES / digest("".join([unit.command, *map(digest_of_file, [Path(source), *headers])]))
    if unit.inputs and passed.exists():
        return ""
    command = shlex.split(unit.command)
    flags = command[: command.index("-o")]
    done = subprocess.run([*flags, "-fsyntax-only", source], cwd=build, capture_output=True, text=True)
    if done.returncode != 0:
        return f"{source} doesn't compile by itself:\n{done.stderr}\n"
    passed.touch()
    return ""


def main(build: Path, jobs: int) -> None:
    PASSES.mkdir(parents=True, exist_ok=True)
    work = [(source, unit) for unit in units_of(build) for source in neighbours_in(unit, build)]
    if not work:
        sys.exit(f"{build} has no unity build. Configure it with the preset pinned.")
    with ThreadPoolExecutor(jobs) as pool:
        sys.exit("".join(pool.map(lambda one: complaints_about(one[0], one[1], build), work)) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
