"""A compiled query: everything that follows from its text and the public facts, before any row is read."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from fractions import Fraction

import polars as pl

from plb_sql.facts import Facts, Kind

VERSION = "__version"
"""The column that tells apart copies of a result which are stacked, each with other noise."""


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
    """The most rows that any step makes of a unit's only row. It sizes the work, and bounds nothing."""
    periods: frozenset[date] | None = None
    """Under `unit.per`, the only periods whose rows matter. None is every period."""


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

    Keys have their `facts.dtype`, aggregates and windows are Float64 (dates as in Argument), and grouping flags are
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
class Window:
    """A Float64 column that is worked out from all the rows that HAVING leaves, and may use earlier windows."""

    name: str
    argument: Output
    of: Callable[[pl.Expr], pl.Expr]
    """From the argument to the result, for each VERSION apart."""
    least: Callable[[pl.Expr], pl.Expr] | None = None
    """From a number for each row to the least among the rows whose argument a result draws on. A rank has none."""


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
    windows: tuple[Window, ...] = ()
    qualify: pl.Expr | None = None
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


def key_column(position: int) -> str:
    return f"key_{position}"


def aggregate_column(position: int) -> str:
    return f"aggregate_{position}"


def grouping_column(position: int) -> str:
    """The flag that is 1 where the key at this position is rolled up."""
    return f"grouping_{position}"
