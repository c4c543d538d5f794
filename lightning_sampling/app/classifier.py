"""The reference classifier."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_sampling.app.calibration import fit_calibration
from lightning_sampling.app.config import build_offering
from lightning_sampling.app.operating_point import Curve, Target
from lightning_sampling.app.scores import Evaluated, rarer_class, score, two_class_details
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.errors import SamplingError, number, one_of, positive_number
from lightning_sampling.integrations.lightning.batch_info import BatchInfo
from lightning_sampling.integrations.lightning.prior import ClassPrior
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.trainers import datamodule_of

OPERATING_POINT_KEY = "lightning_sampling_operating_point"
DECISIONS = {
    "threshold": "the rarer class, if its probability reaches a threshold",
    "trained": "the network's own choice, at the class shares that it was trained for",
    "balanced": "the likeliest class if all classes were equally common",
    "natural": "the likeliest class at the true class frequencies",
}
# About how many recent steps decide which class shares the network has adapted to.
_MEMORY = 50


class Classifier(LightningModule):
    """Trains any network on (input, label) batches, and scores it by metrics that suit imbalance.

    Args:
        net: the config of an `nn.Module`. It gets `input_shape` and `num_classes` if it names them.
        input_shape, class_names, train_counts: from the data; `train.py` fills them in.
        lr, weight_decay: for AdamW, whose rate falls to zero along a cosine.
        loss: "cross_entropy", "logit_adjusted" (with strength `tau`) or "importance_weighted".
        input_noise: the standard deviation of Gaussian noise on training inputs, which makes rare
            samples harder to memorise.
        decision: the rule for the predicted class; a key of `DECISIONS`. By default it is
            "threshold" for two classes, and "trained" for more.
        retrain_head_at: the part of the run after which the last `Linear` layer starts afresh and
            all else is frozen (cRT, Kang et al., ICLR 2020).
        seed: for dropout and the new head. Each step is seeded, so a resume repeats it exactly.
    """

    train_counts: Tensor
    trained_for: Tensor
    calibration_scale: Tensor
    calibration_bias: Tensor

    def __init__(
        self,
        net: Mapping[str, Any],
        input_shape: Sequence[int],
        class_names: Sequence[str],
        train_counts: Sequence[int],
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        loss: str = "cross_entropy",
        tau: float = 1.0,
        input_noise: float = 0.0,
        decision: str | None = None,
        retrain_head_at: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.class_names, self.seed = list(class_names), seed
        self.lr, self.weight_decay = positive_number("lr", lr), number("weight_decay", weight_decay)
        self.loss = one_of("loss", loss, ("cross_entropy", "logit_adjusted", "importance_weighted"))
        self.tau = number("tau", tau)
        self.retrain_head_at = retrain_head_at and number(
            "retrain_head_at", retrain_head_at, most=1
        )
        self.input_noise = number("input_noise", input_noise)
        self.net = build_offering(net, input_shape=input_shape, num_classes=len(class_names))
        counts = torch.tensor(train_counts)
        self.register_buffer("train_counts", counts, persistent=False)
        self.register_buffer("trained_for", counts / counts.sum())
        self.register_buffer("calibration_scale", torch.tensor(1.0))
        self.register_buffer("calibration_bias", self.trained_for.clamp_min(1e-30).log())
        self._outputs: list[tuple[Tensor, Tensor]] = []
        self.evaluated: Evaluated | None = None
        """Of the latest validation or test, in dataset order."""
        self.curves: list[Curve | None] = []
        """On validation data, for each of the `yes_no_classes`."""
        self.target: Target | None = None
        self.decision = decision or ("threshold" if self.yes_no_classes else "trained")
        if one_of("decision", self.decision, DECISIONS) == "threshold" and not self.yes_no_classes:
            raise SamplingError(f"A threshold needs two classes, not {len(counts)}: unset it.")

    @property
    def yes_no_classes(self) -> list[int]:
        """The classes that are answered with yes or no."""
        return [rarer_class(self.train_counts)] if len(self.class_names) == 2 else []

    @property
    def headline(self) -> str:
        return "average_precision" if self.yes_no_classes else "balanced_accuracy"

    def thresholds(self) -> list[float]:
        curves, target = self.curves or [None] * len(self.yes_no_classes), self.target or Target()
        frequencies = self._frequencies()[self.yes_no_classes].tolist()
        return [*map(target.threshold, curves, frequencies)]

    def _frequencies(self) -> Tensor:
        return self.train_counts.cpu() / self.train_counts.sum().item()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[OPERATING_POINT_KEY] = {
            "target": asdict(self.target or Target()),
            "curves": [curve and tuple(curve) for curve in self.curves],
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get(OPERATING_POINT_KEY, {"target": {}, "curves": []})
        self.target = self.target or Target(**saved["target"])
        self.curves = [curve and Curve(*curve) for curve in saved["curves"]]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Shares and calibration move with the network, but stay in 32 bits."""
        own = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, buffer in own.items():
            setattr(self, name, buffer.to(getattr(self, name).device))
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.net(inputs.to(self.dtype))
        return logits

    # Training

    def training_step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        self._seed_generators(
            "step", self.current_epoch, self.trainer.fit_loop.batch_idx, self.global_rank
        )
        inputs, labels = batch[0].to(self.dtype), batch[1].long()
        logits = self(
            inputs + self.input_noise * torch.randn_like(inputs) if self.input_noise else inputs
        )
        losses = self._losses(logits, labels)
        loss = self._weighted(losses).mean()
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (self.global_step + 1) % every == 0:  # self.log is slow beside a small step.
            self.log("train/loss", loss, prog_bar=True)
        outputs = {"loss": loss, "per_sample_loss": losses}
        return outputs | self._entropy(logits)

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        prior = ClassPrior.of(self.trainer, len(self.class_names))
        weighted = self.loss == "importance_weighted"
        self.trained_for.lerp_(
            prior.natural if weighted else prior.drawn, 1 / min(self.global_step + 1, _MEMORY)
        )
        if self.loss == "logit_adjusted":
            return prior.logit_adjusted_loss(logits, labels, self.tau)
        return self._plain_losses(logits, labels)

    def _weighted(self, losses: Tensor) -> Tensor:
        if self.loss == "importance_weighted":
            return losses * BatchInfo.of(self.trainer).importance_weights
        sampler = self._sampler()
        has_weights = getattr(sampler, "budget", None) or getattr(sampler, "focus", 0)
        return losses * BatchInfo.of(self.trainer).weights if has_weights else losses

    def _plain_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")

    def configure_optimizers(self) -> Any:
        # Under mixed precision, Lightning refuses to clip a fused optimiser's gradients.
        fused = not self.trainer.gradient_clip_val
        optimiser = torch.optim.AdamW(
            self.parameters(), self.lr, weight_decay=self.weight_decay, fused=fused
        )
        steps = self.trainer.estimated_stepping_batches
        if self.retrain_head_at and (self.trainer.max_epochs or 0) < 2:
            raise SamplingError("retrain_head_at needs trainer.max_epochs of 2 or more.")
        restart = (
            steps * self._second_stage() / (self.trainer.max_epochs or 1)
            if self.retrain_head_at
            else steps
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, _cosines(restart, steps))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_epoch_start(self) -> None:
        if self.retrain_head_at and self.current_epoch == self._second_stage():
            self._seed_generators("head")
            self._head().reset_parameters()
            self.trainer.optimizers[0].state.clear()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.net.training and self._backbone_is_frozen():
            self.net.eval()  # BatchNorm's statistics are part of the backbone.

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # DDP expects gradients for all that it wrapped, so they are dropped and not switched off.
        if self._backbone_is_frozen():
            for parameter in set(self.parameters()) - set(self._head().parameters()):
                parameter.grad = None

    def _second_stage(self) -> int:
        return int((self.retrain_head_at or 0) * (self.trainer.max_epochs or 0))

    def _backbone_is_frozen(self) -> bool:
        return bool(self.retrain_head_at) and self.current_epoch >= self._second_stage()

    def _head(self) -> nn.Linear:
        layers = [module for module in self.net.modules() if isinstance(module, nn.Linear)]
        if not layers:
            raise SamplingError("retrain_head_at needs a network whose head is an nn.Linear.")
        return layers[-1]

    def _seed_generators(self, *purpose: int | str) -> None:
        key = derive_key(self.seed, *purpose)
        torch.default_generator.manual_seed(key)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(key)

    def _sampler(self) -> Any:
        return getattr(datamodule_of(self.trainer), "sampler", None)

    def _entropy(self, logits: Tensor) -> dict[str, Tensor]:
        if getattr(self._sampler(), "signal", None) != "entropy":
            return {}
        return {"per_sample_entropy": torch.special.entr(logits.softmax(-1)).sum(-1)}

    # Evaluation

    def interpret(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities at the true class frequencies, and the class that `decision` picks."""
        probabilities = self._probabilities(logits)
        if self.decision == "threshold":
            [rare], [threshold] = self.yes_no_classes, self.thresholds()
            return probabilities, torch.where(probabilities[:, rare] >= threshold, rare, 1 - rare)
        ranked = {"trained": logits, "balanced": self._balanced(logits), "natural": probabilities}
        return probabilities, ranked[self.decision].argmax(-1)

    def validation_step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        logits, labels = self(batch[0]).float(), batch[1].long()
        self._outputs.append((logits.cpu(), labels.cpu()))
        return {"per_sample_loss": self._plain_losses(logits, labels), **self._entropy(logits)}

    def test_step(self, batch: Sequence[Tensor]) -> None:
        self.validation_step(batch)

    def predict_step(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self.interpret(self(batch[0]))

    def on_validation_epoch_end(self) -> None:
        logits, labels = self._gather_outputs()
        is_learning = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if is_learning and labels.min() < labels.max():
            _check_finite(logits)
            scale, bias = self._fit_calibration(logits, labels)
            self.calibration_scale.copy_(scale)
            self.calibration_bias.copy_(bias)
        if self.yes_no_classes and (is_learning or not self.curves):
            chances = Evaluated(self._probabilities(logits), labels, labels)
            self.curves = [Curve.of(*chances.question(column)) for column in self.yes_no_classes]
        self._log_scores("val", logits, labels)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", *self._gather_outputs())

    def scores(self, results: Evaluated, in_detail: bool = True) -> dict[str, float]:
        scores = score(results, self.train_counts.cpu())
        if in_detail and len(self.yes_no_classes) == 1:
            scores |= two_class_details(results, scores, *self.yes_no_classes)
        if in_detail and len(self.yes_no_classes) == 1 and self.decision == "threshold":
            [scores["threshold"]] = self.thresholds()
        return scores

    def _fit_calibration(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return fit_calibration(self._balanced(logits), labels, self._frequencies())

    def _calibrated(self, logits: Tensor) -> Tensor:
        _check_finite(logits)
        scale, bias = (v.to(logits.device) for v in (self.calibration_scale, self.calibration_bias))
        return logits.float() * scale + bias

    def _probabilities(self, logits: Tensor) -> Tensor:
        return self._calibrated(self._balanced(logits.float())).softmax(-1)

    def _balanced(self, logits: Tensor) -> Tensor:
        """Take out the class shares that training put into the logits."""
        strength = 1 - self.tau if self.loss == "logit_adjusted" else 1
        shares = self.trained_for.to(logits.device)
        return logits - strength * torch.where(shares > 0, shares.log(), 0)

    def _gather_outputs(self) -> tuple[Tensor, Tensor]:
        own, self._outputs = [_joined(self._outputs)] if self._outputs else [], []
        return _joined([pair for rank in gather_objects(self.trainer, own) for pair in rank])

    def _log_scores(self, split: str, logits: Tensor, labels: Tensor) -> None:
        self.evaluated = Evaluated(*self.interpret(logits), labels)
        for name, value in self.scores(self.evaluated, self.trainer.state.fn != "fit").items():
            # Every rank has the same value; the sync only keeps Lightning from advising one.
            self.log(
                f"{split}/{name}", float(value), prog_bar=name == self.headline, sync_dist=True
            )


def decision_rule(given: str | None, target: Target, saved: str | None) -> str | None:
    if target.given and given not in (None, "threshold"):
        raise SamplingError(f"The decision {given!r} has no threshold: give only one of the two.")
    return "threshold" if target.given else given or saved


def _check_finite(logits: Tensor) -> None:
    """The argmax of NaN is class 0, from which plausible scores would follow."""
    if not logits.isfinite().all():
        raise SamplingError(
            "The network's outputs are not finite. Either inputs hold NaN or infinity, and need "
            "filling in; or training has diverged, and needs scaled inputs or a lower model.lr."
        )


def _joined(pairs: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    return torch.cat([logits for logits, _ in pairs]), torch.cat([labels for _, labels in pairs])


def _cosines(restart: float, steps: float) -> Any:
    """One cosine up to `restart`, and another from there. With no end in sight, a constant rate."""

    def factor(step: int) -> float:
        start, stop = (0, restart) if step < restart or restart >= steps else (restart, steps)
        return (1 + math.cos(math.pi * min((step - start) / (stop - start), 1))) / 2

    return factor
