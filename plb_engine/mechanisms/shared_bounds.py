"""Totals of like things under one bound, so that people who are in only one of them do not pay for the others."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.joint_measures import JointEntry
from plb_engine.execution.measures import Measure
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.joint_totals import Bundle, release_jointly
from plb_engine.mechanisms.totals import NoisyGroup

_JUST_UNDER_ONE = 1 - 2.0**-20


class _SideBySide(Bundle):
    """Different groups in one table. A row is seldom in two of them, so each keeps its full length."""

    def balanced(self, context: Context) -> Bundle:
        return self

    def entries(self) -> tuple[JointEntry, ...]:
        return tuple(JointEntry(measure, _JUST_UNDER_ONE) for measure in self.measures)


def release_side_by_side(
    context: Context, measure: Measure, spends: Sequence[Spend], kinds: Sequence[Hashable], *, together: bool
) -> list[NoisyGroup]:
    """As `release_bounded`, but groups of one kind pool their spends, as cells of one table would."""
    alike = defaultdict(list)
    for at, kind in enumerate(kinds):
        alike[kind].append(at)
    alone = [replace(measure, groups=(group,)) for group in measure.groups]
    bundles = [
        _SideBySide([alone[at] for at in own], [spends[at] for at in own], measure.size * len(own), 1.0)
        for own in alike.values()
    ]
    noisy = {}
    for own, groups in zip(alike.values(), release_jointly(context, bundles, together=together), strict=True):
        sizes = np.array([max(np.abs(each.values).sum(), each.deviation) for each in groups])
        for at, each, size in zip(own, groups, sizes, strict=True):
            # The heavy people may favour a small one, so each allows for at least an equal part of the loss.
            noisy[at] = replace(each, loss=replace(each.loss, high=each.loss.high * max(sizes.mean() / size, 1)))
    return [noisy[at] for at in range(len(kinds))]
