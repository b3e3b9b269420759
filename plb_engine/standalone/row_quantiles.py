"""Quantiles of a column, drawn as a query's are."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.exact import probability
from plb_engine.accounting.spend import Spend
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.errors import InputError
from plb_engine.execution.cells import Level
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.quantile_grid import QuantileGrid
from plb_engine.mechanisms.quantiles import Quantile, count_rounds, release_quantiles
from plb_engine.standalone.row_mechanisms import RowsConfig
from plb_engine.standalone.rows import ALL_ROWS, checked_name, declared
from plb_engine.standalone.values import checked_bounds

_MOST_QUANTILES = 1000


@dataclass(frozen=True)
class QuantileConfig(RowsConfig):
    """Each value is clamped to the bounds, and missing ones are left out. A person weighs `group_size` rows at most."""

    column: str
    lower: float
    upper: float
    quantiles: tuple[float, ...] = (0.5,)

    def __post_init__(self) -> None:
        super().__post_init__()
        lower, upper = checked_bounds(self.lower, self.upper)
        is_list = isinstance(self.quantiles, Iterable) and not isinstance(self.quantiles, str)
        given = self.quantiles if is_list else [self.quantiles]
        shares = tuple(float(probability(each, "quantiles", allow_zero=False)) for each in given)
        if not 0 < len(shares) <= _MOST_QUANTILES:
            raise InputError(f"quantiles must list 1 to {_MOST_QUANTILES:,} shares.", code="bad-quantiles")
        self._normalise(column=checked_name(self.column, "column"), lower=lower, upper=upper, quantiles=shares)

    @property
    def columns(self) -> list[ColumnSpec]:
        return [declared(self.column, {"type": "float"})]

    def error(self, spend: Spend, group_size: int) -> float:
        return 1 / float(spend.share(Fraction(1, count_rounds(self._wanted))).choice_epsilon)

    def release(self, context: Context, group_size: int) -> dict[float, float]:
        grid, value = QuantileGrid.over(self.lower, self.upper, is_whole=False), column(self.column)
        position = grid.position(value.clip(self.lower, self.upper))
        tally = Tally(replace(ALL_ROWS, max_rows=group_size), (position,), value.is_not_null(), points=grid.points)
        noisy = release_quantiles(context, tally, [Level(1)], grid, self._wanted, context.remaining)
        return dict(zip(self.quantiles, np.clip(noisy.values[:, 0], self.lower, self.upper).tolist(), strict=True))

    @property
    def _wanted(self) -> list[Quantile]:
        return [Quantile(probability(share, "quantiles"), interpolates=True) for share in self.quantiles]
