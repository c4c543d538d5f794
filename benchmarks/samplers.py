"""Samplers alone."""

import json
import tracemalloc
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from pytorch_metric_learning.samplers import MPerClassSampler
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from torchdata.stateful_dataloader import StatefulDataLoader
from torchrl.data import PrioritizedSampler, TensorStorage

import lightning_sampling as ls
from benchmarks.timing import (
    COLUMNS,
    balancing,
    best_of,
    drain,
    duration,
    from_counts,
    heading,
    long_tailed,
    row,
    seconds,
    versus,
)

BATCH = 256
WEIGHTED = "`WeightedRandomSampler`"


def batched(sampler, batch=BATCH):
    return BatchSampler(sampler, batch, drop_last=True)


def race(work, peer_name, ours, peer, target, rounds=3):
    """Time for each batch of an epoch."""
    times = best_of(rounds, partial(drain, ours), partial(drain, peer))
    versus(work, peer_name, times[0] / len(ours), times[1] / len(peer), target)


def epochs():
    heading("A batch, averaged over an epoch", *COLUMNS)
    labels = long_tailed()
    binary, counts = (labels >= 900).astype(int), np.bincount(labels)
    for name, make, data in (
        ("ratio", ls.RatioSampler, binary),
        ("balanced", ls.ClassBalancedSampler, labels),
    ):
        race(name, WEIGHTED, make(data, batch_size=BATCH), batched(balancing(data)), 5)
        wrapped = batched(DistributedSamplerWrapper(balancing(data), num_replicas=8, rank=3))
        ours = make(data, batch_size=BATCH, num_replicas=8, rank=3)
        race(f"{name}, one rank of 8", "the same in Lightning's wrapper", ours, wrapped, 30)
        ours, peer = make(data, batch_size=BATCH), batched(balancing(data))

        def first(sampler=ours):
            sampler.set_epoch(sampler.epoch + 1)
            next(iter(sampler))

        versus(
            f"{name}, an epoch's first batch",
            WEIGHTED,
            *best_of(3, first, lambda peer=peer: next(iter(peer))),
            300,
        )

    rows, tags = range(len(labels)), ls.find_labels(labels)
    shuffled, weighted = batched(RandomSampler(rows)), batched(balancing(labels))
    race("shuffle", "`RandomSampler`", ls.ShuffleSampler(rows, batch_size=BATCH), shuffled, 2)
    ours = ls.ShuffleSampler(rows, batch_size=BATCH, num_replicas=8, rank=3)
    race(
        "shuffle, one rank of 8",
        "`DistributedSampler`",
        ours,
        batched(DistributedSampler(rows, 8, 3)),
        2,
    )
    race(
        "group",
        "`RandomSampler` (no groups)",
        ls.GroupSampler(labels % 2, batch_size=BATCH),
        shuffled,
        2,
    )
    race(
        "weighted", WEIGHTED, ls.WeightedSampler(1 / counts[labels], batch_size=BATCH), weighted, 2
    )
    race(
        "repeat factor",
        WEIGHTED,
        ls.RepeatFactorSampler(tags, 0.001, batch_size=BATCH),
        weighted,
        2,
    )
    race("CBGS", WEIGHTED, ls.CBGSSampler(tags, batch_size=BATCH), weighted, 2)
    race("concat", WEIGHTED, ls.ConcatSampler(counts.tolist(), 3000, batch_size=BATCH), weighted, 2)
    ours = ls.ClassBalancedSampler(labels, samples_per_class=4, batch_size=BATCH)
    peer = MPerClassSampler(labels, 4, BATCH, num_batches=100)
    race("P x K", "`MPerClassSampler`", ours, peer, 2)
    short_epochs(labels)
    few = long_tailed(3000, 10)
    race(
        "balanced, 3,000 samples, batch 32",
        WEIGHTED,
        ls.ClassBalancedSampler(few, batch_size=32),
        batched(balancing(few), 32),
        1,
        rounds=30,
    )
    many_sources()


def many_sources(count=400, size=5000, draws=2000):
    """Over ten epochs, since only some of them begin a new lap."""
    for name, draw in (
        ("randint", lambda: torch.randint(size, (draws,))),
        ("randperm", lambda: torch.randperm(size)[:draws]),
    ):

        def by_hand(draw=draw):
            drawn = torch.cat([draw() + size * source for source in range(count)])
            drain(batched(drawn[torch.randperm(len(drawn))].tolist()))

        ours = ls.ConcatSampler([size] * count, draws, name == "randint", batch_size=BATCH)
        times = np.mean([best_of(1, partial(drain, ours), by_hand) for _ in range(10)], axis=0)
        versus(
            "concat, 400 sources of 5,000",
            f"`{name}` for each, and a shuffle",
            *times / len(ours),
            2,
        )


def short_epochs(labels, count=6):
    """Only some epochs reshuffle a stratum, and the best of single epochs would skip those."""
    steps = len(labels) // BATCH // 3
    ours = ls.ClassBalancedSampler(labels, batch_size=BATCH, steps_per_epoch=steps)
    peer = batched(WeightedRandomSampler(balancing(labels).weights, steps * BATCH))

    def several(batches):
        for _ in range(count):
            drain(batches)

    times = best_of(2, partial(several, ours), partial(several, peer)) / (count * steps)
    versus("balanced, six epochs of a third of the data", WEIGHTED, *times, 2)


