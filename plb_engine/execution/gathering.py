"""Where the people past a bound are, beside where everyone's rows are."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import ONE, Floats, Ints, add_up
from plb_engine.execution.measures import Measure, vectors_of
from plb_engine.execution.partition import Partition
from plb_engine.execution.vectors import scale

THIN = ONE // 8
"""The first layer takes this much of a person in a cell. Those who spread over many cells lie in it wholly."""
_PEOPLE_AT_ONCE = 8192


class Surplus(NamedTuple):
    """What a person loses to a bound, less `allowed` for each unit that they keep. Lengths are in grid steps."""

    bound: int
    allowed: float
    cap: float
    """The surplus that counts as one whole person."""

    def of(self, length: Ints | Floats) -> Floats:
        kept = np.minimum(length, self.bound)
        return (length - kept * (1 + self.allowed)) / max(self.cap, 1)


def total_surpluses(partition: Partition, measure: Measure, norm: Norm, asked: Mapping[int, Surplus]) -> Ints:
    """`in_layers` for each of these groups, end to end."""
    vectors = vectors_of(partition, measure)
    layers = []
    for at, own in asked.items():
        surplus, mass = own.of(vectors.lengths(at, norm)), vectors.lengths(at, Norm.L1)
        layers.append(in_layers(surplus, mass, vectors.groups[at], vectors.cell, vectors.person_edges, measure.size))
    partition.shelve("vectors")
    return np.hstack(layers)


def in_layers(surplus: Floats, mass: Ints, parts: Sequence[Ints], cell: Ints, person_edges: Ints, size: int) -> Ints:
    """People's surpluses, divided among their cells as their rows are, as [layer, cell].

    Claim: one person moves it by at most ONE in L1. Why: a surplus is held to [-1/2, 1], even if it is NaN, and is
    divided by the person's own L1 length `mass`, lowered by 2**-48 as in `scale_factors`. A positive one is then split
    between the layers, and a negative one counts in both.
    """
    factors = np.fmin(np.fmax(surplus, -0.5), 1.0) * (ONE * (1 - 2.0**-48)) / np.maximum(mass, 1)
    layers, parts = np.zeros((2, size), np.int64), [part for part in parts if part.size]
    # A few thousand people at a time stay in the processor's cache.
    step = _PEOPLE_AT_ONCE + size
    for start in range(0, len(factors) if parts else 0, step):
        edges = person_edges[start : start + step + 1]
        pairs = slice(edges[0], edges[-1])
        sizes = reduce(np.add, (np.abs(part[pairs]) for part in parts))
        spread = scale(sizes, np.repeat(factors[start : start + step], np.diff(edges)))
        positive = np.flatnonzero(spread > 0)
        own, where = spread.take(positive), cell[pairs].take(positive)
        thin, thick = add_up(where, np.minimum(own, THIN), size), add_up(where, np.maximum(own - THIN, 0), size)
        layers += add_up(cell[pairs], spread, size) - np.array([thick, thin])
    return layers
