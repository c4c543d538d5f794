"""The loaders that the DataModule is built on, for use in any DataModule or loop.

They are plain iterables, not `DataLoader`s, so Lightning neither rebuilds nor shards them.
"""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.trainer.states import TrainerStatus
from torch.utils.data import Subset

from lightning_sampling.engine.arrays import checksum
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.callback import (
    SamplingCallback,
    run_length,
    training_sampler,
)
from lightning_sampling.integrations.lightning.ranks import rank_options
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels, size_of
from lightning_sampling.labels.views import LabelledDataset, unwrapped
from lightning_sampling.loading.reader import (
    OPTION_DEFAULTS,
    Reader,
    check_dataset,
    check_options,
    prefetch_of,
)
from lightning_sampling.reporting.breakdown import Breakdown
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler
from lightning_sampling.samplers.priority import ClassPrioritySampler
from lightning_sampling.samplers.shuffle import ShuffleSampler

SamplerFactory = Callable[..., GlobalBatchSampler]


class _Loader:
    def __init__(self, dataset: Any, trainer: Trainer | None, options: dict[str, Any]) -> None:
        check_dataset(dataset)
        check_options(options)
        self.dataset, self.trainer = dataset, trainer
        if trainer is not None:
            # Without workers, pinning would only add a copy to the training thread.
            on_gpu = trainer.strategy.root_device.type == "cuda"
            options.setdefault("pin_memory", on_gpu and bool(options.get("num_workers")))
            SamplingCallback.attach(trainer)
        self._reader = Reader(dataset, options)

    def __getattr__(self, name: str) -> Any:
        """Options read as on a DataLoader."""
        if name not in OPTION_DEFAULTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._reader.options.get(name, OPTION_DEFAULTS[name])

    def close(self) -> None:
        """Stop any persistent workers."""
        self._reader.close()

    def _running_trainer(self) -> Trainer | None:
        trainer = self.trainer
        return trainer if trainer and trainer.state.status == TrainerStatus.RUNNING else None

    def _spare_reader(self) -> Reader:
        """For a pass beside the Trainer's own, whose workers must be left alone."""
        return Reader(self.dataset, self._reader.options)


