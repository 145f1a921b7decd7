"""What people do to a run from the command line, case by case and then at random."""

import csv
import json
import random
import re
import signal
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from support import BIN, InScratchFolder

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false", "--trainer.accelerator=cpu"]
FIT = [BIN / "digits", "fit", *QUIET, "--trainer.callbacks.save_last=true", "--trainer.log_every_n_steps=1"]
STEPS_AN_EPOCH = 40


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows_of(run):
    with open(run / "metrics.csv", newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.002)


class Case(InScratchFolder):
    def setUp(self):
        super().setUp()
        self.first = self.folder / "fulgur_logs/version_0"

    def fit(self, *flags, status=0):
        return self.run_program(*FIT, *flags, status=status)

    def start_endless(self, *flags):
        process = subprocess.Popen(
            [*FIT, "--trainer.max_epochs=-1", *flags], cwd=self.folder, stderr=subprocess.DEVNULL
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        wait_until(lambda: any(self.first.glob("checkpoints/*.ckpt")), process)
        return process

    def stop(self, process):
        process.send_signal(signal.SIGTERM)
        self.assertEqual(process.wait(), 128 + signal.SIGTERM)
        steps = [int(row["step"]) for row in rows_of(self.first) if row["train_loss"]]
        self.assertEqual(steps, list(range(len(steps))))
        return steps


class BesideARun(Case):
    def test_a_second_start_is_refused(self):
        process = self.start_endless("--ckpt_path=last")
        self.assertIn("another run is writing", self.fit("--ckpt_path=last", status=1).stderr)
        self.stop(process)
        self.assertEqual(list(self.first.parent.iterdir()), [self.first])

    def test_the_last_and_the_best_can_be_tested(self):
        process = self.start_endless(
            "--trainer.limit_train_batches=1",
            "--trainer.callbacks.save_last=false",
            "--trainer.callbacks.monitor=step",
            "--trainer.callbacks.mode=max",
        )
        for flags in [["--ckpt_path=last"], ["--ckpt_path=best"], ["--ckpt_path=last", "--trainer.devices=2"]] * 2:
            said = self.run_program(BIN / "digits", "test", *QUIET, *flags).stderr
            self.assertRegex(said, r"\Afulgur: loading [^\n]*\n\Z")
        self.stop(process)

    def test_a_log_that_is_replaced_or_deleted_loses_no_row(self):
        process = self.start_endless()
        log = self.first / "metrics.csv"
        self.run_program("sed", "-i", "", log)
        log.unlink()
        wait_until(log.exists, process)
        self.assertGreaterEqual(len(self.stop(process)), STEPS_AN_EPOCH)


class AfterARun(Case):
    def setUp(self):
        super().setUp()
        self.fit("--trainer.max_epochs=2", "--model.hidden=16", "--seed_everything=7")

    def test_a_refused_call_changes_no_file(self):
        before = files_in(self.folder)
        for flags in (["--optimizer=SGD"], ["--trainer.val_check_interval=99"], ["--model.hidden=8"]):
            self.fit("--ckpt_path=last", *flags, status=1)
        self.run_program(BIN / "digits", "test", "--ckpt_path=last", "--model.hidden=8", status=1)
        self.assertEqual(files_in(self.folder), before)

    def test_the_records_have_the_rate_in_use(self):
        said = self.fit("--ckpt_path=last", "--trainer.max_epochs=3", "--model.lr=0.5").stderr
        self.assertIn("lr 0.5 rather than 0.003", said)
        for name in ("hparams.yaml", "config.fit_1.yaml"):
            self.assertIn("lr: 0.5\n", (self.first / name).read_text())
        self.fit("--ckpt_path=last", "--trainer.max_epochs=4", "--optimizer=AdamW", "--optimizer.lr=0.25")
        self.fit("--ckpt_path=last", "--trainer.max_epochs=5")
        for name in ("config.fit_2.yaml", "config.fit_3.yaml"):
            self.assertIn("lr: 0.25\n", (self.first / name).read_text())
        saved = self.run_program(BIN / "fulgur", "inspect", self.first / "checkpoints/last.ckpt").stdout
        self.assertIn("param_groups/0/lr: 0.25\n", saved)

    def test_last_and_best_bring_the_options_of_their_run(self):
        for word in ("last", "best"):
            said = self.run_program(BIN / "digits", "test", "--ckpt_path", word).stderr
            self.assertRegex(said, r"\Afulgur: the run of \S+ had --seed_everything 7 --model.hidden 16, ")
            self.assertNotIn("warning", said)
        self.assertIn("hidden: 16\n", self.fit("--ckpt_path=last", "--print_config").stdout)

    def test_weights_start_a_new_run(self):
        before = files_in(self.first)
        self.fit("--weights_path=best", "--model.lr=0", "--trainer.max_epochs=1")
        self.assertEqual(files_in(self.first), before)
        second = rows_of(self.folder / "fulgur_logs/version_1")
        self.assertEqual(second[0]["step"], "0")
        self.assertEqual(second[-1]["val_loss"], rows_of(self.first)[-1]["val_loss"])

    def test_a_saved_config_says_what_became_of_its_checkpoint(self):
        self.fit("--ckpt_path=last", "--trainer.max_epochs=3")
        again = [BIN / "digits", "fit", "--config", self.first / "config.fit_1.yaml"]
        self.assertIn("that file is gone", self.run_program(*again, status=1).stderr)
        self.run_program(*again, "--ckpt_path=last")
        self.fit("--ckpt_path", self.first / "checkpoints/last.ckpt", "--trainer.max_epochs=4")
        newest = max(self.first.glob("config.fit_*.yaml"))
        self.assertIn("doesn't repeat that run", self.run_program(BIN / "digits", "fit", "--config", newest).stderr)


class Commands(Case):
    def test_a_test_follows_a_fit_with_its_best(self):
        flags = [*QUIET, "--trainer.max_epochs=3", "--trainer.callbacks.mode=max"]
        both = self.run_program(BIN / "digits", "fit", "test", *flags).stdout
        [best] = self.first.glob("checkpoints/epoch=0-*")
        self.assertIn("test_acc", rows_of(self.first)[-1])
        self.assertEqual(self.run_program(BIN / "digits", "test", *flags, "--ckpt_path", best).stdout, both)

    def test_output_that_cannot_be_written_is_a_failure(self):
        for flag in ("--print_config", "--help"):
            with open("/dev/full", "w") as full:
                self.assertEqual(subprocess.run([*FIT, flag], stdout=full, stderr=subprocess.DEVNULL).returncode, 1)

    def test_a_lack_of_memory_is_not_called_damage(self):
        self.fit("--trainer.max_epochs=1")
        # A valid file with a tensor of 64 GiB, of which the disk has nothing.
        size = 64 << 30
        header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
        with open(self.first / "checkpoints/large.ckpt", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(8 + len(header) + size)
        limited = ["sh", "-c", f'ulimit -v {size // 2048} && exec "$@"', "sh", *FIT, "--ckpt_path=last"]
        if b"__asan_init" in (BIN / "digits").read_bytes():
            self.skipTest("AddressSanitizer needs terabytes of addresses.")
        self.assertIn("not enough memory", self.run_program(*limited, status=1).stderr)

    def test_a_run_that_logs_only_to_mlflow_has_a_folder_of_its_own(self):
        # Nothing listens there, which costs a run only a warning.
        logger = {"tracking_uri": "http://127.0.0.1:1", "flush_timeout": {"seconds": 0}}

        def said_by(experiment):
            chosen = json.dumps({"class_path": "MLFlowLogger", "init_args": logger | {"experiment_name": experiment}})
            done = subprocess.run(
                [*FIT, "--trainer.logger", chosen, "--trainer.max_epochs=1", "--ckpt_path=last"],
                cwd=self.folder,
                capture_output=True,
                text=True,
            )
            if "libcurl" in done.stderr:
                self.skipTest("This build has no MLFlowLogger.")
            self.assertEqual(done.returncode, 0, done.stderr)
            return done.stderr

        self.assertIn("starts afresh", said_by("a"))
        self.assertIn("starts afresh", said_by("../b"))
        self.assertIn("fulgur_logs/mlflow/a/version_0/checkpoints", said_by("a"))
        self.assertEqual(len(list(self.folder.glob("fulgur_logs/mlflow/*/version_*"))), 2)

    def test_lightnings_wandb_logger_runs_from_a_config_and_resumes_under_its_id(self):
        # It stands in for Python, and notes what it is asked.
        python = self.folder / "python"
        python.write_text("#!/bin/sh\nwhile read -r line; do printf '%s\\n' \"$line\" >> asked; echo done >&0; done\n")
        python.chmod(0o700)
        (self.folder / "wandb.yaml").write_text("""
trainer:
  logger:
    class_path: lightning.pytorch.loggers.wandb.WandbLogger
    init_args: {project: digits, name: 007, save_dir: logs, offline: true, id: null, version: null, dir: null,
                anonymous: null, log_model: false, experiment: null, prefix: "", checkpoint_name: null,
                add_file_policy: mutable, python: ./python}
    dict_kwargs: {entity: team, group: "", job_type: train, tags: [a, 2], resume: true, config: {data: {n: 1}}}
""")
        for epochs in (1, 2):
            self.run_program(*FIT, "--config=wandb.yaml", f"--trainer.max_epochs={epochs}", "--ckpt_path=last")

        asked = [json.loads(line) for line in (self.folder / "asked").read_text().splitlines()]
        first, second = (request["arguments"] for request in asked if request["call"] == "open")
        expected = {"name": "007", "mode": "offline", "group": None, "tags": ["a", "2"], "config": {"data": {"n": 1}}}
        self.assertEqual(first, first | expected | {"resume": "auto"})
        self.assertEqual(second, first | {"resume": "allow"})
        (run,) = self.folder.glob("logs/digits/run-007/version_*")
        self.assertEqual((run / "wandb_id.txt").read_text().strip(), first["id"])
        self.assertTrue((run / "checkpoints/last.ckpt").exists())


class History:
    """Does random things in one folder, and after each checks what must hold whatever came before."""

    def __init__(self, test, seed):
        self.test, self.random, self.folder = test, random.Random(seed), test.folder / str(seed)
        self.folder.mkdir()
        self.epochs, self.done = 2, []
        self.common = [
            "--trainer.callbacks=[{class_path: ModelCheckpoint, "
            "init_args: {monitor: val_loss, save_last: true, save_top_k: 2, mode: max}}, LearningRateMonitor]"
        ]
        self.common += self.random.choice([[], ["--trainer.logger=CSVLogger", "--trainer.logger.version=mine"]])

    def start(self, *flags):
        command = [*FIT, *self.common, f"--trainer.max_epochs={self.epochs}", *flags]
        return subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def finish(self, *flags, status=0):
        process = self.start(*flags)
        said = process.communicate()[1]
        self.test.assertEqual(process.returncode, status, (self.done, said))

    def runs(self):
        return sorted(self.folder.glob("fulgur_logs/*"))

    def logged_bytes(self):
        return sum(log.stat().st_size for log in self.folder.glob("fulgur_logs/*/metrics.csv"))

    def extend(self, *flags):
        self.epochs += self.random.randint(0, 2)
        self.finish("--ckpt_path=last", *flags)

    def change_the_rate(self):
        self.epochs += 1
        self.extend(
            f"--model.lr={self.random.choice([0.001, 0.01])}",
            *self.random.choice([[], ["--restore.optimizer_options=false"]]),
        )

    def stop_with(self, number):
        self.epochs += 3
        size = self.logged_bytes()
        with self.start("--ckpt_path=last") as process:
            wait_until(lambda: self.logged_bytes() != size, process)
            time.sleep(self.random.uniform(0, 0.03))
            process.send_signal(number)
            process.communicate()

    def kill(self):
        self.stop_with(signal.SIGKILL)

    def interrupt(self):
        self.stop_with(signal.SIGTERM)

    def start_twice(self):
        self.epochs += 2
        both = [self.start("--ckpt_path=last") for _ in range(2)]
        for process in both:
            said = process.communicate()[1]
            self.test.assertTrue(process.returncode == 0 or "another run is writing" in said, said)
        self.test.assertIn(0, [process.returncode for process in both])

    def branch(self):
        self.extend()
        self.epochs += 1
        self.extend()
        before = files_in(self.folder)
        newest = max(self.folder.glob("fulgur_logs/*/checkpoints/last.ckpt"), key=lambda file: file.stat().st_mtime_ns)
        older = [file for file in newest.parent.glob("epoch=*") if f"epoch={self.epochs - 1}-" not in file.name]
        if older:
            self.finish("--ckpt_path", self.random.choice(sorted(older)))
            self.test.assertLessEqual(before.items(), files_in(self.folder).items(), self.done)

    def be_refused(self):
        self.extend()
        before = files_in(self.folder)
        self.finish("--ckpt_path=last", "--optimizer=SGD", status=1)
        self.test.assertEqual(files_in(self.folder), before, self.done)

    def run(self):
        actions = [
            self.extend,
            self.change_the_rate,
            self.kill,
            self.interrupt,
            self.start_twice,
            self.branch,
            self.be_refused,
        ]
        for action in self.random.choices(actions, k=6):
            self.done.append(action.__name__)
            # All but the run that goes on stay as they are.
            saved = list(self.folder.glob("fulgur_logs/*/checkpoints/*.ckpt"))
            newest = max(saved, key=lambda file: file.stat().st_mtime_ns).parents[1] if saved else None
            others = {
                run: files_in(run) for run in self.runs() if run != newest and any(run.glob("checkpoints/*.ckpt"))
            }
            action()
            self.test.assertEqual({run: files_in(run) for run in others}, others, self.done)
        self.extend()
        self.test.assertEqual(list(self.folder.rglob("*.partial")), [], self.done)
        for run in self.runs():
            if (run / "checkpoints/last.ckpt").exists():
                self.check_records(run)

    def check_records(self, run):
        rows = rows_of(run)
        steps = [int(row["step"]) for row in rows if row.get("train_loss")]
        self.test.assertEqual(steps, list(range(len(steps))), self.done)
        self.test.assertEqual(len(steps) % STEPS_AN_EPOCH, 0, self.done)
        for file in run.glob("checkpoints/*"):
            summary = self.test.run_program(BIN / "fulgur", "inspect", file).stdout
            step = len(steps) if file.name == "last.ckpt" else re.fullmatch(r"epoch=\d+-step=(\d+).ckpt", file.name)[1]
            self.test.assertIn(f"global_step: {step}\n", summary, self.done)
            stated, used = (re.search(rf"{key}/lr: (.*)", summary)[1] for key in ("hyper_parameters", "param_groups/0"))
            self.test.assertEqual(stated, used, self.done)
            if file.name == "last.ckpt":
                self.test.assertIn(f"lr: {used}\n", (run / "hparams.yaml").read_text(), self.done)


class RandomHistories(InScratchFolder):
    SEEDS = range(6)

    def test_no_file_is_lost_and_no_record_is_untrue(self):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda seed: History(self, seed).run(), self.SEEDS))


if __name__ == "__main__":
    unittest.main()
