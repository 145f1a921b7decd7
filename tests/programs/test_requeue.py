"""A requeue waits for the program's own clean-up."""

import signal
import unittest

from support import BIN, InScratchFolder


class Requeue(InScratchFolder):
    def seen_by_scontrol(self, ranks, ending, status):
        self.run_program("env", *self.pretend_slurm(), BIN / "requeue_subject", str(ranks), ending, status=status)
        return (self.folder / "requeued").read_text()

    def test_comes_after_main(self):
        self.assertEqual(self.seen_by_scontrol(1, "catch", 128 + signal.SIGUSR1), "requeue 45\nwhole")

    def test_comes_after_static_objects(self):
        self.assertEqual(self.seen_by_scontrol(1, "static", 128 + signal.SIGUSR1), "requeue 45\nwhole")

    def test_waits_for_the_slowest_rank(self):
        self.assertEqual(self.seen_by_scontrol(2, "catch", 128 + signal.SIGUSR1), "requeue 45\nwhole")

    def test_happens_whatever_the_status(self):
        self.assertRegex(self.seen_by_scontrol(2, "fail", 1), r"^requeue 45\n(whole)?$")

    def test_happens_if_nothing_catches_the_exception(self):
        self.assertEqual(self.seen_by_scontrol(1, "uncaught", -signal.SIGABRT), "requeue 45\n")


if __name__ == "__main__":
    unittest.main()
