"""`make compat` runs the Trainer's tests under `pytorch_lightning`. These are about the choice."""

from tests.helpers import run

PROGRAM = """
import importlib, sys, torch
import lightning_sampling as ls

def fit(package, positional=True):
    pl = importlib.import_module(package)

    class Model(pl.LightningModule):
        weight, moved = torch.ones(1, requires_grad=True), 0
        def on_before_batch_transfer(self, batch, dataloader_idx):
            self.moved += 1
            return batch
        def training_step(self, batch):
            return {"loss": self.weight.sum(), "per_sample_loss": batch[0].float()}
        def configure_optimizers(self):
            return torch.optim.SGD([self.weight])

    data = DataModule(ls.ArrayDataset([0, 0, 0, 1] * 4), sampler="priority", batch_size=4)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[ls.SamplingMonitor()], **quiet)
    try:
        trainer.fit(model := Model(), *[data][:positional], datamodule=None if positional else data)
    except ls.SamplingError as error:
        return str(error)
    easy, hard = data.sampler.class_difficulty()
    return model.moved == 4 and hard > easy
"""


def test_imported_before_either_package_it_suits_both():
    run("-c", PROGRAM + """
DataModule = ls.SamplingDataModule
assert fit("pytorch_lightning") == fit("lightning.pytorch") == True
""")  # fmt: skip


def test_one_package_does_not_import_the_other_and_a_mix_is_named():
    run("-c", PROGRAM + """
import pytorch_lightning
DataModule = ls.SamplingDataModule
assert fit("pytorch_lightning") == True and "lightning" not in sys.modules
import jsonargparse  # Nothing has named this class yet.
(parser := jsonargparse.ArgumentParser()).add_argument("--sampler", type=ls.SamplerLike)
assert parser.parse_args(["--sampler=RatioSampler"]).sampler.init_args.ratio == 1
for positional in (True, False):
    assert "mixes `lightning` and `pytorch_lightning`" in fit("lightning.pytorch", positional)
""")  # fmt: skip
