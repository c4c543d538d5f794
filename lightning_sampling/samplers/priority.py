"""Class-priority sampling, after the reference implementation of Kang et al. (ICLR 2020)."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import torch

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.schedules import ScheduleLike
from lightning_sampling.errors import (
    SamplingError,
    number,
    one_of,
    positive_number,
    warn_about_data,
    whole_number,
)
from lightning_sampling.feedback.blocks import Blocks
from lightning_sampling.feedback.difficulty import SampleDifficulty, to_difficulty
from lightning_sampling.feedback.queue import SKIPPED, LossQueue
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.samplers.balanced import ClassBalancedSampler
from lightning_sampling.samplers.base import BatchOptions

_MIN_DIFFICULTY = 1e-3
_DEFAULT_UPDATE_EVERY = 8


class ClassPrioritySampler(ClassBalancedSampler):
    """Draw classes by the balanced prior m, plus the difficulty h that the model finds in them.

    Class c has probability in proportion to `T_c ** alpha`, where T_c is
    `prior_weight * m_c + h_c * n_c / N` for `combine="add"`, and `m_c * h_c` for `"multiply"`.
    Within a class, samples take turns.

    Args:
        data, power, mix, epochs: the prior, as in `ClassBalancedSampler`. By default `mix` rises
            linearly over the run, and is 1 if the run's length is unknown.
        rescale: scale the prior by the mean difficulty at the start of each epoch.
        signal: `"score"` reads a loss x as `1 - exp(-x)`; `"loss"` and `"entropy"` as `x / cap`.
        source: whether `"train"` or `"validation"` losses are the feedback.
        momentum: smooths each sample's difficulty.
        update_every: shares stay fixed for blocks of this many steps, and a block uses the losses
            up to two blocks before it, so that prefetching cannot change the result. By default
            8, or as many batches as the loader prefetches.
    """

    def __init__(
        self,
        data: Any,
        power: ScheduleLike = 0,
        mix: ScheduleLike | None = None,
        epochs: int | None = None,
        prior_weight: float = 1,
        combine: str = "add",
        rescale: bool = False,
        alpha: float = 1,
        signal: str = "score",
        cap: float = 6.9,
        source: str = "train",
        momentum: float = 0,
        update_every: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        self.prior_weight = number("prior_weight", prior_weight)
        self.combine = one_of("combine", combine, ("add", "multiply"))
        self.rescale, self.alpha = bool(rescale), number("alpha", alpha)
        self.signal = one_of("signal", signal, ("score", "loss", "entropy"))
        self.cap = positive_number("cap", cap)
        self.source = one_of("source", source, ("train", "validation"))
        self.momentum = number("momentum", momentum, most=0.9999)
        labels = find_labels(data)
        super().__init__(labels, power, "linear" if mix is None else mix, epochs, **options)
        self._default_mix, self._default_pace = mix is None, update_every is None
        self._set_pace(_DEFAULT_UPDATE_EVERY if update_every is None else update_every)
        self._samples = SampleDifficulty(labels, self.momentum) if source == "train" else None
        self._validated: Floats = np.ones(len(self.classes))
        self._prior_scale = 1.0
        self._prior: tuple[Any, Floats] | None = None
        self._blocks = Blocks(self.strata, self.global_batch_size, self.key("blocks"))
        self._losses = LossQueue(self.num_replicas, self.batch_size)
        self._reported = self._applied = 0
        self._non_finite, self._fed = 0, False

    # What the sampler believes

    def prior_probabilities(self) -> Floats:
        """The part that does not depend on feedback."""
        if self._prior is None or self._prior[0] != (self.epoch, self.epochs):
            self._prior = (self.epoch, self.epochs), super().stratum_probabilities()
        return self._prior[1]

    def class_difficulty(self) -> Floats:
        """The part that does: h, with all feedback so far."""
        self.wait_for_losses()
        return self._difficulty()

    def stratum_probabilities(self) -> Floats:
        self.wait_for_losses()
        return self._probabilities()

    def batch_probabilities(self) -> Floats:
        current = min(self._reported or self.step, self.step - 1)
        block = self._blocks.get(current // self.update_every)
        return self.class_probabilities() if block is None else block.probabilities

    @property
    def non_finite_count(self) -> int:
        """How many NaN or infinite values were skipped."""
        self.wait_for_losses()
        return self._non_finite

    # Feedback

    def report_losses(self, values: Any, *, device: Any = None, group: Any = None) -> None:
        """Report on the oldest batch that has had no report. Every rank must call this.

        `values` has one value for each sample of this rank's batch, or is None for a skipped step.
        The ranks in `group` share their values through `torch.distributed`.
        """
        if self._reported >= self.step:
            raise SamplingError("report_losses was called more often than batches were drawn.")
        if self._samples is not None:
            if values is None:
                values = torch.full((self.batch_size,), SKIPPED, device=device)
            self._losses.put(torch.as_tensor(values), group)
        self._reported += 1

    def wait_for_losses(self) -> None:
        """Finish the gathers that `report_losses` started, and apply what they bring."""
        self._apply_losses(self._reported)

    def update_weights(self, indices: Any, values: Any) -> None:
        """Apply training losses of any samples at once. Every rank must give the same ones."""
        self._require_source("train", "update_weights")
        samples, losses = _paired(indices, "indices", values)
        if samples.size and not 0 <= samples.min() <= samples.max() < self.size:
            raise SamplingError(f"The indices must be from 0 to {self.size - 1}.")
        self._catch_up()
        self._update(samples.astype(np.int64), losses, np.zeros(len(samples), np.int64))

    def reset_priority(self, values: Any, labels: Any) -> None:
        """Set each class's difficulty to its mean over the whole validation set."""
        self._require_source("validation", "reset_priority")
        found = find_labels(labels)
        _, losses = _paired(found.codes, "labels", values)
        position = {label: index for index, label in enumerate(self.classes)}
        codes = np.array([position.get(label, -1) for label in found.classes])[found.codes]
        if (codes < 0).all():
            raise SamplingError("No validation label is a training class: label both alike.")
        usable = self._usable(losses) & (codes >= 0)
        difficulty = to_difficulty(losses[usable], self.signal, self.cap)
        counts = np.bincount(codes[usable], minlength=len(self.classes))
        sums = np.bincount(codes[usable], difficulty, len(self.classes))
        self._catch_up()
        self._validated = np.where(counts > 0, sums / np.maximum(counts, 1), self._validated)

    def reset_weights(self, epoch: int) -> None:
        super().reset_weights(epoch)
        self._catch_up()
        self._rescale_prior()

    # Drawing

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        number = int(steps[0, 0]) // self.update_every
        self._apply_losses(min(self._reported, (number - 1) * self.update_every))
        self._plan_through(number)
        rows = steps - number * self.update_every
        indices: Ints = self._blocks[number].batches.take(slots + rows * self.global_batch_size)
        return indices

    def prepare(self, epochs: int | None, prefetch: int) -> None:
        super().prepare(epochs, prefetch)
        if self._default_pace and not self._blocks:
            self._set_pace(max(self.update_every, prefetch))

    def seek(self, epoch: int, step: int) -> None:
        super().seek(epoch, step)
        self._skip_reports_to(step)

    def _enter(self, epoch: int) -> None:
        self.wait_for_losses()
        if self.epoch == 0 and self.step >= len(self) and not (self._reported or self._fed):
            warn_about_data(
                "ClassPrioritySampler had no feedback for a whole epoch: see report_losses."
            )
        self._blocks.start_epoch(epoch, again=epoch == self.epoch)
        if epoch != self.epoch:
            self._rescale_prior()
        self._reported = self._applied = 0
        super()._enter(epoch)

    def _set_pace(self, update_every: int) -> None:
        self.update_every = whole_number("update_every", update_every)
        self.block_steps = self.max_prefetch = self.update_every

    def _plan_through(self, number: int) -> None:
        while self._blocks.next <= number:
            steps = min(self.update_every, len(self) - self._blocks.next * self.update_every)
            if steps <= 0:
                return
            self._blocks.plan(self._probabilities(), steps)

    def _apply_losses(self, until: int) -> None:
        """Apply reports in order. Each block is planned before the losses that it must not see."""
        while self._applied < until:
            number, first = divmod(self._applied, self.update_every)
            count = min(until - self._applied, self.update_every - first)
            self._plan_through(number + 1)
            if self._samples is not None:
                self._apply_steps(self._blocks[number].batches[first : first + count])
            self._applied += count
            self._blocks.forget_before(number)

    def _apply_steps(self, batches: Ints) -> None:
        """Put the losses in slot order first, so that sums round alike on any number of ranks."""
        rows = np.arange(len(batches))[:, None, None]
        slots = self.slots(self.epoch, self._applied + rows, np.arange(self.num_replicas)[:, None])
        losses = np.empty(batches.size)
        losses[slots + rows * self.global_batch_size] = self._losses.take(len(batches))
        self._update(batches.ravel(), losses, rows.repeat(self.global_batch_size))

    def _catch_up(self) -> None:
        """Before a change from outside, fix every block that a prefetching loader may have seen."""
        self.wait_for_losses()
        if self._reported:
            self._plan_through(self._reported // self.update_every + 1)

    def _skip_reports_to(self, step: int) -> None:
        self.wait_for_losses()
        self._reported = self._applied = step

    def _update(self, samples: Ints, losses: Floats, batches: Ints) -> None:
        assert self._samples is not None
        if not (usable := self._usable(losses)).all():
            samples, losses, batches = samples[usable], losses[usable], batches[usable]
        self._samples.update(samples, to_difficulty(losses, self.signal, self.cap), batches)

    def _usable(self, losses: Floats) -> Any:
        finite, self._fed = np.isfinite(losses), True
        self._non_finite += finite.size - int(np.count_nonzero(finite))
        return finite & (losses != SKIPPED)

    def _difficulty(self) -> Floats:
        means = self._validated if self._samples is None else self._samples.class_means()
        return np.maximum(means, _MIN_DIFFICULTY)

    def _probabilities(self) -> Floats:
        prior, difficulty = self.prior_probabilities(), self._difficulty()
        if self.combine == "add":
            weight = self.prior_weight * self._prior_scale
            priority = weight * prior + self.natural_probabilities * difficulty
        else:
            priority = prior * difficulty
        if self.alpha != 1:
            priority = (priority / priority.max()) ** self.alpha
        probabilities: Floats = priority / priority.sum()
        return probabilities

    def _rescale_prior(self) -> None:
        if self.rescale:
            self._prior_scale = float(np.sum(self.natural_probabilities * self._difficulty()))

    def _mix_at(self, epoch: int) -> float:
        return 1.0 if self._default_mix and self.epochs is None else super()._mix_at(epoch)

    def _require_source(self, source: str, method: str) -> None:
        if self.source != source:
            raise SamplingError(f"{method} needs source={source!r}, but it is {self.source!r}.")

    # State

    def settings(self) -> dict[str, Any]:
        names = "prior_weight", "combine", "rescale", "alpha", "signal", "cap", "source", "momentum"
        return {**super().settings(), **{name: getattr(self, name) for name in names}}

    def state_dict(self) -> dict[str, Any]:
        self.wait_for_losses()
        state = super().state_dict() | {
            "update_every": self.update_every,
            "prior_scale": self._prior_scale,
            "non_finite": self._non_finite,
            "validated": torch.tensor(self._validated),
            "blocks": self._blocks.state_dict(),
        }
        if self._samples is not None:
            state["weights"] = torch.tensor(self._samples.weights)
            state["velocities"] = torch.tensor(self._samples.velocities)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._default_pace = False
        self._set_pace(state["update_every"])
        self._prior_scale, self._non_finite = state["prior_scale"], state["non_finite"]
        self._validated = state["validated"].numpy(force=True)
        self._blocks.load_state_dict(state["blocks"])
        if self._samples is not None:
            self._samples.restore(
                *(state[key].numpy(force=True) for key in ("weights", "velocities"))
            )
        self._losses.clear()
        self._reported = self._applied = self.step


def _paired(keys: Any, name: str, values: Any) -> tuple[Any, Floats]:
    if isinstance(keys, torch.Tensor):
        keys = keys.numpy(force=True)
    if isinstance(values, torch.Tensor):
        values = (
            values.double().numpy(force=True) if values.is_cpu else values.float().numpy(force=True)
        )
    keys, values = np.asarray(keys), np.asarray(values, np.float64)
    if keys.ndim != 1 or values.shape != keys.shape:
        raise SamplingError(
            f"Got {name} of shape {keys.shape} and values of shape {values.shape}: give one value "
            "a sample, computed with reduction='none'."
        )
    return keys, values
