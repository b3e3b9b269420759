"""A job's expected errors, as a range between the kinds of people that its table might hold."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from plb_engine.accounting.exact import positive, readable
from plb_engine.errors import InputError
from plb_engine.guidance.made_up_rows import USUAL_HABITS, Habits
from plb_engine.guidance.stand_in import Population, stand_in
from plb_engine.guidance.trial_runs import Margin, exact_answers, margins
from plb_engine.plain_text import format_table
from plb_engine.runs.plan import JobPlan, plan_job

_TIDY_HABITS = Habits(loyalty=1, is_even=True, variation=0.3)
_EPSILONS = (1e-4, 1e4)
_CLOSE_ENOUGH = 1.1
_LONGEST_STEP = 30


@dataclass(frozen=True)
class ExpectedError:
    """How close 95% of an output's values come to the truth, at worst and at best. None where there is no figure."""

    query: str
    output: str
    cells: int
    margin: float | None
    relative_margin: float | None
    least_margin: float | None
    least_relative_margin: float | None

    @classmethod
    def spanning(cls, *found: Margin) -> Self:
        least, most = _ends(each.absolute for each in found)
        least_relative, most_relative = _ends(each.relative for each in found)
        return cls(found[0].query, found[0].output, found[0].cells, most, most_relative, least, least_relative)


@dataclass(frozen=True)
class ErrorTarget:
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

    def covered(self, errors: Sequence[Margin]) -> list[Margin]:
        if found := [each for each in errors if self.output in (None, each.output, f"{each.query}.{each.output}")]:
            return found
        names = ", ".join(f"{each.query}.{each.output}" for each in errors)
        fix = f"Name one of {names}." if names else "It needs a query with a noisy number."
        raise InputError("--target-error fits no output of this job.", fix=fix, code="bad-option")

    def excess(self, errors: Sequence[Margin]) -> float:
        """The worst margin, as a multiple of the limit."""
        return max(each.relative if self.is_relative else each.absolute for each in self.covered(errors)) / self.limit


@dataclass(frozen=True)
class Forecast:
    population: Population
    errors: Sequence[ExpectedError]
    target: ErrorTarget | None
    least_epsilon_needed: float | None
    epsilon_needed: float | None
    """At worst. None if there is no target, or if it is out of reach."""

    @property
    def assumptions(self) -> str:
        habits = (
            "A range runs from people with equally many rows, all in one cell, to people with uneven numbers who roam "
            "over cells. If a few people have much of the data, errors can be many times larger.\n"
        ) * (self.population.people < self.population.rows)
        typical = self.population.typical
        means = " and ".join(f"{name} averages {usual}" for name, usual in typical.items())
        guessed = " and ".join(name for name, usual in typical.items() if usual.is_guess)
        guess = f"The size of {guessed} is a guess, so rely only on the relative errors.\n" * bool(guessed)
        tails = "A number with no standard deviation gets a range, from a short tail to a long one.\n"
        return (
            f"This assumes {self.population}, with values spread evenly{f', except that {means}' * bool(means)}. "
            f"Set the size with --rows and --people.\n{guess}"
            "If a number is usually far below its bound, give its mean and standard deviation, as in "
            f"--typical weight=105+-60.\n{tails * self.population.has_unknown_tails}{habits}"
            "Small groups will have larger errors in means and quantiles, and larger relative errors."
        )

    def as_dict(self) -> dict[str, Any]:
        needed = {"epsilon_needed": self.epsilon_needed, "least_epsilon_needed": self.least_epsilon_needed}
        return {
            "expected_errors": [asdict(each) for each in self.errors],
            "assumed": {**asdict(self.population), "text": self.assumptions},
            **({"target_error": self.target.text, **needed} if self.target else {}),
        }

    def paragraphs(self, epsilon_left: Fraction) -> list[list[str]]:
        if not self.errors:
            return []
        table = pl.DataFrame(
            {
                "query": each.query,
                "output": each.output,
                "cells": each.cells,
                "expected error": "+/- " * (each.least_margin is not None) + _range(each.least_margin, each.margin),
                "of the value": _range(each.least_relative_margin, each.relative_margin, _percent),
            }
            for each in self.errors
        )
        meaning = "About 95% of answers fall within the expected error. A run's own intervals may be wider."
        return [[format_table(table)], [meaning, self.assumptions, *self._verdict(epsilon_left)]]

    def _verdict(self, epsilon_left: Fraction) -> list[str]:
        least, most = self.least_epsilon_needed, self.epsilon_needed
        if self.target is None:
            return []
        if least is None:
            return [f"No epsilon up to {_EPSILONS[1]:,g} brings the error within {self.target.text} on these rows."]
        verb = "is" if least > epsilon_left else "may be"
        beyond = f", which {verb} more than is left" * (most is None or most > epsilon_left)
        needed = _range(least, most, lambda epsilon: readable(epsilon, 3))
        return [f"At this delta, {self.target.text} needs an epsilon of about {needed}{beyond}."]


