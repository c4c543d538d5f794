"""Save the fit loop at any hook, and make it go on from exactly there.

After a batch, Lightning may validate, then ends the step: it steps plateau schedulers and the
loggers' counter. After an epoch's hooks, it steps plateau schedulers again. It infers from its
counters how much of this a resume owes, and is often wrong. So we write plain counters, and a
note of what is owed.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from lightning_sampling.integrations.lightning.trainers import lightning_of

Owed = Literal["nothing", "validation", "step end", "epoch end"]

_STAGES = ("ready", "started", "processed", "completed")
# These set an epoch up in a hook that a resume in mid-epoch skips, and may run it twice.
_SET_UP_EACH_EPOCH = "GradientAccumulationScheduler", "ProgressBar", "StochasticWeightAveraging"


class Position(NamedTuple):
    """`step` batches of `epoch` are done."""

    epoch: int
    step: int
    is_last: bool
    owed: Owed


def steps_ended(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def position_of(trainer: Any, epoch: int, step: int, owed: Owed) -> Position:
    """`owed` is what the latest batch still owes."""
    progress = trainer.fit_loop.epoch_progress.current
    is_closed = progress.processed > epoch
    is_last = step >= trainer.num_training_batches or (is_closed and trainer.is_last_batch)
    if is_last and is_closed:
        return Position(
            epoch + 1, 0, False, "nothing" if progress.completed > epoch else "epoch end"
        )
    return Position(epoch, step, is_last, "nothing" if is_closed else owed)


def write_position(checkpoint: dict[str, Any], position: Position) -> None:
    """In one of two forms that Lightning resumes from: between batches, or before an epoch."""
    (epoch, step, is_last, _), loop = position, checkpoint["loops"]["fit_loop"]
    epochs = dict(zip(_STAGES, [epoch + (step > 0)] * 2 + [epoch] * 2, strict=True))
    loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
    total, current = (loop["epoch_loop.batch_progress"][part] for part in ("total", "current"))
    trained = total["processed"] - (current["processed"] - step if step else 0)
    loop["epoch_loop.batch_progress"] = _progress(trained, step, is_last)
    loop["epoch_loop.val_loop.batch_progress"] = _progress(0, 0, False)


def _progress(total: int, current: int, is_last: bool) -> dict[str, Any]:
    return {
        "total": dict.fromkeys(_STAGES, total),
        "current": dict.fromkeys(_STAGES, current),
        "is_last_batch": is_last,
    }


def move_to_step(trainer: Any, step: int) -> None:
    """Before a resumed epoch goes on, if it now has another number of steps."""
    progress = trainer.fit_loop.epoch_loop.batch_progress.current
    progress.load_state_dict(dict.fromkeys(_STAGES, step))


def drop_empty_loader_states(checkpoint: dict[str, Any]) -> None:
    """Lightning would insist on as many loaders with a state, which a plain DataLoader is not."""
    state = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    if not any(state.get("combined_loader", ())):
        state.pop("combined_loader", None)


def loaders_epoch(trainer: Any) -> int:
    """The epoch in which the training loader was made."""
    return int(max(trainer.fit_loop._last_train_dl_reload_epoch, 0))


def reload_as_in(trainer: Any, epoch: int) -> None:
    """A resume makes a new loader, where the unbroken run may have kept an earlier epoch's."""
    loop, now = trainer.fit_loop, trainer.current_epoch
    if 0 < now - epoch < trainer.reload_dataloaders_every_n_epochs:
        loop.epoch_progress.current.completed, loop._last_train_dl_reload_epoch = epoch, -math.inf
        loop.setup_data()
        loop.epoch_progress.current.completed = now


def is_resuming_mid_epoch(trainer: Any) -> bool:
    return bool(trainer.fit_loop.restarted_mid_epoch)


def end_last_epoch(trainer: Any) -> None:
    """Step the plateau schedulers, as the epoch before this one was about to."""
    monitors = {c.monitor for c in trainer.lr_scheduler_configs if c.reduce_on_plateau}
    if monitors <= trainer.callback_metrics.keys():
        progress = trainer.fit_loop.epoch_progress.current
        progress.completed -= 1
        trainer.fit_loop.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
        progress.completed += 1


def stop_restarting(trainer: Any) -> None:
    """While it is restarting, Lightning skips plateau schedulers and guesses what is owed."""
    loop = trainer.fit_loop.epoch_loop
    trainer.fit_loop._restarting = loop._restarting = loop.val_loop.restarting = False


def rejoin_epoch(trainer: Any, owed: Owed) -> None:
    """Prepare for Lightning to end the saved step, if that is owed."""
    loop, model = trainer.fit_loop.epoch_loop, trainer.lightning_module
    loop._skip_next_val = owed == "step end"
    # Or the next `self.log` would take this for a new epoch, and reset its means.
    trainer._logger_connector._first_loop_iter = False
    kinds = lightning_of(trainer, "callbacks")
    averages = any(isinstance(each, kinds.StochasticWeightAveraging) for each in trainer.callbacks)
    kept = [buffer.clone() for buffer in model.buffers()] if averages else []
    for callback in trainer.callbacks:
        if any(isinstance(callback, getattr(kinds, name)) for name in _SET_UP_EACH_EPOCH):
            callback.on_train_epoch_start(trainer, model)
    for buffer, value in zip(model.buffers(), kept, strict=False):
        buffer.copy_(value)  # In its last epoch, SWA resets BatchNorm's.


def call_between_steps(trainer: Any, hook: Callable[[], bool]) -> None:
    """Lightning has no hook that follows all of one step and precedes all of the next.

    If `hook` returns False, no batch is trained before the step is ended.
    """
    loop = trainer.fit_loop.epoch_loop

    def advance(fetcher: Any) -> None:
        if hook():
            type(loop).advance(loop, fetcher)

    loop.advance = advance
    # The hook tells all ranks of any signal, so this collective of every step can go.
    loop._broadcast_sigterm_tensor = lambda: None


def stop_calling_between_steps(trainer: Any) -> None:
    for name in ("advance", "_broadcast_sigterm_tensor"):
        vars(trainer.fit_loop.epoch_loop).pop(name, None)


def restores_signal_handlers(trainer: Any) -> bool:
    """False in the Tuner's trials, which run before Lightning has set its own handlers."""
    return bool(trainer._signal_connector._original_handlers)


def requeue_signal(trainer: Any) -> int:
    """0 if there is none, as outside SLURM."""
    return getattr(trainer._accelerator_connector.cluster_environment, "requeue_signal", None) or 0
