"""How strongly people support each open key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.execution.cells import NO_CELL, OpenKeys, places_among
from plb_engine.execution.grid import Ints, add_up, run_totals
from plb_engine.execution.partition import Partition
from plb_engine.execution.tallies import weight_column
from plb_engine.execution.vectors import Pairs
from plb_sql.facts import PERIOD, UNIT
from plb_sql.query import key_column

KEY_COUNT_EDGES: Ints = 1 << np.arange(14)
"""The inclusive upper edges of the bins that people's numbers of keys are counted in. The last has no end."""


class _HeldKeys(NamedTuple):
    """The person with `ids[i]` holds the `keys` at `key[edges[i]:edges[i + 1]]`. Rows need no edges: each has one."""

    keys: pl.DataFrame
    key: Ints
    ids: pl.DataFrame
    edges: Ints | None


KEY_COLUMNS = f"^{key_column(0).removesuffix('0')}.*$"


@dataclass(frozen=True, eq=False)
class Support:
    """Pieces of the result of `total_support`, each as its keys and their totals."""

    pieces: Iterable[pl.DataFrame]

    def __iter__(self) -> Iterator[tuple[pl.DataFrame, Ints]]:
        return ((piece.drop(weight_column()), piece[weight_column()].to_numpy()) for piece in self.pieces)


def total_support(partition: Partition, keys: OpenKeys, found: pl.DataFrame | None, weights: Ints) -> pl.DataFrame:
    """The keys not yet `found` that someone supports, with their total weight.

    Claim: a person supports at most k <= len(weights) keys, with weights[k - 1] each, and which keys these are depends
    on that person's rows and on `found` alone.
    """
    held = _held(partition, keys, found)
    is_new = None if found is None else _is_new(held, found)
    key = held.key if is_new is None else held.key.compress(is_new)
    if held.edges is None:
        support = np.bincount(key, minlength=held.keys.height) * weights[0]
    else:
        counts = np.diff(held.edges) if is_new is None else run_totals(is_new, held.edges)
        given = np.repeat(weights.take(counts - 1, mode="clip"), counts)
        if counts.max(initial=0) > len(weights):
            given[_past_cap(held, key, counts, len(weights))] = 0
        support = add_up(key, given, held.keys.height)
    return held.keys.with_columns(pl.Series(weight_column(), support)).filter(support > 0)


def count_key_holders(partition: Partition, keys: OpenKeys, found: pl.DataFrame | None) -> Ints:
    """How many people have a number of keys not yet `found` in each bin. Claim: a person adds 1 to at most one."""
    held = _held(partition, keys, found)
    is_new: np.ndarray = np.ones(len(held.key), np.bool_) if found is None else _is_new(held, found)
    people = np.bincount(is_new if held.edges is None else run_totals(is_new, held.edges))[1:]
    return add_up(KEY_COUNT_EDGES[:-1].searchsorted(np.arange(len(people)) + 1), people, len(KEY_COUNT_EDGES))


def _held(partition: Partition, keys: OpenKeys, found: pl.DataFrame | None) -> _HeldKeys:
    def build() -> _HeldKeys:
        people = partition.people(keys.rows)
        distinct, key = keys.held_by(people)
        if people.are_rows:
            return _HeldKeys(distinct, key, pl.DataFrame(), None)
        pairs = Pairs.of(people.of_rows(), key, distinct.height)
        ids = people.frame.select(name for name in (UNIT, PERIOD) if name in people.frame.columns)
        first_rows = pairs.rows.take(pairs.row_edges.take(pairs.person_edges[:-1]))
        return _HeldKeys(distinct, pairs.cell, ids[first_rows], pairs.person_edges)

    held = partition.remember("keys", keys.token, build)
    if found is None:
        partition.shelve("keys")
    return held


def _is_new(held: _HeldKeys, found: pl.DataFrame) -> np.ndarray:
    """For each of people's keys, whether it is still to be found."""
    is_new: np.ndarray = (places_among(held.keys, found) == NO_CELL).take(held.key)
    return is_new


def _past_cap(held: _HeldKeys, key: Ints, counts: Ints, cap: int) -> Ints:
    """The places in `key` of each person's keys from their first one past the cap, by hash. Ties go together.

    The hash is of the key under the person's id, so each person drops other keys. An id is hashed as text, since
    whether ids are held as integers depends on other people's.
    """
    people = np.flatnonzero(counts > cap)
    sizes = counts.take(people)
    ends, owner = np.cumsum(sizes), np.repeat(np.arange(len(people)), sizes)
    places: Ints = np.arange(len(owner)) + (np.cumsum(counts).take(people) - ends).take(owner)
    own = held.ids[people].cast(pl.String).hash_rows().to_numpy()
    mixed = pl.Series(own.take(owner) ^ held.keys.hash_rows().to_numpy().take(key.take(places))).hash()
    order = (owner << 32) | (mixed.to_numpy() >> 32).view(np.int64)
    return places.compress(order >= np.sort(order).take(ends - sizes + cap).take(owner))
