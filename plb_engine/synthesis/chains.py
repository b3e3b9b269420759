"""Draw sequences: all second rows at once, then all third rows, and so on."""

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.execution.sequences import level
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import as_number
from plb_engine.synthesis.drawing import Drawing, DrawnRows, taken
from plb_engine.synthesis.history import Chain, scores_of
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.offsets import landing, tried_steps
from plb_engine.synthesis.sampling import sample
from plb_sql.facts import Kind

_HALVINGS = 44
"""Enough to find a second in the years 1 to 9999."""
_SHORTEST_GAPS = 0.02


def with_later_rows(
    model: TableModel, chain: Chain, first: DrawnRows, known: pl.DataFrame, counts: np.ndarray, rng: np.random.Generator
) -> DrawnRows:
    """Each first row, followed in order by the rest of its `counts` rows. All arguments go row for row."""
    clock = None
    if model.timeline and chain.timing:
        clock = _Clock(model, chain, first.frame, known, counts)
        first = first._replace(frame=clock.first_rows)
    codes, places = _walk(model, chain, first.codes, counts - 1, clock, rng)
    owners = np.arange(len(counts)).repeat(counts - 1)
    drawn = {
        at for at, name in enumerate(model.columns) if name not in model.shared and not (clock and name == model.order)
    }
    later = Drawing(
        model,
        chain.graph,
        {name: offset for name, offset in model.offsets.items() if name != model.order},
        {at: each for at, each in enumerate(codes) if at not in drawn},
        taken(known, owners),
        taken(first.frame, owners),
        model.timeline.column.ranges.values(places) if model.timeline else None,
    ).valid_rows(codes, rng)
    owners = np.concatenate([first.owners, first.owners[owners[later.owners]]])
    rows = DrawnRows(
        np.hstack([first.codes, later.codes[: len(first.codes)]]), pl.concat([first.frame, later.frame]), owners
    )
    keys = [pl.lit(pl.Series(owners)), *([pl.col(model.order)] if model.order else [])]
    return rows.at(rows.frame.select(pl.arg_sort_by(keys, nulls_last=True, maintain_order=True)).to_series().to_numpy())


class Memory:
    """What `execution.sequences` works out from real rows, for one variable of the sequences being drawn."""

    def __init__(self, column: Column, sequences: int) -> None:
        scores = scores_of(column)
        self._scores = None if scores is None else np.array(scores)
        self._previous, self._usual = np.full((2, sequences), np.nan)
        self._sums, self._rows = np.zeros((2, sequences), np.int64)
        if scores is not None:
            self._usual[:] = level(self._sums, self._rows)
        self._seen = np.zeros((sequences, column.size if scores is None else 0), np.int32)

    def add(self, sequences: np.ndarray, codes: np.ndarray) -> None:
        self._previous[sequences] = codes
        if self._scores is None:
            self._seen[sequences, codes] += 1
            leads = self._seen[sequences, codes] >= self._seen[sequences].max(axis=1)
            self._usual[sequences[leads]] = codes[leads]
        else:
            self._sums[sequences] += self._scores[codes]
            self._rows[sequences] += 1
            self._usual[sequences] = level(self._sums[sequences], self._rows[sequences])

    def recall(self, sequences: np.ndarray, *, is_usual: bool) -> np.ndarray:
        return np.take(self._usual if is_usual else self._previous, sequences)


