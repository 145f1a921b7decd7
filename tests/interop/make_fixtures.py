"""Write the small files in tests/unit/state/files/, which the C++ tests and the fuzzer start from."""

import argparse
from collections import OrderedDict
from pathlib import Path, PurePosixPath

import numpy as np
import safetensors.torch
import torch


def main():
    folder = Path(__file__).parents[1] / "unit/state/files"
    weight = torch.arange(6.0).view(2, 3)
    loop = argparse.Namespace()
    loop.itself = loop
    settings = {"folder": PurePosixPath("/data/é"), "lr": np.float32(0.25), "namespaced": argparse.Namespace(depth=3)}
    more = [weight[:, 1], torch.nn.Parameter(weight), weight.to(torch.uint16), weight.to_sparse(), {1}, 2**70, loop]
    content = OrderedDict(weight=weight, settings=settings, more=more)

    torch.save(content, folder / "zip.pt")
    torch.save(content, folder / "legacy_protocol_0.pt", pickle_protocol=0, _use_new_zipfile_serialization=False)
    torch.save(content, folder / "legacy_protocol_5.pt", pickle_protocol=5, _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(content, folder / "without_checksums.pt")
    safetensors.torch.save_file({"weight": weight, "flag": torch.tensor(True)}, folder / "weights.safetensors")


if __name__ == "__main__":
    main()
