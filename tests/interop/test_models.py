"""Models from Python train to PyTorch's losses, dropout included, and their checkpoints go back."""

import copy
import shutil
from unittest import mock

import huggingface_hub
import numpy as np
import python_models as models
import safetensors.torch
import torch
import transformers
from python_models import decomposed, export, script, trace
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


class Training(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(1)

    def check(self, model, loss_of, data, *options, batch_size=4, lr=0.01, epochs=2, counted=...):
        """The model is in "net.pt2", whatever its format. Returns what Fulgur has warned of."""
        shutil.rmtree(self.folder / "fulgur_logs", ignore_errors=True)
        np.savez(self.folder / "data.npz", **data)
        flags = models.flags(batch_size, lr, epochs)
        done = self.run_program(BIN / "fulgur", "fit", "--model.path", "net.pt2", *flags, *options)
        expected = models.train_in_python(model, loss_of, data, batch_size, lr, epochs, counted)
        run = self.folder / "fulgur_logs/version_0"
        np.testing.assert_allclose(models.logged(run, "train_loss"), expected.train, rtol=0, atol=1e-4)
        np.testing.assert_allclose(models.logged(run, "val_loss"), expected.val, rtol=0, atol=1e-4)

        [checkpoint] = run.glob("checkpoints/epoch*.ckpt")
        weights = torch.load(checkpoint, weights_only=True)["state_dict"]
        torch.testing.assert_close(dict(weights), dict(model.state_dict()), rtol=0, atol=1e-4)
        self.assertEqual(list(weights), list(model.state_dict()))
        model.load_state_dict(weights)
        return [line for line in done.stderr.splitlines() if "warning" in line]

    def check_classifier(self, model, x, y, saves=(export, trace, script), classes_last=False, kernels="tuned"):
        for save in saves:
            with self.subTest(save.__name__):
                net = copy.deepcopy(model).train()
                save(net, [x[:3]], self.folder / "net.pt2")

                def loss_of(x, y, net=net):
                    return (
                        F.cross_entropy(net(x).flatten(0, 1), y.flatten())
                        if classes_last
                        else F.cross_entropy(net(x), y)
                    )

                options = ["--model.loss", "cross_entropy", "--data.target", "y", "--trainer.kernels", kernels]
                self.assertEqual(self.check(net, loss_of, {"x": x, "y": y}, *options), [])


class WellKnownModels(Training):
    def test_resnet18(self):
        # It needs PyTorch's very rounding: one ReLU that flips changes the later steps.
        model = models.ResNet18()
        weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        model.load_state_dict(safetensors.torch.load_file(weights))
        x, y = torch.randn(6, 3, 64, 64), torch.randint(1000, (6,))
        self.check_classifier(model, x, y, saves=[export], kernels="libtorch")

    def test_a_smooth_resnet18(self):
        with mock.patch.object(F, "relu", F.silu), mock.patch.object(F, "max_pool2d", F.avg_pool2d):
            x, y = torch.randn(8, 3, 64, 64), torch.randint(1000, (8,))
            self.check_classifier(models.ResNet18(), x, y, saves=[export])

    def test_distilgpt2_with_its_own_loss(self):
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False).train()
        ids = torch.randint(50257, (5, 12))
        mask = (torch.arange(12) < torch.tensor([12, 9, 12, 7, 11])[:, None]).long()
        data = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
        export(model, {name: array[:3].clone() for name, array in data.items()}, self.folder / "net.pt2")
        options = ["--data.inputs", "[attention_mask, input_ids]", "--data.target", "labels"]

        def loss_of(ids, mask, labels):
            return model(input_ids=ids, attention_mask=mask, labels=labels).loss

        said = self.check(model, loss_of, data, *options, batch_size=2, lr=0.001, epochs=1, counted=np.s_[:, 1:])
        self.assertEqual(said, [])
        self.assertIs(model.lm_head.weight, model.transformer.wte.weight)

    def test_a_u_net(self):
        self.check_classifier(models.UNet(), torch.randn(10, 1, 16, 16), torch.randint(3, (10, 16, 16)))

    def test_a_recurrent_net_with_tied_weights(self):
        x, y = torch.randint(20, (2, 9, 7))
        self.check_classifier(models.Recurrent(), x, y, classes_last=True)

    def test_a_transformer_with_a_mask(self):
        model = models.Encoder()
        data = {"x": torch.randn(9, 6, 16), "padding": torch.arange(6) >= torch.randint(2, 7, (9, 1))}
        export(model, [array[:3] for array in data.values()], self.folder / "net.pt2")
        options = ["--model.loss", "mse_loss", "--data.inputs", "[x, padding]", "--data.target", "y"]
        data["y"] = torch.randn(9)
        self.check(model, lambda x, padding, y: F.mse_loss(model(x, padding)[:, 0], y), data, *options)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 3)
        self.register_buffer("average", torch.zeros(5))

    def forward(self, x):
        if self.training:
            self.average = 0.9 * self.average + 0.1 * x.mean(0)
            x = x + torch.randn_like(x)
        return self.linear(x - self.average)


