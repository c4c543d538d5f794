import numpy as np
import pandas as pd
import pytest

import lightning_sampling as ls
from tests.data.tables.helpers import claims, contents

HAS = np.random.default_rng(0).random((300, 3)) < [0.5, 0.2, 0.04]
NAMES = np.array(["Effusion", "Hernia", "Mass"])
TABLE = claims(300).drop(columns="outcome")


def joined(mark):
    return TABLE.assign(y=[mark.join(NAMES[row]) for row in HAS])


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (joined("|"), {"label": "y", "label_separator": "|"}),
        (joined("; "), {"label": "y", "label_separator": ";"}),
        (TABLE.join(pd.DataFrame(HAS, columns=NAMES)), {"label": list(NAMES)}),
        (TABLE.join(pd.DataFrame(np.where(HAS, "x", ""), columns=NAMES)), {"label": list(NAMES)}),
        (TABLE.join(pd.DataFrame(HAS * 1.0, columns=NAMES)), {"label": list(NAMES)}),
    ],
)
def test_several_labels_a_row(table, options):
    data = ls.TableDataModule(table, id="claim", **options)
    assert data.class_names == list(NAMES)
    assert np.array_equal(data.whole.dataset.targets, HAS)
    for split in ("val", "test"):
        assert HAS[data.rows(split)].mean(0) == pytest.approx(HAS.mean(0), abs=0.06)
        assert HAS[data.rows(split)].any(0).all()


@pytest.mark.parametrize("mark", "|;, ")
def test_labels_that_look_joined_are_refused(mark):
    table = joined(mark).replace({"y": {"": "Healthy"}})
    with pytest.raises(ls.SamplingError, match=rf"label_separator='\{mark}'"):
        contents(ls.TableDataModule(table, "y"))
    assert len(ls.TableDataModule(table, "y", label_separator="").class_names) > 4


def test_classes_of_several_words_are_not_joined():
    colours = ["light", "blue", "light blue", "Smith, J", "Smith, K", "T-shirt/top"]
    assert len(ls.TableDataModule(TABLE.assign(y=colours * 50), "y").class_names) == 6


def test_rows_without_a_label_can_be_left_out():
    table = claims().drop(columns="claim")
    table.loc[[0, 7], "outcome"] = [None, "N/A"]
    with pytest.raises(ls.SamplingError, match=r"data rows 1, 8\. .* unlabelled=skip"):
        contents(ls.TableDataModule(table, "outcome"))
    data = ls.TableDataModule(table, "outcome", unlabelled="skip")
    assert contents(data) == contents(ls.TableDataModule(table.drop(index=[0, 7]), "outcome"))
    rows = np.delete(np.arange(1, 61), [0, 7])[data.rows("test")]
    assert data.identifiers("test")["row"].tolist() == rows.tolist()
