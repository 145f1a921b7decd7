"""An ImageFolder has PIL's pixels, bit for bit."""

import io
import itertools
import json
import os
import struct
import zlib

import numpy as np
import torch
from PIL import Image, ImageOps
from support import BIN, InScratchFolder

# For each pass of an interlaced PNG: the first column and row, and the steps between them.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def noise(width, height, mode="RGB"):
    pixels = np.random.default_rng([width, height]).bytes(width * height * len(mode))
    return Image.frombytes(mode, (width, height), pixels)


def png(color_type, depth, interlaced, transparent, width=13, height=11):
    """PIL reads more kinds than it writes."""

    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    random = np.random.default_rng(depth)
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color_type]
    samples = random.integers(0, 2**depth, (height, width, channels))
    samples[0] %= 256
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            rows += b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1).tobytes()
    chunks = chunk(b"IHDR", struct.pack(">2I5B", width, height, depth, color_type, 0, 0, interlaced))
    chunks += chunk(b"gAMA", struct.pack(">I", 100_000))
    if color_type == 3:
        chunks += chunk(b"PLTE", random.bytes(3 * 2**depth))
    if transparent and color_type < 4:
        chunks += chunk(b"tRNS", bytes(2 * channels))
    return b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def as_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div(255)


def shorter_side(image, size):
    scaled = [size if side == min(image.size) else int(size * side / min(image.size)) for side in image.size]
    return image.resize(scaled, Image.Resampling.BILINEAR)


def center_crop(image, height, width):
    spares = [image.width - width, image.height - height]
    left, top = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in spares)
    return image.crop((left, top, left + width, top + height))


def as_shown(file):
    """PIL by itself turns no photo, and cuts 16-bit grey off at 255."""
    if file.mode == "I;16":
        file = Image.fromarray((np.asarray(file) >> 8).astype("u1"))
    return ImageOps.exif_transpose(file).convert("RGB")


class Images(InScratchFolder):
    def write(self, name, content):
        path = self.folder / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def read(self, status=0, **options):
        self.output = self.run_program(
            BIN / "read_data", "images", "data", "out.pt", json.dumps(options), status=status
        )
        return self.output.stderr if status else torch.load(self.folder / "out.pt")

    def assert_like_pil(self, transform=as_tensor, **options):
        samples = self.read(**options)
        self.assertEqual(len(samples), len(list(self.folder.glob("data/*/*"))))
        for path, (image, _) in samples.items():
            with self.subTest(path=path, **options), Image.open(path) as file:
                torch.testing.assert_close(image, transform(as_shown(file)), rtol=0, atol=0)

    def test_every_kind_of_png(self):
        depths = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}
        for color_type, interlaced, transparent in itertools.product(depths, [0, 1], [0, 1]):
            for depth in depths[color_type]:
                kind = (color_type, depth, interlaced, transparent)
                self.write(f"a/{kind}.png", png(*kind))
        self.write("a/png.JPEG", encoded(noise(40, 30), "PNG"))
        self.assert_like_pil()

    def test_every_kind_of_jpeg(self):
        for kind in itertools.product(["L", "RGB", "CMYK"], [False, True], [0, 1, 2], [(67, 45), (1, 1), (3, 40)]):
            mode, progressive, subsampling, size = kind
            content = encoded(noise(*size, mode), "JPEG", progressive=progressive, subsampling=subsampling)
            self.write(f"a/{kind}.jpg", content)
        image = noise(40, 30)
        for orientation, endian in itertools.product(range(1, 9), "<>"):
            exif = Image.Exif()
            exif[0x0112], exif.endian = orientation, endian
            self.write(f"a/turned {orientation} {endian}.jpg", encoded(image, "JPEG", exif=exif))
        self.write("a/rgb.jpg", encoded(image, "JPEG", keep_rgb=True))
        self.write("a/restarts.jpg", encoded(image, "JPEG", restart_marker_blocks=1))
        self.write("a/two.jpg", encoded(image, "MPO", save_all=True, append_images=[image.rotate(90)]))
        self.write("a/trailer.jpg", encoded(image, "JPEG") + b"more")
        self.write("a/padded.jpg", encoded(image, "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
        inks = encoded(noise(40, 30, "CMYK"), "JPEG")
        self.write("a/ycck.jpg", inks.replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2"))
        self.assert_like_pil()
        self.assertEqual(self.read(exif_orientation=False)[str(self.folder / "data/a/turned 6 <.jpg")][0].size(1), 30)

    def test_resize_crop_flip_and_normalize(self):
        sizes = [(1, 1), (32, 32), (3, 700), (700, 3), (500, 375), *np.random.default_rng(0).integers(2, 200, (30, 2))]
        for width, height in sizes:
            self.write(f"a/{width}x{height}.png", encoded(noise(int(width), int(height)), "PNG"))
        self.assert_like_pil(lambda image: as_tensor(shorter_side(image, 32)), resize=[32])
        self.assert_like_pil(
            lambda image: as_tensor(image.resize((57, 91), Image.Resampling.BILINEAR)), resize=[91, 57]
        )
        self.assert_like_pil(lambda image: as_tensor(center_crop(image, 51, 70)), center_crop=[51, 70])
        mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        for size in [23, 49]:

            def transform(image, size=size):
                pixels = as_tensor(center_crop(shorter_side(image, 40), size, size)).flip(2)
                return (pixels - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)

            self.assert_like_pil(transform, resize=[40], center_crop=[size], horizontal_flip=1, mean=mean, std=std)

    def test_labels_and_order_are_those_of_a_sorted_walk(self):
        for folder, name in itertools.product(["b", "B", "10", "9", "é", "b/x", "b/x/y", "b/x-y", "b/x y"], "zZa1é"):
            self.write(f"{folder}/{name}.png", encoded(noise(1, 1), "PNG"))
        root = (self.folder / "data").resolve()
        expected = [
            (f"{folder}/{name}", label)
            for label, title in enumerate(sorted(entry.name for entry in root.iterdir()))
            for folder, _, names in sorted(os.walk(root / title))
            for name in sorted(names)
        ]
        self.assertEqual([(path, label.item()) for path, (_, label) in self.read().items()], expected)

    def test_a_damaged_or_oversized_image_is_named(self):
        image = noise(64, 48)
        for content in [encoded(image, "JPEG"), encoded(image, "JPEG", progressive=True), encoded(image, "PNG")]:
            middle = len(content) // 2
            for damaged in [content[:middle], content[:middle] + content[middle + 300 :], content[:30]]:
                self.write("a/bad.jpg", damaged)
                self.assertRegex(self.read(status=1), 'a/bad.jpg": it is damaged')
            self.write("a/bad.jpg", content)
            self.assertRegex(self.read(status=1, max_pixels=3071), 'a/bad.jpg": it is 64 pixels wide and 48 high')
        self.write("a/bad.jpg", encoded(image, "BMP"))
        self.assertIn("neither JPEG nor PNG", self.read(status=1))
