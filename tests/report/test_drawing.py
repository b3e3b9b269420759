import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import convert
from scipy.stats import norm

from plb_engine.accounting.report import PrivacyReport
from plb_engine.release.formats.common import StatedGuarantee
from plb_engine.release.report.charts import cells, dots
from plb_engine.release.report.content import ShownValue
from plb_engine.release.report.guarantee import most_found
from plb_engine.release.report.query_tables import QueryTable

NUMBERS = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.floats(-9, 9)
KEYS = [st.text(max_size=3), st.booleans(), st.integers(-(2**63), 2**63 - 1), NUMBERS, st.dates().map(str)]


def section(keys, values, blank=None):
    table = pl.DataFrame(keys | {"n": values}).with_columns(n_low=pl.col("n") - 1, n_high=pl.col("n") + 1)
    is_blank = pl.Series(blank or [False] * table.height, dtype=pl.Boolean)
    return QueryTable(table, keys, is_blank, table.height).section("query", 24, has_charts=True)


def test_bars_and_their_intervals_lie_where_the_axis_says():
    chart = dots("n", ["a", "b", "c"], [ShownValue(30, 20, 40), ShownValue(10, 5, math.inf), None])
    assert chart.ticks == [(0, "0"), (25, "10"), (50, "20"), (75, "30"), (100, "40")]
    assert chart.marks == [("a", 75, 50, 100, "30"), ("b", 25, 12.5, 100, "10"), ("c", None, 0, 0, "suppressed")]


def test_a_column_has_the_digits_that_its_intervals_support():
    assert cells([ShownValue(1234.5678, 1234.31, 1234.82)])[0][:2] == ("1,234.57", "1,234.31 to 1,234.82")
    assert cells([ShownValue(1234.5678, 1100.1, 1300.2)])[0].text == "1,235"


def test_an_unbounded_interval_never_looks_certain():
    table = pl.DataFrame({"k": ["a"], "r": [0.02], "r_low": [None], "r_high": [None]})
    made = QueryTable(table, ["k"], pl.Series([False]), 1).section("query", 24, has_charts=True)
    assert made.table.rows[0][1][:2] == ("0.02000", "unbounded")
    assert made.charts[0].marks[0][2:4] == (0, 100)


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        (list("abcdefghij"), "dots"),
        ([1, 2, 3], "dots"),
        (list(range(2010, 2020)), "lines"),
        ([str(date(2026, month, 1)) for month in (1, 2, 3)], "lines"),
        (["2026-01-01", "2026-02-30", "2026-03-01"], "dots"),
    ],
)
def test_only_an_ordered_key_gets_a_line(key, kind):
    assert [chart.kind for chart in section({"^k.*$": key}, range(len(key))).charts] == [kind]


def test_a_line_breaks_at_a_suppressed_cell():
    [chart] = section({"k": range(9)}, range(9), [k == 4 for k in range(9)]).charts
    assert (chart.series[0].line.count("M"), len(chart.series[0].points)) == (2, 8)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_a_million_cells_make_a_small_section_that_says_what_it_leaves_out(dtype):
    rows = pl.int_range(1_000_000, eager=True)
    made = section({"group": (rows % 100).cast(pl.String), "k": (rows // 100).cast(dtype)}, rows)
    assert len(repr(made)) < 100_000
    assert made.table.caption == "The first 24 of 1,000,000 rows."
    assert "largest" in made.chart_note
    assert "99" in repr([each.label for each in getattr(made.charts[0], "series", None) or made.charts[0].marks])


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(KEYS).flatmap(
        lambda key: st.lists(st.tuples(key, NUMBERS), max_size=25, unique_by=lambda row: row[0])
    )
)
def test_any_table_is_drawn_within_its_frame(rows):
    made = section({"k": [key for key, _ in rows]}, pl.Series([value for _, value in rows], dtype=pl.Float64))
    for chart in made.charts:
        if chart.kind == "dots":
            places = [at for mark in chart.marks for at in (mark.at or 0, mark.low, mark.high)]
        else:
            places = [at for series in chart.series for point in series.points for at in point]
        assert all(0 <= at <= 100 for at in places)


def test_the_curve_is_never_under_the_best_attack_and_is_close_to_it():
    from dp_accounting import GaussianDpEvent, LaplaceDpEvent

    def against_laplace(rate):
        if rate < 1 / (2 * math.e):
            return math.e * rate
        return 1 - 1 / (4 * math.e * rate) if rate <= 0.5 else 1 - (1 - rate) / math.e

    attacks = [(GaussianDpEvent(2), lambda rate: norm.cdf(norm.ppf(rate) + 0.5)), (LaplaceDpEvent(1), against_laplace)]
    for event, best in attacks:
        report = convert(PrivacyReport.from_dp_event(event).as_dict(), StatedGuarantee)
        gaps = [most_found(report, rate) - best(rate) for rate in np.linspace(0.001, 0.999, 200)]
        assert -1e-9 <= min(gaps) <= max(gaps) < 0.05
