import numpy as np
import pandas as pd
import pytest
import torch

import lightning_sampling as ls
from lightning_sampling.errors import DataWarning
from tests.data.tables.helpers import CLEAN, claims, contents, module, saved, table_with


def test_held_out_rows_do_not_reach_the_preprocessing(tmp_path):
    data, frame = module(saved(tmp_path, CLEAN), keep_together=False), claims()
    held_out = np.concatenate([data.rows("val"), data.rows("test")])
    frame.loc[held_out, ["amount", "visits", "city", "filed"]] = [
        1e9,
        np.nan,
        "Atlantis",
        pd.Timestamp("1990-01-01"),
    ]
    changed = module(saved(tmp_path, frame.to_csv(index=False), "changed.csv"), keep_together=False)
    assert contents(changed) != contents(data)
    assert changed.state_dict()["features"] == data.state_dict()["features"]


def test_new_rows_use_the_saved_preprocessing(tmp_path):
    data = module(saved(tmp_path, CLEAN))
    expected = data.dataset("train").dataset.read_batch(np.array([7, 4]))[0]
    new = (
        claims()
        .iloc[[7, 4], ::-1]
        .drop(columns="outcome")
        .to_csv(index=False, sep=";", decimal=",")
    )
    later = ls.TableDataModule(predict_path=str(saved(tmp_path, new, "new.csv")), batch_size=9)
    later.load_state_dict(data.state_dict())
    assert torch.equal(next(iter(later.predict_dataloader()))[0], expected)
    assert later.identifiers("predict")["claim"].tolist() == ["C0007", "C0004"]


def test_a_test_file_follows_the_training_files_spelling(tmp_path):
    train = saved(tmp_path, "claim;x;kind;outcome\n" + "a;1.200;1;p\nb;1.500,5;2;q\n" * 9)
    test = saved(tmp_path, "claim;x;kind;outcome\na;1.200;1.0;p\n", "test.csv")
    data = module(train, test_path=str(test), categorical="kind")
    assert torch.equal(data.dataset("test")[0][0], data.dataset("train").dataset[0][0])


def new_rows(tmp_path, text):
    train = "claim,zip,x,outcome\n" + "a,007,1,p\nb,1,2,q\n" * 9
    data = module(saved(tmp_path, train), categorical="zip", keep_together=False)
    later = ls.TableDataModule(predict_path=str(saved(tmp_path, "zip,x\n" + text, "new.csv")))
    assert data.num_features == 3
    later.load_state_dict(data.state_dict())
    assert later.num_features == 3
    return later.dataset("predict").arrays[0].tolist()


@pytest.mark.filterwarnings("error::lightning_sampling.errors.DataWarning")
def test_codes_survive_a_spreadsheet(tmp_path):
    assert new_rows(tmp_path, "7,1\n1.00,2\n") == new_rows(tmp_path, "007,1\n1,2\n")


@pytest.mark.parametrize(
    ("text", "note"), [("8,1\n1,2\n", "1 of 2 rows.*knows: '8'"), ("1,\n1,\n", "2 of 2 .*no 'x'")]
)
def test_new_rows_unlike_the_training_rows_are_announced(tmp_path, text, note):
    with pytest.warns(DataWarning, match=note):
        new_rows(tmp_path, text)


def categories(tmp_path, cells, **options):
    data = module(table_with(tmp_path, cells * 9), **options)
    assert data.num_features
    return data.state_dict()["features"][0]["categories"]


def test_zeros_tell_codes_apart(tmp_path):
    codes = ["250", "250.0", "250.00", "401.9"]
    assert categories(tmp_path, codes, categorical="c") == codes


def test_all_spellings_of_a_gap_are_one_category(tmp_path):
    cells = ["Light", "None", "NA", "N/A", "null", "", "unknown"]
    assert categories(tmp_path, cells, missing="unknown") == ["", "light", "none"]


def test_namibia_is_no_gap(tmp_path):
    assert categories(tmp_path, ["US", "ZA", "NA", "", "N/A"]) == ["", "na", "us", "za"]
