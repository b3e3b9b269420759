"""A private table, with its guarantee."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from plb_engine.accounting.filters import Balance
from plb_engine.accounting.report import FORMAL_DP, PrivacyReport
from plb_engine.errors import InputError
from plb_engine.output_files import check_table_path, write_table, write_text
from plb_engine.plain_text import format_table
from plb_engine.runs.releasing import Release

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd
    import pyarrow as pa

_PREVIEW_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    table: pl.DataFrame
    privacy: PrivacyReport
    notes: Sequence[str]
    warnings: Sequence[str]
    details: Mapping[str, Any]
    """The noise family, the bounds on people and what they lost, and any threshold or bounds that were found."""
    balance: Balance
    is_repeat: bool
    """Whether this is a stored release, which cost nothing."""
    new_scope: str | None
    """The name of the budget that this release opened in the ledger, if it was the first."""

    @classmethod
    def of(cls, release: Release, name: str) -> Self:
        answer = release.answers[name]
        return cls(
            answer.table,
            release.privacy,
            answer.notes,
            [*release.warnings, *answer.warnings],
            {"noise": release.noise, **answer.details},
            release.balance,
            release.is_repeat,
            release.plan.spec.scope if release.scope_created else None,
        )

    def to_json(self) -> str:
        """The same text for a repeat as for the first release."""
        facts = {"privacy": self.privacy.as_dict(), "notes": self.notes, "warnings": self.warnings, **self.details}
        return (
            f'{{"columns": {json.dumps(self.table.columns)}, "rows": {self.table.write_json()}, {json.dumps(facts)[1:]}'
        )

    def write(self, path: str | Path) -> None:
        """Write a .csv, .parquet or .json file, whole or not at all."""
        check_exportable(is_private=self.privacy.guarantee == FORMAL_DP)
        if check_table_path(path).suffix.lower() == ".json":
            write_text(Path(path), self.to_json() + "\n")
        else:
            write_table(Path(path), self.table)

    def plot(self, value: str | None = None, *, by: str | None = None) -> "alt.TopLevelMixin":
        """An Altair chart with error bars: of one noisy column or of each, along the key `by` or a likely one."""
        from plb_engine.runs.plotting import plot

        return plot(self.table, self.details["keys"], value, by)

    def to_pandas(self) -> "pd.DataFrame":
        return self.table.to_pandas()

    def to_arrow(self) -> "pa.Table":
        return self.table.to_arrow()

    def __repr__(self) -> str:
        return "\n".join([format_table(self.table, _PREVIEW_ROWS), *self.warnings, *self.notes, str(self.privacy)])

    def _repr_html_(self) -> str:
        from html import escape

        lines = [*self.warnings, *self.notes, str(self.privacy)]
        return self.table._repr_html_() + "".join(f"<p>{escape(line)}</p>" for line in lines)


def check_exportable(*, is_private: bool) -> None:
    if not is_private:
        raise InputError("A seeded result is not private, so it cannot be exported.", fix="Run without `seed`.")
