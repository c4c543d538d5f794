"""Groups for `GroupSampler`, made from image sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError


def aspect_ratio_groups(sizes: Any, boundaries: Sequence[float] = (1.0,)) -> Ints:
    """Group (width, height) pairs by how many boundaries their ratio exceeds.

    >>> aspect_ratio_groups([(640, 480), (480, 640), (500, 500)]).tolist()
    [1, 0, 0]
    """
    pairs = np.asarray(sizes, np.float64)
    if pairs.shape[1:] != (2,) or not (pairs > 0).all():
        raise SamplingError("sizes must hold a positive (width, height) for each sample.")
    groups: Ints = np.searchsorted(sorted(boundaries), pairs[:, 0] / pairs[:, 1])
    return groups
