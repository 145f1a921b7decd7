"""Run clang-tidy on every C++ file of a build.

It takes seven seconds to walk LibTorch's headers, however short the file. So the files of one target and folder that
include them are read together, except those whose file-local names clash.

Usage: tidy.py BUILD_FOLDER JOBS
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def groups_of(build: Path) -> list[list[Path]]:
    groups: defaultdict[tuple[Path, str], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.suffix == ".cpp":
            flags, _, _ = entry["command"].partition(" -o ")
            target, _, _ = entry["output"].partition(".dir/")
            groups[file.parent if "-include-pch" in flags else file, target + flags].append(file)
    return sorted(groups.values(), key=len, reverse=True)


def complaints_about(build: Path, files: list[Path]) -> str:
    *others, last = files
    command = ["clang-tidy", f"-p={build}", "-quiet", str(last)]
    if others:
        command += ["-checks=-bugprone-suspicious-include", *(f"-extra-arg=-include{one}" for one in others)]
    done = subprocess.run(command, capture_output=True, text=True)
    broken = re.findall(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-", done.stdout, re.MULTILINE)
    if others and broken:
        alone = [file for file in files if str(file) in broken] or files
        parts = [*([file] for file in alone), [file for file in files if file not in alone]]
        return "".join(complaints_about(build, part) for part in parts if part)
    return f"{done.stdout}{done.stderr}\n" if done.returncode != 0 else ""


def main(build: Path, jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        sys.exit("".join(pool.map(lambda files: complaints_about(build, files), groups_of(build))) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
