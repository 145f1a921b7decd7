"""What `fulgur fit` makes of its data: shares, prepared tables, numbered classes and trimmed tokens."""

import numpy as np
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

    def fulgur(self, line):
        return self.run_program(BIN / "fulgur", *line.split(), "--trainer.accelerator=cpu").stderr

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
