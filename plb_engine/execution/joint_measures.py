"""Totals in many tables, where each person is scaled by one factor in all of them, so that the tables can agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.cells import new_token
from plb_engine.execution.gathering import Surplus, in_layers
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats, Ints, add_up, run_numbers
from plb_engine.execution.measures import Measure, capped_losses, length_histogram, part_totals
from plb_engine.execution.partition import Partition
from plb_engine.execution.vectors import Pairs, lengths, scale, scale_factors

_CLASS_EDGES = LENGTH_EDGES[::3]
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
    for row, (pairs, people, parts) in zip(own, _vectors(partition, bundle), strict=True):
        row[people] = lengths(parts, pairs.person_edges, Norm.L2)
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
    totals = []
    for bundle, own in zip(joint.bundles, factors, strict=True):
        cells = []
        for entry, (pairs, people, parts) in zip(bundle, _vectors(partition, bundle), strict=True):
            of_pairs = own.take(people).take(run_numbers(pairs.person_edges))
            cells += [add_up(pairs.cell, scale(part, of_pairs), entry.measure.size) for part in parts]
        totals.append(np.concatenate(cells))
    masses = (np.minimum(mass, LENGTH_EDGES[-1] * 2.0**8).astype(np.int64) for _, mass in found)
    return *totals, np.array(list(map(capped_losses, masses, factors)))


def total_joint_surpluses(partition: Partition, joint: JointMeasure, norm: Norm, asked: Mapping[int, Surplus]) -> Ints:
    """`in_layers` for each entry of these bundles, end to end."""
    layers = []
    for at, own in asked.items():
        surplus, bundle = own.of(_lengths(partition, joint, norm)[at][0]), joint.bundles[at]
        for entry, (pairs, people, parts) in zip(bundle, _vectors(partition, bundle), strict=True):
            mass, size = lengths(parts, pairs.person_edges, Norm.L1), entry.measure.size
            layers.append(in_layers(surplus.take(people), mass, parts, pairs.cell, pairs.person_edges, size))
    return np.hstack(layers)


def _lengths(partition: Partition, joint: JointMeasure, norm: Norm) -> list[tuple[Floats, Floats]]:
    """For each bundle and each person's number, the length in this norm and in L1. Floats cannot overflow."""
    count = len(partition.people(joint.bundles[0][0].measure.rows).row_counts)

    def of_bundle(bundle: Sequence[JointEntry]) -> tuple[Floats, Floats]:
        squares, mass = np.zeros(count), np.zeros(count)
        for pairs, people, parts in _vectors(partition, bundle):
            mass[people] += lengths(parts, pairs.person_edges, Norm.L1)
            if norm is Norm.L2:
                squares[people] += lengths(parts, pairs.person_edges, norm).astype(np.float64) ** 2
        return (np.sqrt(squares) if norm is Norm.L2 else mass) * _ROUNDING, mass

    return partition.remember("joint lengths", (joint.token, norm), lambda: list(map(of_bundle, joint.bundles)))


def _vectors(partition: Partition, bundle: Sequence[JointEntry]) -> Iterator[tuple[Pairs, Ints, list[Ints]]]:
    """One entry at a time, to bound memory: its pairs, the numbers of their people, and each part of each pair."""
    for entry in bundle:
        measure, people = entry.measure, partition.people(entry.measure.rows)
        person, cell = people.of_rows(), measure.cells.locate(people)
        if measure.levels[0].of_base is not None:
            cell[cell >= 0] = measure.levels[0].project(cell[cell >= 0])
        pairs = Pairs.of(person, cell, measure.size)
        (parts,) = part_totals(partition, measure, pairs.totals)
        numbers = person.take(pairs.rows.take(pairs.row_edges.take(pairs.person_edges[:-1])))
        yield pairs, numbers, [np.rint(part * entry.amplitude).astype(np.int64) for part in parts]
