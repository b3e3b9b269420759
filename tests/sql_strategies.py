"""Hypothesis strategies for row expressions, and for the cleaned tables that they run on.

`expressions(kind)` gives SQL that DuckDB and plb_sql both accept over the columns of `FACTS`.
"""

from datetime import date, datetime
from functools import cache

import polars as pl
from hypothesis import strategies as st
from sqlglot import exp

from plb_sql.facts import OOD, Facts, Kind, Value

FACTS = {
    "age": Facts(Kind.INT, (18, 95)),
    "change": Facts(Kind.INT, (-5, 7)),
    "amount": Facts(Kind.FLOAT, (0.0, 200.0)),
    "score": Facts(Kind.FLOAT, (-2.5, 4.0)),
    "member": Facts(Kind.BOOL),
    "site": Facts(Kind.CATEGORY, values=("south", "north", "East side")),
    "product": Facts(Kind.TEXT),
    "day": Facts(Kind.DATE, (date(2023, 11, 20), date(2024, 3, 10))),
    "seen": Facts(Kind.TIMESTAMP, (datetime(2024, 1, 25), datetime(2024, 3, 5, 12))),
}


def resolve(node: exp.Expr, facts=FACTS) -> Value | None:
    """A resolver for `translate` that knows the columns and nothing else."""
    if isinstance(node, exp.Column):
        return Value(pl.col(node.name), facts[node.name], frozenset([node.name]))
    return None


_LEAVES = {
    "int": ["age", "change", "0", "1", "3", "10", "(-2)"],
    "float": ["amount", "score", "0.5e0", "49e0", "(-1.5e0)"],
    "bool": ["member", "TRUE", "site = 'north'", "site <> 'south'", "site IN ('north', 'East side')"],
    "text": ["product", "CAST(site AS VARCHAR)", "'ab'", "''", "'a b'"],
    "date": ["day", "DATE '2024-01-31'"],
    "timestamp": ["seen", "TIMESTAMP '2024-02-29 10:30:00'"],
}


def _each(template: str, options: str) -> list[str]:
    return [template.replace("?", option) for option in options.split()]


def _choices(kind: str) -> list[str]:
    return [
        template.replace("?", f"{{{kind}}}")
        for template in (
            "CASE WHEN {bool} THEN ? WHEN {bool} THEN ? END",
            "CASE {int} WHEN 1 THEN ? ELSE ? END",
            "IF({bool}, ?, ?)",
            "COALESCE(?, ?)",
            "NULLIF(?, ?)",
            "LEAST(?, ?)",
            "GREATEST(?, ?)",
        )
    ]


TEMPLATES = {
    "int": [
        *_each("CAST({int} AS BIGINT) ? {int}", "+ - *"),
        *_each("{int} ? NULLIF({int}, 0)", "// %"),
        *_each("{int} ? 4", "// %"),
        *_each("?({int})", "- abs sign"),
        *_each("?({int}, -1)", "round trunc"),
        *_each("TRY_CAST({?} AS BIGINT)", "float bool"),
        *_each("?({date})", "year quarter month day dayofweek isodow dayofyear week isoyear yearweek decade"),
        *_each("EXTRACT(? FROM {timestamp})", "hour minute second dow month"),
        *_each("date_diff('?', {date}, {timestamp})", "year quarter month week day hour"),
        *_each("date_sub('?', {timestamp}, {date})", "year month day minute"),
        "TRY_CAST({int} * 0.5 AS BIGINT)",
        "TRY_CAST({int} AS TINYINT) + 0::BIGINT",
        "{date} - {date}",
        "length({text})",
        "strpos({text}, {text})",
        *_choices("int"),
    ],
    "float": [
        *_each("{float} ? {float}", "+ - *"),
        *_each("{float} ? {int}", "+ *"),
        *_each("{?} / NULLIF({?}, 0)", "int float"),
        *_each("?({float})", "- abs floor ceil round trunc"),
        *_each("round({float}, ?)", "-1 1 2"),
        "{float} / 49",
        "{float} % 4",
        "floor({float} / 20) * 20",
        "sqrt(abs({float}))",
        "pow({float}, 2)",
        "CAST({int} * 0.1 + 0.2 AS DOUBLE)",
        "epoch({timestamp})",
        *_choices("float"),
    ],
    "bool": [
        *(f"{{{kind}}} {sign} {{{kind}}}" for kind in _LEAVES for sign in ("=", "<", ">=", "IS DISTINCT FROM")),
        *_each("{?} IS NULL", " ".join(_LEAVES)),
        *_each("{bool} ? {bool}", "AND OR"),
        *_each("{text} ? 'a%'", "LIKE ILIKE"),
        *_each("?({text}, {text})", "starts_with ends_with contains"),
        "NOT {bool}",
        "{bool} IS NOT TRUE",
        "{int} <= {float}",
        "{date} < {timestamp}",
        "{date} >= '2024-01-15'",
        "{int} IN (1, 3, {int})",
        "{int} NOT IN (0, 20, NULL)",
        "{float} IN (0, 0.5, 49)",
        "{float} BETWEEN {int} AND {float}",
        "{text} NOT LIKE '%_b'",
        r"regexp_matches({text}, '^\w+\d')",
    ],
    "text": [
        *_each("?({text})", "lower upper trim ltrim rtrim reverse"),
        *_each("?({text}, {int} % 5)", "left right"),
        *_each("CAST({?} AS VARCHAR)", "int bool"),
        *_each("strftime({timestamp}, '?')", "%Y-%m %a/%-d/%b %H:%M %G-%V"),
        "{text} || {text}",
        "concat({text}, {int})",
        "concat_ws('-', {text}, {text})",
        "substr({text}, abs({int}) % 4, {int} % 4)",
        "substr({text}, 2)",
        "replace({text}, 'a', '$0')",
        "split_part({text}, ' ', 2)",
        "lpad({text}, 4, '0')",
        "regexp_extract({text}, '([a-z])b', 1)",
        r"regexp_replace({text}, '(a)', '\1$', 'g')",
        "dayname({date})",
        *_choices("text"),
    ],
    "date": [
        *_each("CAST(date_trunc('?', {date}) AS DATE)", "year quarter month week"),
        *_each("CAST({date} - INTERVAL 1 ? AS DATE)", "YEAR MONTH WEEK"),
        "{date} + CAST({int} % 100 AS INTEGER)",
        "CAST({timestamp} AS DATE)",
        "last_day({date})",
        "time_bucket(INTERVAL 10 DAY, {date})",
        "make_date(2024, abs({int}) % 12 + 1, 28)",
        *_choices("date"),
    ],
    "timestamp": [
        *_each("date_trunc('?', {timestamp})", "month week day hour"),
        *_each("{timestamp} + INTERVAL ({int} % 30) ?", "MONTH DAY MINUTE"),
        *_each("time_bucket(INTERVAL 5 ?, {timestamp})", "MONTH HOUR"),
        "CAST({date} AS TIMESTAMP)",
        "{date} + INTERVAL '1 month 2 hours'",
        *_choices("timestamp"),
    ],
}


