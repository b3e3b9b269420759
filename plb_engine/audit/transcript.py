"""Run a plan on one table, then on its neighbours with the same noisy outputs, and compare the steps."""

import copy
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.audit.contrasts import Contrast
from plb_engine.audit.steps import AddNoise, Choose, Keep, Step, together
from plb_engine.errors import PlbError
from plb_engine.execution.grid import Floats, Ints
from plb_engine.execution.runner import Data
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import AnyChoices, Candidates, Draws
from plb_engine.kernel.meter import Meter
from plb_engine.runs.parts import Answer
from plb_engine.runs.plan import JobPlan

T = TypeVar("T")


class Diverged(Exception):
    """The table made a difference that no noise covers."""


class _Enough(Exception):
    pass


@dataclass(eq=False)
class Transcript:
    last_threshold: int | None = None
    """If set, the run ends after so many thresholds."""
    steps: list[Step] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)

    @property
    def thresholds(self) -> int:
        return sum(isinstance(step, Keep) for step in self.steps)


def record(plan: JobPlan, whole: Spend, data: Data, draws: Draws, last_threshold: int | None = None) -> Transcript:
    """`whole` is the budget after any probe, so the caller picks the branch that the probe would."""
    return _Run(Transcript(last_threshold), None).take(plan, whole, data, draws)


def replay(plan: JobPlan, whole: Spend, data: Data, draws: Draws, recorded: Transcript) -> list[list[Contrast]]:
    """For each step, what this table's one more unit moves. Raises Diverged."""
    try:
        again = _Run(Transcript(recorded.last_threshold), recorded).take(plan, whole, data, draws)
    except PlbError as error:
        raise Diverged(f"the run failed on one table only ({error.reason})") from None
    if len(again.steps) != len(recorded.steps):
        raise Diverged("the number of private steps changed")
    for name in recorded.answers.keys() | again.answers.keys():
        if _shown(recorded.answers.get(name)) != _shown(again.answers.get(name)):
            raise Diverged(f"`{name}` changed though every noisy value was the same")
    pairs: list[tuple[Any, Any]] = list(zip(recorded.steps, again.steps, strict=True))
    return [[contrast for contrast in ours.against(theirs) if contrast.cells] for ours, theirs in pairs]


def _shown(answer: Answer | None) -> object:
    if answer is None:
        return None
    units = None if answer.units is None else answer.units.to_list()
    return answer.table.write_json(), repr((answer.notes, answer.warnings, answer.details, units))


class _Run:
    def __init__(self, blank: Transcript, recorded: Transcript | None) -> None:
        self._recorded, self._transcript = recorded, blank

    def take(self, plan: JobPlan, whole: Spend, data: Data, draws: Draws) -> Transcript:
        with suppress(_Enough):
            if plan.probe is not None:
                plan.probe.finds_broad(Context(data, _Watched(self, draws, plan.probe.spend)))
            self._transcript.answers = replace(plan, probe=None).run(Context(data, _Watched(self, draws, whole)))
        return self._transcript

    def step(self, step: Step, draw: Callable[[], T]) -> T:
        """Copies are kept, as mechanisms may work on their arrays in place."""
        own, recorded, position = self._transcript, self._recorded, len(self._transcript.steps)
        own.steps.append(copy.deepcopy(step))
        own.names.append(f"{position + 1} {_mechanism()}")
        if recorded is not None and [step.public] != [each.public for each in recorded.steps[position : position + 1]]:
            raise Diverged(f"step {own.names[-1]} changed its parameters")
        output: T = draw() if recorded is None else recorded.outputs[position]
        own.outputs.append(output)
        if own.last_threshold and own.thresholds == own.last_threshold:
            raise _Enough
        return copy.deepcopy(output)


def _mechanism() -> str:
    """The module that called the kernel."""
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(name for name in modules if name != __name__ and ".kernel." not in name)
    return str(caller.rpartition(".")[2].replace("_", " "))


class _Watched(Meter):
    """A replay draws nothing, but must see as much budget left, so each step is counted here as well."""

    def __init__(self, run: _Run, draws: Draws, allowance: Spend) -> None:
        super().__init__(draws, allowance)
        self._run, self._real = run, Meter(draws, allowance)

    def add_noise(self, totals: Ints, sensitivity: int, spend: Spend) -> tuple[Floats, float]:
        self._use(spend)
        step = AddNoise(totals, sensitivity, spend)
        return self._run.step(step, lambda: self._real.add_noise(totals, sensitivity, spend))

    def keep(
        self, candidates: Candidates, sensitivity: int, threshold: int, spend: Spend
    ) -> tuple[pl.DataFrame, Floats]:
        self._use(spend)
        keys, totals = zip(*candidates, strict=True)
        step = Keep(pl.concat(keys), np.concatenate(totals), sensitivity, threshold, spend)
        return self._run.step(step, lambda: self._real.keep(candidates, sensitivity, threshold, spend))

    def choose(self, choices: AnyChoices, spend: Spend) -> Ints:
        self._use(spend)
        return self._run.step(Choose(together(choices), spend), lambda: self._real.choose(choices, spend))
