"""Time a step of `fulgur fit` on an exported model against a bare Python loop on the model itself.

Both use one thread and fused AdamW. Fulgur also logs and shuffles. Its time is the difference between a long and a
short run, which leaves the start out.

Usage: exported_models.py FULGUR
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn import functional as F

sys.path.append(str(Path(__file__).parents[1] / "tests/interop"))
import python_models as models

REPEATS = 5
WARM_UP = 2


@dataclass
class Workload:
    model: torch.nn.Module
    batch: dict[str, torch.Tensor]
    """The last is the target."""
    steps: int
    loss: str = "cross_entropy"

    def loss_of(self) -> torch.Tensor:
        if self.loss == "model":
            return self.model(**self.batch).loss
        scores, target = self.model(self.batch["x"]), self.batch["y"]
        return (
            F.cross_entropy(scores.flatten(0, 1), target.flatten())
            if scores.dim() == 3
            else F.cross_entropy(scores, target)
        )


def distilgpt2() -> Workload:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False).train()
    return Workload(model, {name: torch.randint(50257, (2, 32)) for name in ["input_ids", "labels"]}, 15, "model")


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "MLP": lambda: Workload(models.mlp(), {"x": torch.randn(32, 5), "y": torch.randint(3, (32,))}, 3000),
    "Recurrent": lambda: Workload(models.Recurrent(), {name: torch.randint(20, (16, 32)) for name in "xy"}, 200),
    "U-Net": lambda: Workload(models.UNet(), {"x": torch.randn(8, 1, 32, 32), "y": torch.randint(3, (8, 32, 32))}, 100),
    "ResNet-18": lambda: Workload(models.ResNet18(), {"x": torch.randn(8, 3, 64, 64), "y": torch.randint(9, (8,))}, 15),
    "distilgpt2": distilgpt2,
}


def python_step(work: Workload) -> float:
    optimizer = torch.optim.AdamW(work.model.parameters(), fused=True)
    for step in range(WARM_UP + work.steps):
        if step == WARM_UP:
            start = time.perf_counter()
        optimizer.zero_grad()
        work.loss_of().backward()
        optimizer.step()
    return (time.perf_counter() - start) / work.steps


def fulgur_step(work: Workload, program: Path, folder: Path) -> float:
    *inputs, target = work.batch

    def seconds(steps: int) -> float:
        flags = (
            f"fit --model.path net.pt2 --model.loss {work.loss} --data.train data.npz "
            f"--data.inputs [{','.join(inputs)}] "
            f"--data.target {target} --data.batch_size {len(work.batch[target])} --trainer.max_steps {steps} "
            "--trainer.accelerator cpu --trainer.enable_checkpointing false"
        )
        start = time.perf_counter()
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([program, *flags.split()], cwd=folder, env=one_thread, capture_output=True, check=True)
        return time.perf_counter() - start

    # The first process after Python's turn waits longer for its memory, which would count as the time of its steps.
    seconds(WARM_UP)
    return (seconds(WARM_UP + work.steps) - seconds(WARM_UP)) / work.steps


def main(program: Path) -> None:
    torch.set_num_threads(1)
    print("| Model | Python, ms | Fulgur, ms | Ratio |\n|---|---|---|---|")
    for name, make in WORKLOADS.items():
        work = make()
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            models.export(work.model, work.batch if work.loss == "model" else [work.batch["x"]], folder / "net.pt2")
            epoch = {key: torch.cat([rows] * (WARM_UP + work.steps)) for key, rows in work.batch.items()}
            np.savez(folder / "data.npz", **epoch)
            pairs = [(python_step(work), fulgur_step(work, program, folder)) for _ in range(REPEATS)]
        python, fulgur = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"| {name} | {python:.3g} | {fulgur:.3g} | {fulgur / python:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
