"""The digits example on CUDA devices, real or simulated."""

import csv
import os
import subprocess
import unittest

from support import BIN, InScratchFolder, free_port


def has_gpus(count):
    command = [BIN / "digits", "fit", "--trainer.fast_dev_run=true", "--trainer.accelerator=cuda"]
    tried = subprocess.run([*command, f"--trainer.devices=[{count - 1}]"], capture_output=True, text=True)
    return "no cuda device" not in tried.stderr


@unittest.skipUnless(has_gpus(1), "There is no CUDA device.")
class InMixedPrecision(InScratchFolder):
    def test_learns_logs_the_memory_of_each_gpu_and_resumes_to_the_same_bits(self):
        gpus = 2 if has_gpus(2) else 1

        def run(call, name, *flags):
            on_gpus = ["--trainer.accelerator=cuda", f"--trainer.devices={gpus}", "--trainer.deterministic=true"]
            mixed = ["--trainer.precision=16-mixed", "--trainer.log_gpu_memory=all", "--trainer.audit=true"]
            self.run_program(BIN / "digits", call, f"--trainer.default_root_dir={name}", *on_gpus, *mixed, *flags)
            return self.folder / name / "fulgur_logs/version_0"

        straight = run("fit", "straight", "--trainer.max_epochs=8")
        with (straight / "metrics.csv").open(newline="") as file:
            latest = {key: float(value) for row in csv.DictReader(file) for key, value in row.items() if value}
        self.assertGreater(latest["val_acc"], 0.9)
        for gpu in range(gpus):
            self.assertGreater(latest[f"gpu_id: {gpu}/memory.used (MB)"], 0)

        run("fit", "resumed", "--trainer.max_epochs=3")
        resumed = run("fit", "resumed", "--trainer.max_epochs=8", "--ckpt_path=last")
        self.assertIn("identical", self.run_program(BIN / "fulgur", "diff", straight, resumed).stdout)


@unittest.skipUnless(has_gpus(1), "There is no CUDA device.")
class TwoRanksOnOneGpu(InScratchFolder):
    """NCCL refuses two ranks on one GPU of one host, so each plays a node, and NCCL_HOSTID makes it believe that."""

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
