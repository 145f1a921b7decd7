"""The model that `fulgur fit` hands back is the one that it trained, and means what it meant then."""

import os
import shutil
from unittest import mock

import numpy as np
import python_models as models
import torch
from PIL import Image
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F

TABLE = "--model.path net.pt2 --model.loss ce --data.target kind --data.train train.csv"
ARRAYS = "--model.path net.pt2 --data.target y"
FIRST = "fulgur_logs/version_0"


class WithModel(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.x = torch.randn(24, 2)
        self.save(nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3)))
        self.write_table("train.csv")

    def save(self, net, *example, name="net.pt2"):
        self.net = net
        models.export(net, example or [self.x], self.folder / name)

    def write_table(self, name, kinds=("ant", "bee", "cat")):
        rows = [f"{a},{b},{kinds[row % len(kinds)]}" for row, (a, b) in enumerate(self.x.tolist())]
        (self.folder / name).write_text("\n".join(["a,b,kind", *rows]), encoding="utf-8")

    def fulgur(self, line, status=0):
        """Returns its messages."""
        quiet = [] if line.startswith("convert") else ["--trainer.accelerator=cpu"]
        return self.run_program(BIN / "fulgur", *line.split(), *quiet, status=status).stderr

    def run_folder(self, version=-1):
        return sorted(self.folder.glob("fulgur_logs/version_*"))[version]

    def newest(self, version=-1):
        return torch.load(max(self.run_folder(version).glob("checkpoints/epoch*")))

    def logged(self, key):
        return models.logged(self.run_folder(), key)[-1]


