"""Shared inputs, and timing that is fair on a noisy machine."""

import gc
import time
from collections import deque

import numpy as np
import torch
from torch.utils.data import WeightedRandomSampler


def long_tailed(samples=3_000_000, classes=1000, imbalance=100):
    shares = np.geomspace(imbalance, 1, classes)
    return from_counts(np.maximum(shares / shares.sum() * samples, 1).round().astype(int))


def from_counts(counts):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))


def by_weight(weights):
    return WeightedRandomSampler(torch.as_tensor(weights), len(weights))


def balancing(labels):
    return by_weight(1 / np.bincount(labels)[labels])


def drain(batches):
    deque(batches, maxlen=0)


def seconds(work):
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(rounds, *works):
    """The works take turns, so that a slow moment of the machine meets them all."""
    return np.min([[seconds(work) for work in works] for _ in range(rounds)], axis=0)


def duration(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if value >= size:
            return f"{value / size:,.3g} {unit}"
    return "0"


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def versus(work, peer_name, ours, peer, target=None):
    ratio = peer / ours
    verdict = "" if target is None else f"{target:g}x: {'met' if ratio >= target else 'MISSED'}"
    row(
        work,
        peer_name,
        duration(ours),
        duration(peer),
        f"{ratio:,.2f}x" if ratio < 100 else f"{ratio:,.0f}x",
        verdict,
    )


COLUMNS = "Work", "Against", "Ours", "Theirs", "Ratio", "Target"
