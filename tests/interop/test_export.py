"""A module that was trained in C++ runs in Python, and in ONNX Runtime by the manual's route."""

import re
import sys

import onnxruntime
import torch
from support import BIN, ROOT, InScratchFolder


class Export(InScratchFolder):
    def test_the_file_runs_in_python_and_goes_on_to_onnx(self):
        self.run_program(BIN / "export_subject", "net.pt", "results.pt")
        results = torch.load(self.folder / "results.pt")
        model = torch.jit.load(self.folder / "net.pt")
        torch.testing.assert_close(dict(model.state_dict()), dict(results["weights"]), rtol=0, atol=0)

        manual = (ROOT / "docs/guide/06-checkpoints.md").read_text(encoding="utf-8")
        [route] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "onnx" in code]
        self.run_program(sys.executable, "-c", route)
        session = onnxruntime.InferenceSession(self.folder / "net.onnx")
        for count in [1, 11]:
            images, expected = results["images"][:count], results["outputs"][:count]
            torch.testing.assert_close(model(images), expected)
            torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": images.numpy()})[0]), expected)
