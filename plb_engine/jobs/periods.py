"""A job's `period`, which must be a value that `unit.per` can take."""

from datetime import date, datetime

import polars as pl

from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.documents import Node
from plb_sql.facts import Kind

_TEMPORAL = {Kind.DATE, Kind.TIMESTAMP}
_DAYS_SEARCHED = 4000
"""On each side of the period: enough for periods of ten years."""


def given_period(period: str | date | None, spec: DatasetSpec) -> date | None:
    """From --period or Python, where a scheduler may pass midnight for a date."""
    if isinstance(period, datetime) and period.time() == datetime.min.time():
        period = period.date()
    return None if period is None else read_period(Node.of(period, "--period", "period"), spec)


def read_period(node: Node, spec: DatasetSpec) -> date:
    """Any other date would pay for an answer on no rows."""
    if spec.main.per is None:
        fix = "Remove `period`, or write `unit: {column: ..., per: ...}` in the dataset file."
        raise node.error("`period` needs a dataset with `unit.per`.", fix)
    try:
        period = date.fromisoformat(node.text())
    except ValueError:
        raise node.must_be("a date", "Write it as 2026-03-01.") from None
    for table in spec.tables.values():
        if table.per is not None:
            _require_value(node, period, table, table.per)
    return period


def _require_value(node: Node, period: date, table: TableSpec, sql: str) -> None:
    per = compile_setting(sql, sql_table(table), table.place)
    kinds = {per.facts.kind, *(table.columns[name].facts.kind for name in per.columns)}
    if not kinds <= _TEMPORAL:
        fix = "Write `per` as, for example, date_trunc('month', day), or remove `period`."
        raise node.error("`period` needs a `unit.per` that is a date, worked out from date columns.", fix)
    values = _rows_around(period, table, per.columns).select(per.expr.cast(pl.Datetime("us"))).to_series().drop_nulls()
    if per.facts.bounds is not None:
        low, high = (pl.lit(end).cast(values.dtype) for end in per.facts.bounds)
        values = pl.select(pl.lit(values).clip(low, high)).to_series()
    distances = (values - datetime(period.year, period.month, period.day)).abs()
    if (distances.to_physical() == 0).any():
        return
    nearest = distances.arg_min()
    fix = "" if nearest is None else f"The nearest is {values[nearest].date()}."
    raise node.error(f"{period} is not a value that `unit.per` ({sql}) takes within the declared bounds.", fix)


def _rows_around(period: date, table: TableSpec, names: frozenset[str]) -> pl.DataFrame:
    """A made-up row for each day near the period."""
    middle = period.toordinal() - date(1970, 1, 1).toordinal()
    days = pl.int_range(middle - _DAYS_SEARCHED, middle + _DAYS_SEARCHED, eager=True).cast(pl.Date)
    days = days.filter(days.dt.year().is_between(1, 9999))
    return pl.DataFrame({name: days.cast(table.columns[name].facts.dtype) for name in names})
