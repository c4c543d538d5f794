"""The DataModule: datasets in, exact loaders out."""

from collections.abc import Callable, Mapping, MutableSequence
from functools import partial
from typing import Any, Unpack

from torch.utils.data import Dataset, Subset

from lightning_sampling.data.wrappers import ConcatDataset
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.length import RunLength
from lightning_sampling.errors import SamplingError, listing, whole_number
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.bases import DataModule, check_package, default_hook
from lightning_sampling.integrations.lightning.callback import SamplingCallback
from lightning_sampling.integrations.lightning.loaders import EvaluationLoader, SamplingLoader
from lightning_sampling.integrations.lightning.ranks import check_ranks_agree, check_samplers_agree
from lightning_sampling.integrations.lightning.trainers import (
    is_running,
    lightning_of,
    note_max_epochs,
    rank_options,
)
from lightning_sampling.labels.attributes import records_of
from lightning_sampling.labels.finding import check_classes_agree, with_labels
from lightning_sampling.loading.factory import build_sampler
from lightning_sampling.loading.loaders import OrderedLoader
from lightning_sampling.loading.naming import SamplerLike, as_factory, is_named
from lightning_sampling.loading.options import LoaderOptions, check_dataset, check_options
from lightning_sampling.reporting.preview import Preview, Previews
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler

_SPLITS_OF_STAGE = {
    "fit": ("train", "val"),
    "validate": ("val",),
    "test": ("test",),
    "predict": ("predict",),
}


class _OnlyWithValidation:
    """A hook that is Lightning's own default if there is nothing to validate on.

    Lightning goes by whether the hook is overridden, and would warn of an empty loader.
    """

    def __init__(self, hook: Callable[[Any], Any]) -> None:
        self._hook = hook

    def __get__(self, data: "SamplingDataModule | None", owner: type) -> Any:
        if data is None or data.may_validate():
            return self._hook.__get__(data, owner)
        return default_hook("val_dataloader", data, owner)


