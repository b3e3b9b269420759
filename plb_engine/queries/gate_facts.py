"""Work out what the gate must know of a query's table. It is all post-processing."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace as changed

from plb_engine.execution.grid import Floats
from plb_engine.queries.layout import is_spare
from plb_engine.queries.measurement import aggregate_id, subject_id
from plb_engine.queries.result_table import CELL
from plb_engine.queries.tabulation import Tabulation
from plb_engine.runs.gate_facts import CANNOT_OCCUR, ColumnMethod, GateFacts
from plb_engine.tuning.value_range import FoundBounds
from plb_sql.calls import SELECTIONS, TEMPORAL
from plb_sql.query import Argument, Function, Key, Query, from_number, grouping_column, key_column

_NOT_ADDITIVE = (*SELECTIONS, Function.QUANTILE_CONT)


def units_clear_of_zero(tabulation: Tabulation, rows: pl.DataFrame) -> Floats:
    """A count whose interval reaches zero is taken as zero, or noise alone would often carry an empty cell through."""
    assert tabulation.plan.unit_count is not None
    cells = rows[CELL].to_numpy()
    count = (tabulation.units_measured or tabulation.estimates[aggregate_id(tabulation.plan.unit_count)]).at(cells)
    return np.select([tabulation.zeros[cells], count.low > 0], [CANNOT_OCCUR, np.round(count.value)], 0.0)


def gate_facts(
    query: Query,
    rows: pl.DataFrame,
    bounding: Sequence[Mapping[str, Any]],
    found: Mapping[str, FoundBounds],
    share: float,
) -> GateFacts:
    """`rows` has the keys and flags behind the table's rows."""
    cells = {
        _short(key.identity): pl.when(pl.col(grouping_column(at)) == 0).then(_named(pl.col(key_column(at))))
        for at, key in enumerate(query.keys)
    }
    return GateFacts(
        rows=_short(query.rows.identity),
        totals=sorted({_short(subject_id(each)) for each in query.aggregates if each.function not in _NOT_ADDITIVE}),
        cells=[(each.name, each.to_list()) for each in rows.select(**cells)],
        reach=[],
        share=share,
        columns=list(_methods(query, bounding, found)),
    )


class KeyNesting:
    """Which keys of a job decide which others, so that a table of counties is known to add up to one of states."""

    def __init__(self, queries: Iterable[Query]) -> None:
        self._keys: dict[str, dict[str, Key]] = defaultdict(dict)
        for query in queries:
            self._keys[_short(query.rows.identity)] |= {_short(key.identity): key for key in query.keys}
        self._parents = cache(_parents)

    def with_coarser_keys(self, facts: GateFacts) -> GateFacts:
        keys, cells = self._keys[facts.rows], {name: pl.Series(own, dtype=pl.String) for name, own in facts.cells}
        for (fine, own), coarse in product(list(cells.items()), keys):
            if fine != coarse and (parents := self._parents(keys[fine], keys[coarse])) is not None:
                # A value with no one parent gets a name that no margin has.
                found = own.replace_strict(*parents, default="?" + own, return_dtype=pl.String)
                cells[coarse] = cells[coarse].fill_null(found) if coarse in cells else found
        implied = list(cells)[len(facts.cells) :]
        return changed(facts, cells=[(name, own.to_list()) for name, own in cells.items()], implied=implied)


def _parents(fine: Key, coarse: Key) -> pl.DataFrame | None:
    """The names of one key's values, and of those that they decide. NULL and OOD need not decide any."""
    own, other = fine.lineage(), coarse.lineage()
    if not (own and other and (own.origin, len(own.positions)) == (other.origin, len(other.positions))):
        return None
    pairs = pl.DataFrame({"fine": own.positions, "coarse": other.positions}).unique()
    is_split = pairs["fine"].is_duplicated()
    if not is_spare(fine)[pairs["fine"].filter(is_split)].all():
        return None
    pairs = pairs.filter(~is_split)
    return pl.select(
        fine=_named(pl.lit(fine.public).gather(pairs["fine"])),
        coarse=_named(pl.lit(coarse.public).gather(pairs["coarse"])),
    )


def _named(values: pl.Expr) -> pl.Expr:
    return ("=" + values.cast(pl.String)).fill_null("")


def _methods(
    query: Query, bounding: Sequence[Mapping[str, Any]], found: Mapping[str, FoundBounds]
) -> Iterator[ColumnMethod]:
    for output in (output for output in query.outputs if output.aggregates):
        aggregates = [query.aggregates[at] for at in output.aggregates]
        values = {
            a.identity: a for each in aggregates if each.function is not Function.COUNT_DISTINCT for a in each.arguments
        }
        own = [each for each in bounding if output.name in each["outputs"]]
        loose = {f"of {each.text}" for each in values.values() if each.is_loose}
        clips = [amount for each in own for what, amount in each["limits"].items() if what in loose]
        bound = None if clips else max((float(each["bound"]) for each in own), default=None)
        ranges = [_bounds(each, found) for each in values.values()]
        yield ColumnMethod(output.name, bound, ranges, max(clips, default=None))


def _bounds(argument: Argument, found: Mapping[str, FoundBounds]) -> list[float | str]:
    ends = found[argument.identity].bounds if argument.identity in found else argument.bounds or ()
    if argument.kind in TEMPORAL:
        return [str(pl.select(from_number(pl.lit(float(end)), argument.kind)).item()) for end in ends]
    return list(map(float, ends))


def _short(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
