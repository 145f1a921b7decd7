"""Print what including Fulgur adds to the compile time of a file that includes torch/torch.h.

Usage: compile_time.py PREFIX_OF_LIBTORCH_AND_BOOST COMPILER
"""

import resource
import subprocess
import sys
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ALONE = "#include <torch/torch.h>\n"
WITH_FULGUR = ALONE + "#include <fulgur/fulgur.h>\n"


def seconds_to_compile(command: list[str], source: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run(command, input=source, text=True, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def main(prefix: Path, compiler: str) -> None:
    folders = [INCLUDE, prefix / "include", prefix / "include/torch/csrc/api/include"]
    command = [compiler, "-std=c++20", "-O2", *(f"-isystem{one}" for one in folders), "-c", "-o/dev/null", "-xc++", "-"]
    tries = [[seconds_to_compile(command, source) for source in (ALONE, WITH_FULGUR)] for _ in range(3)]
    alone, with_fulgur = map(min, zip(*tries, strict=True))
    print(f"torch/torch.h compiles in {alone:.1f} s, and fulgur/fulgur.h adds {with_fulgur / alone - 1:.0%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
