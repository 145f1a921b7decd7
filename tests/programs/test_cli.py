import re
import signal
import subprocess
import unittest

from support import BIN, ROOT, InScratchFolder

# What LightningCLI 2.6.6 printed for `fit --print_config`.
CONFIGS = ROOT / "tests/programs/configs"
SHORT = ("--trainer.max_epochs=2", "--trainer.log_every_n_steps=10")


class Case(InScratchFolder):
    def digits(self, *arguments, status=0):
        return self.run_program(BIN / "digits", *arguments, status=status)

    def run_folder(self, version):
        return self.folder / f"fulgur_logs/version_{version}"

    def read(self, version, name):
        return (self.run_folder(version) / name).read_text()

    def checkpoint(self, version):
        [file] = self.run_folder(version).glob("checkpoints/*.ckpt")
        return file


class Runs(Case):
    def test_the_saved_config_repeats_a_run_with_a_random_seed(self):
        self.digits("fit", *SHORT, "--seed_everything=true", "--model.lr", "1e-2", "--data.num_workers", "2")
        self.assertRegex(self.read(0, "config.yaml"), r"^seed_everything: \d+\n")
        self.digits("fit", "--config", self.run_folder(0) / "config.yaml")
        for name in ("config.yaml", "hparams.yaml", "metrics.csv"):
            self.assertEqual(self.read(1, name), self.read(0, name))
        self.assertIn("lr: 0.01\n", self.read(1, "hparams.yaml"))
        self.digits("fit", *SHORT, "--seed_everything=true", "--model.lr", "1e-2")
        self.assertNotEqual(self.read(2, "metrics.csv"), self.read(0, "metrics.csv"))

    def test_virtual_ranks_give_the_same_metrics_on_two_processes(self):
        self.digits("fit", *SHORT, "--trainer.virtual_ranks=4", "--trainer.devices=2", "--trainer.accelerator=cpu")
        self.digits("fit", "-c", self.run_folder(0) / "config.yaml", "--trainer.devices=1")
        self.assertEqual(self.read(1, "metrics.csv"), self.read(0, "metrics.csv"))

    def test_a_checkpoint_brings_its_model_and_seed(self):
        self.digits("fit", *SHORT, "--model.hidden=16", "--seed_everything=7")
        for subcommand in ("validate", "test", "predict"):
            said = self.digits(subcommand, "--ckpt_path", self.checkpoint(0)).stderr
            self.assertRegex(said, r"\Afulgur: loading \S+ \(step 80, val_loss [\d.]+\)\.\n\Z")
        self.assertRegex(self.read(2, "config.yaml"), r"(?s)seed_everything: 7\n.* hidden: 16\n")
        self.assertIn("test_acc", self.read(2, "metrics.csv"))
        self.assertIn("--seed_everything 7", self.digits("test", "--ckpt_path=last", "--model.hidden=16").stderr)

    def test_a_resume_or_test_leaves_the_config_of_the_fit(self):
        fixed = ("--trainer.logger=CSVLogger", "--trainer.logger.version=0")
        self.digits("fit", *fixed, "--trainer.max_epochs=1", "--ckpt_path=last")
        first = self.read(0, "config.yaml")
        self.assertIn("ckpt_path: null\n", first)
        self.digits("fit", "--trainer.max_epochs=2", "--ckpt_path=last")
        self.digits("test", *fixed, "--ckpt_path=last")
        self.assertEqual(self.read(0, "config.yaml"), first)
        self.assertIn("max_epochs: 2\n", self.read(0, "config.fit_1.yaml"))
        self.assertIn("epoch=1-step=80.ckpt", self.read(0, "config.test_1.yaml"))
        self.assertFalse(self.run_folder(1).exists())

    def test_device_stats_and_the_profiler_are_a_flag_away(self):
        done = self.digits("fit", *SHORT, "--trainer.callbacks+=DeviceStatsMonitor", "--trainer.profiler", "simple")
        self.assertIn("DeviceStatsMonitor.on_train_batch_end/cpu_percent", self.read(0, "metrics.csv"))
        self.assertIn("training_step", done.stdout + done.stderr)

    def test_a_trial_stores_nothing(self):
        self.digits("fit", "--trainer.fast_dev_run", "true")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_signal_gives_its_exit_code(self):
        command = [BIN / "digits", "fit", "--trainer.max_epochs=-1"]
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as run:
            next(line for line in run.stdout if line.startswith("Epoch"))
            run.send_signal(signal.SIGTERM)
            run.communicate()
        self.assertEqual(run.returncode, 128 + signal.SIGTERM)


