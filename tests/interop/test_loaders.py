"""A CombinedLoader gives the steps what Lightning's gives them."""

import itertools
import logging

import lightning
import torch
from lightning.pytorch.utilities import CombinedLoader
from support import BIN, InScratchFolder

MODES = ["min_size", "max_size_cycle", "max_size", "sequential"]
# For each loader: samples, batch_size and drop_last.
SHAPES = [
    [(6, 4, False), (15, 3, False)],
    [(9, 1, False), (7, 3, True), (5, 2, False)],
    [(4, 2, False), (6, 3, False)],
]
QUIET = {"enable_checkpointing": False, "enable_model_summary": False, "enable_progress_bar": False, "logger": False}


class BatchRecorder(lightning.LightningModule):
    def __init__(self, loaders):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.loaders, self.steps = loaders, []

    def training_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx)
        return self.weight.sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        if torch.is_tensor(batch):
            batch = [batch if index == dataloader_idx else None for index in range(self.loaders)]
        self.steps.append([batch_idx, dataloader_idx, batch])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def lightnings_steps(mode, shape, limit, trains):
    loaders = [torch.utils.data.DataLoader(range(count), size, drop_last=drops) for count, size, drops in shape]
    trainer = lightning.Trainer(
        accelerator="cpu", limit_train_batches=limit, limit_val_batches=limit, max_epochs=2, **QUIET
    )
    recorder = BatchRecorder(len(loaders))
    if trains:
        trainer.fit(recorder, CombinedLoader(loaders, mode))
    else:
        trainer.validate(recorder, CombinedLoader(loaders, mode), verbose=False)
    return recorder.steps


def task(mode, shape, limit, trains):
    loaders = [dict(zip(["samples", "batch_size", "drop_last"], loader, strict=True)) for loader in shape]
    return {"options": {"mode": mode.title().replace("_", "")}, "loaders": loaders, "limit": limit, "trains": trains}


def plain(steps):
    return [(*place, [None if part is None else part.tolist() for part in parts]) for *place, parts in steps]


class Loaders(InScratchFolder):
    def test_each_mode_gives_the_same_batches_in_the_same_order(self):
        logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
        cases = itertools.product(MODES, SHAPES, [1.0, 0.5, 3], [True, False])
        # Lightning refuses to train on a sequence.
        cases = [case for case in cases if (case[0], case[-1]) != ("sequential", True)]
        torch.save([task(*case) for case in cases], self.folder / "cases.pt")
        self.run_program(BIN / "score", "cases.pt", "steps.pt")
        for case, ours in zip(cases, torch.load(self.folder / "steps.pt"), strict=True):
            with self.subTest(case):
                self.assertEqual(plain(ours), plain(lightnings_steps(*case)))
