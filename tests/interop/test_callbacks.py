"""Fulgur against Lightning, for what the parity oracle can't set up by itself."""

import functools
import json
import subprocess
from unittest import mock

import compare
import lightning
import oracle
from lightning.fabric.utilities.spike import TrainingSpikeException
from lightning.pytorch.tuner import Tuner
from support import BIN, InScratchFolder
from test_lightning import scenario


class Backboned(oracle.Regressor):
    @property
    def backbone(self):
        return self.hidden

    def configure_optimizers(self):
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        with mock.patch.object(self, "parameters", lambda: trained):
            return super().configure_optimizers()


class Callbacks(InScratchFolder):
    def fulgur(self, described, resume=None):
        (folder := self.folder / "fulgur").mkdir(exist_ok=True)
        (folder / "scenario.json").write_text(json.dumps(described))
        files = [folder / "scenario.json", folder / "outcome.json", folder, *([resume] if resume else [])]
        subprocess.run([BIN / "parity_runner", *files], cwd=folder, capture_output=True, text=True, check=True)
        return json.loads((folder / "outcome.json").read_text())

    def lightning(self, described, resume=None):
        (folder := self.folder / "lightning").mkdir(exist_ok=True)
        fit = functools.partialmethod(lightning.Trainer.fit, ckpt_path=resume, weights_only=True)
        with mock.patch.object(lightning.Trainer, "fit", fit):
            oracle.run(described, str(folder), str(folder / "outcome.json"))
        return json.loads((folder / "outcome.json").read_text())

    def assert_alike(self, expected, actual):
        self.assertEqual(list(compare.differences(expected, actual, "")), [])

    def test_backbone_finetuning(self):
        for arguments in ({}, {"backbone_initial_lr": 0.02, "should_align": False}):
            callbacks = [
                {"class": "BackboneFinetuning", "args": {"unfreeze_backbone_at_epoch": 1} | arguments},
                {"class": "LearningRateMonitor", "args": {"logging_interval": "step"}},
            ]
            described = scenario("SGD", {"lr": 0.05, "momentum": 0.5}, "ExponentialLR", {"gamma": 0.8}, {})
            described |= {"callbacks": callbacks, "trainer": {"log_every_n_steps": 1, "max_epochs": 6}}
            with self.subTest(arguments), mock.patch.object(oracle, "Regressor", Backboned):
                expected, actual = self.lightning(described), self.fulgur(described)
                self.assert_alike(expected["weights"], actual["weights"])
                for key in ("loss", "val_loss", "lr-SGD/pg2"):
                    self.assert_alike(expected["series"][key], actual["series"][key])

    def test_each_resumes_the_others_average(self):
        described = scenario("SGD", {"lr": 0.1, "momentum": 0.9})
        described["callbacks"].append({"class": "EMAWeightAveraging", "args": {"decay": 0.9}})
        straight = self.lightning(described)["weights"]
        self.assert_alike(straight, self.fulgur(described)["weights"])
        name = "epoch=1-step=10.ckpt"
        self.assert_alike(straight, self.fulgur(described, self.folder / "lightning" / name)["weights"])
        self.assert_alike(straight, self.lightning(described, self.folder / "fulgur" / name)["weights"])

    def test_both_find_the_same_spike(self):
        for lr, arguments in ((0.9, {}), (0.1, {"rtol": 0.3, "window": 3}), (0.6, {"atol": 1.0, "warmup": 2})):
            arguments = arguments | {"exclude_batches_path": str(self.folder / "bad.json")}
            described = scenario("SGD", {"lr": lr}, callbacks=[{"class": "SpikeDetection", "args": arguments}])
            with self.subTest(lr):
                with self.assertRaises(TrainingSpikeException):
                    self.lightning(described)
                expected = json.loads((self.folder / "bad.json").read_text())
                (self.folder / "bad.json").unlink()
                with self.assertRaises(subprocess.CalledProcessError) as caught:
                    self.fulgur(described)
                self.assertIn(f"loss of batch {expected[-1]} ", caught.exception.stderr)
                self.assertEqual(json.loads((self.folder / "bad.json").read_text()), expected)

    def test_learning_rate_finder(self):
        for options in ({"min_lr": 1e-4}, {"min_lr": 1e-3, "max_lr": 50.0}, {"mode": "linear", "num_training": 40}):
            described = scenario("SGD", {"lr": 0.1}, "StepLR", {"step_size": 1}, {}, callbacks=[], logs=[])
            trainer = lightning.Trainer(
                accelerator="cpu", default_root_dir=self.folder, enable_model_summary=False, logger=False, max_epochs=-1
            )
            train = oracle.loaders(described["data"], "train")[0]
            found = Tuner(trainer).lr_find(oracle.Regressor(described), train, update_attr=False, **options)
            actual = self.fulgur(described | {"run": ["lr_find"], "lr_find": options})["lr_find"]
            with self.subTest(options):
                # Lightning suggests the steepest point even if that is noise, so only the curves agree.
                suggestion = actual.pop("suggestion")
                self.assert_alike(found.results, actual)
                at = actual["lr"].index(suggestion)
                self.assertLess(min(actual["loss"][at:]), 0.8 * actual["loss"][at])
