"""Models as people write them in Python, and what it takes to train one there and with `fulgur fit`."""

import copy
import csv
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

DYNAMIC = torch.export.Dim.DYNAMIC


class Residual(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for stage, width in enumerate([64, 128, 256, 512], start=1):
            first = Residual(max(64, width // 2), width, min(stage, 2))
            self.add_module(f"layer{stage}", nn.Sequential(first, Residual(width, width, 1)))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class UNet(nn.Module):
    def __init__(self, classes=3, width=8):
        super().__init__()

        def block(inputs, outputs):
            layers = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.Dropout2d(0.1)]
            return nn.Sequential(*layers, nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs))

        self.down = nn.ModuleList([block(1, width), block(width, 2 * width), block(2 * width, 4 * width)])
        self.grow = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.up = nn.ModuleList([block(4 * width, 2 * width), block(3 * width, width)])
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x):
        top = self.down[0](x)
        middle = self.down[1](F.max_pool2d(top, 2))
        x = self.up[0](torch.cat([self.grow(self.down[2](F.max_pool2d(middle, 2))), middle], dim=1))
        x = F.interpolate(x, size=top.shape[2:], mode="bilinear")
        return self.head(self.up[1](torch.cat([x, top], dim=1)))


class Recurrent(nn.Module):
    def __init__(self, tokens=20, width=16):
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.2, batch_first=True)
        self.gru = nn.GRU(width, width // 2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(width, tokens)
        self.head.weight = self.embedding.weight

    def forward(self, x):
        return self.head(self.gru(self.lstm(self.embedding(x))[0])[0])


class Encoder(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.register_buffer("positions", torch.randn(32, width), persistent=False)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(width, 1)

    def forward(self, x, padding):
        x = self.blocks(x + self.positions[: x.shape[1]], src_key_padding_mask=padding)
        return self.head(x.sum(1) / x.shape[1] ** 0.5)


def mlp(inputs=5, classes=3):
    return nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, classes))


def export(model, inputs, path, **options):
    """Save a program whose batch size may vary, and leave the model as it was."""
    state = {key: value.clone() for key, value in model.state_dict().items()}
    if isinstance(inputs, dict):
        options |= {"args": (), "kwargs": inputs, "dynamic_shapes": {name: {0: DYNAMIC} for name in inputs}}
    else:
        options = {"args": tuple(inputs), "dynamic_shapes": [{0: DYNAMIC} for _ in inputs]} | options
    torch.export.save(torch.export.export(model, **options), path)
    model.load_state_dict(state)


def decomposed(model, inputs, path):
    program = torch.export.export(copy.deepcopy(model), tuple(inputs), dynamic_shapes=[{0: DYNAMIC} for _ in inputs])
    torch.export.save(program.run_decompositions(), path)


def trace(model, inputs, path):
    state = {key: value.clone() for key, value in model.state_dict().items()}
    traced = torch.jit.trace(model, tuple(inputs), check_trace=False)
    model.load_state_dict(state)
    traced.save(path)


def script(model, _inputs, path):
    torch.jit.script(model).save(path)


@dataclass
class Losses:
    train: list
    val: list


def train_in_python(model, loss_of, data, batch_size, lr, epochs=1, counted=...):
    """Train and validate on the same rows, as `flags` has Fulgur do. `loss_of` takes one batch of each array.

    The last array is the target, and `counted` indexes the part of it that the loss reads.
    """
    torch.manual_seed(0)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    batches = list(zip(*(array.split(batch_size) for array in data.values()), strict=True))
    losses = Losses([], [])
    for _ in range(epochs):
        model.train()
        for batch in batches:
            optimizer.zero_grad()
            (loss := loss_of(*batch)).backward()
            optimizer.step()
            losses.train.append(loss.item())
        model.eval()
        with torch.no_grad():
            sizes = [int((batch[-1][counted] != -100).sum()) for batch in batches]
            losses.val.append(np.average([loss_of(*batch).item() for batch in batches], weights=sizes))
    return losses


def flags(batch_size, lr, epochs=1):
    return (
        f"--data.train data.npz --data.val data.npz --data.batch_size {batch_size} --data.shuffle false "
        f"--optimizer SGD --optimizer.lr {lr} --seed_everything 0 --trainer.max_epochs {epochs} "
        "--trainer.log_every_n_steps 1 --trainer.accelerator cpu"
    ).split()


def logged(run, key):
    with (run / "metrics.csv").open(encoding="utf-8") as file:
        return [float(row[key]) for row in csv.DictReader(file) if row.get(key)]
