"""Tables that reach the person through `via`."""

from datetime import date

import duckdb
import polars as pl
import pytest

from plb_engine import Dataset, InputError
from plb_engine.audit.canaries import neighbours
from queries.shop import quick_ledger  # noqa: F401
from replay import check_neighbours
from scale.linked import MONTH, QUERIES, dataset, make_tables, settings
from scale.visits import charges, plan_of, totals_of, use_small_pieces, write_tables

TABLES = make_tables()
quick = pytest.mark.usefixtures("quick_ledger")


def exact(sql, tables=TABLES):
    database = duckdb.connect()
    database.execute("CREATE MACRO clamp(x, low, high) AS least(greatest(x, low), high)")
    for name, rows in tables.items():
        database.register(name, rows)
    rows = database.sql(sql).fetchall()
    return [tuple(pytest.approx(cell, rel=1e-3) if isinstance(cell, float) else cell for cell in row) for row in rows]


def private(data, sql):
    return data.query(sql, 1e6, seed=0).table.select(pl.exclude("^.*_(low|high)$")).rows()


def plus(tables, more):
    return {name: pl.concat([more[name], rows]) if name in more else rows for name, rows in tables.items()}


@quick
@pytest.mark.parametrize("unit", ["customer", MONTH], ids=["person", "month"])
@pytest.mark.parametrize("name", QUERIES)
def test_answers_are_duckdbs(name, unit):
    assert private(dataset(TABLES, unit), QUERIES[name]) == exact(QUERIES[name])


@quick
@pytest.mark.parametrize("name", QUERIES)
def test_a_customer_with_many_orders_is_one_unit(name):
    giant = make_tables(200, first=10**6)
    giant["orders"] = giant["orders"].with_columns(customer=pl.lit(-1, pl.Int64))
    check_neighbours(lambda tables: dataset(tables).query(QUERIES[name], 3, 1e-6), plus(TABLES, giant), TABLES)


@quick
def test_rows_with_no_parent_are_left_out():
    orphans = {"lines": pl.DataFrame({"number": [-1, None], "line": ["x", "y"], "quantity": [2, 2]})}
    orphans["returns"] = pl.DataFrame({"line": ["x", "z", None], "reason": ["late"] * 3})
    data = dataset(plus(TABLES, orphans))
    for name in ("child alone", "two steps"):
        assert private(data, QUERIES[name]) == exact(QUERIES[name])
    assert [table.rows_without_unit for table in data.check().tables] == [0, 3, 2]


@quick
def test_a_key_may_be_the_parents_unit():
    customers = TABLES["orders"].select(id=pl.col("customer").unique())
    child = {"source": TABLES["orders"], "via": {"column": "customer", "table": "t", "key": "id"}, "columns": {}}
    data = Dataset(customers, name="t", unit="id", budget={"epsilon": 1e9}, columns={}, tables={"orders": child})
    sql = "SELECT COUNT(DISTINCT customer), COUNT(*) FROM orders JOIN t ON id = customer"
    assert private(data, sql) == exact(sql, {"t": customers, **TABLES})
    assert data.rehearse(sql, rows=2000).table.item(0, 1) > 0


@pytest.mark.parametrize("room", [2**40, 20_000], ids=["in memory", "spilled"])
def test_totals_do_not_depend_on_the_pieces(room, tmp_path, monkeypatch, spill_base):
    plan = plan_of(dataset(write_tables(TABLES, tmp_path)), QUERIES)
    whole = totals_of(plan)
    use_small_pieces(monkeypatch, rows=700, room=room)
    assert totals_of(plan) == whole
    assert not list(spill_base.iterdir())


def test_a_child_takes_its_parents_period():
    sql = "SELECT COUNT(*) FROM returns"
    february = {**TABLES, "orders": TABLES["orders"].filter(pl.col("day").dt.month() == 2)}
    plans = [plan_of(dataset(TABLES, MONTH), {"q": sql}, date(2026, 2, 1)), plan_of(dataset(february), {"q": sql})]
    assert totals_of(plans[0]) == totals_of(plans[1])


@pytest.mark.parametrize("sql", ["SELECT COUNT(*) FROM lines WHERE number < 0", "SELECT COUNT(*) FROM orders"])
@pytest.mark.parametrize("parent", ["orders", "lines"])
def test_a_repeated_key_is_refused_whatever_is_asked(parent, sql):
    data = dataset(plus(TABLES, {parent: TABLES[parent].tail(1)}))
    with pytest.raises(InputError, match=f"`{parent}.* is on more than one row"):
        data.query(sql, 1)
    assert charges(data) == 0
    assert data.check().would_be_refused


def test_a_key_that_repeats_in_another_period_is_refused(monkeypatch):
    again = TABLES["orders"].filter(pl.col("day").dt.month() == 2).head(1).with_columns(day=date(2026, 1, 1))
    use_small_pieces(monkeypatch, room=20_000)
    plan = plan_of(dataset(plus(TABLES, {"orders": again}), MONTH), {"q": QUERIES["child alone"]}, date(2026, 2, 1))
    with pytest.raises(InputError, match="more than one row"):
        totals_of(plan)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT COUNT(*) FROM lines JOIN orders ON quantity = orders.number", "pair different people"),
        ("SELECT COUNT(*) FROM lines JOIN orders ON lines.number + 1 = orders.number", "pair different people"),
        ("SELECT number, COUNT(*) FROM lines GROUP BY number", "single out people"),
    ],
)
def test_only_the_key_itself_stands_for_the_unit(sql, reason):
    with pytest.raises(InputError, match=reason):
        dataset(TABLES).query(sql, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"unit": "number"}, "has the unit and period of its parent"),
        ({"via": {"column": "number", "table": "nowhere", "key": "number"}}, "no table of this file"),
        ({"via": {"column": "line", "table": "returns", "key": "line"}}, "circle"),
        ({"columns": {"number": {"type": "text"}}}, "cannot be matched"),
    ],
)
def test_settings_that_reach_no_person_are_refused(change, reason):
    described = settings(TABLES)
    described["tables"]["lines"] |= change
    with pytest.raises(InputError, match=reason):
        Dataset(**described)


def test_an_orders_number_given_as_the_unit_shows_in_the_guarantee_and_the_check():
    described = settings(TABLES)
    described["tables"] = {"lines": {"source": TABLES["lines"], "unit": "number", "columns": {}}}
    data = Dataset(**described)
    assert "orders, customer; lines, number" in str(data.query("SELECT COUNT(*) FROM lines", 1).privacy)
    assert "barely overlap" in repr(data.check())
    assert "barely overlap" not in repr(dataset(TABLES).check())


def test_made_up_rows_and_canaries_have_parents():
    data = dataset(TABLES)
    assert data.rehearse(QUERIES["chain"], rows=5000).table.item(0, 2) > 1000
    base, larger = neighbours(plan_of(data, {"q": QUERIES["two steps"]}), {})
    for spec in (base, larger["many cells"]):
        report = Dataset(**settings({name: table.source for name, table in spec.tables.items()})).check()
        assert not report.would_be_refused
        assert not any(table.rows_without_unit for table in report.tables)
