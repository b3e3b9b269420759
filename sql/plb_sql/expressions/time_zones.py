"""AT TIME ZONE. A timestamp with a zone is held as UTC, and is told from a plain one by how it is written."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.conversions import in_calendar, timestamp
from plb_sql.expressions.rules import Form, Rules, Visit, constant_text
from plb_sql.expressions.spans import DAY, is_finite
from plb_sql.expressions.term import Term, derive, image
from plb_sql.facts import Kind

_PAST_A_GAP = timedelta(days=1)
_SAFE = date(2, 1, 1), date(9998, 12, 31)


def is_zoned(node: exp.Expr) -> bool:
    node = node.unnest()
    if isinstance(node, exp.AtTimeZone):
        return not is_zoned(node.this)
    return isinstance(node, exp.UnixToTime) or (isinstance(node, exp.Cast) and node.to.is_type("timestamptz"))


def _at_time_zone(node: exp.AtTimeZone, visit: Visit) -> Term:
    term, zone = timestamp(visit(node.this)), constant_text(visit(node.args["zone"]), "time zone")
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise SqlError(f"{zone!r} is no time zone.", fix="Write a name such as 'Europe/Paris' or 'UTC'.") from None
    to_local = is_zoned(node.this)

    def in_utc(x: pl.Expr) -> pl.Expr:
        return x.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null").to_physical()

    def build(x: pl.Expr) -> pl.Expr:
        x = pl.when(x.dt.date().is_between(*_SAFE)).then(x)
        if to_local:
            return x.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)
        # A time that the clocks skipped has the offset from before they did.
        return in_calendar(pl.coalesce(in_utc(x), in_utc(x - _PAST_A_GAP) + DAY), Kind.TIMESTAMP)

    span = image(build, term)
    return derive(Kind.TIMESTAMP, build, term, span=span if is_finite(span) else term.span, repeats=True)


RULES: Rules = {exp.AtTimeZone: Form(_at_time_zone, "this zone")}
