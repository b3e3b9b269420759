"""Initialise columns: find each one's cells, and measure its histogram."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import OpenKeys
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.key_selection import select_keys
from plb_engine.mechanisms.value_bounds import find_bounds
from plb_engine.synthesis.binning import Column, binned
from plb_engine.synthesis.cells import Cells, Labels, Ranges, as_number, as_numbers, has_ranges
from plb_engine.synthesis.denoising import plausible_histogram, with_surveys
from plb_engine.synthesis.estimation import NoisyMarginal, estimate_total
from plb_engine.synthesis.grids import finer_grid, first_grid
from plb_engine.synthesis.synthesizers.marginals import Marginals
from plb_engine.tuning import shares
from plb_sql.facts import OOD, Facts, Kind
from plb_sql.query import Rows

_SURVEYS = 3
_CROWDED = 0.25
"""A cell with this share of the rows is surveyed again once it is split."""
_CELLS, _MOST_CELLS = (8, 128), 1024
_ROWS_A_DEVIATION, _AMPLE_ROWS_A_DEVIATION = 5, 100
_MOST_DECIMALS = 4
_UNROUNDED = 0.01
"""A column counts as rounded if no more than this share of its values have further decimals."""
_EXTREMES: dict[Kind, Sequence[object]] = {
    Kind.INT: (-(2**63), 2**63 - 1),
    Kind.DATE: (date.min, date.max),
    Kind.TIMESTAMP: (datetime.min, datetime.max),
}


def choose_keys(context: Context, rows: Rows, field: str, spend: Spend) -> Labels:
    """Claim: this costs `spend`, as `select_keys` does."""
    found = select_keys(context, OpenKeys(rows, (pl.col(field),)), spend).keys
    return Labels(Facts(Kind.TEXT), [key for key in found.to_series() if key not in (None, OOD)])


def choose_bounds(context: Context, rows: Rows, field: str, kind: Kind, spend: Spend) -> Ranges | None:
    """One cell that spans most values, or None if noise hides them. Claim: like `find_bounds`, it costs `spend`."""
    found = find_bounds(context, rows, as_number(pl.col(field), kind).cast(pl.Float64), spend)
    if found.is_fallback:
        return None
    # These bounds suit a sum. A histogram loses nothing by looking further, and keeps more of a long tail.
    low, high = (0.0 - 2 * found.below.edge, 2 * found.above.edge)
    if kind is Kind.FLOAT:
        return Ranges(Facts(kind), [low], high)
    least, most = as_numbers(_EXTREMES[kind], Facts(kind))
    return Ranges(Facts(kind), [max(math.floor(low), least)], min(math.ceil(high), most))


def declared_cells(facts: Facts) -> Cells:
    """A closed set of labels, or one cell between the bounds: 0 and 1 if there are none."""
    if not has_ranges(facts):
        return Labels(facts)
    low, high = as_numbers(facts.bounds or (0, 1), facts)
    return Ranges(facts, [low], high)


@dataclass(frozen=True, eq=False)
class Histograms:
    """Measures the histograms of some rows, all columns in one pass."""

    context: Context
    rows: Rows
    bound: int
    derived: Mapping[str, pl.Expr] = dataclasses.field(default_factory=dict)
    """Fields that the rows do not hold as they are."""
    lightness: float = 1.0
    """About how many rows there are for each row of weight."""

    def of(self, derived: Mapping[str, pl.Expr]) -> "Histograms":
        return replace(self, derived=derived)

    def total(self, spend: Spend) -> NoisyMarginal:
        coded = CodedRows(self.rows, self.bound, [pl.lit(0)], [1])
        return Marginals(self.context, coded).measure([(0,)], [spend])[0]

    def refined(
        self, domains: Mapping[str, Cells], spend: Spend, total: float
    ) -> tuple[dict[str, Cells], dict[str, NoisyMarginal]]:
        """Each field's final cells and their noisy histogram. Ranges are surveyed first, and split where rows crowd.

        Claim: each field costs `spend`. Why: its last histogram gets what the other steps left.
        """
        deviation = spend.noise(self.bound).deviation / ROW
        wanted = int(np.clip(total / deviation / _ROWS_A_DEVIATION, *_CELLS))
        wanted = int(np.clip(total / deviation / _AMPLE_ROWS_A_DEVIATION, wanted, _MOST_CELLS))
        cells, left = dict(domains), dict.fromkeys(domains, Fraction(1))
        for field, domain in domains.items():
            if isinstance(domain, Ranges):
                starts = sorted({*domain.starts, *first_grid(domain.starts[0], domain.high, wanted)})
                cells[field] = Ranges(domain.facts, starts, domain.high)
        pending = {
            field: each for field, each in cells.items() if isinstance(each, Ranges) and each.starts != each.lasts
        }
        surveyed: dict[str, list[tuple[Ranges, NoisyMarginal]]] = {field: [] for field in domains}
        for _ in range(_SURVEYS):
            surveys = self._measure(pending, dict.fromkeys(pending, spend.share(shares.SURVEY)))
            for field, survey in surveys.items():
                left[field] -= shares.SURVEY
                grid = pending.pop(field)
                surveyed[field].append((grid, survey))
                counts = plausible_histogram(grid, survey, spend.family, total)[:-1]
                crowding = np.maximum(counts - survey.deviations[:-1], 0) / max(counts.sum(), 1)
                cells[field] = finer = Ranges(
                    grid.facts, finer_grid(grid.starts, grid.lasts, crowding, wanted), grid.high
                )
                if finer.starts != finer.lasts and np.any(crowding[np.not_equal(grid.starts, grid.lasts)] > _CROWDED):
                    pending[field] = finer
        floats = {
            name: each for name, each in cells.items() if isinstance(each, Ranges) and each.facts.kind is Kind.FLOAT
        }
        for field, decimals in self._decimals(list(floats), spend.share(shares.DECIMALS)).items():
            left[field] -= shares.DECIMALS
            cells[field] = replace(floats[field], decimals=decimals)
        last = self._measure(cells, {field: spend.share(share) for field, share in left.items()})
        return cells, {field: with_surveys(cells[field], last[field], surveyed[field]) for field in cells}

    def columns(self, domains: Mapping[str, Cells], spend: Spend, total: float, deviation: float) -> dict[str, Column]:
        """Refined, and binned for marginals with this deviation. Claim: each field costs `spend`."""
        if not domains:
            return {}
        cells, noisy = self.refined(domains, spend, total)
        total = estimate_total(list(noisy.values()))[0]
        rows_in = {field: plausible_histogram(cells[field], noisy[field], spend.family, total) for field in domains}
        return {field: binned(domain, cells[field], rows_in[field], deviation) for field, domain in domains.items()}

    def _value(self, field: str) -> pl.Expr:
        return self.derived.get(field, pl.col(field))

    def _decimals(self, fields: Sequence[str], spend: Spend) -> dict[str, int | None]:
        """The decimal places of each float, as in prices and whole numbers. Claim: each field costs `spend`."""
        codes = [_decimal_places(self._value(field)) for field in fields]
        coded = CodedRows(self.rows, self.bound, codes, [_MOST_DECIMALS + 3] * len(fields))
        cliques = [(position,) for position in range(len(fields))]
        measured = Marginals(self.context, coded).measure(cliques, [spend] * len(fields))
        return {field: _enough_decimals(each) for field, each in zip(fields, measured, strict=True)}

    def _measure(self, cells: Mapping[str, Cells], spends: Mapping[str, Spend]) -> dict[str, NoisyMarginal]:
        codes = [each.locate(self._value(field)) for field, each in cells.items()]
        coded = CodedRows(self.rows, self.bound, codes, [each.size for each in cells.values()])
        cliques = [(position,) for position in range(len(cells))]
        measured = Marginals(self.context, coded).measure(cliques, [spends[field] for field in cells])
        return dict(zip(cells, measured, strict=True))


def _decimal_places(value: pl.Expr) -> pl.Expr:
    """Up to one past _MOST_DECIMALS. Zero and NULL tell nothing, and come after that."""
    has_more = [
        (value * 10**places - (value * 10**places).round()).abs() > value.abs() * 10**places * 1e-12
        for places in range(_MOST_DECIMALS + 1)
    ]
    return pl.when(value != 0).then(pl.sum_horizontal(has_more)).otherwise(_MOST_DECIMALS + 2)


def _enough_decimals(noisy: NoisyMarginal) -> int | None:
    """None unless the counts stand well clear of noise: rounding too far would change the values."""
    counts, deviation = noisy.counts[:-1], noisy.deviations[0]
    if counts.max() < 20 * deviation:
        return None
    places = int(np.flatnonzero(counts >= max(3 * deviation, _UNROUNDED * counts.max()))[-1])
    return places if places <= _MOST_DECIMALS else None
