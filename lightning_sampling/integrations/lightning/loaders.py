"""The public loaders, for any DataModule or loop. Only a Trainer makes them import Lightning."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import ConcatDataset

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.accelerate import announcing_the_end
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.trainers import (
    check_rank,
    early_device,
    evaluation_loaders,
    is_running,
    own_training_loaders,
    rank_options,
    run_length,
    training_loaders,
)
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels, find_stored_labels, with_labels
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.loading.factory import SamplerFactory, build_sampler
from lightning_sampling.loading.loaders import BatchLoader, OrderedLoader
from lightning_sampling.loading.naming import SamplerLike
from lightning_sampling.loading.options import check_dataset
from lightning_sampling.reporting.breakdown import Breakdown
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler
from lightning_sampling.samplers.state import upgraded

if TYPE_CHECKING:
    from lightning_sampling.integrations.lightning.bases import Trainer


class SamplingLoader(BatchLoader):
    """Training batches, exact under any strategy and after any resume.

    Args:
        dataset: any map-style dataset.
        sampler: a sampler's class, a `partial` of one, its name in plain data, or a sampler
            that is built already.
        trainer: in a DataModule, `self.trainer`, which gives the rank and the run's length.
        labels: the labels, or the name of their column, if the dataset does not show them.
        options: `DataLoader` options, such as `num_workers` and `collate_fn`.
    """

    def __init__(
        self,
        dataset: Any,
        sampler: SamplerLike | SamplerFactory | GlobalBatchSampler = None,
        *,
        trainer: "Trainer | None" = None,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        seed: int | None = None,
        labels: Any = None,
        **options: Any,
    ) -> None:
        check_dataset(dataset)
        self.trainer, self.data = trainer, with_labels(dataset, labels)
        self.build: SamplerFactory | None = None
        """Builds the sampler again, on other data."""
        if not isinstance(sampler, GlobalBatchSampler):
            common = {
                "batch_size": batch_size,
                "global_batch_size": global_batch_size,
                "seed": seed,
            }
            self.build = partial(build_sampler, sampler, **common, **rank_options(trainer))
            sampler = self.build(self.data)
        length = run_length(trainer, len(sampler))
        super().__init__(dataset, sampler, length, **_defaults_for(trainer, options))
        self.latest_prior: Any = None
        """Where `ClassPrior.of` keeps its answer until the shares change."""
        if trainer is not None:
            self._join(trainer)

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown.of(self.sampler, self.data)

    @cached_property
    def class_breakdown(self) -> Breakdown:
        """By the model's classes, which crossed labels or sources are not."""
        found = Breakdown.by_class(self.data)
        is_numbered = all(isinstance(label, int) for label in found.labels.classes)
        return found if is_numbered else Breakdown.by_class(self.dataset)

    def sources_of(self, indices: Ints) -> Ints:
        if isinstance(self.sampler, ConcatSampler):
            return self.sampler.sources_of(indices)
        if isinstance(joined := unwrapped(self.dataset), ConcatDataset):
            return np.searchsorted(joined.cumulative_sizes, indices, side="right")
        return self._sources.codes[indices]

    @cached_property
    def _sources(self) -> Labels:
        return find_labels(self.dataset, "sources")

    def __iter__(self) -> Iterator[Any]:
        if (fetch := private.current_fetch()) is not None and fetch.for_training:
            self.trainer = fetch.trainer  # Whether or not it was named.
            _attach_callback(fetch.trainer)
            return self._training_pass(fetch.trainer)
        if fetch or self._is_reserved():
            return self.side_pass()
        return announcing_the_end(super().__iter__(), self.sampler)

    def state_dict(self) -> dict[str, Any]:
        """For a loop of your own. Under a Trainer, `SamplingCallback` keeps the state."""
        return super().state_dict() if self.trainer is None else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state and self.build is not None and not upgraded(state)["reshuffles"]:
            self._use_stored_labels(self.build, state["fingerprint"])
        super().load_state_dict(state)

    def _use_stored_labels(self, build: SamplerFactory, saved: Mapping[str, Any]) -> None:
        """A run that began in format 1 applied no `target_transform`, and ignored no label."""

        def fits(sampler: GlobalBatchSampler) -> bool:
            own = sampler.fingerprint()
            return all(own.get(key) == saved.get(key) for key in ("labels", "ignore", "weights"))

        if not fits(self.sampler):
            with suppress(SamplingError):
                data = with_labels(self.dataset, find_stored_labels(self.data))
                if fits(sampler := build(data)) and len(sampler) == len(self):
                    self.data, self.sampler, self.batch_sampler = data, sampler, sampler

    def _is_stopping(self) -> bool:
        return _holds_a_signal(self.trainer)

    def _is_reserved(self) -> bool:
        """Whether a running Trainer trains on this sampler, or has yet to choose."""
        if (trainer := self.trainer) is None or not is_running(trainer):
            return False
        return not training_loaders(trainer) or self._is_trained_by(trainer)

    def _is_trained_by(self, trainer: "Trainer") -> bool:
        loaders = own_training_loaders(trainer).values()
        return any(loader.batch_sampler is self.sampler for loader in loaders)

    def _join(self, trainer: Any) -> None:
        if trainer.overfit_batches:
            raise SamplingError(
                "overfit_batches replaces the sampler, and so changes what is sampled. To overfit, "
                "train on a small Subset; to shorten epochs, use limit_train_batches."
            )
        check_rank(self.sampler, trainer)
        _attach_callback(trainer)

    def _training_pass(self, trainer: "Trainer") -> Iterator[Any]:
        # A generator: after a resume, Lightning calls iter() before it sets the epoch.
        self._join(trainer)
        if not self._is_trained_by(trainer):
            raise SamplingError(
                "What wraps this SamplingLoader hides its sampler from the Trainer. Return the "
                "loader itself, or give the wrapper its `batch_sampler` as an attribute."
            )
        device = early_device(trainer, self, training_loaders(trainer))
        if self.sampler.cursor.has_own_epochs:
            yield from self.running_pass(device)
        else:
            self.sampler.cursor.seek(trainer.current_epoch, private.batches_done(trainer))
            yield from self.main_pass(int(min(len(self), trainer.num_training_batches)), device)


