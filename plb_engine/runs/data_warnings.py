"""What a job's paid check found, as fields from which the gate can rebuild each sentence."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from plb_engine.accounting.exact import readable
from plb_sql.facts import OOD

Problem = Literal["unreadable", "clamped", "out_of_domain"]
_PROBLEMS: Mapping[Problem, str] = {
    "unreadable": "could not be read as its type, and counts as NULL",
    "clamped": "lay beyond its bounds, and was clamped (or, as a key, grouped under NULL)",
    "out_of_domain": f"was not among its values, and counts as {OOD}",
}


class DataWarning(Struct, frozen=True):
    table: str
    column: str
    problem: Problem
    share: float
    low: float
    high: float
    """The noisy share of a unit's rows, on average, and its 95% interval."""
    is_filtered: bool
    """Whether the check saw only the rows that the job's filters let through."""

    def concerns(self, reads: Mapping[str, Collection[str]]) -> bool:
        return self.column in reads.get(self.table, ())

    def sentence(self, *, shows_names: bool) -> str:
        subject = f"{self.table}.{self.column}" if shows_names else "an input column"
        among = ", in the rows that WHERE does not rule out," * self.is_filtered
        low, share, high = (f"{readable(100 * each, 2)}%" for each in (self.low, self.share, self.high))
        amount, span = (f"About {share}", f"{low} to {high}") if self.low else ("Some", f"at most {high}")
        return (
            f"{amount} of {subject}{among} {_PROBLEMS[self.problem]}. "
            f"Allowing for noise, and with all units weighing the same, the share is {span}."
        )
