"""Fine-tuning with `fulgur fit`, against eager PyTorch and Transformers."""

import copy
import csv

import numpy as np
import python_models as models
import torch
import torchmetrics.functional as tm
import transformers
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 30}
BERT = SIZES | {"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0, "num_hidden_layers": 2}
QUIET = "--trainer.accelerator cpu --trainer.enable_progress_bar false --trainer.enable_model_summary false"
CONFIG = """
model: {path: net.pt2, loss: cross_entropy, class_weights: balanced, label_smoothing: 0.1}
data: {train: data.npz, val: data.npz, inputs: [input_ids, attention_mask], target: labels, shuffle: false}
weights_path: pretrained.pt
weights_rename: {encoder: bert}
strict: false
optimizer:
  class_path: AdamW
  init_args:
    lr: 0.01
    eps: 1e-4
    weight_decay: 0.5
    freeze: [bert.embeddings, "*.layer.[0].attention"]
    unfreeze: [bert.embeddings.LayerNorm]
    param_groups:
      - {params: [bert], lr: 0.003}
      - {params: ["*.bias", "*.LayerNorm"], weight_decay: 0, name: no_decay}
lr_scheduler: {class_path: WarmupDecayLR, init_args: {warmup_steps: 0.25}}
trainer: {max_epochs: 3, log_every_n_steps: 1, callbacks: [LearningRateMonitor]}
"""


class FineTuning(InScratchFolder):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def fulgur(self, line):
        return self.run_program(BIN / "fulgur", *f"{line} {QUIET} --seed_everything 0".split())

    def prepare_bert(self):
        """Write a classifier of 3 classes, and the weights of one of 5 that has another name for its encoder."""
        old, self.net = (
            transformers.BertForSequenceClassification(transformers.BertConfig(**BERT, num_labels=count))
            for count in (5, 3)
        )
        self.labels = torch.tensor([0, 0, 1, 0, 2, 0, 0, 1] * 3)[:23]
        self.inputs = {"input_ids": torch.randint(30, (23, 6)), "attention_mask": torch.ones(23, 6).long()}
        self.inputs["attention_mask"][::2, 4:] = 0
        arrays = self.inputs | {"labels": self.labels}
        models.export(self.net, {key: rows[:4].clone() for key, rows in arrays.items()}, self.folder / "net.pt2")
        np.savez(self.folder / "data.npz", **arrays)
        np.savez(self.folder / "new.npz", **self.inputs)
        weights = {key.replace("bert.", "encoder."): value for key, value in old.state_dict().items()}
        torch.save(weights, self.folder / "pretrained.pt")
        self.net.bert.load_state_dict(old.bert.state_dict())
        (self.folder / "config.yaml").write_text(CONFIG, encoding="utf-8")

    def loss_of(self, net, rows):
        logits = net(**{key: values[rows] for key, values in self.inputs.items()}).logits
        weight = 23 / (3 * self.labels.bincount())
        return F.cross_entropy(logits, self.labels[rows], weight=weight, label_smoothing=0.1)

    def trained_in_python(self, schedule):
        net, groups = copy.deepcopy(self.net), []
        for name, parameter in net.named_parameters():
            if name.endswith("_embeddings.weight") or ".layer.0.attention." in name:
                continue
            lr, is_plain = 0.003 if name.startswith("bert.") else 0.01, "bias" in name or "LayerNorm" in name
            groups.append({"params": [parameter], "lr": lr, "weight_decay": 0 if is_plain else 0.5})
        optimizer = torch.optim.AdamW(groups, eps=1e-4)
        scheduler = transformers.get_scheduler(schedule, optimizer, num_warmup_steps=3, num_training_steps=9)
        losses, rates = [], []
        for rows in torch.arange(23).split(8) * 3:
            optimizer.zero_grad()
            (loss := self.loss_of(net, rows)).backward()
            losses.append(loss.item())
            rates.append(scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()
        return net.eval().requires_grad_(False), losses, rates

    def test_a_fine_tune_of_bert_is_pytorchs_however_its_batches_are_divided(self):
        self.prepare_bert()
        for schedule, division in [
            ("linear", "--data.batch_size 8"),
            ("cosine", "--data.batch_size 2 --trainer.accumulate_grad_batches 2 --trainer.devices 2"),
        ]:
            with self.subTest(schedule):
                self.fulgur(
                    f"fit predict -c config.yaml {division} --lr_scheduler.decay {schedule} --data.predict new.npz "
                    f"--trainer.default_root_dir {schedule} --model.metrics [per_class,confusion_matrix]"
                )
                run = self.folder / schedule / "fulgur_logs/version_0"
                net, losses, rates = self.trained_in_python(schedule)
                np.testing.assert_allclose(models.logged(run, "train_loss"), losses, rtol=0, atol=1e-5)
                logged_rates = list(dict.fromkeys(models.logged(run, "lr-AdamW/bert+no_decay")))
                np.testing.assert_allclose(logged_rates, list(dict.fromkeys(rates)), rtol=1e-9)
                weights = torch.load(run / "checkpoints/epoch=2-step=9.ckpt")["state_dict"]
                torch.testing.assert_close(dict(weights), dict(net.state_dict()), rtol=0, atol=1e-5)
                self.assertAlmostEqual(models.logged(run, "val_loss")[-1], self.loss_of(net, ...).item(), delta=1e-5)
                self.assert_reports_classes(run, net(**self.inputs).logits)

                [best] = run.glob("checkpoints/best-*.ckpt")
                net.load_state_dict(torch.load(best)["state_dict"])
                predicted = torch.cat([torch.load(file)[0] for file in sorted(run.glob("predictions/*.pt"))])
                torch.testing.assert_close(predicted, net(**self.inputs).logits)

    def assert_reports_classes(self, run, logits):
        classes = {"preds": logits, "target": self.labels, "task": "multiclass", "num_classes": 3}
        for name, score in [("precision", tm.precision), ("recall", tm.recall), ("f1", tm.f1_score)]:
            logged = [models.logged(run, f"val_{name}_{i}")[-1] for i in range(3)]
            np.testing.assert_allclose(logged, score(**classes, average="none"), rtol=1e-6)
        with (run / "confusion_matrices/val-epoch=2-step=9.csv").open(encoding="utf-8") as file:
            counts = [[int(cell) for cell in row[1:]] for row in list(csv.reader(file))[1:]]
        self.assertEqual(counts, tm.confusion_matrix(**classes).tolist())

    def test_a_mixture_of_experts_learns_as_in_pytorch_and_predicts_without_labels(self):
        config = transformers.MixtralConfig(**SIZES, num_hidden_layers=1, num_key_value_heads=1, use_cache=False)
        net, ids = transformers.MixtralForCausalLM(config), torch.randint(30, (12, 6))
        models.export(net, {"input_ids": ids[:4].clone(), "labels": ids[:4].clone()}, self.folder / "net.pt2")
        data = {"input_ids": ids, "labels": ids.clone()}
        np.savez(self.folder / "data.npz", **data)
        np.savez(self.folder / "new.npz", input_ids=ids)
        flags = " ".join(models.flags(batch_size=4, lr=0.5))
        self.fulgur(f"fit predict --model.path net.pt2 --data.target labels --data.predict new.npz {flags}")
        expected = models.train_in_python(net, lambda x, y: net(x, labels=y).loss, data, batch_size=4, lr=0.5)
        run = self.folder / "fulgur_logs/version_0"
        np.testing.assert_allclose(models.logged(run, "train_loss"), expected.train, rtol=0, atol=1e-5)
        predicted = torch.cat([torch.load(file)[0] for file in sorted(run.glob("predictions/*.pt"))])
        torch.testing.assert_close(predicted, net(ids).logits.detach())

    def test_scores_that_depend_on_the_labels_are_not_predicted_without_them(self):
        class Forced(nn.Linear):
            def __init__(self, in_place):
                super().__init__(3, 3)
                self.in_place = in_place

            def forward(self, x, labels):
                logits = super().forward(x)
                if self.in_place:
                    logits[:, 0] = labels
                else:
                    logits = logits + labels[:, None]
                return {"loss": logits.mean(), "logits": logits}

        np.savez(self.folder / "new.npz", x=torch.ones(4, 3))
        for in_place in [False, True]:
            models.export(Forced(in_place), [torch.ones(4, 3), torch.ones(4)], self.folder / "net.pt2")
            line = ["predict", "--model.path", "net.pt2", "--data.predict", "new.npz"]
            self.assertIn('"labels" is missing', self.run_program(BIN / "fulgur", *line, status=1).stderr)
