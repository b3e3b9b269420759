"""Clips on totals in the reader's terms, and the hint that a column's bounds are too loose."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from plb_engine.queries.encodings import Encoding
from plb_engine.queries.estimates import Estimate
from plb_sql.facts import Kind
from plb_sql.query import Aggregate, Argument, Function

_SPOILT, _FAR_BELOW = 0.1, 0.05
_MEANS = (Function.AVG, Function.WEIGHTED_AVG, Function.WEIGHTED_RATIO)


def amounts(encoding: Encoding, arguments: Sequence[Argument], bounds: Sequence[float]) -> Iterator[tuple[float, str]]:
    """Each group's bound, as rows or as an amount of a value. The bounds on products of values are left out."""
    if len(encoding.sums) != len(bounds):  # One group holds them all.
        is_weighted = bool(arguments) and arguments[-1].is_weight
        yield (bounds[0] * encoding.spans[-1], f"of {arguments[-1].text}") if is_weighted else (bounds[0], "rows")
        return
    for powers, bound in zip(encoding.sums, bounds, strict=True):
        if not any(powers):
            yield bound, "rows"
        elif sum(powers) == 1:
            at = powers.index(1)
            beyond = f" beyond {encoding.origins[at]:g} a row" * bool(encoding.origins[at])
            yield bound * abs(encoding.spans[at]), f"of {arguments[at].text}{beyond}"


def loose_bounds_hint(aggregate: Aggregate, estimate: Estimate) -> str | None:
    """For a sum or mean under fixed bounds whose usual interval is wide, unless a mean shows that they are snug."""
    bounded = [each for each in aggregate.arguments if each.bounds and each.kind in (Kind.INT, Kind.FLOAT)]
    known = np.isfinite(estimate.value)
    if aggregate.function not in (Function.SUM, *_MEANS) or not bounded or not known.any():
        return None
    size, reach = np.median(np.abs(estimate.value[known])), np.median((estimate.high - estimate.low)[known]) / 2
    low, high = bounded[0].bounds or (0, math.inf)
    is_snug = high - low <= 1 or (aggregate.function is Function.AVG and size > _FAR_BELOW * (high - low))
    if is_snug or not reach > _SPOILT * size:
        return None
    names = " or ".join(each.text for each in bounded)
    return f"The noise grows with the bounds of {names}. If most values are far smaller, give the column `clip: auto`."
