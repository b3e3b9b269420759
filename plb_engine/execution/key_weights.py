"""How strongly people support each open key."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from plb_engine.execution.cells import NO_CELL, ListedCells, new_token
from plb_engine.execution.grid import Ints, add_up
from plb_engine.execution.partition import Partition, People
from plb_engine.execution.tallies import weight_column
from plb_engine.execution.vectors import Pairs
from plb_sql.query import Rows, key_column


@dataclass(frozen=True, eq=False)
class OpenKeys:
    rows: Rows
    values: tuple[pl.Expr, ...]
    token: int = field(default_factory=new_token)


def total_support(partition: Partition, keys: OpenKeys, found: pl.DataFrame | None, weights: Ints) -> pl.DataFrame:
    """The keys not yet `found` that someone supports, with their total weight.

    Claim: a person supports k <= len(weights) keys, with weights[k - 1] each, and which keys these are depends on
    that person's rows and on `found` alone.
    """
    distinct, person, key = partition.remember("keys", keys.token, lambda: _held_keys(partition, keys))
    if found is not None:
        lookup = ListedCells([pl.col(name) for name in distinct.columns], found)
        is_new = (lookup.locate(People(distinct, None)) == NO_CELL)[key]
        person, key = person[is_new], key[is_new]
    else:
        partition.shelve("keys")
    held = np.bincount(person)
    if held.max(initial=0) > len(weights):
        kept = _within_cap(person, distinct.hash_rows().to_numpy()[key], held, len(weights))
        person, key = person[kept], key[kept]
        held = np.bincount(person)
    support = add_up(key, weights[held[person] - 1], distinct.height)
    return distinct.with_columns(pl.Series(weight_column(), support)).filter(support > 0)


def _held_keys(partition: Partition, keys: OpenKeys) -> tuple[pl.DataFrame, Ints, Ints]:
    """The partition's distinct keys, and each distinct pair of a person and a position among them."""
    people = partition.people(keys.rows)
    values = people.evaluate(*keys.values)
    values.columns = [key_column(position) for position in range(values.width)]
    first_row = values.with_row_index().select(pl.first("index").over(values.columns)).to_series().to_numpy()
    is_first = first_row == np.arange(values.height)
    pairs = Pairs.of(people.person_of_rows(), (np.cumsum(is_first) - 1)[first_row], values.height)
    return values.filter(is_first), pairs.person_of_pairs().astype(pairs.cell.dtype), pairs.cell


def _within_cap(person: Ints, key_hash: np.ndarray, held: Ints, cap: int) -> np.ndarray:
    """Keep each person's keys that hash below their first one past the cap, so that ties need no order."""
    over = np.flatnonzero(held[person] > cap)
    over = over[np.lexsort((key_hash[over], person[over]))]
    counts = held[held > cap]
    first_past_cap = key_hash[over[np.cumsum(counts) - counts + cap]]
    kept = np.ones(len(person), np.bool_)
    kept[over] = key_hash[over] < np.repeat(first_past_cap, counts)
    return kept
