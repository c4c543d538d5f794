import shutil

import numpy as np
import pandas as pd
import pytest

import lightning_sampling as ls
from lightning_sampling.errors import DataWarning
from tests.data.tables.helpers import CLEAN, claims, contents, module, new_features, saved

RANDOM = np.random.default_rng(0)


def features(frame, **options):
    data = ls.TableDataModule(frame, "outcome", id="claim", **options)
    assert data.num_features
    return [feature["name"] for feature in data.state_dict()["features"]]


@pytest.mark.parametrize(
    "numbers",
    [
        1000 + np.arange(300),
        RANDOM.permutation(900)[:300],
        np.sort(RANDOM.permutation(10**6)[:300])[::-1],
        [*range(200), *range(100)],
        [*range(150), 149, None, *range(151, 299)],
    ],
    ids=["counter", "shuffled and thinned", "sparse, in order", "joined", "a repeat and a gap"],
)
def test_row_numbers_are_no_feature(numbers):
    frame = claims(300).assign(n=numbers)
    with pytest.warns(DataWarning, match="'n' only numbers the rows"):
        assert "n" not in features(frame)
    assert "n" in features(frame, numeric="n")
    assert "n" in features(frame.fillna(0), time="n")


def test_whole_amounts_that_happen_to_differ_are_a_feature():
    assert "n" in features(claims(300).assign(n=RANDOM.permutation(10**6)[:300]))


def sides(data, column):
    """For each value, the number of splits that it is in."""
    return pd.concat(
        column.iloc[rows].drop_duplicates() for rows in data.whole.rows.values()
    ).value_counts()


def test_identical_rows_stay_on_one_side():
    originals = RANDOM.integers(0, 100, 300)
    frame = (
        claims(100).iloc[originals].assign(claim=range(300), note=[f"n{n}x" for n in range(300)])
    )
    with pytest.warns(DataWarning, match="share all features"):
        assert (
            sides(ls.TableDataModule(frame, "outcome", id="claim"), pd.Series(originals)).max() == 1
        )
    apart = ls.TableDataModule(frame, "outcome", id="claim", keep_together=False)
    assert sides(apart, pd.Series(originals)).max() == 3


def test_rows_that_agree_by_chance_are_split_like_any_others():
    frame = claims(600)[["visits", "city", "urgent", "outcome"]]
    tied, free = (ls.TableDataModule(frame, "outcome", keep_together=on) for on in (True, False))
    assert contents(tied) == contents(free)


@pytest.mark.parametrize("ids", [["patient"], ["visit", "patient", "claim"]])
def test_rows_that_share_an_id_stay_on_one_side(ids):
    frame = claims(300).assign(visit=np.arange(300) % 3)
    data = ls.TableDataModule(frame, "outcome", id=ids)
    assert sides(data, frame.patient).max() == 1
    assert all(len(rows) > 30 for rows in data.whole.rows.values())


def test_copies_join_the_groups_that_they_are_in():
    frame = claims(300)
    frame = pd.concat([frame, frame[::6].assign(patient=range(100, 150))], ignore_index=True)
    data = ls.TableDataModule(frame, "outcome", id="claim", group="patient")
    assert sides(data, frame.claim).max() == sides(data, frame.patient).max() == 1


def test_the_training_file_is_no_test_file(tmp_path):
    path = saved(tmp_path, CLEAN)
    for test_path in (path, shutil.copy(path, tmp_path / "copy.csv")):
        with pytest.raises(ls.SamplingError, match="test data are the train data"):
            contents(module(path, test_path=test_path))
    with pytest.warns(DataWarning, match="5 held-out rows share all features"):
        contents(module(path, test_path=claims()[:5]))


@pytest.mark.parametrize("at", [0, 60])
@pytest.mark.parametrize(
    "totals",
    [{"claim": "Total: 60 claims"}, {"outcome": "Total"}, {"claim": "Summe", "outcome": 20}, {}],
)
def test_a_totals_row_is_named(tmp_path, totals, at):
    frame = claims().assign(outcome=[0, 0, 1] * 20)
    row = pd.DataFrame([totals or {"amount": round(frame.amount.sum())}])
    text = pd.concat([frame[:at], row, frame[at:]]).to_csv(index=False)
    with pytest.raises(ls.SamplingError, match=f"row {at + 1} .* holds totals"):
        contents(module(saved(tmp_path, text)))
    with pytest.raises(ls.SamplingError, match=f"row {at + 1} .* holds totals"):
        new_features(module(saved(tmp_path, CLEAN, "a.csv")), saved(tmp_path, text))
