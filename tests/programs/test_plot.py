import contextlib
import os
import pty
import re
import shutil
import subprocess
import unittest
from html.parser import HTMLParser

from support import BIN, InScratchFolder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def paths(self):
        return [attributes["d"] for tag, attributes in self.tags if tag == "path"]


class Plot(InScratchFolder):
    def write_run(self, name, metrics, hparams=None):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        (self.folder / name / "metrics.csv").write_bytes(metrics.encode())
        if hparams:
            (self.folder / name / "hparams.yaml").write_bytes(hparams.encode())

    def write_sweep(self):
        self.write_run("logs/version_2", "acc,epoch,loss,step\n,0,4,0\n,0,2,10\n0.5,0,,10\n", "lr: 0.1\nnet: {a: 1}\n")
        self.write_run("logs/version_10", "epoch,loss,step\n0,3,0\n0,1,10\n", "lr: 1e-2\nnet: {a: 1, b: x}\n")

    def plot(self, *arguments, status=0):
        return self.run_program(BIN / "fulgur", "plot", *arguments, status=status)

    def page(self, *arguments):
        self.plot(*arguments, "--output", "out/page.html")
        return Page((self.folder / "out/page.html").read_text(encoding="utf-8"))

    def test_a_falling_curve_runs_from_top_left_to_bottom_right(self):
        self.write_run("run", "loss,step\n4,0\n0,100\n")
        lines = self.plot("run").stdout.splitlines()
        self.assertEqual(lines[0], "loss")
        self.assertRegex(lines[1], "^ +4 ┤[⠁-⣿]+$")
        self.assertRegex(lines[13], "^ +0 ┤ {60,}[⠁-⣿]+$")
        self.assertEqual(lines[15].split(), ["step", "0", "20", "40", "60", "80", "100"])
        self.assertIn("run: last 0, min 0, max 4", lines[16])
        self.assertEqual(max(map(len, lines)), 80)

    def test_a_folder_of_runs_is_compared(self):
        self.write_sweep()
        out = self.plot("logs", "logs/version_2/metrics.csv").stdout
        self.assertRegex(out, r"\* version_2: last 2.*\n +o version_10: last 1")
        self.assertRegex(out, r"Hyperparameter +version_2 +version_10\n.*\nlr +0.1 +0.01\nnet/b +- +x\n\n")
        self.assertRegex(out, r"\nloss +2 +1\nacc +0.5 +-\n$")

    def test_a_terminal_gets_colours(self):
        self.write_sweep()
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
        out = b""
        with subprocess.Popen([BIN / "fulgur", "plot", "logs"], cwd=self.folder, stdout=theirs, env=environment):
            os.close(theirs)
            with contextlib.suppress(OSError):
                while chunk := os.read(ours, 4096):
                    out += chunk
        self.assertEqual(set(re.findall("\x1b\\[(\\d+)m[⠁-⣿]", out.decode())), {"33", "34"})

    def test_the_page_has_a_curve_for_each_run_and_loads_nothing(self):
        self.write_sweep()
        page = self.page("logs")
        self.assertEqual(len(page.paths()), 2)
        self.assertLessEqual({"lr", "0.01", "net/a", "version_10"}, set(page.texts))
        self.assertEqual([tag for tag, found in page.tags if tag == "script" or {"src", "href"} & set(found)], [])

    def test_users_text_stays_text(self):
        text = "\"'><img src=x>&amp;"
        self.write_run(text, "'=1,<script>\x1b[2J,step\n1,1,0\n2,2,1\n", "</style><b>: </title><script>\n")
        page = self.page(text)
        self.assertLessEqual({text, "=1", "<script>\\x1b[2J", "</style><b>", "</title><script>"}, set(page.texts))
        self.assertFalse({"b", "img", "script"} & {tag for tag, _ in page.tags})
        self.assertNotIn("\x1b", self.plot(text).stdout)

    def test_a_long_curve_is_thinned_but_keeps_its_spike(self):
        self.write_run("run", "loss,step\n" + "".join(f"{int(step == 54_321)},{step}\n" for step in range(100_000)))
        heights = [spot.split(",")[1] for spot in self.page("run").paths()[0].split()[1:]]
        self.assertLess(len(heights), 1000)
        self.assertEqual(sorted(map(heights.count, set(heights))), [1, len(heights) - 1])

    def test_values_that_are_not_finite_leave_gaps(self):
        self.write_run("run", "loss,step\n1,0\n2,1\nnan,2\n-inf,3\n1,4\n2,5\n")
        page = self.page("run")
        self.assertEqual(page.paths()[0].count("M"), 2)
        self.assertIn("2 NaN or infinite, not drawn", page.texts)

    def test_any_range_can_be_drawn(self):
        for low, high in [(0, 0), (-1.7e308, 1.7e308), (5e-324, 1e-323), (1, 1 + 2e-16), (1e-300, 1e300), (2, 30)]:
            with self.subTest(low=low, high=high):
                self.write_run("run", f"loss,step\n{low},0\n{high},9000000000000000000\n")
                for scale in ([], ["--log"]):
                    self.assertRegex(self.plot("run", *scale).stdout, r"\d ┤")
                    self.assertNotRegex(str(self.page("run", *scale).tags), "nan|inf")

    def test_metric_and_log_choose_what_is_drawn(self):
        self.write_run("run", "a,loss,step\n1,1000,0\n2,1,1\n")
        out = self.plot("run", "--metric=loss", "--log").stdout
        self.assertTrue(out.startswith("loss (log scale)\n"))
        self.assertEqual(re.findall(r"(\S+) ┤", out), ["1000", "100", "10", "1"])
        self.assertIn('Did you mean "loss"?', self.plot("run", "--metric", "los", status=1).stderr)

    def test_a_file_that_a_spreadsheet_saved_reads_the_same(self):
        self.write_run("run", "loss,step\n4,0\n0.5,1\n")
        clean = self.plot("run").stdout
        self.write_run("run", '\ufeff"loss","step"\r\n"4", 0\r\n,\r\n5E-01,1.0')
        self.assertEqual(self.plot("run").stdout, clean)

    def test_a_run_without_csv_is_read_from_its_events(self):
        calls = "".join(f'{{"method": "log_metrics", "content": {{"loss": {i}}}, "step": {i}}}\n' for i in (1, 2))
        command = [BIN / "logger_subject", "tensorboard", "{}"]
        subprocess.run(command, cwd=self.folder, input=calls, text=True, capture_output=True, check=True)
        drawn = self.plot("fulgur_logs").stdout
        shutil.rmtree(self.folder / "fulgur_logs")
        self.write_run("fulgur_logs/version_0", "loss,step\n1,1\n2,2\n")
        self.assertEqual(drawn, self.plot("fulgur_logs").stdout)

    def test_failures_have_their_exit_codes(self):
        for wrong in ([], ["run", "--metric"], ["run", "--output", "metrics.csv"], ["run", "--outptu"]):
            self.assertIn("Usage", self.plot(*wrong, status=2).stderr)
        self.assertIn('there is no "run"', self.plot("run", status=1).stderr)
        self.assertIn("has a metrics.csv", self.plot(".", status=1).stderr)
        self.write_run("run", 'loss,step\n1,0\n"0,5",1\n')
        self.assertRegex(self.plot("run", status=1).stderr, 'row 3 .* has "0,5" under "loss"')
        self.write_run("run", "loss;step\n1;0\n")
        self.assertIn("comma-separated", self.plot("run", status=1).stderr)

    def test_unreadable_hyperparameters_leave_the_curves(self):
        self.write_run("run", "loss,step\n1,0\n2,1\n", "a: 1\na: 2\n")
        done = self.plot("run")
        self.assertIn("hparams.yaml:2", done.stderr)
        self.assertIn("last 2", done.stdout)


if __name__ == "__main__":
    unittest.main()
