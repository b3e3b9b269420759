"""Which steps to draw again, on which canary, and against which claims. All of it is fixed before any is drawn."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Family, Spend
from plb_engine.audit.bounds import Parameter
from plb_engine.audit.contrasts import Contrast, LoneKeys
from plb_engine.execution.grid import Floats
from plb_engine.kernel.draws import Draws

WHOLE_JOB = "whole job"
FEWEST_RUNS = 200

_CELLS_A_STEP = 2
"""Steps that average more cells than this get fewer runs, for the same number of draws."""
_CELLS_A_CALL = 500_000
_VISIBLE_AMOUNT = Fraction(3, 2)
_PRICE_OF_CELLS = 0.05
"""A canary that moves twice the cells must reach about 3% further to be preferred."""

Moves = Mapping[str, Sequence[Sequence[Contrast]]]
"""For each canary and each step, what the one moves in the other."""


@dataclass(frozen=True)
class StatedLoss:
    parameter: Parameter
    value: float
    delta: float = 0.0


@dataclass(frozen=True, eq=False)
class Experiment:
    step: str
    canary: str
    contrasts: Sequence[Contrast]
    claims: Sequence[StatedLoss]
    is_magnified: bool = False

    @property
    def family(self) -> Family:
        return self.contrasts[-1].spend.family

    def runs(self, asked: int) -> int:
        affordable = asked * _CELLS_A_STEP * len(self.contrasts) // sum(each.cells for each in self.contrasts)
        return min(asked, max(affordable, FEWEST_RUNS))

    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        """Independent runs, in each of which every contrast is drawn once."""
        total = np.zeros(runs)
        for contrast in self.contrasts:
            for some in np.array_split(total, min(math.ceil(runs * contrast.cells / _CELLS_A_CALL), runs)):
                some += contrast.scores(draws, table, len(some))
        return total


def claims_of(cost: Cost) -> list[StatedLoss]:
    """The stated guarantee, and the mu that a ledger would charge."""
    claims = [StatedLoss(Parameter.EPSILON, float(cost.epsilon), float(cost.delta))]
    if cost.mu_squared:
        claims.append(StatedLoss(Parameter.MU, math.sqrt(cost.mu_squared), float(cost.threshold_delta)))
    return claims


def of_whole_job(moves: Moves, cost: Cost) -> Iterator[Experiment]:
    """All steps together, on the canary that moves them furthest, and on the one whose own keys are likeliest."""
    claims = claims_of(cost)
    every = {canary: [each for step in steps for each in step] for canary, steps in moves.items()}
    shared = {canary: [each for each in found if not isinstance(each, LoneKeys)] for canary, found in every.items()}
    if any(shared.values()):
        canary = max(shared, key=lambda name: sum(map(_squared_distance, shared[name])))
        yield Experiment(WHOLE_JOB, canary, shared[canary], claims)
    if lone := [(canary, each) for canary, found in every.items() for each in found if isinstance(each, LoneKeys)]:
        canary, _ = max(lone, key=lambda pair: pair[1].reach)
        yield Experiment(WHOLE_JOB, canary, every[canary], claims)


def of_noise(moves: Moves, names: Sequence[str]) -> Iterator[Experiment]:
    """Each step at its own share, and at one where a fault shows however small or large its own is."""
    for position, name in enumerate(names):
        if found := [pair for pair in _at_step(moves, position) if not isinstance(pair[1], LoneKeys)]:
            canary, contrast = max(found, key=lambda pair: pair[1].reach * pair[1].cells ** -_PRICE_OF_CELLS)
            magnified = contrast.at(Spend(contrast.spend.family, _VISIBLE_AMOUNT))
            yield Experiment(name, canary, [contrast], [_claim_of(contrast.spend)])
            yield Experiment(name, canary, [magnified], [_claim_of(magnified.spend)], is_magnified=True)


def of_thresholds(moves: Moves, names: Sequence[str], *, is_magnified: bool) -> Iterator[Experiment]:
    for position, name in enumerate(names):
        if found := [pair for pair in _at_step(moves, position) if isinstance(pair[1], LoneKeys)]:
            canary, contrast = max(found, key=lambda pair: pair[1].reach)
            claim = StatedLoss(Parameter.DELTA, float(contrast.spend.threshold_delta))
            yield Experiment(name, canary, [contrast], [claim], is_magnified)


def _at_step(moves: Moves, position: int) -> list[tuple[str, Contrast]]:
    return [(canary, contrast) for canary, steps in moves.items() for contrast in steps[position]]


def _claim_of(spend: Spend) -> StatedLoss:
    if spend.family is Family.LAPLACE:
        return StatedLoss(Parameter.EPSILON, float(spend.amount))
    return StatedLoss(Parameter.MU, math.sqrt(spend.amount))


def _squared_distance(contrast: Contrast) -> float:
    """Under either family, a change that is spread thin is hard to see."""
    return float(np.linalg.norm(contrast.change) / contrast.sensitivity * _claim_of(contrast.spend).value) ** 2