class Configs(Case):
    def test_a_config_of_lightning_runs_unchanged(self):
        self.digits("fit", "--config", CONFIGS / "lightning.yaml")
        run = self.folder / "logs/lightning_logs/version_0"
        self.assertIn("lr-Adam", (run / "metrics.csv").read_text())
        self.assertEqual(len(list(run.glob("events.out.*"))), 1)
        self.assertEqual([file.name for file in run.glob("checkpoints/*")], ["epoch=1-step=40.ckpt"])
        self.assertIn('max_time: "00:12:00:00"', (run / "config.yaml").read_text())

    def test_lightnings_classes_for_strategy_accelerator_and_profiler_become_names(self):
        self.digits("fit", "--config", CONFIGS / "lightning_classes.yaml", *SHORT)
        for line in ("accelerator: cpu", "profiler: simple", "strategy: ddp_find_unused_parameters_true"):
            self.assertIn(f"  {line}\n", self.read(0, "config.yaml"))
        unshared = "--trainer.strategy={class_path: DDPStrategy, init_args: {broadcast_buffers: false}}"
        self.assertIn("can't set broadcast_buffers", self.digits("fit", unshared, status=2).stderr)

    def test_lightnings_spellings_print_as_a_config_that_reads_back(self):
        spellings = {
            "deterministic=warn": "deterministic: warn",
            "devices=0,2": "devices:\n    - 0\n    - 2",
            "log_gpu_memory=min_max": "log_gpu_memory: min_max",
            "logger=false": "logger: false",
            "precision=bf16": "precision: bf16-mixed",
            "profiler=pytorch": "profiler: trace",
            "strategy=ddp_find_unused_parameters_true": "strategy: ddp_find_unused_parameters_true",
            "val_check_interval={minutes: 90}": 'val_check_interval: "00:01:30:00"',
        }
        printed = self.digits("fit", "--print_config", *(f"--trainer.{flag}" for flag in spellings)).stdout
        for line in spellings.values():
            self.assertIn(f"  {line}\n", printed)
        (self.folder / "größe.yaml").write_text(printed, encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(self.digits("fit", "--print_config", "-c", "größe.yaml").stdout, printed)

    def test_a_mistake_names_file_line_and_key(self):
        for content, message in {
            "trainer:\n  max_epoch: 3": 'bad.yaml:2: trainer.max_epoch is not an option. Did you mean "max_epochs"?',
            "\nmodel:\n  lr: fast": 'bad.yaml:3: model.lr is "fast", but must be a number',
            "trainer:\n  barebones: true": "bad.yaml:2: trainer.barebones is true, but a config of Fulgur can't set",
            "trainer:\n  precision: bf16-mxed": 'Did you mean "bf16-mixed"?',
            "trainer:\n  callbacks: EarlyStopping": "monitor",
            "trainer:\n  max_epochs: -2": "max_epochs is -2",
            "lr_scheduler: LinearLR": "optimizer isn't",
            "#" * 2**20 + "\n": "limit of 1 MiB",
        }.items():
            with self.subTest(message):
                (self.folder / "bad.yaml").write_text(content)
                self.assertIn(message, self.digits("fit", "--config=bad.yaml", status=2).stderr)
        self.assertIn("no subcommand", self.digits(status=2).stderr)
        self.assertIn("absent.yaml", self.digits("fit", "--config=absent.yaml", status=2).stderr)
        self.assertIn("absent.ckpt", self.digits("test", "--ckpt_path=absent.ckpt", status=1).stderr)

    def test_a_pipe_serves_one_rank_only(self):
        for devices, status, message in ((1, 0, ""), (2, 2, "can be read only once")):
            config = f"trainer: {{accelerator: cpu, devices: {devices}, fast_dev_run: true}}"
            command = [BIN / "digits", "fit", "--config", "-"]
            done = subprocess.run(command, cwd=self.folder, input=config, capture_output=True, text=True, timeout=300)
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertIn(message, done.stderr)

    def test_the_help_explains_every_option_of_every_class(self):
        pages = [self.digits("--help").stdout]
        self.assertIn("--trainer.max_epochs  (int, or null; default: 30)", pages[0])
        for flag in ("--trainer.callbacks.help", "--trainer.logger.help", "--optimizer.help", "--lr_scheduler.help"):
            pages += [self.digits(flag, name).stdout for name in self.digits(flag).stdout.split()]
        self.assertGreater(len(pages), 25)
        self.assertGreater(len(re.findall(r"(?m)^  --\S+  \(.*\n {6}\S", "".join(pages))), 200)
        self.assertEqual(re.findall(r"(?m)^  (--\S+)  \(.*\n(?! {6}\S)", "".join(pages)), [])


class OwnClasses(InScratchFolder):
    def fit(self, *flags):
        quiet = ("--trainer.max_epochs=1", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu")
        return self.run_program(BIN / "cli_subject", "fit", *quiet, "--optimizer=Descent", *flags).stdout

    def test_each_kind_can_be_registered(self):
        output = self.fit(
            *("--trainer.callbacks+=mine.Greeter", "--trainer.callbacks.greeting=ahoy", "--trainer.logger=Farewell"),
            *("--optimizer.lr=3", "--lr_scheduler=Doubling", "--lr_scheduler.interval=step"),
        )
        for line in ("ahoy", "weight -9", "farewell"):
            self.assertIn(line, output.splitlines())

    def test_ranks_agree_on_a_random_seed_before_the_model_is_made(self):
        drawn = dict(re.findall(r"rank (\d) drew (\d+)", self.fit("--trainer.devices=2")))
        self.assertEqual(drawn["0"], drawn["1"])
        self.assertEqual([file.name for file in self.folder.rglob("config*")], ["config.yaml"])
        self.assertIn(f"rank 1 drew {drawn['1']}\n", self.fit("-c", "fulgur_logs/version_0/config.yaml"))


if __name__ == "__main__":
    unittest.main()
