"""SQL that Polars fails on is refused while it is compiled, however few rows would reach it."""

import polars as pl
import pytest
from sqlglot import exp

from plb_sql import exact
from plb_sql.compiler import compile_expression, compile_query
from plb_sql.errors import SqlError
from plb_sql.expressions import translate
from plb_sql.expressions.rules import ScalarFunction
from plb_sql.expressions.term import derive
from plb_sql.facts import Kind
from sql.compile_tables import TABLES


def plant(monkeypatch, build):
    """Make `cbrt` a faulty operation."""
    monkeypatch.setitem(translate._RULES, exp.Cbrt, ScalarFunction(lambda x: derive(Kind.FLOAT, build, x), "this"))


def failing_if(test):
    def kernel(cells):
        if test(cells):
            raise pl.exceptions.ComputeError("planted")
        return cells

    return lambda x: x.map_batches(kernel, pl.Float64, is_elementwise=True)


FAULTS = {
    "no row": lambda cells: len(cells) == 0,
    "one row": lambda cells: len(cells) == 1,
    "several rows": lambda cells: len(cells) > 1,
    "only NULL": lambda cells: 0 < len(cells) == cells.null_count(),
}
RARE = "CASE WHEN user_id = 777 THEN cbrt(amount) END"
PLACES = [
    f"SELECT COUNT({RARE}) FROM shop",
    f"SELECT COUNT(*) FROM shop WHERE user_id = 777 AND {RARE} > 0",
    f"SELECT COUNT(*) FROM shop GROUP BY {RARE}",
    f"SELECT COUNT(x) FROM (SELECT MIN({RARE}) AS x FROM shop WHERE age > 999 GROUP BY user_id)",
    f"SELECT COUNT(x) FROM (SELECT lag(age) OVER (PARTITION BY user_id ORDER BY {RARE}) AS x FROM shop)",
    "SELECT COUNT(*) FROM shop s JOIN visits v ON s.user_id = v.user_id AND cbrt(amount) > minutes",
    "SELECT COUNT(*) FROM shop JOIN sites ON cbrt(amount) = rate",
    "SELECT CASE WHEN COUNT(*) > 999 THEN cbrt(SUM(amount)) END FROM shop",
    "SELECT site FROM shop GROUP BY site HAVING cbrt(SUM(amount)) > 1",
]


@pytest.mark.parametrize("sql", PLACES)
@pytest.mark.parametrize("fault", FAULTS)
def test_an_operation_that_can_fail_is_refused_wherever_it_stands(sql, fault, monkeypatch):
    compile_query(sql, TABLES)
    plant(monkeypatch, failing_if(FAULTS[fault]))
    with pytest.raises(SqlError, match="made-up rows") as raised:
        compile_query(sql, TABLES)
    assert "planted" not in f"{raised.value.reason} {raised.value.fix}"


def test_a_dataset_file_s_expression_is_tried_and_its_fault_underlined(monkeypatch):
    plant(monkeypatch, failing_if(FAULTS["one row"]))
    with pytest.raises(SqlError, match="made-up rows") as raised:
        compile_expression(RARE, TABLES["shop"], origin="unit.per")
    origin, shown, carets = raised.value.place.split("\n")
    assert (origin, shown[carets.index("^") : len(carets)]) == ("unit.per:1", "cbrt(amount)")


def test_an_inner_aggregate_that_can_fail_is_refused_behind_a_filter(monkeypatch):
    monkeypatch.setattr(exact, "_mean", lambda column, facts: column.get(1))
    with pytest.raises(SqlError, match="made-up rows"):
        compile_query("SELECT SUM(m) FROM (SELECT AVG(amount) m FROM shop WHERE age = 41 GROUP BY user_id)", TABLES)


@pytest.mark.parametrize("sql", PLACES[:7])
def test_an_operation_that_sees_other_rows_is_refused(sql, monkeypatch):
    plant(monkeypatch, lambda x: x - x.mean())
    with pytest.raises(SqlError, match="one row alone"):
        compile_query(sql, TABLES)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("contains(product, product)", True),
        ("strpos('x' || left(product, 9), product)", 0),
        ("strpos(product, product)", 1),
        ("strftime(DATE '2026-01-01' + length(product) % 2, 'polars')", "polars"),
    ],
)
def test_a_lone_row_with_a_huge_cell_has_its_value(sql, expected):
    rows = pl.DataFrame({"product": ["abé😀" * 100_000]})
    assert rows.select(compile_expression(sql, TABLES["shop"], origin="slice").expr).item() == expected


def test_a_pattern_that_breaks_once_it_is_bracketed_is_refused():
    with pytest.raises(SqlError, match="pattern is not valid"):
        compile_expression("regexp_replace(product, '(?x)a#', '')", TABLES["shop"], origin="slice")
