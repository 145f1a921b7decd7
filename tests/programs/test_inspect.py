import json
import os
import struct
import subprocess
import unittest

from support import BIN, ROOT, InScratchFolder


class Inspect(InScratchFolder):
    def inspect(self, *arguments, status=0):
        return self.run_program(BIN / "fulgur", "inspect", *arguments, status=status)

    def test_json_has_each_tensor_by_path(self):
        tensors = json.loads(self.inspect(ROOT / "tests/unit/state/files/zip.pt", "--json").stdout)["tensors"]
        self.assertEqual(tensors["weight"], {"dtype": "float32", "shape": [2, 3], "sum": 15})
        self.assertEqual(tensors["more/0"], {"dtype": "float32", "shape": [2], "sum": 5})

    def test_a_checkpoint_shows_position_and_weights(self):
        summary = self.inspect(ROOT / "tests/programs/checkpoints/format_1.ckpt").stdout
        self.assertIn("global_step: 4\n", summary)
        self.assertRegex(summary, r"state_dict/encode.weight +float32 +\[6, 4\]")

    def test_a_large_file_takes_little_memory(self):
        size = 1 << 30
        header = json.dumps({"w": {"dtype": "F32", "shape": [2, size // 8], "data_offsets": [0, size]}}).encode()
        with open(self.folder / "large.safetensors", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.seek(size - 4, os.SEEK_CUR)
            file.write(struct.pack("<f", 7))

        def peak_bytes(file):
            with subprocess.Popen([BIN / "fulgur", "inspect", "--json", file], stdout=subprocess.PIPE) as process:
                return json.load(process.stdout)["tensors"], os.wait4(process.pid, 0)[2].ru_maxrss << 10

        tensors, peak = peak_bytes(self.folder / "large.safetensors")
        self.assertEqual(tensors["w"]["sum"], 7)
        self.assertLess(peak - peak_bytes(ROOT / "tests/unit/state/files/zip.pt")[1], size // 2)

    def test_failures_have_their_exit_codes(self):
        self.assertIn("Usage", self.inspect(status=2).stderr)
        self.assertIn('"missing.pt": No such file', self.inspect("missing.pt", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
