"""AT TIME ZONE, which gives the local time of a timestamp with a zone, and UTC of a plain one. Both are held alike."""

from collections.abc import Callable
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

Zones = frozenset[bool | None]
"""For each timestamp that a value may be, whether it has a zone; None if that is not public."""
ColumnZones = Callable[[exp.Column], Zones]
NO_ZONES: Zones = frozenset()
_PAST_A_GAP = timedelta(days=1)
_SAFE = date(2, 1, 1), date(9998, 12, 31)


def zones_of(node: exp.Expr, of_column: ColumnZones = lambda _: NO_ZONES) -> Zones:
    if isinstance(node, exp.AtTimeZone):
        return frozenset({True not in zones_of(node.this, of_column)})
    if isinstance(node, exp.Cast | exp.UnixToTime | exp.StrToTime | exp.DateFromParts | exp.LastDay):
        return frozenset({node.is_type("timestamptz") or isinstance(node, exp.UnixToTime)})
    if isinstance(node, exp.Column):
        return of_column(node)
    parts = (each for each in node.iter_expressions() if not isinstance(each, exp.Predicate | exp.Order | exp.Interval))
    return NO_ZONES.union(*(zones_of(each, of_column) for each in parts))


def state_zones(tree: exp.Expr, of_column: ColumnZones) -> None:
    """Cast what each AT TIME ZONE shifts to the type that DuckDB would find it to have."""
    for node in reversed(list(tree.bfs())):
        if isinstance(node, exp.Anonymous) and node.name.lower() == "timezone" and len(node.expressions) == 2:
            node.replace(node := exp.AtTimeZone(this=node.expressions[1], zone=node.expressions[0]))
        if not isinstance(node, exp.AtTimeZone) or isinstance(node.this.unnest(), exp.Cast | exp.AtTimeZone):
            continue
        zones = zones_of(node.this, of_column)
        if (None in zones or len(zones) > 1) and node.text("zone").upper() != "UTC":
            # The two readings shift in opposite directions.
            raise SqlError(
                "Nothing public says whether this time is stored with a zone, or is a local time.",
                fix=f"If it has a zone or is in UTC, write x::TIMESTAMPTZ AT TIME ZONE {node.args['zone']} for the "
                "local time there. If it is a local time, write x::TIMESTAMP in the same place for UTC.",
                node=node,
            )
        node.set("this", exp.cast(exp.paren(node.this), "timestamptz" if zones == {True} else "timestamp"))


def _at_time_zone(node: exp.AtTimeZone, visit: Visit) -> Term:
    term, zone = timestamp(visit(node.this)), constant_text(visit(node.args["zone"]), "time zone")
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise SqlError(f"{zone!r} is no time zone.", fix="Write a name such as 'Europe/Paris' or 'UTC'.") from None
    to_local = True in zones_of(node.this)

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
