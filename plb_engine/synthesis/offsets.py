"""Dates that are modelled by their distance from another date. This sees noisy values only."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.cells import as_number

_TRIES = 8
_SELDOM = 1e-3
"""The weight of a value that the histogram shows no row at, where the likeliest try has 1."""


@dataclass(frozen=True, eq=False)
class Offset:
    anchor: str | None
    """A field. With none, the offset is the value itself, under a histogram of its own."""
    column: Column

    def draw(self, bins: np.ndarray, known: pl.DataFrame, own: Column, rng: np.random.Generator) -> pl.Series:
        """Values of the column `own`, from the offset's bins and the anchors in `known`."""
        if self.anchor is None:
            return self.column.draw(bins, rng)
        facts = own.ranges.facts
        anchors = known.select(as_number(pl.col(self.anchor).cast(facts.dtype), facts.kind).cast(pl.Float64))
        bases, bins = anchors.to_series().to_numpy(), bins.copy()
        # An offset is also NULL where only its anchor is.
        is_blank = (bins == self.column.bins[-1]) & (self.column.null_share > 0)
        is_null = is_blank & (rng.random(len(bins)) * self.column.null_share < own.null_share)
        bins[is_blank] = self.column.any_bins(int(is_blank.sum()), rng)
        numbers = landing(bases, tried_steps(self.column, bins, rng), own, float(own.ranges.high), rng)
        is_adrift = np.isnan(numbers)
        numbers[is_adrift] = own.numbers(own.any_bins(int(is_adrift.sum()), rng), rng)
        return own.ranges.values(np.where(is_null, np.nan, numbers))


def offset_value(value: pl.Expr, anchor: str, own: Column) -> pl.Expr:
    """For dates and timestamps, whose differences cannot wrap."""
    facts = own.ranges.facts
    return own.ranges.number(value).cast(pl.Int64) - as_number(pl.col(anchor).cast(facts.dtype), facts.kind)


def tried_steps(steps: Column, bins: np.ndarray, rng: np.random.Generator) -> Floats:
    """Several values for each row, as [try, row], from within its one bin or its several."""
    return steps.numbers(np.resize(bins, _TRIES * bins.shape[-1]), rng).reshape(_TRIES, -1)


def landing(bases: Floats, steps: Floats, own: Column, latest: Floats | float, rng: np.random.Generator) -> Floats:
    """Each base plus one of its tried steps, the likelier the more rows `own` shows there. NaN stays NaN.

    So busy days stay busy. Where every try would leave the range, the step is cut short at random.
    """
    places, earliest = bases + steps, float(own.ranges.starts[0])
    weights = own.densities[own.ranges.cell_of(places)]
    weights = (weights / np.maximum(weights.max(axis=0), 1e-300) + _SELDOM) * (places >= earliest) * (places <= latest)
    running = weights.cumsum(axis=0)
    chosen = places[(running < rng.random(len(bases)) * running[-1]).sum(axis=0), np.arange(len(bases))]
    nearest, start = chosen.clip(earliest, latest), bases.clip(earliest, latest)
    landed: Floats = np.where(running[-1] > 0, chosen, start + (nearest - start) * rng.random(len(bases)))
    return landed
