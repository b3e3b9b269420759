"""SQL over noisy results, stages, and public rows that the SQL writes itself."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset, InputError
from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.estimates import Estimate
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from plb_sql.facts import Table
from plb_sql.sandbox import sandbox
from queries.shop import Shop, orders
from queries.test_against_duckdb import exact, private

pytestmark = pytest.mark.usefixtures("quick_ledger")

LINES = (Path(__file__).parents[1] / "sql" / "fixtures" / "composite.sql").read_text().splitlines()
STATEMENTS = [line for line in LINES if not line.startswith("--")]
SHOP = Shop(orders(700, nulls=0))


def alike(cell):
    if isinstance(cell, float | Decimal):
        return pytest.approx(float(cell), rel=5e-3, abs=0.05)
    return cell.date() if isinstance(cell, datetime) else cell


@pytest.mark.parametrize("sql", STATEMENTS)
def test_the_rows_are_duckdbs(sql, monkeypatch):
    monkeypatch.setattr("plb_engine.queries.composites.redrawn", lambda _, value, __: Estimate(value, value, value))
    ours = private(SHOP, sql).select(pl.exclude("^.*_(low|high)$"))
    assert ours.rows() == [tuple(map(alike, row)) for row in exact(SHOP, sql).rows()]


@pytest.fixture(scope="module")
def wards():
    """Ward k has 3 * 4^k people."""
    rows = pl.DataFrame({"ward": np.repeat(np.arange(5), 3 * 4 ** np.arange(5))})
    return Dataset(
        rows, name="t", unit="row", budget={"epsilon": 1e9}, columns={"ward": {"type": "int", "bounds": [0, 4]}}
    )


BY_WARD = "WITH w AS (SELECT ward, COUNT(*) AS n FROM t GROUP BY ward) "


def widths(table, name):
    return (table[f"{name}_high"] - table[f"{name}_low"]).to_numpy()


def test_intervals_carry_through_joins_and_aggregates(wards):
    sql = (
        BY_WARD
        + """SELECT a.ward, a.n, a.n - b.n AS same, a.n + (SELECT SUM(n) FROM w WHERE ward < 3) AS more
        FROM w a JOIN w b USING (ward) WHERE ward = 4"""
    )
    result = wards.query(sql, 0.5, seed=0)
    alone = wards.query("SELECT ward, COUNT(*) AS n FROM t GROUP BY ward", 0.5, seed=0).table
    assert result.details["keys"] == ["ward"]
    assert widths(result.table, "n") == pytest.approx(widths(alone, "n")[-1], abs=2)
    assert widths(result.table, "same") == 0
    assert widths(result.table, "more") == pytest.approx(2 * widths(alone, "n")[-1], abs=6)


def test_a_count_of_rows_that_noise_chose_is_noisy(wards):
    table = wards.query(BY_WARD + "SELECT COUNT(*) AS big FROM w WHERE n > 48", 0.2, seed=0).table
    assert table["big_low"].item() <= 2 <= table["big_high"].item()
    assert widths(table, "big") > 0


def test_intervals_over_open_groups_allow_for_those_withheld():
    names = pl.Series([*["a", "b"] * 1000, *map(str, range(200))])
    columns = {"name": {"type": "text"}}
    data = Dataset(names.to_frame("name"), name="t", unit="row", budget={"epsilon": 9, "delta": 1e-6}, columns=columns)
    items = "COUNT(*) AS groups, AVG(n) AS mean, MAX(n) AS most, COUNT_IF(n > 500) AS large"
    sql = f"SELECT {items} FROM (SELECT name, COUNT(*) AS n FROM t GROUP BY name)"
    row = data.query(sql, 1, seed=0).table.row(0, named=True)
    assert (row["groups_low"], row["groups_high"], row["mean_low"], row["large_high"]) == (2, None, 0, 2)
    assert 950 < row["most_low"] < row["most_high"] < 1050


def test_the_parts_of_a_statement_share_its_charge(wards):
    sql = "SELECT COUNT(*) AS n FROM t WHERE ward = 3 UNION ALL SELECT COUNT(*) FROM t WHERE ward = 4"
    both, alone = (wards.query(each, 0.1, seed=0) for each in (sql, sql.partition(" UNION")[0]))
    assert both.privacy.epsilon == alone.privacy.epsilon
    assert widths(both.table, "n") == pytest.approx(2 * widths(alone.table, "n")[0], rel=0.1)


@pytest.mark.parametrize(
    ("rest", "units"),
    [
        ("SELECT ward, n FROM w ORDER BY ward", [3, 12, 48, 192, 768]),
        ("SELECT n FROM w WHERE ward = 1", [12]),
        ("SELECT ward // 2, SUM(n) FROM w GROUP BY 1 ORDER BY 1", [12, 192, 768]),
        ("SELECT coalesce(a.n / b.n, 0) FROM w a, w b WHERE a.ward = 4 AND b.ward = 0", [3]),
    ],
)
def test_the_gate_learns_the_units_behind_each_row(wards, rest, units):
    batch = QueryBatch.compile(wards.spec, {"q": BY_WARD + rest}, counts_units=True)
    assert release(plan_job(wards.spec, [batch], 1e6, 0), RunOptions(seed=0)).answers["q"].units.to_list() == units


def test_the_gate_learns_the_smallest_cell_behind_each_value(wards):
    sql = BY_WARD + "SELECT SUM(n) AS s, MAX(n) AS m FROM w WHERE ward IN (1, 2)"
    batch = QueryBatch.compile(wards.spec, {"q": sql}, counts_units=True)
    gate = release(plan_job(wards.spec, [batch], 1e6, 0), RunOptions(seed=0)).answers["q"].gate
    assert dict(gate.reach) == {"s": [12], "m": [48]}


def test_what_cannot_be_worked_out_is_null(wards):
    sql = BY_WARD + "SELECT (n * 1000)::TINYINT, ('x' || n)::DATE, sqrt(-n), ln(-n), log(2, -n), acos(n) FROM w"
    assert wards.query(sql, 1e6, seed=0).table.unique().rows() == [(None,) * 18]


def test_a_failure_on_noisy_values_keeps_them(wards):
    result = wards.query(BY_WARD + "SELECT (SELECT n FROM w) AS n", 1e6, seed=0)
    assert result.table.is_empty()
    assert any("failed" in warning for warning in result.warnings)
    assert [row["n"] for row in result.details["parts"][0]] == ["3", "12", "48", "192", "768"]


def test_a_stage_says_what_it_used(wards):
    result = wards.query("SELECT COUNT(*) FROM t WHERE ward > (SELECT AVG(ward) AS mean FROM t)", 1e6, seed=0)
    assert result.table.item(0, 0) == 768
    assert any("mean = 3.67" in note for note in result.notes)
    failing = "SELECT COUNT(*) FROM t WHERE ward > (SELECT (SELECT n FROM w))"
    assert any("no rows" in warning for warning in wards.query(BY_WARD + failing, 1e6, seed=0).warnings)


def test_a_noisy_result_brings_no_long_text_to_each_row(wards):
    texts = "SELECT repeat('x', 1000) AS fits, repeat('x', 1001) AS long, COUNT(*) AS n FROM t"
    result = wards.query(f"SELECT COUNT(fits) AS a, COUNT(long) AS b FROM t, ({texts})", 1e6, seed=0)
    assert result.table.select("a", "b").row(0) == (1023, 0)
    assert any("over 1,000 bytes as NULL" in note for note in result.notes)


@pytest.mark.parametrize(
    "cells", ["repeat('x', 100000) AS big", "COUNT(*), 'x' AS big" + ", 'x'" * 40 + " FROM t"], ids=["long", "many"]
)
def test_cells_that_the_sql_made_count_towards_one_person_s_bytes(cells):
    tables = {"t": Table("t", {}, unit="id")}
    query = compile_query(f"SELECT COUNT(*) FROM (SELECT id FROM t, (SELECT {cells}) GROUP BY id, big)", tables)
    assert any("leaves out any unit that has over" in note for note in query.notes)


def test_a_noisy_result_cannot_repeat_a_row_that_is_a_unit(wards):
    with pytest.raises(InputError, match="may match one lookup row at most"):
        wards.query(BY_WARD + "SELECT COUNT(*) FROM t JOIN w ON t.ward < w.ward", 1)


def test_the_sandbox_opens_no_file_and_keeps_its_settings(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    frame = pl.DataFrame({"day": [date(2026, 1, 1)]})
    with sandbox({"given": frame}) as box:
        assert box.rows("FROM given").equals(frame)
        for sql in (f"FROM '{tmp_path}/a.csv'", "FROM frame", "SET enable_external_access = true"):
            with pytest.raises(SqlError):
                box.rows(sql)


def test_ties_are_spread_over_tiles():
    sql = (
        "SELECT tile, COUNT(*) AS n FROM (SELECT NTILE(5) OVER (ORDER BY COUNT(*)) AS tile FROM shop GROUP BY user_id)"
    )
    assert private(SHOP, sql + " GROUP BY tile")["n"].to_list() == pytest.approx([140] * 5, abs=5)


@pytest.mark.parametrize("order", ["balance", "amount DESC", "amount NULLS FIRST"])
def test_tiles_count_nulls_at_their_end(order):
    sql = f"SELECT COUNT(*) AS n FROM (SELECT NTILE(3) OVER (ORDER BY {order}) AS tile FROM shop) GROUP BY tile"
    shop = Shop(orders(300, nulls=0.2))
    assert private(shop, sql)["n"].to_list() == pytest.approx([shop.orders.height / 3] * 3, abs=3)


def test_empty_groups_are_told_from_small_ones_or_the_interval_holds_both():
    columns = {"day": {"type": "int", "bounds": [0, 19]}}
    sql = "SELECT AVG(n) AS mean, COUNT(*) AS days FROM (SELECT day, COUNT(*) AS n FROM t GROUP BY day)"
    for sizes in ([500] * 10, [500] * 10 + [1] * 10, [30] * 10, [12] * 4, [500] * 10 + [6] * 10):
        rows = pl.DataFrame({"day": np.repeat(np.arange(len(sizes)), sizes)})
        data = Dataset(rows, name="t", unit="row", budget={"epsilon": 9}, columns=columns)
        row = data.query(sql, 0.5, seed=0).table.row(0, named=True)
        assert row["mean_low"] <= np.mean(sizes) <= row["mean_high"]
        assert row["days_low"] <= len(sizes) <= row["days_high"]
        assert sizes[-1] in (1, 12, 30) or row["days"] == len(sizes)


BASKETS = pl.DataFrame({"person": np.arange(600) // 6, "basket": np.arange(600) // 3, "item": np.arange(600) % 4})
BY_BASKET = [
    "SELECT AVG(n) FROM (SELECT basket, SUM(item) AS n FROM t GROUP BY basket)",
    "SELECT COUNT(*) FROM (SELECT 1 FROM t GROUP BY basket HAVING SUM(item) > 4)",
    "SELECT COUNT(*) FROM t a JOIN t b ON a.basket = b.basket AND a.item < b.item",
    "SELECT COUNT(*) FROM t WHERE basket IN (SELECT basket FROM t WHERE item = 0)",
    "SELECT COUNT(*) FROM t a WHERE item > (SELECT AVG(item) FROM t WHERE basket = a.basket)",
    "SELECT AVG(n) FROM (SELECT MAX(item) OVER (PARTITION BY basket) AS n FROM t)",
]


def baskets(rows=BASKETS, **settings):
    columns = {"basket": {"type": "int", **settings}, "item": {"type": "int", "bounds": [0, 3]}}
    return Dataset(rows, name="t", unit="person", budget={"epsilon": 1e9, "delta": 1e-3}, columns=columns)


@pytest.mark.parametrize("sql", BY_BASKET)
def test_an_id_within_a_unit_must_be_declared_and_then_stands_for_it(sql):
    with pytest.raises(InputError, match="within_unit"):
        baskets().query(sql, 1e6, 1e-6)
    with sandbox({"t": BASKETS}) as box:
        assert baskets(within_unit=True).query(sql, 1e6, seed=0).table.item(0, 0) == alike(box.rows(sql).item())


def test_an_id_that_people_share_after_all_pairs_none_of_them():
    shared = baskets(BASKETS.with_columns(basket=0), within_unit=True)
    assert shared.query("SELECT COUNT(*) FROM t a JOIN t b USING (basket)", 1e6, seed=0).table.item(0, 0) == 100 * 36
