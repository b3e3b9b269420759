"""Hashes, for putting people in buckets. DuckDB works them out, cell by cell, so that they are its own."""

import os
from functools import cache, partial
from typing import TYPE_CHECKING

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions import conversions
from plb_sql.expressions.arithmetic import remainder
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, constant_int
from plb_sql.expressions.term import Term, derive
from plb_sql.facts import Kind

if TYPE_CHECKING:
    import duckdb

_BY_SPELLING = "CASE WHEN TRY_CAST(x AS BIGINT)::VARCHAR = x THEN hash(TRY_CAST(x AS BIGINT)) ELSE hash(x) END"
"""An id that is a whole number is hashed as one, however the other ids are stored."""


@cache
def _database(process: int) -> "duckdb.DuckDBPyConnection":
    """One for each process, as opening it takes far longer than hashing a batch. It keeps no cell."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def _in_duckdb(sql: str, cells: pl.Series) -> pl.Series:
    with _database(os.getpid()).cursor() as database:
        database.register("cells", cells.to_frame("x").to_arrow())
        return pl.DataFrame(database.sql(f"SELECT {sql} FROM cells")).to_series()


def _each(sql: str, dtype: type[pl.DataType], cells: pl.Expr) -> pl.Expr:
    return cells.map_batches(partial(_in_duckdb, sql), dtype, is_elementwise=True)


def _modulo(node: exp.Mod, visit: Visit) -> Term:
    """A hash does not fit an Int64, so it is taken together with its remainder."""
    hashed = node.this.unnest()
    hashed = hashed.this.unnest() if isinstance(hashed, exp.Abs) else hashed
    if not (isinstance(hashed, exp.Anonymous) and hashed.name.lower() == "hash" and len(hashed.expressions) == 1):
        return remainder(visit(node.this), visit(node.expression))
    term, buckets = visit(hashed.expressions[0]), constant_int(visit(node.expression), "number of buckets")
    if buckets < 1:
        raise SqlError("There must be at least one bucket.", fix="Write hash(x) % 10.")
    term = term if term.kind is Kind.INT else conversions.text(term) if term.unit is None else term
    sql = f"(({'hash(x)' if term.unit is None else _BY_SPELLING}) % {buckets})::BIGINT"
    return derive(Kind.INT, partial(_each, sql, pl.Int64), term, span=(0, buckets - 1))


def _bare(node: exp.Expr, visit: Visit) -> Term:
    raise SqlError("hash takes one value, and is only used with its remainder.", fix="Write hash(x) % 10.")


RULES: Rules = {
    exp.Mod: Form(_modulo),
    "hash": Form(_bare, "this expressions"),
    exp.MD5: ScalarFunction(
        lambda term: derive(Kind.TEXT, partial(_each, "md5(x)", pl.String), conversions.text(term))
    ),
}
