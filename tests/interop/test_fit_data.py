"""What `fulgur fit` makes of its data: shares, prepared tables, numbered classes and trimmed tokens."""

import json

import numpy as np
import pandas as pd
import python_models as models
import torch
from PIL import Image
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F

FIRST = "fulgur_logs/version_0"


class Tagger(nn.Module):
    """Its loss is the number of tokens that it is given, unless it returns only scores."""

    def __init__(self, tells_length):
        super().__init__()
        self.scores = nn.Embedding(9, 3)
        self.tells_length = tells_length

    def forward(self, input_ids, attention_mask):
        scores = self.scores(input_ids) * attention_mask[..., None]
        return scores.sum() * 0 + torch.ones_like(scores)[0, :, 0].sum() if self.tells_length else scores


class Data(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def fulgur(self, line, status=0):
        return self.run_program(BIN / "fulgur", *line.split(), "--trainer.accelerator=cpu", status=status).stderr

    def logged(self, key, version=0):
        return models.logged(self.folder / f"fulgur_logs/version_{version}", key)

    def checkpoint(self):
        [file] = self.folder.glob(f"{FIRST}/checkpoints/epoch*.ckpt")
        return torch.load(file)

    def test_a_table_is_prepared_as_by_hand_and_split_alike_on_two_ranks(self):
        size, port = torch.randn(41).double() * 9 + 100, torch.arange(41) % 3
        size[::7] = torch.nan
        rows = [f"{x},{'CQS'[p]},{1 + p % 2}" for x, p in zip(size.tolist(), port, strict=True)]
        (self.folder / "all.csv").write_text("\n".join(["size,port,y", *rows]), encoding="utf-8")
        data = "--data.train all.csv --data.target y --data.val 0.25 --data.test all.csv"
        self.fulgur(f"fit test --model.mlp [4] {data} --trainer.max_epochs 1 --trainer.devices 2 --data.batch_size 4")
        weights = self.checkpoint()["state_dict"]
        mean, scale = (weights[f"normalization.input_0.{key}"][0] for key in ("mean", "scale"))
        x = torch.cat([((size - mean) / scale).nan_to_num()[:, None], F.one_hot(port)], 1).float()
        net = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Linear(4, 2))
        net.load_state_dict({key: weights[key] for key in net.state_dict()})
        self.assertAlmostEqual(self.logged("test_loss")[0], F.cross_entropy(net(x), port % 2).item(), delta=1e-5)
        self.fulgur(f"validate --ckpt_path {FIRST} --data.train all.csv --seed_everything 5")
        self.assertAlmostEqual(self.logged("val_loss", 1)[0], self.logged("val_loss")[0], delta=1e-6)

    def test_a_share_of_arrays_whose_classes_count_from_one(self):
        net, y = nn.Linear(3, 3), torch.tensor([0] * 10 + [1] * 5 + [2] * 5)
        x = F.one_hot(y).float()
        models.export(net, [x], self.folder / "net.pt2")
        np.savez(self.folder / "all.npz", x=x, y=y + 1)
        self.fulgur("validate --model.path net.pt2 --model.loss ce --data.train all.npz --data.target y --data.val 0.2")
        self.assertAlmostEqual(self.logged("val_loss")[0], F.cross_entropy(net(x), y).item(), delta=1e-6)

    def test_an_array_of_strings_is_classes_with_names(self):
        names, y = np.array(["ant", "bee", "größe"]), torch.arange(21) % 3
        net, x = nn.Linear(3, 3), F.one_hot(y).float()
        models.export(net, [x], self.folder / "net.pt2")
        np.savez(self.folder / "all.npz", x=x.flip(0), y=names[y.flip(0)])
        np.savez(self.folder / "some.npz", x=x[1:5], y=["bee", "größe", "nan", ""])
        np.savez(self.folder / "other.npz", x=x[:2], y=["bee", "wasp"])
        np.savez(self.folder / "digits.npz", x=x, y=y.numpy().astype(str))
        validate = "validate --model.path net.pt2 --model.loss ce --data.target y"
        self.fulgur(f"{validate} --data.train all.npz --data.val some.npz --data.drop_missing_targets true")
        self.assertAlmostEqual(self.logged("val_loss")[0], F.cross_entropy(net(x[1:3]), y[1:3]).item(), delta=1e-6)
        self.fulgur(f"{validate} --data.val digits.npz")
        self.assertAlmostEqual(self.logged("val_loss", 1)[0], F.cross_entropy(net(x), y).item(), delta=1e-6)

        self.fulgur(
            "fit --model.mlp [] --data.train all.npz --data.target y --data.val 0.3 --optimizer.lr 0.3 "
            "--trainer.max_epochs 9 --trainer.devices 2"
        )
        run = "--ckpt_path fulgur_logs/version_2"
        self.run_program(BIN / "fulgur", "export", run.split()[1], "m.pt2")
        self.fulgur("predict --model.path m.pt2 --data.predict some.npz --output p.csv")
        self.assertEqual(list(pd.read_csv(self.folder / "p.csv").y), list(names[y[1:5]]))
        extra = {"fulgur.json": ""}
        torch.export.load(self.folder / "m.pt2", extra_files=extra)
        self.assertNotIn("has_integer_target", json.loads(extra["fulgur.json"])["data"])
        self.assertIn('"wasp", which is none of the classes', self.fulgur(f"test {run} --data.test other.npz", 1))
        self.assertIn("y[2]: the target is missing, in 2 rows", self.fulgur(f"test {run} --data.test some.npz", 1))

    def test_arrays_with_the_names_of_the_models_inputs_need_no_list(self):
        class Labelled(Tagger):
            def forward(self, input_ids, attention_mask, labels):
                return F.cross_entropy(super().forward(input_ids, attention_mask).flatten(0, 1), labels.flatten())

        ids, mask = torch.randint(9, (6, 4)), torch.randint(2, (6, 4))
        net = Labelled(tells_length=False)
        models.export(net, [ids, mask, ids % 3], self.folder / "net.pt2")
        validate = "validate --model.path net.pt2 --data.val all.npz --data.target y"
        np.savez(self.folder / "all.npz", input_ids=ids, attention_mask=mask, y=ids % 3)
        self.fulgur(validate)
        self.assertAlmostEqual(self.logged("val_loss")[0], net(ids, mask, ids % 3).item(), delta=1e-6)
        for other in ("labels", "mood", "mask"):
            np.savez(self.folder / "all.npz", input_ids=ids, attention_mask=mask, y=ids % 3, **{other: ids % 2})
            self.assertIn(f"could be [attention_mask, input_ids, {other}]", self.fulgur(validate, 1))

    def test_typed_rows_without_a_target_can_be_left_out(self):
        table = pd.DataFrame({"a": [1.5, 2, 3, 4, 5], "y": [0.5, None, 2, None, 7]})
        table.to_json(self.folder / "all.jsonl", orient="records", lines=True)
        np.savez(self.folder / "all.npz", a=table[["a"]], y=table.y)
        net, rest = nn.Linear(1, 1), torch.tensor(table.dropna().to_numpy()).float()
        models.export(net, [rest[:, :1].clone()], self.folder / "net.pt2")
        expected = F.mse_loss(net(rest[:, :1]), rest[:, 1:]).item()
        validate = "validate --model.path net.pt2 --model.loss mse --data.target y --data.drop_missing_targets true"
        for version, name in enumerate(["all.jsonl", "all.npz"]):
            self.assertIn("missing in 2 of the 5 rows", self.fulgur(f"{validate} --data.val {name}"))
            self.assertAlmostEqual(self.logged("val_loss", version)[0], expected, delta=1e-4)

    def test_a_share_of_images_has_each_class_and_is_not_augmented(self):
        pixels = torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8)
        for index in range(10):
            (self.folder / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[index % 2].numpy()).save(self.folder / f"images/{index % 2}/{index}.png")
        net, x = nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), pixels.permute(0, 3, 1, 2).contiguous() / 255
        models.export(net, [x], self.folder / "net.pt2")
        self.fulgur(
            "fit --model.path net.pt2 --model.loss ce --data.train images --data.val 0.2 --trainer.max_epochs 1 "
            "--data.images.horizontal_flip 1 --optimizer SGD --optimizer.lr 0 --data.batch_size 1"
        )
        self.assertEqual(self.checkpoint()["global_step"], 8)
        self.assertAlmostEqual(self.logged("val_loss")[0], F.cross_entropy(net(x), torch.arange(2)).item(), delta=1e-5)
        self.fulgur(f"predict --ckpt_path {FIRST} --data.predict images/ --output p.csv")
        self.assertEqual(pd.read_csv(self.folder / "p.csv").id[5], "images/1/1.png")
        Image.new("RGB", (5, 5)).save(self.folder / "large.png")
        said = self.fulgur(f"predict --ckpt_path {FIRST} --data.predict . --data.batch_size 1", 1)
        self.assertIn("the model's size with --data.images.resize", said)

    def test_tokens_are_trimmed_to_each_batchs_longest_row(self):
        mask = (torch.arange(12) < torch.tensor([1, 1, 3, 2, 4, 7, 12, 5, 6])[:, None]).long()
        ids = torch.randint(2, 9, mask.shape).where(mask == 1, 1)
        labels = (ids % 3).where(mask == 1, -100)
        np.savez(self.folder / "all.npz", input_ids=ids, attention_mask=mask, labels=labels)
        for name, tells_length in {"length.pt2": True, "scores.pt2": False}.items():
            net = Tagger(tells_length)
            shapes = [{0: models.DYNAMIC, 1: models.DYNAMIC}] * 2
            models.export(net, [ids, mask], self.folder / name, dynamic_shapes=shapes)
        data = "--data.inputs [input_ids,attention_mask] --data.trim attention_mask --data.batch_size 2"
        fit = f"fit {data} --model.path length.pt2 --data.train all.npz --data.shuffle false --trainer.max_epochs 1"
        self.fulgur(f"{fit} --trainer.log_every_n_steps 1")
        self.assertEqual(self.logged("train_loss"), [2, 3, 7, 12, 6])
        self.fulgur(f"{fit} --trainer.log_every_n_steps 1 --data.trim_multiple 8")
        self.assertEqual(self.logged("train_loss", 1), [8, 8, 8, 12, 8])
        # One batch has as many tokens as there are classes.
        expected = F.cross_entropy(net(ids, mask).flatten(0, 1), labels.flatten()).item()
        validate = f"validate {data} --model.path scores.pt2 --model.loss ce --data.val all.npz --data.target labels"
        for ranks in (1, 2):
            self.fulgur(f"{validate} --trainer.devices {ranks}")
            self.assertAlmostEqual(self.logged("val_loss", 1 + ranks)[0], expected, delta=1e-5)
