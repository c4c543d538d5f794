"""The engine of most samplers: strata, their shares, and a shuffled cycle for each."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.rounds import Mixture, round_length
from lightning_sampling.engine.strata import Arcs, Strata
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.samplers.base import BatchOptions, GlobalBatchSampler


@dataclass
class _Origin:
    """The quotas that hold from the start of an epoch, and the draws made before it."""

    epoch: int
    quotas: Quotas
    used: Ints


class StratifiedSampler(GlobalBatchSampler):
    """Gives each stratum its share of every batch. A subclass only writes `shares`."""

    constant_shares = False
    """Set this if `shares` ignores the epoch, and earlier epochs need not be counted through."""

    def __init__(self, strata: Strata, size: int, **options: Unpack[BatchOptions]) -> None:
        super().__init__(size, **options)
        self.strata = strata
        one_round = round_length(len(strata), self.global_batch_size)
        self.block_steps = max(1, self.block_steps // one_round) * one_round
        self._origin: _Origin | None = None
        self._planned: tuple[int, Mixture, Arcs] | None = None

    @abstractmethod
    def shares(self, epoch: int) -> Floats:
        """A weight for each stratum, which depends on nothing but the epoch."""

    def stratum_probabilities(self) -> Floats:
        return self._checked_shares(self.epoch)

    def sample_probabilities(self) -> Floats:
        return self.strata.spread(self.stratum_probabilities(), self.size)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        if self._planned is None or self._planned[0] != epoch:
            self._planned = epoch, *self._plan(epoch)
        _, mixture, arcs = self._planned
        if self.bundle == 1:
            return arcs.pick(*mixture(steps, slots))
        stratum, nth = mixture(steps, slots[:, :: self.bundle] // self.bundle)
        draws = nth.repeat(self.bundle, axis=1) * self.bundle + slots % self.bundle
        return arcs.pick(stratum.repeat(self.bundle, axis=1), draws)

    def load_state_dict(self, state: Any) -> None:
        super().load_state_dict(state)
        self._origin = self._planned = None  # They were made for another run length, perhaps.

    def _plan(self, epoch: int) -> tuple[Mixture, Arcs]:
        origin = self._origin_of(0 if self.constant_shares else epoch)
        first_step = (epoch - origin.epoch) * len(self)
        mixture = Mixture(origin.quotas, len(self), self.key("rounds", epoch), first_step)
        used, draws = (origin.used + mixture.before) * self.bundle, mixture.draws * self.bundle
        return mixture, Arcs(self.strata, used, draws, self.key("circle"), self.key("arcs", epoch))

    def _origin_of(self, epoch: int) -> _Origin:
        origin = self._origin
        if origin is None or origin.epoch > epoch:
            origin = _Origin(0, self._quotas(0), np.zeros(len(self.strata), np.int64))
        while origin.epoch < epoch:
            quotas = self._quotas(origin.epoch + 1, origin.quotas.carry_after(len(self)))
            origin = _Origin(origin.epoch + 1, quotas, origin.used + origin.quotas.after(len(self)))
        self._origin = origin
        return origin

    def _quotas(self, epoch: int, carry: list[Floats] | None = None) -> Quotas:
        bundles = self.global_batch_size // self.bundle
        return Quotas(self._checked_shares(epoch), bundles, self.key("quotas"), carry)

    def _checked_shares(self, epoch: int) -> Floats:
        shares = np.asarray(self.shares(epoch), np.float64)
        total = shares.sum()
        if shares.shape != (len(self.strata),) or shares.min() < 0 or not 0 < total < np.inf:
            raise SamplingError(
                f"{type(self).__name__} needs {len(self.strata)} finite shares, none negative and "
                f"at least one above 0, but epoch {epoch} has {shares}."
            )
        normalised: Floats = shares / total
        return normalised


class ClassSampler(StratifiedSampler):
    """A `StratifiedSampler` whose strata are the classes of a dataset, or of its labels."""

    def __init__(self, data: Any, **options: Unpack[BatchOptions]) -> None:
        labels = find_labels(data)
        super().__init__(self._stratify(labels), len(labels), **options)
        self.classes, self.class_names = labels.classes, labels.class_names
        self.class_counts = labels.counts
        self.labels_fingerprint = labels.fingerprint

    def class_probabilities(self) -> Floats:
        """The chance that a draw is of each class, in the order of `classes`."""
        return self.stratum_probabilities()

    def batch_probabilities(self) -> Floats:
        """The class probabilities that the batch now in training was drawn with."""
        return self.class_probabilities()

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels_fingerprint}

    def _stratify(self, labels: Any) -> Strata:
        return Strata.from_codes(labels.codes, len(labels.classes))
