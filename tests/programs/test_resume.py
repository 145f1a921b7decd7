import errno
import itertools
import json
import os
import random
import re
import signal
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from support import BIN, ROOT, InScratchFolder

PIECES = 3 * (1 + 5 + 2 + 1)  # Each epoch has a start, five batches, two validations and an end.


def environment(settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    return inherited | {name: str(value) for name, value in settings.items()}


class Disturbed(InScratchFolder):
    DEVICES = 1

    def setUp(self):
        super().setUp()
        self.calls = self.start("straight").stdout.split()[1:]
        self.straight = self.result("straight")

    def start(self, name, status=0, **settings):
        (self.folder / name).mkdir(exist_ok=True)
        settings = {"DEVICES": self.DEVICES} | settings
        done = subprocess.run(
            [BIN / "resume_subject"], cwd=self.folder / name, env=environment(settings), capture_output=True, text=True
        )
        self.assertEqual(done.returncode, status, f"{name}: {done.stderr}")
        return done

    def result(self, name):
        """The bits of the final state, every logged row, and the files that are left."""
        run = self.folder / name
        newest = max(run.glob("fulgur_logs/*"))
        files = sorted(path.name for path in (newest / "checkpoints").iterdir())
        return (run / "outcome.pt").read_bytes(), (newest / "metrics.csv").read_text(), files

    def finish(self, name, **settings):
        said = self.start(name, **settings).stderr
        self.assertEqual(self.result(name), self.straight, f"{name}: {said}")
        return said

    def for_each(self, cases, check):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, cases))


class Resume(Disturbed):
    def test_from_every_safe_point(self):
        def check(piece):
            stop = [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP][piece % 4]
            self.start(f"piece{piece}", 128 + stop, SIGNAL=int(stop), AT=piece, BACKGROUND=piece % 2)
            said = self.finish(f"piece{piece}")
            self.assertRegex(said, r"\Afulgur: resuming from [^\n]*\n\Z")

        self.for_each(range(1, PIECES + 1), check)
        self.start("no_such_piece", SIGNAL=int(signal.SIGTERM), AT=PIECES + 1)

    def test_a_finished_run_stays_as_it_is(self):
        self.finish("straight")

    def test_files_are_safe_before_older_ones_go(self):
        one_file = ["open", "write", "fsync", "open", "rename", "fsync"]
        self.assertEqual([call for call, _ in itertools.groupby(self.calls)], ["fsync", *one_file, *one_file, "remove"])

    def test_each_call_of_a_save_may_fail(self):
        def check(number):
            call, name = self.calls[number - 1], f"fail{number}"
            code = errno.EROFS if call == "open" else errno.ENOSPC
            said = self.start(name, 0 if call == "remove" else 1, FAIL=number, ERRNO=code).stderr
            self.assertIn(os.strerror(code), said)
            kept = list((self.folder / name).glob("fulgur_logs/*/checkpoints/*"))
            self.assertGreaterEqual(len(kept), 3)
            self.assertEqual({file.suffix for file in kept}, {".ckpt"})
            if call != "remove":
                self.assertNotIn("warning", self.finish(name))

        self.for_each(range(1, len(self.calls) + 1), check)

    def test_the_process_may_die_at_each_call_of_a_save(self):
        def check(number):
            self.start(f"kill{number}", -signal.SIGKILL, KILL=number)
            self.assertNotIn("warning", self.finish(f"kill{number}"))

        self.for_each(range(1, len(self.calls) + 1), check)

    def test_sigkill_at_random_times(self):
        def check(seed):
            delays, run = random.Random(seed), self.folder / f"random{seed}"
            run.mkdir()
            settings = environment({"PAUSE": 4, "BACKGROUND": seed % 2})
            for _ in range(3):
                with subprocess.Popen(
                    [BIN / "resume_subject"], cwd=run, env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                ) as process:
                    process.stdout.readline()
                    time.sleep(delays.uniform(0, 0.1))
                    process.kill()
            self.finish(run.name)

        self.for_each(range(6), check)

    def test_a_second_sigint_ends_it_at_once(self):
        self.start("twice", -signal.SIGINT, SIGNAL=int(signal.SIGINT), AT=2, TWICE=1)
        self.assertEqual(list((self.folder / "twice").rglob("*.ckpt")), [])

    def test_under_slurm_sigusr1_requeues_after_saving(self):
        scontrol = self.folder / "scontrol"
        scontrol.write_text('#!/bin/sh\necho "$@" fulgur_logs/*/checkpoints/* > requeued\n')
        scontrol.chmod(0o755)
        slurm = {"PATH": self.folder, "SLURM_JOB_ID": 45, "SLURM_ARRAY_JOB_ID": 42, "SLURM_ARRAY_TASK_ID": 3, "AT": 2}
        self.start("term", 143, SIGNAL=int(signal.SIGTERM), **slurm)
        self.assertFalse((self.folder / "term/requeued").exists())
        self.start("usr1", 128 + signal.SIGUSR1, SIGNAL=int(signal.SIGUSR1), **slurm)
        asked = (self.folder / "usr1/requeued").read_text()
        self.assertEqual(asked, "requeue 42_3 fulgur_logs/version_0/checkpoints/last.ckpt\n")

    def sums(self, file):
        tensors = json.loads(self.run_program(BIN / "fulgur", "inspect", "--json", file).stdout)["tensors"]
        return {path: tensor["sum"] for path, tensor in tensors.items()}

    def test_the_checkpoint_of_each_format_resumes(self):
        """They were saved on one machine and may resume on another, so the sums agree only up to rounding."""
        expected = self.sums("straight/outcome.pt")
        fixtures = sorted((ROOT / "tests/programs/checkpoints").glob("format_*.ckpt"))
        self.assertTrue(fixtures)
        for fixture in fixtures:
            said = self.start(fixture.stem, FROM=fixture).stderr
            self.assertNotIn("won't repeat", said)
            actual = self.sums(f"{fixture.stem}/outcome.pt")
            self.assertEqual(actual.keys(), expected.keys())
            for path, value in expected.items():
                self.assertAlmostEqual(actual[path], value, delta=1e-4, msg=path)
            rows = self.result(fixture.stem)[1].splitlines()
            self.assertAlmostEqual(float(rows[-1].split(",")[1]), float(self.straight[1].split()[-1].split(",")[1]), 4)


