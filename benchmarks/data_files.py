"""Compare ImageFolder with PIL and Table with NumPy, and train on 10 GB of arrays, for the manual.

Usage: data_files.py PATH_OF_DATA_FILES [images] [table] [arrays]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

IMAGES = 100
ROUNDS = 7
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def fulgur(mode: str, path: Path) -> float:
    return float(subprocess.check_output([sys.argv[1], mode, path]))


def seconds_for(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def best_of_both(ours: Callable[[], float], theirs: Callable[[], float]) -> str:
    """They take turns, so that a busy moment hits both."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    return " | ".join(f"{min(times):.2f}" for times in zip(*rounds, strict=True))


def picture(seed: int) -> Image.Image:
    """Noise at several scales, which compresses about as a photograph does."""
    random = np.random.default_rng(seed)
    pixels = np.zeros((375, 500, 3))
    for side, weight in [(4, 0.5), (16, 0.25), (64, 0.15), (256, 0.1)]:
        layer = Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8))
        pixels += weight * np.asarray(layer.resize((500, 375), Image.Resampling.BICUBIC))
    return Image.fromarray(pixels.astype(np.uint8))


def drawing(seed: int) -> Image.Image:
    """Lines on white, as in a chart."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (500, 375), "white")
    for color in ["red", "green", "blue", "black"]:
        ImageDraw.Draw(image).line([(x, int(random.integers(375))) for x in range(0, 500, 20)], color, 2)
    return image


def pil(mode: str, files: list[Path]) -> float:
    """For a sample, the calls that torchvision's Resize, CenterCrop, ToTensor and Normalize make."""

    def work() -> None:
        for file in files:
            with Image.open(file) as opened:
                image = opened.convert("RGB")
            if mode == "sample":
                image = image.resize((341, 256), Image.Resampling.BILINEAR).crop((58, 16, 282, 240))
                torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div(255).sub_(MEAN).div_(STD)

    return 1000 * seconds_for(work) / len(files)


def images(folder: Path) -> None:
    torch.set_num_threads(1)
    print("| Milliseconds an image | Fulgur | PIL |\n|---|---|---|")
    for kind, suffix, make in [("JPEG", "jpg", picture), ("PNG", "png", picture), ("PNG drawing", "png", drawing)]:
        files = [folder / kind / "class" / f"{index}.{suffix}" for index in range(IMAGES)]
        files[0].parent.mkdir(parents=True)
        for index, file in enumerate(files):
            make(index).save(file, quality=90)
        for mode in ["decode", "sample"]:
            times = best_of_both(partial(fulgur, mode, folder / kind), partial(pil, mode, files))
            print(f"| {kind}, {mode} | {times} |")


def table(folder: Path) -> None:
    file = folder / "table.csv"
    numbers = np.random.default_rng(0).normal(size=(100_000, 100))
    np.savetxt(file, numbers, "%.6f", ",", header=",".join(f"c{i}" for i in range(100)), comments="")
    loadtxt = partial(np.loadtxt, file, np.float32, delimiter=",", skiprows=1)
    times = best_of_both(partial(fulgur, "table", file), partial(seconds_for, loadtxt))
    print(f"Seconds for a table of {file.stat().st_size / 1e6:.0f} MB, Fulgur | numpy.loadtxt: {times}")


def arrays(folder: Path) -> None:
    file = folder / "train.npz"
    rows = 2_500_000
    row = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    np.savez(file, x=np.broadcast_to(row, (rows, 1000)), y=np.arange(rows) % 10)
    print(f"An epoch over {file.stat().st_size / 1e9:.1f} GB: {fulgur('train', file):.0f} MB of private memory")


if __name__ == "__main__":
    for part in [images, table, arrays]:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
