"""Sharded runs as processes: their checkpoints, and their mistakes."""

import json
import os
import random
import shutil
import subprocess
import time
import unittest

from support import BIN, InScratchFolder, free_port

SAVED = "fulgur_logs/version_0/checkpoints"


class Sharding(InScratchFolder):
    def launch(self, name, **settings):
        (self.folder / name).mkdir(exist_ok=True)
        environment = os.environ | {key: str(value) for key, value in settings.items()}
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([BIN / "sharded_subject"], cwd=self.folder / name, env=environment, **pipes)

    def train(self, name, status=0, **settings):
        with self.launch(name, **settings) as job:
            said = job.communicate(timeout=240)[1]
        self.assertEqual(job.returncode, status, said)
        return said

    def expect_same(self, one, other):
        self.run_program(BIN / "fulgur", "diff", self.folder / one, self.folder / other)

    def sums(self, file):
        tensors = json.loads(self.run_program(BIN / "fulgur", "inspect", "--json", file).stdout)["tensors"]
        return {path: tensor["sum"] for path, tensor in tensors.items() if path.startswith("state_dict/")}

    def expect_close(self, one, other):
        expected, actual = self.sums(one), self.sums(other)
        self.assertEqual(actual.keys(), expected.keys())
        for path, value in expected.items():
            self.assertAlmostEqual(actual[path], value, delta=1e-2, msg=path)

    def test_two_ranks_resume_exactly_and_with_ddp(self):
        self.train("fsdp", BACKGROUND=1)
        self.train("ddp", STRATEGY="ddp")
        self.expect_close("fsdp/end.ckpt", "ddp/end.ckpt")
        self.assertEqual(
            sorted(os.listdir(self.folder / "fsdp" / SAVED)), sorted(os.listdir(self.folder / "ddp" / SAVED))
        )
        names = sorted(os.listdir(self.folder / "fsdp/end.ckpt"))
        self.assertEqual(names, [".metadata", "__0_0.distcp", "__1_0.distcp", "meta.pt"])
        for saved, resuming in [("fsdp", "fsdp"), ("fsdp", "ddp"), ("ddp", "fsdp")]:
            self.train(saved + resuming, STRATEGY=resuming, FROM=self.folder / saved / "within.ckpt")
            self.expect_close(f"{saved}{resuming}/end.ckpt", "ddp/end.ckpt")
        self.expect_same("fsdpfsdp/end.ckpt", "fsdp/end.ckpt")
        # Each kind takes the other's names.
        self.train("fsdp", STRATEGY="ddp", FROM="end.ckpt")
        self.train("ddp", FROM="end.ckpt")
        self.expect_close("fsdp/end.ckpt", "ddp/end.ckpt")

    def test_three_ranks_resume_exactly_and_on_other_numbers(self):
        self.train("three", DEVICES=3)
        self.train("again", DEVICES=3, FROM=self.folder / "three/within.ckpt")
        self.expect_same("again/end.ckpt", "three/end.ckpt")
        for devices in (1, 2):
            self.assertIn(
                "no longer exact", self.train(f"on_{devices}", DEVICES=devices, FROM=self.folder / "three/end.ckpt")
            )
            self.assertEqual(self.sums(f"on_{devices}/end.ckpt"), self.sums("three/end.ckpt"))
        self.train("fewer", FROM=self.folder / "three/within.ckpt")

    def test_convert_gives_the_same_in_one_file(self):
        self.train("run")
        for name in ("one.ckpt", "one.safetensors"):
            self.run_program(BIN / "fulgur", "convert", "run/end.ckpt", name)
        self.expect_same("one.ckpt", "run/end.ckpt")
        self.assertIn("blocks.2.down.weight", self.run_program(BIN / "fulgur", "inspect", "one.safetensors").stdout)
        self.assertIn(
            "exists already", self.run_program(BIN / "fulgur", "convert", "run/end.ckpt", "one.ckpt", status=1).stderr
        )

    def test_damage_is_named_and_passed_over(self):
        self.train("run")
        folder = self.folder / "run/end.ckpt"
        shutil.copytree(folder, self.folder / "flipped.ckpt")
        part = self.folder / "flipped.ckpt/__1_0.distcp"
        content = bytearray(part.read_bytes())
        content[len(content) // 2] ^= 1
        part.write_bytes(content)
        self.assertRegex(self.train("other", 1, FROM=part.parent), 'flipped.ckpt.*chunk of ".*" at .* in __1_0.distcp')
        (self.folder / "run" / SAVED / "last.ckpt/__1_0.distcp").unlink()
        self.assertRegex(self.train("run"), "passing over.*lacks __1_0.distcp, which has the chunk of")

    def test_a_kill_at_any_moment_leaves_whole_checkpoints(self):
        self.train("straight")
        moments = random.Random(1)
        for _ in range(4):
            with self.launch("killed", BACKGROUND=1) as job:
                while job.poll() is None and not any((self.folder / "killed").glob("**/*.partial")):
                    time.sleep(0.001)
                time.sleep(moments.uniform(0, 0.03))
                job.kill()
                job.communicate()
            for folder in (self.folder / "killed").glob("**/*.ckpt"):
                self.sums(folder)
            for partial in list((self.folder / "killed").glob("**/*.ckpt.*.partial")):
                shutil.rmtree(partial)
        self.train("killed")
        self.expect_same("killed/end.ckpt", "straight/end.ckpt")

    def test_hybrid_shards_within_nodes(self):
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "NODES": 2, "STRATEGY": "hybrid"}
        with self.launch("hybrid", NODE_RANK=1, **meeting) as other:
            self.train("hybrid", NODE_RANK=0, **meeting)
            other.communicate(timeout=60)
        self.assertEqual(len(list((self.folder / "hybrid/end.ckpt").glob("*.distcp"))), 2)
        self.train("ddp", STRATEGY="ddp", DEVICES=4)
        self.expect_close("hybrid/end.ckpt", "ddp/end.ckpt")

    def test_mistakes_are_errors(self):
        for wrong, words in {
            "blocks": 'the ranks run different blocks.*rank 0 fetches ".*", and rank 1',
            "read": "out of step: rank 0 is at reading a sharded tensor",
            "manual": "can't be optimized manually",
            "units": 'sharding_units has "block.\\*"',
        }.items():
            self.assertRegex(self.train(wrong, 1, WRONG=wrong), words)

    def test_char_gpt_takes_lightnings_class(self):
        strategy = "--trainer.strategy={class_path: FSDPStrategy, init_args: {sharding_strategy: SHARD_GRAD_OP}}"
        brief = [
            "--trainer.max_steps=2",
            "--trainer.devices=2",
            "--trainer.limit_val_batches=0",
            "--model.recompute=true",
        ]
        self.run_program(BIN / "char_gpt", "fit", f"--data.path={__file__}", strategy, *brief)
        self.assertTrue(list(self.folder.glob(f"{SAVED}/*.ckpt/.metadata")))
        self.run_program(
            BIN / "char_gpt",
            "fit",
            "--config=fulgur_logs/version_0/config.yaml",
            "--ckpt_path=last",
            "--trainer.max_steps=3",
        )


if __name__ == "__main__":
    unittest.main()
