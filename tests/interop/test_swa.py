"""A config's StochasticWeightAveraging gives the weights that Lightning's does."""

import lightning
import numpy as np
import python_models as models
import torch
from support import BIN, InScratchFolder
from torch import nn
from torch.nn import functional as F


class Classifier(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def training_step(self, batch, _index):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.5)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


class StochasticWeightAveraging(InScratchFolder):
    def test_the_average_is_lightnings_also_after_a_resume(self):
        torch.manual_seed(0)
        x, y = torch.randn(12, 5), torch.randint(3, (12,))
        np.savez(self.folder / "data.npz", x=x, y=y)
        for name, middle, options in [
            ("plain", nn.Tanh(), {"swa_lrs": 0.05, "swa_epoch_start": 0.5, "annealing_epochs": 3}),
            ("norm", nn.BatchNorm1d(4), {"swa_lrs": 0.1, "swa_epoch_start": 3, "annealing_strategy": "linear"}),
        ]:
            with self.subTest(name):
                net = nn.Sequential(nn.Linear(5, 4), middle, nn.Linear(4, 3))
                models.export(net, [x], self.folder / "net.pt2")
                fit = [BIN / "fulgur", "fit", "--model.path=net.pt2", "--model.loss=ce", "--data.target=y"]
                fit += [*models.flags(4, 0.5, epochs=8), "--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.9"]
                fit += [f"--trainer.default_root_dir={name}", "--ckpt_path=last"]
                fit += [f"--trainer.callbacks={{class_path: StochasticWeightAveraging, init_args: {options}}}"]
                self.assertIn("saving the averaged weights", self.run_program(*fit, "--trainer.max_steps=16").stderr)
                self.run_program(*fit)

                swa = lightning.pytorch.callbacks.StochasticWeightAveraging(**options)
                quiet = dict.fromkeys(
                    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
                )
                trainer = lightning.Trainer(accelerator="cpu", max_epochs=8, callbacks=[swa], **quiet)
                trainer.fit(Classifier(net), torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 4))
                weights = torch.load(self.folder / name / "fulgur_logs/version_0/swa.ckpt")["state_dict"]
                # After measuring batch norms, Lightning steps the optimizer once more, and so spoils the module's copy.
                expected = dict(swa._average_model.net.named_parameters()) | dict(net.named_buffers())
                torch.testing.assert_close(dict(weights), expected, rtol=1e-4, atol=1e-5)
