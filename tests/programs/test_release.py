"""A program of the first release, built against today's library, resumes the runs that it left behind then."""

import csv
import shutil
import unittest

from support import BIN, ROOT, InScratchFolder

RUNS = ROOT / "tests/release/runs"


def rows_of(path):
    with open(path, newline="") as file:
        return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(file)]


class Release(InScratchFolder):
    def resume(self, name, tolerance=1e-4):
        """The runs were recorded on one CPU, and another may round otherwise."""
        run = self.folder / "fulgur_logs/version_0"
        shutil.copytree(RUNS / name / "version_0", run)
        shutil.copy(ROOT / "examples/digits/digits.csv", self.folder)
        straight = rows_of(RUNS / name / "straight.csv")
        self.assertLess(len(rows_of(run / "metrics.csv")), len(straight))

        said = self.run_program(BIN / "release_digits", "fit", "--config", run / "config.yaml", "--ckpt_path", "last")
        self.assertIn("resuming from", said.stderr)
        self.assertNotIn("no longer exact", said.stderr)
        resumed = rows_of(run / "metrics.csv")
        self.assertEqual([sorted(row) for row in resumed], [sorted(row) for row in straight])
        for row, wanted in zip(resumed, straight, strict=True):
            for key, value in wanted.items():
                self.assertAlmostEqual(row[key], value, delta=tolerance, msg=f"{key} in {wanted}")

    def test_one_rank(self):
        self.resume("one_rank")

    def test_two_ranks(self):
        self.resume("two_ranks")

    def test_in_the_middle_of_an_accumulation_in_16_bits(self):
        self.resume("mid_accumulation", tolerance=4e-3)

    def test_with_averaged_weights(self):
        self.resume("averaging")

    def test_virtual_ranks(self):
        self.resume("virtual_ranks")


if __name__ == "__main__":
    unittest.main()
