import re
import unittest

from support import BIN, InScratchFolder


class Manual(InScratchFolder):
    def test_the_readmes_program_fits_its_line(self):
        said = self.run_program(BIN / "manual_readme").stdout
        self.assertLess(float(re.findall(r"train_loss\W+(\S+)", said)[-1]), 0.01)

    def test_the_tutorials_program_learns_and_resumes(self):
        first = self.run_program(BIN / "manual_tutorial").stdout
        self.assertRegex(first, r"test_error\W+0\.0")
        again = self.run_program(BIN / "manual_tutorial").stdout
        self.assertNotIn("Epoch 0", again)
        self.assertEqual(again.splitlines()[-1], first.splitlines()[-1])


if __name__ == "__main__":
    unittest.main()
