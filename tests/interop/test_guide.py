"""The guide's three walk-throughs, run from the very blocks of its page."""

import contextlib
import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
import transformers
from PIL import Image
from support import BIN, ROOT, InScratchFolder
from torch.testing import assert_close

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()

PAGE = (ROOT / "docs/guide/02-fit.md").read_text(encoding="utf-8")
PARTS = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])


class Guide(InScratchFolder):
    def follow(self, heading):
        """Do what a reader does, and return what that prints. `self.folder` follows the reader's `cd`."""
        (self.folder / "examples").symlink_to(ROOT / "examples")
        path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
        torch.manual_seed(0)
        printed, names = io.StringIO(), {}
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", PARTS[heading], re.MULTILINE | re.DOTALL):
            if language == "python":
                with contextlib.chdir(self.folder), contextlib.redirect_stdout(printed):
                    exec(code, names)
            else:
                self.assertEqual(language, "sh")
                done = self.run_program("env", f"PATH={path}", "sh", "-ec", code + "pwd")
                *lines, folder = done.stdout.splitlines()
                self.folder = Path(folder)
                print(*lines, done.stderr, sep="\n", file=printed)
        return printed.getvalue()

    def table(self, name):
        return pd.read_csv(self.folder / name)

    def shipped(self):
        """The exported model as PyTorch loads it, and what it says of its data."""
        extra = {"fulgur.json": ""}
        program = torch.export.load(self.folder / "model.pt2", extra_files=extra)
        return program.module(), json.loads(extra["fulgur.json"])["data"]

    def assert_gives(self, scores, predictions):
        probabilities = torch.tensor(predictions.filter(like="probability_").to_numpy(), dtype=torch.float32)
        assert_close(scores.softmax(1).float(), probabilities, rtol=0, atol=1e-4)

    def test_a_table(self):
        printed = self.follow("A table")
        new, predictions = self.table("new.csv"), self.table("predictions.csv")
        species = sorted(set(new.Species))
        self.assertEqual(list(predictions), ["Individual ID", "Species", *(f"probability_{name}" for name in species)])
        self.assertEqual(list(predictions["Individual ID"]), list(new["Individual ID"]))
        right = predictions.Species == new.Species
        self.assertEqual(len(right), 34)
        self.assertGreaterEqual(right.sum(), 32)
        self.assertAlmostEqual(float(re.search(r"test_accuracy +(\S+)", printed)[1]), right.mean(), places=4)
        pd.testing.assert_frame_equal(self.table("shipped.csv"), predictions)

        def numbers(cells, kind, categories):
            if kind == "Date":
                return (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days
            if kind == "Text":
                return cells.map({name: place for place, name in enumerate(categories)})
            return cells

        model, data = self.shipped()
        columns = [numbers(new[name], **code) for name, code in zip(data["columns"], data["codes"], strict=True)]
        self.assert_gives(model(torch.tensor(np.stack(columns, 1), dtype=torch.float32)), predictions)

        ranked = re.findall(r"^ +\d +(0\.0+1) +(\[\S+\]) +(\S+)", printed, re.MULTILINE)
        combinations = [(lr, mlp) for lr in ["0.01", "0.001"] for mlp in ["[16]", "[32,32]"]]
        self.assertCountEqual([(lr, mlp) for lr, mlp, _ in ranked], combinations)
        losses = [float(loss) for _, _, loss in ranked]
        self.assertEqual(losses, sorted(losses))

    def test_a_pretrained_text_encoder(self):
        printed = self.follow("A pretrained text encoder")
        new, predictions = self.table("new.csv"), self.table("predictions.csv")
        self.assertEqual(
            list(predictions), ["ticket", "team", *(f"probability_{name}" for name in sorted(set(new.team)))]
        )
        self.assertEqual(list(predictions.ticket), list(new.ticket))
        tuned = transformers.AutoModelForSequenceClassification.from_pretrained(self.folder / "tuned")
        self.assertGreaterEqual((predictions.team == new.team).sum(), 12)  # Of 15
        self.assertIn("'label': 'delivery'", printed)

        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "tuned")
        tokens = tokenizer(list(new.text), padding=True, return_token_type_ids=False, return_tensors="pt")
        self.assert_gives(tuned(**tokens).logits, predictions)
        self.assert_gives(self.shipped()[0](**tokens)["logits"], predictions)

        original = safetensors.torch.load_file(self.folder / "original/model.safetensors")
        changed = [key for key, tensor in tuned.state_dict().items() if not tensor.equal(original[key])]
        self.assertEqual(
            {re.match(r"(?:bert\.)?(encoder\.layer\.\d|\w+)", key)[1] for key in changed},
            {"encoder.layer.4", "encoder.layer.5", "pooler", "classifier"},
        )

    def test_a_folder_of_images(self):
        self.follow("A folder of images")
        predictions = self.table("predictions.csv")
        names = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
        self.assertEqual(list(predictions), ["id", "prediction", *(f"probability_{name}" for name in sorted(names))])
        files = sorted((self.folder / "new_images").iterdir())
        self.assertEqual(list(predictions.id), [f"new_images/{file.name}" for file in files])
        truth = names[self.table(ROOT / "examples/digits/digits.csv").label[::10]]
        self.assertGreater((predictions.prediction == truth).mean(), 0.93)
        pd.testing.assert_frame_equal(self.table("shipped.csv"), predictions)

        images = [Image.open(file).convert("RGB").resize((16, 16), Image.Resampling.BILINEAR) for file in files]
        self.assert_gives(self.shipped()[0](torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255), predictions)
