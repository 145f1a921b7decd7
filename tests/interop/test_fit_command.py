"""`fulgur fit`, `validate`, `test` and `predict`, on a model from Python and data in files."""

import numpy as np
import python_models as models
import torch
import torchmetrics.functional as tm
from PIL import Image
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F

QUIET = "--trainer.accelerator cpu --trainer.max_epochs 2 --trainer.log_every_n_steps 1 --seed_everything 0"


class Commands(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.x, self.y = torch.randn(23, 5), torch.randint(3, (23,))
        np.savez(self.folder / "data.npz", x=self.x.double(), y=self.y.byte(), name=[f"é{i}" for i in range(23)])
        self.save(models.mlp())

    def save(self, net, example=None):
        self.net = net
        models.export(net, [self.x[:3] if example is None else example], self.folder / "net.pt2")

    def fulgur(self, line, status=0):
        return self.run_program(BIN / "fulgur", *f"{line} --model.path net.pt2 {QUIET}".split(), status=status)

    def latest_run(self):
        return max((self.folder / "fulgur_logs").glob("version_*"), key=lambda run: int(run.name.split("_")[1]))

    def trained(self, name="epoch"):
        [checkpoint] = self.folder.glob(f"fulgur_logs/*/checkpoints/{name}*.ckpt")
        self.net.load_state_dict(torch.load(checkpoint)["state_dict"])
        return self.net.eval().requires_grad_(False)

    def predictions(self):
        batches = [torch.load(file) for file in sorted(self.folder.glob("fulgur_logs/*/predictions/*.pt"))]
        return torch.cat([batch[0] for batch in batches]), [name for batch in batches for name in batch[1]]

    def assert_logged(self, expected):
        logged = {key: models.logged(self.latest_run(), key)[-1] for key in expected}
        torch.testing.assert_close(logged, {key: float(value) for key, value in expected.items()}, rtol=0, atol=1e-5)

    def test_all_four_on_two_ranks(self):
        data = " ".join(f"--data.{part} data.npz" for part in ["train", "val", "test", "predict"])
        self.fulgur(
            f"fit validate test predict {data} --data.inputs [x] --data.target y --data.id name --data.batch_size 4 "
            "--model.loss cross_entropy --model.metrics [accuracy,f1,auroc,perplexity] --trainer.devices 2 "
            "--data.drop_last true --optimizer AdamW"
        )
        logits = self.trained()(self.x)
        classes = {"target": self.y, "task": "multiclass", "num_classes": 3}
        expected = {
            "loss": F.cross_entropy(logits, self.y),
            "accuracy": tm.accuracy(logits, **classes),
            "f1": tm.f1_score(logits, **classes, average="macro"),
            "auroc": tm.auroc(logits, **classes),
            "perplexity": F.cross_entropy(logits, self.y).exp(),
        }
        self.assert_logged({f"{part}_{key}": value for key, value in expected.items() for part in ["val", "test"]})
        predicted, names = self.predictions()
        torch.testing.assert_close(predicted, logits)
        self.assertEqual(names, [f"é{i}" for i in range(23)])

    def test_each_loss_is_pytorchs(self):
        target = torch.rand(23, 3).softmax(1)
        np.savez(self.folder / "values.npz", x=self.x, y=target.double())
        self.save(nn.Sequential(nn.Linear(5, 3), nn.Sigmoid()))
        for name in [
            *["binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div"],
            *["l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss"],
        ]:
            with self.subTest(name):
                self.fulgur(f"validate --data.val values.npz --data.target y --data.batch_size 5 --model.loss {name}")
                reduction = "batchmean" if name == "kl_div" else "mean"
                self.assert_logged(
                    {"val_loss": getattr(F, name)(self.net(self.x), target, reduction=reduction).detach()}
                )

    def test_metrics_of_one_value_for_each_sample(self):
        bits = self.y % 2
        np.savez(self.folder / "bits.npz", x=self.x, y=bits.bool())
        self.save(nn.Linear(5, 1))
        scores = self.net(self.x)[:, 0].detach()
        line = "validate --data.val bits.npz --data.target y --data.batch_size 11"
        self.fulgur(f"{line} --model.loss bce_with_logits --model.metrics [precision,recall,auroc]")
        binary = {"preds": scores.sigmoid(), "target": bits, "task": "binary"}
        self.assert_logged({f"val_{name}": getattr(tm, name)(**binary) for name in ["precision", "recall", "auroc"]})
        self.fulgur(f"{line} --model.loss mse --model.metrics [mae,r2]")
        self.assert_logged({"val_mae": F.l1_loss(scores, bits.float()), "val_r2": tm.r2_score(scores, bits.float())})

    def test_tables_are_read_by_the_training_tables_columns_and_classes(self):
        def write(name, columns, rows):
            cells = [
                {"id": f"r{i}", "kind": ["ant", "bee", "cat"][self.y[i]]}
                | dict(zip("abcde", self.x[i].tolist(), strict=True))
                for i in rows
            ]
            lines = [columns, *([str(row[column]) for column in columns] for row in cells)]
            (self.folder / name).write_text("\n".join(";".join(line) for line in lines), encoding="utf-8-sig")

        without_ants = (self.y > 0).nonzero()[:, 0]
        write("train.csv", ["id", *"abcde", "kind"], range(23))
        write("later.csv", ["kind", *"edcba", "id"], without_ants.tolist())
        (self.folder / "config.yaml").write_text(
            "model: {loss: cross_entropy}\ndata: {target: kind, id: id, table: {delimiter: ;}}", encoding="utf-8"
        )
        self.fulgur("fit -c config.yaml --data.train train.csv")
        self.fulgur("test predict -c config.yaml --ckpt_path best --data.test later.csv --data.predict later.csv")
        logits = self.trained()(self.x[without_ants])
        self.assert_logged({"test_loss": F.cross_entropy(logits, self.y[without_ants])})
        torch.testing.assert_close(self.predictions()[0], logits)
        self.assertEqual(self.predictions()[1], [f"r{i}" for i in without_ants])

    def test_images_are_augmented_only_in_training(self):
        pixels = torch.randint(256, (6, 10, 10, 3), dtype=torch.uint8)
        for i, image in enumerate(pixels):
            for folder in [f"train/{i // 2}"] + [f"val/{i // 2}"] * (i >= 2):
                (self.folder / folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image.numpy()).save(self.folder / folder / f"{i}.png")
        self.save(nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 3)), torch.ones(2, 3, 8, 8))
        self.fulgur(
            "fit predict --data.train train --data.val val --data.predict val --model.loss cross_entropy "
            "--data.images.random_crop [8] --data.images.horizontal_flip 0.5 --data.num_workers 2"
        )
        logits = self.trained()(pixels[2:, 1:9, 1:9].permute(0, 3, 1, 2) / 255)
        self.assert_logged({"val_loss": F.cross_entropy(logits, torch.tensor([1, 1, 2, 2]))})
        self.assertTrue(self.predictions()[1][0].endswith("val/1/2.png"))

    def test_a_shuffled_run_resumes_from_its_config(self):
        line = (
            "fit --data.train data.npz --data.target y --data.batch_size 5 --model.loss ce --trainer.deterministic true"
        )
        self.fulgur(f"{line} --trainer.default_root_dir straight")
        self.fulgur(f"{line} --trainer.max_steps 7")
        config = self.latest_run() / "config.yaml"
        self.run_program(BIN / "fulgur", "fit", "-c", config, "--ckpt_path", "last", "--trainer.max_steps", "10")
        straight = models.logged(self.folder / "straight/fulgur_logs/version_0", "train_loss")
        self.assertEqual(len(straight), 10)
        self.assertEqual(models.logged(self.latest_run(), "train_loss"), straight)

    def test_inputs_go_by_the_names_that_python_had(self):
        class Keyed(nn.Linear):
            def forward(self, batch, Scale, last):  # noqa: N803
                return super().forward(batch["a"] - batch["b"]) * Scale + last

        a, b, scale, other = self.x, self.x.flip(0), torch.randn(23, 3), torch.randn(23, 3)
        np.savez(self.folder / "keyed.npz", a=a, b=b, Scale=scale, other=other, y=self.y)
        net = Keyed(5, 3).requires_grad_(False)
        models.export(net, [{"a": a, "b": b}, scale, other], self.folder / "net.pt2", dynamic_shapes=None)
        done = self.fulgur(
            "validate --data.val keyed.npz --data.inputs [other,Scale,b,a] --data.target y --model.loss ce"
        )
        self.assert_logged({"val_loss": F.cross_entropy(net({"a": a, "b": b}, scale, other), self.y)})
        self.assertIn("This uses the weights in the model's file", done.stderr)

    def test_the_loss_is_not_confused_with_other_single_numbers(self):
        class Squeezed(nn.Linear):
            def forward(self, x, y):
                scores = super().forward(x).squeeze()
                return scores, (scores - y).square().mean()

        y = self.x[:, 0] * 2
        np.savez(self.folder / "values.npz", x=self.x, y=y)
        models.trace(net := Squeezed(5, 1).requires_grad_(False), [self.x, y], self.folder / "net.pt2")
        line = "validate --data.val values.npz --data.target y --model.metrics [mse] --data.batch_size"
        self.fulgur(f"{line} 11")
        self.assert_logged(dict.fromkeys(["val_loss", "val_mse"], net(self.x, y)[1]))
        self.assertIn("outputs 0, 1 is a single number", self.fulgur(f"{line} 1", status=1).stderr)

    def test_classes_that_could_be_in_either_dimension_need_class_dim(self):
        tokens = torch.randint(4, (23, 4))
        self.save(nn.Embedding(4, 4), tokens[:3])
        scores = self.net(tokens).detach()
        np.savez(self.folder / "tokens.npz", x=tokens, y=tokens.flip(0))
        np.savez(self.folder / "soft.npz", x=tokens, y=(soft := scores.flip(0).softmax(2)))
        for file, target, moved in [("tokens", tokens.flip(0), tokens.flip(0)), ("soft", soft, soft.movedim(2, 1))]:
            line = f"validate --data.val {file}.npz --data.target y --model.loss ce"
            self.assertIn("Set --model.class_dim", self.fulgur(line, status=1).stderr)
            self.fulgur(f"{line} --model.class_dim 1")
            self.assert_logged({"val_loss": F.cross_entropy(scores, target)})
            self.fulgur(f"{line} --model.class_dim -1")
            self.assert_logged({"val_loss": F.cross_entropy(scores.movedim(2, 1), moved)})

    def test_the_target_keeps_the_precision_of_the_output(self):
        class Wide(nn.Linear):
            def forward(self, x):
                return super().forward(x).double() + 1e9

        self.save(Wide(5, 1))
        np.savez(self.folder / "wide.npz", x=self.x, y=self.net(self.x).detach() + 3)
        self.fulgur("validate --data.val wide.npz --data.target y --model.loss l1")
        self.assert_logged({"val_loss": 3})

    def test_integers_are_not_wrapped_around(self):
        class Bytes(nn.Linear):
            def forward(self, x):
                return super().forward(x / 255)

        self.save(Bytes(5, 3), torch.ones(3, 5, dtype=torch.uint8))
        np.savez(self.folder / "counts.npz", fits=np.full((23, 5), 255), wraps=np.full((23, 5), 256), y=self.y)
        line = "validate --data.val counts.npz --data.target y --model.loss ce --data.inputs"
        self.fulgur(f"{line} [fits]")
        self.assertIn("values that don't fit into uint8", self.fulgur(f"{line} [wraps]", status=1).stderr)

    def test_mistakes_are_named(self):
        np.savez(self.folder / "odd.npz", x=self.x, y=self.y, short=self.y[:9], real=self.x[:, 0], wide=self.x[:, :4])
        (self.folder / "typo.csv").write_text("a,b,c,d,e,y\n1,2,3,4,5,1\n1,2,3,4,5,l\n", encoding="utf-8")
        (self.folder / "named.csv").write_text("a,b,c,d,e,y\n1,2,3,4,5,low\n1,2,3,4,5,high\n", encoding="utf-8")
        np.savez(self.folder / "hot.npz", x=self.x, y=F.one_hot(self.y) * 2)
        fit = "fit --data.train odd.npz --data.inputs [x]"
        for line, words in {
            f"{fit} --data.target y": "Choose one in --model.loss",
            f"{fit} --model.loss ce": "Name its array or column in --data.target",
            f"{fit} --data.target y --model.loss cross_entopy": 'Did you mean "cross_entropy"?',
            f"{fit} --data.target y --model.loss mse": "has the shape [23, 3], and the target [23]",
            f"{fit} --data.target y --model.loss ce --model.metrics [r2]": "r2 is for values",
            f"{fit} --data.target real --model.loss ce": "Store classes as integers",
            f"{fit} --data.target short --model.loss ce": "Each needs a row for every sample",
            f"{fit} --data.target y --model.loss ce --data.inputs [wide]": "dimension 1 is fixed at 5",
            f"{fit} --data.target y --model.loss ce --data.inputs []": "could be [real, short, wide, x]",
            "fit --data.train typo.csv --data.target y --model.loss ce": "line 3, column 6",
            "fit --data.train named.csv --data.target y --model.loss mse": "the target holds the names of classes",
            "fit --data.train named.csv --data.target y --data.inputs [a,b,c,d,y]": "is one of the inputs too",
            "fit --data.train hot.npz --data.target y --model.loss ce": "as probabilities in floats",
            "fit --data.train hot.npz --data.target y --model.loss bce_with_logits": "has values from 0 to 2",
            "test --model.loss ce": "Name it in --data.test",
        }.items():
            with self.subTest(line):
                self.assertIn(words, self.fulgur(line, status=1).stderr)

    def test_sizes_that_the_export_has_fixed_or_bounded_are_refused(self):
        class Paired(nn.Linear):
            def forward(self, x):
                return super().forward(x) * (2 if x.shape[0] % 2 == 0 else 1)

        line = "validate --data.val data.npz --data.target y --model.loss ce --data.batch_size 8"
        for net, shapes, words in [
            (nn.Linear(5, 3), None, "dimension 0 is fixed at 4. If it should vary, export with dynamic_shapes="),
            (nn.Linear(5, 3), [{0: torch.export.Dim("batch", max=6)}], "dimension 0 is at most 6"),
            (nn.Linear(5, 3), [{0: 2 * torch.export.Dim("pairs")}], "dimension 0 is a multiple of 2"),
            (Paired(5, 3), [{0: models.DYNAMIC}], "% 2) == 0, and here the size x[0] is 7"),
        ]:
            with self.subTest(words):
                models.export(net, [self.x[:4]], self.folder / "net.pt2", dynamic_shapes=shapes)
                self.assertIn(words, self.fulgur(line, status=1).stderr)
