import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lightning_sampling as ls
from tests.data.tables.helpers import (
    CLEAN,
    claims,
    contents,
    module,
    new_features,
    saved,
    table_with,
)


@pytest.fixture
def clean(tmp_path):
    return contents(module(saved(tmp_path, CLEAN)))


def write_two_sheets(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Claims"]}).to_excel(book, sheet_name="About")
        claims().to_excel(book, sheet_name="Data", index=False)


WRITERS = {
    "book.xlsx": lambda path: claims().to_excel(path, index=False),
    "titled.xlsx": lambda path: claims().to_excel(path, index=False, startrow=2, startcol=1),
    "rows.jsonl": lambda path: claims().to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "rows.jsonl.gz": lambda path: WRITERS["rows.jsonl"](path),
    "sheets.xlsx": write_two_sheets,
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(CLEAN.encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_file_reads_as_the_csv(tmp_path, clean, name):
    WRITERS[name](tmp_path / name)
    assert contents(module(tmp_path / name)) == clean


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman", "gb18030"])
def test_any_python_codec(tmp_path, clean, encoding):
    text = claims().assign(amount=claims().amount.map("€{}".format, "ignore")).to_csv(index=False)
    assert contents(module(saved(tmp_path, text.encode(encoding)), encoding=encoding)) == clean


@pytest.mark.parametrize("path", ["parts.parquet", "parts.parquet/part-*.parquet"])
def test_parquet_parts(tmp_path, clean, path):
    (folder := tmp_path / "parts.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    claims()[:25].to_parquet(folder / "part-0.parquet")
    claims()[25:].to_parquet(folder / "part-1.parquet")
    assert contents(module(tmp_path / path)) == clean
    claims().drop(columns="visits").to_parquet(folder / "part-2.parquet")
    with pytest.raises(ls.SamplingError, match="have different columns"):
        contents(module(tmp_path / path))


def test_a_partitioned_folder_keeps_its_column(tmp_path):
    claims().to_parquet(tmp_path / "parts", partition_cols=["outcome"])
    assert module(tmp_path / "parts").whole.labels.counts.tolist() == [10, 50]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"city": "category", "visits": "Int64"}).set_axis(
            np.arange(60)[::-1] ** 2
        ),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical, "filed": pl.Date}),
        pa.table,
    ],
)
def test_tables_in_memory(clean, convert):
    data = ls.TableDataModule(convert(claims()), "outcome", id="claim")
    assert contents(data) == clean
    assert new_features(data, convert(claims())) == clean[0][0]


def test_a_number_that_means_no_value_in_a_typed_column(clean):
    frame = claims().fillna({"amount": -999})
    assert contents(ls.TableDataModule(frame, "outcome", id="claim", missing=-999)) == clean


def test_a_file_without_a_header(tmp_path, clean):
    frame = claims()[["outcome", *claims().columns[:-1]]]

    def written(frame):
        return saved(tmp_path, frame.to_csv(index=False, header=False, sep=";", decimal=","))

    data = module(written(frame), label=1, id=2, header=False)
    assert contents(data) == clean
    assert new_features(data, written(frame.drop(columns="outcome"))) == clean[0][0]
    with pytest.raises(ls.SamplingError, match="has 6 columns, and the training file had 8"):
        new_features(data, written(frame.iloc[:, 2:]))


@pytest.mark.parametrize("name", ["a.xlsx", "a.jsonl", "a.parquet"])
def test_a_file_that_is_not_what_its_ending_says(tmp_path, name):
    with pytest.raises(ls.SamplingError, match="Check its format"):
        contents(module(saved(tmp_path, CLEAN, name)))


def test_a_spreadsheets_numbers_are_not_ambiguous(tmp_path):
    data = module(table_with(tmp_path, ["1,125", "2,5"] * 9))
    pd.DataFrame({"c": [1.125, 2.375]}).to_excel(tmp_path / "new.xlsx", index=False)
    assert new_features(data, tmp_path / "new.xlsx")[0] == contents(data)[0][0][0]


def test_long_ids_with_a_gap_and_intervals():
    frame = claims().assign(claim=[None, *range(10**11, 10**11 + 59)], age=pd.cut(range(60), 3))
    data = ls.TableDataModule(frame, "outcome", id="claim")
    assert all(map(str.isdigit, filter(None, data.identifiers("test")["claim"])))
    assert len(data.state_dict()["features"][-1]["categories"]) == 3