class Runs(WithModel):
    def test_a_runs_config_means_its_best_and_its_last(self):
        self.fulgur(f"fit {TABLE} --data.val train.csv --trainer.max_epochs 6 --optimizer SGD --optimizer.lr 9")
        losses = models.logged(self.run_folder(), "val_loss")
        self.assertLess(min(losses), losses[-1])
        self.fulgur(f"fit {TABLE} --data.val train.csv --trainer.max_epochs 1")
        for word, loss in {"best": min(losses), "last": losses[-1]}.items():
            said = self.fulgur(f"test -c {FIRST}/config.yaml --ckpt_path {word} --data.test train.csv")
            self.assertRegex(said, rf"loading \S+{FIRST}\S+ \(step {losses.index(loss) + 1}, val_loss")
            self.assertEqual(self.logged("test_loss"), loss)

    def test_a_model_is_its_ops_and_shapes(self):
        line = f"fit {TABLE} --ckpt_path last --trainer.max_epochs"
        self.fulgur(f"{line} 1")
        self.save(nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3)), self.x[:5])
        self.assertIn("resuming from", self.fulgur(f"{line} 2"))
        self.save(nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3)))
        for refused in (f"{line} 3", f"test --ckpt_path {FIRST} --data.test train.csv"):
            self.assertIn("has other ops or shapes", self.fulgur(refused, status=1))
        shutil.move(self.folder / "net.pt2", self.folder / "other.pt2")
        self.assertIn("starts afresh", self.fulgur(f"{line} 3 --model.path other.pt2"))
        self.assertEqual([self.newest(version)["global_step"] for version in (0, 1)], [2, 3])

    def test_last_refuses_another_target_loss_or_choice_of_inputs(self):
        self.save(nn.Linear(2, 1))
        np.savez(self.folder / "data.npz", x=self.x, w=-self.x, y=self.x[:, 0], z=self.x[:, 1])
        line = f"fit {ARRAYS} --model.loss mse --data.train data.npz --data.inputs [x] --ckpt_path last"
        self.fulgur(f"{line} --trainer.max_epochs 1")
        for option, role in {"data.target z": "target", "model.loss l1": "loss", "data.inputs [w]": "inputs"}.items():
            self.assertIn(f"{role} has changed", self.fulgur(f"{line} --trainer.max_epochs 2 --{option}", status=1))

    def test_last_refuses_other_class_weights_or_label_smoothing(self):
        line = f"fit {TABLE} --ckpt_path last --trainer.max_epochs"
        self.fulgur(f"{line} 1")
        for option in ["class_weights balanced", "label_smoothing 0.1"]:
            self.assertIn("the loss has changed", self.fulgur(f"{line} 2 --model.{option}", status=1))
        branch = f'{line} 2 --ckpt_path {FIRST} --model.class_weights {{"ant":2,"bee":3}}'
        self.assertIn("differs in the loss", self.fulgur(branch))
        self.assertIn("version_1", self.fulgur(f'{line} 3 --model.class_weights {{"bee":3.0,"ant":2}}'))
        self.assertIn("the loss has changed", self.fulgur(f"{line} 4 --model.class_weights null", status=1))

    def test_a_share_and_a_file_are_never_ranked_together(self):
        line = f"fit {TABLE} --seed_everything 0 --ckpt_path last"
        self.assertIn("by early stopping", self.fulgur(f"{line} --data.val 0.25 --optimizer.lr 0"))
        before = {file: file.read_bytes() for file in self.run_folder().rglob("*.*")}
        self.assertIn("starts afresh", self.fulgur(f"{line} --data.val train.csv --trainer.max_epochs 1"))
        said = self.fulgur(f"{line} --data.val train.csv --ckpt_path {FIRST} --optimizer.lr 0")
        self.assertIn("differs in --data.val", said)
        self.assertEqual(self.newest()["global_step"], 2 * self.newest(0)["global_step"])
        self.assertEqual({file: file.read_bytes() for file in self.run_folder(0).rglob("*.*")}, before)
        self.assertRegex(self.fulgur(f"{line} --data.val 0.250 --trainer.max_epochs 60"), rf"resuming from \S+{FIRST}")
        self.assertIn("the last train_loss", self.fulgur(f"{line} --ckpt_path {FIRST} --trainer.max_epochs 61"))

    def test_a_rate_alone_is_that_of_the_runs_optimizer(self):
        self.fulgur(f"fit {TABLE} --optimizer SGD --optimizer.momentum 0.5 --trainer.max_epochs 1")
        self.fulgur(f"fit {TABLE} --ckpt_path {FIRST} --optimizer.lr 0.25 --trainer.max_epochs 2")
        [group] = self.newest()["optimizer_states"][0]["param_groups"]
        self.assertEqual((group["lr"], group["momentum"]), (0.25, 0.5))

    def test_a_run_that_ends_with_nan_fails_and_has_no_best(self):
        np.savez(self.folder / "clean.npz", x=self.x, y=torch.arange(24) % 3)
        self.x[5, 0] = torch.nan
        np.savez(self.folder / "data.npz", x=self.x, y=torch.arange(24) % 3)
        line = f"fit {ARRAYS} --model.loss ce --data.train data.npz --data.val clean.npz --trainer.max_epochs 2"
        self.assertIn("this fit has failed", self.fulgur(line, status=1))
        self.assertEqual(list(self.run_folder().glob("checkpoints/best*")), [])

    def test_a_run_that_stops_at_an_infinite_val_loss_fails(self):
        np.savez(self.folder / "data.npz", x=self.x, y=self.x[:, 0])
        np.savez(self.folder / "huge.npz", x=self.x * 1e30, y=self.x[:, 0])
        said = self.fulgur("fit --model.mlp [4] --data.target y --data.train data.npz --data.val huge.npz", status=1)
        self.assertIn("val_loss is NaN or infinite", said)
        self.assertNotIn("max_epochs", said)

    def test_a_variables_value_is_in_no_file(self):
        shutil.copy(self.folder / "net.pt2", self.folder / "hush.pt2")
        with mock.patch.dict(os.environ, SECRET="hush"):
            self.fulgur(f"fit {TABLE} --model.path ${{oc.env:SECRET}}.pt2 --trainer.max_epochs 1")
            self.fulgur(f"test --ckpt_path {FIRST} --data.test train.csv")
        files = list(self.folder.glob("fulgur_logs/**/*.*"))
        self.assertLessEqual({".ckpt", ".csv", ".yaml"}, {file.suffix for file in files})
        for file in files:
            self.assertNotIn(b"hush", file.read_bytes(), file)

    def test_a_resumed_runs_config_keeps_the_variable_in_its_ckpt_path(self):
        with mock.patch.dict(os.environ, SECRET="hush"):
            line = f"fit {TABLE} --trainer.default_root_dir ${{oc.env:SECRET}} --ckpt_path last --trainer.max_epochs"
            self.fulgur(f"{line} 1")
            self.fulgur(f"{line} 2")
        [config] = self.folder.glob(f"hush/{FIRST}/config.*.yaml")
        self.assertRegex(config.read_text(encoding="utf-8"), r"ckpt_path: .*\$\{oc.env:SECRET}/fulgur_logs")
        self.assertNotIn(b"hush", config.read_bytes())

    def test_an_array_that_is_overwritten_while_it_is_mapped_is_an_error(self):
        (self.folder / "data").mkdir()
        np.save(self.folder / "data/x.npy", np.zeros((10_000_000, 2), "f4"))
        np.save(self.folder / "data/y.npy", np.zeros(10_000_000, "u1"))
        line = f"fit {ARRAYS} --model.loss ce --data.train data --trainer.accelerator cpu"
        with self.start_program(BIN / "fulgur", *line.split(), until=self.folder / FIRST / "metrics.csv") as process:
            np.save(self.folder / "data/x.npy", np.zeros((1, 2), "f4"))
            self.assertIn("was changed while it was in use", process.communicate(timeout=60)[1])
        self.assertEqual(process.returncode, 1)


