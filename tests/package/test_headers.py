import os
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from support import ROOT

TOOLCHAIN = ROOT / ".env"


def complaints_about(header):
    folders = [TOOLCHAIN / "include", TOOLCHAIN / "include/torch/csrc/api/include"]
    command = [TOOLCHAIN / "bin/clang++", "-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", f"-I{ROOT / 'include'}"]
    command += [*(f"-isystem{folder}" for folder in folders), "-xc++", "-"]
    return subprocess.run(command, input=f"#include <{header}>\n", capture_output=True, text=True).stderr


class Headers(unittest.TestCase):
    def test_each_compiles_alone(self):
        headers = [path.relative_to(ROOT / "include") for path in (ROOT / "include").rglob("*.h")]
        self.assertIn("fulgur/fulgur.h", map(str, headers))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.assertEqual("".join(pool.map(complaints_about, headers)), "")