class EvaluationLoader(OrderedLoader):
    """Validation, test or prediction batches: each sample once, on any number of devices.

    The arguments are those of `SamplingLoader`. Only feedback from validation needs `labels`.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        trainer: "Trainer | None" = None,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        seed: int | None = None,
        labels: Any = None,
        **options: Any,
    ) -> None:
        check_dataset(dataset)
        sizes = {"batch_size": batch_size, "global_batch_size": global_batch_size}
        sampler = EvaluationSampler(dataset, **sizes, **rank_options(trainer))
        super().__init__(dataset, sampler, seed or 0, **_defaults_for(trainer, options))
        self.trainer, self._labels, self.batch_sampler = trainer, labels, sampler
        if trainer is not None:
            _attach_callback(trainer)
            if trainer.predicting:
                self.batch_sampler = private.with_batch_indices(trainer, sampler)

    @cached_property
    def data(self) -> Any:
        """The dataset, with any labels that were given."""
        return with_labels(self.dataset, self._labels)

    def __len__(self) -> int:
        return len(self.sampler) if self.trainer is None else self.sampler.most_steps

    def __iter__(self) -> Iterator[Any]:
        if (fetch := private.current_fetch()) is not None:
            return self._pass_for(fetch.trainer)
        reader = self._spare_reader() if is_running(self.trainer) else self._reader
        return self._pass(reader, len(self.sampler))

    def _is_stopping(self) -> bool:
        return _holds_a_signal(self.trainer)

    def _pass_for(self, trainer: "Trainer") -> Iterator[Any]:
        # A generator, since an error within iter() would be lost in Lightning's teardown.
        check_rank(self.sampler, trainer)
        if trainer is not self.trainer and self.sampler.num_replicas > 1:
            raise SamplingError(
                "On several devices, an EvaluationLoader must know its Trainer. Give it "
                "trainer=self.trainer; for a DataModule inside another, set inner.trainer."
            )
        device = early_device(trainer, self, evaluation_loaders(trainer))
        yield from self._pass(self._reader, len(self), device)


def _defaults_for(trainer: "Trainer | None", options: dict[str, Any]) -> dict[str, Any]:
    # Without workers, pinning would only add a copy to the training thread.
    on_gpu = trainer is not None and trainer.strategy.root_device.type == "cuda"
    return {"pin_memory": on_gpu and bool(options.get("num_workers"))} | options


def _attach_callback(trainer: "Trainer") -> None:
    from lightning_sampling.integrations.lightning.callback import SamplingCallback

    SamplingCallback.attach(trainer)


def _holds_a_signal(trainer: Any) -> bool:
    callbacks = [] if trainer is None else trainer.callbacks
    return any(getattr(callback, "holds_a_signal", False) for callback in callbacks)
