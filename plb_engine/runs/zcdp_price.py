"""What a job's steps cost in zCDP, which is often far less than its whole guarantee would.

A mistake here cannot overspend: the meter adds up each draw's rho, and stops a run that would pass its charge.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.exact import digits_rounded_up
from plb_engine.accounting.spend import Family, Spend
from plb_engine.runs.health import HealthCheck
from plb_engine.runs.noise_family import part_spends, step_spends
from plb_engine.runs.parts import Divisible, JobPart

_ROUNDING = 1 + Fraction(1, 10**6)
"""Each draw's range is rounded by itself."""


def with_rho(cost: Cost, parts: Sequence[JobPart], check: HealthCheck) -> Cost:
    """The check of the data may take any of its later looks from the parts. Rho is convex in what they take."""
    whole = Spend.covered_by(cost)
    theirs = sum(_rho(part, spend) for part, spend in part_spends(parts, whole))
    power = 2 if whole.family is Family.LAPLACE else 1
    first, *later = check.looks or [Fraction(0)]
    outcomes = ([first, *taken] for taken in product(*((Fraction(0), look) for look in later)))
    most = max(sum(whole.share(look).rho for look in looks) + theirs * (1 - sum(looks)) ** power for looks in outcomes)
    rho = digits_rounded_up(Fraction(most) * _ROUNDING)
    return replace(cost, rho=rho) if rho < whole.rho else cost


def _rho(part: JobPart, spend: Spend) -> Fraction:
    """Only queries keep each draw within one of their steps."""
    if not isinstance(part, Divisible):
        return spend.rho
    return sum(
        (own.rho if step.rho is None else step.rho(own) for step, own in step_spends([part], spend)), Fraction(0)
    )
