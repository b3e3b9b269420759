"""Measure what does not add up in each grouping set by itself, where the cross of all the keys is not built."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Flags, Floats
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.influences import Influence, LevelCells
from plb_engine.queries.measurement import AggregateId, Measured, Measurement, Setting
from plb_sql.query import Aggregate


def run_apart(measurement: Measurement, setting: Setting, spend: Spend) -> Measured:
    own = spend.share(Fraction(1, len(setting.layout.sets)))
    return _MeasuredApart([measurement.run(replace(setting, layout=each), own) for each in setting.layout.apart])


class _MeasuredApart(Measured):
    def __init__(self, sets: Sequence[Measured]) -> None:
        self._sets, self.notes = sets, sets[0].notes
        self.clipping = max((each.clipping for each in sets), key=lambda each: (each.loss.estimate, each.bound))

    def occupied(self, level: int) -> Flags | bool:
        return self._sets[level].occupied(0)

    def estimates(self) -> dict[AggregateId, Estimate]:
        sets = [each.estimates() for each in self._sets]
        return {name: self._stacked(name, [each[name] for each in sets]) for name in sets[0]}

    def influence(self, aggregate: Aggregate, place: LevelCells) -> Influence:
        return self._sets[place.number].influence(aggregate, place._replace(number=0, span=slice(None)))

    def _stacked(self, name: AggregateId, sets: Sequence[Estimate]) -> Estimate:
        """The sets' noise becomes one source, and what bounding may have lost another."""

        def loading(estimate: Estimate, is_loss: bool) -> Floats:
            own = (each for source, each in estimate.loadings.items() if isinstance(source, Measured) == is_loss)
            return np.sqrt(sum(map(np.square, own), np.zeros(len(estimate.value))))

        loadings: dict[Hashable, Floats] = {
            source: np.concatenate([loading(each, source is self) for each in sets]) for source in (name, self)
        }
        value, low, high = (
            np.concatenate(ends) for ends in zip(*((e.value, e.low, e.high) for e in sets), strict=True)
        )
        raw = [each.unadjusted for each in sets if each.unadjusted]
        return Estimate(value, low, high, loadings, self._stacked(name, raw) if raw else None)
