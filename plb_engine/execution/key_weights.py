"""How strongly people support each open key."""

import numpy as np
import polars as pl

from plb_engine.execution.cells import NO_CELL, OpenKeys, places_among
from plb_engine.execution.grid import Ints, add_up
from plb_engine.execution.partition import Partition
from plb_engine.execution.tallies import weight_column
from plb_engine.execution.vectors import Pairs


def total_support(partition: Partition, keys: OpenKeys, found: pl.DataFrame | None, weights: Ints) -> pl.DataFrame:
    """The keys not yet `found` that someone supports, with their total weight.

    Claim: a person supports k <= len(weights) keys, with weights[k - 1] each, and which keys these are depends on
    that person's rows and on `found` alone.
    """
    distinct, person, key = partition.remember("keys", keys.token, lambda: _held_keys(partition, keys))
    if found is None:
        partition.shelve("keys")
    else:
        is_new = np.flatnonzero((places_among(distinct, found) == NO_CELL).take(key))
        person, key = None if person is None else person.take(is_new), key.take(is_new)
    if person is None:
        support = np.bincount(key, minlength=distinct.height) * weights[0]
    else:
        held = np.bincount(person)
        if held.max(initial=0) > len(weights):
            kept = _within_cap(person, distinct.hash_rows().to_numpy().take(key), held, len(weights))
            person, key = person[kept], key[kept]
            held = np.bincount(person)
        support = add_up(key, weights.take(held - 1).take(person), distinct.height)
    return distinct.with_columns(pl.Series(weight_column(), support)).filter(support > 0)


def _held_keys(partition: Partition, keys: OpenKeys) -> tuple[pl.DataFrame, Ints | None, Ints]:
    """The distinct keys, and each distinct pair of a person and a position among them. Rows need no person."""
    people = partition.people(keys.rows)
    distinct, key = keys.held_by(people)
    if people.are_rows:
        return distinct, None, key
    pairs = Pairs.of(people.of_rows(), key, distinct.height)
    return distinct, pairs.person_of_pairs().astype(pairs.cell.dtype), pairs.cell


def _within_cap(person: Ints, key_hash: np.ndarray, held: Ints, cap: int) -> np.ndarray:
    """Keep each person's keys that hash below their first one past the cap, so that ties need no order."""
    over = np.flatnonzero(held[person] > cap)
    over = over[np.lexsort((key_hash[over], person[over]))]
    counts = held[held > cap]
    first_past_cap = key_hash[over[np.cumsum(counts) - counts + cap]]
    kept = np.ones(len(person), np.bool_)
    kept[over] = key_hash[over] < np.repeat(first_past_cap, counts)
    return kept
