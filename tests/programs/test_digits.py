import contextlib
import csv
import os
import pty
import subprocess
import unittest

from support import BIN, ROOT, InScratchFolder

DATA = ROOT / "examples/digits/digits.csv"


class Digits(InScratchFolder):
    def metrics(self, version):
        with (self.folder / f"fulgur_logs/version_{version}/metrics.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def test_learns_and_repeats_itself_from_a_file_that_a_spreadsheet_saved(self):
        output = self.run_program(BIN / "digits", "fit")
        rows = self.metrics(0)
        self.assertEqual(list(rows[0]), ["epoch", "step", "train_loss", "val_acc", "val_loss"])
        self.assertNotIn("\x1b", output.stdout)
        self.assertEqual(output.stderr, "")
        self.assertIn("test_acc", self.run_program(BIN / "digits", "test", "--ckpt_path", "last").stdout)
        self.assertGreaterEqual(float(self.metrics(1)[-1]["test_acc"]), 0.95)

        saved = self.folder / "saved.csv"
        saved.write_text(DATA.read_text().replace(",", ";") + "\n", encoding="utf-8-sig", newline="\r\n")
        self.run_program(BIN / "digits", "fit", "--data.path", saved)
        self.assertEqual(self.metrics(2), rows)

    def test_columns_go_by_their_names(self):
        rows = [["note", *reversed(line.split(","))] for line in DATA.read_text().splitlines()]
        (self.folder / "turned.csv").write_text("Digits\r" + "\r".join(",".join(row) for row in rows))
        self.run_program(BIN / "digits", "validate")
        self.run_program(BIN / "digits", "validate", "--data.path=turned.csv")
        self.assertEqual(self.metrics(1), self.metrics(0))

    def test_a_bad_first_row_is_not_taken_for_a_header(self):
        header, first, *rest = DATA.read_text().splitlines(keepends=True)
        (self.folder / "gap.csv").write_text("".join([header, "n/a" + first[1:], *rest]))
        failed = self.run_program(BIN / "digits", "fit", "--data.path=gap.csv", status=1)
        self.assertIn('"gap.csv", line 2, column 1 ("pixel0"): "n/a"', failed.stderr)

    def test_a_file_may_lack_its_header(self):
        (self.folder / "bare.csv").write_text(DATA.read_text().partition("\n")[2])
        self.run_program(BIN / "digits", "validate")
        self.run_program(BIN / "digits", "validate", "--data.path=bare.csv")
        self.assertEqual(self.metrics(1), self.metrics(0))

    def test_a_pixel_out_of_range_is_named(self):
        header, first, *rest = DATA.read_text().splitlines(keepends=True)
        (self.folder / "bright.csv").write_text("".join([header, "255" + first[1:], *rest]))
        failed = self.run_program(BIN / "digits", "fit", "--data.path=bright.csv", status=1)
        self.assertIn('line 2, column 1 ("pixel0"): expected a pixel from 0 to 16', failed.stderr)

    def test_a_bad_file_is_named_with_its_line(self):
        (self.folder / "short.csv").write_text("".join(DATA.read_text().splitlines(keepends=True)[:2]) + "1,2,3\n")
        failed = self.run_program(BIN / "digits", "fit", "--data.path=short.csv", status=1)
        self.assertIn('"short.csv", line 3, column 4 ("pixel3"): the cell is empty', failed.stderr)

    def test_draws_a_bar_on_a_terminal(self):
        ours, theirs = pty.openpty()
        screen = b""
        command = [BIN / "digits", "fit"]
        with subprocess.Popen(command, cwd=self.folder, stdout=theirs, env=os.environ | {"TERM": "xterm"}):
            os.close(theirs)
            with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
                while chunk := terminal.read(4096):
                    screen += chunk
        self.assertRegex(screen.decode(), r"\r\x1b\[KEpoch 29: \[#+\] 40/40, .* it/s, train_loss=.*\r\n")


class DigitsTwice(InScratchFolder):
    def test_a_new_learning_rate_is_pointed_out(self):
        self.run_program(BIN / "digits", "fit", "--trainer.max_epochs=1")
        again = self.run_program(BIN / "digits", "fit", "--trainer.max_epochs=1", "--ckpt_path=last", "--model.lr=1")
        self.assertIn("the optimizer goes on with lr 1.0 rather than 0.003", again.stderr)

    def test_runs_with_nothing_in_common_are_not_identical(self):
        self.run_program(BIN / "digits", "fit", "--trainer.max_epochs=1")
        self.run_program(BIN / "digits", "test")
        compared = self.run_program(BIN / "fulgur", "diff", *self.folder.glob("fulgur_logs/*"), status=1)
        self.assertIn("no logged value in common", compared.stdout)


class DigitsOnRanks(InScratchFolder):
    def fit(self, name, *flags):
        common = ["--trainer.accelerator=cpu", "--trainer.virtual_ranks=4", "--trainer.audit=true"]
        steps = ["--trainer.accumulate_grad_batches=2", "--trainer.gradient_clip_val=0.5", "--trainer.max_epochs=3"]
        self.run_program(BIN / "digits", "fit", f"--trainer.default_root_dir={name}", *common, *steps, *flags)
        return self.folder / name / "fulgur_logs/version_0"

    def test_virtual_ranks_give_the_same_bits_on_any_processes_and_after_a_move(self):
        one = self.fit("one")
        self.fit("moved", "--trainer.devices=4", "--trainer.max_epochs=1")
        for other in [
            self.fit("two", "--trainer.devices=2", "--data.num_workers=2"),
            self.fit("four", "--trainer.devices=4"),
            self.fit("moved", "--trainer.devices=2", "--ckpt_path=last"),
        ]:
            self.run_program(BIN / "fulgur", "diff", one, other)
            self.assertEqual((other / "metrics.csv").read_text(), (one / "metrics.csv").read_text())


if __name__ == "__main__":
    unittest.main()
