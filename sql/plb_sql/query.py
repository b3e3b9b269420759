"""A compiled query: everything that follows from its text and the public facts, before any row is read."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from fractions import Fraction

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_sql.facts import Facts, Kind

FIRST_DAY, LAST_DAY = -719_162, 2_932_896
"""The years 1 to 9999, in days from 1970."""
_MOMENTS = (Kind.DATE, Kind.TIMESTAMP)
PLACE = "__place"
"""The column that numbers a noisy table's rows, in the order of their keys."""


@dataclass(frozen=True, eq=False)
class RowTest:
    """A condition on one cleaned row of a table. It is never null, and puts `prefix` before each column's name."""

    holds: pl.Expr
    columns: frozenset[str]
    prefix: str = ""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that a query aggregates: FROM, joins, subqueries and WHERE.

    Claim: each output row depends on the rows of one unit alone (and on public tables), whatever their order.
    """

    identity: str
    """Equal for two queries only if they aggregate the same rows under the same column names."""
    reads: Mapping[str, frozenset[str]]
    """The declared columns that the whole query needs, for each private table."""
    build: Callable[[Mapping[str, pl.LazyFrame]], pl.LazyFrame]
    """From cleaned private tables to rows that keep UNIT and PERIOD. It can be pickled."""
    max_rows: int | None
    """A unit's rows here, at most. It is proved for `unit: row`; for people it may rest on declared limits."""
    scans: Sequence[tuple[str, Sequence[RowTest]]] = ()
    """Each use of a table, with tests that a row must pass to matter there. With no entry, every row matters."""
    growth: int = 1
    """The most rows of usual width that any step makes of a unit's only row. It sizes the work, and bounds nothing."""
    periods: frozenset[date] | None = None
    """Under `unit.per`, the only periods whose rows matter. None is every period."""


@dataclass(frozen=True, eq=False)
class Lineage:
    """How a key groups one column, or one lookup table. It lines up across all the queries over the same rows."""

    origin: Hashable
    positions: pl.Series
    """The key's position in `public`, for each value of the column or row of the table."""
    is_complete: bool
    """If not, cells beyond the column's bounds are not listed."""


@dataclass(frozen=True, eq=False)
class Key:
    """A group key."""

    identity: str
    facts: Facts
    value: pl.Expr
    """The key in canonical form: NULL beyond its bounds, no negative zero, never NaN."""
    public: pl.Series | None
    """For a public key, every value that a row can have, in output order; then OOD if possible; then null."""
    index: pl.Expr | None
    """For a public key, each row's position in `public`: UInt32, never null, always in range."""
    links: Mapping[Hashable, pl.Series] = field(default_factory=dict)
    """Positions in `public`. Those under one name line up across keys: the combinations that rows are expected in."""
    lineage: Callable[[], Lineage | None] = lambda: None
    """For a public key that one column or lookup table decides. It is worked out when it is first asked for."""


class Function(StrEnum):
    COUNT = "count"  # rows that pass the filter; COUNT(x) and COUNT_IF are filters
    COUNT_UNITS = "count_units"  # COUNT(DISTINCT unit)
    COUNT_DISTINCT = "count_distinct"
    SUM = "sum"
    AVG = "avg"
    VAR_POP = "var_pop"
    VAR_SAMP = "var_samp"
    STDDEV_POP = "stddev_pop"
    STDDEV_SAMP = "stddev_samp"
    COVAR_POP = "covar_pop"
    COVAR_SAMP = "covar_samp"
    CORR = "corr"
    REGR_SLOPE = "regr_slope"  # arguments in SQL's order: y, x
    REGR_INTERCEPT = "regr_intercept"
    QUANTILE_CONT = "quantile_cont"  # also MEDIAN
    QUANTILE_DISC = "quantile_disc"
    WEIGHTED_AVG = "weighted_avg"  # the weighted ones take x, then the weight
    WEIGHTED_RATIO = "weighted_ratio"  # SUM(w * x) / SUM(w), in which a NULL x counts as 0
    WEIGHTED_QUANTILE = "weighted_quantile"  # also WEIGHTED_MEDIAN
    MIN = "min"
    MAX = "max"


@dataclass(frozen=True, eq=False)
class Argument:
    """An aggregate's argument, not yet clamped.

    It is Float64 and never NaN; dates count days and timestamps seconds from 1970, and booleans are 0 or 1.
    For COUNT_DISTINCT it is canonical, already clamped, and of any dtype.
    """

    identity: str
    text: str
    """The SQL, for messages."""
    expr: pl.Expr
    kind: Kind
    bounds: tuple[float, float] | None
    most_values: int | None = None
    """For COUNT_DISTINCT, the most values that it can have on any table, if those can be listed."""
    is_weight: bool = False
    """Then it is never below 0."""
    is_loose: bool = False
    """Whether its bounds come from a column with `clip: auto`, and so are outer limits only."""


@dataclass(frozen=True, eq=False)
class Condition:
    """A Boolean that is never null."""

    identity: str
    expr: pl.Expr
    present: str | None = None
    """The identity of the argument x, when the condition is just `x IS NOT NULL`, as for COUNT(x)."""


@dataclass(frozen=True, eq=False)
class Aggregate:
    function: Function
    arguments: tuple[Argument, ...] = ()
    filter: Condition | None = None
    quantile: Fraction | None = None


@dataclass(frozen=True, eq=False)
class Output:
    """A result column: a total expression over columns named by `key_column`, `aggregate_column`, `grouping_column`.

    Keys have their `facts.dtype`, aggregates are Float64 (dates as in Argument), and grouping flags are
    Int64 0 or 1.
    """

    name: str
    expr: pl.Expr
    kind: Kind
    aggregates: tuple[int, ...]
    """The positions in `Query.aggregates` that it uses; with none, the column is exact."""


