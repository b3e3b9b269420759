"""Find bounds for a number that has none, from a noisy histogram of its size on a log scale."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE, Floats, log_edges
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally, total_blocks
from plb_engine.kernel.meter import Curator
from plb_engine.tuning.tail_model import plausible_counts
from plb_sql.query import Rows

FALLBACK = (0.0, 1.0)
_EDGES = log_edges(-9, 19)
_NEAR_BINS = 12
_START_CHANCE = np.full(len(_EDGES), 3e-4)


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


def find_bounds(data: Data, curator: Curator, rows: Rows, value: pl.Expr, spend: Spend) -> FoundBounds:
    """Claim: this costs `spend`. Why: a person's rows share a weight of ONE, and each row is in one bin."""
    size = pl.lit(pl.Series(_EDGES[:-1])).search_sorted(value.abs(), side="left").cast(pl.Int64)
    place = pl.when(value == 0).then(2 * len(_EDGES)).when(value < 0).then(size).otherwise(size + len(_EDGES))
    tally = Tally(rows, (place.cast(pl.Int64),), value.is_not_null())
    (exact,) = data.total(total_blocks, tally, ONE, 0, 2 * len(_EDGES) + 1)
    noisy, deviation = curator.add_noise(exact, ONE, spend)
    # Weights are fractions of a person, and slight noise lets even small fractions show.
    unit = min(ONE, 10 * deviation)
    sides = [
        plausible_counts(side, deviation / unit, spend.family, _START_CHANCE)
        for side in noisy[:-1].reshape(2, -1) / unit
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
    excess = counts @ np.maximum(_EDGES[:, None] - _EDGES, 0)
    edge = _EDGES[np.argmin(np.log((deviation * _EDGES / 2) ** 2 + excess**2).mean(axis=0))]
    clamped = np.minimum(_EDGES, edge)
    kept = [float(np.median(counts @ clamped**power)) for power in (1, 2)]
    cut = [float(np.quantile(counts @ (_EDGES**power - clamped**power), 0.9)) for power in (1, 2)]
    return Side(float(edge), (kept[0], kept[1]), (cut[0], cut[1]))


def _with_inner_edge(side: Side, noisy: Floats, zeros: float, deviation: float) -> Side:
    """Move the bound up from zero, one bin short of the first values, if nothing shows below it."""
    narrow = int(np.searchsorted(_EDGES, side.edge / 4))
    first = narrow + int(np.argmax(noisy[narrow:] > 3 * deviation)) - 2
    smaller = np.append(noisy[: max(first + 1, 0)], zeros)
    nearest = smaller[-_NEAR_BINS:]
    hidden = 2 * deviation * np.sqrt(len(nearest))
    if not side.edge or first < narrow or nearest.sum() > hidden or smaller.max() > 7 * deviation:
        return side
    inner = float(_EDGES[first])
    return (
        replace(side, inner=inner, raised=float(max(nearest.sum(), 0) + hidden) * inner) if inner < side.edge else side
    )
