"""More cells to hide, so that no hidden one is a margin less the cells that are shown.

A line is a cell with the cells that it adds up, in one table or in two of the same rows. None is left with exactly
one member hidden. This is a rule of presentation: the guarantee covers every noisy value, hidden or not.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import polars as pl

from plb_engine.execution.grid import Flags, Floats, Ints
from plb_engine.runs.gate_facts import CANNOT_OCCUR, GateFacts

_PLACE, _PARENT = "place", "parent"


@dataclass(frozen=True, eq=False)
class _TableLevel:
    """The rows of one table that have the same keys, with their places among the rows of all tables."""

    facts: GateFacts
    keys: frozenset[str]
    rows: pl.DataFrame

    def adds_up(self, finer: "_TableLevel") -> bool:
        is_alike = self.facts.rows == finer.facts.rows and not set(self.facts.totals).isdisjoint(finer.facts.totals)
        return is_alike and self.keys.difference(self.facts.implied) <= finer.keys


def with_complements(tables: Mapping[str, tuple[GateFacts, Floats, Flags]]) -> dict[str, Flags]:
    """From each table's facts, units and small cells, all the cells to hide."""
    if not any(is_small.any() for *_, is_small in tables.values()):
        return {name: is_small for name, (*_, is_small) in tables.items()}
    units, hidden = (np.concatenate([table[at] for table in tables.values()]) for at in (1, 2))
    starts = np.cumsum([0, *(len(own) for _, own, _ in tables.values())])
    levels = [level for at, (facts, *_) in enumerate(tables.values()) for level in _levels(facts, *starts[at : at + 2])]
    families = [_lines(coarse, fine, units) for coarse, fine in permutations(levels, 2) if coarse.adds_up(fine)]
    is_changing = True
    while is_changing:
        is_changing = False
        for lines, members in families:
            is_exposed = np.bincount(lines, hidden[members])[lines] == 1
            open_to = np.flatnonzero(is_exposed & ~hidden[members])
            first = open_to[np.unique(lines[open_to], return_index=True)[1]]
            hidden[members[first]] = True
            is_changing |= bool(first.size)
    return dict(zip(tables, np.split(hidden, starts[1:-1]), strict=True))


def _levels(facts: GateFacts, start: int, stop: int) -> Iterator[_TableLevel]:
    keys = [pl.Series(key, own, pl.String) for key, own in facts.cells]
    rows = pl.DataFrame([pl.Series(_PLACE, np.arange(start, stop)), *keys])
    flags = [pl.col(name).is_not_null().alias(f"has {name}") for name in rows.columns]
    for has_key, own in rows.group_by(flags, maintain_order=True):
        yield _TableLevel(facts, frozenset(key.name for key, has in zip(keys, has_key[1:], strict=True) if has), own)


def _lines(coarse: _TableLevel, fine: _TableLevel, units: Floats) -> tuple[Ints, Ints]:
    """Each member's line and place, in the order of hiding: the smallest cell first, and the margin last."""
    keys = sorted(coarse.keys & fine.keys)
    parents = coarse.rows.select(*keys, pl.col(_PLACE).alias(_PARENT)).with_row_index("line")
    pairs = fine.rows.select(*keys, _PLACE).join(parents, on=keys or None, how="inner" if keys else "cross")
    pairs = pairs.with_columns(units=units[pairs[_PLACE].to_numpy()])
    pairs = pairs.filter(pl.col("units") < CANNOT_OCCUR).sort("units", _PLACE)
    members = pl.concat(
        [pairs.select("line", _PLACE), pairs.select("line", pl.col(_PARENT).alias(_PLACE)).unique(maintain_order=True)]
    )
    return members["line"].to_numpy().astype(np.int64), members[_PLACE].to_numpy()
