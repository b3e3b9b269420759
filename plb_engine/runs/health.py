"""The part that every job has: noisy warnings about dirty columns."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.sources import unreadable_column
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.column_health import release_health
from plb_engine.runs.parts import Answer, JobPart, Step, joint_reads, joint_selections
from plb_sql.facts import OOD, Facts, Kind

HEALTH = "__health"
_WORTH_A_WARNING = 0.05
_PROBLEMS = {
    "unreadable": "could not be read as its type, and counts as NULL",
    "clamped": "lay beyond its bounds, and was clamped (or, as a key, grouped under NULL)",
    "out_of_domain": f"was not among its values, and counts as {OOD}",
}


class HealthCheck:
    """It looks at the rows and columns that the other parts need, and asks for no more."""

    identity, measured_rows = HEALTH, ()

    def __init__(self, spec: DatasetSpec, parts: Sequence[JobPart], weight: Fraction) -> None:
        self.spec, self.reads, self.selections, self.weight = spec, joint_reads(parts), joint_selections(parts), weight
        self.steps = [Step("check for dirty columns", Fraction(1), lambda spend: spend.multiplier)]

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        findings, warnings = [], []
        for table, names in self.reads.items():
            columns = self.spec.tables[table].columns
            flags = {
                (name, problem): flag for name in sorted(names) for problem, flag in dirt(name, columns[name].facts)
            }
            shares = release_health(context, table, list(flags.values()), spend.share(Fraction(1, len(self.reads))))
            among = ", in the rows that WHERE does not rule out," if self.selections[table].tests else ""
            for (name, problem), share in zip(flags, shares.round(2).tolist(), strict=True):
                if share >= _WORTH_A_WARNING:
                    findings.append({"table": table, "column": name, "problem": problem, "share": share})
                    warnings.append(
                        f"About {share:.0%} of {table}.{name}{among} {_PROBLEMS[problem]}. "
                        "`plb check` gives exact figures."
                    )
        return {HEALTH: Answer(warnings=warnings, details={"noise": spend.family, "dirty_columns": findings})}


def dirt(name: str, facts: Facts) -> Iterator[tuple[str, pl.Expr]]:
    """Each problem that a cleaned column can have, and the rows that have it."""
    if facts.kind is Kind.CATEGORY:
        yield "out_of_domain", pl.col(name) == OOD
    elif facts.kind is not Kind.TEXT:
        yield "unreadable", pl.col(unreadable_column(name))
        if facts.bounds is not None:
            low, high = (pl.lit(bound, facts.dtype) for bound in facts.bounds)
            yield "clamped", (pl.col(name) < low) | (pl.col(name) > high)
