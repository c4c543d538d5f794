"""What a sampler aimed for and what it drew, epoch by epoch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints
from lightning_sampling.reporting.breakdown import Breakdown, spread_by_size
from lightning_sampling.reporting.padding import tokens_of
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.state import from_stored, to_stored

# Bounds the global batches held at once, however many ranks there are.
_MOST_INDICES = 1 << 18


class Tally:
    """Counts the draws of the steps that were trained on, fetching them a block at a time."""

    def __init__(self, sampler: GlobalBatchSampler, breakdown: Breakdown) -> None:
        self.sampler, self.breakdown, self.epoch = sampler, breakdown, sampler.epoch
        self._hits = np.zeros(sampler.size, np.int32)
        self._target: Floats = np.zeros(len(breakdown.labels.classes))
        self._target_until = 0
        self._expected = np.zeros_like(self._target)
        self._block: Any = []
        self._rows_a_step = sampler.num_replicas if sampler.budget else 1
        self._trained = 0
        self.tokens = np.zeros(2, np.int64)
        """Real and padded, if the sampler knows lengths."""

    def add(self, step: int) -> None:
        if self._trained * self._rows_a_step == len(self._block):
            self._count()
            sampler = self.sampler
            most = max(1, int(_MOST_INDICES / sampler.draws_a_step))
            self._block = sampler.global_batches(step, sampler.block_end(step, most))
            if step >= self._target_until:
                self._target_until = sampler.shares_until(self.epoch, step)
                self._target = self.breakdown.target_shares(sampler, step)
        self._trained += 1

    def take(self) -> tuple[Ints, Array]:
        """Draws of each sample, and expected draws of each class, since the last call."""
        self._count()
        taken = self._hits, self._expected
        self._hits, self._expected = np.zeros_like(self._hits), np.zeros_like(self._expected)
        return taken

    def _count(self) -> None:
        done = self._trained * self._rows_a_step
        rows, self._block = self._block[:done], self._block[done:]
        if self._trained:
            drawn = np.concatenate(rows) if isinstance(rows, list) else rows.ravel()
            np.add.at(self._hits, drawn, np.int32(1))
            self._expected += self._target * drawn.size
            self.tokens += tokens_of(self.sampler, rows)
        self._trained = 0


class History:
    """`epochs` has a dict of arrays for each epoch, in the order of `names`.

    It recomputes the global batches, so one rank can keep it alone.
    """

    def __init__(self) -> None:
        self.epochs: dict[int, dict[str, Array]] = {}
        self.names: list[str] = []
        self._seen: Array = np.zeros(0, bool)
        self.tally: Tally | None = None

    def start_epoch(self, sampler: GlobalBatchSampler, breakdown: Breakdown) -> Tally:
        self.names = breakdown.labels.class_names
        if len(self._seen) != sampler.size:
            self._seen = np.zeros(sampler.size, bool)
        self.tally = Tally(sampler, breakdown)
        return self.tally

    def end_epoch(self, max_classes: int, losses: Floats | None = None) -> dict[str, float]:
        """The epoch's figures for a logger; none if it had no step. `losses` are by class."""
        self._record()
        tally, self.tally = self.tally, None
        if tally is None:
            return {}
        record = self.epochs[tally.epoch]
        if losses is not None:
            record["loss"] = losses
        series = {**record, "drawn_share": record["drawn"] / record["draws"]}
        metrics = {
            f"sampler/{quantity}/{self.names[row]}": float(series[quantity][row])
            for quantity in ("target_share", "drawn_share", "coverage", "difficulty", "loss")
            if quantity in series
            for row in spread_by_size(tally.breakdown.labels.counts, max_classes)
            if not np.isnan(series[quantity][row])
        }
        metrics["sampler/coverage"] = float(self._seen.mean())
        if "tokens" in record:
            metrics["sampler/padding"] = float(1 - record["tokens"][0] / record["tokens"][1])
        if tally.sampler.learners:
            metrics["sampler/non_finite"] = tally.sampler.non_finite_count
        return metrics | {"epoch": tally.epoch}

    def state_dict(self) -> dict[str, Any]:
        self._record()
        seen = {"seen": np.packbits(self._seen), "samples": len(self._seen)}
        return dict(to_stored({"history": self.epochs, "names": self.names, **seen}))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        state = from_stored(state)
        self.epochs, self.names, self.tally = state["history"], state["names"], None
        self._seen = np.unpackbits(state["seen"])[: state["samples"]].astype(bool)

    def _record(self) -> None:
        """Add what has been counted to the epoch's record."""
        if self.tally is None:
            return
        sampler, breakdown = self.tally.sampler, self.tally.breakdown
        hits, expected = self.tally.take()
        self._seen |= hits > 0
        old: Any = self.epochs.get(self.tally.epoch, {"draws": 0, "drawn": 0, "target_share": 0})
        draws = np.asarray(old["draws"] + hits.sum())
        self.epochs[self.tally.epoch] = record = {
            "draws": draws,
            "drawn": old["drawn"] + breakdown.totals(hits),
            "target_share": (old["target_share"] * old["draws"] + expected) / draws,
            "coverage": breakdown.totals(self._seen) / breakdown.labels.counts,
        }
        if sampler.lengths is not None:
            record["tokens"] = old.get("tokens", 0) + self.tally.tokens
            self.tally.tokens[:] = 0
        if sampler.feedback is not None and breakdown.is_sampled_by(sampler):
            sampler.wait_for_losses()
            record["difficulty"] = np.array(sampler.feedback.weights())
