"""A job's expected errors: the widths of its own intervals, when it is run on made-up rows."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
import polars as pl

from plb_engine.accounting.exact import positive, readable
from plb_engine.errors import InputError
from plb_engine.execution.runner import Data
from plb_engine.guidance.stand_in import Population, stand_in
from plb_engine.jobs.plan import JobPlan, plan_job
from plb_engine.jobs.unit_total import UNIT_TOTAL
from plb_engine.mechanisms.curator import Draws
from plb_engine.noise.source import noise_source
from plb_engine.plain_text import format_table
from plb_engine.queries.batch import QueryBatch

_RUNS = 3
_EPSILONS = (1e-4, 1e4)
_CLOSE_ENOUGH = 1.1
_LONGEST_STEP = 30


@dataclass(frozen=True)
class ExpectedError:
    """How far an output's 95% interval reaches in its median cell. None where made-up rows give no figure."""

    query: str
    output: str
    cells: int
    margin: float | None
    relative_margin: float | None


@dataclass(frozen=True)
class Target:
    """A limit on margins, written as `5%` or `20`, or for one output as `mean=0.5` or `spend.mean=5%`."""

    text: str
    output: str | None
    limit: float
    is_relative: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        output, _, amount = text.rpartition("=")
        number, percents = re.subn(r"%\s*$", "", amount)
        limit = float(positive(number.strip(), "--target-error")) / (100 if percents else 1)
        return cls(text, output.strip() or None, max(limit, sys.float_info.min), bool(percents))

    def covered(self, errors: Sequence[ExpectedError]) -> list[ExpectedError]:
        if found := [each for each in errors if self.output in (None, each.output, f"{each.query}.{each.output}")]:
            return found
        names = ", ".join(f"{each.query}.{each.output}" for each in errors)
        fix = f"Name one of {names}." if names else "It needs a query with a noisy number."
        raise InputError("--target-error fits no output of this job.", fix=fix, code="bad-option")

    def excess(self, errors: Sequence[ExpectedError]) -> float:
        """The worst margin, as a multiple of the limit."""
        margins = (each.relative_margin if self.is_relative else each.margin for each in self.covered(errors))
        return max(math.inf if margin is None else margin / self.limit for margin in margins)


@dataclass(frozen=True)
class Forecast:
    population: Population
    errors: Sequence[ExpectedError]
    target: Target | None = None
    epsilon_needed: Fraction | None = None
    """None if there is no target, or if it is out of reach."""

    @property
    def assumptions(self) -> str:
        people = ", and each person keeping to one value in half of their rows" * (
            self.population.people < self.population.rows
        )
        return (
            f"This assumes {self.population}, with values spread evenly{people}. "
            "Set the size with --rows and --people. Small groups will have larger relative errors."
        )

    def as_dict(self) -> dict[str, Any]:
        needed = None if self.epsilon_needed is None else float(self.epsilon_needed)
        return {
            "expected_errors": [asdict(each) for each in self.errors],
            "assumed": {**asdict(self.population), "text": self.assumptions},
            **({"target_error": self.target.text, "epsilon_needed": needed} if self.target else {}),
        }

    def paragraphs(self, epsilon_left: Fraction) -> list[list[str]]:
        if not self.errors:
            return []
        table = pl.DataFrame(
            {
                "query": each.query,
                "output": each.output,
                "cells": each.cells,
                "expected error": "unknown" if each.margin is None else f"+/- {readable(each.margin, 2)}",
                "of the value": "" if each.relative_margin is None else f"{readable(100 * each.relative_margin, 2)}%",
            }
            for each in self.errors
        )
        meaning = "The expected error is the reach of the 95% interval in a typical cell."
        return [[format_table(table)], [meaning, self.assumptions, *self._verdict(epsilon_left)]]

    def _verdict(self, epsilon_left: Fraction) -> list[str]:
        if self.target is None:
            return []
        if self.epsilon_needed is None:
            return [f"No epsilon up to {_EPSILONS[1]:,g} brings the error within {self.target.text} on these rows."]
        beyond = ", which is more than is left" * (self.epsilon_needed > epsilon_left)
        return [f"At this delta, {self.target.text} needs an epsilon of about {readable(self.epsilon_needed)}{beyond}."]


def forecast(plan: JobPlan, population: Population, target_error: str | None) -> Forecast:
    """The search for an epsilon keeps the plan's delta."""
    target = None if target_error is None else Target.parse(target_error)
    epsilon, delta = plan.requested
    with stand_in(plan, population) as data:
        errors = _expected_errors(plan, data)
        if target is None:
            return Forecast(population, errors)

        def excess_at(other: float) -> float:
            parts = plan.parts[:-1]  # Planning adds the last part itself.
            return target.excess(_expected_errors(plan_job(plan.spec, parts, other, delta, plan.period), data))

        needed = _least_epsilon(excess_at, float(epsilon), target.excess(errors))
    return Forecast(population, errors, target, needed)


def _least_epsilon(excess_at: Callable[[float], float], epsilon: float, excess: float) -> Fraction | None:
    """Error is about inverse to epsilon, which gives the next try until the answer is between two tries."""
    fails, passes = 0.0, math.inf
    while True:
        fails, passes = (epsilon, passes) if excess > 1 else (fails, epsilon)
        if fails >= _EPSILONS[1]:
            return None
        if passes <= max(fails * _CLOSE_ENOUGH, _EPSILONS[0]):
            return Fraction(str(passes))
        step = min(max(excess, _CLOSE_ENOUGH), _LONGEST_STEP) if excess > 1 else min(excess, 1 / _CLOSE_ENOUGH)
        guess = epsilon * max(step, 1 / _LONGEST_STEP)
        epsilon = math.sqrt(fails * passes) if fails and passes < math.inf else float(np.clip(guess, *_EPSILONS))
        epsilon = float(f"{epsilon:.3g}")
        excess = excess_at(epsilon)


def _expected_errors(plan: JobPlan, data: Data) -> list[ExpectedError]:
    """The noise is seeded, so that a plan reads the same each time."""
    runs = [plan.run(data, Draws(noise_source(seed=seed)), only=QueryBatch) for seed in range(_RUNS)]
    names = [name for name in runs[0] if name != UNIT_TOTAL]
    return [error for name in names for error in _errors(name, pl.concat(run[name].table for run in runs))]


def _errors(query: str, table: pl.DataFrame) -> Iterator[ExpectedError]:
    columns = table.get_columns()
    for value, low, high in zip(columns, columns[1:], columns[2:], strict=False):
        if value.dtype.is_numeric() and (low.name, high.name) == (f"{value.name}_low", f"{value.name}_high"):
            middle, lows, highs = (each.cast(pl.Float64).to_numpy() for each in (value, low, high))
            # The longer side counts, as a range such as that of a count may cut the other short.
            margins = np.maximum(highs - middle, middle - lows)
            with np.errstate(divide="ignore", invalid="ignore"):
                relative = np.where(margins == 0, 0, margins / np.abs(middle))
            yield ExpectedError(query, value.name, round(table.height / _RUNS), _median(margins), _median(relative))


def _median(margins: np.ndarray) -> float | None:
    """An interval with no end counts as the widest."""
    median = np.median(np.where(np.isnan(margins), np.inf, margins)) if margins.size else np.inf
    return float(f"{median:.3g}") if np.isfinite(median) else None
