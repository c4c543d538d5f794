import re

import pandas as pd
import pytest

import lightning_sampling as ls
from lightning_sampling.data.tables.collection import TableFormat
from lightning_sampling.errors import DataWarning
from tests.data.tables.helpers import module, new_features, table_with


def read(tmp_path, cells):
    columns = TableFormat().open(table_with(tmp_path, cells), ["c"], {}, is_training=True)
    kind = columns.kind_of("c")
    columns.survey({"c": kind})
    return kind, kind == "category" or columns.numbers("c", kind).tolist()


def seconds(*days):
    return [pd.Timestamp(day).timestamp() for day in days]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["20:57", "0:05:30", "12:00 AM", "1:00 pm"], "time", [75420, 330, 0, 46800]),
        (["₹12,34,567.50", "₹ 5", "7"], "number", [1234567.5, 5, 7]),
        (["74243 USD", "$5", "(USD 3.5)"], "number", [74243, 5, -3.5]),
        (["R$ 1.234,50", "R$ ,5"], "number", [1234.5, 0.5]),
        (["18APR2024", "01SEP2023:10:30:00"], "date", seconds("2024-04-18", "2023-09-01 10:30")),
        (["19/04/68", "20/04/69"], "date", seconds("1968-04-19", "1969-04-20")),
        (["31/12/99", "30/12/00"], "date", seconds("1999-12-31", "2000-12-30")),
        ([f"{number} Main St" for number in range(99)], "category", True),
        ([f"10.0.{number}.{number + 100}" for number in range(150)], "category", True),
        ([f"CAD{number}" for number in range(99)], "category", True),
    ],
)
def test_what_a_column_holds(tmp_path, cells, kind, values):
    assert read(tmp_path, cells) == (kind, values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["64.197", "88.253"], "'64.197' in the column 'c' of"),
        (["$5", "€6", "¥7"], "changes: €6, but ¥7"),
        (["95%", "0.95", "0"], "changes: 95%, but 0.95"),
        (["30/01/2024", "31/01/2024", "31/02/2024"], "holds '31/02/2024'"),
    ],
)
def test_what_cannot_be_known_is_asked(tmp_path, cells, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        read(tmp_path, cells)


@pytest.fixture
def predicted(tmp_path):
    def first_row(training, new, **options):
        data = module(table_with(tmp_path, training * 9))
        return new_features(data, table_with(tmp_path, new, "new.csv"), **options)[0]

    return first_row


@pytest.mark.parametrize(
    ("training", "row", "plain", "others"),
    [
        (["1.000,5", "3.000"], "2.500", "2500", ["950", "1.250.000", "0,5"]),
        (["13/01/45", "14/02/88"], "01/02/70", "1970-02-01", ["30/03/03", "15/03/68"]),
        (["1945-01-13", "1988-02-14"], "13/02/60", "1960-02-13", ["30/03/03"]),
    ],
)
def test_a_new_row_does_not_depend_on_the_others(predicted, training, row, plain, others):
    for rest in ([], *([other] for other in others)):
        assert predicted(training, [row, *rest]) == predicted(training, [plain])


def test_new_rows_that_contradict_the_training_file_are_asked_about(predicted):
    training = ["1.000,5", "3,25"]
    with pytest.raises(ls.SamplingError, match=r"'2\.500' .* two ways"):
        predicted(training, ["2.500", "0.5"])
    assert predicted(training, ["2.500", "0.5"], decimal=".") == predicted(training, ["2,5"])


@pytest.mark.parametrize(("training", "new"), [("95%", "0.95"), ("0.95", "95%"), ("$5", "€5")])
def test_a_change_of_unit_is_refused(predicted, training, new):
    with pytest.raises(ls.SamplingError, match=r"unit of the column 'c' .* in training, but"):
        predicted([training, "0"], [new])


def test_an_amount_may_lose_its_sign(predicted):
    assert predicted(["$5", "$9"], ["7"]) == predicted(["$5", "$9"], ["7 USD"])


def test_where_training_shows_no_mark_other_rows_settle_nothing(predicted):
    for other in ("1,5", "1.5"):
        with pytest.raises(ls.SamplingError, match=r"'2\.500' .* two ways"):
            predicted(["1", "3000"], ["2.500", other])


def test_a_date_that_stands_for_none_is_a_gap(predicted):
    days = ["2024-01-01", "2024-06-01"]
    assert predicted([*days, "9999-12-31"], days) == predicted([*days, ""], days)


def test_values_far_outside_the_training_range_are_announced(predicted):
    with pytest.warns(DataWarning, match="far outside"):
        predicted(["1.5", "3"], ["150"])
