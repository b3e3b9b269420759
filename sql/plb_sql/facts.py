"""What is public about tables, columns and expressions."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from enum import StrEnum

import polars as pl

OOD = "<OOD>"
UNIT = "__unit"
"""The column of normalised person ids: Int64 or String, never null."""
PERIOD = "__period"
"""The column of periods, present when the protected unit is a person in one period."""

Scalar = bool | int | float | str | date | datetime


class Kind(StrEnum):
    """A value's type. The comments give its dtype and guarantees in a cleaned frame."""

    BOOL = "bool"  # Boolean
    INT = "int"  # Int64; not clamped to its bounds
    FLOAT = "float"  # Float64; never NaN, maybe infinite; not clamped
    DATE = "date"  # Date in years 1 to 9999; not clamped
    TIMESTAMP = "timestamp"  # naive Datetime("us") in years 1 to 9999; not clamped
    TEXT = "text"  # String
    CATEGORY = "category"  # `Facts.dtype`: an Enum of the declared labels, then OOD


@dataclass(frozen=True)
class Facts:
    """A value's kind, with its inclusive bounds and its closed set of values where those are public."""

    kind: Kind
    bounds: tuple[Scalar, Scalar] | None = None
    values: tuple[Scalar, ...] | None = None

    @property
    def labels(self) -> list[str]:
        """How a category's declared values are spelt in frames and results."""
        return [str(value) for value in self.values or ()]

    @property
    def dtype(self) -> pl.DataType:
        if self.kind is Kind.CATEGORY:
            return pl.Enum([*self.labels, OOD])
        return _DTYPES[self.kind]


_DTYPES: dict[Kind, pl.DataType] = {
    Kind.BOOL: pl.Boolean(),
    Kind.INT: pl.Int64(),
    Kind.FLOAT: pl.Float64(),
    Kind.DATE: pl.Date(),
    Kind.TIMESTAMP: pl.Datetime("us"),
    Kind.TEXT: pl.String(),
}


@dataclass(frozen=True, eq=False)
class Value:
    """A total, row-by-row Polars expression of dtype `facts.dtype`, and the frame columns that it reads.

    It may be a bare literal, so add it to a frame with `with_columns` before aggregating it.
    """

    expr: pl.Expr
    facts: Facts
    columns: frozenset[str] = frozenset()


@dataclass(frozen=True)
class LateRows:
    """What is known of a table that is worked out from noisy results, before their noise is drawn."""

    unique: frozenset[str] | None = None
    """Columns, in lower case, on which no two rows agree."""
    most: int | None = None

    def renamed(self, names: Mapping[str, str]) -> "LateRows":
        """With only the columns that have new names."""
        is_kept = self.unique is not None and self.unique <= names.keys()
        return LateRows(frozenset(names[name] for name in self.unique or ()) if is_kept else None, self.most)


@dataclass(frozen=True, eq=False)
class Table:
    """A table as SQL sees it. Its cleaned frame has the declared columns, and UNIT and PERIOD where they apply."""

    name: str
    columns: Mapping[str, Facts]
    slices: Mapping[str, str] = field(default_factory=dict)
    unit: str | None = None
    """The column that identifies a person; UNIT if it has none; None for `unit: row` and public tables."""
    per: str | None = None
    """SQL for a row's period, when a run covers several periods and so each (UNIT, PERIOD) is protected apart."""
    max_rows: int | None = None
    """The declared limit on a unit's rows."""
    public_rows: pl.DataFrame | None = None
    """The cleaned rows of a public lookup table."""
    loose_columns: frozenset[str] = frozenset()
    """Those with `clip: auto`."""
    given: str | None = None
    """SQL for a condition that every row has met before a query sees it, such as being in the job's period."""
    zeros: tuple[str, ...] = field(default=(), kw_only=True)
    """SQL for conditions that no row should meet. Rows that do are left out."""
    keys: Mapping[str, Hashable] = field(default_factory=dict)
    """Columns whose every value belongs to one unit, each with a name that a key shares with its foreign keys."""
    unique: frozenset[str] = frozenset()
    """Keys that have been checked to have no value on two rows."""
    late: LateRows | None = None
    """Set if `public_rows` is an empty stand-in for a noisy result."""
    inherits_period: bool = False
    """Whether its rows have PERIOD from their parents."""
    has_zone: Callable[[str], bool | None] | None = None
    """Whether a timestamp column is stored with a zone, or None if only its cells could say. It may open the source."""

    read_rows: Callable[[], pl.DataFrame] | None = None
    """Set if `public_rows` only stands in until the table is `opened`, since most queries use few of the lookups."""

    def opened(self) -> "Table":
        return replace(self, public_rows=self.read_rows(), read_rows=None) if self.read_rows else self

    @property
    def carried(self) -> tuple[str, ...]:
        return () if not self.unit else (UNIT, PERIOD) if self.per or self.inherits_period else (UNIT,)
