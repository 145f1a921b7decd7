"""NCCL refuses two ranks on one GPU of one host, so each rank plays a node, and NCCL_HOSTID makes it believe that."""

import os
import subprocess
import unittest

from support import BIN, InScratchFolder, free_port


class TwoRanksOnOneGpu(InScratchFolder):
    def setUp(self):
        super().setUp()
        tried = subprocess.run(self.command("probe", "--trainer.fast_dev_run=true"), capture_output=True, text=True)
        if "no cuda device" in tried.stderr:
            self.skipTest("There is no CUDA device.")

    def command(self, name, *flags):
        on_gpu = ["--trainer.accelerator=cuda", "--trainer.devices=1", "--trainer.deterministic=true"]
        brief = ["--trainer.max_epochs=2", "--trainer.audit=true", "--trainer.rank_timeout=00:00:02:00"]
        return [BIN / "digits", "fit", f"--trainer.default_root_dir={self.folder / name}", *on_gpu, *brief, *flags]

    def fit_on_two(self, name, *flags):
        job = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "NCCL_DEBUG": "VERSION"}
        ranks = [
            subprocess.Popen(
                self.command(name, "--trainer.num_nodes=2", *flags),
                env=job | {"NODE_RANK": node, "NCCL_HOSTID": node, "NCCL_IB_DISABLE": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for node in "01"
        ]
        said = "".join(rank.communicate()[0] for rank in ranks)
        self.assertEqual([rank.returncode for rank in ranks], [0, 0], said)
        self.assertIn("NCCL version", said)
        return self.folder / name / "fulgur_logs/version_0"

    def test_resume_to_the_same_bits(self):
        straight = self.fit_on_two("straight")
        self.fit_on_two("resumed", "--trainer.max_epochs=1")
        self.run_program(BIN / "fulgur", "diff", straight, self.fit_on_two("resumed", "--ckpt_path=last"))

    def test_carry_virtual_ranks_as_one_does(self):
        self.run_program(*self.command("one", "--trainer.virtual_ranks=4"))
        two = self.fit_on_two("two", "--trainer.virtual_ranks=4")
        self.run_program(BIN / "fulgur", "diff", self.folder / "one/fulgur_logs/version_0", two)


if __name__ == "__main__":
    unittest.main()
