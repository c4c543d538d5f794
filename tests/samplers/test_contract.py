"""Guarantees 1 to 6, 8 and 9, for every sampler."""

import contextlib
import re
from functools import partial
from unittest import SkipTest

import numpy as np
import pytest
from hypothesis import given, strategies as st

import lightning_sampling as ls
from lightning_sampling.samplers import contract


def tagged(labels):
    return [[label] if row % 3 else [label, 99] for row, label in enumerate(labels.tolist())]


def sizes(labels):
    return np.bincount(labels).tolist()


CASES = {
    "shuffle": lambda y: partial(ls.ShuffleSampler, y),
    "ratio": lambda y: partial(ls.RatioSampler, y, 0.6),
    "ratio mapping": lambda y: partial(
        ls.RatioSampler, y, {c: c % 4 + 0.3 * (c % 3 == 0) for c in set(y.tolist())}
    ),
    "balanced": lambda y: partial(ls.ClassBalancedSampler, y),
    "sqrt": lambda y: partial(ls.ClassBalancedSampler, y, power=0.5),
    "progressive": lambda y: partial(ls.ClassBalancedSampler, y, mix="linear", epochs=3),
    "pk": lambda y: partial(ls.ClassBalancedSampler, y, samples_per_class=2),
    "priority": lambda y: partial(ls.ClassPrioritySampler, y, epochs=3, update_every=3),
    "validated": lambda y: partial(ls.ClassPrioritySampler, y, source="validation"),
    "concat quota": lambda y: partial(ls.ConcatSampler, sizes(y), 7),
    "concat repeat": lambda y: partial(ls.ConcatSampler, sizes(y), 5, repeat=2),
    "concat ordered": lambda y: partial(ls.ConcatSampler, sizes(y), 7, shuffle=False),
    "concat replacement": lambda y: partial(ls.ConcatSampler, sizes(y), 7, replacement=True),
    "concat weights": lambda y: partial(
        ls.ConcatSampler, sizes(y), weights=[1 + c % 3 for c in range(y.max() + 1)]
    ),
    "concat power": lambda y: partial(ls.ConcatSampler, sizes(y), power=0.3),
    "weighted": lambda y: partial(ls.WeightedSampler, 1 + y / 3),
    "weighted replacement": lambda y: partial(ls.WeightedSampler, 1 + y, replacement=True),
    "repeat factor": lambda y: partial(ls.RepeatFactorSampler, tagged(y), 0.3),
    "repeat factor groups": lambda y: partial(ls.RepeatFactorSampler, tagged(y), 0.3, groups=y % 2),
    "cbgs": lambda y: partial(ls.CBGSSampler, y),
    "cbgs multi-label": lambda y: partial(ls.CBGSSampler, tagged(y)),
    "cbgs groups": lambda y: partial(ls.CBGSSampler, tagged(y), groups=y % 2),
    "group": lambda y: partial(ls.GroupSampler, y),
}


def lengths(labels):
    return 1 + np.arange(len(labels)) * 7 % 23 + 3 * (labels == 1)


def patients(labels):
    return np.sqrt(np.arange(len(labels))).astype(int)


def with_options(name, **options):
    def case(labels):
        given = {key: make(labels) if callable(make) else make for key, make in options.items()}
        return partial(CASES[name](labels), **given)

    return case


def staged(labels):
    count = labels.max() + 1
    return ls.Stages({0: [1] * count, 0.4: [*range(1, count + 1)], 0.5: [1] * count}, blend=True)


CASES |= {
    "staged ratio": lambda y: partial(ls.RatioSampler, y, ls.Stages({0: 5, 0.45: 1}), epochs=3),
    "staged mix": with_options("balanced", mix=ls.Stages({0: 0, 0.5: 1}), epochs=3),
    "staged weights": with_options("concat weights", weights=staged, epochs=3),
    "concat schedule": with_options("concat power", power="linear", epochs=3),
    "density": lambda y: partial(ls.WeightedSampler.inverse_density, lengths(y) ** 2),
}
LEVELLED = "ratio", "progressive", "pk", "priority", "concat quota", "staged weights"
CASES |= {f"{name}, within": with_options(name, within=patients) for name in LEVELLED}
CASES["two weighed levels"] = with_options(
    "balanced", within=lambda y: [patients(y), lengths(y) % 3], within_power=0.5
)
FOCUSED = (
    "shuffle", "ratio", "pk", "priority", "validated", "concat quota", "staged weights", "group",
    "repeat factor", "cbgs multi-label",
)  # fmt: skip
CASES |= {f"{name}, focus": with_options(name, focus=0.6) for name in FOCUSED}
CASES["ratio, within, focus"] = with_options("ratio, within", focus=0.9)
ADAPTED = "staged weights", "repeat factor", "cbgs multi-label"
CASES |= {f"{name}, adapt": with_options(name, adapt=2, update_every=3) for name in ADAPTED}
CASES["concat, adapt on validation"] = with_options(
    "concat quota", adapt=1, adapt_source="validation", adapt_target=0.25
)
CASES |= {
    f"{name}, bucketed": with_options(name, bucket_by=lengths, bucket_window=6)
    for name in CASES
    if name.split()[-1] not in ("ordered", "repeat", "mapping", "power", "sqrt", "schedule", "mix")
    and (name.startswith("ratio") or not re.search("focus|adapt", name))
}
PACKED = (
    "shuffle", "ratio", "progressive", "priority", "concat quota", "staged weights", "weighted",
    "repeat factor", "cbgs multi-label", "priority, within", "two weighed levels",
    "ratio, within, focus", "cbgs multi-label, focus", "staged weights, adapt",
)  # fmt: skip


