"""srun, sbatch and the example's script, under a real SLURM."""

import os
import pty
import select
import shlex
import subprocess

from hosts import wait_until
from scenarios import PROGRAM, OnTwoHosts, Scenarios, outcome
from slurm import Slurm
from support import BIN, ROOT

EXAMPLE = ROOT / "examples/slurm/train.sbatch"


class UnderSlurm(Scenarios, OnTwoHosts):
    def setUp(self):
        super().setUp()
        self.slurm = Slurm(self.cluster)
        self.folder = self.cluster.shared

    def commands(self, program, folder, settings):
        return [self.slurm.command("srun", "--nodes=2", "--wait=10", program, folder=folder, **settings)]

    def script(self, *lines):
        path = self.cluster.folder / f"script{next(self.numbers)}"
        path.write_text("\n".join(["#!/bin/bash", *lines, ""]))
        path.chmod(0o755)
        return path

    def output(self):
        return "".join(file.read_text() for file in self.folder.glob("slurm-*.out"))

    def expect_completed(self, job, restarts=0):
        end = self.slurm.await_end(job, 240)
        self.assertEqual((end["JobState"], end["Restarts"]), ("COMPLETED", str(restarts)), self.output())

    def test_the_example_trains_digits(self):
        self.expect_completed(
            self.slurm.submit(EXAMPLE, BIN / "digits", "fit", "--trainer.max_epochs=2", folder=self.folder)
        )
        self.assertEqual([file.name[:7] for file in self.folder.glob("fulgur_logs/*/checkpoints/*")], ["epoch=1"])
        self.assertNotIn("warning", self.output())

    def test_the_time_limit_requeues_the_example_and_the_log_is_that_of_a_straight_run(self):
        # SLURM's least limit is a minute, and it looks at the clock twice in one.
        program = self.script('[ -n "$SLURM_RESTART_COUNT" ] || export PAUSE=3000', f"exec {BIN / PROGRAM}")
        job = self.slurm.submit("--time=1", "--signal=USR1@20", EXAMPLE, program, folder=self.folder)
        self.expect_completed(job, restarts=1)
        self.assertRegex(self.output(), "(?s)SIGUSR1 stopped training.*resuming from")
        self.assertEqual(outcome(self.folder), outcome(self.on_one_host()))

    def test_a_batch_script_without_srun_is_told_what_it_lacks(self):
        self.expect_completed(self.slurm.submit("--ntasks=2", self.script(str(BIN / PROGRAM)), folder=self.folder))
        self.assertRegex(self.output(), "without srun, so a signal .* won't reach it.* none of the job's 2 tasks")

    def test_a_batch_script_may_exec_the_program(self):
        script = self.script('[ -n "$SLURM_RESTART_COUNT" ] || export PAUSE=3000', f"exec {BIN / PROGRAM}")
        options = ["--time=1", "--signal=B:USR1@20", "--requeue", "--open-mode=append"]
        self.expect_completed(self.slurm.submit(*options, script, folder=self.folder, DEVICES=2), restarts=1)
        self.assertNotIn("without srun", self.output())
        self.assertEqual(outcome(self.folder), outcome(self.on_one_host()))

    def test_tasks_of_an_array_share_a_folder_and_each_resumes_its_own(self):
        stop = '[ -n "$SLURM_RESTART_COUNT" ] || export SIGNAL=10 AT=$((7 * SLURM_ARRAY_TASK_ID))'
        script = self.script(stop, f"PAUSE=100 srun {BIN / PROGRAM}")
        job = self.slurm.submit("--array=1-3", "--requeue", "--open-mode=append", script, folder=self.folder)
        for task in (1, 2, 3):
            self.expect_completed(f"{job}_{task}", restarts=1)
        self.assertEqual(self.output().count("resuming from"), 3)
        logs = [file.read_text() for file in self.folder.glob("fulgur_logs/*/metrics.csv")]
        self.assertEqual(logs, [outcome(self.on_one_host(DEVICES=1))[1]] * 3)

    def in_terminal(self, *words, typed=""):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = self.slurm.command("srun", "--nodes=2", "--ntasks=2", "--pty", *words, folder=self.folder)
        srun = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
        self.cluster.children.append(srun)
        screen = bytearray()

        def shows(text=None):
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            return text in screen if text else srun.poll() is not None

        if typed:
            wait_until(lambda: shows(b"# "), 60, screen.decode)
            os.write(ours, f"{typed}; exit\n".encode())
        wait_until(shows, 120, screen.decode)
        self.assertEqual(srun.returncode, 0, screen.decode())
        return screen.decode()

    def test_a_program_that_is_typed_into_the_shell_of_a_task_runs_alone(self):
        screen = self.in_terminal("bash", "--norc", typed=shlex.quote(str(BIN / PROGRAM)))
        self.assertIn("this shell is one of 2 SLURM tasks", screen)
        self.assertEqual(outcome(self.folder), outcome(self.on_one_host(DEVICES=1)))

    def test_srun_from_that_shell_starts_ranks(self):
        self.in_terminal("bash", "--norc", typed=shlex.join(["srun", "--overlap", str(BIN / PROGRAM)]))
        self.assertEqual(outcome(self.folder), outcome(self.on_one_host()))

    def test_a_program_that_is_itself_the_task_with_the_terminal_is_a_rank(self):
        self.in_terminal(BIN / PROGRAM)
        self.assertEqual(outcome(self.folder), outcome(self.on_one_host()))
