"""The memory through which the ranks of one machine exchange gradients."""

import os
import subprocess
import time
import unittest
from pathlib import Path

from support import BIN, InScratchFolder

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
FIT = [BIN / "digits", "fit", "--trainer.devices=2", "--trainer.max_epochs=1", "--trainer.callbacks.save_last=true"]


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class SharedMemory(InScratchFolder):
    def test_has_no_name_and_waiting_ranks_sleep(self):
        command = [BIN / "failure_subject", "wait", "1"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            try:
                pids = [int(job.stdout.readline().split()[2]) for _ in range(3)]
                for pid in pids:
                    self.assertRegex(Path(f"/proc/{pid}/maps").read_text(), r"/dev/shm/#\d+ \(deleted\)")
                before = sum(map(processor_seconds, pids))
                time.sleep(1)
                self.assertLess(sum(map(processor_seconds, pids)) - before, 0.5)
            finally:
                job.kill()
                job.stdout.read()

    def test_too_little_means_gloo_and_the_same_bits_on_two_ranks(self):
        with_little = [*PRIVATE_MOUNTS, "sh", "-c", 'mount -t tmpfs -o size=64k little /dev/shm && exec "$@"', "sh"]
        if subprocess.run([*with_little, "true"], capture_output=True).returncode != 0:
            self.skipTest("This user can't mount a file system.")
        self.assertNotIn("Gloo", self.run_program(*FIT).stderr)
        self.assertRegex(self.run_program(*with_little, *FIT).stderr, "by Gloo.*/dev/shm has no 1 MiB.*No space left")
        self.run_program(BIN / "fulgur", "diff", *self.folder.glob("fulgur_logs/*/checkpoints/last.ckpt"))


if __name__ == "__main__":
    unittest.main()
