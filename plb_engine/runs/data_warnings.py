"""What a job's paid check found, as fields from which the gate can rebuild each sentence."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from plb_engine.accounting.exact import readable
from plb_sql.facts import OOD

Problem = Literal["unreadable", "clamped", "out_of_domain", "over_max_rows"]
_PROBLEMS: Mapping[Problem, str] = {
    "unreadable": "could not be read as its type, and counts as NULL",
    "clamped": "lay beyond its bounds, and was clamped (or, as a key, grouped under NULL)",
    "out_of_domain": f"was not among its values, and counts as {OOD}",
    "over_max_rows": "have more rows than `max_rows`. They were scaled down to it, so counts and sums are too low, "
    "and intervals are wider to allow for that",
}


class DataWarning(Struct, frozen=True):
    table: str
    column: str | None
    """None for a problem of whole units."""
    problem: Problem
    share: float
    low: float
    high: float
    """The noisy share of the units, or of a unit's rows on average, and its 95% interval."""
    is_filtered: bool
    """Whether the check saw only the rows that the job's filters let through."""

    def concerns(self, reads: Mapping[str, Collection[str]]) -> bool:
        return self.table in reads and (self.column is None or self.column in reads[self.table])

    def sentence(self, *, shows_names: bool) -> str:
        if self.column is None:
            subject, weighing = f"the units of {self.table if shows_names else 'an input table'}", ""
        else:
            subject = f"{self.table}.{self.column}" if shows_names else "an input column"
            weighing = " and with all units weighing the same,"
        among = ", in the rows that WHERE does not rule out," * self.is_filtered
        low, share, high = (f"{readable(100 * each, 2)}%" for each in (self.low, self.share, self.high))
        amount, span = (f"About {share}", f"{low} to {high}") if self.low else ("Some", f"at most {high}")
        return (
            f"{amount} of {subject}{among} {_PROBLEMS[self.problem]}. "
            f"Allowing for noise,{weighing} the share is {span}."
        )
