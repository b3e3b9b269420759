"""Shares, running totals and ranks of noisy cells, and keys that go together."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from plb_engine.api import Dataset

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
    assert result.table.select("r", "r_low").rows() == [(3, None), (2, None), (1, None)]
    assert result.details["keys"] == ["ward"]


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
