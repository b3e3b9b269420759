"""Where each row is a unit and every measure is known beforehand, batches are totalled as they are read, and dropped.

Claim: a task gets the totals that it would get from the rows. Why: rows that are units add up in any pieces. A
measure's totals are kept by base cell, from which every level follows; and flags as a count of each pattern of them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from plb_engine.errors import EngineBug
from plb_engine.execution import health, measures
from plb_engine.execution.grid import Ints
from plb_engine.execution.measures import Measure
from plb_engine.execution.merging import merge
from plb_engine.execution.partition import Partition
from plb_engine.execution.runner import Data

MOST_FLAGS = 18
"""Each doubles the patterns."""


@dataclass(frozen=True, eq=False)
class Foreseen:
    """What a step will ask for, whatever noise comes before it. It must ask with these very groups and flags."""

    measures: Sequence[Measure] = ()
    flags: Mapping[str, Sequence[pl.Expr]] = field(default_factory=dict)
    """By table."""

    def __add__(self, other: "Foreseen") -> "Foreseen":
        return Foreseen([*self.measures, *other.measures], {**self.flags, **other.flags})

    @property
    def bytes(self) -> int:
        """Of one batch's totals."""
        parts = sum(measure.cells.size * group.width for measure in self.measures for group in measure.groups)
        return 8 * (parts + sum(1 << len(flags) for flags in self.flags.values()))


def total_batches(
    batches: Iterable[tuple[str, pl.DataFrame]], empty: Mapping[str, pl.DataFrame], foreseen: Foreseen
) -> tuple[Ints, ...]:
    """Each measure's totals, and then each table's counts of patterns."""

    def total(tables: Mapping[str, pl.DataFrame]) -> tuple[Ints, ...]:
        partition = Partition(tables)
        if not partition.rows_are_units:
            raise EngineBug("People's rows would be totalled apart.")
        totals = [measures.total_rows(partition, measure) for measure in foreseen.measures]
        return *totals, *(_count_patterns(partition, *each) for each in foreseen.flags.items())

    totals = None
    for name, rows in batches:
        own = total({**empty, name: rows})
        totals = own if totals is None else merge([totals, own])
    return total(empty) if totals is None else totals


def _count_patterns(partition: Partition, table: str, flags: Sequence[pl.Expr]) -> Ints:
    """The rows that have exactly the flags whose bits are set in each position."""
    flagged = partition.tables[table].evaluate(*flags)
    held = {bit: rows.arg_true().to_numpy() for bit, rows in enumerate(flagged) if rows.any()}
    patterns = np.zeros(flagged.height, np.min_scalar_type(1 << len(flags)))
    for bit, rows in held.items():
        patterns[rows] |= 1 << bit
    dirty = patterns[patterns > 0]
    counts = np.bincount(dirty, minlength=1 << len(flags))
    counts[0] = flagged.height - len(dirty)
    return counts


class Streamed(Data):
    """The totals of a stream, which answer the foreseen tasks and no others."""

    def __init__(self, foreseen: Foreseen, totals: Sequence[Ints]) -> None:
        self._foreseen, count = foreseen, len(foreseen.measures)
        self._totals = dict(zip(map(_subject, foreseen.measures), totals[:count], strict=True))
        self._patterns = dict(zip(foreseen.flags, totals[count:], strict=True))

    def total(self, task: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if task is measures.total_limited and _subject(args[0]) in self._totals:
            return measures.at_levels(args[0], self._totals[_subject(args[0])])
        if task in (health.count_flagged_people, health.total_flag_shares):
            table, flags, *rest = args
            bits = {id(flag): bit for bit, flag in enumerate(self._foreseen.flags.get(table, ()))}
            if all(id(flag) in bits for flag in flags):
                asked = [(pl.col("pattern") & (1 << bits[id(flag)])) > 0 for flag in flags]
                patterns = np.flatnonzero(counts := self._patterns[table])
                rows = Partition({table: pl.DataFrame({"pattern": patterns})})
                return task(rows, table, asked, *rest, copies=counts[patterns], **kwargs)
        raise EngineBug("A step asked for totals that it had not foreseen.")


def _subject(measure: Measure) -> object:
    return measure.rows.identity, measure.cells, measure.groups
