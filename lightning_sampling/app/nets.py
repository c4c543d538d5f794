"""Reference networks. Each ends in a `Linear` layer, which two-stage training retrains."""

import math
import sys
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from lightning_sampling.errors import SamplingError, require

DEFAULT_PRETRAINED = "microsoft/resnet-50"


class MLP(nn.Sequential):
    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        hidden: Sequence[int] = (256,),
        dropout: float = 0,
    ) -> None:
        widths = [math.prod(input_shape), *hidden]
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in pairwise(widths):
            layers += [
                nn.Linear(inputs, outputs),
                nn.ReLU(),
                *([nn.Dropout(dropout)] if dropout else []),
            ]
        super().__init__(*layers, nn.Linear(widths[-1], num_classes))


class SmallCNN(nn.Sequential):
    def __init__(
        self, input_shape: Sequence[int], num_classes: int, channels: Sequence[int] = (16, 32)
    ) -> None:
        if len(input_shape) != 3:
            raise SamplingError(
                f"The CNN needs images, not samples of shape {input_shape}: use model=mlp."
            )
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([input_shape[0], *channels]):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            layers += [
                convolution,
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
                nn.MaxPool2d(2, ceil_mode=True),
            ]
        grid = [min(math.ceil(side / 2 ** len(channels)), 7) for side in input_shape[1:]]
        head = nn.Linear(channels[-1] * math.prod(grid), num_classes)
        super().__init__(*layers, nn.AdaptiveAvgPool2d((grid[0], grid[1])), nn.Flatten(), head)


class PretrainedNet(nn.Module):
    """An image classifier from the Hugging Face Hub or a folder, with a new head."""

    def __init__(self, name: str, num_classes: int) -> None:
        super().__init__()
        transformers = require("transformers", "pretrained")
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        try:
            self.model = transformers.AutoModelForImageClassification.from_pretrained(
                name,
                num_labels=num_classes,
                ignore_mismatched_sizes=True,
                use_safetensors=True,
                trust_remote_code=False,
            ).float()  # It may be stored in half precision. The Trainer's precision decides.
        except (OSError, require("safetensors", "pretrained").SafetensorError) as error:
            raise SamplingError(
                f"Cannot load the model {name} ({str(error)[:200]}). Check its name and the "
                "network. If a download was cut off, delete what it left, and run again."
            ) from error
        self.train()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(pixel_values=images).logits
        return logits
