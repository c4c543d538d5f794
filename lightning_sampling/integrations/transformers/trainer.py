"""A `transformers.Trainer` that draws its batches with one of our samplers."""

import inspect
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.length import RunLength, length_under
from lightning_sampling.errors import SamplingError, warn_about_data
from lightning_sampling.feedback.protocol import Feedback
from lightning_sampling.feedback.queue import Route
from lightning_sampling.integrations.transformers import losses
from lightning_sampling.labels.finding import with_labels
from lightning_sampling.loading.factory import build_sampler
from lightning_sampling.loading.loaders import BatchLoader
from lightning_sampling.loading.naming import SamplerLike, as_factory
from lightning_sampling.loading.options import OPTION_DEFAULTS, check_dataset
from lightning_sampling.samplers.base import GlobalBatchSampler

STATE_FILE = "lightning_sampling.pt"
_OUTPUTS = None, Feedback.output


class _Loader(BatchLoader):
    """The Trainer takes the batches of a whole accumulation before it trains on the first."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.first_step = 0
        self.untrained: deque[Ints] = deque()

    def set_epoch(self, epoch: int) -> None:
        self.sampler.cursor.seek(epoch, self.first_step)
        self.first_step = 0
        self.untrained.clear()

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self.untrained.append(next(reversed(self.recent_indices.values())))
            yield batch


class SamplingTrainer(Trainer):
    """Trains on a sampler's batches, feeds it their losses, and keeps it in the checkpoints.

    Args:
        sampler: a sampler's class, a `partial` of one, or its name in plain data. The live one is
            `.sampler`.
        labels: the labels, or the name of their column, if that is not `labels` or `label`.
        options: those of `Trainer`. Any others, such as `within` and `bucket_by`, are the
            sampler's, and may name columns that the model does not take.
    """

    def __init__(
        self, *arguments: Any, sampler: SamplerLike = None, labels: Any = None, **options: Any
    ) -> None:
        known = inspect.signature(Trainer.__init__).parameters
        super().__init__(*arguments, **{key: options.pop(key) for key in known if key in options})
        if not callable(factory := as_factory(sampler or "ShuffleSampler")):
            raise SamplingError(
                "SamplingTrainer builds the sampler, once it knows the rank. Pass its name, its "
                "class or a partial, without the data."
            )
        self._factory = partial(factory, **options)
        self._labels = labels
        self._loader: Any = None
        # Around a subclass's own, which need not call ours.
        vars(self)["compute_loss"] = self._with_feedback(self.compute_loss)
        vars(self)["training_step"] = partial(self._step, self.training_step)

    @property
    def sampler(self) -> GlobalBatchSampler:
        if self._loader is None:
            self._loader = self.get_train_dataloader()
        sampler: GlobalBatchSampler = self._loader.sampler
        return sampler

    def per_sample_loss(self, outputs: Any, inputs: Mapping[str, Any]) -> Tensor:
        """One value for each row of the batch; over tokens, their mean. For subclasses."""
        logits = outputs.get("logits") if isinstance(outputs, Mapping) else None
        if logits is None or (labels := self._aligned_labels(inputs)) is None:
            raise losses.unknown_loss("a step without logits or labels")
        problem = getattr(getattr(self.model, "config", None), "problem_type", None)
        return losses.losses_of(logits, labels, problem, self.args.label_smoothing_factor)

    # Batches

    def get_train_dataloader(self) -> Any:
        dataset: Any = self.train_dataset
        check_dataset(dataset)
        sampler, collate = self._build_sampler(dataset), self.data_collator
        if hasattr(dataset, "column_names") and hasattr(dataset, "remove_columns"):
            dataset = self._remove_unused_columns(dataset, "Training")
        else:
            collate = self._get_collator_with_removed_columns(collate, "Training")
        options = {
            name: value
            for name in OPTION_DEFAULTS
            if (value := getattr(self.args, f"dataloader_{name}", None)) is not None
        }
        options["pin_memory"] &= self.args.device.type == "cuda"
        held = self.args.gradient_accumulation_steps - 1
        return _Loader(dataset, sampler, self._length(sampler), held, collate_fn=collate, **options)

    def _build_sampler(self, dataset: Any) -> GlobalBatchSampler:
        args, own = self.args, self._factory.keywords
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise SamplingError("SamplingTrainer is for data parallelism alone: turn off the rest.")
        if args.train_sampling_strategy != "random":
            raise SamplingError(
                "The sampler takes the place of train_sampling_strategy, so unset that. For "
                "batches of similar lengths, give bucket_by, a column of lengths."
            )
        common = {"num_replicas": args.world_size, "rank": args.process_index}
        if not any(map(own.get, ("batch_size", "global_batch_size", "max_tokens"))):
            common["batch_size"] = self._train_batch_size
        if own.get("seed") is None:
            common["seed"] = args.seed if args.data_seed is None else args.data_seed
        try:
            sampler = build_sampler(self._factory, with_labels(dataset, self._labels), **common)
        except SamplingError as error:
            if self._labels is None and self._loss_shifts_labels:
                error.add_note(
                    "A language model's labels are no classes. Name a column of classes in "
                    "labels=, or for feedback alone give focus=0.9 and no sampler."
                )
            raise
        if sampler.wanted_output("validation") or sampler.wanted_output("train") not in _OUTPUTS:
            raise SamplingError(
                "SamplingTrainer forwards training losses alone: unset source, adapt_source and "
                "signal='entropy'."
            )
        return sampler

    def _length(self, sampler: GlobalBatchSampler) -> RunLength:
        steps, accumulate = len(sampler), self.args.gradient_accumulation_steps
        updates = math.ceil(self.args.num_train_epochs * math.ceil(steps / accumulate))
        max_steps = self.args.max_steps if self.args.max_steps > 0 else updates
        return length_under(None, max_steps, steps, 1.0, accumulate)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """This loader is the one that is trained on. Any other is only looked at."""
        self._loader = dataloader
        if not isinstance(dataloader, _Loader):
            raise SamplingError("SamplingTrainer builds the loader: remove get_train_dataloader.")
        self.sampler.route = Route(None, args.device)
        self.sampler.cursor.waits_for_commit = True
        return super().set_initial_training_values(args, self._loader)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        dataloader.first_step = num_batches
        return dataloader

    # Losses

    def _step(self, train: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
        self._losses: Tensor | None = None
        loss = train(*arguments, **options)
        if self._losses is None and self.sampler.learners:
            raise SamplingError("For feedback, training_step must call self.compute_loss.")
        self._loader.untrained.popleft()
        self.sampler.cursor.commit(self.sampler.step)
        self.sampler.report_losses(self._losses)
        return loss

    def _with_feedback(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(compute)
        def compute_loss(model: Any, inputs: Any, return_outputs: bool = False, **more: Any) -> Any:
            if not (self.is_in_train and model.training and self._needs_losses()):
                return compute(model, inputs, return_outputs=return_outputs, **more)
            # A copy, since the Trainer may take the labels out.
            found = compute(model, {**inputs}, return_outputs=True, **more)
            if not isinstance(found, tuple):
                raise SamplingError("With return_outputs, compute_loss must give (loss, outputs).")
            loss, outputs = found
            loss = self._note(loss, outputs, inputs, more.get("num_items_in_batch") is not None)
            return (loss, outputs) if return_outputs else loss

        return compute_loss

    def _needs_losses(self) -> bool:
        return bool(self.sampler.wanted_output("train") or self.sampler.budget)

    def _note(self, loss: Tensor, outputs: Any, inputs: Any, is_pooled: bool) -> Tensor:
        """Keep the step's losses, and apply the sampler's weights. A loss that `is_pooled` is
        divided by a count over all batches of the update, and needs no weight for its size."""
        sampler = self.sampler
        with torch.set_grad_enabled(sampler.focus > 0):
            self._losses = self.per_sample_loss(outputs, inputs) if sampler.learners else None
        rows = len(self._loader.untrained[0])
        if self._losses is not None and self._losses.shape != (rows,):
            shape = tuple(self._losses.shape)
            raise losses.unknown_loss(f"{shape} values for {rows} samples, as when they are packed")
        size = sampler.batch_weight(sampler.step)
        if sampler.focus and self._losses is not None:
            self._check_loss_is_known()
            weights = sampler.loss_weights(sampler.step, self._loader.untrained[0]) / size
            labels = self._aligned_labels(inputs)
            parts = self._losses * (1 if labels is None else losses.counted(labels))
            loss = losses.reweighted(loss, parts, torch.from_numpy(weights).to(parts))
        return loss if is_pooled else loss * size

    def _aligned_labels(self, inputs: Mapping[str, Any]) -> Tensor | None:
        labels: Tensor | None = inputs.get("shift_labels", inputs.get("labels"))
        if labels is None or "shift_labels" in inputs or not self._loss_shifts_labels:
            return labels
        return losses.next_tokens(labels)

    def _check_loss_is_known(self) -> None:
        kind = type(self)
        is_own = self.compute_loss_func or kind.compute_loss is not Trainer.compute_loss
        if is_own and kind.per_sample_loss is SamplingTrainer.per_sample_loss:
            raise losses.unknown_loss("a loss of your own, which focus has to weight")

    # Checkpoints

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            torch.save(self.sampler.state_dict(), Path(output_dir, STATE_FILE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        if (path := Path(checkpoint, STATE_FILE)).exists():
            self.sampler.load_state_dict(torch.load(path, weights_only=True))
        else:
            warn_about_data(f"There is no {path}, so the sampler begins anew, at the saved step.")
