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

    def test_any_dialect_of_a_spreadsheet_reads_the_same(self):
        plain = "epoch,loss,step,val_acc\n0,1.234,0,\n0,nan,1,\n0,1.5e-05,2,0.25\n1,0.5,3,0.75\n"
        self.write_run("run", plain)
        clean = self.plot("run").stdout
        self.assertIn("last 0.5, min 1.5e-05, max 1.234", clean)
        european = plain.replace(",", ";").replace(".", ",")
        for name, content in {
            "semicolons": plain.replace(",", ";").encode(),
            "decimal commas": european.encode(),
            "stated delimiter": f"sep=;\r\n{european}".encode(),
            "title": f"My run;;;\n\n{european}".encode(),
            "tabs": plain.replace(",", "\t").encode(),
            "CR": plain.replace("\n", "\r").encode(),
            "CR without the last": plain.replace("\n", "\r")[:-1].encode(),
            "UTF-16": european.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
            "capitalised": plain.replace("epoch,loss,step,val_acc", "Epoch,Loss,Step,VAL_ACC").encode(),
            "text column": plain.replace("\n", ',"a, note"\n').encode(),
            "index of pandas": "".join(f"{i or ''},{line}\n" for i, line in enumerate(plain.split())).encode(),
        }.items():
            with self.subTest(name):
                (self.folder / "run/metrics.csv").write_bytes(content)
                done = self.plot("run")
                self.assertEqual(done.stdout, clean)
                self.assertEqual("has text, and is left out" in done.stderr, name == "text column")

    def test_a_half_written_last_line_is_left_out(self):
        for rest in ("2", "2,", "2,1,1e-"):
            self.write_run("run", "step,loss,acc\n0,4,1\n1,3,\n" + rest)
            done = self.plot("run")
            self.assertIn("last 3", done.stdout)
            self.assertIn("half written", done.stderr)

    def best_values(self, *arguments):
        """The rows of that table, and its header under "runs"."""
        table = self.plot(*arguments).stdout.split("Best value, at step")[1].split("\n\n")[0]
        rows = [re.split("  +", line) for line in f"runs{table}".splitlines() if not line.startswith("-")]
        return {name: cells for name, *cells in rows}

    def test_runs_are_sorted_by_their_best_value(self):
        self.write_run("logs/a", "val_acc,val_loss,step\n0.9,5,1\n0.2,3,2\n0.9,4,3\n")
        self.write_run("logs/b", "val_acc,val_loss,step\nnan,nan,1\ninf,-inf,2\n")
        self.write_run("logs/c", "val_acc,val_loss,step\n0.1,1,1\n0.5,9,2\n")
        self.assertEqual(
            self.best_values("logs", "--sort", "val_loss"),
            {
                "runs": ["c", "a", "b"],
                "val_loss (min)": ["1 at 1", "3 at 2", "-"],
                "val_acc (max)": ["0.5 at 2", "0.9 at 1", "-"],
            },
        )
        self.assertEqual(self.best_values("logs", "--sort=*acc")["runs"], ["a", "c", "b"])
        self.assertEqual(self.best_values("logs", "--sort=val_acc", "--best=val_*=min")["runs"], ["c", "a", "b"])
        self.assertIn("0.9 at 1", self.page("logs").texts)
        self.assertIn("takes one metric", self.plot("logs", "--sort", "val*", status=1).stderr)
        self.assertIn('Did you mean "val_acc"?', self.plot("logs", "--best", "val_ac=max", status=1).stderr)

    def test_the_user_then_the_callbacks_then_the_words_say_what_is_best(self):
        keys = "score,val/MeanAcc5,f1_macro,neg_loss,loss_acc,accumulated,glossary,rmse"
        for name in "ab":
            self.write_run(f"logs/{name}", f"{keys},step\n" + "1," * 8 + "0\n")
        by_words = {"runs", "val/MeanAcc5 (max)", "f1_macro (max)", "rmse (min)"}
        self.assertEqual(set(self.best_values("logs")), by_words)
        self.assertIn("--best 'score=min'", self.plot("logs", "--sort", "score", status=1).stderr)
        config = "trainer:\n  callbacks:\n  - {class_path: EarlyStopping, init_args: {monitor: score, mode: %s}}\n"
        (self.folder / "logs/a/config.yaml").write_text(config % "max")
        self.assertEqual(set(self.best_values("logs")), by_words | {"score (max)"})
        self.assertIn("score (min)", self.best_values("logs", "--best", "*=max", "--best", "score=min"))
        (self.folder / "logs/b/config.yaml").write_text(config % "min")
        self.assertEqual(set(self.best_values("logs")), by_words)

    def test_metric_takes_wildcards(self):
        self.write_run("run", "a/x,a/y,a[1],a1,b/x,step\n1,2,3,4,5,0\n")
        for patterns, keys in [("*x", "a/x b/x"), ("b* *x a/?", "b/x a/x a/y"), ("a[1]", "a[1]"), ("a[0-9]", "a1")]:
            out = self.plot("run", *(f"--metric={pattern}" for pattern in patterns.split())).stdout
            self.assertEqual([line.split()[0] for line in out.splitlines()[2:]], keys.split())
        self.assertIn('"c*" was never logged', self.plot("run", "--metric", "c*", status=1).stderr)

    def test_runs_are_found_at_any_depth_and_once(self):
        for name in ("logs/b/x/version_10", "logs/b/x/version_9", "logs/c", "logs/.cache/d", "other/e", "beside"):
            self.write_run(name, "loss,step\n1,0\n")
        links = {"a_latest": "b/x/version_9", "b/circle": "..", "up": "..", "self": "self", "far": "../other"}
        for link, target in {**links, "broken": "nowhere"}.items():
            (self.folder / "logs" / link).symlink_to(target)
        self.assertEqual(self.best_values("logs")["runs"], ["b/x/version_9", "b/x/version_10", "c", "far/e"])
        self.write_run("deep" + "/x" * 32, "loss,step\n1,0\n")
        self.assertEqual(self.best_values("deep")["runs"], ["x"])
        (self.folder / ("deep" + "/y" * 33)).mkdir(parents=True)
        self.assertIn("limit of 32 levels", self.plot("deep", status=1).stderr)

    def test_no_control_character_reaches_the_terminal(self):
        text = "\x1b]0;x\x07\x9b2J"
        self.write_run(f"logs/{text}", f"{text}loss,step\n1,0\n2,1\n", 'a: "\\e[2J\\x9b"\n')
        self.write_run("logs/b", "", f"{text}: !!python/name:%1B ''\n")
        (self.folder / "logs/b/metrics.csv").write_bytes(b"\x9bloss,step\n1,0\n")
        for arguments, status in [([], 0), (["--metric", text], 1), (["--sort", "*"], 1), ([text * 40], 1)]:
            done = self.plot("logs", *arguments, status=status)
            self.assertNotRegex(done.stdout + done.stderr, "[\0-\t\v-\x1f\x7f-\x9f]")

    def test_python_objects_in_hyperparameters_are_described(self):
        objects = "act: !!python/name:torch.nn.ReLU ''\nrun: !!python/object/apply:os.mkdir [made]\n"
        objects += "blocks:\r\n- !!binary |\r\n  Yg==\r\n  Yg==\r\nlast: 1\n"
        self.write_run("run", "loss,step\n1,0\n", objects)
        self.assertLessEqual({"torch.nn.ReLU", "os.mkdir(made)", '["<bytes>"]', "last"}, set(self.page("run").texts))
        doubling = "a0: &a0 !!set {x}\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
        for hparams, message in [(doubling, "100000 values"), (f"a: !!set {{}}\nb: {'[' * 99}{']' * 99}", "64 levels")]:
            self.write_run("run", "loss,step\n1,0\n", hparams)
            self.assertIn(message, self.plot("run").stderr)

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
        for wrong in (["--sort"], ["--best", "loss"], ["--best==min"], ["--follow", "--output", "a.html"]):
            self.assertIn("Usage", self.plot("run", *wrong, status=2).stderr)
        self.assertIn('there is no "run"', self.plot("run", status=1).stderr)
        self.assertIn("has a metrics.csv", self.plot(".", status=1).stderr)
        for metrics, message in {
            'loss,step\n1.5,0\n"0,5",1\n': 'line 3, column 1 .*"0,5" doesn.t have the decimal mark',
            "loss,step\n1,0\n2,1\n#NUM!,2\n": 'line 4, column 1 .*"#NUM!" is not a number.* empty the cell',
            "loss;step\n1,234;0\n": '"1,234" may be 1234 or 1.234.* four decimals',
            "loss,step\n1,0\n2,\n": "line 3, column 2 .*has no step",
            "loss,step\n1,0,3\n": "line 2, column 3.* remove the row",
            "loss,loss,step\n1,2,0\n": '"loss" in columns 1 and 2',
            "loss,time\n1,0\n": 'no header with a "step" column',
            "loss,step\n": "nothing has been logged yet",
            "": "nothing has been logged yet",
        }.items():
            self.write_run("run", metrics)
            self.assertRegex(self.plot("run", status=1).stderr, message)

    def test_unreadable_hyperparameters_leave_the_curves(self):
        self.write_run("run", "loss,step\n1,0\n2,1\n", "a: 1\na: 2\n")
        done = self.plot("run")
        self.assertIn("hparams.yaml:2", done.stderr)
        self.assertIn("last 2", done.stdout)


if __name__ == "__main__":
    unittest.main()
