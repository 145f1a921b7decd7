"""Fulgur's metrics give the results of torchmetrics."""

import itertools

import torch
import torchmetrics
from support import BIN, InScratchFolder

CLASSES = 5
THEIR_NAMES = {"F1": "F1Score", "MSE": "MeanSquaredError", "MAE": "MeanAbsoluteError", "R2": "R2Score"}


def classified(task, form, ignored, size):
    """Coarse scores have ties, and in multiclass the last class is never the target."""
    shape = (size,) if task == "binary" else (size, CLASSES)
    target = torch.randint(CLASSES - 1, (size,)) if task == "multiclass" else torch.randint(2, shape)
    scores = {
        "logits": 3 * torch.randn(shape),
        "probabilities": torch.rand(shape).softmax(1) if task == "multiclass" else torch.rand(shape).round(decimals=1),
        "labels": target.flip(0),
    }[form]
    return scores, target if ignored is None else target.where(torch.rand(target.shape) > 0.2, ignored)


def classification_cases():
    for name, task, form, average, ignored, top_k in itertools.product(
        ["Accuracy", "Precision", "Recall", "F1", "AUROC", "ConfusionMatrix"],
        ["multiclass", "binary", "multilabel"],
        ["logits", "probabilities", "labels"],
        [None, "micro", "macro", "weighted", "none"],
        [None, -1],
        [1, 2],
    ):
        options = {"task": task, "ignore_index": ignored, "num_classes": CLASSES}
        if top_k > 1 and (task != "multiclass" or form == "labels" or name in ("AUROC", "ConfusionMatrix")):
            continue
        if name == "AUROC" and (form == "labels" or (task, average) == ("multiclass", "micro")):
            continue
        if average and (task == "binary" or name == "ConfusionMatrix"):
            continue
        options |= ({"average": average} if average else {}) | ({"top_k": top_k} if top_k > 1 else {})
        theirs = getattr(torchmetrics, THEIR_NAMES.get(name, name))(**options, num_labels=CLASSES)
        yield name, options, theirs, [classified(task, form, ignored, size) for size in (17, 30, 9)]


def other_cases():
    for name, outputs in itertools.product(["MSE", "MAE", "R2"], [(), (3,)]):
        batches = [(torch.randn(size, *outputs), torch.randn(size, *outputs) + 2) for size in (4, 9)]
        yield name, {}, getattr(torchmetrics, THEIR_NAMES[name])(), batches
    for name in ["Sum", "Min", "Max"]:
        yield name, {}, getattr(torchmetrics, f"{name}Metric")(), [(torch.randn(size, 2),) for size in (4, 9)]
    yield "Mean", {}, torchmetrics.MeanMetric(), [(torch.randn(size), torch.rand(size)) for size in (4, 9)]
    for options in [{}, {"ignore_index": 2}]:
        batches = [(torch.randn(size, 6, 7), torch.randint(7, (size, 6))) for size in (2, 3)]
        yield "Perplexity", options, torchmetrics.text.Perplexity(**options), batches


class Metrics(InScratchFolder):
    def test_all_agree(self):
        torch.manual_seed(0)
        cases = [*classification_cases(), *other_cases()]
        tasks = [{"metric": name, "options": options, "batches": batches} for name, options, _, batches in cases]
        torch.save(tasks, self.folder / "cases.pt")
        self.run_program(BIN / "score", "cases.pt", "values.pt")
        for (name, options, theirs, batches), ours in zip(cases, torch.load(self.folder / "values.pt"), strict=True):
            with self.subTest(name, **options):
                for batch in batches:
                    theirs.update(*batch)
                torch.testing.assert_close(ours.double(), theirs.compute().double(), rtol=1e-5, atol=1e-6)
