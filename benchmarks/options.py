"""The options that combine: levels, length buckets, token budgets, stages and feedback."""

import time
import tracemalloc
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch.utils.data import BatchSampler
from transformers.trainer_pt_utils import LengthGroupedSampler

import lightning_sampling as ls
from benchmarks.timing import COLUMNS, best_of, drain, duration, heading, row, seconds, versus


def texts(count):
    """Log-normal lengths of at most 1,024, and a class of 3%."""
    random = np.random.default_rng(1)
    return random.lognormal(4.4, 0.8, count).astype(int).clip(1, 1024), random.random(count) < 0.03


def padding():
    cases = "Two classes", "The rare one twice as long", "100 classes", "300 rare samples"
    heading("Padding", "Batches", "Ranks", *cases, "Full")
    lengths, labels = texts(200_000)
    rows, ratio = np.arange(len(labels)), partial(ls.RatioSampler, ratio=3)
    inputs = (
        (partial(ratio, labels), lengths),
        (partial(ratio, labels), (lengths * (1 + labels)).clip(max=1024)),
        (partial(ls.ClassBalancedSampler, rows % 100), lengths),
        (partial(ratio, rows < 300), lengths),
    )

    def measured(make, lengths, ranks, **options):
        options = {key: lengths if value is True else value for key, value in options.items()}
        make = partial(make, num_replicas=ranks, **options)
        batches = [lengths[batch] for rank in range(ranks) for batch in make(rank=rank)]
        padded = np.array([len(batch) * batch.max() for batch in batches])
        return f"{1 - sum(map(np.sum, batches)) / padded.sum():.1%}", padded.mean()

    budget = {"bucket_by": True, "max_tokens": 16_384}
    for name, ranks, options in (
        ("random, of 32", 1, {"batch_size": 32}),
        ("`bucket_by`, of 32", 1, {"batch_size": 32, "bucket_by": True}),
        *(("`max_tokens=16_384`", ranks, budget) for ranks in (1, 3, 8)),
    ):
        shares, work = zip(*(measured(*each, ranks, **options) for each in inputs), strict=True)
        row(name, str(ranks), *shares, f"{work[0] / 16_384:.1%}" if options is budget else "")


def learning():
    """A step is to draw a batch of 256 and report its losses, or to sum them up."""
    heading(
        "Learning from losses",
        "Work",
        "Samples",
        "Ranks",
        "A step",
        "The longest",
        "Bytes a sample",
    )
    for size, ranks in ((10_000, 1), (1_000_000, 1), (100_000_000, 1), (100_000_000, 1024)):
        labels = np.resize(texts(999_983)[1], size)
        common = {
            "batch_size": 256,
            "steps_per_epoch": 4000 if ranks == 1 else 32,
            "num_replicas": ranks,
            "rank": 0,
        }
        makers = {
            "focus": partial(ls.RatioSampler, labels, 3, focus=0.9, **common),
            "adapt": partial(ls.ConcatSampler, [size // 4] * 4, adapt=1, **common),
        }
        losses = torch.rand(256 * ranks) ** 4
        for option, make in makers.items():
            static = {"focus": 0} if option == "focus" else {"adapt": 0, "power": 0}
            extra = (kept_by(make) - kept_by(partial(make, **static))) / size
            sampler, times = make(), [time.perf_counter()]
            for _ in sampler:
                sampler.report_losses(losses)
                times.append(time.perf_counter())
            steps = np.diff(times)
            row(
                f"`{option}`",
                f"{size:,}",
                f"{ranks:,}",
                duration(steps.mean()),
                duration(steps.max()),
                f"{extra:.1f}",
            )
        if ranks == 1:
            summary, drawn = (
                ls.SampleLosses(size),
                np.random.default_rng(0).integers(size, size=(16, 256 * 256)),
            )
            adds = [seconds(partial(summary.add, rows, np.ones(len(rows)))) for rows in drawn]
            extra = kept_by(partial(ls.SampleLosses, size)) / size
            row(
                "`SampleLosses`",
                f"{size:,}",
                1,
                duration(np.mean(adds) / 256),
                duration(max(adds)),
                f"{extra:.1f}",
            )


def kept_by(make):
    tracemalloc.start()
    try:
        return [make(), tracemalloc.get_traced_memory()[0]][1]
    finally:
        tracemalloc.stop()


def planning():
    lengths, labels = texts(10_000_000)
    patients = np.random.default_rng(2).zipf(1.3, len(labels)) % 100_000
    bucketed = {"bucket_by": lengths, "batch_size": 32}
    cases = {
        "`bucket_by`": bucketed,
        "`max_tokens=16_384`": {"bucket_by": lengths, "max_tokens": 16_384},
        "`within`": {"within": patients, "batch_size": 32},
        "`within_power=0.5`": {"within": patients, "within_power": 0.5, "batch_size": 32},
        "blended `Stages`": {"ratio": ls.Stages({0: 9, 1: 1}, True), "epochs": 2, "batch_size": 32},
    }
    make = partial(ls.RatioSampler, labels, ratio=3)
    heading("An epoch of 10 million samples, by length", *COLUMNS)
    theirs = BatchSampler(LengthGroupedSampler(32, lengths=lengths.tolist()), 32, True)
    names = list(cases)[:2]
    *times, peer = best_of(
        1, *(partial(drain, make(**cases[n])) for n in names), partial(drain, theirs)
    )
    for name, ours in zip(names, times, strict=True):
        versus(name, "`LengthGroupedSampler`", ours, peer)
    heading("Options", "Option", "Built in", "First batch", "A batch", "For one rank of 1,024")
    for name, options in cases.items():
        [built] = best_of(1, partial(make, **options))
        alone, wide = make(**options), make(**options, num_replicas=1024, rank=5)
        [first] = best_of(1, lambda sampler=alone: next(iter(sampler)))
        steps = min(len(alone), 20_000)
        each, far = best_of(1, partial(drain, islice(alone, steps)), partial(drain, wide))
        row(name, *map(duration, (built, first, each / steps, far / len(wide))))
    row(
        "two loaders, rows read too", "", "", *(duration(two_loaders(labels, n)) for n in (1, 1024))
    )


def two_loaders(labels, ranks, steps=300):
    sampler = partial(ls.RatioSampler, ratio=3, num_replicas=ranks, rank=0, steps_per_epoch=steps)
    sets = {"one": ls.ArrayDataset(labels), "other": ls.ArrayDataset(labels[::2].copy())}
    loaders = ls.SamplingDataModule(sets, sampler=sampler, batch_size=32).train_dataloader()
    return best_of(3, lambda: drain(zip(*loaders.values(), strict=True)))[0] / steps
