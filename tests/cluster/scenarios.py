"""What a job on two hosts must do, whichever launcher has started it."""

import itertools
import shutil
import signal
import subprocess
import unittest

from hosts import Cluster, wait_until
from support import BIN

PROGRAM = "resume_subject"
# About a minute of training, which the tests cut short.
SLOW = {"PAUSE": 2000}


class Job:
    def __init__(self, cluster, commands, log):
        self.cluster, self.log = cluster, log
        log.touch()
        self.launchers = [cluster.spawn(command, log) for command in commands]

    def said(self):
        return self.log.read_text()

    def await_training(self, ranks=2):
        wait_until(lambda: self.said().count("training\n") >= ranks, 120, self.said)

    def await_end_of_ranks(self, seconds):
        wait_until(lambda: not any(host.processes(PROGRAM) for host in self.cluster.hosts), seconds, self.said)

    def statuses(self, seconds=240):
        wait_until(lambda: all(launcher.poll() is not None for launcher in self.launchers), seconds, self.said)
        return [launcher.returncode for launcher in self.launchers]


def outcome(folder):
    """The bits of the final state, and every logged row."""
    return (folder / "outcome.pt").read_bytes(), (folder / "fulgur_logs/version_0/metrics.csv").read_text()


class OnTwoHosts(unittest.TestCase):
    def setUp(self):
        self.cluster = Cluster()
        self.addCleanup(self.cluster.close)
        self.numbers = itertools.count()

    def commands(self, program, folder, settings):
        """The command lines that start a rank of `program` on each host."""
        raise NotImplementedError

    def job(self, commands):
        return Job(self.cluster, commands, self.cluster.folder / f"job{next(self.numbers)}.log")

    def start(self, folder, program=PROGRAM, **settings):
        return self.job(self.commands(BIN / program, folder, {"DEVICES": 1, "NODES": 2} | settings))

    def train(self, folder, program=PROGRAM, **settings):
        job = self.start(folder, program, **settings)
        self.assertEqual(set(job.statuses()), {0}, job.said())
        return job.said()

    def on_one_host(self, program=PROGRAM, **settings):
        """The folder of an undisturbed run whose ranks are all on one host."""
        folder = self.cluster.folder / f"straight{next(self.numbers)}"
        folder.mkdir()
        self.cluster.first.run(BIN / program, folder=folder, **({"DEVICES": 2} | settings))
        return folder

    def expect_same_checkpoint(self, one, other):
        done = subprocess.run([BIN / "fulgur", "diff", one, other], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


class Scenarios:
    IMPATIENT = {"NODE_TIMEOUT": 4}
    LOST = "ending the job, because rank 1 at 192.0.2.2 has been out of reach for 4 s"

    def test_training_has_the_bits_of_one_host(self):
        self.assertNotIn("warning", self.train(self.cluster.shared))
        self.assertEqual(outcome(self.cluster.shared), outcome(self.on_one_host()))

    def lose_second_host(self, lose):
        job = self.start(self.cluster.shared, **self.IMPATIENT, **SLOW)
        job.await_training()
        lose()
        job.await_end_of_ranks(45)
        self.assertIn(self.LOST, job.said())
        self.assertNotEqual(job.statuses(60)[0], 0)

    def test_a_dead_link_ends_the_job_on_both_hosts(self):
        self.lose_second_host(lambda: self.cluster.second.set_link("down"))

    def test_a_killed_node_ends_the_job(self):
        self.lose_second_host(self.cluster.second.power_off)

    def test_a_run_resumes_on_private_disks(self):
        first, second = self.cluster.hosts
        stopped = self.start(self.cluster.private, SIGNAL=int(signal.SIGTERM), AT=14, ON=1)
        self.assertNotIn(0, stopped.statuses(), stopped.said())
        self.assertIn("resuming from", self.train(self.cluster.private))
        self.assertEqual(outcome(first.disk), outcome(self.on_one_host()))
        self.assertEqual([*second.disk.iterdir(), *second.temporary.glob("fulgur*")], [])

    def test_sharded_training_on_a_shared_disk_and_on_private_ones(self):
        expected = self.on_one_host("sharded_subject") / "end.ckpt"
        self.train(self.cluster.shared, "sharded_subject")
        self.expect_same_checkpoint(self.cluster.shared / "end.ckpt", expected)
        disk = self.cluster.first.disk
        self.train(self.cluster.private, "sharded_subject", BACKGROUND=1)
        self.expect_same_checkpoint(disk / "end.ckpt", expected)
        shutil.rmtree(disk / "end.ckpt")
        self.assertIn("resuming from", self.train(self.cluster.private, "sharded_subject", FROM="within.ckpt"))
        self.expect_same_checkpoint(disk / "end.ckpt", expected)
        self.assertEqual(list(self.cluster.second.disk.iterdir()), [])