def shuffled_labels(counts):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))


@pytest.mark.parametrize("check", contract.CHECKS)
@pytest.mark.parametrize("name", CASES)
def test_contract(name, check):
    check(CASES[name](shuffled_labels([120, 40, 19, 5, 1])), global_batch_size=12)


@pytest.mark.parametrize("check", contract.TOKEN_CHECKS)
@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("name", PACKED)
def test_token_contract(name, window, check):
    labels = shuffled_labels([120, 40, 19, 5, 1])
    make = with_options(name, bucket_by=lengths, bucket_window=window)(labels)
    check(make, max_tokens=60)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.count(",") != 1 or "ratio" in name]
)
@given(
    counts=st.lists(st.integers(1, 30), min_size=2, max_size=40),
    half=st.integers(1, 15),
    seed=st.integers(0, 9),
)
def test_any_sizes_shares_and_world_sizes(name, counts, half, seed):
    make = partial(CASES[name](shuffled_labels(counts)), seed=seed)
    if len(make(global_batch_size=2 * half)) > 30:
        make = partial(make, steps_per_epoch=30)
    for check in contract.CHECKS[:5]:
        with contextlib.suppress(SkipTest):  # test_contract shows which do not apply.
            check(make, 2 * half)


@given(weights=st.lists(st.floats(0.001, 100), min_size=2, max_size=300), batch=st.integers(1, 64))
def test_running_counts_stay_on_target(weights, batch):
    make = partial(ls.ConcatSampler, [3] * len(weights), weights=weights, steps_per_epoch=150)
    contract.check_exact_shares(make, batch)


class EasyFirst(ls.ClassSampler):
    def shares(self, epoch):
        return self.class_counts ** (1 / (1 + epoch))


def test_a_users_subclass_passes_and_skips_are_shown(capsys):
    contract.check_sampler(partial(EasyFirst, shuffled_labels([50, 20, 3])))
    assert capsys.readouterr().out == ""
    contract.check_sampler(CASES["concat replacement"](shuffled_labels([50, 20, 3])))
    assert "Skipped check_even_coverage: it draws with replacement." in capsys.readouterr().out


@pytest.mark.parametrize("ratio", [1, 3, 7, 15, 0.6])
@pytest.mark.parametrize("replicas", [2, 4])
def test_no_rank_is_favoured_over_time(ratio, replicas):
    labels = shuffled_labels([900, 100])
    drawn = labels[
        contract.run_ranks(partial(ls.RatioSampler, labels, ratio), 4, replicas, epochs=4)
    ]
    totals = drawn.sum(axis=(0, 1, 3))
    assert np.ptp(totals) <= 0.1 * totals.mean()


@pytest.mark.parametrize(
    "sampler", [ls.RatioSampler, ls.ClassBalancedSampler, ls.ClassPrioritySampler]
)
def test_a_position_says_nothing_about_its_class(sampler):
    labels = shuffled_labels([900, 100])
    drawn = labels[np.array(list(sampler(labels, batch_size=8, steps_per_epoch=4000)))]
    assert np.ptp(drawn.mean(axis=0)) < 0.05


@pytest.mark.parametrize(("classes", "batch"), [(4, 2), (16, 4), (10, 5), (64, 16)])
def test_all_classes_meet(classes, batch):
    labels = np.arange(classes).repeat(5)
    met = np.zeros((classes, classes), bool)
    for indices in ls.ClassBalancedSampler(labels, batch_size=batch, steps_per_epoch=1000):
        met[np.ix_(labels[indices], labels[indices])] = True
    assert met.all()
