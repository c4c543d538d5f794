"""For `transformers.Trainer`. It needs the `transformers` extra."""

from lightning_sampling.errors import require

for _module in ("transformers", "accelerate"):
    require(_module, "transformers")

from lightning_sampling.integrations.transformers.trainer import SamplingTrainer  # noqa: E402

__all__ = ["SamplingTrainer"]
