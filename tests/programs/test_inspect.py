import json
import unittest

from support import BIN, ROOT, InScratchFolder


class Inspect(InScratchFolder):
    def inspect(self, *arguments, status=0):
        return self.run_program(BIN / "fulgur", "inspect", *arguments, status=status)

    def test_json_has_each_tensor_by_path(self):
        tensors = json.loads(self.inspect(ROOT / "tests/state/files/zip.pt", "--json").stdout)["tensors"]
        self.assertEqual(tensors["weight"], {"dtype": "float32", "shape": [2, 3], "sum": 15})
        self.assertEqual(tensors["more/0"], {"dtype": "float32", "shape": [2], "sum": 5})

    def test_a_checkpoint_shows_position_and_weights(self):
        summary = self.inspect(ROOT / "tests/programs/checkpoints/format_1.ckpt").stdout
        self.assertIn("global_step: 4\n", summary)
        self.assertRegex(summary, r"state_dict/encode.weight +float32 +\[6, 4\]")

    def test_failures_have_their_exit_codes(self):
        self.assertIn("Usage", self.inspect(status=2).stderr)
        self.assertIn('"missing.pt": No such file', self.inspect("missing.pt", status=1).stderr)


if __name__ == "__main__":
    unittest.main()
