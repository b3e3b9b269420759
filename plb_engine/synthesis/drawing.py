"""Draw one table's rows, given their parents', so that they break no constraint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plb_engine.dataset.expressions import field_name
from plb_engine.execution.grid import Flags, Floats
from plb_engine.synthesis.estimation import GraphicalModel
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.offsets import Offset
from plb_engine.synthesis.sampling import sample

_ATTEMPTS, _TRIES_WITHIN_BINS, _TRIES_FOR_PERIOD, _TRIES_IN_PLACE = 48, 4, 8, 12


class DrawnRows(NamedTuple):
    codes: np.ndarray
    """As [variable, row]."""
    frame: pl.DataFrame
    owners: np.ndarray
    """Each row's position among what it was drawn for."""
    is_later: Flags
    """Whether it came from a chain."""

    def at(self, rows: np.ndarray) -> "DrawnRows":
        return DrawnRows(self.codes[:, rows], taken(self.frame, rows), self.owners[rows], self.is_later[rows])


def taken(frame: pl.DataFrame, rows: np.ndarray | slice) -> pl.DataFrame:
    """A frame may have no column, and then has no row either."""
    return frame[rows] if frame.width else frame


@dataclass(frozen=True, eq=False)
class Drawing:
    """What is known of some rows before their values are drawn."""

    model: TableModel
    graph: GraphicalModel
    offsets: Mapping[str, Offset]
    given: Mapping[int, np.ndarray]
    known: pl.DataFrame
    """The fields of other tables that anchors and constraints name."""
    patterns: pl.DataFrame | None = None
    """For each row, a valid one under the same parent row."""
    places: Floats | None = None
    """As [2, row]: the numbers of the ordering column in the row before, and in this."""

    def rows(self, count: int, rng: np.random.Generator) -> DrawnRows:
        return self.valid_rows(sample(self.graph, count, rng, self.given), rng)

    def valid_rows(self, codes: np.ndarray, rng: np.random.Generator) -> DrawnRows:
        """A broken row gets new values within its bins, which keeps the fitted marginals; then new bins; and in the
        end its pattern's values, or ones found before the charge. If its parent allows none of these, it is left out.
        """
        constraints, pending = self.model.constraints, np.arange(codes.shape[1])
        if not constraints.rules:
            return DrawnRows(codes, self._values(codes, slice(None), rng), pending, np.zeros(len(pending), bool))
        frames, places = [], []
        for attempt in range(1, _ATTEMPTS + 1):
            frame = self._values(codes, pending, rng, keeps_places=attempt <= _TRIES_IN_PLACE)
            frame = constraints.mended(frame.hstack(taken(self.known, pending)))
            if attempt == _ATTEMPTS:
                valid = constraints.witnesses[rng.integers(constraints.witnesses.height, size=len(pending))]
                valid = valid.drop(self.known.columns, strict=False)
                frame = frame.with_columns(valid if self.patterns is None else self.patterns[pending])
            broken = constraints.broken(frame)
            frames.append(frame.filter(~broken).select(list(self.model.columns)))
            places.append(pending[~broken])
            if not len(pending := pending[broken]):
                break
            if attempt % _TRIES_WITHIN_BINS == 0:
                given = {at: each[pending] for at, each in self.given.items()}
                codes[:, pending] = sample(self.graph, len(pending), rng, given)
        kept = np.concatenate(places)
        order = np.argsort(kept)
        return DrawnRows(codes[:, kept[order]], pl.concat(frames)[order], kept[order], np.zeros(len(kept), bool))

    def _values(
        self, codes: np.ndarray, at: np.ndarray | slice, rng: np.random.Generator, *, keeps_places: bool = True
    ) -> pl.DataFrame:
        model, codes, values = self.model, codes[:, at], dict[str, pl.Series]()
        for name in sorted(model.columns, key=lambda name: name != model.order):
            column, bins = model.columns[name], codes[model.position(name)]
            if name == model.order and self.places is not None:
                before, place = self.places[:, at]
                values[name] = column.ranges.values(
                    place if keeps_places else before + (place - before) * rng.random(len(bins))
                )
            elif name in self.offsets:
                own = (each.alias(field_name(model.table.name, other)) for other, each in values.items())
                anchors = pl.DataFrame([*own, *taken(self.known, at)])
                values[name] = self.offsets[name].draw(bins, anchors, column, rng)
            else:
                values[name] = column.draw(bins, rng)
        frame = pl.DataFrame({name: values[name] for name in model.columns})
        return frame if self.patterns is None else _like(taken(self.patterns, at), frame, model, codes, rng)


def _like(
    patterns: pl.DataFrame, frame: pl.DataFrame, model: TableModel, codes: np.ndarray, rng: np.random.Generator
) -> pl.DataFrame:
    """With each pattern's steady columns and period. A row in another period is drawn again, or takes its date."""
    frame = frame.with_columns(patterns[name] for name in model.steady)
    if model.period is None:
        return frame
    dates = {name: at for at, name in enumerate(model.columns) if name in model.period.columns}
    wanted = patterns.select(model.period.expr).to_series()
    for tries_left in reversed(range(_TRIES_FOR_PERIOD)):
        other = {
            name: model.columns[name].draw(codes[at], rng) if tries_left else patterns[name]
            for name, at in dates.items()
        }
        is_stray = frame.select(model.period.expr).to_series().ne_missing(wanted)
        frame = frame.with_columns(other[name].zip_with(is_stray, frame[name]).alias(name) for name in dates)
    return frame
