"""All that one sampler learns: its shares, its focus, both or neither."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.feedback.difficulty import RecentScale
from lightning_sampling.feedback.protocol import Feedback, Losses

_HARDEST = 255


class Focus(RecentScale):
    """A score from 1 to 255 for each sample, by its latest loss. One that has had none has 255."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.scores = np.full(size, _HARDEST, np.uint8)

    def observe(self, losses: Losses) -> None:
        """Scores level off above the recent mean, so a wrong label counts as any hard sample."""
        difficulty = -np.expm1(-np.maximum(self.relative(losses), 0))
        self.scores.put(losses.indices, np.maximum(np.rint(_HARDEST * np.sqrt(difficulty)), 1))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.scores[:] = state["scores"]  # The stream holds this array.
        vars(self).update(state, scores=self.scores)


class Learners(NamedTuple):
    feedback: Feedback | None = None
    focus: Focus | None = None

    def __bool__(self) -> bool:
        return self.feedback is not None or self.focus is not None

    def shares_follow(self, source: str) -> bool:
        return self.feedback is not None and self.feedback.source == source

    def output(self, source: str) -> str | None:
        """The key that "train" or "validation" steps must return, if any."""
        if self.feedback is not None and self.shares_follow(source):
            return self.feedback.output
        return Feedback.output if self.focus is not None and source == "train" else None

    def observe(self, source: str, losses: Losses) -> None:
        if self.feedback is not None and self.shares_follow(source):
            self.feedback.observe_steps(losses)
        if self.focus is not None and source == "train":
            self.focus.observe(losses)

    def start_epoch(self) -> None:
        if self.feedback is not None:
            self.feedback.start_epoch()

    def state_dict(self) -> dict[str, Any]:
        return {
            "feedback": {} if self.feedback is None else self.feedback.state_dict(),
            "focus": {} if self.focus is None else dict(vars(self.focus)),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, learner in zip(self._fields, self, strict=True):
            if learner is not None:
                learner.load_state_dict(state[name])