@cache
def expressions(kind: str | None = None, depth: int = 3) -> st.SearchStrategy[str]:
    """SQL of a kind (int, float, bool, text, date or timestamp), or of any."""
    if kind is None:
        return st.one_of(expressions(each, depth) for each in TEMPLATES)
    leaves = st.sampled_from(_LEAVES[kind])
    return leaves if depth == 0 else st.one_of(leaves, *[_filled(kind, depth)] * 3)


@st.composite
def _filled(draw, kind: str, depth: int) -> str:
    first, *rest = draw(st.sampled_from(TEMPLATES[kind])).split("{")
    holes = [piece.split("}") for piece in rest]
    return first + "".join(f"({draw(expressions(hole, depth - 1))}){after}" for hole, after in holes)


def _ordinary(facts: Facts) -> st.SearchStrategy:
    match facts.kind:
        case Kind.INT:
            return st.integers(*facts.bounds)
        case Kind.FLOAT:
            return st.integers(*(int(end * 8) for end in facts.bounds)).map(lambda eighths: eighths / 8)
        case Kind.DATE:
            return st.dates(*facts.bounds)
        case Kind.TIMESTAMP:
            return st.datetimes(*facts.bounds)
        case Kind.CATEGORY:
            return st.sampled_from(facts.labels)
        case Kind.TEXT:
            return st.text("abAB1 é", max_size=5)
    return st.booleans()


HOSTILE = {
    Kind.INT: [-(2**63), 2**63 - 1, -1, 0, 2**31, -(2**53) - 1, 10**6],
    Kind.FLOAT: [float("inf"), float("-inf"), -0.0, 0.0, 1.7e308, -1e300, 5e-324, 2.0**63, 0.1],
    Kind.BOOL: [True, False],
    Kind.CATEGORY: [OOD],
    Kind.TEXT: ["", "\x00", "(", "nan", "-inf", "1e999", OOD, "ß\u0130\U0001f600e\u0301", "0000-01-01", "x" * 500],
    Kind.DATE: [date.min, date.max, date(1969, 12, 31), date(2000, 2, 29)],
    Kind.TIMESTAMP: [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 999_999)],
}
"""The worst cells that cleaning lets through."""


def frames(*, hostile: bool = False, min_rows: int = 1, max_rows: int = 8) -> st.SearchStrategy[pl.DataFrame]:
    """Cleaned tables: within their bounds, or with hostile cells mixed in."""
    cells = {
        name: st.one_of(_ordinary(facts), st.sampled_from([*HOSTILE[facts.kind], None] if hostile else [None]))
        for name, facts in FACTS.items()
    }
    schema = {name: facts.dtype for name, facts in FACTS.items()}
    rows = st.lists(st.fixed_dictionaries(cells), min_size=min_rows, max_size=max_rows)
    return rows.map(lambda drawn: pl.DataFrame(drawn, schema=schema))


def sample_frame(rows: int, *, hostile: bool = False) -> pl.DataFrame:
    """A fixed table that holds each column's extremes and NULL, for running many expressions on many rows."""
    columns = []
    for seed, (name, facts) in enumerate(FACTS.items()):
        pool = pl.Series(name, [*_spread(facts), *(HOSTILE[facts.kind] * 2 if hostile else []), None], facts.dtype)
        columns.append(pl.concat([pool, pool.sample(rows, with_replacement=True, seed=seed)]).head(rows))
    return pl.DataFrame(columns)


def _spread(facts: Facts) -> list:
    if facts.bounds is None:
        return facts.labels or ([True, False] if facts.kind is Kind.BOOL else ["", "ab", " Ab1 é", "a b a", "b7"])
    low, high = facts.bounds
    if facts.kind is Kind.FLOAT:
        return [low, high, 0.0, 0.5, 2.5, *(low + (high - low) * step / 16 for step in range(1, 16, 2))]
    return [low + (high - low) * step // 12 for step in range(13)]
