from .data.arrays import ArrayDataset as ArrayDataset
from .data.collate import Collate as Collate
from .data.images.transform import ImageTransform as ImageTransform
from .data.wrappers import (
    CBGSDataset as CBGSDataset,
    ConcatDataset as ConcatDataset,
    LazyDataset as LazyDataset,
    RepeatDataset as RepeatDataset,
    RepeatFactorDataset as RepeatFactorDataset,
    TransformedDataset as TransformedDataset,
    per_file as per_file,
)
from .datamodules.images import ImageDataModule as ImageDataModule
from .datamodules.long_tailed import (
    DigitsDataModule as DigitsDataModule,
    FashionMNISTDataModule as FashionMNISTDataModule,
)
from .datamodules.module import SamplingDataModule as SamplingDataModule
from .datamodules.sources import MultiSourceDataModule as MultiSourceDataModule
from .datamodules.splitting import SplitDataModule as SplitDataModule
from .datamodules.table import TableDataModule as TableDataModule
from .engine.schedules import (
    Geometric as Geometric,
    Halving as Halving,
    Harmonic as Harmonic,
    Linear as Linear,
    Sawtooth as Sawtooth,
    Switch as Switch,
    Triangle as Triangle,
)
from .engine.stages import Stages as Stages
from .errors import SamplingError as SamplingError
from .feedback.protocol import Feedback as Feedback, Losses as Losses
from .integrations.lightning.batch_info import BatchInfo as BatchInfo
from .integrations.lightning.callback import SamplingCallback as SamplingCallback
from .integrations.lightning.loaders import (
    EvaluationLoader as EvaluationLoader,
    SamplingLoader as SamplingLoader,
)
from .integrations.lightning.monitor import SamplingMonitor as SamplingMonitor
from .integrations.lightning.prior import ClassPrior as ClassPrior
from .integrations.lightning.ranks import gather_predictions as gather_predictions
from .integrations.lightning.sample_history import SampleHistory as SampleHistory
from .labels.finding import cross_labels as cross_labels, find_labels as find_labels
from .labels.groups import aspect_ratio_groups as aspect_ratio_groups
from .loading.naming import SamplerLike as SamplerLike
from .reporting.draw_log import DrawLog as DrawLog
from .reporting.preview import Preview as Preview
from .reporting.sample_losses import SampleLosses as SampleLosses
from .samplers.balanced import ClassBalancedSampler as ClassBalancedSampler
from .samplers.base import GlobalBatchSampler as GlobalBatchSampler
from .samplers.cbgs import CBGSSampler as CBGSSampler
from .samplers.classes import ClassSampler as ClassSampler
from .samplers.concat import ConcatSampler as ConcatSampler
from .samplers.evaluation import EvaluationSampler as EvaluationSampler
from .samplers.grouped import GroupSampler as GroupSampler
from .samplers.priority import ClassPrioritySampler as ClassPrioritySampler
from .samplers.ratio import RatioSampler as RatioSampler
from .samplers.repeat_factor import RepeatFactorSampler as RepeatFactorSampler
from .samplers.shuffle import ShuffleSampler as ShuffleSampler
from .samplers.weighted import WeightedSampler as WeightedSampler
