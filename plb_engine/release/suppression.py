"""What is left blank, alike in a job's CSV files, its reports and its export."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from plb_engine.release.complements import with_complements
from plb_engine.release.decision import InvalidCandidate
from plb_engine.release.formats.job import ReceiptTable
from plb_engine.release.policy import Policy, StatedPolicy

SUPPRESSED, TOO_NOISY = "suppressed", "too_noisy"
_ENDS = ("", "_low", "_high")


@dataclass(frozen=True, eq=False)
class Blanks:
    rows: pl.Series
    """Small cells, and those that are hidden to protect them."""
    cells: Mapping[str, pl.Series] = field(default_factory=dict)
    """Where each column is blank."""
    too_noisy: pl.Series | None = None
    """The rows that lose a value to `max_relative_error`, if the policy has one."""

    @property
    def marks(self) -> list[pl.Series]:
        return [self.rows, *([] if self.too_noisy is None else [self.too_noisy])]

    def applied(self, table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            [_without(each, self.cells[each.name]) if each.name in self.cells else each for each in table]
        )

    def for_file(self, table: pl.DataFrame) -> pl.DataFrame:
        """With last columns that mark the rows, if there are any to mark."""
        table = self.applied(table)
        for mark in (each for each in self.marks if each.any()):
            name = mark.name
            while name in table.columns:
                name += "_"
            table = table.hstack([mark.alias(name)])
        return table


def stored_table(result: ReceiptTable) -> pl.DataFrame:
    """A query's table, from a local receipt."""
    try:
        table = pl.DataFrame(dict(zip(result.columns, result.values, strict=True)))
    except pl.exceptions.PolarsError:
        raise InvalidCandidate("A table is malformed.") from None
    if any(dtype.is_nested() for dtype in table.dtypes):
        raise InvalidCandidate("A table holds more than plain values.")
    return table


def find_blanks(results: Mapping[str, ReceiptTable], policy: StatedPolicy) -> dict[str, Blanks]:
    """Nothing is blank unless a policy is in force, and the job counted units."""
    blanks = {
        name: Blanks(pl.Series(SUPPRESSED, np.zeros(len(each.values[0]), np.bool_))) for name, each in results.items()
    }
    if not (isinstance(policy, Policy) and policy.enabled):
        return blanks
    units = {name: _counts(each.units, 0) for name, each in results.items() if each.units is not None}
    hidden = {name: own < policy.min_cell_size for name, own in units.items()}
    facts = {name: each.gate for name, each in results.items() if each.gate is not None and name in units}
    hidden |= with_complements({name: (own, units[name], hidden[name]) for name, own in facts.items()})
    return blanks | {name: _blanks(results[name], own, hidden[name], policy) for name, own in units.items()}


def _blanks(result: ReceiptTable, units: np.ndarray, is_hidden: np.ndarray, policy: Policy) -> Blanks:
    """A small cell keeps its keys only if they are public: a key found in the data would name its few people."""
    kept = () if result.has_open_keys else result.keys
    cells = {name: is_hidden for name in result.columns if name not in kept}
    largest_hidden = units[is_hidden].max(initial=np.nextafter(policy.min_cell_size, 0))
    for name, reach in result.gate.reach if result.gate else ():
        cells |= dict.fromkeys(_with_ends(name, result), is_hidden | (_counts(reach, np.inf) <= largest_hidden))
    too_noisy = None
    if policy.max_relative_error is not None:
        too_noisy = np.zeros_like(is_hidden)
        for name, is_wide in _wide_values(result, policy.max_relative_error):
            too_noisy |= is_wide & ~cells[name]
            cells |= dict.fromkeys(_with_ends(name, result), cells[name] | is_wide)
    marks = None if too_noisy is None else pl.Series(TOO_NOISY, too_noisy)
    return Blanks(pl.Series(SUPPRESSED, is_hidden), {name: pl.Series(own) for name, own in cells.items()}, marks)


def measures(table: pl.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each number that has an interval: its name, its values, and how far the interval reaches on its wider side."""
    names, columns = table.columns, table.get_columns()
    for at, name in enumerate(names):
        own = columns[at : at + 3]
        are_numbers = all(each.dtype.is_numeric() or each.dtype == pl.Null for each in own)
        if name not in keys and names[at : at + 3] == [name + end for end in _ENDS] and are_numbers:
            value, low, high = (each.cast(pl.Float64).to_numpy() for each in own)
            yield name, value, np.nan_to_num(np.maximum(value - low, high - value), nan=np.inf, posinf=np.inf)


def _wide_values(result: ReceiptTable, most: float) -> Iterator[tuple[str, np.ndarray]]:
    return ((name, reach > most * np.abs(value)) for name, value, reach in measures(stored_table(result), result.keys))


def _with_ends(name: str, result: ReceiptTable) -> list[str]:
    at = result.columns.index(name)
    ends = [name + end for end in _ENDS]
    return ends if result.columns[at : at + 3] == ends else [name]


def _counts(units: Sequence[float | None], unknown: float) -> np.ndarray:
    return pl.Series(units, dtype=pl.Float64).fill_nan(unknown).fill_null(unknown).to_numpy()


def _without(cells: pl.Series, is_blank: pl.Series) -> pl.Series:
    # Polars would take some names for patterns.
    return cells.zip_with(~is_blank, cells.alias("").clear(len(cells)))
