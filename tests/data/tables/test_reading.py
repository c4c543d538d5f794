import re

import numpy as np
import pandas as pd
import pytest

import lightning_sampling as ls
from lightning_sampling.errors import DataWarning
from tests.data.tables.helpers import CLEAN, claims, contents, module, saved


def respelt(column, spell, **options):
    frame = claims()
    return frame.assign(**{column: frame[column].map(spell, na_action="ignore")}).to_csv(
        index=False, **options
    )


def on_line(number, change):
    lines = CLEAN.splitlines()
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines)


MESSY = {
    "semicolons and decimal commas": claims().to_csv(index=False, sep=";", decimal=","),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 40).replace("\r\n", "\r", 3),
    "a hint for Excel": "sep=;\n" + claims().to_csv(index=False, sep=";"),
    "a spreadsheet's error": claims().to_csv(index=False, na_rep="#DIV/0!"),
    "full-width digits": respelt("visits", lambda count: chr(0xFF10 + count)),
    "rupees": respelt("amount", "₹{}".format),
    "currency codes": respelt("amount", "{} USD".format),
    "a pandas index, saved twice": "Unnamed: 0" + claims().to_csv(),
    "tabs": claims().to_csv(index=False, sep="\t"),
    "quoted decimal commas": claims().to_csv(index=False, decimal=","),
    "thousands": respelt("amount", "${:,.2f}".format),
    "european thousands": respelt(
        "amount", lambda x: f"{x:,.2f}".translate({44: 46, 46: 44}), sep=";"
    ),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Claims, 2024\n\n" + CLEAN,
    "title from a spreadsheet": "Claims,,,,,,,\n,,,,,,,\n" + CLEAN,
    "blank rows": on_line(9, "\n,,,,,,,\n{}".format) + "\n\n",
    "a line of spaces": on_line(9, "   \n{}".format),
    "other unicode forms": CLEAN.replace("São Paulo", "Sa\u0303o\u00a0Paulo", 3),
    "spaces": CLEAN.replace(",", " , "),
    "header case": on_line(1, str.upper),
    "label case": on_line(2, lambda line: line.replace("fraud", " FRAUD")),
    "index column": claims().to_csv(),
    "words for missing": claims().to_csv(index=False, na_rep="N/A"),
    "yes and no": respelt("urgent", {True: "Yes", False: "No"}.get),
    **{
        form: claims().to_csv(index=False, date_format=form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%d%b%Y",
            "%A, %B %d, %Y",
            "%Y-%m-%d 05:30:00+05:30",
            "%Y/%m/%d",
            "%Y-%m-%dT%H:%M:%SZ",
            "%m/%d/%Y %I:%M %p",
        )
    },
}


@pytest.mark.filterwarnings("ignore::lightning_sampling.errors.DataWarning")
@pytest.mark.parametrize("form", MESSY)
def test_a_messy_file_reads_as_the_clean_one(tmp_path, form):
    messy = module(saved(tmp_path, MESSY[form], "messy.csv"))
    assert contents(messy) == contents(module(saved(tmp_path, CLEAN)))
    assert messy.class_names == ["fraud", "honest"]


