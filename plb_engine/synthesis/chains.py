"""Draw sequences: all second rows at once, then all third rows, and so on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.sequences import TELLING_ROWS, level
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.clock import Clock
from plb_engine.synthesis.drawing import Drawing, DrawnRows, taken
from plb_engine.synthesis.estimation import GraphicalModel
from plb_engine.synthesis.history import LaterRows, scores_of
from plb_engine.synthesis.junction_tree import aligned
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.sampling import sample, sample_one

_PROPOSALS = 4
_UNLIKELY = 0.05
_LEG = 64
"""Past so many rows, a sequence is cut into legs of as many, which are drawn side by side."""


def with_later_rows(
    model: TableModel,
    chain: LaterRows,
    first: DrawnRows,
    known: pl.DataFrame,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> DrawnRows:
    """Each first row, followed in order by the rest of its `counts` rows. All arguments go row for row."""
    clock, line = None, model.timeline
    if line:
        frame, clock = Clock.started(model, chain, first.frame, known, counts, rng)
        first = first._replace(frame=frame)
    codes, places = _walk(model, chain, first.codes, counts - 1, clock, rng)
    owners, drawn = np.arange(len(counts)).repeat(counts - 1), model.drawn_in_later_rows
    for at, seen in chain.drifted.items():
        moved = _moved_back(codes[at], seen, chain.graph.marginals[at,], rng.random(len(counts))[owners])
        codes[at] = np.where(_suits_row(chain.graph, codes, at, moved, drawn), moved, codes[at])
    later = Drawing(
        model,
        chain.corrected_graph,
        {name: offset for name, offset in model.offsets.items() if name != model.order},
        {at: each for at, each in enumerate(codes) if at not in drawn},
        taken(known, owners),
        taken(first.frame, owners),
        places if line else None,
    ).valid_rows(codes, rng)
    rows = DrawnRows(
        np.hstack([np.pad(first.codes, [(0, len(codes) - len(first.codes)), (0, 0)]), later.codes]),
        pl.concat([first.frame, later.frame]),
        np.concatenate([first.owners, first.owners[owners[later.owners]]]),
        np.repeat([False, True], [len(first.owners), len(later.owners)]),
    )
    keys = [pl.lit(pl.Series(rows.owners)), *([pl.col(model.order)] if model.order else [])]
    return rows.at(rows.frame.select(pl.arg_sort_by(keys, nulls_last=True, maintain_order=True)).to_series().to_numpy())


def _moved_back(codes: np.ndarray, seen: Floats, fitted: Floats, lots: Floats) -> np.ndarray:
    """The bins at the same ranks under the fitted shares. A lot places a row within its bin; NULL is past `seen`."""
    ends, bins = np.cumsum(fitted[: len(seen)]), np.minimum(codes, len(seen) - 1)
    ranks = (np.cumsum(seen) - seen)[bins] + lots * seen[bins]
    return np.where(codes < len(seen), np.searchsorted(ends[:-1] / ends[-1], ranks), codes)


def _suits_row(graph: GraphicalModel, codes: np.ndarray, at: int, moved: np.ndarray, drawn: Collection[int]) -> Flags:
    """Whether a row's other columns go with this new bin. One test's result must not move into another's range."""
    suits = np.ones(len(moved), bool)
    for other in drawn:
        if (pair := (min(at, other), max(at, other))) in graph.marginals:
            shares = aligned(graph.marginals[pair].reshape(graph.sizes[pair[0]], -1), pair, (other, at))
            suits &= shares[codes[other], moved] > _UNLIKELY * shares[codes[other], codes[at]]
    return suits


