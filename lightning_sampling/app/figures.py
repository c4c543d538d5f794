"""The figures of a run and of a sweep. Users' text is never parsed as mathematics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from lightning_sampling.app.files import replacing
from lightning_sampling.engine.arrays import Array
from lightning_sampling.reporting.breakdown import spread_by_size

if TYPE_CHECKING:  # A sweep's report needs no torch.
    from lightning_sampling.app.operating_point import Curve

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_MOST_LINES = 10
_SHEET_COLUMNS = 8


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 24 else text[:21] + "..."


def _colours(count: int) -> Array:
    colours: Array = mpl.colormaps["viridis"](np.linspace(0, 0.9, count))
    return colours


def _log_axis(axis: Any, values: Array, text: str) -> None:
    wide = values.max() > 300 * values[values > 0].min()
    axis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: text.format(value, percent=100 * value))
    )
    axis.set_minor_formatter(NullFormatter())


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, dpi=110, format="png")


def draw_run(
    path: Path,
    title: str,
    names: Sequence[str],
    counts: Array,
    shares: Mapping[int, Array],
    recall: Array,
) -> None:
    """Left, each class's share of the draws by epoch; right, its test recall by training count."""
    shown = spread_by_size(counts, _MOST_LINES)
    shown = shown[counts[shown] > 0]
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(11, 4.2), layout="constrained")
        left, right = figure.subplots(1, 2)
        figure.suptitle(title)
        table, natural = np.array(list(shares.values())), counts / counts.sum()
        # Classes of one size would all lie on one line, so they stand side by side.
        is_even = counts.min() == counts.max()
        places = np.arange(len(counts)) if is_even else counts
        right.scatter(places, recall, s=12, color="0.75")
        lines: list[Any] = []
        for row, colour in zip(shown, _colours(len(shown)), strict=True):
            lines += left.plot(
                list(shares),
                table[:, row],
                ".-",
                color=colour,
                markersize=4,
                linewidth=3 - 2 * len(lines) / len(shown),
            )
            left.plot([-1], natural[row], "D", color=colour, markersize=5)
            right.scatter(places[row], recall[row], s=50, color=colour, zorder=3)
        left.set(
            title="Share of the draws (log scale)",
            xlabel="epoch (diamonds: share in the data)",
            yscale="log",
        )
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
        _log_axis(left.yaxis, natural, "{percent:g}%")
        right.set(title="Test recall", ylim=(-0.02, 1.04))
        if is_even:
            right.set_xticks(shown, [_short(names[row]) for row in shown], rotation=30, ha="right")
        else:
            right.set(xlabel="training samples of the class", xscale="log")
            _log_axis(right.xaxis, counts, "{:,.0f}")
        right.yaxis.set_major_formatter(PercentFormatter(1))
        labels = [f" {_short(names[row])} ({counts[row]:,})" for row in shown]
        heading = "class (count)" + (
            f"\n{len(shown)} of {len(names):,}" if len(shown) < len(names) else ""
        )
        figure.legend(lines, labels, title=heading, loc="outside right center", frameon=False)
        _save(figure, path)


def draw_two_classes(
    path: Path, names: Sequence[str], curve: "Curve", scores: Mapping[str, float]
) -> None:
    """Left, the test set's precision-recall curve and the operating point; right, its counts."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        low, mean, high = (scores[f"average_precision{end}"] for end in ("_low", "", "_high"))
        precision = curve.precision.tolist()
        label = f"average precision {mean:.2f} ({low:.2f} to {high:.2f})"
        left.step([0, *curve.recall.tolist()], precision[:1] + precision, label=label)
        left.axhline(scores["positive_rate"], color="0.6", linestyle=":", label="by chance")
        if "precision_low" in scores:
            x, y = (
                (scores[s], [[scores[s] - scores[f"{s}_low"]], [scores[f"{s}_high"] - scores[s]]])
                for s in ("recall", "precision")
            )
            label = "operating point, with 95% intervals"
            bars = np.abs(y[1]), np.abs(x[1])
            left.errorbar(x[0], y[0], *bars, fmt="o", color="C3", capsize=3, label=label)
        title = f"Finding class {_short(names[0])} in the test set"
        left.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.04))
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        cells = ("true_positives", "false_negatives", "false_positives", "true_negatives")
        counts = np.array([scores[cell] for cell in cells]).reshape(2, 2)
        right.imshow(counts / counts.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=1.8)
        for (row, column), count in np.ndenumerate(counts):
            right.text(column, row, f"{count:,.0f}", ha="center", va="center", size=15)
        ticks = [0, 1], [*map(_short, names)]
        right.set_xticks(*ticks)
        right.set_yticks(*ticks)
        right.set(title="At the operating point", xlabel="predicted", ylabel="true")
        _save(figure, path)


def draw_contact_sheet(
    path: Path, images: Sequence[Array], captions: Sequence[Sequence[str]]
) -> None:
    """Images of one or three channels, channels first, each stretched to its own range."""
    rows = -(-len(images) // _SHEET_COLUMNS)
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(1.5 * _SHEET_COLUMNS, 2 * rows + 0.5))
        sheet = figure.add_axes((0, 0, 1, 1))  # One for all, since each takes long to set up.
        for at, (image, lines) in enumerate(zip(images, captions, strict=True)):
            pixels = (image - image.min()) / (np.ptp(image) or 1)
            x, y = 1.5 * (at % _SHEET_COLUMNS + 0.5), 2 * (at // _SHEET_COLUMNS) + 1.25
            height, width = 0.68 * np.array(image.shape[1:]) / max(image.shape[1:])
            box = x - width, x + width, y + height, y - height
            sheet.imshow(pixels.transpose(1, 2, 0), "gray", extent=box, interpolation="nearest")
            sheet.text(x, y - 0.73, "\n".join(map(_short, lines)), size=8, ha="center", va="bottom")
        title = "The training samples with the highest mean loss"
        sheet.text(0.75 * _SHEET_COLUMNS, -0.15, title, size=12, ha="center")
        sheet.set(xlim=(0, 1.5 * _SHEET_COLUMNS), ylim=(2 * rows, -0.5))
        sheet.set_axis_off()
        _save(figure, path)


def draw_sweep(
    path: Path,
    key: str,
    metrics: Sequence[str],
    series: Mapping[str, Mapping[str, Sequence[Array]]],
) -> None:
    """A panel a metric. `series` gives each metric's scores by line and by value of `key`."""
    values = list(dict.fromkeys(value for points in series.values() for value in points))
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(max(9, 0.8 * len(values)), 4), layout="constrained")
        panels = figure.subplots(1, len(metrics), squeeze=False, sharey=True)[0]
        for column, (panel, metric) in enumerate(zip(panels, metrics, strict=True)):
            for line, (name, points) in enumerate(series.items()):
                places = np.array([values.index(value) for value in points]) + 0.08 * (
                    line - (len(series) - 1) / 2
                )
                scores = [point[column] for point in points.values()]
                spreads = [np.std(runs, ddof=1) if len(runs) > 1 else 0 for runs in scores]
                panel.errorbar(
                    places,
                    list(map(np.mean, scores)),
                    spreads,
                    fmt="o",
                    capsize=4,
                    label=f" {name}",
                )
            panel.set_xticks(
                range(len(values)), list(map(_short, values)), rotation=30 * (len(values) > 4)
            )
            panel.set(title=metric, xlabel=key, xlim=(-0.5, len(values) - 0.5))
            panel.grid(axis="y", color="0.9")
        panels[0].set_ylabel("mean over seeds; bars: standard deviation")
        if len(series) > 1:
            figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        _save(figure, path)
