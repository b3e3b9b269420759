"""Compiled queries mean what DuckDB means, and their rows keep people apart."""

from pathlib import Path

import polars as pl
import pytest
import sqlglot
from polars.testing import assert_frame_equal

from plb_sql.compiler import compile_query
from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import measured_queries
from sql.compile_tables import TABLES, build_rows, connect, exact_answer, make_frames

LINES = (Path(__file__).parent / "fixtures" / "accepted.sql").read_text().splitlines()
QUERIES = [line for line in LINES if not line.startswith("--")]
FRAMES = make_frames()


@pytest.fixture(scope="module")
def database():
    with connect(FRAMES) as connection:
        yield connection


def comparable(table, ordered):
    table = table.with_columns(pl.selectors.numeric().cast(pl.Float64), pl.col(pl.Enum).cast(pl.String))
    return table if ordered else table.sort(pl.all())


@pytest.mark.parametrize("sql", QUERIES)
def test_answer_equals_duckdb(sql, database):
    query = compile_query(sql, TABLES)
    ordered = bool(sqlglot.parse_one(sql, "duckdb").args.get("order"))
    assert_frame_equal(
        comparable(exact_answer(query, FRAMES), ordered), comparable(database.sql(sql).pl(), ordered), rel_tol=1e-9
    )


@pytest.mark.parametrize("sql", [sql for sql in QUERIES if "JOIN" in sql or sql.count("SELECT") > 1])
def test_each_row_depends_on_its_own_unit_alone(sql):
    """Built in shuffled parts, split by unit, the rows are the same bit for bit."""
    *_, query = measured_queries(compile_query(sql, TABLES)).values()

    def part(frame, index):
        owner = pl.sum_horizontal(pl.selectors.by_name(UNIT, PERIOD, require_all=False))
        owner = owner if UNIT in frame.columns else pl.int_range(pl.len())
        return frame.filter(owner % 3 == index).sample(fraction=1, shuffle=True, seed=index)

    whole = build_rows(query, FRAMES)
    parts = [build_rows(query, {name: part(frame, index) for name, frame in FRAMES.items()}) for index in range(3)]
    assert_frame_equal(pl.concat(parts), whole, check_row_order=False, check_exact=True)
    if query.rows.max_rows and UNIT in whole.columns:
        assert (
            whole.group_by(pl.selectors.by_name(UNIT, PERIOD, require_all=False)).len()["len"].max()
            <= query.rows.max_rows
        )
