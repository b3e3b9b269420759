"""Choose bounds for a number that has none, from a noisy histogram of its size on a log scale."""

from dataclasses import dataclass, replace

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Floats, log_edges
from plb_engine.tuning.tail_model import plausible_counts

FALLBACK = (0.0, 1.0)
SIZES = log_edges(-9, 19)
_NEAR_BINS = 12
_START_CHANCE = np.full(len(SIZES), 3e-4)


@dataclass(frozen=True)
class Side:
    """The bound on one side of zero, with sums of the sizes and of their squares: kept, and (generously) cut off."""

    edge: float = 0.0
    kept: tuple[float, float] = (0.0, 0.0)
    cut: tuple[float, float] = (0.0, 0.0)
    inner: float = 0.0
    """A size that nearly all values pass, if that narrows the bounds enough to matter, as for years."""
    raised: float = 0.0
    """Generously, what clamping to `inner` adds to the sum of the sizes."""


@dataclass(frozen=True)
class FoundBounds:
    below: Side
    above: Side
    is_fallback: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        if not (self.below.edge or self.above.edge):
            return FALLBACK
        return self.above.inner - self.below.edge, self.above.edge - self.below.inner

    def cut_share(self, power: int) -> tuple[float, float]:
        """What clamping may have cut from the sum of this power of the sizes, below and above, for each unit kept."""
        kept = self.below.kept[power - 1] + self.above.kept[power - 1]
        below, above = self.below.cut[power - 1], self.above.cut[power - 1]
        if power == 1:
            below, above = below + self.above.raised, above + self.below.raised
        return (below / kept, above / kept) if kept else (0.0, 0.0)


def choose_range(noisy: Floats, deviation: float, family: Family) -> FoundBounds:
    """`noisy` has the weights of the negative values by size, then of the positive ones, then of zero."""
    # Weights are fractions of a person, and slight noise lets even small fractions show.
    unit = min(1, 10 * deviation)
    sides = [
        plausible_counts(side, deviation / unit, family, _START_CHANCE) for side in noisy[:-1].reshape(2, -1) / unit
    ]
    below, above = (_side(side, deviation / unit) for side in sides)
    negative, positive = noisy[:-1].reshape(2, -1)
    if not below.edge:
        above = _with_inner_edge(above, positive / unit, noisy[-1] / unit, deviation / unit)
    elif not above.edge:
        below = _with_inner_edge(below, negative / unit, noisy[-1] / unit, deviation / unit)
    return FoundBounds(below, above, is_fallback=not (below.edge or above.edge or noisy[-1] > 8 * deviation))


def _side(counts: Floats, deviation: float) -> Side:
    """The edge that best balances noise against clamping, if the counts stand clear of noise."""
    is_clear = counts.sum(axis=1) > 3 * deviation
    if is_clear.mean() < 0.9:
        return Side()
    counts = counts[is_clear]
    excess = counts @ np.maximum(SIZES[:, None] - SIZES, 0)
    edge = SIZES[np.argmin(np.log((deviation * SIZES / 2) ** 2 + excess**2).mean(axis=0))]
    clamped = np.minimum(SIZES, edge)
    kept = [float(np.median(counts @ clamped**power)) for power in (1, 2)]
    cut = [float(np.quantile(counts @ (SIZES**power - clamped**power), 0.9)) for power in (1, 2)]
    return Side(float(edge), (kept[0], kept[1]), (cut[0], cut[1]))


def _with_inner_edge(side: Side, noisy: Floats, zeros: float, deviation: float) -> Side:
    """Move the bound up from zero, one bin short of the first values, if nothing shows below it."""
    narrow = int(np.searchsorted(SIZES, side.edge / 4))
    first = narrow + int(np.argmax(noisy[narrow:] > 3 * deviation)) - 2
    smaller = np.append(noisy[: max(first + 1, 0)], zeros)
    nearest = smaller[-_NEAR_BINS:]
    hidden = 2 * deviation * np.sqrt(len(nearest))
    if not side.edge or first < narrow or nearest.sum() > hidden or smaller.max() > 7 * deviation:
        return side
    inner = float(SIZES[first])
    return (
        replace(side, inner=inner, raised=float(max(nearest.sum(), 0) + hidden) * inner) if inner < side.edge else side
    )
