"""What `fulgur export` writes runs in PyTorch, in ONNX Runtime and in `fulgur predict`, as the trained model does."""

import contextlib
import csv
import json
import logging
import re
import shutil
import zipfile

import numpy as np
import onnxruntime
import python_models as models
import torch
from PIL import Image
from support import BIN, ROOT, InScratchFolder
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

logging.getLogger("torch.onnx").setLevel(logging.ERROR)

RUN = "fulgur_logs/version_0"
FIT = "fit --trainer.accelerator cpu --trainer.max_epochs 2 --seed_everything 0 --data.batch_size 4"
ARRAYS = "--model.path net.pt2 --data.train data.npz --data.target y"


def scores_in(printed):
    scores = {key: float(value) for key, value in re.findall(r"^(test_\w+) +(\S+)$", printed, re.MULTILINE)}
    assert "test_loss" in scores, printed
    return scores


class Exporting(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def fulgur(self, line, status=0):
        done = self.run_program(BIN / "fulgur", *line.split(), status=status)
        return done.stdout + done.stderr

    def fit(self, line):
        self.fulgur(f"{FIT} --optimizer AdamW --optimizer.lr 0.01 {line}")

    def trained(self, net, run=RUN):
        """Give `net` the weights of the run's only or best checkpoint."""
        checkpoint = min((self.folder / run / "checkpoints").glob("*.ckpt"))
        weights = torch.load(checkpoint)["state_dict"]
        net.load_state_dict(net.state_dict() | {key: weights[key] for key in weights if "normalization" not in key})
        return net.eval().requires_grad_(False)

    def exported(self, run=RUN, name="model.pt2"):
        self.fulgur(f"export {run} {name}")
        with self.assertNoLogs("torch", "WARNING"):
            return torch.export.load(self.folder / name)


class Files(Exporting):
    def in_onnx(self, program, *inputs):
        model = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(model)
        names = [one.name for one in session.get_inputs()]
        return torch.from_numpy(session.run(None, dict(zip(names, (x.numpy() for x in inputs), strict=True)))[0])

    def predictions(self, line):
        for folder in self.folder.glob("fulgur_logs/*/predictions"):
            shutil.rmtree(folder)
        self.fulgur(f"predict --trainer.accelerator cpu --data.batch_size 4 {line}")
        batches = [torch.load(file) for file in sorted(self.folder.glob("fulgur_logs/*/predictions/*.pt"))]
        return torch.cat([batch[0] for batch in batches]), [
            name for batch in batches for ids in batch[1:] for name in ids
        ]

    def train(self, net, x, y, line="--model.loss ce", save=models.export):
        np.savez(self.folder / "data.npz", x=x, y=y)
        save(net, [x[:4]], self.folder / "net.pt2")
        self.fit(f"{ARRAYS} {line}")
        return net

    def write_table(self, target):
        with (self.folder / "loans.csv").open("w", encoding="utf-8", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["loan", "time", "town", "age", "y"])
            for i in range(40):
                rows.writerow([f"L{i}", 1.7e9 + i, ["Bern", "Ulm", "Wien"][i % 3], i % 9 if i % 7 else "", target(i)])
        time = 1.7e9 + torch.arange(40, dtype=torch.float64)
        age = torch.tensor([i % 9 if i % 7 else torch.nan for i in range(40)])
        return torch.stack([time, torch.arange(40) % 3, age], 1)

    def test_a_table_goes_from_raw_numbers_to_the_targets_units(self):
        raw = self.write_table(lambda i: 1e6 + i / 64)
        self.fit("--model.mlp [8,8] --data.train loans.csv --data.target y --data.id loan --data.val 0.2")
        expected, ids = self.predictions(f"--ckpt_path {RUN} --data.predict loans.csv --model.mlp [8,8]")
        self.fulgur(f"predict --ckpt_path {RUN} --data.predict loans.csv --output of_run.csv")
        self.assertIn("float64", self.fulgur(f"export {RUN} model.pt2"))
        shutil.rmtree(self.folder / "fulgur_logs")
        self.fulgur("predict --model.path model.pt2 --data.predict loans.csv --data.batch_size 4 --output of_file.csv")
        self.assertEqual(*((self.folder / name).read_bytes() for name in ["of_run.csv", "of_file.csv"]))
        again = self.predictions("--model.path model.pt2 --data.predict loans.csv")
        assert_close(again[0], expected, rtol=0, atol=0)
        self.assertEqual(again[1], ids)

        extra = {"fulgur.json": ""}
        program = torch.export.load(self.folder / "model.pt2", extra_files=extra)
        metadata = json.loads(extra["fulgur.json"])
        self.assertEqual((metadata["loss"], metadata["data"]["columns"]), ("mse_loss", ["time", "town", "age"]))
        for rows in [1, 40]:
            assert_close(program.module()(raw[:rows]), expected[:rows], rtol=0, atol=1e-6)
            assert_close(self.in_onnx(program, raw[:rows].float()), program.module()(raw[:rows].float()))

    def test_the_file_is_tested_and_trained_as_the_checkpoint_is(self):
        self.write_table(lambda i: ["paid", "late"][i % 2])
        self.fit("--model.mlp [8] --model.activation tanh --data.train loans.csv --data.target y --data.id loan")
        self.exported()
        of_run = "--model.mlp [8] --model.activation tanh"
        test = "test --trainer.accelerator cpu --data.test loans.csv --trainer.logger false"
        scores = [
            scores_in(self.fulgur(f"{test} {source}"))
            for source in ["--model.path model.pt2", f"{of_run} --ckpt_path {RUN}"]
        ]
        self.assertEqual(len(scores[0]), 2)
        self.assertEqual(*scores)

        self.fit("--model.path model.pt2 --data.train loans.csv --trainer.devices 2")
        self.fit(f"{of_run} --weights_path {RUN} --data.train loans.csv --trainer.devices 2")
        second, third = (self.exported(f"fulgur_logs/version_{i}", f"{i}.pt2").state_dict for i in [1, 2])
        assert_close(second, third, rtol=0, atol=0)
        self.assertIn("model.normalize", self.fulgur(f"{test} --model.path model.pt2 --model.normalize false", 1))

    def test_the_manuals_code_runs_on_a_file_that_has_learnt_another_target(self):
        self.write_table(lambda i: i / 3)
        self.fit("--model.mlp [8] --data.train loans.csv --data.target y --data.id loan")
        self.exported(name="amounts.pt2")
        self.write_table(lambda i: "abc"[i % 3])
        self.fit("--model.path amounts.pt2 --data.train loans.csv")
        self.exported("fulgur_logs/version_1")
        manual = (ROOT / "docs/reference/export.md").read_text(encoding="utf-8")
        [code] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
        names = {}
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(None):
            exec(code, names)
        self.assertEqual((names["scores"].shape, names["data"]["classes"]), ((1, 3), ["a", "b", "c"]))
        self.assertTrue((self.folder / "model.onnx").exists())

    def test_categories_keep_their_spelling_and_counts_are_logarithms(self):
        towns = ["Ulm", "bern", "ULM", "Ulm", "Århus", "a", "A", "bern"]
        rows = [f"{town},{i % 4}" for i, town in enumerate(towns)]
        (self.folder / "towns.csv").write_text("\n".join(["town,n", *rows]), encoding="utf-8")
        self.fit("--model.mlp [8] --data.train towns.csv --data.target n --model.loss poisson_nll")
        self.assertIn("returns logarithms", self.fulgur(f"export {RUN} model.pt2"))
        self.fulgur("predict --model.path model.pt2 --data.predict towns.csv --output counts.csv")
        extra = {"fulgur.json": ""}
        program = torch.export.load(self.folder / "model.pt2", extra_files=extra)
        [code] = json.loads(extra["fulgur.json"])["data"]["codes"]
        self.assertEqual(code["categories"], ["A", "a", "bern", "Ulm", "Århus"])
        places = torch.tensor([[3.0], [2], [3], [3], [4], [1], [0], [2]])
        with (self.folder / "counts.csv").open(encoding="utf-8") as file:
            counts = torch.tensor([[float(row["n"])] for row in csv.DictReader(file)])
        assert_close(program.module()(places).exp(), counts)

    def test_advice_suits_the_command(self):
        x, y = torch.randn(12, 5), torch.randint(3, (12,))
        self.train(models.mlp(), x, y)
        self.exported()
        np.savez(self.folder / "data.npz", x=x * torch.nan, y=y)
        said = self.fulgur(f"{FIT} --model.path model.pt2 --data.train data.npz --data.val 0.25", status=1)
        self.assertIn("drawn afresh", said)
        self.assertNotIn("weights_path", said)
        self.fulgur(f"{FIT} {ARRAYS} --model.loss ce", status=1)
        ruined = max(self.folder.glob("fulgur_logs/version_*"))
        self.assertRegex(self.fulgur(f"export {ruined} other.pt2", status=1), r"has NaN .* or another run\.")
        (self.folder / "net.pt2").unlink()
        self.assertRegex(self.fulgur(f"export {RUN} other.pt2", status=1), r"not there.* beside the checkpoint\.")

    def test_the_file_runs_on_a_device_without_doubles(self):
        np.savez(self.folder / "data.npz", x=torch.randn(12, 5), y=torch.randn(12))
        self.fit("--model.mlp [8] --data.train data.npz --data.target y")
        self.exported()
        line = ["test", "--model.path", "model.pt2", "--data.test", "data.npz", "--trainer.accelerator"]
        on_mps = self.run_program(BIN / "on_simulated_gpu", "--as", "mps", BIN / "fulgur", *line, "mps")
        on_cpu = self.run_program(BIN / "fulgur", *line, "cpu")
        assert_close(
            scores_in(on_mps.stdout + on_mps.stderr), scores_in(on_cpu.stdout + on_cpu.stderr), rtol=1e-4, atol=0
        )

    def test_layers_are_switched_to_evaluation(self):
        x, classes = torch.randn(12, 5), torch.randint(3, (12,))
        tokens = torch.randint(20, (12, 6))
        attention = nn.Sequential(
            nn.Embedding(20, 8), nn.TransformerEncoderLayer(8, 2, 8, 0.3, batch_first=True), nn.Linear(8, 20)
        )
        cases = [
            (models.mlp(), x, classes, models.export),
            (models.mlp(), x, classes, models.decomposed),
            (attention, tokens, tokens, models.export),
            (models.Recurrent(), tokens, tokens, models.export),
        ]
        for i, (net, inputs, target, save) in enumerate(cases):
            with self.subTest(i):
                self.train(net, inputs, target, save=save)
                program = self.exported(f"fulgur_logs/version_{i}", f"{i}.pt2")
                self.trained(net, f"fulgur_logs/version_{i}")
                module = program.module()
                for rows in [1, 7, 7]:
                    assert_close(module(inputs[:rows]), net(inputs[:rows]))
                assert_close(dict(module.state_dict()), dict(net.state_dict()), rtol=0, atol=0)
                assert_close(self.in_onnx(program, inputs[:7]), net(inputs[:7]))
        tied = program.state_dict
        self.assertEqual(tied["head.weight"].data_ptr(), tied["embedding.weight"].data_ptr())

    def test_training_goes_on_from_the_file_with_its_dropout(self):
        self.train(models.mlp(), torch.randn(12, 5), torch.randint(3, (12,)), "--model.loss ce --model.normalize true")
        self.exported()
        self.fit("--model.path model.pt2 --data.train data.npz")
        self.fit(f"{ARRAYS} --model.loss ce --model.normalize true --weights_path {RUN}")
        second, third = (self.exported(f"fulgur_logs/version_{i}", f"{i}.pt2").state_dict for i in [1, 2])
        assert_close(second, third, rtol=0, atol=0)

    def test_own_branches_need_the_second_file_and_no_buffer_changes(self):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(5, 3)
                self.register_buffer("seen", torch.zeros(3))

            def forward(self, x):
                if not self.training:
                    return self.layer(x) - self.seen
                with torch.no_grad():
                    self.seen += 0.01
                return self.layer(x) + self.seen

        net, x = Net(), torch.randn(12, 5)
        models.export(net.eval(), [x[:4]], self.folder / "eval.pt2")
        self.train(net.train(), x, torch.randint(3, (12,)), "--model.loss ce --model.eval_path eval.pt2")
        assert_close(self.exported().module()(x), self.trained(net)(x))
        assert_close(self.predictions("--model.path model.pt2 --data.predict data.npz")[0], net(x))

        self.fit(f"{ARRAYS} --model.loss ce")
        run = max(self.folder.glob("fulgur_logs/*/checkpoints")).parent
        module = self.exported(run, "one.pt2").module()
        expected = self.trained(net, run).train()(x)
        for _ in range(2):
            assert_close(module(x), expected)

    def test_labels_and_losses_are_left_out(self):
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed = nn.Embedding(9, 3)

            def forward(self, labels, input_ids):
                logits = self.embed(input_ids).view(labels.shape[0], -1, 3)
                each = F.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
                return {"loss": each.mean(), "each": each, "logits": logits}

        net, ids = Tagger(), torch.randint(9, (12, 5))
        np.savez(self.folder / "data.npz", input_ids=ids, y=ids % 3)
        models.export(net, [ids[:4] % 3, ids[:4]], self.folder / "net.pt2")
        self.fit(f"{ARRAYS} --data.inputs [input_ids]")
        program = self.exported()
        expected = self.trained(net)(ids % 3, ids)
        assert_close(program.module()(ids[:1]), {"logits": expected["logits"][:1]})
        assert_close(self.in_onnx(program, ids), expected["logits"])
        self.assertFalse(program.example_inputs[0][0].any())
        said = self.fulgur("test --trainer.accelerator cpu --model.path model.pt2 --data.test data.npz")
        self.assertAlmostEqual(scores_in(said)["test_loss"], expected["loss"].item(), places=3)
        with zipfile.ZipFile(self.folder / "model.pt2") as archive:
            self.assertFalse([name for name in archive.namelist() if b"test_export_command.py" in archive.read(name)])

    def test_guards_that_number_the_inputs_follow(self):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(5, 3)

            def forward(self, labels, x, shift):
                logits = self.layer(x).flatten() + shift.flatten()
                return F.mse_loss(logits, labels.flatten()), logits.view(-1, 3)

        net, (y, x, shift) = Net(), (torch.randn(12, size) for size in [3, 5, 3])
        np.savez(self.folder / "data.npz", x=x, shift=shift, y=y)
        shapes = [{0: models.DYNAMIC, 1: torch.export.Dim.AUTO}] * 3
        models.export(net, [y[:4], x[:4], shift[:4]], self.folder / "net.pt2", strict=True, dynamic_shapes=shapes)
        self.fit(f"{ARRAYS} --data.inputs [x,shift]")
        module = self.exported().module()
        assert_close(module(x[:1], shift[:1]), self.trained(net)(y[:1], x[:1], shift[:1])[1])
        np.savez(self.folder / "new.npz", x=x, shift=shift)
        assert_close(self.predictions("--model.path model.pt2 --data.predict new.npz")[0], module(x, shift))
        self.assertRaisesRegex(AssertionError, "Guard failed", module, x[:2], shift[:3])

    def test_images_need_no_options(self):
        for i in range(8):
            (self.folder / "images" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(torch.randint(255, (9 + i, 9, 3)).byte().numpy()).save(
                self.folder / "images" / "ab"[i % 2] / f"{i}.png"
            )
        net = nn.Sequential(nn.Conv2d(3, 2, 6), nn.Flatten())
        models.export(net, [torch.randn(2, 3, 6, 6)], self.folder / "net.pt2")
        model = "--model.path net.pt2 --model.loss ce --model.normalize true"
        self.fit(f"{model} --data.train images --data.images.resize [6,6] --data.images.mean [0.4]")
        self.exported()
        expected = self.predictions(f"{model} --ckpt_path {RUN} --data.predict images")
        (self.folder / "net.pt2").unlink()
        again = self.predictions("--model.path model.pt2 --data.predict images")
        assert_close(again[0], expected[0], rtol=0, atol=0)
        self.assertEqual(again[1], expected[1])

    def test_each_kind_of_checkpoint(self):
        x, y = torch.randn(12, 5), torch.randint(3, (12,))
        kinds = [
            "--trainer.precision bf16-true",
            "--trainer.callbacks+=EMAWeightAveraging --trainer.callbacks.decay 0.5",
            "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.save_trained_only true",
            "--trainer.devices 2 --trainer.strategy fsdp",
        ]
        for i, kind in enumerate(kinds):
            with self.subTest(kind):
                net = models.mlp()
                net[0].requires_grad_(False)
                self.train(net, x, y, f"--model.loss ce {kind}")
                run = f"fulgur_logs/version_{i}"
                self.fulgur(f"convert {run} {i}/checkpoints/whole.ckpt")
                assert_close(self.exported(run, f"{i}.pt2").module()(x), self.trained(net, str(i))(x))

    def test_torchscript_stays_torchscript(self):
        x = torch.randn(12, 5)
        for i, save in enumerate([models.trace, models.script]):
            with self.subTest(save.__name__):
                net, run = self.train(models.mlp(), x, torch.randint(3, (12,)), save=save), f"fulgur_logs/version_{i}"
                self.assertIn("must end in .pt.", self.fulgur(f"export {run} model.pt2", status=1))
                self.fulgur(f"export {run} {i}.pt")
                assert_close(torch.jit.load(self.folder / f"{i}.pt")(x[:1]), self.trained(net, run)(x[:1]))
        assert_close(self.predictions("--model.path 1.pt --data.predict data.npz")[0], net(x))

    def test_nothing_is_overwritten_or_left_behind(self):
        self.train(models.mlp(), torch.randn(12, 5), torch.randint(3, (12,)))
        before = {file: file.read_bytes() for file in self.folder.glob("*.*")}
        self.assertIn("exists already", self.fulgur(f"export {RUN} net.pt2", status=1))
        self.assertIn("ONNX", self.fulgur(f"export {RUN} model.onnx", status=1))
        self.assertIn("Usage", self.fulgur(f"export {RUN}", status=2))
        self.assertEqual({file: file.read_bytes() for file in self.folder.glob("*.*")}, before)
