"""Shares, running totals and ranks of noisy cells, and keys that go together."""

from datetime import date, datetime, timedelta
from unittest import mock

import numpy as np
import polars as pl
import pytest

from plb_engine.api import Dataset
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.measurement import Measured
from plb_engine.queries.redraws import NoisyColumn, redrawn
from plb_engine.queries.result_table import interval_columns
from plb_sql.facts import Kind

pytestmark = pytest.mark.usefixtures("quick_ledger")

WARDS = {"a": 600, "b": 300, "c": 100}


@pytest.fixture
def stays():
    wards = [ward for ward, size in WARDS.items() for _ in range(size)]
    times = [datetime(2026, 1, 1) + timedelta(hours=row) for row in range(len(wards))]
    rows = pl.DataFrame({"ward": wards, "came": times, "day": [time.date() for time in times]})
    towns = pl.DataFrame({"ward": list(WARDS), "town": ["x", "x", "y"], "beds": [10, 20, 30]})
    columns = {
        "ward": {"values": list(WARDS)},
        "came": {"type": "timestamp", "bounds": ["2026-01-01", "2026-02-28"]},
        "day": {"type": "date", "bounds": ["2026-01-20", "2026-02-10"]},
    }
    lookup = {"ward": {"type": "text"}, "town": {"type": "text"}, "beds": {"type": "int"}}
    tables = {"towns": {"source": towns, "public": True, "columns": lookup}}
    return Dataset(rows, name="t", unit="row", budget={"epsilon": 1e9}, columns=columns, tables=tables)


def test_intervals_of_shares_and_running_totals_cover_the_truth(stays):
    sql = (
        "SELECT ward, COUNT(*) / SUM(COUNT(*)) OVER () AS p, SUM(COUNT(*)) OVER (ORDER BY ward) AS s FROM t GROUP BY 1"
    )
    tables = pl.concat(stays.query(sql, 0.3, seed=seed).table for seed in range(30))
    for name, truth in {"p": [0.6, 0.3, 0.1], "s": [600, 900, 1000]}.items():
        assert pl.Series(truth * 30).is_between(tables[f"{name}_low"], tables[f"{name}_high"]).mean() > 0.9
        assert (tables[f"{name}_high"] - tables[f"{name}_low"]).max() < 0.1 * max(truth)
    assert tables["s"].dtype == pl.Int64


def test_shares_and_ranks_follow_from_the_printed_counts(stays):
    sql = "SELECT ward, COUNT(*) AS n, n / SUM(n) OVER () AS p, rank() OVER (ORDER BY n) AS r FROM t GROUP BY 1"
    result = stays.query(sql, 0.3, seed=0)
    assert result.table["p"].to_list() == pytest.approx(result.table["n"] / result.table["n"].sum(), abs=1e-4)
    assert result.table.select("r", "r_low", "r_high").rows() == [(3, 3, 3), (2, 2, 2), (1, 1, 1)]
    assert result.details["keys"] == ["ward"]


def spread_out(cells, used):
    rows = pl.DataFrame({"k": [row % used for row in range(100 * used)], "g": [0, 0, 1, 1] * (25 * used)})
    columns = {"k": {"type": "int", "bounds": [0, cells - 1]}, "g": {"type": "int", "bounds": [0, 1]}}
    return Dataset(rows, name="t", unit="row", budget={"epsilon": 1e9}, columns=columns)


def widths(table, name):
    return (table[f"{name}_high"] - table[f"{name}_low"]).to_numpy()


def test_independent_noise_adds_in_squares():
    sql = "SELECT COUNT(*) AS n, SUM(n) OVER (ORDER BY k) AS s, n - lag(n) OVER (ORDER BY k) AS d FROM t GROUP BY k"
    table = spread_out(400, 400).query(sql, 0.3, seed=0).table
    one = widths(table, "n").mean()
    assert widths(table, "s")[[3, 99, 399]] == pytest.approx([2 * one, 10 * one, 20 * one], rel=0.25)
    assert widths(table, "d")[1:] == pytest.approx(2**0.5 * one, rel=0.15)


def test_a_total_of_mostly_empty_cells_does_not_swell_and_its_interval_holds():
    sql = "SELECT SUM(COUNT(*)) OVER () AS s FROM t GROUP BY k LIMIT 1"
    rows = pl.concat(spread_out(400, 4).query(sql, 1, seed=seed).table for seed in range(5))
    assert rows["s"].is_between(300, 500).all()
    assert rows.select(pl.lit(400).is_between("s_low", "s_high").sum()).item() >= 4


