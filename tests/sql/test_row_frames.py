"""Running and framed windows over one person's rows give DuckDB's values, row by row."""

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plb_sql.compiler import compile_query
from plb_sql.facts import UNIT, Facts, Kind, Table
from sql_strategies import FACTS, sample_frame

TABLES = {"t": Table("t", FACTS | {"row": Facts(Kind.INT)}, unit="id")}
ROWS = sample_frame(240).select(pl.col(name).shuffle(seed) for seed, name in enumerate(FACTS))
ROWS = ROWS.with_columns(row=pl.int_range(240), **{UNIT: pl.int_range(240).sqrt().cast(pl.Int64).shuffle(0)})
FUNCTIONS = [
    *("COUNT(*)", "COUNT(age)", "SUM(change)", "SUM(amount) FILTER (WHERE member)", "SUM(member::INT)", "AVG(age)"),
    *("MIN(product)", "MAX(day)", "MIN(score)", "bool_or(member)"),
]
PLACES = ["first_value(site)", "last_value(age)", "last_value(day IGNORE NULLS)", "nth_value(amount, 2)"]
FRAMES = [
    "ORDER BY change",
    "ORDER BY day DESC RANGE BETWEEN INTERVAL 20 DAY PRECEDING AND INTERVAL 36 HOUR FOLLOWING",
    "ORDER BY change NULLS FIRST RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
    "ORDER BY age RANGE BETWEEN 20 PRECEDING AND 2 PRECEDING",
    "ORDER BY score RANGE BETWEEN UNBOUNDED PRECEDING AND 0.5 FOLLOWING",
    "ORDER BY change GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
]
IN_TURN = [
    "ORDER BY row",
    "ORDER BY member, row ROWS 2 PRECEDING",
    "ORDER BY row DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ORDER BY row ROWS BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING",
]
CASES = [
    *((FUNCTIONS, frame) for frame in FRAMES),
    *(([*FUNCTIONS, *PLACES], frame) for frame in IN_TURN),
    (["percent_rank()", "cume_dist()", "rank()", "dense_rank()"], "ORDER BY change"),
    (["ntile(4)", "ntile(40)", "lag(age, 2, -1)", "lead(amount, 1, change)", "lag(site, 1, 'none')"], "ORDER BY row"),
]


@pytest.mark.parametrize(("functions", "frame"), CASES, ids=[frame for _, frame in CASES])
def test_values_are_duckdbs(functions, frame):
    items = ", ".join(f"{function} OVER w AS v{place}" for place, function in enumerate(functions))
    inner = f"SELECT row, {items} FROM t WINDOW w AS (PARTITION BY id {frame})"
    counts = ", ".join(f"COUNT(DISTINCT v{place})" for place in range(len(functions)))
    query = compile_query(f"SELECT {counts} FROM ({inner})", TABLES)
    values = {f"v{place}": each.arguments[0].expr for place, each in enumerate(query.aggregates)}
    ours = query.rows.build({"t": ROWS.lazy()}).select("row", **values).sort("row").collect()
    database = duckdb.connect()
    database.register("t", ROWS.rename({UNIT: "id"}).cast({"site": pl.String}))
    ours = ours.cast({pl.Enum: pl.String})
    assert_frame_equal(ours, database.sql(f"{inner} ORDER BY row").pl().cast(ours.schema), abs_tol=1e-9)
