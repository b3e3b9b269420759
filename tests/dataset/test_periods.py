"""Tables that share a budget must mean the same by a period."""

import pytest

from plb_engine.dataset.loading import build_dataset
from plb_engine.errors import InputError


def two_tables(first, second):
    """Each is `per` and the slice `p`, where {} stands for the table's own column."""

    def table(column, per, slice_sql):
        return {
            "source": "unread.csv",
            "unit": {"column": "id", "per": per.format(column)},
            "columns": {column: {"type": "timestamp"}},
            "slices": {"p": slice_sql.format(column)},
        }

    others = {"visits": table("seen", *second)}
    return build_dataset({"name": "orders", "budget": {"epsilon": 1}, "tables": others, **table("paid", *first)})


MONTH, DAY = "date_trunc('month', {})", "date_trunc('day', {})"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("p", MONTH), ("p", DAY)),
        (("CAST(p AS DATE)", MONTH), ("CAST({} AS DATE)", MONTH)),
        (("strftime({}, '%Y-%m')", DAY), ("strftime({}, '%Y-%M')", DAY)),
    ],
)
def test_periods_that_look_alike_and_differ_are_refused(first, second):
    with pytest.raises(InputError, match="different units"):
        two_tables(first, second)


@pytest.mark.parametrize("second", [("p", MONTH), ("(DATE_TRUNC('Month', ({})))", DAY), (MONTH.format("p"), "{}")])
def test_one_period_may_be_written_in_several_ways(second):
    assert two_tables((MONTH, DAY), second).tables["visits"].per
