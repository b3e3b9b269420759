"""A noisy centre and spread for each column. They only condition the fit, so they need not be accurate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.design import Design, Product
from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.regression import SIZE_EDGES
from plb_engine.kernel.context import Context
from plb_engine.models.clips import visible_counts
from plb_engine.models.terms import Terms
from plb_engine.tuning import shares

_MOST_ZOOMS, _WINDOW_IN_SPREADS = 4, 2.5


@dataclass(frozen=True, eq=False)
class Scaling:
    """Of a design's columns: a constant, the other terms, the target and the offset."""

    people: float
    rows_each: float
    means: Floats
    spreads: Floats
    is_flag: Flags
    unscaled: Sequence[int]
    """Variables with no bounds, whose size was not found."""

    @property
    def shares(self) -> Floats:
        """Of the people, behind each column. A level has none if noise alone could explain it."""
        noise = self.spreads**2 - self.means * (1 - self.means)
        return np.where(self.is_flag, self.means * (self.means > np.minimum(3 * noise, 0.5)), 1)


def find_scaling(context: Context, design: Design, terms: Terms, spend: Spend) -> Scaling:
    people, rows_each, ranges, unscaled = _sizes(context, design, terms, spend)
    low, high = np.array([_range(product, ranges) for product in design.columns]).T
    is_flag = np.array([all(c is not None or terms.variables[at].is_flag for at, c in p) for p in design.columns])
    is_number = ~is_flag & (high > low)
    centres, radii = np.where(is_flag, 0, (low + high) / 2), np.where(is_number, (high - low) / 2, 1)
    # The levels of one term exclude each other. The odd row with many extreme numbers is scaled down.
    entries = len({tuple(at for at, _ in product) for product in design.columns}) - (not terms.variables[1].label)
    clip = entries ** (1 / spend.family.norm)
    means, spreads, unsettled = centres.copy(), radii.copy(), np.ones(len(radii), np.bool_)
    for share in (shares.MODEL_MOMENTS, *[shares.MODEL_ZOOM] * _MOST_ZOOMS):
        squared = np.flatnonzero(is_number & unsettled)
        totals, deviation = context.design(design).moments(centres, radii, squared, clip).add_noise(spend.share(share))
        count = max(totals[0], 2 * deviation)
        error, mean = (
            deviation / count,
            np.clip(totals[: len(radii)] / count, np.where(is_flag, 0, -1), 1) * (high > low),
        )
        variance = mean * (1 - mean) * is_flag
        variance[squared] = np.maximum(totals[len(radii) :] / count - mean[squared] ** 2, 0)
        # Nearer its ends than this, the grid of the totals would hide a column's spread.
        noise = max(error, 1e-6 * clip) * np.where(is_flag, 1, 1 + 2 * np.abs(mean))
        spread = np.sqrt(np.minimum(variance + noise, np.where(is_flag, 0.25, 1)))
        means[unsettled], spreads[unsettled] = (centres + radii * mean)[unsettled], (radii * spread)[unsettled]
        unsettled &= is_number & (variance < 3 * noise) & (_WINDOW_IN_SPREADS * spread < 0.9)
        if not unsettled.any():
            break
        centres, radii = np.where(unsettled, means, centres), np.where(unsettled, _WINDOW_IN_SPREADS * spreads, radii)
    means[0] = spreads[0] = 1
    return Scaling(people, rows_each, means, spreads, is_flag, unscaled)


def _sizes(
    context: Context, design: Design, terms: Terms, spend: Spend
) -> tuple[float, float, list[tuple[float, float]], list[int]]:
    """The people with a complete row, about how many each has, and a range for each variable."""
    ranges = [each.bounds or (-1.0, 1.0) for each in terms.variables]
    unbounded = [at for at, each in enumerate(terms.variables) if each.bounds is None and each.levels is None]
    sizes = context.design(replace(design, columns=[((at, None),) for at in unbounded] or [()])).sizes()
    count, deviation = sizes.bins(0, 0).summed().add_noise(spend.share(shares.MODEL_PEOPLE))
    rows_each, unscaled = 1.0, []
    if design.rows.max_rows != 1:
        first = int(SIZE_EDGES.searchsorted(1))
        counts = visible_counts(sizes.bins(0, first).add_noise(spend.share(shares.MODEL_PEOPLE)), spend)[:-1]
        rows_each = max(0.8 * float(counts @ SIZE_EDGES[first:]) / max(counts.sum(), 1), 1)
    for position, at in enumerate(unbounded, 1):
        own = spend.share(shares.MODEL_SIZES * Fraction(min(len(unbounded), 3), len(unbounded)))
        seen = np.flatnonzero(visible_counts(sizes.bins(position, 1).add_noise(own), spend))
        size = 2 * SIZE_EDGES[0] * 2.0 ** (seen[-1] + 1) if seen.size else 1.0
        ranges[at] = (-size, size)
        unscaled += [at] * (not seen.size)
    return max(float(count[0]), deviation, 1), rows_each, ranges, unscaled


def _range(product: Product, ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    ends = [1.0]
    for at, code in product:
        ends = [end * own for end in ends for own in (ranges[at] if code is None else (0, 1))]
    return min(ends), max(ends)
