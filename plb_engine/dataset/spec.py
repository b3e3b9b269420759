"""What a dataset file says, once checked. All of it is public."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path

import polars as pl

from plb_sql.facts import Facts

Number = int | float


@dataclass(frozen=True)
class LifetimeBudget:
    """A scope's lifetime limit."""

    epsilon: Fraction
    delta: Fraction
    accounting: str = "basic"


@dataclass(frozen=True)
class CsvOptions:
    """What a file leaves ambiguous. None means that the dataset file does not say."""

    separator: str | None = None
    decimal: str | None = None
    """The decimal mark. Once it is stated, any other mark between groups of digits is a thousands mark."""
    encoding: str | None = None
    header: bool | int | tuple[str, ...] = True
    """True: find it by the declared names. A number: its line. False, or the names in order: there is none."""
    multiline: bool | None = None
    """Whether quoted text can span lines."""
    escape: str | None = None
    """A backslash, or a quote to say that quotes are only ever doubled."""
    skips_bad_rows: bool = False
    pads_short_rows: bool = False

    def identity(self) -> dict[str, object]:
        """An option that only lifts a refusal changes no answer."""
        stated = {key: getattr(self, key) for key in ("separator", "decimal", "encoding", "header", "multiline")}
        later = {"escape": self.escape == "\\", "skips_bad_rows": self.skips_bad_rows}
        later["pads_short_rows"] = self.pads_short_rows and self.skips_bad_rows
        return stated | {key: True for key, is_set in later.items() if is_set}


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    facts: Facts
    missing: tuple[str | Number, ...] = ()
    """Codes that mean NULL. Numbers match as numbers, and text whatever its case."""
    format: str | None = None
    numbers: tuple[tuple[Number, str], ...] = ()
    """The declared categories that match as numbers, each with its label."""
    code_list: Path | None = None
    """The file that `values` were read from."""
    stored_as: tuple[str, ...] = ()
    """What `from` says: the column's names or nested paths in the source."""
    clips_itself: bool = False
    """With `clip: auto`, its bounds are outer limits, and a tighter clip is chosen privately."""
    within_unit: bool = False
    """Each value is one unit's, as an order's id is. SQL adds the unit to it, so privacy does not rest on this."""
    decides_period: bool = False
    """Such a date is the day in UTC, in the usual century, since a row that changed period would be spent twice."""
    takes_either_mark: bool = False
    """Whether 0,25 is read without `csv.decimal`, as in a table of predictions."""

    def identity(self) -> dict[str, object]:
        stated = {"missing": self.missing, "format": self.format, "numbers": self.numbers, "code_list": None}
        clip = {"clip": "auto"} if self.clips_itself else {}
        own = {"within_unit": True} if self.within_unit else {}
        renamed = {"from": self.stored_as} if self.stored_as not in ((), (self.name,)) else {}
        return {"name": self.name, "facts": asdict(self.facts), **stated, **renamed, **clip, **own}


@dataclass(frozen=True)
class DatabaseTable:
    database: str = field(repr=False)
    """A path, a URL or `$NAME`. It may hold a password."""
    table: str


Origin = tuple[str, ...] | DatabaseTable | pl.DataFrame | pl.LazyFrame
"""Paths, globs or URLs as written, a table in a database, or a frame."""


@dataclass(frozen=True)
class PairedFiles:
    """What a table of pairs was made from. Unlike the rest of a spec it is not public."""

    fingerprints: tuple[str, ...] = field(repr=False)
    row_id: str


@dataclass(frozen=True)
class Via:
    """A row belongs to the unit whose row in `table` has, as its `key`, this row's `column`."""

    column: str
    table: str
    key: str


@dataclass(frozen=True, eq=False)
class TableSpec:
    name: str
    source: Origin
    columns: Mapping[str, ColumnSpec]
    unit: str | None = None
    """The column that names a person; None for `unit: row`, with `via` and for public tables."""
    per: str | None = None
    public: bool = False
    max_rows: int | None = None
    slices: Mapping[str, str] = field(default_factory=dict)
    csv: CsvOptions = CsvOptions()
    sheet: str | None = None
    folder: Path = Path()
    """What `source` is relative to."""
    place: str = ""
    """Where `source` is written, for messages."""
    expects_missing_ids: bool = False
    """Whether the owner knows that many rows have no unit, and are left out."""
    paired_from: PairedFiles | None = None
    """A request chooses which rows are paired, so checks and fingerprints are of these files, never of the pairs."""
    via: Via | None = None
    order_by: str | None = None
    """The column in whose order a person's rows are a sequence. Only synthesis reads it."""

    @property
    def has_people(self) -> bool:
        """Whether several rows can be one unit's, so that rows carry their unit."""
        return self.unit is not None or self.via is not None

    def names_of(self, column: str) -> tuple[str, ...]:
        """What the source may call a column."""
        return (column in self.columns and self.columns[column].stored_as) or (column,)

    @property
    def stored_columns(self) -> list[str]:
        """The columns that the source must hold."""
        return list(dict.fromkeys([*self.columns, *([self.unit] if self.unit else [])]))


@dataclass(frozen=True, eq=False)
class DatasetSpec:
    name: str
    scope: str
    budget: LifetimeBudget
    tables: Mapping[str, TableSpec]
    """The main table comes first."""
    ledger: Path | None = None
    constraints: tuple[str, ...] = ()
    path: Path | None = None

    @property
    def main(self) -> TableSpec:
        return self.tables[self.name]

    @property
    def files(self) -> list[Path]:
        """The dataset file and its code lists."""
        code_lists = [column.code_list for table in self.tables.values() for column in table.columns.values()]
        return [path for path in (self.path, *code_lists) if path]

    def identity(self) -> str:
        """A canonical text of all that affects answers. Paths, the budget and the ledger do not."""
        tables = [
            {
                "name": table.name,
                "columns": [column.identity() for column in table.columns.values()],
                "unit": [table.unit, table.per, table.public, table.max_rows],
                "slices": dict(table.slices),
                "reading": [table.csv.identity(), table.sheet],
                **({"via": asdict(table.via)} if table.via else {}),
            }
            for table in self.tables.values()
        ]
        return json.dumps({"tables": tables, "constraints": self.constraints}, sort_keys=True, default=str)
