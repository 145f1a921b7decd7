import sys
import unittest

from support import ROOT, InScratchFolder


class CheckLayers(InScratchFolder):
    def check(self, file, header, status):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#include <vector>\n#include {header}\n")
        complaint = self.run_program(sys.executable, ROOT / "scripts/check_layers.py", status=status).stderr
        path.unlink()
        return complaint

    def test_a_folder_may_include_those_above_it(self):
        self.assertEqual(self.check("src/optim/a.cpp", '"base/text.h"', 0), "")

    def test_everything_else_is_refused(self):
        self.assertIn("a.cpp:2", self.check("src/optim/a.cpp", "<fulgur/core/module.h>", 1))
        self.assertIn("not a folder above", self.check("src/optim/a.cpp", '"../core/sites.h"', 1))
        self.assertIn("free of LibTorch", self.check("src/loggers/a.cpp", "<ATen/ATen.h>", 1))
        self.assertIn("a public header", self.check("include/fulgur/core/a.h", "<fmt/format.h>", 1))
        self.assertIn("a place in", self.check("src/misc/a.cpp", "<map>", 1))

    def test_what_a_folder_reserves_is_refused_elsewhere(self):
        (self.folder / "src/port").mkdir(parents=True)
        (self.folder / "src/port/reserved.txt").write_text("# System headers\n<unistd\\.h>\n")
        self.assertEqual(self.check("src/port/a.cpp", "<unistd.h>", 0), "")
        for file in ("src/optim/a.cpp", "tools/a.cpp"):
            self.assertIn(f"{file}:2: <unistd.h> belongs in src/port/", self.check(file, "<unistd.h>", 1))


if __name__ == "__main__":
    unittest.main()
