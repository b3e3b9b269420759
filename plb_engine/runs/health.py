"""The part that every job runs first: noisy warnings about dirty columns and false limits on rows."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import polars as pl
from msgspec import to_builtins

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.sources import unreadable_column
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.execution.health import Flag
from plb_engine.execution.streaming import Foreseen
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.column_health import find_flags
from plb_engine.mechanisms.row_limits import measure_overrun
from plb_engine.runs.data_warnings import DataWarning, Problem
from plb_engine.runs.parts import Answer, JobPart, Step, joint_reads, joint_selections
from plb_engine.tuning import shares
from plb_sql.facts import OOD, Facts, Kind

HEALTH = "__health"
_Subject = tuple[str | None, Problem]
_OVER_LIMIT: _Subject = None, "over_max_rows"


class HealthCheck:
    """It looks at the rows and columns that the other parts need. With nothing there to check, its weight is zero.

    It takes more than its share only to follow up what it finds.
    """

    identity, measured_rows = HEALTH, ()

    def __init__(self, spec: DatasetSpec, parts: Sequence[JobPart]) -> None:
        flags = {table: _flags(spec.tables[table], sorted(names)) for table, names in joint_reads(parts).items()}
        self._spec = spec
        self._flags, self._selections = {table: own for table, own in flags.items() if own}, joint_selections(parts)
        self.weight = sum(part.weight for part in parts) * shares.HEALTH / (1 - shares.HEALTH) * bool(self._flags)
        tests = {name: [f for f in own.values() if isinstance(f, pl.Expr)] for name, own in self._flags.items()}
        step = Step("check the data", Fraction(1), lambda spend: spend.multiplier, foreseen=Foreseen(flags=tests))
        self.steps = [step] * bool(self._flags)
        overruns = [shares.OVERRUN_REACH, shares.OVERRUN_LOSS] * any(_OVER_LIMIT in own for own in flags.values())
        self.looks = [shares.HEALTH, shares.HEALTH_SECOND_LOOK, shares.HEALTH_FIGURES, *overruns] * bool(self._flags)
        """The most of the job that each look takes. The first is always taken."""

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        found = []
        for table, flags in self._flags.items():
            whole, subjects = spend.share(1 / shares.HEALTH / len(self._flags)), list(flags)
            for at, share in find_flags(context, table, list(flags.values()), whole, len(self._flags)).items():
                found.append(DataWarning(table, *subjects[at], *share, bool(self._selections[table].tests)))
                if subjects[at] == _OVER_LIMIT:
                    measure_overrun(context, table, self._spec.tables[table].max_rows or 1, whole)
        warnings = [f"{each.sentence(shows_names=True)} `plb check` gives exact figures." for each in found]
        dirty = [each for each in found if each.column is not None]
        details = {"noise": spend.family, "dirty_columns": to_builtins(dirty), "data_warnings": to_builtins(found)}
        return {HEALTH: Answer(warnings=warnings, details=details)}


def _flags(table: TableSpec, names: Sequence[str]) -> dict[_Subject, Flag]:
    flags: dict[_Subject, Flag] = {
        (name, problem): flag for name in names for problem, flag in dirt(name, table.columns[name].facts)
    }
    return flags | {_OVER_LIMIT: table.max_rows} if table.has_people and table.max_rows else flags


def dirt(name: str, facts: Facts) -> Iterator[tuple[Problem, pl.Expr]]:
    """Each problem that a cleaned column can have, and the rows that have it."""
    if facts.kind is Kind.CATEGORY:
        yield "out_of_domain", pl.col(name) == OOD
    elif facts.kind is not Kind.TEXT:
        yield "unreadable", pl.col(unreadable_column(name))
        if facts.bounds is not None:
            low, high = (pl.lit(bound, facts.dtype) for bound in facts.bounds)
            yield "clamped", (pl.col(name) < low) | (pl.col(name) > high)
