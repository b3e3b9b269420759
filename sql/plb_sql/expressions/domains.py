"""The values that an expression can take on in-bounds input, found by evaluating it on public values only."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import polars as pl

from plb_sql.expressions.spans import Span, is_finite, to_position
from plb_sql.facts import OOD, Facts, Kind

SMALL = 4_096
"""Domains up to this size are worked out at once, to tighten bounds. Larger ones wait until a key needs them."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Every value of an expression, NULL included, perhaps with repeats.

    Outcomes with one `source` line up row by row, so `age - age % 10` is known to give multiples of ten only.
    """

    values: pl.Series
    source: Hashable


Domain = Callable[[int], Outcomes | None]
"""Lists the outcomes, unless they are unknown or finding them takes more values than the given limit."""


def unknown(limit: int) -> None:
    """The domain of continuous and unbounded values."""


def remembered(domain: Domain) -> Domain:
    """Keeps small results only, so that a chain of operations on a large domain holds one list at a time."""
    small = cache(domain)
    return lambda limit: small(limit) if limit <= SMALL else domain(limit)


def listed(values: pl.Series, source: Hashable = None) -> Outcomes:
    return Outcomes(pl.concat([values, values.clear(1)]), source or object())


def whole_numbers(span: Span, limit: int) -> pl.Series | None:
    """The integers from the floor of one end to the ceiling of the other."""
    if not is_finite(span) or span[0] < -(2**63) or span[1] >= 2**63:
        return None
    low, high = math.floor(span[0]), math.ceil(span[1])
    return pl.int_range(high - low + 1, eager=True) + low if high - low < limit else None


def declared(facts: Facts, limit: int, source: Hashable = None) -> Outcomes | None:
    """The outcomes that follow from the facts alone."""
    if facts.kind is Kind.BOOL:
        return listed(pl.Series([False, True]), source)
    if facts.values is not None:
        values = [*facts.labels, OOD] if facts.kind is Kind.CATEGORY else facts.values
        return listed(pl.Series(values, dtype=facts.dtype), source) if len(facts.values) <= limit else None
    if facts.bounds and facts.kind in (Kind.INT, Kind.DATE):
        steps = whole_numbers((to_position(facts.bounds[0]), to_position(facts.bounds[1])), limit)
        return None if steps is None else listed(steps.cast(facts.dtype), source)
    return None


def evaluated(build: Callable[..., pl.Expr], domains: Sequence[Domain], limit: int) -> Outcomes | None:
    """The outcomes of `build` over every combination of its operands' outcomes."""
    sources: dict[Hashable, list[pl.Series]] = {}
    for position, domain in enumerate(domains):
        if (operand := domain(limit)) is None:
            return None
        sources.setdefault(operand.source, []).append(operand.values.alias(str(position)))
    frames = [pl.DataFrame(columns) for columns in sources.values()]
    if len(frames) > 1:
        # Counting is quicker than removing repeats, and is all that a refusal needs.
        counts = [max(frame.to_series().drop_nulls().n_unique(), 1) for frame in frames]
        if math.prod(counts) > limit:
            return None
        frames = [frame.unique() for frame in frames]
        if math.prod(frame.height for frame in frames) > 2 * limit:
            return None
    combinations = reduce(lambda left, right: left.join(right, how="cross"), frames)
    values = combinations.select(build(*(pl.col(str(position)) for position in range(len(domains))))).to_series()
    return Outcomes(values, next(iter(sources)) if len(frames) == 1 else object())


def united(domains: Sequence[Domain], limit: int) -> Outcomes | None:
    parts = []
    for domain in domains:
        if (part := domain(limit)) is None:
            return None
        parts.append(part.values)
    values = pl.concat(parts).drop_nulls().unique()
    return listed(values) if len(values) <= limit else None
