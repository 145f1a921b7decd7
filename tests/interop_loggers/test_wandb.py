"""WandbLogger with the real package, offline. The runs are read back with the reader that `wandb sync` uses."""

import contextlib
import json
import math
import os
import signal
import sys
import tempfile
import unittest.mock
from pathlib import Path

import PIL.Image
import psutil
from processes import Subject, eventually
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.internal.datastore import DataStore

STEP = "trainer/global_step"


class Written:
    """What wandb has written of one opening of a run."""

    def __init__(self, path):
        self.files, self.config, self.rows, self.axes, self.exit_code = path.parent / "files", {}, [], {}, None
        store = DataStore()
        store.open_for_scan(str(path))
        while data := store.scan_data():
            self.take(Record.FromString(data))
        store.close()

    def take(self, record):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            self.run = record.run
        if kind in ("run", "config"):
            items = (record.run if kind == "run" else record).config.update
            self.config |= {item.key: json.loads(item.value_json) for item in items if item.key != "_wandb"}
        elif kind == "history":
            row = {tuple(item.nested_key) or (item.key,): json.loads(item.value_json) for item in record.history.item}
            self.rows.append({key[0] if len(key) == 1 else key: value for key, value in row.items()})
        elif kind == "metric":
            self.axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
        elif kind == "exit":
            self.exit_code = record.exit.exit_code

    def curve(self, key="loss"):
        return [(row[STEP], row[key]) for row in self.rows if key in row]


def line(steps):
    return [(step, step) for step in steps]


