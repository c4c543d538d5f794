"""Class-priority sampling, after the reference implementation of Kang et al. (ICLR 2020)."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.engine.schedules import ScheduleLike
from lightning_sampling.errors import (
    SamplingError,
    number,
    one_of,
    positive_number,
)
from lightning_sampling.feedback.difficulty import (
    SIGNALS,
    Difficulty,
    TrainingDifficulty,
    ValidationDifficulty,
)
from lightning_sampling.feedback.protocol import paired
from lightning_sampling.samplers.balanced import ClassBalancedSampler
from lightning_sampling.samplers.options import BatchOptions, LevelOptions


class _PriorityOptions(BatchOptions, LevelOptions, total=False):
    """`update_every` is the sampler's own."""

    focus: float
    focus_correction: float | None
    ignore: Collection[Any] | None


class ClassPrioritySampler(ClassBalancedSampler):
    """Draw classes by the balanced prior m, plus the difficulty h that the model finds in them.

    Class c has probability in proportion to `T_c ** alpha`, where T_c is
    `prior_weight * m_c + h_c * n_c / N` for `combine="add"`, and `m_c * h_c` for `"multiply"`.
    Within a class, samples take turns.

    Args:
        data, power, mix, epochs: the prior, as in `ClassBalancedSampler`. By default `mix` rises
            linearly over the run, and is 1 if the run's length is unknown.
        rescale: scale the prior by the mean difficulty at the start of each epoch.
        signal: how a value x becomes a difficulty. `"relative"`, the default, compares it with
            recent values, and so works at any scale. `"score"` is `1 - exp(-x)`; `"loss"` and
            `"entropy"` are `x / cap`.
        source: whether `"train"` or `"validation"` losses are the feedback.
        momentum: smooths each sample's difficulty.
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
        signal: str | None = None,
        cap: float = 6.9,
        source: str = "train",
        momentum: float = 0,
        update_every: int | None = None,
        **options: Unpack[_PriorityOptions],
    ) -> None:
        self.prior_weight = number("prior_weight", prior_weight)
        self.combine = one_of("combine", combine, ("add", "multiply"))
        self.rescale, self.alpha = bool(rescale), number("alpha", alpha)
        if combine == "multiply" and (prior_weight != 1 or rescale):
            warnings.warn("prior_weight and rescale act only with combine='add'.", stacklevel=2)
        self._signal_is_given = signal is not None
        self.signal = one_of("signal", signal or "relative", SIGNALS)
        self.cap = positive_number("cap", cap)
        self.source = one_of("source", source, ("train", "validation"))
        self.momentum = number("momentum", momentum, most=0.9999)
        super().__init__(data, power, "linear" if mix is None else mix, epochs, **options)
        self._default_mix = mix is None
        self._prior: tuple[Any, Floats] | None = None
        self._difficulty = self._new_difficulty()
        self.learn_from(self._difficulty, update_every)

    def _shares_with_feedback(self, epoch: int) -> Floats:
        prior, difficulty = self._prior_in(epoch), self._difficulty.weights()
        if self.combine == "add":
            weight = self.prior_weight * (self._difficulty.epoch_mean if self.rescale else 1)
            priority = weight * prior + self.natural_probabilities * difficulty
        else:
            priority = prior * difficulty
        return priority if self.alpha == 1 else (priority / priority.max()) ** self.alpha

    def prior_probabilities(self) -> Floats:
        """The part that does not depend on feedback."""
        return self._prior_in(self.timeline.moment(self.epoch, self.step))

    def class_difficulty(self) -> Floats:
        """The part that does: h, with all feedback so far."""
        self.wait_for_losses()
        return self._difficulty.weights()

    def update_weights(self, indices: Any, values: Any) -> None:
        """Apply training losses of any samples at once. Every rank must give the same ones."""
        self._require_source("train", "update_weights")
        samples, losses = paired(indices, "indices", values)
        if samples.size and not 0 <= samples.min() <= samples.max() < self.size:
            raise SamplingError(f"The indices must be from 0 to {self.size - 1}.")
        samples = samples.astype(np.int64)
        self.observe_now("train", losses, self.strata.codes[samples], samples)

    def reset_priority(self, values: Any, labels: Any) -> None:
        """Set each class's difficulty to its mean over the whole validation set."""
        self._require_source("validation", "reset_priority")
        self.report_validation(values, labels)

    def reset_weights(self, epoch: int) -> None:
        super().reset_weights(epoch)
        assert self.adaptive_plan is not None
        self.adaptive_plan.settle()
        self._difficulty.start_epoch()

    def settings(self) -> dict[str, Any]:
        names = "prior_weight", "combine", "rescale", "alpha", "signal", "cap", "source", "momentum"
        return {**super().settings(), **{name: getattr(self, name) for name in names}}

    def _new_difficulty(self) -> Difficulty:
        if self.source == "train":
            return TrainingDifficulty(self.strata, self.signal, self.cap, self.momentum)
        return ValidationDifficulty(self.strata, self.signal, self.cap)

    def adopt_defaults(self, saved: Mapping[str, Any]) -> None:
        super().adopt_defaults(saved)
        if not self._signal_is_given and saved.get("signal") == "score" != self.signal:
            self.signal = "score"
            self.feedback = self._difficulty = self._new_difficulty()
            self._forget_plans()

    def _prior_in(self, epoch: int) -> Floats:
        moment = epoch, getattr(epoch, "part", None), getattr(epoch, "progress", None), self.length
        if self._prior is None or self._prior[0] != moment:
            prior = self.shares(epoch)
            self._prior = moment, prior / prior.sum()
        return self._prior[1]

    def _mix_at(self, epoch: int) -> float:
        return 1.0 if self._default_mix and self.epochs is None else super()._mix_at(epoch)

    def _require_source(self, source: str, method: str) -> None:
        if self.source != source:
            raise SamplingError(f"{method} needs source={source!r}, but it is {self.source!r}.")
