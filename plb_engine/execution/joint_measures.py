"""Totals in many tables, where each person is scaled by one factor in all of them, so that the tables can agree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.cells import new_token
from plb_engine.execution.gathering import Surplus, in_layers
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats, Ints, add_up, constant_of
from plb_engine.execution.measures import Group, Measure, capped_losses, length_histogram, part_totals, scaled_totals
from plb_engine.execution.partition import Partition
from plb_engine.execution.vectors import Pairs, lengths, scale_factors

_CLASS_EDGES = LENGTH_EDGES[::3]
_KEPT_GROUPS = 4
"""How many groups keep their rows' values from one table to the next."""
MAX_ENTRIES = 1 << 20
_ROUNDING = 1 + 2.0**-30
"""More than the relative error of a float sum of MAX_ENTRIES terms, each of which has been rounded a few times."""


@dataclass(frozen=True, eq=False)
class JointEntry:
    """One group of totals in one table: a measure with one level and one group."""

    measure: Measure
    amplitude: float
    """Up to 1. It multiplies the totals, so that the same noise counts for less in some tables than in others."""


@dataclass(frozen=True, eq=False)
class JointMeasure:
    """Bundles of entries over the same rows. A person has one vector for each bundle: its entries, end to end."""

    bundles: tuple[tuple[JointEntry, ...], ...]
    token: int = field(default_factory=new_token, init=False)


def count_joint_lengths(partition: Partition, joint: JointMeasure, norm: Norm) -> Ints:
    """For each bundle, how many people have a length in each bin of LENGTH_EDGES."""
    return np.array([length_histogram(length) for length, _ in _lengths(partition, joint, norm)])


def total_directions(partition: Partition, joint: JointMeasure) -> Ints:
    """How people's L2 lengths in the first bundle's entries compare, as [class of their whole length, entry].

    Claim: one person moves it by at most ONE in L2. Why: they add to one class, a vector that is scaled to just under
    that length and truncated.
    """
    bundle = joint.bundles[0]
    own = np.zeros((len(bundle), len(partition.people(bundle[0].measure.rows).row_counts)), np.float32)
    for _, place, pairs, people, parts in _vectors(partition, joint, [0]):
        own[place, people] = lengths(parts, pairs.person_edges, Norm.L2)
    whole = np.sqrt(sum(row.astype(np.float64) ** 2 for row in own)) * _ROUNDING
    classes, factors = np.searchsorted(_CLASS_EDGES, whole), ONE / np.maximum(whole, 1)
    return np.array([add_up(classes, (row * factors).astype(np.int64), len(_CLASS_EDGES) + 1) for row in own]).T


def total_joint(
    partition: Partition, joint: JointMeasure, norm: Norm, limits: Sequence[int], *, together: bool
) -> tuple[Ints, ...]:
    """Each bundle's totals, by entry, part and cell; and last what scaling took away, as [bundle, cap].

    Claim: one person moves a bundle's totals by no more than its limit, and its loss at the cap LENGTH_EDGES[i] by no
    more than that cap. Why: as for `total_bounded`. The length is that of the very integers which are then scaled,
    amplitudes included, and is rounded up.
    """
    found = _lengths(partition, joint, norm)
    factors = [scale_factors(length, limit) for (length, _), limit in zip(found, limits, strict=True)]
    factors = [np.min(factors, axis=0)] * len(factors) if together else factors
    cells: list[list[list[Ints]]] = [[[] for _ in bundle] for bundle in joint.bundles]
    for at, place, pairs, people, parts in _vectors(partition, joint, range(len(joint.bundles))):
        size, own = joint.bundles[at][place].measure.size, factors[at].take(people)
        cells[at][place] = list(scaled_totals(pairs.cell, pairs.person_edges, parts, own, size))
    totals = [np.concatenate([part for entry in bundle for part in entry]) for bundle in cells]
    masses = (np.minimum(mass, LENGTH_EDGES[-1] * 2.0**8).astype(np.int64) for _, mass in found)
    return *totals, np.array(list(map(capped_losses, masses, factors)))


def total_joint_surpluses(partition: Partition, joint: JointMeasure, norm: Norm, asked: Mapping[int, Surplus]) -> Ints:
    """`in_layers` for each entry of these bundles, end to end."""
    surpluses = {at: own.of(_lengths(partition, joint, norm)[at][0]) for at, own in asked.items()}
    layers = {}
    for at, place, pairs, people, parts in _vectors(partition, joint, asked):
        mass, size = lengths(parts, pairs.person_edges, Norm.L1), joint.bundles[at][place].measure.size
        layers[at, place] = in_layers(surpluses[at].take(people), mass, parts, pairs.cell, pairs.person_edges, size)
    return np.hstack([layers[at, place] for at in asked for place in range(len(joint.bundles[at]))])


def _lengths(partition: Partition, joint: JointMeasure, norm: Norm) -> list[tuple[Floats, Floats]]:
    """For each bundle and each person's number, the length in this norm and in L1. Floats cannot overflow."""
    count = len(partition.people(joint.bundles[0][0].measure.rows).row_counts)

    def of_bundles() -> list[tuple[Floats, Floats]]:
        squares, mass = np.zeros((2, len(joint.bundles), count))
        for at, _, pairs, people, parts in _vectors(partition, joint, range(len(joint.bundles))):
            mass[at][people] += lengths(parts, pairs.person_edges, Norm.L1)
            if norm is Norm.L2:
                squares[at][people] += lengths(parts, pairs.person_edges, norm).astype(np.float64) ** 2
        return list(zip((np.sqrt(squares) if norm is Norm.L2 else mass) * _ROUNDING, mass, strict=True))

    return partition.remember("joint lengths", (joint.token, norm), of_bundles)


def _vectors(
    partition: Partition, joint: JointMeasure, bundles: Iterable[int]
) -> Iterator[tuple[int, int, Pairs, Ints, list[Ints]]]:
    """Each entry's bundle and place there, its pairs, the numbers of their people, and each part of each pair.

    They come a table at a time, to bound memory and to sort its rows once.
    """
    tables = defaultdict(list)
    for at in bundles:
        for place, entry in enumerate(joint.bundles[at]):
            level = entry.measure.levels[0]
            tables[entry.measure.cells.token, level.size, id(level.of_base)].append((at, place, entry))
    of_rows: dict[Group, list[Ints]] = {}
    for entries in tables.values():
        table = entries[0][2].measure
        people = partition.people(table.rows)
        person, cell = people.of_rows(), table.cells.locate(people)
        if table.levels[0].of_base is not None:
            cell[cell >= 0] = table.levels[0].project(cell[cell >= 0])
        pairs = Pairs.of(person, cell, table.size)
        numbers = person.take(pairs.rows.take(pairs.row_edges.take(pairs.person_edges[:-1])))
        for at, place, entry in entries:
            (group,) = entry.measure.groups
            parts = of_rows.get(group) or part_totals(partition, entry.measure, np.asarray)[0]
            if len(of_rows) < _KEPT_GROUPS:
                of_rows[group] = parts
            yield at, place, pairs, numbers, [_amplified(pairs, part, entry.amplitude) for part in parts]


def _amplified(pairs: Pairs, of_rows: Ints, amplitude: float) -> Ints:
    """Each pair's total. A part that no row has is left empty."""
    if constant_of(of_rows) == 0:
        return np.zeros(0, np.int64)
    totals: Ints = np.rint(pairs.totals(of_rows) * amplitude).astype(np.int64)
    return totals
