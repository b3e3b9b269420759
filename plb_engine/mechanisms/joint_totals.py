"""Noisy totals in many tables, for people with any number of rows. One bound serves all the tables of a total."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.joint_measures import JointEntry, JointMeasure
from plb_engine.execution.measures import Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import learn_lengths
from plb_engine.mechanisms.totals import NoisyGroup, release_planned
from plb_engine.tuning import shares
from plb_engine.tuning.bound_choice import BoundPlan

_AMPLITUDE_STEP, _LEAST_AMPLITUDE = 2.0**-26, 2.0**-14
_MOST_BALANCED, _CLEAR = 64, 5
"""The most tables for which people's lengths are compared, and the deviations from which a class of them is seen."""


@dataclass(frozen=True, eq=False)
class Bundle:
    """One group of totals in each of some tables, with each one's part of the budget."""

    measures: Sequence[Measure]
    spends: Sequence[Spend]
    cells: int
    dilution: float
    """As for a BoundPlan. Both are of the usual table, once it is fitted."""

    @property
    def spend(self) -> Spend:
        return Spend(self.spends[0].family, sum((each.amount for each in self.spends), Fraction(0)))

    def balanced(self, context: Context) -> "Bundle":
        """With its budget for each table divided by the square of heavy people's length there, to the same total.

        Otherwise the tables in which people keep to few cells would set the noise of those in which they roam.
        """
        whole, rows = self.spend, self.measures[0].rows
        if whole.family.norm is Norm.L1 or rows.max_rows == 1 or not 1 < len(self.measures) <= _MOST_BALANCED:
            return self
        even = JointMeasure((tuple(JointEntry(measure, 1.0) for measure in self.measures),))
        classes, deviation = context.joint_directions(even).add_noise(whole.share(shares.BALANCE))
        clear = np.flatnonzero(classes.mean(axis=1) > _CLEAR * deviation)
        lengths = np.ones(len(self.measures))
        if clear.size:
            noisy = classes[clear[-1] : clear[-1] + 2].sum(axis=0)
            spread = noisy.var()  # As much of it as noise explains is taken off.
            lengths = noisy.mean() + (noisy - noisy.mean()) * max(spread - 2 * deviation**2, 0) / (spread or 1)
            lengths = np.maximum(lengths, deviation)
        parts = [each.amount * Fraction(length**-2) for each, length in zip(self.spends, lengths, strict=True)]
        scale = (1 - shares.BALANCE) / sum(parts)
        return replace(self, spends=[whole.share(part * scale) for part in parts])

    def entries(self) -> tuple[JointEntry, ...]:
        """The amplitudes make a lone row's length just under one, as it is in a table by itself."""
        whole = self.spend
        norm: Norm = whole.family.norm
        amplitudes = np.array([float(each.amount / whole.amount) for each in self.spends]) ** (1 / norm)
        amplitudes = np.maximum(amplitudes, _LEAST_AMPLITUDE)
        amplitudes *= (1 - 2.0**-20) / np.linalg.norm(amplitudes, norm)
        amplitudes = np.floor(amplitudes / _AMPLITUDE_STEP) * _AMPLITUDE_STEP
        return tuple(map(JointEntry, self.measures, amplitudes.tolist()))


def release_jointly(context: Context, bundles: Sequence[Bundle], *, together: bool) -> list[list[NoisyGroup]]:
    """For each bundle, each table's totals."""
    bundles = [bundle.balanced(context) for bundle in bundles]
    joint = JointMeasure(tuple(bundle.entries() for bundle in bundles))
    groups = [bundle.measures[0].groups[0] for bundle in bundles]
    # The bound is found once, so that it needs a smaller share of the budget the more tables there are.
    parts = [max(Fraction(1 / math.sqrt(len(bundle.measures))), shares.LEAST_FOR_JOINT_BOUND) for bundle in bundles]
    offered = [bundle.spend.share(part) for bundle, part in zip(bundles, parts, strict=True)]
    learnt = learn_lengths(context.joint_histograms(joint), offered, [group.counts_rows for group in groups])
    spends = [
        replace(left, amount=bundle.spend.amount - own.amount + left.amount)
        for bundle, own, (_, left) in zip(bundles, offered, learnt, strict=True)
    ]
    plans = [
        BoundPlan.of(lengths, each.cells, spend, own, is_alone=not together, dilution=each.dilution)
        for each, own, (lengths, _), spend in zip(bundles, groups, learnt, spends, strict=True)
    ]
    noisy = release_planned(
        partial(context.joint_totals, joint),
        partial(context.joint_surpluses, joint),
        [(lengths, spend) for (lengths, _), spend in zip(learnt, spends, strict=True)],
        plans,
        [[measure.size for measure in bundle.measures] for bundle in bundles],
        together=together,
    )
    return list(map(_by_table, noisy, joint.bundles))


def _by_table(noisy: NoisyGroup, entries: Sequence[JointEntry]) -> list[NoisyGroup]:
    shapes = [(entry.measure.groups[0].width, entry.measure.size) for entry in entries]
    pieces = np.split(noisy.values[0], np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    looser = _by_table(noisy.loose, entries) if noisy.loose else [None] * len(entries)
    return [
        replace(
            noisy, values=piece.reshape(shape) / own.amplitude, deviation=noisy.deviation / own.amplitude, loose=loose
        )
        for piece, shape, own, loose in zip(pieces, shapes, entries, looser, strict=True)
    ]
