"""A dry run: what a sampler will do with each class or source, without loading a sample."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.packing import costs
from lightning_sampling.labels.finding import size_of
from lightning_sampling.reporting.breakdown import Breakdown, spread_by_size
from lightning_sampling.reporting.padding import tokens_of
from lightning_sampling.reporting.text_table import format_table
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.concat import ConcatSampler

_MOST_ROWS = 20
_MANY_REPEATS = 20


@dataclass(frozen=True)
class Preview:
    """One epoch of a sampler, with an entry for each class or source. Print it to read it.

    >>> from lightning_sampling import RatioSampler
    >>> labels = [0] * 96 + [1] * 4
    >>> print(Preview.of(RatioSampler(labels, ratio=3, batch_size=20), labels))
    RatioSampler, epoch 0: 5 steps of 20 samples
    class  count  share  repeats an epoch  epochs to see all
    0         96  75.0%              0.78                  2
    1          4  25.0%              6.25                  1
    """

    sampler: str
    epoch: int
    steps: int
    global_batch_size: int
    kind: str
    names: list[str]
    counts: Ints
    shares: Floats
    epochs_to_see_all: Floats
    notes: list[str]

    @classmethod
    def of(cls, sampler: GlobalBatchSampler, data: Any) -> Self:
        """Describe the sampler's current epoch, on the dataset or labels that it was built from."""
        if not isinstance(sampler, ConcatSampler):  # Its data may be the sources' lengths.
            sampler.check_size(size_of(data))
        breakdown = Breakdown.of(sampler, data)
        labels, each = breakdown.labels, sampler.sample_probabilities()
        draws = _draws_a_step(sampler, each)
        rarest = np.full(len(labels.classes), np.inf)
        np.minimum.at(
            rarest, labels.codes, each if breakdown.rows is None else each[breakdown.rows]
        )
        with np.errstate(divide="ignore"):
            epochs = np.ceil(1 / (rarest * len(sampler) * draws) - 1e-6)
        notes = []
        if sampler.feedback is not None:
            notes.append(
                "These shares are those before any feedback, and will move with the losses."
            )
        if getattr(sampler, "replacement", False):
            notes.append("Draws are independent, so seeing every sample takes longer than shown.")
        notes += _option_notes(sampler, float(each.max()) * len(sampler) * draws)
        return cls(
            type(sampler).__name__,
            sampler.epoch,
            len(sampler),
            round(draws),
            breakdown.kind,
            labels.class_names,
            labels.counts,
            breakdown.totals(each),
            epochs,
            notes,
        )

    @property
    def repeats(self) -> Floats:
        """How often an average member is drawn in the epoch."""
        repeats: Floats = self.shares * (self.steps * self.global_batch_size) / self.counts
        return repeats

    @property
    def warnings(self) -> list[str]:
        found = []
        if many := np.count_nonzero(self.repeats >= _MANY_REPEATS):
            worst = self.repeats.argmax()
            others = f" ({many - 1:,} more pass {_MANY_REPEATS})" if many > 1 else ""
            found.append(
                f"Each sample of {self.kind} {self.names[worst]!r} repeats "
                f"{self.repeats[worst]:,.0f} times an epoch{others}. The model may memorise them: "
                "use a milder ratio or power, fewer epochs, or augmentation."
            )
        if (never := np.flatnonzero(self.shares == 0)).size:
            others = f", nor are {len(never) - 1:,} more" if len(never) > 1 else ""
            found.append(f"The {self.kind} {self.names[never[0]]!r} is never drawn{others}.")
        return found

    def __str__(self) -> str:
        shown, repeats = spread_by_size(self.counts, _MOST_ROWS), self.repeats
        rows = [
            [
                self.names[row],
                f"{self.counts[row]:,}",
                f"{self.shares[row]:.1%}"
                if self.shares[row] >= 0.01
                else f"{self.shares[row]:.3%}",
                f"{repeats[row]:,.2f}",
                f"{self.epochs_to_see_all[row]:,.0f}".replace("inf", "never"),
            ]
            for row in (np.sort(shown) if self.kind == "range" else shown)
        ]
        header = [self.kind, "count", "share", "repeats an epoch", "epochs to see all"]
        lines = [
            f"{self.sampler}, epoch {self.epoch}: "
            f"{self.steps:,} steps of {self.global_batch_size:,} samples",
            format_table(header, rows, total=len(self.names)),
        ]
        return "\n".join([*lines, *self.notes, *(f"Warning: {text}" for text in self.warnings)])

    __repr__ = __str__


class Previews(dict[str, Preview]):
    """Those of several training sets, by name."""

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}: {preview}" for name, preview in self.items())


def _draws_a_step(sampler: GlobalBatchSampler, probabilities: Floats) -> float:
    """Under a token budget, that depends on the lengths of the samples that are drawn."""
    if (budget := sampler.budget) is None:
        return sampler.global_batch_size
    return sampler.num_replicas / float(probabilities @ costs(budget.lengths, budget.tokens))


def _option_notes(sampler: GlobalBatchSampler, most_repeats: float) -> list[str]:
    notes = []
    if (tree := getattr(sampler, "tree", None)) is not None:
        counts = ", then ".join(f"{len(level):,}" for level in tree.levels[1:])
        notes.append(
            f"Within them, {counts} values take turns; a sample repeats up to "
            f"{most_repeats:,.1f} times."
        )
    if getattr(sampler, "stages", None) and sampler.feedback is None:
        notes.append("The shares move in stages; these are the epoch's mean.")
    if (repeats := getattr(sampler, "max_repeats", None)) is not None:
        notes.append(f"No source is drawn more than {repeats:g} times its size in the run.")
    if focus := sampler.focus:
        notes.append(
            f"{focus:.0%} of the draws will favour hard samples, so seeing all may take up to "
            f"{1 / (1 - focus):.3g} times as long."
        )
    if sampler.lengths is not None:
        trial = sampler.copy_at_epoch_start()
        batches = trial.global_batches(0, trial.block_end(0, 1024))
        real, padded = tokens_of(trial, batches)
        notes.append(f"In the first steps, {1 - real / padded:.1%} of the tokens are padding.")
        if budget := sampler.budget:
            notes.append(
                f"A batch's size varies; it is {padded / len(batches) / budget.tokens:.0%} full."
            )
    return notes
