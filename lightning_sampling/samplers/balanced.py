"""Class-balanced sampling, after Kang et al. (ICLR 2020)."""

from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.engine.schedules import Schedule, ScheduleLike
from lightning_sampling.errors import SamplingError, whole_number
from lightning_sampling.samplers.classes import ClassOptions, ClassSampler


class ClassBalancedSampler(ClassSampler):
    """Draw class c with probability `(1 - mix) * n_c / N + mix * n_c**power / sum(n**power)`.

    Args:
        data: a dataset, or its labels.
        power: 0 makes all classes equal, 0.5 is square-root sampling, and 1 is natural.
        mix: 0 is natural, and 1 is fully balanced. Both options take a number, a list with a
            value an epoch, a schedule, or `Stages`.
        epochs: the length of the run, for schedules. The DataModule takes it from the Trainer.
        samples_per_class: K, for batches of P classes with K samples each. A class's K samples
            stay together on one device.

    >>> ClassBalancedSampler([0] * 9 + [1], power=0.5, batch_size=4).class_probabilities()
    array([0.75, 0.25])
    """

    def __init__(
        self,
        data: Any,
        power: ScheduleLike = 0,
        mix: ScheduleLike = 1,
        epochs: int | None = None,
        *,
        samples_per_class: int = 1,
        **options: Unpack[ClassOptions],
    ) -> None:
        self._power, self._mix = Schedule("power", power), Schedule("mix", mix, most=1)
        super().__init__(data, **options)
        self.epochs = None if epochs is None else whole_number("epochs", epochs)
        self.constant_shares = self._power.is_constant and self._mix.is_constant
        self.stages = [s.stages for s in (self._power, self._mix) if s.stages is not None]
        counts = np.where(self.is_ignored, 0, self.class_counts)
        self.natural_probabilities: Floats = counts / counts.sum()
        self.bundle = whole_number("samples_per_class", samples_per_class)
        if self.batch_size % self.bundle:
            raise SamplingError(
                f"samples_per_class={self.bundle} does not divide the {self.batch_size} samples "
                "that each device gets. Make that batch a multiple of it."
            )

    def shares(self, epoch: int) -> Floats:
        balanced = (self.class_counts / self.class_counts.max()) ** self._power.at(
            epoch, self.epochs
        )
        balanced[self.is_ignored] = 0
        mix = self._mix_at(epoch)
        shares: Floats = (1 - mix) * self.natural_probabilities + mix * balanced / np.sum(balanced)
        return shares

    def reset_weights(self, epoch: int) -> None:
        """Use this epoch's shares. Calling it again changes nothing."""
        if epoch != self.epoch:
            self.set_epoch(epoch)

    @property
    def follows_a_curve(self) -> bool:
        return self._power.spans_the_run or self._mix.spans_the_run

    def settings(self) -> dict[str, Any]:
        options = {
            "power": str(self._power),
            "mix": str(self._mix),
            "samples_per_class": self.bundle,
        }
        return {**super().settings(), **options}

    def _mix_at(self, epoch: int) -> float:
        return self._mix.at(epoch, self.epochs)
