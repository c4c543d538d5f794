"""A model's scores and decision rule, in words."""

import math
from collections.abc import Mapping

from lightning_sampling.app.classifier import DECISIONS, Classifier
from lightning_sampling.app.operating_point import Target
from lightning_sampling.app.scores import Evaluated
from lightning_sampling.errors import listing
from lightning_sampling.reporting.text_table import format_table

_SHOWN = ("average_precision", "auroc", "balanced_accuracy", "precision", "recall", "macro_f1")


def with_interval(scores: Mapping[str, float], name: str) -> str:
    if math.isnan(scores[name]):
        return "none"
    if f"{name}_low" not in scores:
        return f"{scores[name]:.4f}"
    return f"{scores[name]:.4f} ({scores[f'{name}_low']:.3f} to {scores[f'{name}_high']:.3f})"


def describe_scores(model: Classifier, results: Evaluated, what: str) -> str:
    """`what` names the samples, such as "test rows"."""
    scores, names, support = model.scores(results), model.class_names, results.counts()[1]
    if all(math.isnan(scores[name]) for name in _SHOWN if name in scores):
        absent = [name for name, count in zip(names, support, strict=True) if not count]
        return f"No score would mean anything, since none of the {what} is {listing(absent, 5)}."
    shown = [name for name in _SHOWN if name in scores]
    rows = [[name.replace("_", " "), with_interval(scores, name)] for name in shown]
    if len(model.yes_no_classes) != 1:
        return format_table([f"{len(results.labels):,} {what}", "score"], rows)
    [rare] = model.yes_no_classes
    confusion = [
        [f"truly {names[truth]}", *(f"{int(scores[cell]):,}" for cell in cells)]
        for truth, cells in (
            (rare, ("true_positives", "false_negatives")),
            (1 - rare, ("false_positives", "true_negatives")),
        )
    ]
    header = [what, *(f"predicted {names[at]}" for at in (rare, 1 - rare))]
    by_score = format_table([f"finding {names[rare]}", "score (95% interval)"], rows)
    return f"{format_table(header, confusion)}\n\n{by_score}"


def describe_outputs(model: Classifier, option: str, aims: str) -> str:
    """`option` and `aims` are how the running command spells the rule and the threshold's aims."""
    lines = ["Probabilities are calibrated to the class frequencies of the training data."]
    if model.decision == "threshold":
        lines += [*_describe_thresholds(model), f"For another aim, give {aims}."]
    else:
        lines += [
            f"The predicted class is {DECISIONS[model.decision]} ({option}={model.decision})."
        ]
        if model.decision != "natural":
            lines += [f"It need not be the likeliest; {option}=natural picks that."]
    return "\n".join(lines)


def _describe_thresholds(model: Classifier) -> list[str]:
    target, names = model.target or Target(), [model.class_names[at] for at in model.yes_no_classes]
    why = "as given" if target.value is not None else f"chosen on validation data for {target}"
    if len(names) == 1:
        lines = [
            f"{names[0]!r} is predicted from a probability of {model.thresholds()[0]:.4g}, {why}."
        ]
    else:
        lines = [f"Each label is predicted from a threshold of its own, {why}."]
    doubts = zip(names, map(target.doubt, model.curves or [None] * len(names)), strict=True)
    notes = [f"Note on the threshold for {name!r}: {doubt}." for name, doubt in doubts if doubt]
    more = [f"There are such notes on {len(notes) - 3:,} more labels."] if len(notes) > 3 else []
    return lines + notes[:3] + more
