from pathlib import Path

import numpy as np

import lightning_sampling as ls


def toy(size=6, start=0, scale=1):
    rows = np.arange(start, start + size)
    return ls.ArrayDataset(
        rows * float(scale), rows % 3 // 2, classes=["common", "rare"], groups=rows % 2
    )


def annotated(path, start=0, scale=1, tags=()):
    return toy(int(Path(path).read_text()), start, scale * max(len(tags), 1))