class Wandb(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        variables = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        variables |= {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        self.enterContext(unittest.mock.patch.dict(os.environ, variables, clear=True))

    def start_logger(self, **options):
        options = {"flush_timeout": {"seconds": 120}, "offline": True, "save_dir": str(self.folder), **options}
        return Subject(self, "wandb", **options)

    def written(self):
        return [Written(path) for path in sorted(self.folder.glob("wandb/offline-run-*/*.wandb"))]

    def processes_of(self, logger):
        """Python, and then what it has started."""
        return psutil.Process(logger.process.pid).children(recursive=True)

    def await_end(self, processes):
        def is_running(process):
            try:
                return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        eventually(lambda: not any(map(is_running, processes)))

    def test_a_run_has_its_settings_config_scalars_and_media(self):
        named = {"entity": "team", "group": "g", "job_type": "train", "name": "é 'x'", "notes": "a\nb", "tags": ["t"]}
        logger = self.start_logger(config={"data": "digits"}, id="mine", prefix="a", project="vision", **named)
        hparams = {"net": {"bias": True, "lr": 1e-5, "sizes": [1, 2.0]}, "none": None, "seed": 2**62 + 1}
        logger.call("log_hyperparams", hparams)
        logger.log_steps(range(300))
        keys = ["a.b", "a/b", "*", "", "🔥", "two\nlines", "'); raise SystemExit #", '{"x": \\}']
        logger.call("log_metrics", dict.fromkeys(keys, 0.1) | {"odd": "nan", "huge": "-inf"}, step=7)
        pixels = list(range(18))
        logger.call("log_image", {"bytes": pixels, "height": 2, "width": 3}, key="val/image", step=8)
        logger.call("log_image", {"bytes": [0], "channels": 1, "height": 1, "width": 1}, key="x" * 300)
        logger.call("log_histogram", [0, 1, 64, "nan"], key="weights", step=9)
        logger.call("log_text", "so *far*", key="note", step=10)
        logger.call("finalize", "success")
        logger.call("log_hyperparams", {"none": 1})
        logger.log_steps([300])
        processes = self.processes_of(logger)
        logger.end()
        self.await_end(processes)

        (written,) = self.written()
        run = written.run
        self.assertEqual((run.run_id, run.project, run.entity, run.run_group), ("mine", "vision", "team", "g"))
        self.assertEqual((run.job_type, run.display_name, run.notes, run.tags), ("train", "é 'x'", "a\nb", ["t"]))
        self.assertEqual(repr(written.config), repr({"data": "digits", **hparams, "none": 1}))
        self.assertEqual((written.axes["*"], written.exit_code), (STEP, 0))
        self.assertEqual(written.curve("a-loss"), line(range(301)))
        for key in keys:
            self.assertEqual(written.curve(f"a-{key}"), [(7, 0.1)])
        self.assertEqual(written.curve("a-huge"), [(7, -math.inf)])
        self.assertTrue(math.isnan(written.curve("a-odd")[0][1]))

        ((step, (file,)),) = written.curve(("a-val/image", "filenames"))
        with PIL.Image.open(written.files / file) as image:
            self.assertEqual((step, image.size, image.tobytes()), (8, (3, 2), bytes(pixels)))
        self.assertEqual(written.curve(("a-weights", "values")), [(9, [1, 1] + [0] * 61 + [1])])
        self.assertEqual(written.curve(("a-weights", "bins")), [(9, list(range(65)))])
        ((step, file),) = written.curve(("a-note", "path"))
        self.assertEqual((step, json.loads((written.files / file).read_text())["data"]), (10, [["so *far*"]]))
        (warning,) = [said for said in logger.said().splitlines() if said.startswith("fulgur")]
        self.assertRegex(warning, "wandb refused the image 'a-xxx.*File name too long")

    def test_a_run_that_a_signal_stops_is_resumed_under_its_id(self):
        first = self.start_logger()
        first.log_steps(range(3))
        first.call("finalize", "success")
        state = first.call("state_dict")
        python = self.processes_of(first)[0]
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            python.send_signal(number)
        first.log_steps(range(3, 5))
        first.call("finalize", "interrupted")
        first.kill()
        self.assertNotIn("fulgur", first.said())

        resumed = self.start_logger()
        resumed.call("load_state_dict", state)
        resumed.log_steps(range(3, 6))
        resumed.call("finalize", "failed")
        found = [(one.run.run_id, one.run.project, one.exit_code, one.curve()) for one in self.written()]
        run = (state["id"], "fulgur_logs")
        self.assertEqual(found, [(*run, 255, line(range(5))), (*run, 1, line(range(3, 6)))])

    def test_the_run_is_finished_when_the_program_is_killed(self):
        logger = self.start_logger()
        logger.log_steps(range(3))
        logger.call("finalize", "success")
        processes = self.processes_of(logger)
        logger.kill()
        self.await_end(processes)
        self.assertEqual([(one.exit_code, one.curve()) for one in self.written()], [(0, line(range(3)))])

    def test_logging_goes_on_when_a_process_of_wandb_dies(self):
        logger = self.start_logger(resume="never")
        logger.call("log_hyperparams", {"lr": 0.1})
        run_id = logger.call("state_dict")["id"]
        started = []
        for step, which in enumerate(["python", "wandb-core"]):
            logger.log_steps([step])
            logger.call("finalize", "success")
            started += (processes := self.processes_of(logger))
            victim = next(process for process in processes if process.name().startswith(which))
            victim.kill()
            self.await_end([victim])
        # The package takes a few rows before it notices that wandb-core is gone.
        eventually(lambda: logger.call("log_metrics", {"other": 0}) or logger.said().count("may be lost") == 2)
        logger.log_steps([2, 3])
        logger.end()
        self.await_end(started)

        # wandb-core buffers the end of its file, which each death loses.
        last = Written(self.folder / f"wandb/latest-run/run-{run_id}.wandb")
        self.assertEqual((last.run.run_id, last.config, last.exit_code), (run_id, {"lr": 0.1}, 0))
        self.assertEqual(last.curve(), line([2, 3]))
        self.assertEqual(len(list(self.folder.glob(f"wandb/offline-run-*-{run_id}*"))), 3)
        self.assertNotIn("Traceback", logger.said())
        self.assertIn("its process was killed by signal 9", logger.said())
        self.assertNotIn("never took", logger.said())

    def test_a_missing_package_is_an_error_even_beside_wandbs_folder(self):
        (self.folder / "wandb").mkdir()
        bare = self.folder / "bare"
        bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
        bare.chmod(0o700)
        with contextlib.chdir(self.folder):
            logger = self.start_logger(python="./bare")
        with self.assertRaisesRegex(AssertionError, f"has no wandb package. Run `{sys.executable} -m pip install"):
            logger.call("log_hyperparams", {})
