"""`fulgur fit`, `predict --output` and `sweep` as a user meets them, with a network that needs no Python."""

import csv
import os
import re
import signal
import unittest
from unittest import mock

from support import BIN, ROOT, InScratchFolder

FIRST = "fulgur_logs/version_0"
QUIET = "--trainer.accelerator=cpu --trainer.enable_progress_bar=false --trainer.enable_model_summary=false"
DATA = f"--data.train t.csv --data.val t.csv --data.target kind --data.id name {QUIET}"
FIT = f"fit --model.mlp 8 {DATA}"
SWEEP = f"sweep --model.mlp 8 {DATA}"
KINDS = ("=ant", "bee", "cat")
NAMES = ["=1+1", "-5", "@x", 'a,"b"\nc', "größe", "-x", *(f"row{index}" for index in range(55))]


class Case(InScratchFolder):
    def setUp(self):
        super().setUp()
        rows = [[name, row % 3 - 1 + row / 500, row % 7, KINDS[row % 3]] for row, name in enumerate(NAMES)]
        with open(self.folder / "t.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["name", "u", "v", "kind"], *rows])

    def fulgur(self, line, status=0):
        return self.run_program(BIN / "fulgur", *line.split(), status=status)

    def rows(self, name):
        with open(self.folder / name, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def logged(self, key, run=FIRST):
        return [float(row[key]) for row in self.rows(f"{run}/metrics.csv") if row[key]]


class Endings(Case):
    def test_a_fit_without_a_limit_stops_by_itself_and_can_go_on(self):
        said = self.fulgur(f"{FIT} --optimizer.lr 0").stderr
        self.assertRegex(said, "after 51 epochs and 102 steps, by early stopping: val_loss")
        self.assertRegex(said, rf'best val_loss is [\d.]+, in "{FIRST}/checkpoints/best-.*\n.* in "{FIRST}"\.\n\Z')
        self.assertNotIn("warning", said)
        self.assertRegex(said, r"hasn't improved on [\d.]+ by more than [\d.]+ in 50 checks")
        self.assertIn("To go on, set --trainer.max_epochs", self.fulgur(f"{FIT} --ckpt_path last").stderr)
        self.assertIn("after 51 epochs", self.fulgur(f"fit -c {FIRST}/config.yaml").stderr)
        said = self.fulgur(f"{FIT} --ckpt_path {FIRST} --trainer.max_epochs 53").stderr
        self.assertIn("after 53 epochs and 106 steps, at the limit of --trainer.max_epochs", said)
        self.assertNotIn("warning", said)

    def test_any_fall_counts_in_a_loss_for_amounts(self):
        said = self.fulgur(f"{FIT} --data.target u --optimizer.lr 0").stderr
        self.assertRegex(said, r"hasn't improved on [\d.]+ in 50 checks")

    def test_each_reason_is_given_once(self):
        for flags, reason in {
            "--trainer.max_steps 3 --trainer.devices 2": "at the limit of --trainer.max_steps",
            "--trainer.max_time 00:00:00:00": "its time was up",
            "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_accuracy": "stopping: val_accuracy",
        }.items():
            self.assertEqual(self.fulgur(f"{FIT} --optimizer.lr 0 {flags}").stderr.count(reason), 1, reason)


class Words(Case):
    def test_the_help_starts_with_an_example_and_options_that_exist(self):
        start, rest = self.fulgur("fit --help").stdout.split("Usage:")
        self.assertIn("fulgur fit --model.mlp", start.splitlines()[2])
        for flag in set(re.findall(r"--[\w.]+", start)) - {"--output", "--optimizer.lr"}:
            self.assertIn(f"  {flag}  (", rest)
        self.assertRegex(self.fulgur("--version").stdout, r"\Afulgur \d+\.\d+\.\d+ \(LibTorch \d")

    def test_an_error_speaks_of_flags(self):
        (self.folder / "bad.yaml").write_text("trainer: {max_epochs: many}")
        for flags, status, start in (
            ("--trainer.max_epochs -2", 2, "--trainer.max_epochs is -2"),
            ("--data.batch_size 0", 1, "--data.batch_size is 0"),
            ("--model.path net.pt2", 1, "both --model.path and --model.mlp are set"),
            ("--model.loss max_epochs", 1, 'there is no loss "max_epochs"'),
            ("--model.mlp 8,8", 2, '--model.mlp is "8,8", but must be a list, in brackets'),
            ("--trainer.callbacks+=EarlyStopping", 2, "EarlyStopping: --trainer.callbacks.monitor is not set"),
            ("--lr_scheduler ReduceLROnPlateau", 1, "a scheduler such as .* Add --lr_scheduler.monitor val_loss"),
            ("-c bad.yaml", 2, "bad.yaml:1: trainer.max_epochs is"),
            ("--output p.csv", 2, "--output is for the predictions"),
        ):
            self.assertRegex(self.fulgur(f"{FIT} {flags}", status).stderr, f"(?m)^fulgur: error: {start}")

    def test_a_mistake_about_a_run_or_an_exported_file_gets_its_own_remedy(self):
        self.fulgur(f"{FIT} --trainer.max_epochs 1")
        self.fulgur(f"export {FIRST} m.pt2")
        for line, words in {
            "predict --ckpt_path fulgur_logs/version_9": "--ckpt_path is .* no such folder or file",
            "predict --ckpt_path m.pt2": "Load it as a model with --model.path",
            f"fit --model.path m.pt2 {DATA} --ckpt_path last": "To use another model, leave --ckpt_path out",
            "predict --model.path m.pt2 --data.predict t.csv --data.inputs [u]": "others now, train afresh",
            "export fulgur_logs/version_9 m.pt2": "version_9",
        }.items():
            self.assertRegex(self.fulgur(line, status=1).stderr, f"(?m)^fulgur: error: .*{words}")

    def test_so_does_a_warning(self):
        said = self.fulgur(f"{FIT} --lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5 --optimizer.lr 0").stderr
        self.assertIn("warning: --trainer.max_epochs is not set", said)

    def test_the_library_still_says_each_phrase_that_is_reworded(self):
        wording = ROOT / "src/cli/wording.cpp"
        table = wording.read_text(encoding="utf-8").split("cpp_phrases")[1]
        phrases = [raw or plain for raw, plain in re.findall(r'(?m)^    \{(?:R"\((.*?)\)"|"(.*?)"),', table)]
        code = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("src/*/*.cpp") if file != wording)
        joined = re.sub(r'\)?"\s+(R"\(|")', "", code).replace('\\"', '"').replace("{{", "{").replace("}}", "}")
        self.assertGreater(len(phrases), 20)
        self.assertEqual([phrase for phrase in phrases if phrase not in joined], [])


class Settings(Case):
    def test_loggers_and_plots_show_what_differs(self):
        self.fulgur(f"{FIT} --optimizer.lr 0.0123 --data.batch_size 7 --trainer.max_epochs 1")
        self.fulgur(f"{FIT} --optimizer.lr 0.0456 --data.batch_size 9 --trainer.max_epochs 2")
        hparams = (self.folder / FIRST / "hparams.yaml").read_text()
        self.assertRegex(hparams, r"(?s)optimizer:.* lr: 0.0123\n.*data:.* batch_size: 7\n")
        shown = self.fulgur("plot fulgur_logs").stdout
        for row in (r"optimizer/lr +0.0123 +0.0456", r"data/batch_size +7 +9", r"trainer/max_epochs +1 +2"):
            self.assertRegex(shown, row)
        self.assertNotIn("weight_decay", shown)

    def test_a_run_knows_its_data_and_hides_variables(self):
        (self.folder / "hush.csv").write_bytes((self.folder / "t.csv").read_bytes())
        with mock.patch.dict(os.environ, SECRET="hush"):
            self.fulgur(f"{FIT} --data.test ${{oc.env:SECRET}}.csv --trainer.max_epochs 1")
            self.fulgur(f"validate test --ckpt_path {FIRST} {QUIET}")
        for key in ("val_loss", "test_loss"):
            self.assertEqual(self.logged(key, "fulgur_logs/version_1"), self.logged("val_loss"))
        self.fulgur(f"predict --ckpt_path {FIRST} --data.predict t.csv {QUIET}")
        for file in self.folder.glob("fulgur_logs/**/*.*"):
            self.assertNotIn(b"hush", file.read_bytes(), file)


class Tables(Case):
    def test_dates_that_are_not_read_and_categories_that_look_alike_get_a_warning(self):
        (self.folder / "t.csv").write_text(
            "name,dots,slashes,named,version,city,port,kind\n"
            "a,31.01.2024,1/31/24,4 May 2023,1.2.10,Paris,Nice,ant\n"
            'b,01.02.2024,2/1/24 08:30,"June 5, 2023",1.2.11,Paris.,\uff2eice,bee\n',
            encoding="utf-8",
        )
        said = self.fulgur(f"{FIT} --trainer.max_epochs 1").stderr
        self.assertEqual(re.findall(r'warning: the column "(\w+)" has dates', said), ["dots", "slashes", "named"])
        self.assertEqual(re.findall(r'warning: "(\w+)" has both the categories', said), ["city", "port"])

    def test_missing_targets_are_an_error_or_else_as_if_their_rows_were_not_there(self):
        fit = f"{FIT} --data.val 0.2 --trainer.max_epochs 2 --seed_everything 1"
        self.fulgur(fit)
        header, rest = (self.folder / "t.csv").read_text(encoding="utf-8").split("\n", 1)
        (self.folder / "t.csv").write_text(f"{header}\na,9,9,\n{rest}b,9,9,NA\n", encoding="utf-8")
        said = self.fulgur(f"{fit} --data.drop_missing_targets true").stderr
        self.assertIn("missing in 2 of the 63 rows", said)
        self.assertEqual(self.logged("val_loss", "fulgur_logs/version_1"), self.logged("val_loss"))
        self.assertRegex(self.fulgur(fit, 1).stderr, r"line 2, .* in 2 rows .* --data.drop_missing_targets to true")
        self.fulgur("predict --ckpt_path fulgur_logs/version_1 --data.predict t.csv --output p.csv")
        self.assertEqual(len(self.rows("p.csv")), 63)


class Output(Case):
    def predict(self, flags, status=0):
        return self.fulgur(f"predict --ckpt_path {FIRST} --data.predict t.csv {QUIET} {flags}", status).stderr

    def test_a_table_has_ids_classes_and_probabilities_in_order(self):
        self.fulgur(f"{FIT} --optimizer.lr 0.1 --trainer.max_epochs 15 --data.batch_size 7")
        self.predict("--output p.csv")
        rows = self.rows("p.csv")
        self.assertEqual(list(rows[0]), ["name", "kind", *(f"probability_{kind}" for kind in KINDS)])
        self.assertEqual([row["name"] for row in rows], ["'=1+1", "-5", "'@x", *NAMES[3:5], "'-x", *NAMES[6:]])
        self.assertEqual([row["kind"] for row in rows], (["'=ant", "bee", "cat"] * 21)[:61])
        for row in rows:
            self.assertAlmostEqual(sum(map(float, list(row.values())[2:])), 1, places=5)
        for flags in ("", "--trainer.use_distributed_sampler false"):
            self.predict(f"--output new/two.csv --trainer.devices 2 {flags}")
            self.assertEqual(self.rows("new/two.csv"), rows)
        self.assertEqual(os.listdir(self.folder / "new"), ["two.csv"])

    def test_it_leaves_only_its_file_and_says_little(self):
        self.fulgur(f"{FIT} --trainer.max_epochs 1")
        self.fulgur(f"export {FIRST} m.pt2")
        expected = {*self.folder.rglob("*"), self.folder / "p.csv"}
        for flags in (
            f"--ckpt_path {FIRST} --trainer.devices 2",
            "--ckpt_path best",
            "--model.path m.pt2",
            "--model.path m.pt2 --trainer.logger false",
        ):
            self.assertNotIn(
                " had ", self.fulgur(f"predict --data.predict t.csv --output p.csv {QUIET} {flags}").stderr
            )
            self.assertEqual(set(self.folder.rglob("*")), expected, flags)

    def test_nothing_is_lost(self):
        self.fulgur(f"{FIT} --trainer.max_epochs 1")
        before = (self.folder / "t.csv").read_bytes()
        (self.folder / "link.csv").symlink_to("t.csv")
        for name in ("./t.csv", "link.csv"):
            self.assertIn("would change the input", self.predict(f"--output {name}", status=1))
        self.assertIn(".csv, .tsv", self.predict("--output p.xlsx", status=2))
        (self.folder / "bad.csv").write_text("name,u\na,1\n")
        self.predict("--data.predict bad.csv --output link.csv", status=1)
        self.assertEqual((self.folder / "link.csv").read_bytes(), before)


class Sweeps(Case):
    def table(self, done):
        return [re.split(r"  +", line.strip()) for line in done.stdout.strip().splitlines()[2:]]

    def test_each_combination_is_a_run_and_failures_come_last(self):
        line = f"{SWEEP} --vary optimizer.lr [1e30,0.001,0.1] --vary model.mlp [[4,4],0] --trainer.max_epochs 3"
        rows = self.table(self.fulgur(line))
        self.assertEqual([row[:3] for row in rows[:2]], [["1", "0.1", "[4,4]"], ["2", "0.001", "[4,4]"]])
        self.assertAlmostEqual(float(rows[0][3]), min(self.logged("val_loss", rows[0][-1])), places=4)
        self.assertIn("turned NaN", rows[2][-1])
        self.assertEqual([row[-1] for row in rows[3:]], ["failed: it exited with status 1"] * 3)
        by_accuracy = self.table(self.fulgur(f"{line.replace(',0]', ']')} --sort val_accuracy"))
        self.assertEqual([row[3] for row in by_accuracy[:2]], sorted((row[4] for row in rows[:2]), reverse=True))
        seeds = {file.read_text().splitlines()[0] for file in self.folder.glob("fulgur_logs/*/config.yaml")}
        self.assertEqual(seeds, {"seed_everything: 0"})

    def test_only_new_values_and_new_data_are_run(self):
        line = f"{SWEEP} --trainer.max_epochs 1 --trainer.devices 2 --vary optimizer.lr"
        self.fulgur(f"{line} [0.1]")
        self.assertEqual(self.fulgur(f"{line} [0.01,0.1]").stderr.count("has finished before"), 1)
        with open(self.folder / "t.csv", "a", encoding="utf-8") as file:
            file.write("more,0,0,bee\n")
        self.assertEqual(self.table(self.fulgur(f"{line} [0.1]"))[0][-1], "fulgur_logs/version_2")

    def test_it_goes_on_after_a_kill_as_if_there_had_been_none(self):
        line = f"{SWEEP} --trainer.max_epochs 40 --vary optimizer.lr [0.01,0.02,0.03]"
        straight = self.table(self.fulgur(f"{line} --trainer.default_root_dir straight"))
        for version, kill, status in ((1, signal.SIGKILL, -9), (2, signal.SIGTERM, 143)):
            run = self.folder / f"fulgur_logs/version_{version}"
            with self.start_program(BIN / "fulgur", *line.split(), until=run / "metrics.csv") as process:
                process.send_signal(kill)
                process.communicate(timeout=60)
            self.assertEqual(process.returncode, status)
        rows = self.table(self.fulgur(line))
        self.assertEqual(rows, [[*row[:-1], row[-1].removeprefix("straight/")] for row in straight])
        for row in rows:
            self.assertEqual(self.logged("val_loss", row[-1]), self.logged("val_loss", f"straight/{row[-1]}"))

    def test_a_mistake_shows_before_anything_runs(self):
        for flags, words in {
            "": "nothing to vary",
            "--vary optimizer.lr 0.1": "are no list",
            "--vary optimizer.lr [0.1,fast]": "must be a number",
            "--vary optimizer.rate [0.1]": "is not an option",
            "--vary optimizer.lr [0.1,1e-1]": "gives the same run",
            "--vary model.loss [ce,nll]": "Say what to rank by",
            "--vary optimizer.lr [0.1] --trainer.logger false": "a folder of its own",
            "--vary optimizer.lr [0.1] --ckpt_path last": "finds its own checkpoints",
        }.items():
            self.assertIn(words, self.fulgur(f"{SWEEP} {flags}", status=2).stderr)
        self.assertEqual(os.listdir(self.folder), ["t.csv"])


if __name__ == "__main__":
    unittest.main()
