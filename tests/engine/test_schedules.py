import pytest

import lightning_sampling as ls
from lightning_sampling.engine.schedules import NAMED


@pytest.mark.parametrize(
    ("curve", "epochs", "expected"),
    [
        (ls.Linear(), 6, [0, 0.2, 0.4, 0.6, 0.8, 1, 1]),
        (ls.Linear(bend=3), 5, [0, 0.5, 0.75, 0.9, 1, 1]),
        (ls.Sawtooth(), 9, [0, 0.5, 1] * 3 + [1]),
        (ls.Triangle(), 9, [0, 0.5, 1, 1, 0.5, 0, 0, 0.5, 1, 1]),
        (ls.Switch(0.75), 4, [0, 0, 0, 1, 1]),
        (ls.Halving(gap=2), 6, [1, 1, 0.5, 0.5, 0.25]),
        (ls.Harmonic(gap=2), 6, [1, 1, 0.5, 0.5, 1 / 3]),
        (ls.Geometric(root=8), 4, [1, 0.5, 0.25, 0.125, 0.125]),
    ],
)
def test_schedules(curve, epochs, expected):
    assert [curve(epoch, epochs) for epoch in range(len(expected))] == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMED)
def test_schedules_are_defined_for_any_run_length(name):
    assert all(
        0 <= NAMED[name](epoch, epochs) <= 1 for epochs in range(1, 20) for epoch in range(25)
    )
