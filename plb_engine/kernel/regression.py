"""A regression's sealed totals. Each sensitivity is the one claimed in `execution/regression.py`."""

from typing import NamedTuple

import numpy as np

from plb_engine.execution.design import MAX_COLUMNS, Design
from plb_engine.execution.grid import Floats, Ints
from plb_engine.execution.regression import (
    LINK_POINTS,
    ROOT,
    VECTOR,
    Linearisation,
    count_sizes,
    total_moments,
    total_regression,
)
from plb_engine.execution.runner import Data
from plb_engine.kernel.meter import Meter, require
from plb_engine.kernel.sealed import Sealed, SealedHistograms, SealedTotals


class SealedDerivatives(NamedTuple):
    """Totals are counted in their clip, or for a matrix, in its square."""

    gradient: SealedTotals
    scatter: SealedTotals
    """The outer products of people's gradients."""
    curvature: SealedTotals
    lengths: SealedHistograms
    """People in the bins of CLIP_EDGES: by their gradient, and by the root of their curvature."""


class SealedDesign(Sealed):
    """Shapes are checked here, since one that did not fit would fail only if some row were complete."""

    __slots__ = ("_data", "_design", "_meter")

    def __init__(self, data: Data, meter: Meter, design: Design) -> None:
        known = range(len(design.variables))
        fits = known and all(at in known for product in design.columns for at, _ in product)
        require(fits and 0 < len(design.columns) <= MAX_COLUMNS, "A design's columns are out of range")
        self._data, self._meter, self._design = data, meter, design

    def sizes(self) -> SealedHistograms:
        return SealedHistograms(self._meter, self._data.total(count_sizes, self._design))

    def moments(self, centres: Floats, radii: Floats, squared: Ints, clip: float) -> SealedTotals:
        """Counted in `clip`."""
        count, norm = len(self._design.columns), self._meter.remaining.family.norm
        squared = np.unique(np.arange(count)[squared])
        require(centres.shape == radii.shape == (count,) and clip > 0, "The windows do not fit the design")
        totals = self._data.total(total_moments, self._design, centres, radii, squared, clip, norm)
        return SealedTotals(self._meter, totals, {norm: VECTOR}, VECTOR)

    def derivatives(self, at: Linearisation, *, curvature: bool, scatter: bool = False) -> SealedDerivatives:
        count, norm = len(self._design.columns) - 2, self._meter.remaining.family.norm
        shapes = {at.centres.shape, at.spreads.shape, at.coefficients.shape, at.whitener.shape[1:]}
        fits = shapes == {(count,)} and all(table.shape == LINK_POINTS.shape for table in at.link or ())
        require(fits and 0 < len(at.whitener) <= count, "The model does not fit the design")
        require(at.gradient_clip > 0 and at.curvature_clip > 0, "A clip must be above zero")
        gradient, scatters, curvatures, lengths = self._data.total(
            total_regression, self._design, at, norm, curvature=curvature, scatter=scatter
        )
        return SealedDerivatives(
            SealedTotals(self._meter, gradient, {norm: VECTOR}, VECTOR),
            SealedTotals(self._meter, scatters, {norm: ROOT**2}, ROOT**2),
            SealedTotals(self._meter, curvatures, {norm: ROOT**2}, ROOT**2),
            SealedHistograms(self._meter, lengths),
        )
