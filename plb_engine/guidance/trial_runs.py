"""How far a plan's answers fall from the truth, on made-up rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.execution.grid import Floats
from plb_engine.execution.runner import Data
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import noise_source
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.parts import UNIT_TOTAL, Answer
from plb_engine.runs.plan import JobPlan

_RUNS = (3, 20)
_CELLS_DRAWN, _ENOUGH_CELLS = 2_000, 500
"""Runs stop at the first for all tables together, or once each table has had the second."""
_STEADY = 1.05
_NOISELESS_EPSILON = Fraction(10**9)
_DOUBT, _LEEWAY = 3.3, 0.5
"""The logarithm of the size of n errors is seldom too low by the first over the root of n. The second raises it."""


@dataclass(frozen=True)
class Margin:
    """How close 95% of an output's values come to the truth. Infinite where made-up rows give no figure."""

    query: str
    output: str
    cells: int
    absolute: float
    relative: float
    reach: float
    """How far the median interval reaches from its value. `absolute` is this, unless the errors were clearly less."""


def exact_answers(plan: JobPlan, data: Data) -> dict[str, Answer]:
    noiseless = Cost.pure(_NOISELESS_EPSILON, threshold_delta=plan.spend.threshold_delta)
    return _answers(replace(plan, cost=noiseless, probe=None), data, 0)


def margins(plan: JobPlan, data: Data, exact: dict[str, Answer], *, is_rough: bool) -> list[Margin]:
    """Each run makes the plan's private choices, such as bounds and the noise family, for itself."""
    runs = [_answers(plan, data, seed) for seed in range(_RUNS[0])]
    cells = [answer.table.height or 1 for answer in exact.values()] or [1]
    wanted = min(_CELLS_DRAWN // (1 + is_rough) // sum(cells), _ENOUGH_CELLS // min(cells), _RUNS[1])
    if wanted > len(runs) and not _are_settled(runs, exact):
        runs += [_answers(plan, data, seed) for seed in range(len(runs), wanted)]
    return _pooled(runs, exact)


def _are_settled(runs: Sequence[dict[str, Answer]], exact: dict[str, Answer]) -> bool:
    """Whether the intervals are as wide in every run and the errors bear them out, so that more add little."""
    reaches = np.array([[each.reach for each in _pooled([run], exact)] for run in runs])
    is_steady = np.all(reaches.max(axis=0) <= _STEADY * reaches.min(axis=0))
    return bool(is_steady) and all(each.absolute == each.reach for each in _pooled(runs, exact))


def _pooled(runs: Sequence[dict[str, Answer]], exact: dict[str, Answer]) -> list[Margin]:
    return [each for name in exact for each in _margins(name, [run[name].table for run in runs], exact[name])]


def _answers(plan: JobPlan, data: Data, seed: int) -> dict[str, Answer]:
    """The noise is seeded, so that a plan reads the same each time."""
    answers = plan.run(uncharged_context(data, plan.cost, Draws(noise_source(seed=seed))), only=QueryBatch)
    return {name: answer for name, answer in answers.items() if name != UNIT_TOTAL}


def _margins(query: str, tables: Sequence[pl.DataFrame], exact: Answer) -> Iterator[Margin]:
    table = pl.concat(tables)
    columns, truths = table.get_columns(), _matching_rows(table, exact)
    for value, low, high in zip(columns, columns[1:], columns[2:], strict=False):
        if value.dtype.is_numeric() and (low.name, high.name) == (f"{value.name}_low", f"{value.name}_high"):
            noisy, lows, highs, truth = (s.cast(pl.Float64).to_numpy() for s in (value, low, high, truths[value.name]))
            # The longer side counts, as a range such as that of a count may cut the other short.
            reach = _quantile(np.maximum(highs - noisy, noisy - lows), 0.5)
            # One table cannot show sampling error.
            margin = reach if "interval" in exact.details else _within(noisy - truth, reach)
            size = _quantile(np.abs(np.where(np.isnan(truth), np.nan_to_num(noisy), truth)), 0.5)
            relative = margin and (margin / size if 0 < size < math.inf else math.inf)
            yield Margin(query, value.name, round(table.height / len(tables)), margin, relative, reach)


def _within(errors: Floats, reach: float) -> float:
    """Intervals allow for worse data than this, but vary less from run to run than a few errors do.

    Twice the root mean square holds about 95% of either kind of noise, and is far steadier than that percentile.
    """
    root = math.sqrt(len(errors) or math.nan)
    seen = 2 * float(np.hypot.reduce(errors, initial=0)) / root
    return seen * math.exp(_LEEWAY / root) if seen * math.exp(_DOUBT / root) < reach else reach


def _matching_rows(table: pl.DataFrame, exact: Answer) -> pl.DataFrame:
    """For each row, the first exact one with its keys, or nulls."""
    if keys := exact.details["keys"]:
        firsts = exact.table.unique(keys, keep="first")
        return table.select(keys).join(firsts, keys, "left", nulls_equal=True, maintain_order="left")
    return exact.table.select(pl.all().first())[np.zeros(table.height, np.int64)]


def _quantile(values: Floats, share: float) -> float:
    """A missing value, such as the end of an open interval, counts as the largest."""
    known = np.where(np.isnan(values), np.inf, values)
    return float(np.quantile(known, share, method="higher")) if known.size else math.inf
