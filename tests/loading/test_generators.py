"""Transforms with their own generators vary by epoch, worker and rank, and repeat on a resume."""

import random
from dataclasses import dataclass

import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, Subset

import lightning_sampling as ls


class LikeMonai:
    R = np.random.RandomState(0)

    def set_random_state(self, seed=None, state=None):
        self.R = np.random.RandomState(seed)

    def __call__(self, _):
        return self.R.rand()


class LikeAlbumentations:
    def __init__(self):
        self.set_random_seed(0)

    def set_random_seed(self, seed):
        self.draw = random.Random(seed).random

    def set_random_state(self, generator, py_random):
        pytest.fail("this one takes generators")

    def __call__(self, _):
        return self.draw()


class Pipeline:
    def __init__(self, *steps):
        self.steps = list(steps)

    def __call__(self, value):
        return self.steps[0](value)


def closure(generator, draw):
    return lambda _: draw(generator)


SHARED = np.random.default_rng(0)


class UsingAGlobal:
    def __call__(self, _):
        return self.draws()[0]

    def draws(self):
        return [SHARED.random() for _ in range(2)]


class WithAClassAttribute:
    generator = random.Random(0)

    def __call__(self, _):
        return self.generator.random()


@dataclass(slots=True)
class WithSlots:
    generator: np.random.RandomState

    def __call__(self, _):
        return self.generator.rand()


TRANSFORMS = {
    "method": lambda: closure(random.Random(0).random, lambda draw: draw()),
    "global": UsingAGlobal,
    "class attribute": WithAClassAttribute,
    "slots": lambda: WithSlots(np.random.RandomState(0)),
    "monai": lambda: Pipeline(LikeMonai()),
    "albumentations": LikeAlbumentations,
    "numpy": lambda: closure(np.random.default_rng(0), np.random.Generator.random),
    "torch": lambda: closure(torch.Generator(), lambda g: torch.rand((), generator=g).item()),
}


class Augmented(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(index)


def values(make, rank=0, epochs=(0, 1, 2), **options):
    sources = [ls.LazyDataset(lambda: Augmented(make()), 8), Subset(Augmented(make()), range(8))]
    sampler = ls.ShuffleSampler(range(16), batch_size=2, num_replicas=2, rank=rank)
    loader, drawn = ls.SamplingLoader(ls.ConcatDataset(sources), sampler, **options), []
    for epoch in epochs:
        sampler.set_epoch(epoch)
        drawn += torch.cat(list(loader)).tolist()
    return drawn


@pytest.mark.parametrize("name", TRANSFORMS)
def test_own_generators_are_fresh_and_reproducible(name):
    make = TRANSFORMS[name]
    forked = {"num_workers": 2, "multiprocessing_context": "fork"}
    first = values(make, **forked)
    assert len({*first, *values(make, rank=1, **forked)}) == 48
    assert values(make) == first
    assert values(make, epochs=[2]) == first[16:]


def test_a_hugging_face_transform_is_seeded():
    def augment(batch):
        return {"x": [SHARED.random() for _ in batch["x"]]}

    data = datasets.Dataset.from_dict({"x": range(8)}).with_transform(augment)
    loader = ls.SamplingLoader(data, batch_size=2, num_workers=2, multiprocessing_context="fork")
    assert len({x for batch in [*loader, *loader] for x in batch["x"].tolist()}) == 16


def test_other_users_of_a_generator_do_not_notice():
    class Owner:
        generator = np.random.default_rng(0)

        def collate(self, samples):
            return samples

    loader = ls.SamplingLoader(range(4), batch_size=2, collate_fn=Owner().collate)
    drawn = [Owner.generator.random() for _ in loader]
    assert drawn == np.random.default_rng(0).random(2).tolist()
