"""The finetune example, with the real pretrained weights."""

import huggingface_hub
import safetensors.torch
import torch
from support import BIN, InScratchFolder, write_fashion_mnist
from torch.nn import functional


def resnet18(weights, images):
    """timm doesn't install beside this PyTorch, so this is its network in PyTorch's own functions."""

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        )

    x = functional.max_pool2d(unit(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        shortcut = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        inner = unit(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        x = (unit(inner, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


class Finetune(InScratchFolder):
    def setUp(self):
        super().setUp()
        self.weights = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")

    def test_the_network_gives_the_logits_of_python(self):
        images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
        torch.save(images, self.folder / "images.pt")
        self.run_program(BIN / "resnet_logits", self.weights, "images.pt", "logits.pt")
        expected = resnet18(safetensors.torch.load_file(self.weights), images)
        torch.testing.assert_close(torch.load(self.folder / "logits.pt"), expected, rtol=0, atol=1e-4)

    def test_training_leaves_the_backbone_as_it_is(self):
        write_fashion_mnist(self.folder)
        options = [f"--model.weights={self.weights}", "--data.dir=.", "--data.batch_size=16", "--trainer.max_epochs=2"]
        self.run_program(BIN / "finetune", "fit", *options)
        trained = torch.load(next(self.folder.rglob("*.ckpt")))
        self.assertEqual(len(trained["optimizer_states"][0]["state"]), 2)
        for name, tensor in safetensors.torch.load_file(self.weights).items():
            self.assertTrue(trained["state_dict"][f"backbone.{name}"].equal(tensor), name)
