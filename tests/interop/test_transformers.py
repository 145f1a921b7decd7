"""Fulgur reads what Transformers saves, and Transformers what Fulgur does."""

import safetensors.torch
import torch
import transformers
from support import BIN, InScratchFolder

transformers.logging.disable_progress_bar()

LAYERS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
# All tie their head to their embedding. BERT ties a bias too, and T5 has four names for one tensor.
MODELS = [
    (transformers.GPT2LMHeadModel, LAYERS | {"bos_token_id": 0, "eos_token_id": 0, "n_positions": 8}),
    (transformers.BertForMaskedLM, LAYERS | {"intermediate_size": 8, "max_position_embeddings": 8}),
    (transformers.T5ForConditionalGeneration, LAYERS | {"d_ff": 8, "d_kv": 4}),
]


def tiny_models():
    torch.manual_seed(0)
    for kind, settings in MODELS:
        yield kind.__name__, kind(kind.config_class(**settings))


class Transformers(InScratchFolder):
    def assert_same(self, actual, expected):
        torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)

    def test_a_model_in_shards_is_read_by_its_folder_or_index(self):
        for name, model in tiny_models():
            with self.subTest(name):
                model.save_pretrained(self.folder / "whole" / name)
                model.save_pretrained(self.folder / name, max_shard_size="2KB")
                self.assertGreater(len(list((self.folder / name).glob("*.safetensors"))), 2)
                expected = safetensors.torch.load_file(self.folder / "whole" / name / "model.safetensors")
                for path in [name, f"{name}/model.safetensors.index.json", f"whole/{name}"]:
                    self.run_program(BIN / "convert", path, "read.pt")
                    self.assert_same(torch.load(self.folder / "read.pt"), expected)
                self.run_program(BIN / "fulgur", "convert", name, f"{name}.safetensors")
                self.assert_same(safetensors.torch.load_file(self.folder / f"{name}.safetensors"), expected)

    def test_weights_with_each_tied_tensor_once_load_as_a_pretrained_model(self):
        for name, model in tiny_models():
            with self.subTest(name):
                torch.save({"state_dict": model.state_dict()}, self.folder / "trained.ckpt")
                model.config.save_pretrained(self.folder / name)
                self.run_program(BIN / "fulgur", "convert", "--tied-once", "trained.ckpt", f"{name}/model.safetensors")
                loaded, report = type(model).from_pretrained(self.folder / name, output_loading_info=True)
                self.assertEqual({problem: keys for problem, keys in report.items() if keys}, {})
                self.assert_same(loaded.state_dict(), model.state_dict())
                self.assertIs(loaded.get_output_embeddings().weight, loaded.get_input_embeddings().weight)

                model.save_pretrained(self.folder / "theirs")
                ours, theirs = (self.folder / part / "model.safetensors" for part in [name, "theirs"])
                self.assert_same(safetensors.torch.load_file(ours), safetensors.torch.load_file(theirs))
