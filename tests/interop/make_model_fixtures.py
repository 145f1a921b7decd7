"""Write the small models in tests/unit/models/files/ for the C++ tests. tests/support/loaded.h has their twin."""

import json
import zipfile
from pathlib import Path

import torch
from python_models import export, script, trace
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 8)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.25)) for _ in range(2)
        )
        self.blocks[1][0].weight = self.blocks[0][0].weight
        self.head = nn.Linear(8, 2)
        self.scale = torch.linspace(1, 2, 8)

    def forward(self, x):
        x = self.first(x) * self.scale + torch.ones(x.shape[0], 8, device=x.device, dtype=x.dtype)
        for block in self.blocks:
            x = block(x)
        return self.head(x), x.masked_fill(x < 0, -3.4028234663852886e38).softmax(1)


def without_traces(tree):
    if isinstance(tree, dict):
        return {key: without_traces(value) for key, value in tree.items() if key != "stack_trace"}
    return [without_traces(item) for item in tree] if isinstance(tree, list) else tree


def remove_source_paths(path):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist() if not name.endswith(".debug_pkl")}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in records.items():
            is_program = name.endswith("models/model.json")
            archive.writestr(name, json.dumps(without_traces(json.loads(content))) if is_program else content)


def main():
    for save, name in [(export, "net.pt2"), (trace, "traced.pt"), (script, "scripted.pt")]:
        torch.manual_seed(0)
        path = Path(__file__).parents[1] / "unit/models/files" / name
        save(Net(), [torch.randn(3, 6)], path)
        remove_source_paths(path)


if __name__ == "__main__":
    main()
