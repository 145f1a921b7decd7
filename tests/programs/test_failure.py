"""However one rank fails, all end, the job's status says so, and the first cause is named."""

import itertools
import os
import re
import signal
import subprocess
import unittest
from pathlib import Path

from support import BIN, InScratchFolder, free_port


def listening_addresses(pid):
    sockets = {link.resolve().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def gloo_threads_block_sigpipe(pid):
    threads = [task for task in Path(f"/proc/{pid}/task").iterdir() if "gloo" in (task / "comm").read_text()]
    masks = [int(re.search(r"SigBlk:\s*(\w+)", (task / "status").read_text())[1], 16) for task in threads]
    return {bool(mask >> (signal.SIGPIPE - 1) & 1) for mask in masks}


class Failure(InScratchFolder):
    def fail_by(self, how, rank):
        """Every rank holds the pipes open, so this returns only when none is left."""
        done = subprocess.run(
            [BIN / "failure_subject", how, str(rank)], cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        self.assertNotEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("simulated GPU:", done.stderr)
        causes = re.findall(r"fulgur: ending the job, because (.*)", done.stderr)
        self.assertTrue(causes, done.stderr)
        return done, causes[0]

    def test_a_sound_job_succeeds_and_only_rank_zero_speaks_and_writes(self):
        done = self.run_program(BIN / "failure_subject", "none", "0")
        self.assertEqual(done.stderr, "")
        self.assertEqual(done.stdout.count("Epoch 0"), 1)
        self.assertEqual([path.name for path in self.folder.glob("fulgur_logs/*")], ["version_0"])

    def test_a_rank_throws(self):
        for rank in (0, 2):
            done, cause = self.fail_by("throw", rank)
            self.assertEqual(cause, f"rank {rank} failed: the simulator broke")
            self.assertEqual(done.stdout.count("unwound"), 3)

    def test_a_rank_throws_while_the_others_wait_in_a_batch_norm(self):
        done, cause = self.fail_by("throw_with_norms", 1)
        self.assertEqual(cause, "rank 1 failed: the simulator broke")
        self.assertEqual(done.stderr.count("caught: "), 3, done.stderr)

    def test_rank_zero_saves_when_another_throws(self):
        done, _ = self.fail_by("throw_and_save", 2)
        self.assertIn("OnExceptionCheckpoint: saved step 2", done.stderr)
        self.assertTrue((self.folder / "on_exception.ckpt").exists())

    def test_a_rank_is_killed(self):
        done, cause = self.fail_by("kill", 1)
        self.assertRegex(cause, "rank 1 was killed by signal 9")
        self.assertEqual(done.stderr.count("caught: "), 2, done.stderr)
        self.assertEqual(self.fail_by("kill", 0)[1], "rank 0 is gone")

    def test_ranks_that_are_busy_are_ended(self):
        self.assertRegex(self.fail_by("throw_while_busy", 1)[1], "rank 1 failed")
        self.assertRegex(self.fail_by("kill_while_busy", 0)[1], "rank 0 is gone")

    def test_a_rank_hangs(self):
        self.assertRegex(self.fail_by("hang", 2)[1], "rank 2 doesn't answer.*timeout of 6 s")

    def test_a_rank_ends_early_or_badly(self):
        self.assertEqual(self.fail_by("absent", 1)[1], "rank 1 exited with status 0")
        self.assertEqual(self.fail_by("late", 2)[1], "rank 2 exited with status 7")
        self.assertRegex(self.fail_by("leave", 0)[1], "rank 0 is at the end of main, and rank 1 at barrier")

    def test_mistakes_are_explained_on_every_rank(self):
        for how, words in {
            "model": r'rank 0 has "layer.weight" as float32 \[1, 1\].* rank 1 has "layer.weight" as float32 \[2, 1\]',
            "reduce_fx": '"score" has another reduce_fx on rank 1',
            "unused": "parameters: spare. If that is intended, set find_unused_parameters",
        }.items():
            done, _ = self.fail_by(how, 1)
            self.assertEqual(len(re.findall(f"caught: .*{words}", done.stderr)), 3, done.stderr)

    def test_one_node_listens_on_loopback_only_and_survives_a_closed_socket(self):
        command = [BIN / "failure_subject", "wait", "1"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            try:
                for _ in range(3):
                    pid = int(job.stdout.readline().split()[2])
                    self.assertEqual(listening_addresses(pid), {"0100007F"})
                    self.assertEqual(gloo_threads_block_sigpipe(pid), {True})
            finally:
                job.kill()
                job.stdout.read()

    def test_no_rank_stays_because_it_was_stopped(self):
        for stopped, ending in itertools.product((0, 1), (signal.SIGTERM, signal.SIGKILL)):
            command = [BIN / "failure_subject", "slow", "1"]
            with subprocess.Popen(
                command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            ) as job:
                pids = dict(map(int, job.stdout.readline().split()[1:]) for _ in range(3))
                os.kill(pids[stopped], signal.SIGSTOP)
                # A scheduler signals every process, and a user the first.
                os.killpg(job.pid, ending) if ending == signal.SIGTERM else job.kill()
                # This raises unless the pipe closes, which it does only when the last rank has gone.
                job.communicate(timeout=60)

    def test_ranks_with_the_variables_of_srun_end_together(self):
        step = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_TASKS_PER_NODE": "3", "MASTER_PORT": str(free_port())}
        ranks = [
            subprocess.Popen(
                [BIN / "failure_subject", "kill", "2"],
                cwd=self.folder,
                env=os.environ | step | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank in range(3)
        ]
        said = [rank.communicate(timeout=120)[1] for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [1, 1, -9], said)
        for words in said[:2]:
            self.assertIn("rank 2 doesn't answer", words)


if __name__ == "__main__":
    unittest.main()