def forecast(plan: JobPlan, population: Population, target_error: str | None) -> Forecast:
    target = None if target_error is None else ErrorTarget.parse(target_error)
    kinds = [USUAL_HABITS, _TIDY_HABITS] if population.is_in_doubt else [USUAL_HABITS]
    found, epsilons = zip(*(_among(habits, plan, population, target) for habits in kinds), strict=True)
    return Forecast(population, list(map(ExpectedError.spanning, *found)), target, *_ends(epsilons))


def _among(
    habits: Habits, plan: JobPlan, population: Population, target: ErrorTarget | None
) -> tuple[list[Margin], float]:
    """The margins among such people, and the epsilon that meets the target at the plan's delta."""
    epsilon, delta = plan.requested
    with stand_in(plan, population, habits) as data:
        exact = exact_answers(plan, data)
        trial = partial(margins, data=data, exact=exact, is_rough=population.is_in_doubt)
        found = trial(plan)
        if target is None:
            return found, math.inf

        def excess_at(other: float) -> float:
            parts = plan.parts[:-1]  # Planning adds the last part itself.
            return target.excess(trial(plan_job(plan.spec, parts, other, delta, plan.period)))

        return found, _least_epsilon(excess_at, float(epsilon), target.excess(found))


def _least_epsilon(excess_at: Callable[[float], float], epsilon: float, excess: float) -> float:
    """Error is about inverse to epsilon, which gives the next try until the answer is between two tries."""
    fails, passes = 0.0, math.inf
    while True:
        fails, passes = (epsilon, passes) if excess > 1 else (fails, epsilon)
        if fails >= _EPSILONS[1] or passes <= max(fails * _CLOSE_ENOUGH, _EPSILONS[0]):
            return passes
        step = min(max(excess, _CLOSE_ENOUGH), _LONGEST_STEP) if excess > 1 else min(excess, 1 / _CLOSE_ENOUGH)
        guess = epsilon * max(step, 1 / _LONGEST_STEP)
        epsilon = math.sqrt(fails * passes) if fails and passes < math.inf else float(np.clip(guess, *_EPSILONS))
        epsilon = float(f"{epsilon:.3g}")
        excess = excess_at(epsilon)


def _ends(figures: Iterable[float]) -> tuple[float | None, float | None]:
    """The least and the greatest, to three digits, with None for infinity."""
    rounded = [float(f"{each:.3g}") if math.isfinite(each) else None for each in sorted(figures)]
    return rounded[0], rounded[-1]


def _amount(error: float) -> str:
    return f"{float(f'{error:.2g}'):,.0f}" if 1e3 <= error < 1e12 else readable(error, 2)


def _range(least: float | None, most: float | None, spell: Callable[[float], str] = _amount) -> str:
    return " to ".join(dict.fromkeys("unknown" if end is None else spell(end) for end in (least, most)))


def _percent(share: float) -> str:
    return f"{readable(100 * share, 2)}%"
