"""Interval arithmetic. A span may be infinite at either end; dates count days and timestamps microseconds."""

import math
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta

from plb_sql.facts import Kind, Scalar

Span = tuple[float, float]
EVERYTHING: Span = (-math.inf, math.inf)
EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
SECOND = 1_000_000
DAY = 86_400 * SECOND


def to_position(value: Scalar) -> float:
    """Where a number or a moment lies on its axis."""
    if isinstance(value, datetime):
        return (value - EPOCH) // MICROSECOND
    if isinstance(value, date):
        return (value - EPOCH.date()).days
    assert not isinstance(value, str)
    return value + 0


LIMITS: dict[Kind, Span] = {
    Kind.INT: (-(2**63), 2**63 - 1),
    Kind.DATE: (to_position(date.min), to_position(date.max)),
    Kind.TIMESTAMP: (to_position(datetime.min), to_position(datetime.max)),
}


def to_bounds(span: Span, kind: Kind) -> tuple[Scalar, Scalar] | None:
    """A finite span as values of the kind, cut to what the kind can hold."""
    if not is_finite(span):
        return None
    if kind is Kind.FLOAT:
        return float(span[0]), float(span[1])
    if kind not in LIMITS:
        return None
    least, most = LIMITS[kind]
    low, high = (int(min(max(end, least), most)) for end in span)
    if kind is Kind.INT:
        return low, high
    if kind is Kind.DATE:
        return EPOCH.date() + timedelta(days=low), EPOCH.date() + timedelta(days=high)
    return EPOCH + low * MICROSECOND, EPOCH + high * MICROSECOND


def is_finite(span: Span) -> bool:
    return span[0] > -1e308 and span[1] < 1e308


def union(spans: Iterable[Span]) -> Span:
    ends = [end for span in spans for end in span]
    return (min(ends), max(ends)) if ends else EVERYTHING


def corners(operation: Callable[[float, float], float], left: Span, right: Span) -> Span:
    """The span of an operation that is monotonic in each operand. Corners such as 0 * inf are NULL, so left out."""
    ends = [operation(a, b) for a in left for b in right]
    return union((end, end) for end in ends if not math.isnan(end))


def magnitude(span: Span) -> Span:
    low, high = span
    return max(low, -high, 0), max(-low, high)


def holds_zero(span: Span) -> bool:
    return span[0] <= 0 <= span[1]
