import numpy as np
import pytest
from hypothesis import given, strategies as st

from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.plans import MixedPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Nested, Turns
from lightning_sampling.engine.weights import Weighted


def turns(owners):
    return Turns(Strata.from_codes(owners, owners.max() + 1), Shape(1, 1, seed=0))


def epochs_of(stream, classes, steps, count):
    plan = MixedPlan(stream, Shape(steps, 6, 0), lambda *_: np.ones(classes) / classes)
    column = np.arange(steps)[:, None]
    return [plan.draw(epoch, column, np.arange(6) + 0 * column) for epoch in range(count)]


@given(
    children=st.lists(st.integers(1, 5), min_size=60, max_size=60),
    classes=st.integers(1, 3),
    steps=st.integers(1, 20),
)
def test_every_level_of_nested_streams_takes_turns(children, classes, steps):
    """Classes have patients, who have slides, which have samples."""
    owners, count = [], classes
    for _ in range(3):
        owners.append(np.arange(count).repeat(np.resize(children, count)))
        count = len(owners[-1])
    stream = Nested(turns(owners[0]), Nested(turns(owners[1]), turns(owners[2])))
    uses = np.zeros(count)
    for drawn in epochs_of(stream, classes, steps, 8):
        level = uses = uses + np.bincount(drawn.ravel(), minlength=count)
        for owner in reversed(owners):
            assert all(np.ptp(level[owner == parent]) <= 1 for parent in set(owner))
            level = np.bincount(owner, level)


def test_a_nested_draw_knows_its_probability():
    patient_of, weights = np.array([0, 0, 1, 2, 2]), np.array([3.0, 1, 5, 1, 1])
    inner = Weighted(weights, turns(patient_of).strata, np.array([4.0, 5, 2]), 0, False)
    stream = Nested(turns(np.array([0, 0, 1])), inner)
    expected = [3 / 16, 1 / 16, 1 / 4, 1 / 4, 1 / 4]
    assert stream.probability(np.array([0.5, 0.5]), slice(None)) == pytest.approx(expected)
    [drawn] = epochs_of(stream, 2, steps=8, count=1)
    assert (np.bincount(drawn.ravel()) / 48).tolist() == expected
