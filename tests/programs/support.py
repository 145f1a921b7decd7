import contextlib
import gzip
import os
import socket
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BIN = Path(os.environ["FULGUR_BIN"])
ROOT = Path(__file__).resolve().parents[2]


def write_fashion_mnist(folder, count=64):
    """Files of the real form, whose images are as bright as their label says. The labels are gzipped."""
    labels = bytes(index % 10 for index in range(count))
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, count, 28, 28) + b"".join(bytes([25 * label]) * 784 for label in labels)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2I", 0x801, count) + labels))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class InScratchFolder(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def run_program(self, *command, status=0, timeout=300):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=timeout)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    @contextlib.contextmanager
    def start_program(self, *command, until):
        """Give the process once the file `until` exists, and kill it at the end."""
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                while not until.exists() and process.poll() is None:
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()

    def pretend_slurm(self):
        """Settings for a job whose scontrol notes its arguments, and what the file `restart` holds by then."""
        scontrol = self.folder / "scontrol"
        scontrol.write_text('#!/bin/sh\necho "$@" >> requeued\ncat restart >> requeued\nexit 0\n')
        scontrol.chmod(0o755)
        return [f"PATH={self.folder}:{os.environ['PATH']}", "SLURM_JOB_ID=45"]