def priority():
    heading("Priority: draw a batch and apply its losses", *COLUMNS)
    labels, losses = long_tailed(), torch.rand(BATCH) * 3
    sampler, static = ls.ClassPrioritySampler(labels, batch_size=BATCH), batched(balancing(labels))
    rows = torch.arange(len(labels))
    tree, storage = PrioritizedSampler(len(labels), alpha=1, beta=1), TensorStorage(rows)
    tree.update_priority(rows, torch.from_numpy(1 / np.bincount(labels)[labels]).float())

    def ours(sampler):
        for _ in sampler:
            sampler.report_losses(losses)

    def replay():
        for _ in range(len(sampler)):
            tree.update_priority(tree.sample(storage, BATCH)[0], losses)

    focused = ls.ClassBalancedSampler(labels, batch_size=BATCH, focus=0.9)
    works = partial(ours, sampler), partial(drain, static), replay, partial(ours, focused)
    times = best_of(3, *works) / len(sampler)
    versus("`focus`", "TorchRL's `PrioritizedSampler`", times[3], times[2], 2)
    versus("priority", f"one static {WEIGHTED} draw", times[0], times[1], 1)
    versus("priority", "TorchRL's `PrioritizedSampler`", times[0], times[2], 2)


def shapes():
    heading("Other inputs: class-balanced batches, built and drawn for one epoch", *COLUMNS)
    places = json.loads(Path(__file__).with_name("places_lt_counts.json").read_text())["counts"]
    cases = {
        "Places-LT, 62,500 samples": (from_counts(places), BATCH),
        "2,000 samples, 10 classes, batch 32": (long_tailed(2000, 10), 32),
        "2 classes": (long_tailed(classes=2), BATCH),
        "100,000 classes": (long_tailed(classes=100_000), BATCH),
        "batch 8": (long_tailed(), 8),
        "batch 8,192": (long_tailed(), 8192),
        "100,000 classes, batch 8": (long_tailed(classes=100_000), 8),
        "string labels": ([f"class {label}" for label in long_tailed().tolist()], BATCH),
    }
    for name, (labels, batch) in cases.items():

        def peer(labels=labels, batch=batch):
            codes = (
                np.unique(labels, return_inverse=True)[1] if isinstance(labels, list) else labels
            )
            drain(batched(balancing(codes), batch))

        def ours(labels=labels, batch=batch):
            drain(ls.ClassBalancedSampler(labels, batch_size=batch))

        versus(name, WEIGHTED, *best_of(2 if len(labels) > 1e6 else 20, ours, peer))


def world_sizes():
    worlds = 1, 8, 64, 1024
    heading(
        "One rank's time for a batch of 256", "Sampler", *(f"{world:,} ranks" for world in worlds)
    )
    labels = ls.find_labels(long_tailed())
    makers = {
        "shuffle": ls.ShuffleSampler,
        "ratio": ls.RatioSampler,
        "balanced": ls.ClassBalancedSampler,
        "weighted": ls.WeightedSampler.inverse_frequency,
    }
    for name, make in makers.items():
        options = {"batch_size": BATCH, "rank": 0, "steps_per_epoch": 4000}
        works = [partial(drain, make(labels, num_replicas=world, **options)) for world in worlds]
        row(name, *map(duration, best_of(3, *works) / 4000))


def resume():
    heading("Resume at 90% of an epoch, to the first batch", *COLUMNS)
    labels = long_tailed()
    data = TensorDataset(torch.from_numpy(labels))
    makers = (
        lambda: ls.SamplingLoader(data, ls.ClassBalancedSampler, batch_size=BATCH),
        lambda: StatefulDataLoader(data, BATCH, sampler=balancing(labels), drop_last=True),
    )
    loaders = [make() for make in makers]
    for loader in loaders:
        drain(islice(loader, len(loader) * 9 // 10))
    states = [loader.state_dict() for loader in loaders]

    def first(loader, state):
        loader.load_state_dict(state)
        next(iter(loader))

    peer = "`StatefulDataLoader`"
    versus("load the state", peer, *best_of(3, *map(partial, [first] * 2, loaders, states)), 10)
    rebuilt = [
        lambda make=make, state=state: first(make(), state)
        for make, state in zip(makers, states, strict=True)
    ]
    versus("build the loader, and load the state", peer, *best_of(3, *rebuilt))


def ready(sampler):
    sampler.stratum_probabilities()  # Its plan is made on first use.
    return sampler


def scale():
    heading("100 million samples", "Sampler", "Built in", "Bytes a sample, kept", "At peak")
    tile = long_tailed(1_000_000).astype(np.int64)[:999_000]
    labels = np.resize(tile, 100_000_000)
    weights = np.resize(1 / np.bincount(tile)[tile], len(labels))
    makers = {
        "shuffle": partial(ls.ShuffleSampler, labels),
        "ratio": partial(ls.RatioSampler, labels),
        "balanced": partial(ls.ClassBalancedSampler, labels),
        "priority": partial(ls.ClassPrioritySampler, labels),
        "priority with momentum": partial(ls.ClassPrioritySampler, labels, momentum=0.9),
        "balanced with `focus`": partial(ls.ClassBalancedSampler, labels, focus=0.9),
        "group": partial(ls.GroupSampler, labels),
        "weighted": partial(ls.WeightedSampler, weights),
        "repeat factor": partial(ls.RepeatFactorSampler, labels, 0.001),
        "CBGS": partial(ls.CBGSSampler, labels),
    }
    for name, make in makers.items():
        built = []
        tracemalloc.start()
        took = seconds(lambda make=make, built=built: built.append(ready(make(batch_size=BATCH))))
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        row(name, duration(took), f"{kept / len(labels):.1f}", f"{peak / len(labels):.1f}")
