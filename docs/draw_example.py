"""Draw the design page's picture from a real sampler: `python docs/draw_example.py`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lightning_sampling import RatioSampler

LABELS = [0] * 10 + [1] * 2
COLOURS = ("#cfe2f3", "#f6b26b")


def cells(axes, left, top, samples, title=""):
    axes.text(left - 0.7, top, title, ha="right", va="center")
    for place, sample in enumerate(samples):
        box = {"boxstyle": "round,pad=0.45", "facecolor": COLOURS[LABELS[sample]], "lw": 0.6}
        axes.text(
            left + place,
            top,
            f"{sample:^2}",
            bbox=box,
            family="monospace",
            ha="center",
            va="center",
        )


def draw(path):
    ranks = [
        RatioSampler(LABELS, ratio=3, global_batch_size=4, num_replicas=2, rank=rank)
        for rank in (0, 1)
    ]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-2.2, 19.5), ylim=(6.2, -1))
    axes.axis("off")
    cells(axes, 0, 0.2, range(10), "common")
    cells(axes, 13, 0.2, range(10, 12), "rare")
    headings = {(-2, -0.8): "Strata", (-2, 1.8): "Plan and stream: global batches"}
    headings |= {(8, 1.8): "Dealer: rank 0", (14, 1.8): "Dealer: rank 1"}
    for (left, top), text in headings.items():
        axes.text(left, top, text, weight="bold", va="center")
    for step, whole in enumerate(ranks[0].global_batches(0, 3)):
        cells(axes, 0, 3 + 1.2 * step, whole, f"step {step}")
    for rank, sampler in enumerate(ranks):
        for step, batch in enumerate(np.array(list(sampler))):
            cells(axes, 8.6 + 6 * rank, 3 + 1.2 * step, batch)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(Path(__file__).with_name("example.png"))
