"""Configs as projects write them for LightningCLI."""

import csv
import os
import unittest
from unittest import mock

from support import BIN, InScratchFolder


class Configs(InScratchFolder):
    def digits(self, config, *flags, status=0):
        (self.folder / "run.yaml").write_text(config, encoding="utf-8")
        return self.run_program(BIN / "digits", "fit", "-c", "run.yaml", *flags, status=status)

    def printed(self, config, *flags):
        return self.digits(config, *flags, "--print_config").stdout

    def assert_refused(self, config, words, *flags):
        self.assertIn(words, self.digits(config, *flags, "--print_config", status=2).stderr)

    def test_settings_that_change_no_result_are_accepted(self):
        config = """
seed_everything: {}
trainer:
  strategy: {{class_path: DDPStrategy, init_args: {{{}}}}}
  logger:
    - {{class_path: TensorBoardLogger, init_args: {{{}}}}}
    - {{class_path: CSVLogger, init_args: {{{}}}}}
  callbacks:
    - {{class_path: TQDMProgressBar, init_args: {{{}}}}}
    - {{class_path: ModelCheckpoint, init_args: {{save_last: {}}}}}
"""
        idle = ["gradient_as_bucket_view: true, static_graph: true", "default_hp_metric: false"]
        idle += ["flush_logs_every_n_steps: 7", "refresh_rate: 20, leave: true"]
        plain = self.printed(config.format("true", "", "", "", "", "true"))
        self.assertEqual(self.printed(config.format("null", *idle, "link")), plain)

    def test_plugins_and_a_timeout_become_options(self):
        config = """
trainer:
  strategy: {class_path: DDPStrategy, init_args: {timeout: "2:00:00"}}
  plugins:
    - {class_path: lightning.pytorch.plugins.environments.SLURMEnvironment, init_args: {auto_requeue: false}}
    - lightning.pytorch.plugins.io.AsyncCheckpointIO
"""
        same = "trainer: {strategy: ddp, rank_timeout: {hours: 2}, auto_requeue: false, save_in_background: true}"
        self.assertEqual(self.printed(config), self.printed(same))
        self.assert_refused("trainer: {plugins: [mine.Plugin]}", "trainer.plugins")

    def test_the_programs_own_classes_may_be_named(self):
        config = "model: {class_path: project.models.Classifier, init_args: {hidden: 9}, dict_kwargs: {lr: 0.5}}"
        same = self.printed("model: {hidden: 9, lr: 0.5}\ndata: {batch_size: 3}")
        self.assertEqual(self.printed(config, "--data.class_path=DigitsData", "--data.init_args.batch_size=3"), same)
        self.assert_refused("model: {class_path: project.UNet}", 'run.yaml:1: model.class_path is "project.UNet", but')

    def test_arguments_may_stand_directly_below_a_class_that_is_already_chosen(self):
        flat = "optimizer: {lr: 0.3, momentum: 0.5}\nlr_scheduler: {step_size: 4, interval: step}"
        full = """
optimizer: {class_path: SGD, init_args: {lr: 0.3, momentum: 0.5}}
lr_scheduler: {class_path: StepLR, init_args: {step_size: 4, interval: step}}
"""
        (self.folder / "flat.yaml").write_text(flat, encoding="utf-8")
        self.assertEqual(self.printed("{optimizer: SGD, lr_scheduler: StepLR}", "-c", "flat.yaml"), self.printed(full))
        self.assert_refused(flat, "optimizer has no class_path")
        self.assert_refused("optimizer: Adam", "optimizer.momentum is not an option of Adam", "-c", "flat.yaml")

    def test_a_later_file_may_give_arguments_to_the_only_logger(self):
        (self.folder / "later.yaml").write_text("trainer: {logger: {init_args: {name: b}}}", encoding="utf-8")
        config = "trainer: {logger: {class_path: CSVLogger, init_args: {save_dir: out, name: %s}}}"
        self.assertEqual(self.printed(config % "a", "-c", "later.yaml"), self.printed(config % "b"))
        self.assert_refused("trainer: {logger: [CSVLogger, TensorBoardLogger]}", "no class_path", "-c", "later.yaml")

    def test_arguments_of_a_strategy_need_its_class(self):
        for arguments in ["{size: 2}", "{find_unused_parameters: true}", "null"]:
            self.assert_refused(f"trainer: {{strategy: {{init_args: {arguments}}}}}", "strategy has no class_path")

    def test_a_logger_whose_name_is_null_has_no_folder_for_it(self):
        self.digits("""
trainer:
  max_steps: 1
  logger:
    - {class_path: CSVLogger, init_args: {save_dir: tables, name: null}}
    - {class_path: lightning.pytorch.loggers.TensorBoardLogger, init_args: {save_dir: events, name: null}}
""")
        for folder in ["tables", "events"]:
            self.assertEqual(os.listdir(self.folder / folder), ["version_0"])

    def test_a_polynomial_schedule_follows_its_formula(self):
        self.digits("""
trainer:
  max_steps: 7
  log_every_n_steps: 1
  callbacks: {class_path: LearningRateMonitor, init_args: {logging_interval: step}}
optimizer: {class_path: SGD, init_args: {lr: 0.2}}
lr_scheduler:
  class_path: torch.optim.lr_scheduler.PolynomialLR
  init_args: {total_iters: 4, power: 0.7, interval: step}
""")
        with (self.folder / "fulgur_logs/version_0/metrics.csv").open(encoding="utf-8") as file:
            rates = [float(row["lr-SGD"]) for row in csv.DictReader(file) if row["lr-SGD"]]
        self.assertEqual(len(rates), 7)
        for step, rate in enumerate(rates):
            self.assertAlmostEqual(rate, 0.2 * max(1 - step / 4, 0) ** 0.7, places=12)

    def test_keys_of_lightning_1_get_their_new_names(self):
        old = """
fit:
  trainer:
    num_processes: 2
    gpus: 0
    checkpoint_callback: false
    progress_bar_refresh_rate: 0
    replace_sampler_ddp: false
    reload_dataloaders_every_epoch: true
    resume_from_checkpoint: a.ckpt
    amp_backend: native
    track_grad_norm: -1
"""
        new = """
ckpt_path: a.ckpt
trainer: {devices: 2, enable_checkpointing: false, enable_progress_bar: false, use_distributed_sampler: false,
          reload_dataloaders_every_n_epochs: 1}
"""
        done = self.digits(old, "--print_config")
        self.assertEqual(done.stdout, self.printed(new))
        self.assertIn(
            "run.yaml:4: fit.trainer.num_processes is from Lightning 1.x, and is taken as devices", done.stderr
        )
        self.assertEqual(
            self.printed("{}", "--trainer.gpus=[0,2]"), self.printed("trainer: {accelerator: gpu, devices: [0, 2]}")
        )
        self.assert_refused("trainer: {auto_lr_find: true}", "Remove it, and call Tuner::lr_find")

    def test_references_get_the_last_value_and_keep_its_type(self):
        config = """
seed_everything: 7
model: {init_args: {hidden: "${data.batch_size}"}}
trainer:
  max_epochs: ${oc.env:NOT_SET_ANYWHERE,3}
  min_epochs: ${.max_epochs}
  default_root_dir: ${oc.env:RUNS}/h${model.hidden}_${trainer.precision}
  logger: {class_path: CSVLogger, init_args: {save_dir: "${trainer.default_root_dir}", name: "${seed_everything}"}}
"""
        plain = """
seed_everything: 7
model: {hidden: 5}
data: {batch_size: 5}
trainer:
  {max_epochs: 3, min_epochs: 3, max_steps: 5, default_root_dir: out/h5_32-true,
   logger: {class_path: CSVLogger, init_args: {save_dir: out/h5_32-true, name: "7"}}}
"""
        with mock.patch.dict(os.environ, RUNS="out"):
            printed = self.printed(config, "--data.batch_size=5", "--trainer.max_steps=${model.init_args.hidden}")
        self.assertIn('save_dir: "${oc.env:RUNS}/h5_32-true"', printed)
        with_values = printed.replace('"${oc.env:RUNS}/h5_32-true"', "out/h5_32-true")
        self.assertEqual(with_values.replace('"${oc.env:NOT_SET_ANYWHERE,3}"', "3"), self.printed(plain))

    def test_bad_references_are_named(self):
        for value, words in {
            "${paths.root}": "run.yaml:1: trainer.default_root_dir: ${paths.root} refers to nothing",
            "a${trainer.default_root_dir}": "lead in a circle",
            "${now:%H}": "calls a resolver",
            "${oc.env:NOT_SET_ANYWHERE}": "is not set",
            "${oops": "never closed",
        }.items():
            self.assert_refused(f"trainer: {{default_root_dir: '{value}'}}", words)
        doubling = "".join(f"k{i}: '${{k{i + 1}}}${{k{i + 1}}}'\n" for i in range(28)) + "k28: x"
        self.assert_refused(doubling, "come to more than")

    def test_an_escaped_reference_stays_text_in_the_saved_config(self):
        self.digits(r"trainer: {default_root_dir: 'a\${b}', max_steps: 1}")
        self.run_program(BIN / "digits", "fit", "-c", "a${b}/fulgur_logs/version_0/config.yaml")
        self.assertTrue((self.folder / "a${b}/fulgur_logs/version_1").is_dir())


if __name__ == "__main__":
    unittest.main()