class _Clock:
    """Where each sequence stands in its order, and how far it may go."""

    def __init__(
        self, model: TableModel, chain: Chain, first: pl.DataFrame, known: pl.DataFrame, counts: np.ndarray
    ) -> None:
        assert model.order and model.timeline and chain.timing
        self._model, self._line, self._timing, self._name = model, model.timeline, chain.timing, model.order
        self.order_at, self.gap_at = model.position(model.order), len(model.variables)
        gaps, ranges = chain.timing.gap, self._line.column.ranges
        self._least = float(gaps.ranges.starts[gaps.cell_at(_SHORTEST_GAPS)]) if gaps.null_share < 1 else 0.0
        self._mean_gaps = _mean_gaps(chain, self.gap_at)
        rows, starts = first.hstack(known), self._numbers(first)
        # A start that leaves too little room even for the shortest gaps moves back.
        earlier = ranges.values(np.minimum(starts, self._line.span[1] - (counts - 1) * self._least))
        moved = rows.with_columns(earlier.alias(self._name))
        if model.constraints.rules:
            moved = moved.with_columns(rows[self._name].zip_with(pl.Series(model.constraints.broken(moved)), earlier))
        self.first_rows, self.now = moved.select(first.columns), self._numbers(moved).copy()
        self._ends = self._furthest(moved)

    def paces(self, sequences: np.ndarray, rows_left: np.ndarray) -> np.ndarray:
        return self._timing.pace.bins_of(self._line.paces(self.now[sequences], rows_left))

    def advance(
        self, sequences: np.ndarray, rows_left: np.ndarray, codes: np.ndarray, rng: np.random.Generator
    ) -> tuple[Floats, dict[int, np.ndarray]]:
        """By gaps from the bins in `codes`. Returns the new places, NaN for a row with none, and both their codes."""
        now, ends, least = self.now[sequences], self._ends[sequences], self._least
        steps = tried_steps(self._timing.gap, codes[self.gap_at], rng)
        # A bin of paces is wide, so the tightest sequences in it need shorter gaps than it has on average.
        spare = np.maximum((ends - now) / rows_left - least, 0)
        tightness = np.minimum(spare / np.maximum(self._mean_gaps[codes[self.gap_at + 1]] - least, 1e-300), 1)
        steps = np.minimum(steps, least + (steps - least) * tightness)
        is_whole = self._line.column.ranges.facts.kind is not Kind.FLOAT
        steps = np.floor(steps + rng.random(steps.shape)) if is_whole else steps
        latest = np.maximum(ends - (rows_left - 1) * least, np.minimum(now + least, ends))
        places = landing(now + least, steps - least, self._line.column, latest, rng)
        places = np.where(np.isnan(steps[0]), np.nan, np.maximum(np.rint(places) if is_whole else places, now))
        self.now[sequences] = np.where(np.isnan(places), now, places)
        bins = self._line.column.bins_of(places), self._timing.gap.bins_of(places - now)
        return places, dict(zip((self.order_at, self.gap_at), bins, strict=True))

    def _numbers(self, rows: pl.DataFrame) -> Floats:
        number = as_number(pl.col(self._name), self._line.column.ranges.facts.kind)
        return rows.select(number.cast(pl.Float64)).to_series().to_numpy()

    def _furthest(self, first: pl.DataFrame) -> Floats:
        """The end of the range, or of the first row's period, or of what its parents allow."""
        model, ends = self._model, np.maximum(self.now, self._line.span[1])
        tests = [~rule.is_broken for rule in model.constraints.spanning if self._name in rule.condition.columns]
        if model.period and self._name in model.period.columns:
            tests.append(model.period.expr.eq_missing(first.select(model.period.expr).to_series()))
        if not tests:
            return ends
        ranges, low, high = self._line.column.ranges, self.now, ends + 1
        for _ in range(_HALVINGS):
            middle = low / 2 + high / 2
            holds = first.with_columns(ranges.values(middle).alias(self._name)).select(pl.all_horizontal(tests))
            low, high = np.where(holds.to_series(), [middle, high], [low, middle])
        furthest: Floats = np.minimum(low if ranges.facts.kind is Kind.FLOAT else np.floor(low), ends)
        return furthest


def _mean_gaps(chain: Chain, gap_at: int) -> Floats:
    """For each bin of paces."""
    assert chain.timing
    gaps, paces = chain.timing
    rows = np.bincount(gaps.bins[:-1], gaps.counts[:-1], gaps.size)
    means = np.bincount(gaps.bins[:-1], gaps.counts[:-1] * gaps.ranges.middles, gaps.size) / np.maximum(rows, 1e-300)
    apart = np.outer(chain.graph.marginals[gap_at,], np.ones(paces.size))
    shares = chain.graph.marginals.get((gap_at, gap_at + 1), apart).reshape(apart.shape)
    mean_gaps: Floats = means @ shares / shares.sum(axis=0)
    return mean_gaps


def _walk(
    model: TableModel,
    chain: Chain,
    first: np.ndarray,
    counts: np.ndarray,
    clock: _Clock | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Floats]:
    """The codes of so many later rows in each sequence, and their places in its order."""
    variables, own = model.later_variables(chain.timing), len(model.columns) + len(model.counts)
    memories = {each.at: Memory(variables[each.at].column, len(counts)) for each in chain.recalls}
    fixed = [*map(model.position, model.shared), *range(own, len(first))]
    codes, places = np.zeros((len(chain.graph.sizes), counts.sum()), np.uint8), np.zeros(counts.sum())
    going, starts = np.arange(len(counts)), np.cumsum(counts) - counts
    for at in memories.keys() & range(own):
        memories[at].add(going, first[at])
    for step in range(counts.max(initial=0)):
        going = going[counts[going] > step]
        rows, rows_left, has_place = starts[going] + step, counts[going] - step, np.ones(len(going), bool)
        given = {at: first[at, going] for at in fixed}
        for position, (at, is_usual, column) in enumerate(chain.recalls, len(variables)):
            given[position] = column.bins_of(memories[at].recall(going, is_usual=is_usual))
        if clock:
            given[clock.gap_at + 1] = clock.paces(going, rows_left)
            places[rows], timed = clock.advance(going, rows_left, sample(chain.graph, len(going), rng, given), rng)
            given, has_place = given | timed, ~np.isnan(places[rows])
        codes[:, rows] = drawn = sample(chain.graph, len(going), rng, given)
        for at, memory in memories.items():
            memory.add(going[has_place], drawn[at, has_place])
    return codes, places
