"""The public names. The package loads this module when one of them is first used."""

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.data.collate import Collate
from lightning_sampling.data.images.dataset import ImageTransform
from lightning_sampling.data.wrappers import (
    CBGSDataset,
    ConcatDataset,
    LazyDataset,
    RepeatDataset,
    RepeatFactorDataset,
    TransformedDataset,
    per_file,
)
from lightning_sampling.datamodules.images import ImageDataModule
from lightning_sampling.datamodules.long_tailed import DigitsDataModule, FashionMNISTDataModule
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.datamodules.sources import MultiSourceDataModule
from lightning_sampling.datamodules.splitting import SplitDataModule
from lightning_sampling.datamodules.table import TableDataModule
from lightning_sampling.engine.schedules import (
    Geometric,
    Halving,
    Harmonic,
    Linear,
    Sawtooth,
    Switch,
    Triangle,
)
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.callback import SamplingCallback
from lightning_sampling.integrations.lightning.loaders import EvaluationLoader, SamplingLoader
from lightning_sampling.integrations.lightning.monitor import SamplingMonitor
from lightning_sampling.integrations.lightning.prior import ClassPrior
from lightning_sampling.integrations.lightning.ranks import gather_predictions
from lightning_sampling.labels.finding import cross_labels, find_labels
from lightning_sampling.labels.groups import aspect_ratio_groups
from lightning_sampling.reporting.preview import Preview
from lightning_sampling.samplers.balanced import ClassBalancedSampler
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.cbgs import CBGSSampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler
from lightning_sampling.samplers.grouped import GroupSampler
from lightning_sampling.samplers.priority import ClassPrioritySampler
from lightning_sampling.samplers.ratio import RatioSampler
from lightning_sampling.samplers.repeat_factor import RepeatFactorSampler
from lightning_sampling.samplers.shuffle import ShuffleSampler
from lightning_sampling.samplers.stratified import ClassSampler
from lightning_sampling.samplers.weighted import WeightedSampler

__all__ = [
    "ArrayDataset",
    "CBGSDataset",
    "CBGSSampler",
    "ClassBalancedSampler",
    "ClassPrior",
    "ClassPrioritySampler",
    "ClassSampler",
    "Collate",
    "ConcatDataset",
    "ConcatSampler",
    "DigitsDataModule",
    "EvaluationLoader",
    "EvaluationSampler",
    "FashionMNISTDataModule",
    "Geometric",
    "GlobalBatchSampler",
    "GroupSampler",
    "Halving",
    "Harmonic",
    "ImageDataModule",
    "ImageTransform",
    "LazyDataset",
    "Linear",
    "MultiSourceDataModule",
    "Preview",
    "RatioSampler",
    "RepeatDataset",
    "RepeatFactorDataset",
    "RepeatFactorSampler",
    "SamplingCallback",
    "SamplingDataModule",
    "SamplingError",
    "SamplingLoader",
    "SamplingMonitor",
    "Sawtooth",
    "ShuffleSampler",
    "SplitDataModule",
    "Switch",
    "TableDataModule",
    "TransformedDataset",
    "Triangle",
    "WeightedSampler",
    "aspect_ratio_groups",
    "cross_labels",
    "find_labels",
    "gather_predictions",
    "per_file",
]
