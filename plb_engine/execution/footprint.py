"""The memory that a job needs beside its rows, from public facts alone."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    working: int = 0
    """The driver's bytes while a step runs."""
    kept: int = 0
    """Its bytes for what lasts until the job ends."""
    totals: int = 0
    """The bytes of one partition's totals."""
    growth: int = 1
    """How many times the usual a row takes to work on, through lookup joins, grouping sets or many sums."""

    @property
    def bytes(self) -> int:
        return self.working + self.kept


def in_turn(steps: Sequence[Footprint]) -> Footprint:
    return Footprint(
        max(step.working for step in steps),
        sum(step.kept for step in steps),
        max(step.totals for step in steps),
        max(step.growth for step in steps),
    )
