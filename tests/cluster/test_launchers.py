"""Fulgur's own start, torchrun and Open MPI on two hosts."""

import shutil
import signal
import sys
import time

from hosts import ADDRESSES, wait_until
from scenarios import PROGRAM, SLOW, OnTwoHosts, Scenarios, outcome
from support import BIN


class OwnStart(Scenarios, OnTwoHosts):
    def commands(self, program, folder, settings):
        settings = {"MASTER_ADDR": "node1"} | settings
        return [
            host.command(program, folder=folder, NODE_RANK=node, **settings)
            for node, host in enumerate(self.cluster.hosts)
        ]

    def test_two_ranks_on_each_private_disk(self):
        settings = {"DEVICES": 2, "VIRTUAL": 4}
        stopped = self.start(self.cluster.private, SIGNAL=int(signal.SIGTERM), AT=14, ON=3, **settings)
        self.assertEqual(stopped.statuses(), [143, 143], stopped.said())
        self.assertIn("resuming from", self.train(self.cluster.private, **settings))
        self.assertEqual(outcome(self.cluster.first.disk), outcome(self.on_one_host(DEVICES=1, VIRTUAL=4)))

    def test_an_address_or_an_interface_may_be_named(self):
        self.train(self.cluster.shared, MASTER_ADDR="192.0.2.1")
        self.train(self.cluster.private, GLOO_SOCKET_IFNAME="eth0")

    def test_rank_zero_listens_only_where_the_others_reach_it(self):
        first = self.cluster.first
        first.run("ip", "link", "add", "other0", "type", "veth", "peer", "name", "other1")
        first.run("ip", "address", "add", "198.51.100.1/24", "dev", "other0")
        first.run("ip", "link", "set", "other0", "up")
        refused = self.start(self.cluster.shared)
        wait_until(lambda: "which are 192.0.2.1, 198.51.100.1" in refused.said(), 60, refused.said)
        self.cluster.second.kill_processes()
        job = self.start(self.cluster.shared, MASTER_ADDR="192.0.2.1", **SLOW)
        wait_until(lambda: len(self.cluster.second.run("ss", "-Hltn").splitlines()) > 1, 60, job.said)
        for host in self.cluster.hosts:
            listening = {line.split()[3].rpartition(":")[0] for line in host.run("ss", "-Hltn").splitlines()}
            self.assertEqual(listening, {ADDRESSES[host.name]})

    def test_one_path_holds_different_checkpoints(self):
        first, second = self.cluster.hosts
        self.start(self.cluster.private, SIGNAL=int(signal.SIGTERM), AT=5).statuses()
        shutil.copytree(first.disk, second.disk, dirs_exist_ok=True)
        self.start(self.cluster.private, SIGNAL=int(signal.SIGTERM), AT=14).statuses()
        self.assertRegex(self.train(self.cluster.private), 'rank 1 has another file at ".*last.ckpt" than rank 0')
        self.assertEqual(outcome(first.disk), outcome(self.on_one_host()))

    def test_by_default_a_dead_link_ends_all_ranks_within_a_minute(self):
        job = self.start(self.cluster.shared, DEVICES=2, **SLOW)
        job.await_training(4)
        self.cluster.second.set_link("down")
        job.await_end_of_ranks(60)
        self.assertEqual(job.statuses(5), [1, 1])
        self.assertRegex(job.said(), "because rank [23] at 192.0.2.2 has been out of reach for 30 s")
        self.assertIn("because rank 0 at 192.0.2.1 has been out of reach for 30 s", job.said())

    def test_the_first_node_may_be_the_one_that_dies(self):
        job = self.start(self.cluster.shared, NODE_TIMEOUT=4, **SLOW)
        job.await_training()
        self.cluster.first.power_off()
        self.assertEqual(job.statuses(25), [-signal.SIGKILL, 1])
        self.assertIn("because rank 0 at 192.0.2.1 has been out of reach for 4 s", job.said())

    def test_sigterm_does_not_wait_for_a_dead_link(self):
        job = self.start(self.cluster.shared, NODE_TIMEOUT=600, **SLOW)
        job.await_training()
        self.cluster.second.set_link("down")
        for launcher in job.launchers:
            launcher.terminate()
        self.assertEqual(job.statuses(25), [1, 1])
        self.assertIn("because rank 0 got SIGTERM while rank 1", job.said())
        self.assertIn("because rank 1 got SIGTERM while rank 0", job.said())

    def test_a_short_outage_does_no_harm(self):
        job = self.start(self.cluster.shared, PAUSE=100)
        job.await_training()
        self.cluster.second.set_link("down")
        time.sleep(8)
        self.cluster.second.set_link("up")
        self.assertEqual(job.statuses(), [0, 0], job.said())
        self.assertEqual(outcome(self.cluster.shared), outcome(self.on_one_host()))

    def test_a_rank_that_stands_still_is_not_out_of_reach(self):
        job = self.start(self.cluster.shared, NODE_TIMEOUT=4, PAUSE=100)
        job.await_training()
        self.assertTrue(self.cluster.second.send(signal.SIGSTOP, PROGRAM))
        time.sleep(12)
        self.cluster.second.send(signal.SIGCONT, PROGRAM)
        self.assertEqual(job.statuses(), [0, 0], job.said())

    def test_ranks_say_that_a_loopback_address_leads_nowhere(self):
        job = self.start(self.cluster.shared, MASTER_ADDR="127.0.1.1")
        wait_until(lambda: job.said().count("is waiting for") == 2, 60, job.said)
        self.assertIn("rank 0 is waiting for rank 1 to join at 127.0.1.1", job.said())
        self.assertRegex(job.said(), "rank 1 is waiting for rank 0 .* leads to no other node")

    def test_the_command_line_tests_what_only_the_first_node_has(self):
        def digits(*arguments):
            commands = self.commands(BIN / "digits", self.cluster.private, {})
            job = self.job([[*command, *arguments, "--trainer.num_nodes=2"] for command in commands])
            self.assertEqual(job.statuses(), [0, 0], job.said())
            return [line for line in job.said().splitlines() if "test_" in line]

        expected = digits("fit", "test", "--trainer.max_epochs=1", "--model.hidden=24")
        self.assertTrue(expected)
        file = next(self.cluster.first.disk.glob("**/*.ckpt")).relative_to(self.cluster.first.disk)
        for path in ("last", "best", str(file)):
            self.assertEqual(digits("test", "--ckpt_path", path), expected)


class Torchrun(Scenarios, OnTwoHosts):
    def commands(self, program, folder, settings):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2", "--master-addr=node1"]
        return [
            host.command(*torchrun, f"--node-rank={node}", program, folder=folder, **settings)
            for node, host in enumerate(self.cluster.hosts)
        ]


class OpenMpi(Scenarios, OnTwoHosts):
    # mpirun gives up on a lost node only if it notices before a rank does. These are the manual's settings.
    IMPATIENT = {}
    LOST = "lost communication with a remote daemon"
    KEEPALIVE = {"time": 5, "intvl": 5, "probes": 3}

    def commands(self, program, folder, settings):
        words = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "--host", "node1,node2"]
        words += ["--mca", "plm_rsh_agent", self.cluster.remote_shell()]
        for name, value in self.KEEPALIVE.items():
            words += ["--mca", f"oob_tcp_keepalive_{name}", value]
        for name, value in ({"MASTER_ADDR": "node1"} | settings).items():
            words += ["-x", f"{name}={value}"]
        return [self.cluster.first.command(*words, program, folder=folder)]
