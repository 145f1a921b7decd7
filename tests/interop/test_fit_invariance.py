"""Seeded property tests: nothing that `fulgur fit` computes depends on how the samples or the weights reach it."""

import copy
import math
import random

import numpy as np
import python_models as models
import torch
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F


class Tagger(nn.Embedding):
    """Computes its own loss."""

    def forward(self, x, labels):
        return F.cross_entropy(super().forward(x).flatten(0, 1), labels.flatten())


def tagging(rows, own_loss):
    x, labels = torch.randint(5, (2, rows, 7))
    # Some rows have no label at all.
    labels[torch.arange(7) >= torch.randint(8, (rows, 1))] = -100
    labels[0, 0] = 1
    if own_loss:
        return Tagger(5, 5), [x, labels], labels, "model", lambda net: net(x, labels)
    return nn.Embedding(5, 5), [x], labels, "ce", lambda net: F.cross_entropy(net(x).mT, labels)


def regression(rows):
    x, y = torch.randn(rows, 3), torch.randn(rows, 2)
    net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
    return net, [x], y, "huber", lambda net: F.huber_loss(net(x), y)


class Invariance(InScratchFolder):
    def fulgur(self, line):
        return self.run_program(BIN / "fulgur", *line.split())

    def test_any_division_of_one_global_batch_gives_its_step(self):
        for seed in range(12):
            draw = random.Random(seed)
            torch.manual_seed(seed)
            rows = draw.randint(6, 30)
            net, inputs, target, loss, loss_of = tagging(rows, seed % 3 == 1) if seed % 3 else regression(rows)
            models.export(net, inputs, self.folder / "net.pt2")
            np.savez(self.folder / "data.npz", x=inputs[0], labels=target)
            stepped = copy.deepcopy(net)
            (expected := loss_of(stepped)).backward()
            torch.optim.SGD(stepped.parameters(), lr=1).step()
            for ranks in (1, draw.randint(2, 3)):
                size = draw.randint(1, math.ceil(rows / ranks))
                division = f"--data.batch_size {size} --trainer.accumulate_grad_batches {rows} " + (
                    f"--trainer.devices {ranks}" if seed % 2 else f"--trainer.virtual_ranks {ranks}"
                )
                with self.subTest(seed=seed, rows=rows, division=division):
                    self.fulgur(
                        f"fit --model.path net.pt2 --model.loss {loss} --data.train data.npz --data.target labels "
                        f"--optimizer SGD --optimizer.lr 1 --trainer.max_epochs 1 --trainer.log_every_n_steps 1 "
                        f"--trainer.accelerator cpu --trainer.default_root_dir {seed}_{ranks} {division}"
                    )
                    run = self.folder / f"{seed}_{ranks}/fulgur_logs/version_0"
                    [file] = run.glob("checkpoints/*.ckpt")
                    torch.testing.assert_close(torch.load(file)["state_dict"], stepped.state_dict())
                    self.assertAlmostEqual(models.logged(run, "train_loss")[0], expected.item(), delta=1e-5)

    def write_table(self, name, x, y, columns, rows):
        cells = {"kind": [f"class {label}" for label in y.tolist()], "id": [f"r{row}" for row in range(len(y))]}
        cells |= {f"x{column}": values for column, values in enumerate(x.T.tolist())}
        lines = [columns, *([cells[column][row] for column in columns] for row in rows)]
        (self.folder / name).write_text("\n".join(",".join(map(str, line)) for line in lines), encoding="utf-8")

    def test_any_batches_ranks_columns_and_route_give_one_evaluation(self):
        for seed in range(4):
            draw = random.Random(seed)
            torch.manual_seed(seed)
            rows, width, classes = draw.randint(10, 20) * 2, draw.randint(2, 6), draw.randint(3, 5)
            x, y, net = torch.randn(rows, width), torch.arange(rows) % classes, models.mlp(width, classes)
            models.export(net, [x], self.folder / "net.pt2")
            columns = ["id", *(f"x{column}" for column in range(width)), "kind"]
            self.write_table("train.csv", x, y, columns, range(rows))
            common = "--model.path net.pt2 --model.loss ce --model.metrics [accuracy] --data.id id"
            self.fulgur(
                f"fit {common} --data.train train.csv --data.val train.csv --data.target kind --data.batch_size 6 "
                f"--trainer.max_epochs 3 --trainer.default_root_dir {seed}"
            )
            run = f"{seed}/fulgur_logs/version_0"
            [best] = (self.folder / run).glob("checkpoints/best-*.ckpt")
            net.load_state_dict(torch.load(best)["state_dict"])
            self.fulgur(f"convert {run} {seed}.safetensors")
            self.fulgur(f"convert {seed}.safetensors {seed}.pt")
            routes = [
                f"--ckpt_path {run}",
                f"-c {run}/config.yaml --ckpt_path best",
                f"--ckpt_path {best}",
                *(f"--weights_path {file}" for file in (best, f"{seed}.safetensors", f"{seed}.pt")),
            ]
            for number, route in enumerate(routes):
                lacking = draw.randrange(classes)
                kept = [row for row in draw.sample(range(rows), rows) if y[row] != lacking]
                self.write_table("later.csv", x, y, draw.sample(columns, len(columns)), kept)
                logits, out = net.eval()(x[kept]).detach(), self.folder / f"out_{seed}_{number}"
                division = f"--data.batch_size {draw.randint(1, rows)} --trainer.devices {draw.randint(1, 3)}"
                with self.subTest(seed=seed, route=route, division=division):
                    self.fulgur(
                        f"test predict {route} {common} {division} --data.test later.csv --data.predict later.csv "
                        f"--trainer.accelerator cpu --trainer.logger CSVLogger --trainer.logger.save_dir {out}"
                    )
                    log = out / "fulgur_logs/version_0"
                    accuracy = (logits.argmax(1) == y[kept]).float().mean()
                    for key, value in {"loss": F.cross_entropy(logits, y[kept]), "accuracy": accuracy}.items():
                        self.assertAlmostEqual(models.logged(log, f"test_{key}")[0], value.item(), delta=1e-5)
                    batches = [torch.load(file) for file in sorted(log.glob("predictions/*"))]
                    torch.testing.assert_close(torch.cat([batch[0] for batch in batches]), logits)
                    self.assertEqual([name for batch in batches for name in batch[1]], [f"r{row}" for row in kept])