class Controlled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 3)
        self.scale = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, x):
        y = self.linear(x)
        with torch.no_grad():
            size = y.abs().mean()
        with torch.autocast("cpu", torch.bfloat16):
            y = y + self.linear(x).float()
        y = torch.cond(x.sum() > 0, lambda y: y * 2, lambda y: y - 1, (y,))
        _, shift = torch.while_loop(
            lambda i, _: i < 3, lambda i, total: (i + 1, total + x[0, :3]), (torch.tensor(0), torch.zeros(3))
        )
        return y[:, torch.tensor([2, 0, 1])] * self.scale / size + shift + x[x > 0].sum() / (x.shape[0] // 2 + 1)


class Tallying(nn.Linear):
    def __init__(self, name="tally", persistent=True):
        super().__init__(5, 3)
        self.name = name
        self.register_buffer(name, torch.zeros(2, 5), persistent=persistent)

    def forward(self, x):
        getattr(self, self.name)[0].add_(x.mean(0))
        return super().forward(x)


class Modes(Training):
    def setUp(self):
        super().setUp()
        self.data = {"x": torch.randn(10, 5), "y": torch.randint(3, (10,))}
        self.example = [self.data["x"][:3]]

    def check_net(self, net, *options):
        options = ["--model.loss", "cross_entropy", "--data.target", "y", *options]
        return self.check(net, lambda x, y: F.cross_entropy(net(x), y), self.data, *options)

    def test_a_file_of_eval_mode_is_switched_on_and_says_what_it_may_lack(self):
        for save, warnings in [(export, 1), (trace, 1), (script, 0)]:
            with self.subTest(save.__name__):
                save(net := models.mlp().eval(), self.example, self.folder / "net.pt2")
                said = self.check_net(net, "--model.train_all_layers=true")
                self.assertEqual(sum("exported in eval mode" in line for line in said), warnings)

    def test_by_default_it_trains_in_eval_mode_and_says_so(self):
        for save in [export, trace, script]:
            with self.subTest(save.__name__):
                save(net := models.mlp().eval(), self.example, self.folder / "net.pt2")
                net.train = lambda _mode=True: None
                [said] = self.check_net(net)
                self.assertIn("set --model.train_all_layers", said)

    def test_a_batch_norm_without_a_momentum(self):
        # PyTorch can export it only in eval mode.
        net = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3, momentum=None)).eval()
        export(net, self.example, self.folder / "net.pt2")
        self.check_net(net, "--model.train_all_layers=true")

    def test_a_layer_that_was_frozen_stays_so(self):
        for save in [export, trace, script]:
            with self.subTest(save.__name__):
                net = models.mlp()
                net[0].requires_grad_(False)
                net[1].eval()
                save(net, self.example, self.folder / "net.pt2")
                net[1].train = lambda _mode: None
                self.check_net(net)

    def test_a_trace_whose_only_norm_was_frozen_stays_so(self):
        net = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3).eval())
        trace(net, self.example, self.folder / "net.pt2")
        net[1].train = lambda _mode: None
        self.assertEqual(self.check_net(net), [])

    def stderr_of_fit(self, batch_size=4, status=0):
        np.savez(self.folder / "data.npz", **self.data)
        flags = ["--model.path", "net.pt2", "--model.loss", "ce", "--data.target", "y", *models.flags(batch_size, 0.01)]
        return self.run_program(BIN / "fulgur", "fit", *flags, status=status).stderr

    def test_a_batch_norm_on_one_sample_is_refused(self):
        for save in [export, decomposed, trace]:
            with self.subTest(save.__name__):
                save(models.mlp(), self.example, self.folder / "net.pt2")
                self.assertIn('the batch norm "1" gets the shape [1, 16]', self.stderr_of_fit(batch_size=3, status=1))

    def test_writes_to_a_part_of_a_buffer_are_noticed(self):
        for save, name in [(export, "tally"), (trace, "tally"), (decomposed, "running_mean")]:
            with self.subTest(save.__name__):
                save(Tallying(name), self.example, self.folder / "net.pt2")
                self.assertIn(f'it changes "{name}"', warnings := self.stderr_of_fit())
                self.assertNotIn("checkpoints don't hold", warnings)
        export(Tallying(persistent=False), self.example, self.folder / "net.pt2")
        self.assertIn('changes "tally", which checkpoints don\'t hold', self.stderr_of_fit())

    def test_a_strict_export_keeps_the_names_of_tied_and_unused_weights(self):
        class Wasteful(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second, self.head, self.spare = (nn.Linear(5, size) for size in [5, 5, 3, 2])
                self.second.weight = self.first.weight

            def forward(self, x):
                return self.head(self.second(self.first(x).tanh()))

        export(net := Wasteful(), self.example, self.folder / "net.pt2", strict=True)
        self.check_net(net)

    def test_a_model_that_asks_for_its_mode_needs_a_second_file_or_a_script(self):
        net = Branching()
        export(net.train(), self.example, self.folder / "net.pt2")
        export(net.eval(), self.example, self.folder / "eval.pt2")
        self.assertEqual(self.check_net(net, "--model.eval_path", "eval.pt2"), [])
        self.assertIn('it calls aten::randn_like; it changes "average"', self.stderr_of_fit())
        script(net.train(), None, self.folder / "net.pt2")
        self.assertEqual(self.check_net(net), [])

    def test_a_program_that_has_been_decomposed(self):
        net = models.mlp()
        net[3].p = 0.0
        decomposed(net, self.example, self.folder / "net.pt2")
        self.assertEqual(self.check_net(net), [])

    def test_conditions_loops_and_scopes(self):
        export(net := Controlled(), self.example, self.folder / "net.pt2")
        self.assertEqual(self.check_net(net), [])
