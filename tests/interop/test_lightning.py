"""Lightning and Fulgur resume each other's checkpoints, and end where a run that never stopped does."""

import functools
import json
import unittest.mock

import compare
import lightning
import oracle
import torch
from support import BIN, InScratchFolder

STEP = {"interval": "step"}
OPTIMIZATIONS = [
    ("SGD", {"lr": 0.1, "momentum": 0.9}, "OneCycleLR", {"max_lr": 0.05, "total_steps": 25}, STEP),
    ("Adam", {"lr": 0.01, "amsgrad": True}, "CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2}, STEP),
    ("AdamW", {"lr": 0.01}, "CosineAnnealingLR", {"T_max": 20}, STEP),
    ("RMSprop", {"lr": 0.003, "momentum": 0.5}, "MultiStepLR", {"milestones": [1, 3]}, {}),
    ("Adagrad", {"lr": 0.05}, "ReduceLROnPlateau", {"patience": 6, "threshold": 0.9}, STEP | {"monitor": "loss"}),
]


def scenario(optimizer, arguments, scheduler=None, schedule=None, config=None, **changes):
    described = {
        "trainer": {"log_every_n_steps": 1, "max_epochs": 4},
        "data": {"batch_size": 8, "train": 37, "val": 19},
        "optimizer": {"class": optimizer, "args": arguments},
        "logs": [
            {"hook": "training_step", "name": "loss", "value": "loss"},
            {"hook": "validation_step", "name": "val_loss", "value": "loss"},
        ],
        "callbacks": [{"class": "ModelCheckpoint", "args": {"save_top_k": -1}}],
    }
    if scheduler:
        described["scheduler"] = {"class": scheduler, "args": schedule, "config": config}
    return described | changes


class Exchange(InScratchFolder):
    runs = 0

    def new_folder(self):
        self.runs += 1
        (folder := self.folder / str(self.runs)).mkdir()
        return folder

    def fulgur(self, described, resume=None):
        folder = self.new_folder()
        (folder / "scenario.json").write_text(json.dumps(described))
        files = [folder / "scenario.json", folder / "outcome.json", folder, *([resume] if resume else [])]
        self.run_program(BIN / "parity_runner", *files)
        return folder, json.loads((folder / "outcome.json").read_text())

    def lightning(self, described, resume=None):
        folder = self.new_folder()
        fit = functools.partialmethod(lightning.Trainer.fit, ckpt_path=resume, weights_only=True)
        with unittest.mock.patch.object(lightning.Trainer, "fit", fit):
            oracle.run(described, str(folder), str(folder / "outcome.json"))
        return folder, json.loads((folder / "outcome.json").read_text())

    def check(self, first, second, described, file, step):
        folder, straight = first(described)
        _, resumed = second(described, folder / file)
        for outcome in straight, resumed:
            outcome["tail"] = outcome["series"]["loss"][-3:]
        for key in ["weights", "global_step", "current_epoch", "tail"]:
            self.assertEqual(list(compare.differences(straight[key], resumed[key], key)), [])
        self.assertEqual(resumed["series"]["loss"][0][0], step)

    def both_ways(self, described, file="epoch=1-step=10.ckpt", step=10):
        with self.subTest("from Fulgur", optimizer=described["optimizer"]):
            self.check(self.fulgur, self.lightning, described, file, step)
        with self.subTest("from Lightning", optimizer=described["optimizer"]):
            self.check(self.lightning, self.fulgur, described, file, step)

    def test_optimizers_and_schedulers(self):
        for optimization in OPTIMIZATIONS:
            self.both_ways(scenario(*optimization))

    def test_manual_optimization(self):
        self.both_ways(scenario("Adam", {"lr": 0.01}, manual_optimization=True), "epoch=1-step=20.ckpt")

    def test_the_count_of_early_stopping(self):
        described = scenario("SGD", {"lr": 0.1})
        described["trainer"]["max_epochs"] = 9
        described["callbacks"].append({"class": "EarlyStopping", "args": {"monitor": "val_loss", "min_delta": 9}})
        self.both_ways(described)

    def test_within_an_epoch(self):
        described = scenario("Adam", {"lr": 0.01})
        described["callbacks"][0]["args"]["every_n_train_steps"] = 1
        self.check(self.lightning, self.fulgur, described, "epoch=1-step=7.ckpt", 7)
        self.check(self.lightning, self.fulgur, described, "epoch=1-step=10.ckpt", 10)
        # Lightning reads the epoch's first batches again, so only the counts can agree.
        _, resumed = self.lightning(described, self.fulgur(described)[0] / "epoch=1-step=7.ckpt")
        self.assertEqual((resumed["global_step"], resumed["current_epoch"]), (20, 4))

    def test_another_kind_of_optimizer_is_refused(self):
        folder, _ = self.lightning(scenario("SGD", {"lr": 0.1}))
        with self.assertRaisesRegex(AssertionError, "and so is no Adam"):
            self.fulgur(scenario("Adam", {}), folder / "epoch=1-step=10.ckpt")

    def test_load_from_checkpoint_takes_the_demos_weights_and_hyperparameters(self):
        class Classifier(lightning.LightningModule):
            def __init__(self, dropout, hidden, lr):
                super().__init__()
                self.save_hyperparameters()
                self.hidden, self.out = torch.nn.Linear(64, hidden), torch.nn.Linear(hidden, 10)

        self.run_program(BIN / "digits", "fit")
        [file] = self.folder.glob("fulgur_logs/version_0/checkpoints/epoch*.ckpt")
        model = Classifier.load_from_checkpoint(file, weights_only=True)
        self.assertEqual(dict(model.hparams), {"dropout": 0.2, "hidden": 128, "lr": 0.003})
        self.assertTrue(model.out.weight.equal(torch.load(file, weights_only=True)["state_dict"]["out.weight"]))
