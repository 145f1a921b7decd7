"""Arrays that NumPy saves load with NumPy's values."""

import itertools
import json
import unittest.mock
import zipfile

import numpy as np
import safetensors.numpy
import torch
from support import BIN, InScratchFolder

NARROWED = {np.dtype(np.longdouble): np.float64, np.dtype(np.clongdouble): np.complex128}


def every_kind():
    random = np.random.default_rng(0)
    arrays = {}
    for code, endian, order in itertools.product("?bhilBHILefdgFDG", "<>", "CF"):
        dtype = np.dtype(code)
        values = random.normal(size=(3, 4, 5)) * 100
        if dtype.kind in "iu":
            values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 4, 5), dtype, endpoint=True)
        elif dtype.kind == "c":
            values = values + 1j * values[::-1]
        elif dtype.kind == "b":
            values = values > 0
        arrays[f"{dtype.name}_{ord(endian)}_{order}"] = values.astype(dtype.newbyteorder(endian), order=order)
    return arrays | {"scalar": np.array(2.5), "empty": np.zeros((0, 3), ">i2"), "größe": np.arange(3)}


class Arrays(InScratchFolder):
    def load(self, path, *names):
        self.run_program(BIN / "read_data", "arrays", path, "out.pt", *names)
        return {name: tensor.numpy() for name, tensor in torch.load(self.folder / "out.pt").items()}

    def error(self, path, *names):
        return self.run_program(BIN / "read_data", "arrays", path, "out.pt", *names, status=1).stderr

    def assert_same(self, actual, expected):
        self.assertEqual(set(actual), set(expected))
        for name, array in expected.items():
            native = array.dtype.newbyteorder("=")
            np.testing.assert_array_equal(actual[name], array.astype(NARROWED.get(native, native)), name, strict=True)

    def test_every_dtype_byte_order_and_layout_in_an_archive(self):
        arrays = every_kind()
        # A low limit makes Python write the Zip64 fields of an archive beyond 4 GiB.
        for save, limit in itertools.product([np.savez, np.savez_compressed], [zipfile.ZIP64_LIMIT, 100]):
            with self.subTest(save=save.__name__, limit=limit), unittest.mock.patch("zipfile.ZIP64_LIMIT", limit):
                save(self.folder / "all.npz", **arrays)
                self.assert_same(self.load("all.npz"), arrays)

    def test_every_version_of_the_format_in_a_folder(self):
        arrays = every_kind()
        (self.folder / "data").mkdir()
        for (name, array), version in zip(arrays.items(), itertools.cycle([1, 2, 3])):
            with (self.folder / f"data/{name}.npy").open("wb") as file:
                np.lib.format.write_array(file, array, version=(version, 0))
        (self.folder / "data/._scalar.npy").write_bytes(b"\0\5\26\7")
        self.assert_same(self.load("data"), arrays)
        self.assert_same(self.load("data/scalar.npy"), {"scalar": arrays["scalar"]})

    def test_safetensors_and_torch_save(self):
        arrays = {name: array for name, array in every_kind().items() if "_60_C" in name and array.itemsize <= 8}
        safetensors.numpy.save_file(arrays, self.folder / "all.safetensors")
        self.assert_same(self.load("all.safetensors"), arrays)
        torch.save({name: torch.from_numpy(array)[1:, ::2] for name, array in arrays.items()}, self.folder / "all.pt")
        self.assert_same(self.load("all.pt"), {name: array[1:, ::2] for name, array in arrays.items()})

    def test_a_large_array_at_an_odd_byte(self):
        arrays = {"x": np.arange(17_000_000, dtype=np.int32)}
        np.savez(self.folder / "odd.npz", **arrays)
        with (self.folder / "odd.npz").open("rb") as file:
            self.assertEqual(file.read(200).index(b"\x93NUMPY") % 2, 1)
        self.assert_same(self.load("odd.npz"), arrays)

    def test_strings(self):
        ids = ["a", "", "größe", "日本語", "\U0001f600 x"]
        utf8 = np.array([text.encode() for text in ids])
        np.savez(self.folder / "ids.npz", x=np.arange(5), little=ids, big=np.array(ids, ">U9"), utf8=utf8)
        for name in ["little", "big", "utf8"]:
            self.assertEqual(json.loads(self.run_program(BIN / "read_data", "strings", "ids.npz", name).stdout), ids)
        self.assertEqual(list(self.load("ids.npz")), ["x"])
        self.assertIn("load_strings", self.error("ids.npz", "big"))

    def test_what_is_no_number_is_named_and_can_be_left_out(self):
        others = {
            "pickled": np.array([[1], [2, 3]], dtype=object),
            "dates": np.array(["2024-01-01"], dtype="datetime64[D]"),
            "fields": np.zeros(2, dtype=[("shape", "f4"), ("b", "i4")]),
            "type": np.zeros(2, dtype="V2"),
        }
        np.savez(self.folder / "mixed.npz", x=np.arange(3), **others)
        for name in others:
            self.assertRegex(self.error("mixed.npz", name), rf'array "{name}" of "mixed.npz": it h.* {name}.*Save')
        self.assert_same(self.load("mixed.npz", "x"), {"x": np.arange(3)})

    def test_damage_is_named(self):
        for save in [np.savez, np.savez_compressed]:
            save(self.folder / "x.npz", x=np.arange(1000))
            content = bytearray((self.folder / "x.npz").read_bytes())
            (self.folder / "short.npz").write_bytes(content[:-100])
            self.assertIn("truncated", self.error("short.npz"))
            content[500] ^= 1
            (self.folder / "x.npz").write_bytes(content)
            self.assertIn("damaged", self.error("x.npz"))
