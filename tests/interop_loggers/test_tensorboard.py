"""TensorBoard shows what TensorBoardLogger wrote, with each of its two readers."""

import io
import math
import tempfile
import unittest
from pathlib import Path

from PIL import Image
from processes import Server, Subject, eventually

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Checks:
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start_logger(self):
        return Subject(self, "tensorboard", save_dir=str(self.folder))

    def start_board(self):
        command = ["tensorboard", "--logdir", "fulgur_logs", "--reload_interval", "1", "--load_fast", self.load_fast]
        self.board = Server(command, self.folder, "data/runs")
        self.addCleanup(self.board.stop)
        self.board.start()

    def plugin(self, route, tag):
        return eventually(lambda: self.board.ask(f"data/plugin/{route}", run="version_0", tag=tag))

    def curve(self, tag="loss"):
        return [(step, value) for _, step, value in self.plugin("scalars/scalars", tag)]

    def test_each_kind_of_value_arrives(self):
        logger = self.start_logger()
        logger.call("log_hyperparams", {"lr": 0.1, "net": {"depth": 3, "bias": False, "sizes": [1, 2]}, "name": "é"})
        logger.call("log_text", "**naïve** <script>", key="note", step=3)
        logger.call("log_histogram", [*range(128), "nan", "inf"], key="spread", step=4)
        logger.call("log_histogram", [2, 2, 2], key="constant")
        logger.call("log_histogram", [], key="empty")
        for channels in MODES:
            image = {"bytes": list(range(6 * channels)), "channels": channels, "height": 2, "width": 3}
            logger.call("log_image", image, key=f"image{channels}", step=5)
        logger.call("log_metrics", {"loss": 0.25, "损失/a b": -1, "odd": "nan"}, step=2**30)
        self.start_board()

        self.assertEqual(self.curve(), [(2**30, 0.25)])
        self.assertEqual(self.curve("损失/a b"), [(2**30, -1)])
        self.assertTrue(math.isnan(float(self.curve("odd")[0][1])))

        (note,) = self.plugin("text/text", "note")
        self.assertEqual(note["step"], 3)
        self.assertIn("<strong>naïve</strong> &lt;script&gt;", note["text"])

        ((_, step, buckets),) = self.plugin("histograms/histograms", "spread")
        self.assertEqual((step, buckets[0][0], buckets[-1][1]), (4, 0, 127))
        self.assertEqual([count for _, _, count in buckets], [2] * 64)
        self.assertEqual(self.plugin("histograms/histograms", "constant")[0][2], [[2, 2, 3]])
        self.assertEqual(self.plugin("histograms/histograms", "empty")[0][2], [])

        for channels, mode in MODES.items():
            (entry,) = self.plugin("images/images", f"image{channels}")
            key = entry["query"].removeprefix("blob_key=")
            image = Image.open(io.BytesIO(self.board.fetch("data/plugin/images/individualImage", blob_key=key)))
            self.assertEqual((image.mode, image.size, image.tobytes()), (mode, (3, 2), bytes(range(6 * channels))))

        request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}
        (group,) = self.board.ask("data/plugin/hparams/session_groups", request)["sessionGroups"]
        expected = {"lr": 0.1, "net/depth": 3, "net/bias": False, "net/sizes": "[1,2]", "name": "é"}
        self.assertEqual(group["hparams"], expected)
        self.assertIn("loss", [metric["name"]["tag"] for metric in group["metricValues"]])

    def test_a_resumed_curve_has_no_doubled_points(self):
        first = self.start_logger()
        first.log_steps(range(5))
        state = first.call("state_dict")
        first.log_steps(range(5, 9), offset=100)
        first.kill()
        self.start_board()
        eventually(lambda: len(self.curve()) == 9)

        resumed = self.start_logger()
        resumed.call("load_state_dict", state)
        resumed.log_steps(range(5, 7))
        for restart in (False, True):
            with self.subTest(restart=restart):
                if restart:
                    self.board.stop()
                    self.start_board()
                eventually(lambda: self.curve()[-1] == (6, 6))
                self.assertEqual(self.curve(), [(step, step) for step in range(7)])


class FastReader(Checks, unittest.TestCase):
    load_fast = "true"


class PythonReader(Checks, unittest.TestCase):
    load_fast = "false"