@dataclass(frozen=True, eq=False)
class Memory:
    """What `execution.sequences` works out from real rows, for one variable of the sequences being drawn."""

    scores: np.ndarray | None
    previous: Floats
    usual: Floats
    rows: np.ndarray
    tallies: np.ndarray
    """For each sequence, the sum of its scores, or else its rows with each code."""

    @classmethod
    def empty(cls, column: Column, sequences: int) -> Self:
        scores, none, zeros = scores_of(column), np.full(sequences, np.nan), np.zeros(sequences, np.int64)
        if scores is None:
            return cls(None, none, none.copy(), zeros, np.zeros((sequences, column.size), np.int8))
        return cls(np.array(scores), none, level(zeros, zeros).astype(np.float64), zeros, zeros.copy())

    def add(self, sequences: np.ndarray, codes: np.ndarray) -> None:
        self.previous[sequences] = codes
        is_telling = self.rows[sequences] < TELLING_ROWS
        sequences, codes = sequences[is_telling], codes[is_telling]
        self.rows[sequences] += 1
        if self.scores is None:
            self.tallies[sequences, codes] += 1
            leads = self.tallies[sequences, codes] >= self.tallies[sequences].max(axis=1)
            self.usual[sequences[leads]] = codes[leads]
        else:
            self.tallies[sequences] += self.scores[codes]
            self.usual[sequences] = level(self.tallies[sequences], self.rows[sequences])

    def of(self, sequences: np.ndarray) -> "Memory":
        arrays = self.previous, self.usual, self.rows, self.tallies
        return Memory(self.scores, *(each[sequences] for each in arrays))


@dataclass(frozen=True, eq=False)
class _Walkers:
    """Sequences, or legs of them, that have rows to come."""

    first: np.ndarray
    """The codes of their first rows."""
    starts: np.ndarray
    """Where in the output their next rows go."""
    counts: np.ndarray
    """The rows left in their whole sequences."""
    memories: Mapping[int, Memory]
    clock: Clock | None

    def legs(self) -> "_Walkers":
        """For what is left after `_LEG` steps. Each leg goes on from the last row that was drawn."""
        pieces = np.maximum(self.counts - 1, 0) // _LEG
        of = np.arange(len(pieces)).repeat(pieces)
        skipped = (np.arange(len(of)) - (np.cumsum(pieces) - pieces)[of] + 1) * _LEG
        clock = self.clock.of_legs(of, self.counts[of], skipped, _LEG) if self.clock else None
        memories = {at: memory.of(of) for at, memory in self.memories.items()}
        return _Walkers(self.first[:, of], self.starts[of] + skipped, self.counts[of] - skipped, memories, clock)


def _walk(
    model: TableModel,
    chain: LaterRows,
    first: np.ndarray,
    counts: np.ndarray,
    clock: Clock | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Floats]:
    """The codes of so many later rows in each sequence; and as [2, row], the places before and at each row."""
    variables, own = model.later_variables(chain.timing), len(model.columns) + len(model.counts)
    memories = {each.at: Memory.empty(variables[each.at].column, len(counts)) for each in chain.recalls}
    for at in memories.keys() & range(own):
        memories[at].add(np.arange(len(counts)), first[at])
    fixed = [*map(model.position, model.shared), *range(own, len(first))]
    codes, places = np.zeros((len(chain.graph.sizes), counts.sum()), np.uint8), np.zeros((2, counts.sum()))

    def take_steps(walkers: _Walkers, last_steps: np.ndarray) -> None:
        going, clock = np.arange(len(walkers.counts)), walkers.clock
        for step in range(min(walkers.counts.max(initial=0), _LEG)):
            going = going[walkers.counts[going] > step]
            rows, has_place = walkers.starts[going] + step, np.ones(len(going), bool)
            given = {at: walkers.first[at, going] for at in fixed}
            for position, (at, is_usual, column) in enumerate(chain.recalls, len(variables)):
                memory = walkers.memories[at]
                given[position] = column.bins_of((memory.usual if is_usual else memory.previous)[going])
            if clock:
                given |= clock.paces(going, walkers.counts[going] - step)
                gaps = sample_one(chain.corrected_graph, len(model.variables), _PROPOSALS, rng, given)
                places[0, rows], paces = clock.now[going], given[clock.positions[2]]
                places[1, rows], timed = clock.advance(going, last_steps[going] - step, gaps, paces, rng)
                given, has_place = given | timed, ~np.isnan(places[1, rows])
            codes[:, rows] = drawn = sample(chain.corrected_graph, len(going), rng, given)
            for at, memory in walkers.memories.items():
                memory.add(going[has_place], drawn[at, has_place])

    take_steps(whole := _Walkers(first, np.cumsum(counts) - counts, counts, memories, clock), counts)
    take_steps(rest := whole.legs(), np.minimum(rest.counts, _LEG))
    return codes, places