class SamplingLoader(_Loader):
    """Training batches, exact under any strategy and after any resume.

    Args:
        dataset: any map-style dataset.
        sampler: a sampler's class, a `partial` of one, or a sampler that is built already.
        trainer: in a DataModule, `self.trainer`, which gives the rank and the run's length.
        labels: the labels, or the name of their column, if the dataset does not show them.
        options: `DataLoader` options, such as `num_workers` and `collate_fn`.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: SamplerFactory | GlobalBatchSampler | None = None,
        *,
        trainer: Trainer | None = None,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        seed: int = 0,
        labels: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(dataset, trainer, options)
        _check_trainer(trainer)
        self.data = with_labels(dataset, labels)
        if not isinstance(sampler, GlobalBatchSampler):
            common = {
                "batch_size": batch_size,
                "global_batch_size": global_batch_size,
                "seed": seed,
            }
            sampler = build_sampler(sampler, self.data, common | rank_options(trainer))
            if isinstance(rows := unwrapped(dataset), Subset):  # Labels can miss another split.
                indices = np.asarray(rows.indices, np.int64)
                sampler.data_settings = {"the training split": f"checksum {checksum(indices)}"}
        _check_size(sampler, dataset)
        _check_rank(sampler, trainer)
        sampler.prepare(run_length(trainer, len(sampler)), prefetch_of(options))
        self.sampler = self.batch_sampler = sampler

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown.of(self.sampler, self.data)

    @cached_property
    def class_breakdown(self) -> Breakdown:
        """By the model's classes, which crossed labels or sources are not."""
        labels = find_labels(self.data)
        return Breakdown("class", labels if labels.index_logits else find_labels(self.dataset))

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        if (fetch := private.current_fetch()) is not None and fetch.for_training:
            self.trainer = fetch.trainer  # Whether or not it was named.
            SamplingCallback.attach(fetch.trainer)
            return self._training_pass(fetch.trainer)
        if fetch is not None or self._is_reserved():
            return _read_pass(_rewound_copy(self.sampler), self._spare_reader())
        return self._own_pass()

    def state_dict(self) -> dict[str, Any]:
        """For a loop of your own. Under a Trainer, `SamplingCallback` keeps the state."""
        return self.sampler.state_dict() if self.trainer is None else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state:
            self.sampler.load_state_dict(state)

    def _is_reserved(self) -> bool:
        """Whether a running Trainer trains on this sampler, or has yet to choose."""
        if (trainer := self._running_trainer()) is None:
            return False
        return not private.training_loaders(trainer) or training_sampler(trainer) is self.sampler

    def _training_pass(self, trainer: Trainer) -> Iterator[Any]:
        # A generator: after a resume, Lightning calls iter() before it sets the epoch.
        _check_trainer(trainer)
        _check_rank(self.sampler, trainer)
        if training_sampler(trainer) is not self.sampler:
            raise SamplingError(
                "What wraps this SamplingLoader hides its sampler from the Trainer. Return the "
                "loader itself, or give the wrapper its `batch_sampler` as an attribute."
            )
        self.sampler.seek(trainer.current_epoch, private.batches_done(trainer))
        yield from self._own_pass(int(min(len(self), trainer.num_training_batches)))

    def _own_pass(self, stop: int | None = None) -> Iterator[Any]:
        self._limit_prefetch(self.sampler.max_prefetch)
        return _read_pass(self.sampler, self._reader, stop)

    def _limit_prefetch(self, most: int | None) -> None:
        options = self._reader.options
        if most is None or prefetch_of(options) <= most:
            return
        workers = min(options["num_workers"], most)
        warnings.warn(
            f"With update_every={most}, only {most} batches can be drawn ahead: using "
            f"num_workers={workers} and prefetch_factor={most // workers}.",
            stacklevel=2,
        )
        options.update(num_workers=workers, prefetch_factor=most // workers)
        self._reader.close()


class EvaluationLoader(_Loader):
    """Validation, test or prediction batches: each sample once, on any number of devices.

    The arguments are those of `SamplingLoader`. Only feedback from validation needs `labels`.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        trainer: Trainer | None = None,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        seed: int = 0,
        labels: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(dataset, trainer, options)
        self._seed, self._labels = seed, labels
        self.sampler = self.batch_sampler = EvaluationSampler(
            dataset,
            batch_size=batch_size,
            global_batch_size=global_batch_size,
            **rank_options(trainer),
        )
        if trainer is not None and trainer.predicting:
            self.batch_sampler = private.with_batch_indices(self.sampler)

    @cached_property
    def labels(self) -> Labels:
        return find_labels(with_labels(self.dataset, self._labels))

    def __len__(self) -> int:
        return len(self.sampler) if self.trainer is None else self.sampler.most_steps

    def __iter__(self) -> Iterator[Any]:
        if (fetch := private.current_fetch()) is not None:
            return self._pass_for(fetch.trainer)
        return self._pass(self._spare_reader() if self._running_trainer() else self._reader)

    def _pass_for(self, trainer: Trainer) -> Iterator[Any]:
        # A generator, since an error within iter() would be lost in Lightning's teardown.
        _check_rank(self.sampler, trainer)
        if trainer is not self.trainer and self.sampler.num_replicas > 1:
            raise SamplingError(
                "On several devices, an EvaluationLoader must know its Trainer. Give it "
                "trainer=self.trainer; for a DataModule inside another, set inner.trainer."
            )
        yield from self._pass(self._reader)
        yield from [private.Idle()] * (len(self) - len(self.sampler))

    def _pass(self, reader: Reader) -> Iterator[Any]:
        blocks = map(self.sampler.rows, range(len(self.sampler)))
        yield from reader(
            (np.arange(rows.start, rows.stop), (self._seed, "evaluation", rows.start))
            for rows in blocks
        )


def _read_pass(
    sampler: GlobalBatchSampler, reader: Reader, stop: int | None = None
) -> Iterator[Any]:
    start = sampler.start_pass()
    batches = islice(sampler.batches(start), None if stop is None else max(stop - start, 0))
    origins = ((sampler.seed, sampler.epoch, sampler.rank, step) for step in count(start))
    for step, batch in enumerate(reader(zip(batches, origins, strict=False)), start + 1):
        sampler.step = step
        yield batch


def _rewound_copy(sampler: GlobalBatchSampler) -> GlobalBatchSampler:
    """For whoever reads the training set beside a fit, which must not notice."""
    if isinstance(sampler, ClassPrioritySampler):
        sampler.wait_for_losses()  # A gather in progress cannot be copied.
    sampler = copy.deepcopy(sampler)
    sampler.seek(sampler.epoch, 0)
    return sampler


def with_labels(dataset: Any, labels: Any) -> Any:
    """Apply a `labels=` option: None, a column's name, or the labels themselves."""
    if labels is None:
        return dataset
    if isinstance(labels, str):
        labels = find_labels(dataset, labels)
    if (size := size_of(labels)) != len(dataset):
        raise SamplingError(
            f"There are {size:,} labels for {len(dataset):,} samples: give one each."
        )
    return LabelledDataset(dataset, labels)


def build_sampler(
    factory: SamplerFactory | None, data: Any, common: dict[str, Any]
) -> GlobalBatchSampler:
    """Call a sampler's class or `partial`. What the `partial` sets wins over `common`."""
    factory = factory or ShuffleSampler
    if not callable(factory):
        raise SamplingError(
            f"sampler={factory!r} is not valid: use partial(RatioSampler, ratio=3)."
        )
    bound: Mapping[str, Any] = getattr(factory, "keywords", {})
    if bound.keys() & {"batch_size", "global_batch_size"}:
        common = common | {"batch_size": None, "global_batch_size": None}
    names = _parameter_names(getattr(factory, "func", factory))
    if unknown := bound.keys() - {*names, *common, "steps_per_epoch"} if names else None:
        raise SamplingError(
            f"The sampler has no option {listing(sorted(unknown))}. "
            f"Its options are {listing([*names[1:], 'steps_per_epoch'], most=40)}."
        )
    has_data = getattr(factory, "args", ()) or (names and names[0] in bound)
    keywords = {name: value for name, value in common.items() if name not in bound}
    sampler = factory(**keywords) if has_data else factory(data, **keywords)
    if not isinstance(sampler, GlobalBatchSampler):
        raise SamplingError(f"{type(sampler).__name__} must be a subclass of GlobalBatchSampler.")
    return sampler


def _parameter_names(factory: Any) -> list[str]:
    """Only for this library's samplers: another's `**options` may take anything."""
    if not getattr(factory, "__module__", "").startswith("lightning_sampling.samplers."):
        return []
    parameters = inspect.signature(factory).parameters
    return [name for name in parameters if name not in ("options", "steps_per_epoch")]


def _check_trainer(trainer: Trainer | None) -> None:
    if trainer is not None and trainer.overfit_batches:  # type: ignore[attr-defined]
        raise SamplingError(
            "overfit_batches replaces the sampler, and so changes what is sampled. To overfit, "
            "train on a small Subset; to shorten epochs, use limit_train_batches."
        )


def _check_size(sampler: GlobalBatchSampler, dataset: Any) -> None:
    if sampler.size != len(dataset):
        raise SamplingError(
            f"The sampler covers {sampler.size:,} samples, but the dataset has {len(dataset):,}. "
            "Build both from the same data."
        )


def _check_rank(sampler: GlobalBatchSampler | EvaluationSampler, trainer: Trainer | None) -> None:
    ranks = {"num_replicas": sampler.num_replicas, "rank": sampler.rank}
    if trainer is not None and ranks != rank_options(trainer):
        raise SamplingError(
            f"The sampler was built for {ranks}, but the Trainer runs {rank_options(trainer)}. "
            "Build the loader in a dataloader hook, and give it the sampler's class or a partial."
        )
