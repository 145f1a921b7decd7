"""Compare Fulgur's reading and writing of files with PIL, pandas and PyTorch, and train on 10 GB of arrays.

Usage: data_files.py PATH_OF_DATA_FILES [images] [tables] [formats] [checkpoints] [arrays]
"""

import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw

IMAGES = 100
ROUNDS = 7
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
# Like Fulgur, these run in a process of their own, which has no freed memory to use again.
PANDAS_TABLE = """
import sys, time, pandas as pd
readers = {"gz": pd.read_csv, "jsonl": lambda file: pd.read_json(file, lines=True), "parquet": pd.read_parquet}
start = time.process_time()
readers[sys.argv[1].split(".")[-1]](sys.argv[1])
print(time.process_time() - start)
"""
TORCH_CHECKPOINT = """
import sys, time, torch
start = time.perf_counter()
state = torch.load(sys.argv[2])
if sys.argv[1] == "save":
    start = time.perf_counter()
    torch.save(state, sys.argv[2] + ".torch")
print(time.perf_counter() - start)
"""


def fulgur(mode: str, path: Path) -> float:
    return float(subprocess.check_output([sys.argv[1], mode, path]))


def seconds_for(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def best_of_both(ours: Callable[[], float], theirs: Callable[[], float]) -> str:
    """They take turns, so that a busy moment hits both."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    return " | ".join(f"{min(times):.3g}" for times in zip(*rounds, strict=True))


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


def numbers(rows: int, columns: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(6)
    return pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(1, columns))])


def with_text(table: pd.DataFrame) -> pd.DataFrame:
    kinds = np.random.default_rng(0).choice(["setosa", "versicolor", "virginica"], len(table))
    return table.assign(id=[f"Plant {row}, from St. Ives" for row in range(len(table))], y=kinds)


def tables(folder: Path) -> None:
    file = folder / "table.csv"
    writers = {
        "10,000 by 1,000 numbers": numbers(10_000, 1000).to_csv,
        "1,000,000 by 5 numbers": numbers(1_000_000, 5).to_csv,
        "The same, all quoted": partial(numbers(1_000_000, 5).to_csv, quoting=csv.QUOTE_ALL),
        "The same, with decimal commas": partial(numbers(1_000_000, 5).to_csv, sep=";", decimal=","),
        "1,000,000 by 10 whole numbers": (100 * numbers(1_000_000, 10)).astype(int).to_csv,
        "1,000,000 by 4 numbers, a class and an id": with_text(numbers(1_000_000, 5)).to_csv,
    }
    print("| Seconds for a table | MB | Fulgur | pandas |\n|---|---|---|---|")
    for name, write in writers.items():
        write(file, index=False)
        read = partial(pd.read_csv, file, **({"sep": ";", "decimal": ","} if "commas" in name else {}))
        times = best_of_both(partial(fulgur, "table", file), partial(seconds_for, read))
        print(f"| {name} | {file.stat().st_size / 1e6:.0f} | {times} |")


def formats(folder: Path) -> None:
    writers = {
        "csv.gz": partial(pd.DataFrame.to_csv, index=False),
        "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
        "parquet": pd.DataFrame.to_parquet,
    }

    def first_read(file: Path) -> float:
        return float(subprocess.check_output([sys.executable, "-c", PANDAS_TABLE, file]))

    print("| Seconds for 4 numbers, a class and an id | MB | Fulgur | pandas |\n|---|---|---|---|")
    for rows in [1000, 1_000_000]:
        table = with_text(numbers(rows, 5))
        for extension, write in writers.items():
            file = folder / f"table.{extension}"
            write(table, file)
            times = best_of_both(partial(fulgur, "table", file), partial(first_read, file))
            print(f"| {rows:,} rows of .{extension} | {file.stat().st_size / 1e6:.2f} | {times} |")


def checkpoints(folder: Path) -> None:
    """The weights have distilgpt2's shapes. Only Fulgur checks checksums, and waits until the disk has the file."""
    file = folder / "weights.pt"
    rows = [50257, 1024, *[2304, 768, 3072, 3072] * 6]
    torch.save({str(index): torch.randn(count, 768) for index, count in enumerate(rows)}, file)

    def pytorch(mode: str) -> float:
        return float(subprocess.check_output([sys.executable, "-c", TORCH_CHECKPOINT, mode, file]))

    print(f"| Seconds for {file.stat().st_size / 1e6:.0f} MB | Fulgur | PyTorch |\n|---|---|---|")
    for mode in ["load", "save"]:
        print(f"| {mode} | {best_of_both(partial(fulgur, mode, file), partial(pytorch, mode))} |")


def arrays(folder: Path) -> None:
    file = folder / "train.npz"
    rows = 2_500_000
    row = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    np.savez(file, x=np.broadcast_to(row, (rows, 1000)), y=np.arange(rows) % 10)
    print(f"An epoch over {file.stat().st_size / 1e9:.1f} GB: {fulgur('train', file):.0f} MB of private memory")


if __name__ == "__main__":
    for part in [images, tables, formats, checkpoints, arrays]:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
