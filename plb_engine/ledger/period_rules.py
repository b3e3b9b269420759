"""What `unit.per` means. Each period has a budget of its own, so an edit that moves rows to another would renew it."""

from dataclasses import dataclass
from typing import Self

MAIN_TABLE = ""
"""Stands for the main table's name, which differs between dataset files that share a scope."""


@dataclass(frozen=True)
class PeriodRule:
    """All that decides which unit a row of one table belongs to."""

    unit: str
    sql: str
    """`per`, with its slices written out."""
    columns: str
    """How each column in `sql` is read, as JSON."""

    def difference(self, asked: Self) -> str | None:
        """Ends the sentence "The scope ...". Case, spacing, brackets and the names of slices make no difference."""
        if asked.unit != self.unit or (asked.sql != self.sql and _spelling(asked.sql) != _spelling(self.sql)):
            return f"protects each {self.unit} per {self.sql}, not each {asked.unit} per {asked.sql}"
        if asked.columns != self.columns:
            return f"reads its periods from the columns {self.columns}, not {asked.columns}"
        return None


def _spelling(sql: str) -> str:
    from plb_sql.parsing import parse
    from plb_sql.trees import identity

    return identity(parse(sql, "unit.per").tree)
