"""Our part of a Trainer's checkpoint, and the way back from it into the fit loop."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.nn.parameter import is_lazy

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.integrations.lightning import rank_state
from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.loaders import SamplingLoader
from lightning_sampling.integrations.lightning.private import fit_loop, logged
from lightning_sampling.integrations.lightning.private.fit_loop import Owed
from lightning_sampling.integrations.lightning.ranks import is_sharded
from lightning_sampling.integrations.lightning.trainers import (
    datamodule_of,
    reload_period,
)
from lightning_sampling.labels.rows import positions_in, row_identities
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.state import upgraded


class Progress:
    """Follows what the latest batch has still to go through, so that a resume does just that."""

    def __init__(self) -> None:
        self._owed: Owed = "nothing"
        self._steps_ended = -1
        self._before_validation: dict[str, Any] | None = None
        self._validation_steps: Mapping[int, int] = {}
        self._glimpse: list[Any] | None = None
        self._weights_stayed: bool | None = None
        self._ranks_at_end: list[Any] | None = None

    def owe(self, trainer: Trainer, owed: Owed) -> None:
        self._owed, self._steps_ended = owed, fit_loop.steps_ended(trainer)
        self._before_validation = self._ranks_at_end = None

    def start_validation(self, trainer: Trainer) -> None:
        """A validation that is broken off is done again, from the state that it began in."""
        logged.validation_steps(trainer).update(self._validation_steps)
        self._validation_steps, self._before_validation = {}, None
        self._before_validation = self._rewindable(trainer)
        self._glimpse, self._weights_stayed = _glimpse_of_weights(trainer), None

    def has_training_weights(self, trainer: Trainer) -> bool:
        """False in a validation that has swapped in others, such as a moving average."""
        if self._weights_stayed is None:
            glimpse = self._glimpse
            self._weights_stayed = glimpse is not None and glimpse == _glimpse_of_weights(trainer)
        return self._weights_stayed

    def end_fit(self, trainer: Trainer) -> None:
        """From here on, one rank may save alone."""
        self._ranks_at_end = self._ranks(trainer, together=True)

    def save(
        self,
        trainer: Trainer,
        checkpoint: dict[str, Any],
        sampler: GlobalBatchSampler,
        together: bool,
    ) -> dict[str, Any]:
        """Rewrite the checkpoint's loop counters, and return what else a resume needs."""
        has_ended = fit_loop.steps_ended(trainer) != self._steps_ended
        owed = "nothing" if has_ended else self._owed
        position = fit_loop.position_of(trainer, sampler.epoch, sampler.step, owed)
        fit_loop.write_position(checkpoint, position)
        is_accumulating = not position.is_last and position.step % trainer.accumulate_grad_batches
        return {
            "owed": position.owed,
            "loaders_epoch": fit_loop.loaders_epoch(trainer),
            # Plateau schedulers need the epoch's means, which Lightning takes after its hooks.
            "metrics": logged.latest_metrics(trainer, together and position.owed == "epoch end"),
            "validation_steps": self._rewindable(trainer)["validation_steps"],
            "ranks": self._ranks_at_end or self._ranks(trainer, together, position.step > 0),
            "gradients": rank_state.save_gradients(trainer, together) if is_accumulating else {},
        }

    def resume(self, trainer: Trainer, saved: Mapping[str, Any], is_mid_epoch: bool) -> bool:
        """Just before training goes on. Returns whether the saved step has yet to be ended."""
        fit_loop.stop_restarting(trainer)
        logged.restore_latest_metrics(trainer, saved["metrics"])
        if is_mid_epoch:
            fit_loop.rejoin_epoch(trainer, saved["owed"])
        elif saved["owed"] == "epoch end":
            fit_loop.end_last_epoch(trainer)
        if not reload_period(trainer):  # A new loader's steps count from 0.
            self._validation_steps = saved["validation_steps"]
        rank_state.restore_gradients(trainer, saved["gradients"])
        rank_state.restore_ranks(trainer, saved["ranks"], is_mid_epoch)
        is_open = is_mid_epoch and saved["owed"] != "nothing"
        self.owe(trainer, saved["owed"] if is_open else "nothing")
        return is_open

    def _ranks(self, trainer: Trainer, together: bool, with_sums: bool = True) -> list[Any]:
        if together:
            rank_state.gather_callbacks(trainer)
        own = {
            "generators": self._rewindable(trainer)["generators"],
            "sums": logged.training_sums(trainer) if with_sums else [],
            "callbacks": [each.rank_state() for each in rank_state.keepers(trainer)],
        }
        return rank_state.gather_ranks(trainer, own, together)

    def _rewindable(self, trainer: Trainer) -> dict[str, Any]:
        return self._before_validation or {
            "generators": rank_state.generator_states(trainer),
            "validation_steps": {**logged.validation_steps(trainer), **self._validation_steps},
        }


def _glimpse_of_weights(trainer: Trainer) -> list[Any] | None:
    """The last value of each. None where a look would need the other ranks."""
    if is_sharded(trainer):
        return None
    weights = (w for w in trainer.lightning_module.parameters() if not is_lazy(w) and w.numel())
    return [weight.detach()[(-1,) * weight.ndim].item() for weight in weights if not weight.is_meta]


def read_again(trainer: Any) -> Mapping[str, Any]:
    """The checkpoint that Lightning has just loaded, as safely as the user asked it to."""
    load = trainer.strategy.load_checkpoint
    has_choice = "weights_only" in inspect.signature(load).parameters  # From Lightning 2.6 on.
    checkpoint: Mapping[str, Any] = load(
        trainer.ckpt_path, **({"weights_only": False} if has_choice else {})
    )
    return checkpoint


def hand_over(
    trainer: Trainer,
    loader: Any,
    saved: Mapping[str, Any] | None,
    old: GlobalBatchSampler | None,
    rows: Any,
    clock: GlobalBatchSampler | None = None,
) -> Ints | None:
    """Give a new loader the `saved` state, or else that of the `old` sampler, which had `rows`.

    Between epochs, a reloaded loader may differ. Returns its rows, if a later one will need them.
    Among several loaders, `clock` has the Trainer's position.
    """
    sampler = loader.batch_sampler
    has_rows = reload_period(trainer) and sampler.learners and hasattr(loader, "dataset")
    new_rows = row_identities(loader.dataset) if has_rows else None
    if saved is not None:
        state, rows = upgraded(saved), saved.get("rows")
    elif old is not None and trainer.global_step:
        state = old.state_dict()
    else:
        return new_rows
    sampler.adopt_defaults(state["fingerprint"])
    is_same = sampler.fingerprint() == state["fingerprint"]
    epoch, step = (state["epoch"], state["step"]) if clock is None else (clock.epoch, clock.step)
    is_between_epochs = epoch < trainer.current_epoch or not step
    if not is_same and is_between_epochs and reload_period(trainer):
        moved = (
            None if rows is None or new_rows is None else positions_in(np.asarray(rows), new_rows)
        )
        sampler.take_over(state, moved)
    elif is_same or saved is not None:
        (loader if isinstance(loader, SamplingLoader) else sampler).load_state_dict(state)
        if getattr(data := datamodule_of(trainer), "sampler", None) is sampler:
            data.sampler = loader.batch_sampler
        has_moved = loader.batch_sampler.step != step  # A token budget, on other devices.
        if has_moved and clock is None and not is_between_epochs:
            fit_loop.move_to_step(trainer, sampler.step)
    return new_rows
