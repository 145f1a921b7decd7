"""`fulgur plot` reads the folders that Lightning's CSVLogger writes, whatever the hyperparameters are."""

import argparse
import collections
import csv
import dataclasses
import datetime
import enum
import functools
import logging
import pathlib
import re

import lightning
import numpy as np
import torch
from lightning.pytorch.loggers import CSVLogger
from support import BIN, InScratchFolder


class Size(enum.Enum):
    SMALL = 1


@dataclasses.dataclass
class Schedule:
    warmup: int
    size: Size


class Regression(lightning.LightningModule):
    def __init__(self, **hparams):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        loss = (self.layer(batch) - 3 * batch).square().mean()
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", (self.layer(batch) - 3 * batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=float(self.hparams.lr))


def python_objects():
    circle = argparse.Namespace(size=1)
    circle.itself = circle
    return {
        "activation": torch.nn.ReLU,
        "args": argparse.Namespace(depth=2, name="007"),
        "array": np.arange(3),
        "betas": (0.9, 0.99),
        "by_pair": {(1, 2): "a"},
        "choice": np.str_("adam"),
        "circle": circle,
        "count": np.int16(-7),
        "day": datetime.date(2020, 1, 2),
        "device": torch.device("cpu"),
        "flag": np.bool_(True),
        "folder": pathlib.Path("/data/images"),
        "net": torch.nn.Sequential(torch.nn.Linear(600, 600), torch.nn.Dropout(0.25)),
        "optimizer": functools.partial(torch.optim.Adam, eps=0.5),
        "ordered": collections.OrderedDict(b=1, a=2),
        "ratio": np.float32(0.1),
        "schedule": Schedule(5, Size.SMALL),
        "tags": {"x"},
        "weight": torch.ones(2),
    }


class LightningFolders(InScratchFolder):
    def fit(self, name, **hparams):
        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        torch.manual_seed(0)
        data = torch.utils.data.DataLoader(torch.linspace(-1, 1, 16)[:, None], batch_size=4)
        logger = CSVLogger(self.folder / "logs", name=name)
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, log_every_n_steps=2, logger=logger, **quiet)
        trainer.fit(Regression(**hparams), data, data)
        with open(pathlib.Path(logger.log_dir, "metrics.csv")) as file:
            return min((float(row["val_loss"]), row["step"]) for row in csv.DictReader(file) if row["val_loss"])

    def test_runs_are_compared_with_their_python_objects(self):
        slow = self.fit("a/slow", lr=np.float64(0.01), **python_objects())
        fast = self.fit("b", lr=0.2)
        done = self.run_program(BIN / "fulgur", "plot", "logs", "--sort", "val_loss")
        self.assertEqual(done.stderr, "")
        rows = {name: cells for name, *cells in (re.split("  +", line) for line in done.stdout.splitlines())}
        self.assertEqual(rows["Hyperparameter"], ["b/version_0", "a/slow/version_0"])
        self.assertEqual(rows["val_loss (min)"], [f"{value:.5g} at {step}" for value, step in (fast, slow)])
        self.assertEqual(rows["lr"], ["0.2", "0.01"])
        expected = {
            "activation": "torch.nn.modules.activation.ReLU",
            "args/depth": "2",
            "args/name": "007",
            "array": "<array>",
            "betas": "[0.9,0.99]",
            "by_pair/[1,2]": "a",
            "choice": "adam",
            "circle/itself": "<itself>",
            "count": "-7",
            "day": "2020-01-02",
            "device": "torch.device(cpu)",
            "flag": "true",
            "folder": "/data/images",
            "net/class": "torch.nn.modules.container.Sequential",
            "net/_modules/0/in_features": "600",
            "net/_modules/0/_parameters/weight": "<tensor>",
            "net/_modules/1/p": "0.25",
            "optimizer/class": "functools.partial(torch.optim.adam.Adam)",
            "ordered/a": "2",
            "ratio": "0.1",
            "schedule/size": f"{__name__}.Size(1)",
            "schedule/warmup": "5",
            "tags": '["x"]',
            "weight": "<tensor>",
        }
        self.assertEqual({name: rows.get(name, [None])[-1] for name in expected}, expected)
        self.assertIn('"eps":0.5', rows["optimizer/state"][1])