@dataclass(frozen=True, eq=False)
class Ordering:
    expr: pl.Expr
    descending: bool
    nulls_last: bool


def sort_arguments(order: Sequence[Ordering]) -> tuple[list[pl.Expr], list[bool], list[bool]]:
    """Polars' `by`, `descending` and `nulls_last`."""
    return [each.expr for each in order], [each.descending for each in order], [each.nulls_last for each in order]


@dataclass(frozen=True, eq=False)
class Query:
    text: str
    """The SQL in canonical spelling: equal for texts that differ only in spacing, comments or keyword case."""
    rows: Rows
    keys: tuple[Key, ...]
    grouping_sets: tuple[tuple[int, ...], ...]
    """Ascending positions in `keys`. A plain GROUP BY has one set, of all keys."""
    aggregates: tuple[Aggregate, ...]
    """Each distinct aggregate of SELECT, HAVING and ORDER BY, once."""
    outputs: tuple[Output, ...]
    having: pl.Expr | None = None
    order: tuple[Ordering, ...] = ()
    distinct: bool = False
    limit: int | None = None
    offset: int = 0
    trusts_max_rows: bool = False
    """Whether it reads people whose limit on rows is only declared."""
    parameters: frozenset[str] = frozenset()
    """The names of those that it uses. Their values end its `text`."""
    notes: tuple[str, ...] = ()
    """What a reader of the answer must know of the query itself."""
    stages: Mapping[str, "Composite"] = field(default_factory=dict)
    """The noisy results that its rows are joined to, by their names as tables. They must be worked out first."""
    equated: frozenset[tuple[str, str]] = frozenset()
    """The columns of those, as (stage, name), that noise decides and that rows are tested to equal."""
    is_part: bool = False
    """Whether more SQL follows, which may add up its cells."""
    may_have_empty_groups: bool = False
    """Whether its public keys can give groups that the exact answer lacks."""
    row_count: int | None = None
    """If later SQL must not see such groups, the position of the count that tells them from the others."""
    open_ids: frozenset[str] = frozenset()
    """The columns among its open keys whose values may each be one person's."""
    zeros: Callable[[Sequence[int]], NDArray[np.bool_]] | None = None
    """If some cells cannot occur: those among the cells of the public keys at these positions."""

    def noisy_table(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Its outputs as SQL over noisy results sees them, from a frame of the columns that they are made of."""
        columns = {
            output_column(place): from_number(each.expr, each.kind)
            if each.aggregates and each.kind in _MOMENTS
            else each.expr
            for place, each in enumerate(self.outputs)
        }
        return cells.with_columns(**columns).select(list(columns)).with_row_index(PLACE)


@dataclass(frozen=True, eq=False)
class Composite:
    """A statement of noisy tables, and SQL over them for `sandbox`."""

    parts: Mapping[str, Query]
    lookups: Mapping[str, pl.DataFrame]
    sql: str
    uncut_sql: str
    """Without a final LIMIT, so that its rows stay when the noise is drawn again."""
    columns: Mapping[str, Facts]
    """A PIVOT may make other ones."""
    exact: frozenset[str]
    """The columns whose values noise does not decide."""
    traced: str | None
    """If each row shows one cell of one part, that part. The SQL then has its PLACE for a last column."""
    needs_sorting: bool
    may_be_negative: bool
    """False if it cannot make a negative number of positive ones."""
    counts_groups: bool
    minds_rare_groups: bool
    """Whether it does more with groups than show them or add them up."""
    has_noisy_rows: bool
    """Whether noise may decide which rows it has."""
    text: str = ""
    parameters: frozenset[str] = frozenset()


def measured_queries(statement: Query | Composite) -> dict[str, Query]:
    """By name, each after those that it needs."""
    found: dict[str, Query] = {}
    for name, query in statement.parts.items() if isinstance(statement, Composite) else [("", statement)]:
        for stage in query.stages.values():
            found |= measured_queries(stage)
        found[name if query.row_count is None else f"{name}, counted"] = query
    return found


def from_number(number: pl.Expr, kind: Kind) -> pl.Expr:
    """The nearest whole number, date or timestamp to a float that counts ones, days or seconds."""
    if kind is Kind.INT:
        return number.round().cast(pl.Int64, strict=False)
    per_day, scale = (1, 1) if kind is Kind.DATE else (86_400, 1e6)
    within_calendar = number.clip(FIRST_DAY * per_day, (LAST_DAY + 1) * per_day - 1)
    return (within_calendar * scale).round().cast(pl.Int64, strict=False).cast(Facts(kind).dtype)


def unique_names(columns: Sequence[tuple[str, bool]]) -> list[str]:
    """Each column says whether it is noisy. A name that is taken, also by `_low` or `_high`, gains `_1`, `_2`..."""
    names, taken = [], set[str]()
    for wanted, is_noisy in columns:
        suffixes = ("", "_low", "_high") if is_noisy else ("",)
        name, repeats = wanted, 0
        while any((name + suffix).lower() in taken for suffix in suffixes):
            repeats += 1
            name = f"{wanted}_{repeats}"
        taken.update((name + suffix).lower() for suffix in suffixes)
        names.append(name)
    return names


def output_column(position: int) -> str:
    return f"__output_{position}"


def key_column(position: int) -> str:
    return f"key_{position}"


def aggregate_column(position: int) -> str:
    return f"aggregate_{position}"


def grouping_column(position: int) -> str:
    """The flag that is 1 where the key at this position is rolled up."""
    return f"grouping_{position}"
