"""Move sequences along their order by gaps, so that they stay within its range. This sees noisy values only."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from plb_engine.execution.grid import Flags, Floats
from plb_engine.synthesis.cells import Ranges, as_number
from plb_engine.synthesis.history import LONG_SEQUENCE, LaterRows, Timeline, Timing
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.offsets import landing, tried_steps
from plb_sql.facts import Kind

_HALVINGS = 44
"""Enough to find a second in the years 1 to 9999."""
_SHORTEST_GAPS = 0.02
_LEAST_NEED, _MOST_NEED = 1 / 8, 1e9
_PRIOR_STEPS = 8
"""A sequence's usual step starts from so many of the mean step at its pace."""


@dataclass(frozen=True, eq=False)
class Clock:
    line: Timeline
    timing: Timing
    stretches: Floats
    """As in its `LaterRows`."""
    positions: tuple[int, int, int]
    """Of the order, the gap and the pace among the variables."""
    least: float
    """About the shortest gap. A step is what a gap has on top of it."""
    mean_steps: Floats
    """For each bin of paces."""
    starts: Floats
    now: Floats
    ends: Floats
    lasts: Flags
    """Whether it is to go on until its end."""
    proposed: Floats
    """As [2, sequence]: the sum of the steps that were proposed, and their number."""

    @classmethod
    def started(
        cls,
        model: TableModel,
        chain: LaterRows,
        first: pl.DataFrame,
        known: pl.DataFrame,
        counts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[pl.DataFrame, Self]:
        """Also the first rows, in which a start that leaves too little room even for the shortest gaps moves back."""
        assert model.order and model.timeline and chain.timing
        name, line, gaps, gap_at = model.order, model.timeline, chain.timing.gap, len(model.variables)
        ranges, rows = line.column.ranges, first.hstack(known)
        least = float(gaps.ranges.starts[gaps.cell_at(_SHORTEST_GAPS)]) if gaps.null_share < 1 else 0.0
        latest = np.maximum(line.span[1] - (counts - 1) * least, line.span[0])
        moved = rows.with_columns(ranges.values(np.minimum(_numbers(rows[name], ranges), latest)).alias(name))
        if model.constraints.rules:
            moved = moved.with_columns(rows[name].zip_with(pl.Series(model.constraints.broken(moved)), moved[name]))
        starts = _numbers(moved[name], ranges)
        ends = np.minimum(np.maximum(starts + (counts - 1) * least, line.span[1]), float(ranges.high))
        positions, ends = (model.position(name), gap_at, gap_at + 1), _allowed(model, name, moved, starts, ends)
        steps, proposed = _mean_gaps(chain, gap_at) - least, np.zeros((2, len(starts)))
        lasts = (counts >= LONG_SEQUENCE) & (rng.random(len(counts)) < chain.timing.lasting)
        clock = cls(
            line, chain.timing, chain.stretches, positions, least, steps, starts, starts.copy(), ends, lasts, proposed
        )
        return moved.select(first.columns), clock

    def paces(self, sequences: np.ndarray, rows_left: np.ndarray) -> dict[int, np.ndarray]:
        return {self.positions[2]: self.timing.pace.bins_of(self.line.paces(self.now[sequences], rows_left))}

    def advance(
        self,
        sequences: np.ndarray,
        rows_left: np.ndarray,
        bins: np.ndarray,
        paces: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Floats, dict[int, np.ndarray]]:
        """By gaps from the `bins` proposed, as [try, row]. Returns the new places, or NaN, and their codes."""
        now, ends, least = self.now[sequences], self.ends[sequences], self.least
        order_at, gap_at, _ = self.positions
        # Noise can leave a sequence that should last with no long gaps at all. It then takes anybody's.
        total, count = self.proposed[:, sequences]
        is_slow = total < _LEAST_NEED * count * ((ends - now) / rows_left - least)
        is_stuck = is_slow & self.lasts[sequences] & (count >= _PRIOR_STEPS)
        bins = np.where(is_stuck, self.timing.gap.any_bins(len(now), rng), bins)
        steps = tried_steps(self.timing.gap, bins, rng) - least
        # The first try alone says whether a row moves on at all, or a busy moment would hold a sequence for ever.
        stays = ~(steps + least > 0)
        steps = np.where(stays | stays[0], steps[0], steps)
        self.proposed[:, sequences] += [np.nan_to_num(steps.mean(axis=0)), ~np.isnan(steps[0])]
        total, count = self.proposed[:, sequences]
        usual = np.maximum(total + _PRIOR_STEPS * self.mean_steps[paces], 0) / (count + _PRIOR_STEPS)
        # A bin of paces is wide, so its steps are too long for some sequences, and too short for others that last.
        need = usual / np.maximum((ends - now) / rows_left - least, usual / _MOST_NEED + 1e-300)
        lasting = np.clip(need * (rows_left + 1) / rows_left, _LEAST_NEED, 1)
        factor = np.where(need > 1, need, np.where(self.lasts[sequences], lasting, 1))
        steps *= self.stretches[self.line.column.bins_of(now)] ** np.minimum(need / factor, 1) / factor
        steps = np.floor(steps + rng.random(steps.shape)) if self._is_whole else steps
        latest = np.maximum(ends - (rows_left - 1) * least, np.minimum(now + least, ends))
        places = landing(now + least, steps, self.line.column, latest, rng)
        places = np.maximum(np.rint(places) if self._is_whole else places, now)
        self.now[sequences] = np.where(np.isnan(places), now, places)
        return places, {order_at: self.line.column.bins_of(places), gap_at: self.timing.gap.bins_of(places - now)}

    def of_legs(self, sequences: np.ndarray, counts: np.ndarray, skipped: np.ndarray, length: int) -> "Clock":
        """After `length` of `counts` steps: for legs that start once so many rows are `skipped`.

        Each gets its share of the time that the sequence would take at its speed so far, or of the time there is.
        """
        now, ends, lasts = self.now[sequences], self.ends[sequences], self.lasts[sequences]
        so_far, room = (now - self.starts[sequences]) / length, (ends - now) / (counts - length)
        step = np.minimum(np.where(lasts, self.least + (so_far - self.least) / _LEAST_NEED, so_far), room)
        starts, stops = (now + step * (rows - length) for rows in (skipped, skipped + length))
        starts, stops = (np.rint(starts), np.rint(stops)) if self._is_whole else (starts, stops)
        stops = np.where(skipped + length < counts, stops, ends)
        return replace(
            self, starts=starts, now=starts.copy(), ends=stops, lasts=lasts, proposed=self.proposed[:, sequences]
        )

    @property
    def _is_whole(self) -> bool:
        return self.line.column.ranges.facts.kind is not Kind.FLOAT


def _numbers(values: pl.Series, ranges: Ranges) -> Floats:
    return pl.select(as_number(pl.lit(values), ranges.facts.kind).cast(pl.Float64)).to_series().to_numpy()


def _allowed(model: TableModel, name: str, first: pl.DataFrame, starts: Floats, ends: Floats) -> Floats:
    """The ends, brought back to within the first row's period, and to what its parents allow."""
    tests = [~rule.is_broken for rule in model.constraints.spanning if name in rule.condition.columns]
    if model.period and name in model.period.columns:
        tests.append(model.period.expr.eq_missing(first.select(model.period.expr).to_series()))
    if not tests:
        return np.maximum(starts, ends)
    ranges, low, high = model.columns[name].ranges, starts, np.maximum(starts, ends + 1)
    for _ in range(_HALVINGS):
        middle = low / 2 + high / 2
        holds = first.with_columns(ranges.values(middle).alias(name)).select(pl.all_horizontal(tests))
        low, high = np.where(holds.to_series(), [middle, high], [low, middle])
    allowed: Floats = np.minimum(low if ranges.facts.kind is Kind.FLOAT else np.floor(low), ends)
    return np.maximum(starts, allowed)


def _mean_gaps(chain: LaterRows, gap_at: int) -> Floats:
    """For each bin of paces."""
    assert chain.timing
    gaps, paces, _ = chain.timing
    rows = np.bincount(gaps.bins[:-1], gaps.counts[:-1], gaps.size)
    means = np.bincount(gaps.bins[:-1], gaps.counts[:-1] * gaps.ranges.middles, gaps.size) / np.maximum(rows, 1e-300)
    apart = np.outer(chain.graph.marginals[gap_at,], np.ones(paces.size))
    shares = chain.graph.marginals.get((gap_at, gap_at + 1), apart).reshape(apart.shape).astype(np.float64) + 1e-300
    by_pace: Floats = means @ shares / shares.sum(axis=0)
    return by_pace
