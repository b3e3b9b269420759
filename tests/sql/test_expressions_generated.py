"""Generated expressions equal DuckDB's, keep to their facts, and are total and row by row on hostile cells."""

import math
import pickle
import re

import duckdb
import polars as pl
import pytest
import sqlglot
from hypothesis import HealthCheck, given, settings
from polars.testing import assert_series_equal

from plb_sql.expressions.translate import translate
from plb_sql.facts import Kind
from plb_sql.keys import canonical, make_key
from sql_strategies import FACTS, TEMPLATES, expressions, frames, resolve, sample_frame

ORDINARY, HOSTILE = sample_frame(60), sample_frame(120, hostile=True)
COLUMNS = {
    "int": ["change", "age", "3"],
    "float": ["score", "amount", "49e0"],
    "bool": ["member", "(age > 50)", "TRUE"],
    "text": ["product", "reverse(product)", "'ab'"],
    "date": ["day", "(day - 40)", "DATE '2024-01-31'"],
    "timestamp": ["seen", "(seen + INTERVAL 7 HOUR)", "TIMESTAMP '2024-02-29 10:30:00'"],
}
ONLY_HERE = [
    *(f"{name}(amount * score)" for name in ("ln", "log2", "log10", "sqrt", "exp", "sin", "tan", "asin")),
    *(
        f"CAST({c} AS {to})"
        for c in ("product", "site")
        for to in ("INT", "DOUBLE", "DECIMAL(9,2)", "DATE", "TIMESTAMP", "BOOL")
    ),
    *(
        f"{left} {sign} {right}"
        for sign in ("/", "//", "%", "**")
        for left in ("age", "amount")
        for right in ("change", "score")
    ),
    *(f"CAST({name} AS VARCHAR)" for name in FACTS),
    *(f"{name} + INTERVAL (age) {unit}" for name in ("day", "seen") for unit in ("YEAR", "DAY", "SECOND")),
    "make_date(age, change, age)",
    "substr(product, age, change)",
    "left(site, age)",
    "strptime(product, '%Y-%m-%d')",
    "to_timestamp(amount)",
    "round(amount, 18) + round(score, -18) + round(age, -18)",
    "width_bucket(amount, 0, 100, 7)",
    "age * 0.1 % 0.3",
    "log(amount, score)",
    "CASE WHEN TRUE THEN 1 ELSE age END",
    "COALESCE(1, age)",
    "member OR TRUE",
    "age < NULL",
]
quick = settings(max_examples=120, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def compiled(sql):
    return translate(sqlglot.parse_one(sql, dialect="duckdb"), resolve)


def run(expr, frame, engine="streaming"):
    return frame.lazy().with_columns(result=expr).collect(engine=engine)["result"]


def instances(template):
    """The template on columns, and with a constant in its first place or in all the others."""
    holes = re.findall(r"\{(\w+)\}", template)
    varied = [place % 2 for place in range(len(holes))]
    for picks in (varied, [2, *varied[1:]], [0] + [2] * len(holes)):
        fills = [COLUMNS[hole][pick] for hole, pick in zip(holes, picks, strict=False)]
        yield re.sub(r"\{\w+\}", "({})", template).format(*fills)


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("source", ORDINARY.with_columns(pl.col("site").cast(pl.String)).to_arrow())
        connection.execute("CREATE TABLE t AS SELECT * FROM source")
        yield connection


def check_against_duckdb(sql, oracle):
    value = compiled(sql)
    ours = run(value.expr, ORDINARY)
    expected = [row[0] for row in oracle.execute(f"SELECT {sql} FROM t").fetchall()]
    assert ours.to_list() == expected, sql
    if value.facts.bounds:
        assert ours.is_between(*value.facts.bounds).all(), sql
    key = make_key(value, sql)
    assert run(key.value, ORDINARY).to_list() == expected, sql


def check_total(sql, frame):
    value = compiled(sql)
    whole = run(pickle.loads(pickle.dumps(value.expr)), frame)
    for engine in ("streaming", "in-memory"):
        assert len(run(canonical(value), frame, engine)) == frame.height, sql
    assert whole.dtype == value.facts.dtype, sql
    assert not any(isinstance(cell, float) and math.isnan(cell) for cell in whole.to_list()), sql
    assert_series_equal(run(value.expr, frame, "in-memory"), whole, check_exact=True)
    assert run(value.expr, frame.clear()).dtype == whole.dtype, sql
    for row in range(0, frame.height, max(1, frame.height // 8)):
        assert run(value.expr, frame.slice(row, 1), "in-memory").to_list() == [whole[row]], sql
    if value.facts.kind is not Kind.FLOAT or value.facts.values:
        key = make_key(value, sql)
        if key.public is not None:
            assert key.public.gather(run(key.index, frame)).to_list() == run(key.value, frame).to_list(), sql


@pytest.mark.parametrize("template", [template for group in TEMPLATES.values() for template in group])
def test_each_operation(template, oracle):
    for sql in dict.fromkeys(instances(template)):
        check_against_duckdb(sql, oracle)
        check_total(sql, HOSTILE)


@pytest.mark.parametrize("sql", ONLY_HERE)
def test_operations_that_raise_in_duckdb_are_total(sql):
    check_total(sql, HOSTILE)


@quick
@given(sql=expressions())
def test_nested_expressions_equal_duckdb(sql, oracle):
    check_against_duckdb(sql, oracle)


@quick
@given(sql=expressions(), frame=frames(hostile=True, max_rows=4))
def test_nested_expressions_are_total(sql, frame):
    check_total(sql, frame)


@pytest.mark.parametrize(
    "sql",
    [
        "amount / 49",
        "49 / amount",
        "amount / CASE WHEN member THEN 49 ELSE 3 END",
        "amount % 0.7e0",
        "round(amount, -1) + round(amount, 3)",
        "change * 0.1 + 0.7",
        "1 / (0 - floor(score))",
        "1 / (-floor(score) + 0)",
        "pow(0 - floor(score), -1)",
        "atan2(0 - floor(score), -1)",
        "pow(amount, change)",
        "pow(amount, change / 2)",
        "pow(2, score)",
        "pow(10, score)",
        "pow(1.1, change)",
        "log2(amount) + log(3, amount)",
    ],
)
def test_last_digit_does_not_depend_on_other_rows(sql):
    rough = ORDINARY.with_columns(pl.col("amount", "score") * (1 + pl.int_range(pl.len()).sin() / 7))
    expr = compiled(sql).expr
    assert [run(expr, row).item() for row in rough.iter_slices(1)] == run(expr, rough).to_list()
