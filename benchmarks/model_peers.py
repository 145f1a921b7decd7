"""PyTorch's and ONNX Runtime's side of model_steps.py. Prints a line after each step, until it is killed.

Usage: model_peers.py eager|compiled|onnx MODEL DATA BATCH_SIZE PRECISION
"""

import io
import itertools
import sys
from collections.abc import Callable

import numpy as np
import torch
from model_zoo import WORKLOADS, Batch

Step = Callable[[Batch], object]


def training(model: torch.nn.Module, precision: str) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16-mixed"):
            loss = model(*batch)
        loss.backward()
        optimizer.step()

    return step


def onnx_validation(model: torch.nn.Module, example: Batch) -> Step:
    import onnxruntime

    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no op for it.
    file = io.BytesIO()
    torch.onnx.export(model.eval(), example, file, input_names=["x", "y"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(None, {"x": batch[0].numpy(), "y": batch[1].numpy()})


def main(peer: str, name: str, data: str, batch_size: str, precision: str) -> None:
    model, arrays = WORKLOADS[name].model(), np.load(data)
    batches = list(zip(*(torch.from_numpy(arrays[key]).split(int(batch_size)) for key in "xy"), strict=True))
    if peer == "compiled":
        model.compile()
    step = onnx_validation(model, batches[0]) if peer == "onnx" else training(model, precision)
    for batch in itertools.cycle(batches):
        step(batch)
        print("step", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
