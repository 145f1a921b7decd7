import re
import shutil
import subprocess
import unittest

from support import BIN, ROOT, InScratchFolder, write_fashion_mnist


def last_value(key, output):
    return float(re.findall(rf"{key}\W+([\d.]+)", output)[-1])


class Examples(InScratchFolder):
    def test_the_first_program(self):
        without_gpus = ["env", "CUDA_VISIBLE_DEVICES="]  # It asks for two devices, which one GPU can't be.
        best = re.findall(r"best: (.*)", self.run_program(*without_gpus, BIN / "first_program").stdout)
        self.assertEqual([str(path) for path in self.folder.rglob("*.ckpt")], best)

    def test_fashion_mnist(self):
        write_fashion_mnist(self.folder)
        self.run_program(BIN / "fashion_mnist", "fit", "--data.dir=.", "--data.batch_size=8")
        tested = self.run_program(BIN / "fashion_mnist", "test", "--data.dir=.", "--ckpt_path=last")
        self.assertGreater(last_value("test_acc", tested.stdout), 0.3)

    def test_a_bad_data_file_says_what_is_wrong_and_where_to_get_it(self):
        for name, damage, words in [
            ("train-images-idx3-ubyte", lambda data: data[:-1], "cut off"),
            ("train-images-idx3-ubyte", lambda data: b"<html>", "not the IDX file"),
            ("train-images-idx3-ubyte", lambda data: data[:4] + b"\xff" + data[5:], "more than a million"),
            ("train-labels-idx1-ubyte.gz", lambda data: data[:-8] + bytes(4) + data[-4:], "damaged"),
        ]:
            write_fashion_mnist(self.folder)
            (self.folder / name).write_bytes(damage((self.folder / name).read_bytes()))
            said = self.run_program(BIN / "fashion_mnist", "fit", "--data.dir=.", status=1).stderr
            self.assertRegex(said, f"{name} .*{words}.*dataset-fashion-mnist")
        self.assertIn(
            "can't be opened", self.run_program(BIN / "fashion_mnist", "fit", "--data.dir=x", status=1).stderr
        )
        self.assertIn("timm/resnet18.a1_in1k", self.run_program(BIN / "finetune", "fit", status=1).stderr)
        self.assertIn("--data.path", self.run_program(BIN / "char_gpt", "fit", status=1).stderr)

    def test_char_gpt(self):
        brief = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=60", "--model.warmup_steps=3"]
        command = [BIN / "char_gpt", "fit", f"--data.path={ROOT / 'LICENSE'}", *brief, "--trainer.logger=false"]
        said = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace", check=True)
        self.assertIn("Step 30: ", said.stdout)
        self.assertLess(last_value("val_perplexity", said.stdout), 64)

    def test_gan(self):
        self.run_program(BIN / "gan", "fit", "--trainer.max_epochs=2")
        (events,) = self.folder.glob("fulgur_logs/*/events.*")
        self.assertEqual(events.read_bytes().count(b"\x89PNG"), 2)

    def test_ppo_balances_the_pole_and_resumes_within_a_rollout(self):
        straight = self.run_program(BIN / "ppo").stdout.splitlines()[-1]
        self.assertGreaterEqual(last_value("Mean return", straight), 475)
        (self.folder / "ppo_run").rename(self.folder / "straight")
        self.run_program(BIN / "ppo", "1234")
        self.assertEqual(self.run_program(BIN / "ppo").stdout.splitlines()[-1], straight)
        self.run_program(BIN / "fulgur", "diff", *(f"{run}/fulgur_logs/version_0" for run in ["straight", "ppo_run"]))

    def test_pinn_gets_closer_with_lbfgs(self):
        for processes in ["1", "2"]:
            adam, lbfgs = map(
                float, re.findall(r"error after \w+ is (\S+)", self.run_program(BIN / "pinn", processes).stdout)
            )
            self.assertLess(lbfgs, min(1e-4, adam / 10))

    def test_controller_learns_beside_its_loop_and_goes_on_from_there(self):
        for is_resumed in (False, True):
            done = self.run_program(BIN / "controller")
            without, with_model, checkpoint = (line.split(": ")[1] for line in done.stdout.splitlines())
            self.assertLess(float(with_model), float(without) / 3)
            self.assertTrue((self.folder / checkpoint).exists())
            self.assertEqual("[info] resuming from" in done.stderr, is_resumed)

    def test_simulation_learns_its_solver_on_two_ranks_and_resumes(self):
        straight = self.run_program(BIN / "simulation", "2", "1000").stdout.splitlines()[-1]
        for learned, true in zip(map(float, straight.split()[-3:]), [0.25, 0.48, 0.25], strict=True):
            self.assertAlmostEqual(learned, true, delta=0.02)
        shutil.rmtree(self.folder / "simulation_run")
        self.run_program(BIN / "simulation", "2", "333")
        self.assertEqual(self.run_program(BIN / "simulation", "2", "1000").stdout.splitlines()[-1], straight)


if __name__ == "__main__":
    unittest.main()