class Meaning(WithModel):
    def test_an_option_that_contradicts_the_weights_is_refused(self):
        self.fulgur(f"fit {TABLE} --data.table.missing 0 --trainer.max_epochs 1")
        self.fulgur(f"convert {FIRST} net.safetensors")
        for route in (f"--ckpt_path {FIRST}", "--weights_path net.safetensors --model.path net.pt2 --model.loss ce"):
            for option, words in {"inputs [b,a]": "trained with [a, b]", "table.missing 1": "with 0 for a"}.items():
                self.assertIn(words, self.fulgur(f"test {route} --data.test train.csv --data.{option}", status=1))

    def test_a_column_that_the_weights_take_is_no_target(self):
        self.fulgur(f"fit {TABLE} --trainer.max_epochs 1")
        said = self.fulgur(f"fit {TABLE} --weights_path {FIRST} --data.target a", status=1)
        self.assertIn("told the answer", said)

    def test_known_classes_keep_their_numbers_beside_new_ones(self):
        self.fulgur(f"fit {TABLE} --trainer.max_epochs 1")
        self.write_table("train.csv", ("aardvark", "ant", "cat"))
        said = self.fulgur(f"fit {TABLE} --weights_path {FIRST} --trainer.max_epochs 1")
        self.assertIn('"aardvark" is 1 in place of "bee"', said)
        self.assertEqual(self.newest()["FileDataModule"]["classes"], ["ant", "aardvark", "cat"])

    def test_images_are_prepared_as_in_training(self):
        for index in range(4):
            (self.folder / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (60 * index, 0, 0)).save(self.folder / f"images/{index % 2}/{index}.png")
        self.save(nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), torch.ones(2, 3, 4, 4))
        fit = "fit --model.path net.pt2 --model.loss ce --data.train images --data.val images --trainer.max_epochs 1"
        self.fulgur(f"{fit} --data.images.mean [0.4] --data.images.std [0.1] --data.images.resize [4]")
        loss = self.logged("val_loss")
        self.fulgur(f"test --weights_path {FIRST} --data.test images")
        self.assertEqual(self.logged("test_loss"), loss)
        other = "--data.images.mean [0.5]"
        self.assertIn("prepared otherwise", self.fulgur(f"test --ckpt_path {FIRST} --data.test images {other}", 1))
        self.assertIn("prepared otherwise", self.fulgur(f"{fit} --weights_path {FIRST} {other}"))

    def test_convert_writes_only_what_the_name_says(self):
        torch.save({"w": torch.zeros(1)}, self.folder / "a.pt")
        self.assertIn("is none of them", self.fulgur("convert a.pt a.onnx", status=1))
        self.assertIn("exists already", self.fulgur("convert a.pt nowhere/../a.pt", status=1))