class OnTwoRanks(Disturbed):
    DEVICES = 2
    STOPS = range(1, 11)

    def test_a_signal_to_one_rank_stops_all_at_a_point_that_resumes_exactly(self):
        for piece in self.STOPS:
            said = self.start(f"piece{piece}", 143, SIGNAL=15, AT=piece, ON=piece % self.DEVICES).stderr
            self.assertEqual(len(set(re.findall(r"SIGTERM stopped training at step \d+", said))), 1, said)
            self.assertEqual(said.count("SIGTERM stopped training"), self.DEVICES, said)
            self.assertRegex(self.finish(f"piece{piece}"), r"\Afulgur: resuming from [^\n]*\n\Z")

    def test_after_a_rank_was_killed(self):
        self.start("killed", 1, SIGNAL=9, AT=14, ON=1)
        self.finish("killed")

    def test_on_another_number_of_ranks(self):
        self.start("other", 143, SIGNAL=15, AT=12)
        self.assertIn("no longer exact", self.start("other", DEVICES=self.DEVICES - 1).stderr)


class AsVirtualRanks(Disturbed):
    RANKS = 4
    PROCESSES = (2, 4)

    def start(self, name, status=0, **settings):
        return super().start(name, status, VIRTUAL=self.RANKS, **settings)

    def finish(self, name, **settings):
        self.assertNotIn("warning", super().finish(name, **settings))
        runs = [f"{run}/fulgur_logs/version_0" for run in ("straight", name)]
        self.assertIn("identical to step 8", self.run_program(BIN / "fulgur", "diff", *runs).stdout)

    def test_any_number_of_processes_gives_the_same_bits(self):
        for processes in self.PROCESSES:
            self.finish(f"on{processes}", DEVICES=processes)

    def test_a_run_resumes_on_another_number_of_processes(self):
        fewer, more = self.PROCESSES
        for piece, before, after in [(11, more, 1), (13, more, fewer), (2, 1, fewer)]:
            self.start(f"piece{piece}", 143, SIGNAL=15, AT=piece, DEVICES=before)
            self.finish(f"piece{piece}", DEVICES=after)


class AsVirtualRanksThatAreNoPowerOfTwo(AsVirtualRanks):
    RANKS = 6
    PROCESSES = (2, 3)


class OnThreeRanks(OnTwoRanks):
    DEVICES = 3
    STOPS = (4, 12, 17)


if __name__ == "__main__":
    unittest.main()