def test_cells_that_were_fitted_to_their_total_add_up_to_its_interval():
    sql = """SELECT COUNT(*) AS n, SUM(n) OVER (PARTITION BY GROUPING(k)) AS s, n - s AS gap
        FROM t GROUP BY ROLLUP (k) ORDER BY GROUPING(k)"""
    table = spread_out(100, 100).query(sql, 0.1, seed=0).table
    assert widths(table, "s")[0] == pytest.approx(widths(table, "n")[-1], rel=0.15)  # Redraws add a tenth.
    assert widths(table, "gap")[-1] == pytest.approx(0, abs=1)


def test_what_bounding_may_have_lost_adds_up():
    cells = np.full(100, 50.0)
    lost = Estimate(cells, cells - 1, cells + 11, {mock.Mock(Measured): 10 / 104**0.5, "noise": 2 / 104**0.5})
    columns = {"n": NoisyColumn(lost, np.arange(100))}
    total = redrawn(columns, np.array([5000.0]), lambda versions: versions["n"].sum(axis=1, keepdims=True))
    assert (total.low.item(), total.high.item()) == pytest.approx((5000 - 10, 5000 + 1000 + 10), abs=3)


def test_results_beyond_64_bits_are_not_cut_short():
    rows = pl.DataFrame({"id": [row // 4 for row in range(1000)], "x": [2**62] * 1000})
    columns, whole = {"x": {"type": "int", "bounds": [0, 2**62]}}, 1000 * 2**62
    data = Dataset(rows, name="t", unit="id", budget={"epsilon": 1e9}, columns=columns, contribution={"max_rows": 4})
    sql = """SELECT SUM(x) AS s, s * 2 AS t, s // 3 AS u, SUM(s) OVER () AS w, COUNT(*) // 3 AS n
        FROM t HAVING s > 0 AND s // 2 > 0"""
    table = data.query(sql, 1e6, seed=0).table
    assert table.select("s", "t", "u", "w").row(0) == pytest.approx((whole, 2 * whole, whole / 3, whole), rel=1e-3)
    assert (table["n"].item(), table["n"].dtype) == (333, pl.Int64)
    nested = data.query("SELECT SUM(y) FROM (SELECT SUM(x) AS y FROM t GROUP BY id)", 1e6, seed=0)
    assert nested.table.item(0, 0) == pytest.approx(whole, rel=1e-3)


def test_a_date_beyond_the_calendar_is_empty():
    days = Estimate(*(np.array([each]) for each in (2_932_896.0, 0.0, 2_932_897.0)))
    assert [end.item() for end in interval_columns("d", days, Kind.DATE)] == [date.max, date(1970, 1, 1), None]


def test_a_result_says_what_its_intervals_leave_out(stays):
    assert any("sampling error" in note for note in stays.query("SELECT COUNT(*) FROM t", 1, seed=0).notes)
    assert not stays.query("SELECT DISTINCT ward FROM t", 1, seed=0).notes


def test_a_window_over_no_rows(stays):
    sql = "SELECT ward, lag(COUNT(*)) OVER (ORDER BY ward) AS n FROM t GROUP BY 1 HAVING COUNT(*) < 0"
    assert stays.query(sql, 1e6, seed=0).table.is_empty()


@pytest.mark.parametrize(
    ("keys", "groups"),
    [
        ("town, beds", 3),
        ("dayname(day), isodow(day)", 7),
        ("monthname(came), month(came)", 2),
        ("hour(came), minute(came)", 24 * 60),
        ("town, month(came)", 4),
    ],
)
def test_keys_that_rule_each_other_out_make_no_group(stays, keys, groups):
    sql = f"SELECT {keys}, COUNT(*) FROM t JOIN towns USING (ward) GROUP BY ALL"
    assert stays.query(sql, 1e6, seed=0).table.height == groups


def test_such_a_group_is_shown_if_rows_beyond_the_bounds_fill_it(stays):
    table = stays.query("SELECT month(day), day(day), COUNT(*) AS n FROM t GROUP BY ALL", 1e6, seed=0).table
    assert (1, 5, 24) in table[:, :3].rows()


def test_a_key_that_changes_within_an_hour_rules_out_no_group(stays):
    sql = "SELECT hour(came), hour(came) * 60 + minute(came) >= 570, COUNT(*) FROM t GROUP BY ALL"
    assert (9, True, 0) in stays.query(sql, 1e6, seed=0).table[:, :3].rows()


def test_accents_match_however_they_are_composed():
    whole, apart = "caf\u00e9", "cafe\u0301"
    columns = {"open": {"type": "text"}, "closed": {"values": [whole]}, "other": {"values": [apart]}}
    rows = pl.DataFrame({name: [whole, apart] for name in columns})
    cafes = Dataset(rows, name="t", unit="row", budget={"epsilon": 1e9}, columns=columns)
    tests = " AND ".join(f"{name} = '{literal}'" for name in columns for literal in (whole, apart))
    assert cafes.query(f"SELECT COUNT(*) AS n FROM t WHERE {tests}", 1e6, seed=0).table["n"].item() == 2
