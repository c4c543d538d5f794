"""How common each value of a continuous target is."""

from itertools import pairwise

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats
from lightning_sampling.errors import SamplingError, positive_number
from lightning_sampling.labels.encoding import Labels, encode

_BINS_A_BANDWIDTH = 4
_RANGES = 10


def smoothed_density(targets: Array, bandwidth: float | None = None) -> Floats:
    """A histogram, smoothed by a Gaussian, at each target. Only bins that are in use are kept."""
    values = targets[:, 0] if targets.shape[1:] == (1,) else targets
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise SamplingError("The targets must be one finite number a sample.")
    if bandwidth is None:  # The spread leaves outliers aside.
        spread = np.ptp(np.quantile(values, [0.005, 0.995])) or np.ptp(values) or 1
        bandwidth = float(spread) / 25
    places = (values - np.median(values)) * (
        _BINS_A_BANDWIDTH / positive_number("bandwidth", bandwidth)
    )
    bins, bin_of, counts = np.unique(np.rint(places), return_inverse=True, return_counts=True)
    density = np.zeros(len(bins))
    for shift in range(-4 * _BINS_A_BANDWIDTH, 4 * _BINS_A_BANDWIDTH + 1):
        near = bins.searchsorted(bins + shift).clip(max=len(bins) - 1)
        kernel = np.exp(-((shift / _BINS_A_BANDWIDTH) ** 2) / 2)
        density += (bins[near] == bins + shift) * counts[near] * kernel
    found: Floats = density[bin_of]
    return found


def ranges_of(targets: Array) -> Labels:
    """Equal ranges over the middle 99% of the targets. The first and last hold the rest too."""
    values = targets.ravel()
    first, last = np.quantile(values, [0.005, 0.995])
    inner = np.linspace(first, last, _RANGES + 1)[1:-1]
    edges = [values.min(), *inner, values.max()]
    names = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]
    return encode(inner.searchsorted(values, side="right")).named(names)
