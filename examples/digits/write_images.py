"""Writes digits.csv as PNG files into the working directory, for the guide's walk-through of an image folder.

Every tenth digit goes into new_images/, and the others into a subfolder of images/ that is named as their class.
"""

import csv
from pathlib import Path

from PIL import Image

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

_, *rows = csv.reader(Path(__file__).with_name("digits.csv").read_text().splitlines())
for index, (*pixels, label) in enumerate(rows):
    folder = Path("new_images") if index % 10 == 0 else Path("images", NAMES[int(label)])
    folder.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (8, 8), bytes(int(pixel) * 255 // 16 for pixel in pixels)).save(folder / f"{index:04}.png")
