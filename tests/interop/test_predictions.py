"""The files of `fulgur predict --output` have what PyTorch computes, and open in NumPy and PyTorch."""

import csv
import json

import numpy as np
import python_models as models
import torch
from safetensors import safe_open
from support import BIN, InScratchFolder
from torch import nn

IDS = ["größe", "007", *(f"row{index}" for index in range(9))]


class Predictions(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.x = torch.randn(11, 2)
        np.savez(self.folder / "d.npz", x=self.x, name=IDS, number=np.arange(11) - 3)

    def scores_of(self, net):
        models.export(net, [self.x], self.folder / "net.pt2")
        return net(self.x)

    def fulgur(self, line):
        self.run_program(BIN / "fulgur", *line.split(), "--trainer.accelerator=cpu", "--data.batch_size=5")

    def predict(self, output, flags):
        data = "--data.predict d.npz --data.inputs x --data.target y"
        self.fulgur(f"predict --model.path net.pt2 {data} --output {output} {flags}")
        return self.folder / output

    def assert_close(self, got, expected):
        np.testing.assert_allclose(got, expected.detach(), rtol=1e-5, atol=1e-6)

    def test_the_loss_says_what_the_outputs_mean(self):
        scores = self.scores_of(nn.Linear(2, 3))
        for loss, expected in {
            "ce": {"y": scores.argmax(1), "probabilities": scores.softmax(1)},
            "bce_with_logits": {"y": scores > 0, "probabilities": scores.sigmoid()},
            "poisson_nll": {"y": scores.exp()},
            "mse": {"y": scores},
            "model": {"output": scores},
        }.items():
            with self.subTest(loss), np.load(self.predict("p.npz", f"--model.loss {loss} --data.id name")) as arrays:
                self.assertEqual(list(arrays), ["name", *expected])
                self.assertEqual(arrays["name"].tolist(), IDS)
                for key, values in expected.items():
                    self.assert_close(arrays[key], values)

    def test_every_format_has_the_same(self):
        expected = self.scores_of(nn.Linear(2, 3)).softmax(1)
        self.assert_close(np.load(self.predict("p.npy", "--model.loss ce --trainer.devices 2")), expected)
        tensors = torch.load(self.predict("p.pt", "--model.loss ce --data.id number"))
        self.assert_close(tensors["probabilities"], expected)
        self.assertEqual(tensors["number"].tolist(), list(range(-3, 8)))
        with safe_open(self.predict("p.safetensors", "--model.loss ce --data.id name"), "pt") as file:
            self.assert_close(file.get_tensor("probabilities"), expected)
            self.assertEqual([bytes(row).rstrip(b"\0").decode() for row in file.get_tensor("name").tolist()], IDS)
        self.assert_close(np.loadtxt(self.predict("p.tsv", "--model.loss ce"), skiprows=1)[:, 1:], expected)
        self.assertEqual(list(self.folder.glob("*.partial")), [])

    def test_the_logits_count_wherever_they_are_and_however_squeezed(self):
        class Net(nn.Linear):
            def forward(self, x):
                return {"hidden": x * 2, "logits": super().forward(x).squeeze()}

        scores = self.scores_of(Net(2, 3))["logits"]
        self.assert_close(np.load(self.predict("p.npy", "--model.loss ce")), scores.softmax(1))

    def test_a_model_with_its_own_loss_has_classes_if_its_labels_were_integers(self):
        class Net(nn.Linear):
            def forward(self, x, y):
                logits = super().forward(x)
                return {"loss": nn.functional.cross_entropy(logits, y), "logits": logits}

        net, y = Net(2, 3), torch.arange(11) % 3
        models.export(net, [self.x, y], self.folder / "net.pt2")
        np.savez(self.folder / "d.npz", x=self.x, y=y)
        self.fulgur(
            "fit --model.path net.pt2 --data.train d.npz --data.target y --optimizer.lr 0 --trainer.max_steps 1"
        )
        with np.load(self.predict("p.npz", "--ckpt_path fulgur_logs/version_0")) as arrays:
            self.assert_close(arrays["probabilities"], net(self.x, y)["logits"].softmax(1))

    def test_a_sample_with_nan_gets_no_class(self):
        self.scores_of(nn.Linear(2, 3))
        np.savez(self.folder / "d.npz", x=[[0.0, 1], [np.nan, 1]])
        with open(self.predict("p.csv", "--model.loss ce"), encoding="utf-8") as file:
            self.assertEqual(list(csv.reader(file))[2], ["-100", "nan", "nan", "nan"])

    def test_archives_list_the_classes(self):
        (self.folder / "t.csv").write_text("u,y\n0,no\n1,sí\n0,no\n1,sí\n", encoding="utf-8")
        fit = "fit predict --model.mlp 4 --data.train t.csv --data.predict t.csv --data.target y --optimizer.lr 0.1"
        for output in ("p.npz", "p.safetensors"):
            self.fulgur(f"{fit} --trainer.max_epochs 20 --seed_everything 0 --output {output}")
        with np.load(self.folder / "p.npz") as arrays, safe_open(self.folder / "p.safetensors", "pt") as file:
            self.assertEqual(arrays["y"].tolist(), ["no", "sí"] * 2)
            self.assertEqual([arrays["classes"].tolist(), json.loads(file.metadata()["classes"])], [["no", "sí"]] * 2)