def test_parquet_reads_as_csv_and_columns_get_their_kinds(tmp_path):
    claims().to_parquet(tmp_path / "claims[1].parquet")
    data = module(tmp_path / "claims[1].parquet")
    assert contents(data) == contents(module(saved(tmp_path, CLEAN)))
    kinds = [feature["kind"] for feature in data.state_dict()["features"]]
    assert kinds == ["number", "number", "category", "flag", "date", "number"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"label": "result"}, "no column 'result'. Its columns are 'claim', 'amount'"),
        (CLEAN, {"ignore": "town"}, "no column 'town'"),
        (respelt("amount", str).replace(",,", ",1.5,"), {"label": "amount"}, "continuous"),
        (claims(300).to_csv(index=False), {"label": "claim"}, "300 distinct values in 300 rows"),
        (
            on_line(3, lambda line: line.replace("honest", "")),
            {},
            "1 row(s) have no label in the column 'outcome': data rows 2",
        ),
        (CLEAN.replace(",,", ",unknown,"), {}, "holds 'unknown', where a number"),
        (respelt("amount", "{} kg".format), {}, "holds values such as"),
        (
            respelt("filed", lambda day: f"{day.day % 12 + 1}/{day.month}/2024"),
            {},
            "date_order='dmy' or date_order='mdy'",
        ),
        ("claim,x,outcome\n" + 'a,"1,234",p\nb,7,q\n' * 9, {}, "decimal='.' or decimal=','"),
        (on_line(5, "{},extra".format), {}, "line 5 is"),
        (CLEAN + "a,b,c,d,e,f,g,h,i,j\n", {}, "line 62 is"),
        (CLEAN + "Total,12\n", {}, "line 62 is 'Total,12'"),
        (CLEAN.replace("visits", "Amount"), {}, "two columns called"),
        (CLEAN.encode("cp1252"), {}, "Set encoding=cp1252"),
        (CLEAN.encode("utf-16"), {}, "utf-16 for Excel's Unicode text"),
        (claims(9000).to_csv(index=False).replace("ã", "a").encode() + b"\xe3,,,,,,,", {}, "codec"),
        (CLEAN, {"encoding": "ansii"}, "another codec"),
        (CLEAN.partition("\n")[2], {}, "header seems to be missing"),
        (",".join(f"x{at}" for at in range(30_000)) + "\n1", {}, "past the limit of 20,000"),
        ("", {}, "is empty"),
        (CLEAN.splitlines()[0], {}, "no rows"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_tables(tmp_path, text, options, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        module(saved(tmp_path, text), **options).setup("fit")


def test_options_settle_what_is_ambiguous(tmp_path):
    clean = contents(module(saved(tmp_path, CLEAN)))
    assert (
        contents(module(saved(tmp_path, CLEAN.replace(",,", ",unknown,")), missing="unknown"))
        == clean
    )
    assert contents(module(saved(tmp_path, CLEAN.encode("latin-1")), encoding="latin-1")) == clean


def test_names_and_values_never_become_sql(tmp_path):
    nasty = "x'); DROP TABLE data; --\""
    frame = claims().rename(columns={"amount": nasty}).replace({"Paris": nasty})
    data = module(saved(tmp_path, frame.to_csv(index=False), "it's.csv"), missing=[nasty])
    assert data.num_features == 13


def test_an_identifier_with_too_many_values_is_refused(tmp_path):
    pd.DataFrame(
        {"key": [f"k{row}" for row in range(200_000)], "outcome": [0, 1] * 100_000}
    ).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ls.SamplingError, match="past the limit of 100,000"):
        module(tmp_path / "t.parquet", id=None).setup("fit")


def test_brackets_in_a_path_are_not_a_pattern(tmp_path):
    saved(tmp_path, claims(30).to_csv(index=False), "d1.csv")
    assert len(module(saved(tmp_path, CLEAN, "d[1].csv")).dataset("train").dataset) == 60


def test_a_leading_short_year_is_not_taken_for_a_day(tmp_path):
    path = saved(tmp_path, claims().to_csv(index=False, date_format="%y/%m/%d"), "short.csv")
    with pytest.raises(ls.SamplingError, match="date_order='ymd'"):
        contents(module(path))
    assert contents(module(path, date_order="ymd")) == contents(module(saved(tmp_path, CLEAN)))


@pytest.mark.parametrize(
    ("cells", "note"),
    [(['"big', "x", 'pipe 5"'], "stray quote"), (["<5", "<10", "9+"], "read as categories")],
)
def test_doubtful_readings_are_announced(tmp_path, cells, note):
    text = (
        "claim,size,outcome\n" + "".join(f"a,{cell},p\n" for cell in cells) + "b,<5,q\nb,<5,p\n" * 9
    )
    with pytest.warns(DataWarning, match=note):
        contents(module(saved(tmp_path, text)))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y"])
def test_a_long_table_is_checked_to_its_last_row(tmp_path, form):
    frame = claims(25_000)
    frame.to_parquet(tmp_path / "t.parquet")
    text = frame.to_csv(index=False, date_format=form, na_rep="-999")
    assert contents(module(saved(tmp_path, text), missing=-999)) == contents(
        module(tmp_path / "t.parquet")
    )
    for last in ("C,1_0,1,Paris,True,,1,fraud", "C,1,1,Paris,True,soon,1,fraud"):
        with pytest.raises(ls.SamplingError, match=r"holds '(1_0|soon)'"):
            module(saved(tmp_path, text + last)).setup("fit")


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_wide_table_in_any_order_of_columns(tmp_path, write):
    values = np.random.default_rng(0).integers(0, 9, (40, 230))
    frame = pd.DataFrame(values).add_prefix("x").assign(outcome=[0, 1] * 20)
    paths = [tmp_path / f"{name}.{write[3:]}" for name in ("train", "test")]
    getattr(frame, write)(paths[0], index=False)
    getattr(frame.sample(frac=1, axis=1, random_state=0), write)(paths[1], index=False)
    data = module(paths[0], id=None, test_path=str(paths[1]), val_size=0)
    expected = (values - values.mean(0)) / values.std(0)
    assert np.allclose(
        data.dataset("train").dataset.arrays[0], np.tile(expected, (2, 1)), atol=1e-6
    )


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_rows_keep_their_order_over_many_blocks(tmp_path, write, monkeypatch):
    monkeypatch.setattr("lightning_sampling.data.tables.file._PAGE_CELLS", 1)
    late, path = np.arange(200_000) >= 100_000, tmp_path / f"tall.{write[3:]}"
    frame = pd.DataFrame({
        "amount": [f"${row + 0.5:,.2f}" for row in range(200_000)],
        "flag": np.where(late, "yes", "no"),
        "kind": np.where(late, "a" * 30, "b" * 30),
        "outcome": late,
    })  # fmt: skip
    getattr(frame, write)(path, index=False, **({"row_group_size": 9999} if "q" in write else {}))
    features, labels = (
        module(path, id=None, val_size=0, test_size=0).dataset("train").dataset.arrays
    )
    assert np.array_equal(labels, late)
    assert np.all(late == (features[:, :3] > 0).T)
