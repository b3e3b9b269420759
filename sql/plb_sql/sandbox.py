"""DuckDB, for SQL over public and noisy tables.

Claim: no private row can reach it. Why: each connection is new, is given its tables as frames, can open no file,
extension or address, and cannot change its settings. Its errors may therefore be shown.
Checked by: tests/queries/test_noisy_sql.py.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.spans import LIMITS
from plb_sql.facts import Kind
from plb_sql.limits import MAX_DERIVED_MEMORY, MAX_DERIVED_ROWS, MAX_DERIVED_SECONDS

if TYPE_CHECKING:
    import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": f"{MAX_DERIVED_MEMORY}B",
    "temp_directory": "",
}
_PREPARE = "; ".join(
    [
        "SET TimeZone = 'UTC'",
        "CREATE MACRO clamp(x, low, high) AS CASE WHEN x < low THEN low WHEN x > high THEN high ELSE x END",
        "CREATE MACRO width_bucket(x, a, b, n) AS clamp(floor((x - a) / (b - a) * n) + 1, 0, n + 1)::BIGINT",
        "CREATE MACRO __sqrt(x) AS sqrt(CASE WHEN x >= 0 THEN x END)",
        "CREATE MACRO __positive(x) AS CASE WHEN x > 0 THEN x END",
        "CREATE MACRO __within_one(x) AS CASE WHEN abs(x) <= 1 THEN x END",
        "SET lock_configuration = true",
    ]
)
_GUARDS: dict[type[exp.Expr], str] = {exp.Ln: "__positive", exp.Acos: "__within_one", exp.Asin: "__within_one"}
_UNSTEADY = re.compile(
    r"rand(om)?|(gen_random_)?uuid\w*|now|today|(get_)?current_\w+|local(time|timestamp)|transaction_timestamp|"
    r"txid_current|setseed|nextval|currval|getenv|getvariable|sleep\w*|write_log"
)


class Sandbox:
    def __init__(self, database: "duckdb.DuckDBPyConnection") -> None:
        self._database, self._is_late = database, False

    def stop(self) -> None:
        self._is_late = True
        self._database.interrupt()

    def hold(self, tables: Mapping[str, pl.DataFrame]) -> None:
        for name, rows in tables.items():
            self._database.register(name, rows.cast({pl.Enum: pl.String}).to_arrow())

    def rows(self, sql: str, limit: int = MAX_DERIVED_ROWS + 1) -> pl.DataFrame:
        with self._explained():
            rows = self._database.sql(sql).limit(limit).pl()
        if rows.height > MAX_DERIVED_ROWS:
            raise SqlError(f"This makes more than {MAX_DERIVED_ROWS:,} rows.", fix="Ask for fewer.")
        return _plain(rows)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import duckdb

        too_slow = SqlError(f"This takes more than {MAX_DERIVED_SECONDS} seconds.", fix="Ask for less.")
        if self._is_late:
            raise too_slow
        try:
            yield
        except (duckdb.Error, OSError, pl.exceptions.PolarsError) as error:
            if self._is_late:
                raise too_slow from None
            said = " ".join(str(error).partition("\nLINE")[0].split("\n")[:2]).strip()[:300]
            raise SqlError(f"DuckDB cannot work this out. {said}", fix="Correct that part.") from None


@contextmanager
def sandbox(tables: Mapping[str, pl.DataFrame]) -> Iterator[Sandbox]:
    import duckdb

    with duckdb.connect(config=_SETTINGS) as database:
        database.execute(_PREPARE)
        box = Sandbox(database)
        box.hold(tables)
        clock = threading.Timer(MAX_DERIVED_SECONDS, box.stop)
        clock.start()
        try:
            yield box
        finally:
            clock.cancel()


def total_sql(tree: exp.Expr) -> str:
    """As text, with NULL for a cast that fails and for a root or logarithm that does not exist."""
    tree = tree.copy()
    for node in reversed(list(tree.bfs())):
        name = node.name if isinstance(node, exp.Anonymous) else node.sql_name() if isinstance(node, exp.Func) else ""
        if _UNSTEADY.fullmatch(name.lower()) or isinstance(node, exp.TableSample):
            raise SqlError("This would change from run to run.", fix="Write the value, or leave it out.", node=node)
        if type(node) is exp.Cast and not isinstance(node.this, exp.Literal):
            node.replace(exp.TryCast(this=node.this, to=node.to))
        elif isinstance(node, exp.Sqrt):
            node.replace(exp.Anonymous(this="__sqrt", expressions=[node.this]))
        elif guard := "__positive" if isinstance(node, exp.Log) else _GUARDS.get(type(node)):
            slot = "expression" if node.args.get("expression") else "this"
            node.set(slot, exp.Anonymous(this=guard, expressions=[node.args[slot]]))
    return tree.sql("duckdb", comments=False)


def _plain(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([_in_our_type(column) for column in rows])


def _in_our_type(column: pl.Series) -> pl.Series:
    """Whole numbers that outgrow Int64 become floats, and a moment beyond the calendar is NULL."""
    dtype = column.dtype
    if dtype.is_integer() or dtype == pl.Null or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        whole = column.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == column.null_count() else column.cast(pl.Float64)
    if dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    if dtype in (pl.Date, pl.Datetime):
        moments = column if dtype == pl.Date else column.dt.replace_time_zone(None).dt.cast_time_unit("us")
        steps, limits = moments.to_physical(), LIMITS[Kind.DATE if dtype == pl.Date else Kind.TIMESTAMP]
        return steps.set(~steps.is_between(*limits).fill_null(True), None).cast(moments.dtype)
    if dtype in (pl.String, pl.Enum, pl.Categorical):
        return column.cast(pl.String)
    if dtype != pl.Boolean:
        fix = "Cast it to text or a number. For a duration, use date_diff."
        raise SqlError(f"The column {column.name} is no number, text, date or truth value.", fix=fix)
    return column
