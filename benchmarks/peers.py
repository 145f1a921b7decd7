"""The workloads of step_time, in Python. The last line of output is the microseconds of a step.

Usage: peers.py tiny|mlp|cnn|gpt|resnet lightning|tuned|pytorch|compile [channels_last] [cuda] [first_step]
"""

import itertools
import os
import resource
import sys
import time
from collections.abc import Iterator

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

TIMED_EPOCHS = 2
DEVICE = "cuda" if "cuda" in sys.argv else "cpu"
Batch = tuple[Tensor, Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 192))
        self.out = nn.Linear(64, 64)
        self.mlp = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(-1, 32, 3, 4, 16).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, 64)
        self.positions = nn.Parameter(torch.zeros(32, 64))
        self.rest = nn.Sequential(Block(), Block(), nn.Linear(64, 256))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.rest(self.embedding(tokens) + self.positions)


def normed(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            normed(inputs, outputs, 3, outputs // inputs), nn.ReLU(), normed(outputs, outputs, 3, 1)
        )
        self.skip = nn.Identity() if inputs == outputs else normed(inputs, outputs, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.main(x) + self.skip(x)).relu()


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(*pair) for pair in itertools.pairwise(widths)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks, *head)


def workload(name: str) -> tuple[nn.Module, Batch, int]:
    def classified(*shape: int) -> Batch:
        return torch.randn(shape), torch.randint(10, shape[:1])

    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    if name == "tiny":
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), classified(32_000, 64), 32
    if name == "mlp":
        return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)), classified(25_600, 784), 64
    if name == "cnn":
        layers = [*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10)]
        return nn.Sequential(*layers), classified(3_200, 1, 28, 28), 64
    if name == "resnet":
        return resnet18(), classified(480, 3, 64, 64), 16
    return Transformer(), (torch.randint(256, (1_600, 32)), torch.randint(256, (1_600, 32))), 16


class Gathered:
    """One gather a batch."""

    def __init__(self, rows: Batch, batch_size: int) -> None:
        self.rows, self.batch_size = rows, batch_size

    def __len__(self) -> int:
        return len(self.rows[0]) // self.batch_size

    def __iter__(self) -> Iterator[Batch]:
        for index in torch.randperm(len(self.rows[0])).split(self.batch_size):
            yield self.rows[0].index_select(0, index), self.rows[1].index_select(0, index)


def loss_of(network: nn.Module, batch: Batch) -> Tensor:
    inputs, labels = batch
    logits = network(inputs.to(memory_format=torch.channels_last) if "channels_last" in sys.argv else inputs)
    if logits.dim() == 2:
        return functional.cross_entropy(logits, labels)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Model(lightning.LightningModule):
    def __init__(self, network: nn.Module, fused: bool) -> None:
        super().__init__()
        self.network, self.fused, self.elapsed = network, fused, 0.0

    def training_step(self, batch: Batch) -> Tensor:
        loss = loss_of(self.network, batch)
        self.log("loss", loss, on_epoch=True, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=self.fused or None)

    def on_train_batch_end(self, *_: object) -> None:
        if "first_step" in sys.argv:
            print(f"\n{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}", flush=True)
            os._exit(0)

    def on_train_epoch_start(self) -> None:
        if self.current_epoch == 1:
            self.elapsed = -time.perf_counter()

    def on_train_end(self) -> None:
        self.elapsed += time.perf_counter()


def run_lightning(network: nn.Module, gathered: Gathered, tuned: bool) -> float:
    trainer = lightning.Trainer(
        accelerator=DEVICE, devices=1, enable_progress_bar=not tuned, max_epochs=1 + TIMED_EPOCHS
    )
    model = Model(network, fused=tuned)
    trainer.fit(model, gathered if tuned else DataLoader(TensorDataset(*gathered.rows), gathered.batch_size, True))
    return model.elapsed


def run_bare(network: nn.Module, gathered: Gathered, compiles: bool) -> float:
    forward = torch.compile(loss_of) if compiles else loss_of
    optimizer = torch.optim.Adam(network.to(DEVICE).parameters(), fused=True)
    ends = []
    for _ in range(1 + TIMED_EPOCHS):
        for inputs, labels in gathered:
            optimizer.zero_grad()
            forward(network, (inputs.to(DEVICE), labels.to(DEVICE))).backward()
            optimizer.step()
        torch.get_device_module(DEVICE).synchronize()
        ends.append(time.perf_counter())
    return ends[-1] - ends[0]


def main(name: str, peer: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network, rows, batch_size = workload(name)
    if "channels_last" in sys.argv:
        network.to(memory_format=torch.channels_last)
    gathered = Gathered(rows, batch_size)
    is_bare = peer in ("pytorch", "compile")
    elapsed = (
        run_bare(network, gathered, peer == "compile") if is_bare else run_lightning(network, gathered, peer == "tuned")
    )
    print(f"\n{elapsed * 1e6 / TIMED_EPOCHS / len(gathered)}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
