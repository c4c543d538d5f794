"""The one position of a sampler."""

from collections.abc import Callable, Iterable, Iterator

from lightning_sampling.errors import SamplingError


class Cursor:
    """`step` steps of `epoch` are finished. Drawing or loading ahead never moves it.

    A framework says when a step is finished, through `commit`. In a plain loop nobody does, so a
    step counts as finished once the loop has its batch.

    A pass begins at the cursor, except that:

    - after a finished epoch it begins the next, unless that epoch has just been named again;
    - after a look at some batches, the epoch starts over;
    - but a loop that keeps breaking off its passes moves on, or it would replay them for ever.

    Args:
        before_jump: hears of every move other than a step forward, with its target.
    """

    def __init__(self, before_jump: Callable[[int, int], None]) -> None:
        self.epoch = self.step = 0
        self.waits_for_commit = False
        self.has_own_epochs = False
        """Whether it is one of several in a loop, whose epochs are then not its own."""
        self._before_jump = before_jump
        self._handed_out = 0
        self._pass_begun = self._epoch_named = self._broke_off = False

    def begin_pass(self, steps_per_epoch: int) -> None:
        over = self.step >= steps_per_epoch and not self._epoch_named
        broke_off = self._pass_begun and self.step > 1 and not over
        if over or self._pass_begun:
            self.seek(self.epoch + (over or (broke_off and self._broke_off)), 0)
        self._pass_begun, self._epoch_named, self._broke_off = True, False, broke_off

    def hand_out[T](self, batches: Iterable[T]) -> Iterator[T]:
        """Pass on the batches of the steps from here on."""
        for step, batch in enumerate(batches, self.step + 1):
            self._handed_out = step
            if not self.waits_for_commit:
                self.step = step
            yield batch

    def commit(self, step: int) -> None:
        """The step of this number is finished."""
        if step >= self._handed_out:
            raise SamplingError(
                "This batch is not the sampler's next, so a resume would go wrong. Do not read the "
                "loader in a thread or repeat its batches; num_workers reads ahead."
            )
        self.step = step + 1

    def seek(self, epoch: int, step: int) -> None:
        """Make the next pass begin here."""
        self._before_jump(epoch, step)
        self.restore(epoch, step)
        self._epoch_named = True

    def restore(self, epoch: int, step: int) -> None:
        """Take a saved position, whose owner restores all that goes with it."""
        self.epoch, self.step, self._handed_out = epoch, step, step
        self._pass_begun = self._epoch_named = False

    def set_epoch(self, epoch: int) -> None:
        """Go to an epoch's start, unless a restored position within it has yet to be used."""
        stay = epoch == self.epoch and not self._pass_begun
        if not self.has_own_epochs:
            self.seek(epoch, self.step if stay else 0)

    def suggest_epoch(self, epoch: int) -> None:
        """Follow a framework's count of passes, which after a resume may lag behind."""
        just_placed = not self._pass_begun and (self._epoch_named or self.epoch or self.step)
        if epoch > self.epoch and not just_placed and not self.has_own_epochs:
            self.seek(epoch, 0)
