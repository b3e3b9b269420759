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
from plb_engine.release.report.content import Section, ShownValue
from plb_engine.release.report.guarantee import most_found
from plb_engine.release.report.query_tables import QueryTable
from plb_engine.release.report.shown_tables import rows_that_fit

NUMBERS = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.floats(-9, 9)
KEYS = [st.text(max_size=3), st.booleans(), st.integers(-(2**63), 2**63 - 1), NUMBERS, st.dates().map(str)]


def section(keys, values, blank=None, rows=1000):
    table = pl.DataFrame(keys | {"n": values}).with_columns(n_low=pl.col("n") - 1, n_high=pl.col("n") + 1)
    is_blank = pl.Series(blank or [False] * table.height, dtype=pl.Boolean)
    return QueryTable(table, keys, is_blank, table.height).section(
        Section("query"), rows, "See the file.", has_charts=True
    )


def test_bars_and_their_intervals_lie_where_the_axis_says():
    chart = dots("n", ["a", "b", "c"], [ShownValue(30, 20, 40), ShownValue(10, 5, math.inf), None])
    assert chart.ticks == [(0, "0"), (25, "10"), (50, "20"), (75, "30"), (100, "40")]
    assert [mark[:4] for mark in chart.marks] == [("a", 75, 50, 100), ("b", 25, 12.5, 100), ("c", None, 0, 0)]
    assert [mark.cell.text for mark in chart.marks] == ["30", "10", "suppressed"]


def test_a_column_has_the_digits_that_its_intervals_support():
    assert cells([ShownValue(1234.5678, 1234.31, 1234.82)])[0][:2] == ("1,234.57", "1,234.31 to 1,234.82")
    assert cells([ShownValue(1234.5678, 1100.1, 1300.2)])[0].text == "1,235"


def test_an_unbounded_interval_never_looks_certain():
    table = pl.DataFrame({"k": ["a"], "r": [0.02], "r_low": [None], "r_high": [None]})
    made = QueryTable(table, ["k"], pl.Series([False]), 1).section(Section("query"), 1, "", has_charts=True)
    assert made.table.rows[0][1][:2] == ("0.02000", "unbounded")
    assert made.charts[0].marks[0][2:4] == (0, 100)


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        (list("abcdefghij"), "dots"),
        ([1, 2, 3], "dots"),
        (list(range(2010, 2020)), "panels"),
        ([str(date(2026, month, 1)) for month in (1, 2, 3)], "panels"),
        (["2026-01-01", "2026-02-30", "2026-03-01"], "dots"),
    ],
)
def test_only_an_ordered_key_gets_a_line(key, kind):
    assert [chart.kind for chart in section({"^k.*$": key}, range(len(key))).charts] == [kind]


def test_a_line_breaks_at_a_suppressed_cell():
    [chart] = section({"k": range(9)}, range(10, 19), [k == 4 for k in range(9)]).charts
    [series] = chart.plots[0].series
    assert (series.line.count("M"), series.band.count("M"), len(series.points)) == (2, 2, 8)


def test_a_swamped_figure_keeps_its_band_and_loses_its_point():
    [chart] = section({"k": range(9)}, [9, 9, 9, 9, 1, 9, 9, 9, 9]).charts
    [series] = chart.plots[0].series
    assert (series.line.count("M"), series.band.count("M"), len(series.points)) == (2, 1, 8)


def test_a_series_with_no_figure_gets_no_panel():
    assert not section({"k": range(9)}, pl.Series([None] * 9, dtype=pl.Float64)).charts


def test_each_series_has_a_named_panel_on_the_same_axes():
    keys = {"ward": [ward for ward in "abcde" for _ in range(8)], "year": [*range(8)] * 5}
    [chart] = section(keys, [10 * (1 + row // 8) for row in range(40)]).charts
    assert [plot.title for plot in chart.plots] == [f"ward: {ward}" for ward in "edcba"]
    assert all(len(plot.series) == 1 and plot.y_ticks == chart.plots[0].y_ticks for plot in chart.plots)


@pytest.mark.parametrize(
    ("estimate", "is_swamped"),
    [
        ((100, 50, 150), False),
        ((100, 49, 101), True),
        ((-100, -101, -49), True),
        ((-100, -110, -90), False),
        ((0, 0, 0), False),
        ((0, 0, 3), True),
        ((5, 4, math.inf), True),
        ((5, None, None), False),
    ],
)
def test_noise_swamps_a_figure_that_may_be_off_by_more_than_half(estimate, is_swamped):
    assert cells([ShownValue(*estimate)], is_noisy=True)[0].is_swamped == is_swamped
    assert not cells([ShownValue(*estimate)])[0].is_swamped


def test_the_largest_bars_are_not_those_with_the_most_noise():
    values, errors = pl.Series(range(100, 130)), pl.Series([1] * 20 + [99] * 10)
    table = pl.DataFrame(
        {"k": "k" + values.cast(str), "n": values, "n_low": values - errors, "n_high": values + errors}
    )
    made = QueryTable(table, ["k"], pl.Series([False] * 30), 30).section(Section("query"), 30, "", has_charts=True)
    assert [mark.label for mark in made.charts[0].marks] == [f"k{value}" for value in range(119, 109, -1)]
    assert made.swamping == (10, 30)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_a_table_too_long_for_the_page_says_where_the_rest_is_and_charts_only_what_it_shows(dtype):
    rows = pl.int_range(1_000_000, eager=True)
    made = section({"group": (rows % 100).cast(pl.String), "k": (rows // 100).cast(dtype)}, rows)
    assert made.table.caption == "This page holds the first 1,000 of 1,000,000 rows. See the file."
    [chart] = made.charts
    if dtype == pl.String:
        assert chart.marks[0].cell == made.table.rows[-1][-1]
    else:
        assert (chart.plots[0].title, chart.plots[0].y_ticks[-1][1]) == ("group: 99", "1,000")


def test_small_tables_are_whole_however_large_the_others():
    assert rows_that_fit([(10**6, 4), (5000, 2), (10**6, 3), (0, 2)]) == [11_250, 5000, 15_000, 0]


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
            places = [at for plot in chart.plots for point in plot.series[0].points for at in point]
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
