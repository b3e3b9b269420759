"""What `plb check` found. It is exact and quotes cells, so it is as private as the data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plb_engine.plain_text import format_table, harmless

LOCAL_ONLY = "Local only: these figures are exact, not differentially private. Do not share them. Nothing was spent."
_USUAL_OVERLAP = 0.5
_COUNTED = ("null", "unreadable", "clamped", "out_of_domain", "rounded_down")
_ADVICE = {
    "unreadable": "Correct them, its `type`, its `format` or `csv: {decimal}`, or list codes under `missing`.",
    "clamped": "If they are codes, list them under `missing`. Do not copy bounds from the data.",
    "out_of_domain": "Add to `values` only what is public knowledge, or use `type: text`.",
    "rounded_down": "Use `type: float` to keep fractions.",
}


@dataclass
class ColumnCheck:
    counts: Counter[str] = field(default_factory=Counter)
    """Cells by what happens to them, in the rows that have a unit. `null` includes `unreadable`."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    bounded: int = 0
    large: int = 0
    """Its numbers under fixed bounds, and those of them past a tenth of the bounds' reach."""

    @property
    def has_loose_bounds(self) -> bool:
        return self.large < self.bounded / 100

    def as_dict(self) -> dict[str, Any]:
        counts = {problem: self.counts[problem] for problem in _COUNTED}
        return {**counts, "examples": self.examples, "loose_bounds": self.has_loose_bounds}


@dataclass
class TableCheck:
    name: str
    columns: dict[str, ColumnCheck]
    max_rows: int | None
    rows: int = 0
    rows_of_wrong_width: int = 0
    """With too many or too few fields. They are not among `rows`."""
    rows_without_unit: int = 0
    """With `via`, those that have no parent row."""
    rows_without_period: int = 0
    people: int | None = None
    """Under `unit.per`, a person counts once in each period."""
    people_over_max_rows: int = 0
    heaviest: list[dict[str, float]] = field(default_factory=list)
    """The `rows` that so many `people` with the most rows hold, and their `share` of those with a unit."""
    people_in_main: int | None = None
    """For another table with a `unit`, how many of its units the main table has too."""
    refusals: Sequence[str] = ()
    """Why a run would stop before its charge, and what to change."""

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "columns": {name: column.as_dict() for name, column in self.columns.items()}}

    def __str__(self) -> str:
        counts = [
            {"column": name, **{problem.replace("_", " "): column.counts[problem] for problem in _COUNTED}}
            for name, column in self.columns.items()
        ]
        refusals = [f"A run would be refused. {refusal}" for refusal in self.refusals]
        paragraphs = (self._sizes(), [format_table(pl.DataFrame(counts))], self._examples(), refusals)
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))

    def _sizes(self) -> Iterator[str]:
        yield f"{self.name}: {self.rows:,} rows" + ("." if self.people is None else f", {self.people:,} units.")
        if self.rows_of_wrong_width:
            yield f"Lines left out for too many or too few fields: {self.rows_of_wrong_width:,}."
        for lacking, count in (("unit", self.rows_without_unit), ("period", self.rows_without_period)):
            if count:
                yield f"Rows left out for lack of a {lacking}: {count:,}."
        if self.people and self.people_in_main is not None:
            overlap = self.people_in_main / self.people
            yield f"Units that are also in the main table: {self.people_in_main:,} ({overlap:.1%})."
            if overlap < _USUAL_OVERLAP:
                yield (
                    "The two tables' ids barely overlap. If this `unit` names something other than the person, such as "
                    "an order, people are not protected: use `via` in its place."
                )
        if self.heaviest:
            held = (f"the top {each['people']}, {each['rows']:,} ({each['share']:.1%})" for each in self.heaviest)
            yield f"Rows held by the heaviest units: {'; '.join(held)}."
        if self.people_over_max_rows:
            yield f"Units with over {self.max_rows:,} rows, who are scaled down: {self.people_over_max_rows:,}."

    def _examples(self) -> Iterator[str]:
        for name, column in self.columns.items():
            for problem, examples in column.examples.items():
                such_as = f", such as {', '.join(map(repr, examples))}" if examples else ""
                yield f"{name}: {column.counts[problem]:,} {problem.replace('_', ' ')}{such_as}. {_ADVICE[problem]}"
            if column.has_loose_bounds:
                yield f"{name}: 99% lie within a tenth of its bounds, which set the noise. Add `clip: auto`."


@dataclass(frozen=True, repr=False)
class CheckReport:
    tables: Sequence[TableCheck]

    @property
    def would_be_refused(self) -> bool:
        return any(table.refusals for table in self.tables)

    def as_dict(self) -> dict[str, Any]:
        return {
            "label": LOCAL_ONLY,
            "local_only": True,
            "would_be_refused": self.would_be_refused,
            "tables": {table.name: table.as_dict() for table in self.tables},
        }

    def __repr__(self) -> str:
        return harmless("\n\n".join([LOCAL_ONLY, *map(str, self.tables)]))
