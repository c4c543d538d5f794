"""Draw `speed.png` from some rows of `speed.md`: `python docs/draw_speed.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

# By title, how the row begins, and the ratio that is aimed for.
PEERS = {
    "Class-balanced indices, 3 million samples": ("balanced | `Weighted", 5),
    "The same, 3,000 samples": ("balanced, 3,000 samples", 1),
    "Indices from 400 sources": ("concat, 400 sources of 5,000 | `randperm`", 2),
    "Indices in length buckets": ("`bucket_by` | `Length", 2),
    "JPEGs, first epoch, 2 workers": ("the first, 2 workers", 1.3),
    "JPEGs, later epochs, 2 workers": ("the next three, 2 workers", 3),
    "A memmap of small images": ("a memmap of 32-pixel", 5),
    "A Hugging Face dataset of tokens": ("Hugging Face, 128 tokens", 5),
    "A CSV file of numbers": ("read, split and scale 200,000", 1.5),
    "A fit on a table": ("table, ratio | `Tensor", 2),
}
LIMITS = {
    "A table": ("table, ratio | ready", 0.85),
    "A table, with feedback": ("table, priority | ready", 0.85),
    "A table, with focus": ("table, `focus` | ready", 0.85),
    "Fashion-MNIST, with feedback": ("Fashion-MNIST, priority | ready", 0.95),
}
BACKING = {"color": "white", "pad": 1}
PAGE = Path(__file__).with_name("speed.md")


def draw(axes, title, rows):
    text = PAGE.read_text()
    found = (
        re.search(rf"\| {re.escape(start)}.*\| ([\d.]+)x \|", text) for start, _ in rows.values()
    )
    ratios, targets = [float(row[1]) for row in found], [target for _, target in rows.values()]
    axes.barh(list(rows), ratios, color="#7aa6cc")
    axes.plot(targets, list(rows), "k|", markersize=14, markeredgewidth=2, label="target")
    right = max(*ratios, *targets, 1)
    for name, ratio, target in zip(rows, ratios, targets, strict=True):
        axes.text(max(ratio, target) + right / 60, name, f"{ratio:.2f}x", va="center", bbox=BACKING)
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, 1.15 * right), title=title)
    axes.invert_yaxis()


if __name__ == "__main__":
    sizes = {"figsize": (8, 6), "height_ratios": [len(PEERS), len(LIMITS)]}
    figure, (top, bottom) = plt.subplots(2, layout="constrained", **sizes)
    draw(top, "Speed against the usual code, on two cores", PEERS)
    draw(bottom, "A fit against ready-made batches", LIMITS)
    top.legend(loc="upper right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)