class SamplingDataModule(DataModule):
    """Wraps datasets, and samples the training set correctly under a default Trainer.

    Args:
        train, val, test, predict: datasets, or callables that build them in `setup`. The last
            three may also be a list or a mapping of several, each scored on its own. `train` may be
            a mapping of several, which gives a dict of batches a step; `sampler`, the batch sizes,
            `labels` and `collate_fn` may then be mappings with the same keys.
        sampler: a sampler's class, a `partial` of one, or its name in plain data; by default
            `ShuffleSampler`. It is built with the Trainer's rank, replica count and number of
            epochs, and shown as `.sampler`.
        batch_size, global_batch_size: samples a step on each device, or over all devices.
        eval_batch_size: for each device, in evaluation; by default as in training.
        seed: for the sampler and for augmentation; by default that of `seed_everything`, or 0.
        labels, val_labels: labels, or their column's name, if a dataset does not show them.
        pool: score several evaluation sets as one.
        loader_options: `DataLoader` options, such as `collate_fn` and `persistent_workers`.
    """

    began_in_format = 2
    """The checkpoint format whose defaults the run began with."""

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        *,
        sampler: SamplerLike = None,
        batch_size: Any = None,
        global_batch_size: Any = None,
        eval_batch_size: int | None = None,
        num_workers: int = 0,
        seed: int | None = None,
        labels: Any = None,
        val_labels: Any = None,
        pool: bool = False,
        **loader_options: Unpack[LoaderOptions],
    ) -> None:
        super().__init__()
        private.log_hyperparameters(self)
        if isinstance(sampler, GlobalBatchSampler):
            raise SamplingError(
                "The DataModule builds the sampler, once it knows the rank. "
                f"Pass sampler=partial({type(sampler).__name__}, ...), without the data."
            )
        self.loader_options: dict[str, Any] = {**loader_options, "num_workers": num_workers}
        check_options(self.loader_options)
        self.sampler_factory: Any = as_factory(sampler)
        self._seed_is_given = seed is not None
        self.seed = 0 if seed is None else whole_number("seed", seed, least=0)
        self.batch_size, self.global_batch_size = batch_size, global_batch_size
        self.eval_batch_size, self.pool = eval_batch_size, pool
        self.labels, self.val_labels = labels, val_labels
        self.sampler: GlobalBatchSampler | None = None
        self._given = {"train": train, "val": val, "test": test, "predict": predict}
        self._datasets: dict[str, Any] = {}
        self.parts: dict[str, SamplingDataModule] = {}
        """With several training sets, a DataModule for each."""
        self._built_for: object = None
        self._loaders: dict[str, list[Any]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainer" and getattr(value, "datamodule", None) is self:
            check_package(value)
            note_max_epochs(value)
        super().__setattr__(name, value)

    @property
    def hparams_initial(self) -> Any:
        """What Lightning logs, after `setup`: with the settings of the samplers."""
        own = {f"{name}/sampler": part.sampler for name, part in self.parts.items()}
        settings = {
            f"{title}/{key}": value
            for title, sampler in (own or {"sampler": self.sampler}).items()
            for key, value in ({} if sampler is None else sampler.hyperparameters()).items()
        }
        given = super().hparams_initial
        return type(given)({**given, **settings})

    def build_dataset(self, split: str) -> Any:
        """The dataset for "train", "val", "test" or "predict", or None. For subclasses."""
        return build_if_callable(self._given[split])

    def dataset(self, split: str) -> Any:
        """A split's dataset, built once. Several evaluation sets come as a dict by name."""
        if split not in self._datasets:
            built = self.build_dataset(split)
            if split != "train" and (several := _several(built)) is not None:
                built = ConcatDataset(several) if self.pool else several
            self._datasets[split] = built
        return self._datasets[split]

    def keep_first_defaults(self) -> None:
        """Called for a run that began in format 1, whose data must stay as they were."""
        self.began_in_format = 1

    def forget_training_set(self) -> None:
        """Called when the Trainer reloads its loaders, since the set may have changed."""
        self._datasets.pop("train", None)

    def setup(self, stage: str | None = None) -> None:
        if self.trainer is not None:
            SamplingCallback.attach(self.trainer)
        stage = stage or "fit"
        sizes = {
            f"the size of {split} set {name}".strip(): len(dataset)
            for split in _SPLITS_OF_STAGE[stage]
            if split != "train"
            for name, dataset in self._evaluation_sets(split).items()
        }
        check_ranks_agree(self.trainer, sizes)
        if stage == "fit":
            # Build the sampler, so that bad input fails here. A subclass may wrap its loader.
            SamplingDataModule.train_dataloader(self)
            for loader in self._loaders["train"]:
                check_samplers_agree(self.trainer, loader.sampler)
        sets = {
            f"{split} {name}".strip(): dataset
            for split in self._datasets
            for name, dataset in self._evaluation_sets(split).items()
        }
        check_classes_agree(sets)

    def teardown(self, stage: str | None = None) -> None:
        while self._loaders:
            for loader in self._loaders.popitem()[1]:
                loader.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> Any:
        if parts := self._training_parts():
            loaders = _for_each(parts, SamplingDataModule.train_dataloader)
            for name, loader in loaders.items():
                loader.sampler.set_apart(str(name))
            self._loaders["train"] = list(loaders.values())
            return loaders
        trainer = self.trainer
        ends = trainer and (trainer.max_epochs, trainer.max_steps)
        built_for = rank_options(trainer), self._batch(), ends
        # A trial by the Tuner, or a look at a few batches, must leave no trace in the real run.
        fresh_run = trainer is not None and not trainer.global_step
        moved = self.sampler is not None and (self.sampler.epoch or self.sampler.step)
        if is_running(trainer) and not fresh_run and private.is_reloading(trainer):
            self.forget_training_set()
            self.sampler = None
        if built_for != self._built_for or (fresh_run and moved):
            self.sampler, self._built_for = None, built_for
        common = {**self._batch(), "seed": self._sampler_seed()}
        loader = SamplingLoader(
            self._training_set(),
            self.sampler_factory if self.sampler is None else self.sampler,
            trainer=trainer,
            labels=self.labels,
            **common,
            **self._options_of_loaders(self._training_set()),
        )
        loader.build = partial(
            build_sampler, self.sampler_factory, **common, **rank_options(trainer)
        )
        self.sampler = loader.sampler
        self._loaders["train"] = [loader]
        return loader

    def _training_parts(self) -> dict[str, "SamplingDataModule"]:
        sets = self._given["train"]
        if not isinstance(sets, Mapping):
            return {}
        if [*sets] == ["train"] or sets.keys() & {"val", "valid", "validation", "test"}:
            raise SamplingError(
                f"A mapping as train is several training sets, but {listing(sets)} look like "
                "splits. Pass each on its own, as train=, val= and test=."
            )
        for name, dataset in sets.items():
            if name not in self.parts:
                options = self.loader_options.copy()
                options["collate_fn"] = _entry("collate_fn", options.get("collate_fn"), name, sets)
                options = {key: value for key, value in options.items() if value is not None}
                self.parts[name] = SamplingDataModule(dataset, **options)
            part = self.parts[name]
            for option in ("sampler_factory", "batch_size", "global_batch_size", "labels"):
                setattr(part, option, _entry(option, getattr(self, option), name, sets))
            part.seed, part._seed_is_given = self.seed, self._seed_is_given
            part.trainer = self.trainer
        return self.parts

    @_OnlyWithValidation
    def val_dataloader(self) -> Any:
        return self._evaluation_loaders("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation_loaders("predict")

    def names(self, split: str) -> list[str]:
        """The names of a split's several sets, in the order of `dataloader_idx`."""
        return list(self._evaluation_sets(split))

    def preview(self, epoch: int = 0, epochs: int | None = None, devices: int = 1) -> Any:
        """What the sampler will do in an epoch of a run of `epochs`. No sample is loaded.

        With several training sets, it is a dict, and the epochs are each one's own.
        """
        if parts := self._training_parts():
            return Previews(_for_each(parts, lambda part: part.preview(epoch, epochs, devices)))
        sampler, data = self._trial_sampler(devices)
        sampler.prepare(RunLength(epochs, len(sampler) if epochs == 1 else None), prefetch=0)
        sampler.set_epoch(epoch)
        return Preview.of(sampler, data)

    def inspect(self, indices: Ints) -> OrderedLoader:
        """Some training samples, read as in evaluation, and all by this process."""
        dataset = Subset(self._unaugmented_training_set(), indices.tolist())
        sampler = EvaluationSampler(dataset, **self._evaluation_batch(), num_replicas=1, rank=0)
        collate = self.loader_options.get("collate_fn")
        return OrderedLoader(dataset, sampler, self.seed, collate_fn=collate)

    def _unaugmented_training_set(self) -> Any:
        return self._training_set()

    def steps_per_epoch(self, devices: int = 1) -> int:
        parts = self._training_parts().values() or [self]
        return max(len(part._trial_sampler(devices)[0]) for part in parts)

    def _trial_sampler(self, devices: int) -> tuple[GlobalBatchSampler, Any]:
        data = with_labels(self._training_set(), self.labels)
        common = {**self._batch(), "seed": self._sampler_seed(), "num_replicas": devices, "rank": 0}
        return build_sampler(self.sampler_factory, data, **common), data

    def may_validate(self) -> bool:
        """False once it is known that there is no validation set."""
        kind, ours = type(self), SamplingDataModule
        if kind.val_dataloader is not ours.val_dataloader or kind.dataset is not ours.dataset:
            return True
        if "val" in self._datasets:
            return self._datasets["val"] is not None
        if kind.build_dataset is ours.build_dataset:
            return self._given["val"] is not None
        # Lightning asks before set-up, only to warn if the model and the data disagree.
        if self.trainer is None or (model := self.trainer.lightning_module) is None:
            return True
        helpers = lightning_of(self.trainer, "utilities.model_helpers")
        return bool(helpers.is_overridden("validation_step", model))

    def _options_of_loaders(self, dataset: Any) -> dict[str, Any]:
        return self.loader_options

    def _training_set(self) -> Any:
        if (dataset := self.dataset("train")) is None:
            raise SamplingError("There is no training set: pass train=... to the DataModule.")
        check_dataset(dataset)
        return dataset

    def _sampler_seed(self) -> int | None:
        return self.seed if self._seed_is_given or self.seed else None

    def _batch(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "global_batch_size": self.global_batch_size}

    def _evaluation_sets(self, split: str) -> dict[str, Any]:
        built = self.dataset(split)
        sets = built if isinstance(built, dict) else {} if built is None else {"": built}
        for dataset in sets.values():
            check_dataset(dataset)
        return sets

    def _evaluation_loaders(self, split: str) -> Any:
        sets = self._evaluation_sets(split)
        if not sets and (self.trainer is None or self.trainer.state.fn != "fit"):
            raise SamplingError(f"There is no {split} set: pass {split}=... to the DataModule.")
        like = next(iter(self._training_parts().values()), self)
        column = like.labels if isinstance(like.labels, str) else None
        loaders = {
            name: EvaluationLoader(
                dataset,
                trainer=self.trainer,
                **self._evaluation_batch(),
                seed=self.seed,
                labels=column if self.val_labels is None or split != "val" else self.val_labels,
                **like._options_of_loaders(dataset),
            )
            for name, dataset in sets.items()
        }
        self._loaders[split] = list(loaders.values())
        return loaders.get("", loaders or [])

    def _evaluation_batch(self) -> dict[str, Any]:
        if self.eval_batch_size is not None:
            return {"batch_size": self.eval_batch_size}
        if parts := self._training_parts():
            return next(iter(parts.values()))._evaluation_batch()
        if self.batch_size or self.global_batch_size or self.dataset("train") is None:
            return self._batch()
        devices = rank_options(self.trainer)["num_replicas"] or 1  # The factory sets the batch.
        sampler = self.sampler or self._trial_sampler(devices)[0]
        if budget := sampler.budget:  # It has room for the longest samples.
            return {"batch_size": budget.tokens // int(budget.lengths.max())}
        return {"batch_size": sampler.batch_size}


def _for_each(
    parts: Mapping[str, SamplingDataModule], make: Callable[[SamplingDataModule], Any]
) -> dict[str, Any]:
    made = {}
    for name, part in parts.items():
        try:
            made[name] = make(part)
        except SamplingError as error:
            raise SamplingError(f"In the training set {name!r}: {error}") from error
    return made


def _entry(option: str, given: Any, name: str, sets: Mapping[str, Any]) -> Any:
    """One training set's value of an option that may be a mapping. A missing key means unset."""
    if not isinstance(given, Mapping) or is_named(given):
        return given
    if unknown := [key for key in given if key not in sets]:
        option = option.removesuffix("_factory")
        raise SamplingError(f"{option} names {listing(unknown)}, but the sets are {listing(sets)}.")
    return given.get(name)


def build_if_callable(given: Any) -> Any:
    """A dataset as it is, or what a callable builds."""
    is_builder = isinstance(given, type) or (callable(given) and not hasattr(given, "__len__"))
    return given() if is_builder else given


def _several(built: Any) -> dict[str, Any] | None:
    if isinstance(built, Mapping):
        return {str(name): build_if_callable(part) for name, part in built.items()}
    # A list of samples is one dataset; a list of datasets is several.
    if (
        isinstance(built, MutableSequence | tuple)
        and built
        and not records_of(built)
        and (isinstance(built[0], Dataset) or callable(built[0]) or hasattr(built[0], "features"))
    ):
        return {str(position): build_if_callable(part) for position, part in enumerate(built)}
    return None
