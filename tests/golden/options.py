"""Samplers with the options that combine, which are stored from format 2 on."""

from functools import partial
from itertools import islice

import numpy as np

import lightning_sampling as ls
from tests.golden.cases import LABELS, SIZES, TAGS

LENGTHS, PATIENTS = 1 + np.arange(185) * 7 % 23, np.sqrt(np.arange(185)).astype(int)
FIXED, BUDGET = {"batch_size": 12}, {"bucket_by": LENGTHS, "max_tokens": 120}
STAGES = {0: [1, 1, 1, 1, 1], 0.45: [9, 3, 1, 1, 0], 0.8: [1, 2, 3, 4, 0]}
SAMPLERS = {
    "levels": partial(ls.RatioSampler, LABELS, within=[PATIENTS, LENGTHS % 2], **FIXED),
    "weighed": partial(ls.RatioSampler, LABELS, within=PATIENTS, within_power=0.5, **FIXED),
    "buckets": partial(ls.ClassBalancedSampler, LABELS, bucket_by=LENGTHS, **FIXED),
    "tokens": partial(ls.ConcatSampler, SIZES, weights=ls.Stages(STAGES), epochs=3, **BUDGET),
    "weighted tokens": partial(ls.WeightedSampler, 1 + LABELS, bucket_window=4, **BUDGET),
    "feedback": partial(ls.ClassPrioritySampler, LABELS, update_every=3, **BUDGET),
    "focus": partial(ls.RatioSampler, LABELS, within=PATIENTS, focus=0.8, **FIXED),
    "focused tokens": partial(ls.ShuffleSampler, LABELS, focus=0.5, bucket_window=4, **BUDGET),
    "adapt": partial(ls.CBGSSampler, TAGS, adapt=2, focus=0.5, update_every=3, **FIXED),
    "capped blend": partial(
        ls.ConcatSampler, SIZES, weights=ls.Stages(STAGES, True), max_repeats=6, epochs=3, **FIXED
    ),
}


def batches_of(sampler, passes):
    for _ in range(passes):
        for batch in sampler:
            sampler.report_losses(np.array(batch) * 7 % 11 / 4)
            yield batch


def run(name):
    """A state from the second epoch, and the batches around it."""
    batches = batches_of(sampler := SAMPLERS[name](), passes=3)
    before = list(islice(batches, len(sampler) * 3 // 2))
    return {"before": before, "state": sampler.state_dict(), "after": list(batches)}
