"""How much people who pass a declared `max_rows` lose, and what that means for an answer."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE, Floats
from plb_engine.execution.measures import Group, Measure
from plb_engine.kernel.context import Context
from plb_engine.kernel.sealed import Noisy, SealedTotals
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import Loss
from plb_sql.query import Rows

_EXCESSES = 2.0 ** np.arange(-3, 11)
"""The edges of the bins that people are counted in: their rows past the limit, as a multiple of it."""
_MOST_EXCESS, _UNSEEN_EXCESS = 1 << 24, 8
_FALSE_BIN = Fraction(1, 50)
_DEVIATIONS = 3
"""These also stand in for the few people whose rows go past all that was seen."""


@dataclass(frozen=True)
class Overrun:
    """Noisy figures of a table, in rows."""

    limit: int
    most: int
    """What next to nobody has more than."""
    kept: float
    lost: float
    most_lost: float


def measure_overrun(context: Context, table: str, limit: int, whole: Spend) -> Overrun:
    """See how far past the limit people go, then total their excess up to there. Later steps find it in the context."""
    edges = np.unique(np.ceil(np.minimum(limit * _EXCESSES, _MOST_EXCESS))).astype(np.int64)
    looking, totalling = whole.share(shares.OVERRUN_REACH), whole.share(shares.OVERRUN_LOSS)
    people, deviation = context.people_by_rows(table, limit + np.append(0, edges[:-1])).add_noise(looking)
    clear = np.flatnonzero(people * ONE >= looking.noise(ONE).cutoff(_FALSE_BIN / len(edges)))
    last = clear[-1] if clear.size else np.argmax(np.convolve(people, [1, 1.1, 1], "same"))
    last += np.argmin(np.append(people[last + 1 :] > max(deviation, 0.5), False))  # Follow the tail into the noise.
    most = limit + max(2 * int(edges[last]), 0 if clear.size else _UNSEEN_EXCESS * limit)
    (kept, lost), deviation = context.rows_within(table, limit, most).add_noise(totalling)
    lost = max(float(lost), 0.0)
    most_lost = lost + whole.family.deviations_for_95 * deviation
    context.noted[Overrun, table] = found = Overrun(limit, most, max(float(kept), deviation), lost, most_lost)
    return found


def overruns(context: Context, rows: Rows, *, of_values: bool = False) -> list[Overrun]:
    """One for each use of a table whose limit was found false.

    Rows that SQL made one to a person are all kept, though totals within them are still clamped by the limit.
    """
    tables = [table for table, _ in rows.scans] or rows.reads
    found = [each for table in tables if (each := context.noted.get((Overrun, table)))]
    return [each for each in found if rows.max_rows and (of_values or rows.max_rows >= each.limit)]


def loss_of_rows(context: Context, rows: Rows, kept: float, *, of_values: bool = False) -> Loss:
    """The loss of a noisy total, `kept`, of these rows.

    Intervals allow for every lost row to have belonged in it, as the check may have seen many rows that it leaves out.
    """
    if not (found := overruns(context, rows, of_values=of_values)):
        return Loss()
    # A join multiplies people's rows, and so both what they keep and what they lose.
    growth = math.prod(each.most / each.limit for each in found)
    most_lost = (rows.max_rows or 1) * growth * sum(each.most_lost / each.most for each in found)
    high = min(most_lost / max(kept, 1), growth - 1)
    return Loss(min(math.prod(1 + each.lost / each.kept for each in found) - 1, high), high)


def totals_past_limit(context: Context, measure: Measure, max_rows: int) -> list[SealedTotals] | None:
    """Each group's parts over all cells, with next to nobody scaled. None unless a false limit is what scales them."""
    found = overruns(context, measure.rows)
    if not found or not _is_held_by_limit(measure, max_rows):
        return None
    most = math.ceil(max_rows * math.prod(each.most / each.limit for each in found))
    most = min(most, measure.cells.size) if measure.once_per_cell else most
    return [each.summed(axis=-1) for each in context.limited_totals(measure, most)]


def loss_of_group(
    context: Context, measure: Measure, group: Group, values: Floats, max_rows: int, unscaled: Noisy | None
) -> Loss:
    """The loss of the part that loses most, from noisy totals as [part, cell], and from `totals_past_limit`."""
    if not _is_held_by_limit(measure, max_rows):
        return Loss()

    def with_whole(parts: Floats) -> Floats:
        """The part that counts NULLs is mostly empty, and matters only in the whole."""
        return np.append(parts[: len(parts) - (group.otherwise is not None)], parts.sum())

    kept = np.maximum(np.abs(with_whole(values.sum(axis=1))), 1)
    worst = loss_of_rows(context, measure.rows, kept.min() / len(measure.levels), of_values=not group.counts_rows)
    if unscaled is None or group.is_signed:  # Signed values may cancel, and hide what they lost.
        return worst
    lost = np.maximum(with_whole(unscaled.values) - kept, 0)
    high = min(float(np.max((lost + _DEVIATIONS * unscaled.deviation) / kept)), worst.high)
    return Loss(min(float(lost[-1] / kept[-1]), high), high)


def _is_held_by_limit(measure: Measure, max_rows: int) -> bool:
    """Otherwise a tighter limit was asked for, or nobody can be in more cells."""
    return max_rows == measure.rows.max_rows and not (measure.once_per_cell and max_rows >= measure.cells.size)
