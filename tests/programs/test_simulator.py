"""The simulated GPU catches each kind of planted bug, and lets the same program pass once that is fixed."""

import signal
import unittest

from support import BIN, InScratchFolder

SIMULATE = BIN / "on_simulated_gpu"
FAULT = 86
BUGS = {
    "host_read": "the host touched device memory",
    "cpu_and_gpu": "aten::add has mixed devices: other is on cpu",
    "two_gpus": "aten::add has mixed devices: other is on cuda:1",
    "unordered_read": "aten::sum reads memory that another stream writes",
    "unordered_write": "aten::zero_ writes memory that another stream reads",
    "early_free": "record_stream is missing",
    "early_read": "used a download before it had waited",
    "early_write": "changed pinned memory before it had waited",
    "unawaited_collective": "aten::sum reads memory that another stream writes",
    "unequal_calls": "NCCL calls differ",
    "overlapping_communicators": "two NCCL communicators are in use at once",
    "crossed_communicators": "two NCCL communicators in different orders",
    "lone_shutdown": "shut NCCL down alone",
    "no_shutdown": "neither shut down nor aborted",
    "shared_gpu": "two ranks of NCCL use the same GPU",
}


@unittest.skipUnless(SIMULATE.exists(), "The simulator needs a LibTorch without CUDA.")
class Simulator(InScratchFolder):
    def plant(self, bug, *options, status):
        self.run_program(SIMULATE, *options, BIN / "bug_subject", bug, "fixed")
        return self.run_program(SIMULATE, *options, BIN / "bug_subject", bug, status=status).stderr

    def test_catches_each_bug(self):
        for bug, words in BUGS.items():
            with self.subTest(bug):
                self.assertIn(words, self.plant(bug, status=FAULT))

    def test_waits_for_a_dead_collective_until_it_is_aborted(self):
        self.plant("dead_collective", status=-signal.SIGALRM)

    def test_has_cudas_rules_for_graphs(self):
        self.assertIn("not permitted when stream is capturing", self.plant("wait_in_graph", status=1))
        self.assertIn("a graph uses memory that has been freed", self.plant("freed_graph_input", status=FAULT))
        self.assertIn("the graph has not run", self.plant("unlaunched_graph", status=1))

    def test_runs_out_of_memory_at_the_given_size(self):
        self.assertIn("out of memory", self.plant("too_large", "--memory", "64", status=1))

    def test_counts_the_waits(self):
        said = self.run_program(SIMULATE, "--count-waits", BIN / "bug_subject", "host_read", "fixed").stderr
        self.assertEqual(said, "simulated GPU: the host waited 1 times\n  1\ta copy to the host\n")

    def test_explains_a_bad_command_line(self):
        for words, cause in [((), "name a command"), (("--as", "ipu"), "takes cuda"), (("--memory", "1G"), "whole")]:
            self.assertIn(cause, self.run_program(SIMULATE, *words, status=2).stderr)
        self.assertIn("can't run ./absent", self.run_program(SIMULATE, "./absent", status=127).stderr)


if __name__ == "__main__":
    unittest.main()
