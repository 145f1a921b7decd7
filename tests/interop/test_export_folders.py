"""`fulgur export --original` writes folders that Transformers and PEFT load, with the trained model's outputs."""

import json

import numpy as np
import peft
import python_models as models
import test_export_command as command
import torch
import transformers
from PIL import Image
from torch import nn
from torch.testing import assert_close

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()

LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": 30, "max_position_embeddings": 8}
RUN = command.RUN


class Wrapper(nn.Module):
    def __init__(self, lm):
        super().__init__()
        self.lm = lm

    def forward(self, input_ids, y):
        outputs = self.lm(input_ids=input_ids, labels=y)
        return {"loss": outputs.loss, "logits": outputs.logits}


class Folders(command.Exporting):
    def setUp(self):
        super().setUp()
        self.ids, self.classes = torch.randint(1, 30, (12, 6)), torch.arange(12) % 3

    def train(self, net, y, line=""):
        np.savez(self.folder / "data.npz", input_ids=self.ids, y=y)
        models.export(net.train(), [self.ids[:4], y[:4].clone()], self.folder / "net.pt2")
        self.fit(f"{command.ARRAYS} --data.inputs [input_ids] {line}")
        return self.trained(net)

    def load(self, kind):
        loaded, report = kind.from_pretrained(self.folder / "tuned", output_loading_info=True)
        self.assertEqual({problem: keys for problem, keys in report.items() if keys}, {})
        return loaded

    def bert(self, kind=transformers.BertModel, name="base", **settings):
        kind(transformers.BertConfig(**TEXT | settings)).save_pretrained(self.folder / name, max_shard_size="2KB")
        return self.folder / name

    def test_a_new_head_on_a_sharded_encoder(self):
        base = self.bert()
        (base / "vocab.txt").write_text("[PAD]\n")
        (base / "onnx").mkdir()
        (base / "onnx/model.onnx").write_text("old")
        self.bert(transformers.BertForMaskedLM, "masked")
        lm = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
        self.train(Wrapper(lm), self.classes)
        for original in ["base", "masked"]:
            self.fulgur(f"export {RUN} tuned/ --original {original}")
            loaded = self.load(transformers.AutoModelForSequenceClassification)
            assert_close(loaded(self.ids).logits, lm(self.ids).logits)
            self.assertEqual(loaded.config.architectures, ["BertForSequenceClassification"])
            (self.folder / "tuned").rename(self.folder / f"from_{original}")
        files = sorted(file.name for file in (self.folder / "from_base").iterdir())
        self.assertEqual(files, ["config.json", "model.safetensors", "vocab.txt"])

        self.bert(name="deeper", num_hidden_layers=3)
        self.bert(name="wider", hidden_size=16)
        for line, message in [
            ("base --original base", "exists already"),
            ("base/tuned --original base", "within the original"),
            ("tuned --original deeper", "number of layers"),
            ("tuned --original wider", "has the shape"),
            ("tuned --original fulgur_logs", "config.json"),
        ]:
            self.assertIn(message, self.fulgur(f"export {RUN} {line}", status=1))
        self.assertEqual(list(self.folder.glob("tuned*")), [])

    def test_a_language_model_in_16_bits_with_more_tokens_stays_tied(self):
        config = transformers.LlamaConfig(**TEXT | {"vocab_size": 28, "tie_word_embeddings": True, "use_cache": False})
        transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(self.folder / "base")
        lm = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "base", dtype=torch.float32)
        lm.resize_token_embeddings(30)
        self.train(Wrapper(lm), self.ids)
        self.fulgur(f"export {RUN} tuned --original base")
        loaded = self.load(transformers.AutoModelForCausalLM)
        assert_close(loaded(self.ids).logits, lm(self.ids).logits)
        self.assertIs(loaded.lm_head.weight, loaded.model.embed_tokens.weight)
        assert_close(self.exported().module()(self.ids[:1])["logits"], lm(self.ids[:1]).logits)

    def test_a_model_whose_keys_transformers_renames_gets_its_classes(self):
        for i in range(9):
            folder = self.folder / "images" / ["cat", "dog", "öwl"][i % 3]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(torch.randint(255, (8, 8, 3)).byte().numpy()).save(folder / f"{i}.png")
        config = transformers.ViTConfig(**LAYERS, image_size=8, patch_size=4)
        transformers.ViTModel(config).save_pretrained(self.folder / "base")
        vit = transformers.AutoModelForImageClassification.from_pretrained(self.folder / "base", num_labels=3)
        x = torch.rand(4, 3, 8, 8)
        models.export(vit.train(), {"pixel_values": x, "labels": self.classes[:4]}, self.folder / "net.pt2")
        self.fit("--model.path net.pt2 --data.train images")
        self.fulgur(f"export {RUN} tuned --original base")
        loaded = self.load(transformers.AutoModelForImageClassification)
        assert_close(loaded(x).logits, self.trained(vit)(x).logits)
        self.assertEqual(loaded.config.id2label, {0: "cat", 1: "dog", 2: "öwl"})
        outputs = self.exported().module()(pixel_values=x[:1])
        self.assertIs(type(outputs), dict)
        assert_close(outputs, {"logits": vit(x[:1]).logits})

    def test_own_layers_go_into_a_file_of_their_own(self):
        class Net(nn.Module):
            def __init__(self, encoder):
                super().__init__()
                self.bert, self.classifier = encoder, nn.Linear(8, 3)

            def forward(self, input_ids, y):
                return nn.functional.cross_entropy(self.classifier(self.bert(input_ids)[0].mean(1)), y)

        net = self.train(Net(transformers.AutoModel.from_pretrained(self.bert())), self.classes)
        self.assertIn("other_weights.pt", self.fulgur(f"export {RUN} tuned --original base"))
        assert_close(self.load(transformers.AutoModel)(self.ids)[0], net.bert(self.ids)[0])
        assert_close(
            torch.load(self.folder / "tuned/other_weights.pt"), net.classifier.state_dict(prefix="classifier.")
        )

    def lora(self):
        base = self.bert(transformers.BertForSequenceClassification, num_labels=3)
        self.base = lambda: transformers.AutoModelForSequenceClassification.from_pretrained(base)
        config = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "word_embeddings"], use_dora=True)
        lm = peft.get_peft_model(self.base(), config)
        lm.save_pretrained(self.folder / "adapter")
        return lm

    def test_an_adapter(self):
        lm = self.train(Wrapper(self.lora()), self.classes).lm
        self.assertIn("adapter of PEFT", self.fulgur(f"export {RUN} tuned --original base", status=1))
        self.fulgur(f"export {RUN} tuned --original adapter")
        loaded = peft.PeftModel.from_pretrained(self.base(), self.folder / "tuned")
        assert_close(dict(loaded.state_dict()), dict(lm.state_dict()), rtol=0, atol=0)
        assert_close(loaded(input_ids=self.ids).logits, lm(input_ids=self.ids).logits)
        self.assertEqual(json.loads((self.folder / "tuned/adapter_config.json").read_text())["r"], 2)

    def test_an_adapter_is_refused_if_its_base_was_trained(self):
        lm = self.lora()
        lm.bert.pooler.requires_grad_(True)
        self.train(Wrapper(lm), self.classes)
        self.assertIn("pooler.dense.weight", self.fulgur(f"export {RUN} tuned --original adapter", status=1))