class NothingIsInvented(WithModel):
    def test_only_inputs_are_filled_in_and_every_row_is_predicted(self):
        self.save(nn.Linear(2, 1))
        (self.folder / "gaps.csv").write_text("a,b,y\n1,2,3\n,,\n4,5,\n", encoding="utf-8")
        line = f"{ARRAYS} --model.loss mse --data.table.missing 0"
        self.assertIn('line 4, column 3 ("y")', self.fulgur(f"validate {line} --data.val gaps.csv", status=1))
        self.fulgur(f"predict {line} --data.predict gaps.csv")
        [file] = self.run_folder().glob("predictions/*")
        torch.testing.assert_close(torch.load(file)[0], self.net(torch.tensor([[1.0, 2], [0, 0], [4, 5]])).detach())

    def test_a_target_of_nan_is_an_error_in_evaluation(self):
        self.save(nn.Linear(2, 1))
        np.savez(self.folder / "data.npz", x=self.x, y=self.x[:, 0].log())
        self.assertIn("is NaN", self.fulgur(f"validate {ARRAYS} --model.loss mse --data.val data.npz", status=1))

    def test_an_input_of_nan_is_an_error_in_evaluation_unless_the_model_takes_it(self):
        class Filling(nn.Linear):
            def forward(self, x):
                return super().forward(x.nan_to_num())

        self.save(Filling(2, 1))
        np.savez(self.folder / "clean.npz", x=self.x, y=self.x[:, 1])
        self.x[21, 0] = torch.nan
        np.savez(self.folder / "data.npz", x=self.x, y=self.x[:, 1])
        line = "fit --model.mlp [4] --data.target y --data.train clean.npz --data.val data.npz --data.batch_size 4"
        self.assertIn('"x" has NaN or infinity in batch 5 of the validation data', self.fulgur(line, status=1))
        self.fulgur(f"validate {ARRAYS} --model.loss mse --data.val data.npz")
        self.assertTrue(np.isfinite(self.logged("val_loss")))

    def test_the_first_label_of_a_model_that_shifts_them_does_not_count(self):
        class Shifting(nn.Module):
            def __init__(self):
                super().__init__()
                self.scores = nn.Embedding(9, 9)

            def forward(self, x, y):
                return F.cross_entropy(self.scores(x)[:, :-1].transpose(1, 2), y[:, 1:])

        x = torch.randint(9, (6, 8))
        y = x.masked_fill(torch.arange(8) >= torch.tensor([2, 2, 8, 8, 3, 5])[:, None], -100)
        np.savez(self.folder / "tokens.npz", x=x, y=y)
        net = Shifting()
        for save in (models.export, models.trace, models.script):
            save(net, [x, y], self.folder / "net.pt2")
            self.fulgur(f"validate {ARRAYS} --data.val tokens.npz --data.batch_size 2")
            self.assertAlmostEqual(self.logged("val_loss"), net(x, y).item(), delta=1e-5, msg=save.__name__)

    def test_a_file_without_samples_is_called_that(self):
        (self.folder / "empty.csv").write_text("a,b,y\n", encoding="utf-8")
        np.savez(self.folder / "empty.npz", x=np.zeros((0, 2)), y=np.zeros(0))
        for file in ("empty.csv", "empty.npz"):
            self.assertIn("has no samples", self.fulgur(f"fit {ARRAYS} --model.loss mse --data.train {file}", 1))

    def test_no_array_takes_the_place_of_the_target(self):
        class Weighted(nn.Linear):
            def forward(self, x, y, weight):
                return ((super().forward(x)[:, 0] - y).square() * weight).mean()

        y, w = torch.randn(2, 24)
        self.save(Weighted(2, 1), self.x, y, w)
        np.savez(self.folder / "data.npz", x=self.x, y=y, w=w, spare=w)
        self.fulgur(f"validate {ARRAYS} --data.val data.npz --data.inputs [x,w]")
        self.assertAlmostEqual(self.logged("val_loss"), self.net(self.x, y, w).item(), delta=1e-5)
        said = self.fulgur(f"validate {ARRAYS} --data.val data.npz --data.inputs [x,w,spare]", status=1)
        self.assertIn("could take the place of the target", said)

    def test_metrics_suit_the_output(self):
        class Shifting(nn.Module):
            def forward(self, x, y):
                logits = F.one_hot((x + 1) % 9, 9) * 5.0
                return {"loss": F.cross_entropy(logits[:, :-1].mT, y[:, 1:]), "logits": logits}

        tokens = (torch.arange(4)[:, None] + torch.arange(6)) % 9
        self.save(Shifting(), tokens, tokens.clone())
        np.savez(self.folder / "tokens.npz", x=tokens, y=tokens)
        self.fulgur(f"validate {ARRAYS} --data.val tokens.npz --model.metrics [accuracy]")
        self.assertEqual(self.logged("val_accuracy"), 1)
        self.save(nn.Linear(2, 1))
        np.savez(self.folder / "counts.npz", x=self.x, y=self.net(self.x).exp().detach())
        self.fulgur(f"validate {ARRAYS} --data.val counts.npz --model.loss poisson_nll --model.metrics [mae]")
        self.assertLess(self.logged("val_mae"), 1e-6)

    def test_targets_and_tables_keep_their_precision_in_16_bits(self):
        class Rotary(nn.Linear):
            def __init__(self):
                super().__init__(2, 1)
                self.register_buffer("frequency", torch.tensor([1001.0]))

            def forward(self, x):
                return super().forward(x).float().cos() * 0 + self.frequency

        self.save(Rotary())
        np.savez(self.folder / "data.npz", x=self.x, y=torch.full((24, 1), 1003.0))
        line = f"validate {ARRAYS} --data.val data.npz --model.loss l1 --trainer.precision bf16-true"
        self.fulgur(line)
        self.assertEqual(self.logged("val_loss"), 2)
        models.trace(self.net, [self.x], self.folder / "net.pt2")
        self.assertIn('"frequency" can\'t keep its precision', self.fulgur(line, status=1))

    def test_layers_train_in_the_modes_of_the_file(self):
        line = f"fit {TABLE} --trainer.max_epochs 1"
        for trained, option, counts in [([], "", [0, 0]), ([2], "", [0, 1]), ([], "true", [1, 1])]:
            net = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3), nn.BatchNorm1d(3)).eval()
            for index in trained:
                net[index].train()
            self.save(net)
            said = self.fulgur(f"{line} --model.train_all_layers {option or 'false'}")
            self.assertEqual("set --model.train_all_layers" in said, counts == [0, 0])
            weights = self.newest()["state_dict"]
            self.assertEqual([int(weights[f"{index}.running_mean"].any()) for index in (0, 2)], counts)
