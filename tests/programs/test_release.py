"""The programs of each release, built against today's library, resume the runs that they left behind then."""

import csv
import ctypes
import math
import os
import shutil
import unittest

from support import BIN, ROOT, InScratchFolder

RELEASES = ROOT / "tests/release"


def rows_of(path):
    with open(path, newline="") as file:
        return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(file)]


class Array(ctypes.Structure):
    """A `fulgur_array` of float32."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 7),
        ("strides", ctypes.c_int64 * 7),
        ("order", ctypes.c_int32),
        ("on_device", ctypes.c_int32),
    )

    def __init__(self, values, *shape):
        self.values = (ctypes.c_float * len(values))(*values)
        super().__init__(ctypes.addressof(self.values), 1, len(shape), shape)


class Resumes(InScratchFolder):
    release = ""

    def unpack(self, name):
        shutil.copytree(RELEASES / self.release / "runs" / name, self.folder, dirs_exist_ok=True)
        shutil.copy(ROOT / "examples/digits/digits.csv", self.folder)
        self.run_folder = self.folder / "fulgur_logs/version_0"
        self.run_folder.parent.mkdir()
        shutil.move(self.folder / "version_0", self.run_folder)
        self.assertLess(len(rows_of(self.run_folder / "metrics.csv")), len(rows_of(self.folder / "straight.csv")))

    def check_metrics(self, tolerance=1e-4):
        """The runs were recorded on one CPU, and another may round otherwise."""
        resumed, straight = rows_of(self.run_folder / "metrics.csv"), rows_of(self.folder / "straight.csv")
        self.assertEqual([sorted(row) for row in resumed], [sorted(row) for row in straight])
        for row, wanted in zip(resumed, straight, strict=True):
            for key, value in wanted.items():
                self.assertAlmostEqual(row[key], value, delta=tolerance, msg=f"{key} in {wanted}")

    def resume(self, name, *options, program=None, tolerance=1e-4):
        self.unpack(name)
        config = self.run_folder / "config.yaml"
        program = BIN / (program or f"digits_{self.release}")
        said = self.run_program(program, "fit", "--config", config, "--ckpt_path", "last", *options)
        self.assertIn("resuming from", said.stderr)
        self.assertNotIn("no longer exact", said.stderr)
        self.assertIn('kernels was "libtorch" and is "tuned', said.stderr)
        self.check_metrics(tolerance)


class Format1(Resumes):
    release = "0f99d55"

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


class Format2(Resumes):
    release = "e51b0a0"

    def test_plain(self):
        self.resume("plain", "--trainer.max_epochs=4")

    def test_sharded(self):
        self.resume("sharded", "--trainer.max_epochs=4")

    def test_a_table(self):
        self.resume("table", "--trainer.max_epochs=4", program="fulgur")

    def test_images_with_a_model_whose_file_is_in_eval_mode(self):
        self.resume("images", "--trainer.max_epochs=4", program="fulgur")

    def test_a_solver(self):
        self.unpack("solver")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        library = ctypes.CDLL(next(BIN.parent.rglob("libfulgur_c.so")))
        library.fulgur_message.restype = ctypes.c_char_p
        trainer = ctypes.c_int64()

        def check(status):
            self.assertEqual(status, 0, library.fulgur_message())

        check(library.fulgur_create(ctypes.byref(trainer), b"heat.yaml", None, b"restart.ckpt"))
        for step in range(10, 20):
            x = [math.sin(step * 36 + index) for index in range(36)]
            inputs, targets = Array(x, 4, 9), Array([value / 2 for value in x[4::9]], 4)
            check(library.fulgur_train(trainer, ctypes.byref(inputs), 1, ctypes.byref(targets), 1))
        check(library.fulgur_destroy(trainer))
        self.check_metrics()


if __name__ == "__main__":
    unittest.main()
