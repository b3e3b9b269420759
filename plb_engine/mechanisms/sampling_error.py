"""The private steps behind intervals for a population: people's spread, and how far that moves a quantile."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import Level
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.influence import LinearForm, Product
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.kernel.rank_windows import WHOLE, Cuts
from plb_engine.kernel.sealed import Noisy
from plb_engine.tuning import shares

_TELLING = 5
"""With more noise than this in a count of people, that in the spread already outweighs what a few people add."""
_CLEAR_TIE, _TIE_MARGIN, _DRAW_MARGIN = 3, 1.5, 1.5  # deviations


def release_spread(
    context: Context, forms: Sequence[LinearForm], products: Sequence[Product], spend: Spend
) -> tuple[Noisy, Floats]:
    """The products; and about the most people that each form can have in each cell, or infinity."""
    counting = spend.share(shares.FEW_PEOPLE)
    noise = counting.share(Fraction(1, len(forms))).multiplier
    most_cells = int(np.clip(1 / noise, 1, max(1, *(form.measure.size for form in forms))))
    totals, counts = context.influences(forms, products, most_cells)
    people = np.full(sum(form.measure.size for form in forms), np.inf)
    if noise < _TELLING:
        people, deviation = counts.add_noise(counting)
        people, spend = np.maximum(people, 0) + deviation, spend.share(1 - shares.FEW_PEOPLE)
    return totals.add_noise(spend), people


@dataclass(frozen=True, eq=False)
class DrawnQuantile:
    """A quantile in the cells of one level, as it was drawn."""

    tally: Tally
    level: Level
    bound: int
    share: float
    points: Ints
    loss: float
    """The most that the bound may have lost, for each row that it kept."""


def release_ends(context: Context, drawn: DrawnQuantile, rows_away: Floats, spend: Spend) -> tuple[Floats, Floats]:
    """The points that lie so many rows below and above a quantile (Woodruff 1952), and the rows that tie with it.

    The two sides share no row, so one choice draws both. With too few rows on a side, its point is the grid's end.
    """
    ranks = context.ranks(drawn.tally, [drawn.level], drawn.bound)
    (start, stop), points, rows_away = ranks.ends, drawn.points[:, None], rows_away[:, None]
    (below, tied, above), deviation = ranks.windows(start, stop).parts(points).add_noise(spend.share(shares.SIDES))
    choosing, rows, is_tie = spend.share(1 - shares.SIDES), below + tied + above, tied > _CLEAR_TIE * deviation
    scale = ranks.weight / float(choosing.choice_epsilon)
    depth = np.hypot(rows_away + (drawn.tally.weight is None) / 2, _DRAW_MARGIN * 2 * scale / ONE)
    # A quantile may lie deep in a tie, and then has that much less far to go beyond it.
    sides = np.hstack([below, above])
    inside = rows * [drawn.share, 1 - drawn.share] - sides - np.abs(rows) * drawn.loss / 2
    depths = np.where(is_tie, np.minimum(depth, np.hypot(depth, _TIE_MARGIN * deviation) - inside), depth)
    parts = depths / np.maximum(sides - deviation, 1 / ONE)
    windows = ranks.windows(
        Cuts(np.hstack([start.point, points]), np.hstack([start.share, start.share + WHOLE])),
        Cuts(np.hstack([points, stop.point]), np.hstack([start.share, stop.share])),
    )
    ends = windows.starts.point + windows.quantiles([1, 0] + parts * [-1, 1], scale).choose(choosing)
    ends = np.select([parts <= 0, parts < 1], [points, ends], np.hstack([start.point, stop.point]))
    return ends.T.astype(np.float64), (tied * is_tie)[:, 0]
