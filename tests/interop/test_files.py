"""PyTorch's files open in Fulgur, and Fulgur's in PyTorch."""

import argparse
import collections
import enum
import gzip
import itertools
import json
import pickle
import tarfile
import unittest.mock
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from support import BIN, InScratchFolder

SAVABLE = {*torch.storage._dtype_to_storage_type_map(), *torch.storage._new_dtypes()}
DENSE = sorted((dtype for dtype in SAVABLE if not str(dtype).startswith("torch.q")), key=str)


class Color(enum.Enum):
    RED = 1


class Subclass(torch.Tensor):
    pass


def of_type(dtype):
    return (torch.arange(6 * dtype.itemsize, dtype=torch.uint8) % 2).view(dtype).view(2, 3)


def bits(tensor):
    dense = tensor.detach().to_dense() if tensor.is_sparse else tensor.detach().resolve_conj().resolve_neg()
    return tensor.dtype, tensor.shape, dense.contiguous().reshape(-1).view(torch.uint8).tolist()


class Files(InScratchFolder):
    def convert(self, source, target):
        self.run_program(BIN / "convert", source, target)
        return self.folder / target

    def assert_same(self, actual, expected):
        self.assertEqual({k: bits(v) for k, v in actual.items()}, {k: bits(v) for k, v in expected.items()})

    def test_every_protocol_form_and_dtype(self):
        base = torch.randn(4, 6)
        tagged = torch.nn.Parameter(torch.randn(2))
        tagged.note = "with attributes"
        tensors = collections.OrderedDict((str(dtype), of_type(dtype)) for dtype in DENSE)
        tensors |= {"base": base, "tied": base, "row": base[2], "gaps": base[1:, ::2], "transposed": base.T}
        tensors |= {"expanded": base[0].expand(3, 6), "empty": torch.ones(0, 3), "scalar": torch.tensor(1.5)}
        tensors |= {"conjugate": torch.randn(3, dtype=torch.cfloat).conj(), "sparse": base.to_sparse()}
        tensors |= {"parameter": torch.nn.Parameter(base), "tagged": tagged, "subclass": base.as_subclass(Subclass)}
        for protocol, zipped in itertools.product(range(6), [True, False]):
            with self.subTest(protocol=protocol, zipped=zipped):
                torch.save(
                    tensors, self.folder / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
                )
                back = torch.load(self.convert("a.pt", "b.pth"), weights_only=True)
                self.assert_same(back, tensors)
                self.assertEqual(back["base"].data_ptr(), back["tied"].data_ptr())
        self.assert_same(torch.load(self.folder / "b.pth", weights_only=True, mmap=True), tensors)
        self.assertIsNone(zipfile.ZipFile(self.folder / "b.pth").testzip())

    def test_plain_values(self):
        plain = {"a": [None, True, -(2**63), 255, 65536, -0.1, "é\n\\u\U0001f600", b"\x00\xff", b""], 3: (1, (), {})}
        for protocol in range(6):
            torch.save(plain, self.folder / "a.pt", pickle_protocol=protocol)
            self.assertEqual(torch.load(self.convert("a.pt", "b.pt"), weights_only=True), plain)

    def test_tensors_marked_as_from_a_gpu(self):
        tensors = {"w": torch.randn(3)}
        with unittest.mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
            torch.save(tensors, self.folder / "a.pt")
        self.assertIn(b"cuda:1", (self.folder / "a.pt").read_bytes())
        self.assert_same(torch.load(self.convert("a.pt", "b.pt")), tensors)

    def test_objects_beside_the_weights(self):
        objects = [argparse.Namespace(a=1), Path("x"), np.float64(2), np.arange(3), Color.RED, torch.nn.Linear(1, 1)]
        objects += [torch.float16, torch.device("cpu"), range(3), 1j, {1}, bytearray(b"x"), 10**30, len]
        objects += [torch.empty(2, device="meta"), torch.eye(2).to_sparse_csr(), collections.defaultdict(list, a=[1])]
        objects.append(objects)
        for protocol, zipped in itertools.product(range(6), [True, False]):
            content = {"hyper_parameters": objects, "state_dict": {"w": torch.ones(2, 3)}}
            torch.save(content, self.folder / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
            tensors = json.loads(self.run_program(BIN / "fulgur", "inspect", "--json", "a.pt").stdout)["tensors"]
            self.assertEqual(tensors["state_dict/w"], {"dtype": "float32", "shape": [2, 3], "sum": 6})
        self.assertIn("state_dict/w", self.run_program(BIN / "fulgur", "inspect", "a.pt").stdout)

    def test_safetensors(self):
        names = ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16"]
        names += ["bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "complex64"]
        tensors = {f'é"{name}': of_type(getattr(torch, name)) for name in names} | {"empty": torch.ones(0)}
        safetensors.torch.save_file(tensors, self.folder / "a.safetensors", {"note": "x"})
        self.assert_same(torch.load(self.convert("a.safetensors", "b.pt")), tensors)
        self.assert_same(safetensors.torch.load_file(self.convert("b.pt", "c.safetensors")), tensors)

    def test_what_other_programs_save_is_named(self):
        model, inputs, file = torch.nn.Linear(2, 2), (torch.ones(1, 2),), self.folder / "file.pt"
        torch.save(model.state_dict(), weights := self.folder / "weights.pt")

        def archive(stream):
            with tarfile.open(fileobj=stream, mode="w") as tar:
                tar.add(weights, weights.name)

        def package(stream):
            with torch.package.PackageExporter(stream) as exporter:
                exporter.save_pickle("model", "weights.pkl", [1])

        def zip_up(stream):
            with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as zipped:
                zipped.write(weights, weights.name)

        for name, save in [
            ("torch.export", lambda stream: torch.export.save(torch.export.export(model, inputs), stream)),
            ("TorchScript program", lambda stream: torch.jit.save(torch.jit.script(model), stream)),
            ("TorchScript program", lambda stream: torch.jit.save(torch.jit.trace(model, inputs), stream)),
            ("torch.package", package),
            ("(.npy)", lambda stream: np.save(stream, np.ones(2))),
            ("(.npz)", lambda stream: np.savez(stream, x=np.ones(2), y=np.ones(1))),
            ("(.npz)", lambda stream: np.savez_compressed(stream, x=np.ones(2))),
            ("plain pickle", lambda stream: pickle.dump(model.state_dict(), stream)),
            ("plain pickle", lambda stream: pickle.dump({"w": np.ones(2)}, stream, protocol=2)),
            ("gzip", lambda stream: stream.write(gzip.compress(weights.read_bytes()))),
            ("tar archive", archive),
            ("zip archive", zip_up),
        ]:
            with self.subTest(name):
                with file.open("wb") as stream:
                    save(stream)
                message = self.run_program(BIN / "convert", file, "b.pt", status=1).stderr
                self.assertIn(name, message)
                self.assertNotIn("damaged", message)
