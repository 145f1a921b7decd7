import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import ROOT, InScratchFolder

TOOLCHAIN = ROOT / ".env"
COMPILER = [TOOLCHAIN / "bin/clang++", "-std=c++20", "-Wall", "-Wextra", f"-I{ROOT / 'include'}"]
COMPILER += [f"-isystem{TOOLCHAIN / folder}" for folder in ("include", "include/torch/csrc/api/include")]
TENSOR = "ATen/core/Tensor.h"


def includes_tensor(header):
    included = re.findall(r"^#include <(.+)>", (ROOT / "include" / header).read_text(), re.MULTILINE)
    return TENSOR in included or any(includes_tensor(one) for one in included if one.startswith("fulgur/"))


class Headers(InScratchFolder):
    def test_each_compiles_alone(self):
        # Only a header that includes it anyway gets this precompiled, so it hides no missing include of LibTorch.
        precompiled = self.folder / "tensor.pch"
        (self.folder / "tensor.h").write_text(f"#include <{TENSOR}>\n")
        self.run_program(*COMPILER, "-fpch-instantiate-templates", "-c", "-xc++-header", "tensor.h", "-o", precompiled)

        def complaints_about(header):
            flags = ["-include-pch", precompiled] if includes_tensor(header) else []
            command = [*COMPILER, *flags, "-fsyntax-only", "-xc++", "-"]
            return subprocess.run(command, input=f"#include <{header}>\n", capture_output=True, text=True).stderr

        headers = [path.relative_to(ROOT / "include") for path in (ROOT / "include").rglob("*.h")]
        self.assertIn("fulgur/fulgur.h", map(str, headers))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self.assertEqual("".join(pool.map(complaints_about, headers)), "")
