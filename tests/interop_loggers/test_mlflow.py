"""MLFlowLogger against a real tracking server."""

import contextlib
import os
import random
import sqlite3
import struct
import sys
import tempfile
import unittest.mock

from processes import Server, Subject, eventually

API = "api/2.0/mlflow/"


class MLflow(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        command = ["mlflow", "server", "--backend-store-uri", "sqlite:///runs.db", "--workers", "1"]
        cls.server = Server(command, folder, "health")
        cls.addClassCleanup(cls.server.stop)
        cls.server.start()

    def start_logger(self, **options):
        self.experiment = f"{self.id()} é&?"
        options = {"experiment_name": self.experiment, "flush_timeout": {"seconds": 120}, **options}
        return Subject(self, "mlflow", tracking_uri=self.server.url, **options)

    def runs(self):
        experiment = self.server.ask(API + "experiments/get-by-name", experiment_name=self.experiment)["experiment"]
        return self.server.ask(API + "runs/search", {"experiment_ids": [experiment["experiment_id"]]}).get("runs", [])

    def only_run(self):
        (run,) = self.runs()
        data = {kind: {entry["key"]: entry["value"] for entry in entries} for kind, entries in run["data"].items()}
        return {**run["info"], **data}

    def curve(self, key="loss"):
        query = {"run_id": self.only_run()["run_id"], "metric_key": key, "max_results": 25000}
        history = self.server.ask(API + "metrics/get-history", **query)
        return sorted((point["step"], point["value"]) for point in history.get("metrics", []))

    def test_a_run_has_its_name_tags_params_metrics_and_status(self):
        logger = self.start_logger(run_name="first", prefix="a", tags={"team (x)": "v" * 9000, "mlflow.runName": "no"})
        many = {f"p{i}": i for i in range(250)}
        logger.call("log_hyperparams", {"net": {"lr": 1e-5, "bias": True}, "long": "é" * 7000, "blank": "", **many})
        logger.log_steps(range(2500))
        logger.call("log_metrics", {"odd": "nan", "huge": "-inf", "zero": 0})
        logger.call("finalize", "failed")

        run = self.only_run()
        self.assertEqual((run["run_id"], run["run_name"], run["status"]), (logger.call("run_id"), "first", "FAILED"))
        self.assertGreaterEqual(run["end_time"], run["start_time"])
        self.assertEqual(run["tags"]["team x"], "v" * 8000)
        expected = {"net/lr": "1e-05", "net/bias": "True", "long": "é" * 6000, "blank": ""}
        self.assertEqual(run["params"], expected | {key: str(value) for key, value in many.items()})
        self.assertEqual(run["metrics"], {"a-loss": 2499, "a-odd": "NaN", "a-huge": -sys.float_info.max, "a-zero": 0})
        self.assertEqual(self.curve("a-loss"), [(step, step) for step in range(2500)])
        self.assertEqual(logger.said(), "")

    def test_params_are_spelt_as_python_spells_them(self):
        numbers = struct.unpack("100d", random.Random(0).randbytes(800))
        values = [None, False, -3, "it's", [], {}, [1, [2.0, None], {"a": True}], [[{"a": 1}]], -0.0]
        values += [["it's", '"', "'\"", "\\", "\n\r\t\x01\x7f", "é🔥"], [n for n in numbers if abs(n) < float("inf")]]
        values += [factor * 10.0**power for power in range(-7, 19) for factor in (1, 1.5)]
        params = {f"p{i}": value for i, value in enumerate(values)}
        logger = self.start_logger()
        logger.call("log_hyperparams", params | {"layers": [{"width": 8}, {"gates": [{"open": True}]}]})
        logger.call("finalize", "success")
        expected = {key: str(value) for key, value in params.items()}
        self.assertEqual(self.only_run()["params"], expected | {"layers/0/width": "8", "layers/1/gates/0/open": "True"})

    def test_a_workspace_is_refused_by_a_server_that_has_none(self):
        with unittest.mock.patch.dict(os.environ, MLFLOW_WORKSPACE="team"):
            logger = self.start_logger()
        logger.log_steps([0])
        logger.call("finalize", "success")
        self.assertRegex(logger.said(), 'not yet sent .* MLFLOW_WORKSPACE is "team", but the server has no workspaces')

    def test_the_server_takes_the_name_of_any_key(self):
        characters = "".join(chr(code) for code in range(0x10000) if not 0xD800 <= code < 0xE000)
        keys = [characters[start : start + 50] for start in range(0, len(characters), 50)]
        keys += ["gpu_id: 0/memory.used (MB)", "", "../a", "/b//./c/", "x" * 300, "🔥"]
        logger = self.start_logger()
        logger.call("log_metrics", dict.fromkeys(keys, 1))
        logger.call("finalize", "success")
        self.assertEqual(logger.said(), "")
        metrics = self.only_run()["metrics"]
        self.assertEqual(len(metrics), len(keys))
        self.assertIn("gpu_id 0/memory.used MB", metrics)

    def test_a_resume_goes_on_in_the_same_run_and_sends_nothing_twice(self):
        first = self.start_logger()
        first.call("log_hyperparams", {"lr": 0.1})
        first.call("log_metrics", {"odd": "nan", "huge": "inf"})
        first.log_steps(range(5))
        state = first.call("state_dict")
        first.log_steps(range(5, 8))
        first.call("finalize", "interrupted")
        self.assertEqual(self.only_run()["status"], "KILLED")

        resumed = self.start_logger()
        resumed.call("load_state_dict", state)
        resumed.call("log_hyperparams", {"lr": 0.2, "depth": 2})
        eventually(lambda: self.only_run()["status"] == "RUNNING")
        resumed.log_steps(range(5, 10))
        resumed.call("finalize", "success")
        self.assertEqual(self.curve(), [(step, step) for step in range(10)])
        self.assertEqual((len(self.curve("odd")), len(self.curve("huge"))), (1, 1))
        self.assertEqual(self.only_run()["params"], {"lr": "0.1", "depth": "2"})
        self.assertIn('the param "lr" is now "0.2"', resumed.said())
        self.assertNotIn("refused", resumed.said())

    def test_run_id_chooses_an_existing_run(self):
        first = self.start_logger()
        first.log_steps([0])
        first.call("finalize", "success")
        for run_id in (first.call("run_id"), "0" * 32):
            logger = self.start_logger(run_id=run_id)
            logger.log_steps([1])
            logger.call("finalize", "success")
        self.assertEqual(self.curve(), [(0, 0), (1, 1)])
        self.assertRegex(logger.said(), "not yet sent .* 1 metric values .* not found")

    def test_nothing_is_lost_while_the_server_is_down(self):
        killed = self.start_logger(run_name="killed")
        logger = self.start_logger()
        logger.log_steps(range(10))
        eventually(lambda: self.runs() and len(self.curve()) == 10)
        logger.log_steps(range(10, 20))
        self.server.stop()
        try:
            logger.log_steps(range(20, 30))
            eventually(lambda: "can't log to" in logger.said())
            killed.log_steps(range(3))
            state = killed.call("state_dict")
            killed.kill()
        finally:
            self.server.start()
        logger.log_steps(range(30, 40))
        logger.call("finalize", "success")
        self.assertEqual(self.curve(), [(step, step) for step in range(40)])
        self.assertEqual(self.only_run()["status"], "FINISHED")
        self.assertIn("answers again", logger.said())

        # This run never reached the server before it was killed.
        self.server.ask(API + "runs/delete", {"run_id": logger.call("run_id")})
        resumed = self.start_logger(run_name="killed")
        resumed.call("load_state_dict", state)
        resumed.log_steps([3])
        resumed.call("finalize", "success")
        self.assertEqual(self.curve(), [(step, step) for step in range(4)])


class Workspaces(unittest.TestCase):
    def test_a_run_goes_into_the_workspace_of_the_environment(self):
        command = "mlflow server --backend-store-uri sqlite:///runs.db --workers 1 --enable-workspaces".split()
        server = Server(command, self.enterContext(tempfile.TemporaryDirectory()), "health")
        self.addCleanup(server.stop)
        server.start()
        server.ask("api/3.0/mlflow/workspaces", {"name": "team"})

        def run_in(workspace):
            with unittest.mock.patch.dict(os.environ, MLFLOW_WORKSPACE=workspace):
                logger = Subject(self, "mlflow", tracking_uri=server.url, flush_timeout={"seconds": 120})
            logger.log_steps([0])
            logger.call("finalize", "success")
            return logger

        self.assertEqual(run_in(" team ").said(), "")
        self.assertRegex(run_in("other").said(), "not yet sent .* 'other' not found")
        with contextlib.closing(sqlite3.connect(server.folder / "runs.db")) as database:
            found = database.execute("SELECT workspace, status FROM runs JOIN experiments USING (experiment_id)")
            self.assertEqual(found.fetchall(), [("team", "FINISHED")])
