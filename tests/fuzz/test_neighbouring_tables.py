"""Random SQL on tables that differ by one person: nothing fails on one alone, and no row changes another's values."""

import re
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plb_engine as plb
from fuzz.mutations import rounds
from plb_sql.compiler import compile_expression, compile_query
from plb_sql.errors import SqlError
from plb_sql.facts import UNIT, Facts, Kind, Table
from plb_sql.plan_trial import row_expressions
from sql_strategies import FACTS, TEMPLATES, sample_frame

PERSON = 7
CONSTANTS = {
    "int": ["0", "1", "-2", "1000", "2147483648", "9223372036854775807", "-9223372036854775807"],
    "float": ["0.0", "0.1", "49e0", "-1.5e0", "1e308", "5e-324", "'inf'::DOUBLE"],
    "bool": ["TRUE", "FALSE"],
    "text": ["''", "'a'", "'a b'", "'<OOD>'", "'é'", "'2024-01-31'", "'1e3'", "lpad('a', 1000, 'a')"],
    "date": ["DATE '2024-01-31'", "DATE '0001-01-01'", "DATE '9999-12-31'"],
    "timestamp": ["TIMESTAMP '2024-02-29 10:30:00'", "TIMESTAMP '9999-12-31 23:59:59'"],
}
COLUMNS = {
    "int": ["age", "change", "id::BIGINT"],
    "float": ["amount", "score"],
    "bool": ["member", f"id = {PERSON}", f"id <> {PERSON}", "id < 0", "site = 'north'"],
    "text": ["product", "product", "site", "id::VARCHAR"],
    "date": ["day"],
    "timestamp": ["seen"],
}
WORDS = {
    "pattern": ["", "a", "(a)|(b)", "(?x)a#", "(?x) a", "^", "$", ".*", r"\b", r"\B", r"(?-u:\B)", "(?P<n>a)", "(?i)ß"],
    "new": ["", "$1", "$", "${", r"\0\0", r"\1x", r"\9", "\\", "a" * 300],
    "format": ["", "polars", "iso", "iso:strict", "%%", "%Y%m%d", "%d/%b/%Y", "%Y-%m-%d %H:%M", "%p%I", "é%B", "%j%U"],
    "digits": ["0", "1", "-1", "3", "18", "-18", "1000"],
    "unit": ["year", "month", "week", "day", "hour", "second"],
    "function": ["ln", "log2", "log10", "sqrt", "cbrt", "exp", "sin", "tan", "asin", "atan", "tanh", "degrees"],
    "sign": ["/", "//", "%", "**", "*", "-"],
}
RISKY = {
    "int": [
        *("{int} {sign} {int}", "round({int}, {digits})", "CAST({any} AS INT)", "strlen({text})"),
        *("width_bucket({float}, 0, 100, 7)", "date_sub('{unit}', {date}, {timestamp})", "clamp({int}, 0, 5)"),
    ],
    "float": [
        *("{float} {sign} {float}", "{int} {sign} {float}", "{function}({float})", "log({float}, {float})"),
        *("atan2({float}, {int})", "round({float}, {digits})", "CAST({any} AS DOUBLE)", "CAST({any} AS DECIMAL(9, 2))"),
    ],
    "bool": [
        *("regexp_matches({text}, '{pattern}')", "regexp_full_match({text}, '{pattern}')", "CAST({any} AS BOOL)"),
        *("{any} = {any}", "{text} IN ({text}, {text})", "isinf({float})", "{text} ILIKE '{new}'"),
    ],
    "text": [
        *("regexp_replace({text}, '{pattern}', '{new}')", "regexp_replace({text}, '{pattern}', '{new}', 'g')"),
        *("regexp_extract({text}, '{pattern}', {digits})", "replace({text}, '{pattern}', '{new}')"),
        *("strftime({date}, '{format}')", "strftime({timestamp}, '{format}')", "CAST({any} AS VARCHAR)"),
        *("substr({text}, {int}, {int})", "left({text}, {int})", "right({text}, {int})", "trim({text}, '{pattern}')"),
        *("split_part({text}, '{pattern}', {digits})", "rpad({text}, {digits}, 'é')", "concat({any}, {any}, {any})"),
    ],
    "date": ["make_date({int}, {int}, {int})", "{date} + {int}", "CAST({text} AS DATE)"],
    "timestamp": [
        *("strptime({text}, '{format}')", "to_timestamp({float})", "{timestamp} - INTERVAL ({int}) {unit}"),
        "{timestamp} AT TIME ZONE 'Europe/London' AT TIME ZONE 'Asia/Tokyo'",
        *("CAST({text} AS TIMESTAMP)", "date_trunc('{unit}', {timestamp})"),
    ],
}
INNER = [
    *("MIN({any})", "MAX({any})", "COUNT({any})", "COUNT(DISTINCT {any})", "SUM({int})", "SUM({float})", "AVG({date})"),
    *("AVG({float}) FILTER ({bool})", "median({float})", "median({timestamp})", "quantile_disc({int}, 0.3)"),
    *("stddev({float})", "corr({int}, {float})", "regr_intercept({float}, {int})", "bool_or({bool})"),
    "SUM(DISTINCT clamp({int}, 0, 3))",
]
PICKS = ["arg_max({any}, {any})", "any_value({any})", "mode({any})", "first({any} ORDER BY {any} DESC)"]
ORDERED = ["row_number()", "rank()", "dense_rank()", "lag({any})", "lead({any}, {digits})", "first_value({any})"]
RUNNING = ["COUNT({any})", "SUM({int})", "SUM({float})", "AVG({float})", "MAX({any})", "last_value({any} IGNORE NULLS)"]
FRAMES = [
    *("{any}", "{any} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING", "{any} DESC GROUPS 1 PRECEDING"),
    *("{float} RANGE 2.5 PRECEDING", "{int} DESC RANGE 3 PRECEDING", "{timestamp} RANGE INTERVAL 9 DAY PRECEDING"),
]
OTHER = "(SELECT id AS who, {any} AS v, {int} AS k FROM t WHERE {bool}) o"
SOURCES = [
    "SELECT {any} AS v FROM t WHERE {bool}",
    "SELECT {inner} AS v FROM t WHERE {bool} GROUP BY id",
    "SELECT {inner} AS v FROM t GROUP BY id, {any} HAVING COUNT({any}) > 0",
    "SELECT {pick} AS v FROM t WHERE {bool} GROUP BY id",
    "SELECT DISTINCT id, {any} AS v FROM t WHERE {bool}",
    "SELECT {inner} OVER (PARTITION BY id, {any}) AS v FROM t WHERE {bool}",
    "SELECT {ordered} OVER (PARTITION BY id ORDER BY {any}) AS v FROM t WHERE {bool}",
    "SELECT {running} OVER (PARTITION BY id ORDER BY {frame}) AS v FROM t WHERE {bool}",
    "SELECT id, {int} AS v FROM t WHERE {bool} EXCEPT SELECT id, {int} FROM t WHERE {bool}",
    "SELECT concat(hash(id) % 7, hash({any}) % 3, md5({text})) AS v FROM t",
    "SELECT id, {text} AS v FROM t WHERE {bool} UNION ALL SELECT id, {text} FROM t WHERE {bool}",
    "SELECT v FROM t {side} JOIN " + OTHER + " ON id = who AND k = ({int})",
    "SELECT v FROM t {side} JOIN " + OTHER + " ON id = who AND k < ({int}) JOIN tags ON k >= least",
    "SELECT {any} AS v FROM t WHERE NOT EXISTS (SELECT 1 FROM " + OTHER + " WHERE who = id AND k <> ({int}))",
    "SELECT {any} AS v FROM t WHERE id IN (SELECT id FROM t WHERE {bool}) OR ({text}) IN (SELECT tag FROM tags)",
    "SELECT {any} AS v FROM t ANTI JOIN " + OTHER + " ON id = who AND k < ({int})",
    "SELECT {any} AS v FROM t, tags WHERE least = ({int}) AND (tag = 'a' AND ({bool}) OR least > 40 AND ({bool}))",
    "SELECT {any} AS v FROM t WHERE (id, {int}) IN (SELECT id, {int} FROM t WHERE {bool})",
    "SELECT (SELECT v FROM " + OTHER + " WHERE who = id ORDER BY k LIMIT 1) AS v FROM t",
    "SELECT concat(tag, {any}) AS v FROM t LEFT JOIN tags ON tag = ({text}) AND least < ({int})",
]
QUERIES = [
    "SELECT v, COUNT(*) FROM ({source}) GROUP BY v",
    "SELECT COUNT(v), COUNT(DISTINCT v) FROM ({source})",
    "SELECT {any} AS v, SUM(clamp({float}, 0, 9)) FILTER ({bool}), MAX(clamp({int}, 0, 9)) FROM t GROUP BY 1",
    "SELECT {inner} FROM t WHERE {bool}",
]
NOISY = (
    "SELECT {any} AS v, {ordered} OVER (ORDER BY {any}) AS w FROM (SELECT site, member, site::VARCHAR AS product, "
    "COUNT(*) AS id, COUNT(age) AS age, COUNT(*) % 9 AS change, AVG(amount) AS amount, -AVG(amount) AS score, "
    "MAX(day) AS day, MAX(day)::TIMESTAMP AS seen FROM t WHERE {bool} GROUP BY site, member) "
    "WHERE {bool} ORDER BY {any}"
)
PARTS = {
    "inner": INNER,
    "pick": PICKS,
    "ordered": ORDERED,
    "running": RUNNING,
    "frame": FRAMES,
    "source": SOURCES,
    "side": ["", "LEFT", "RIGHT", "FULL"],
    **WORDS,
}
TAGS = pl.DataFrame({"tag": ["a", "ab", "ab", None], "least": [-3, 1, 30, 50]})
TABLES = {
    "t": Table("t", FACTS, unit="id"),
    "tags": Table("tags", {"tag": Facts(Kind.TEXT), "least": Facts(Kind.INT)}, public_rows=TAGS),
}


def filled(template, rng, depth):
    return re.sub(r"\{(\w+)\}", lambda hole: piece(hole[1], rng, depth), template)


def piece(name, rng, depth):
    if name in PARTS:
        return filled(rng.choice(PARTS[name]), rng, depth)
    kind, luck = rng.choice(list(COLUMNS)) if name == "any" else name, rng.random()
    if depth == 0 or luck < 0.15:
        null = f"NULL::{kind.replace('float', 'double')}"
        return f"({rng.choice(rng.choices([COLUMNS[kind], CONSTANTS[kind], ['NULL', null]], [13, 6, 1])[0])})"
    rare = [f"CASE WHEN id = {PERSON} THEN {{{kind}}} {rest}END" for rest in ("", f"ELSE {{{kind}}} ")]
    options = rare if luck < 0.3 else RISKY[kind] if luck < 0.6 else TEMPLATES[kind]
    return f"({filled(rng.choice(options), rng, depth - 1)})"


@cache
def hostile_rows():
    return sample_frame(120, hostile=True)


def people(rng, count=16):
    """Rows of PERSON, and of a few others."""
    seed = rng.randrange(2**32)
    rows = hostile_rows().select(pl.col(name).shuffle(seed + i).head(count) for i, name in enumerate(FACTS))
    return rows.with_columns(pl.Series(UNIT, [PERSON] + [rng.randrange(4, 12) for _ in range(count - 1)]))


def compiled(compile_sql, sql):
    """None if it is refused. No random SQL may need the trial: each operation is meant to be total."""
    print(sql)
    try:
        return compile_sql(sql)
    except SqlError as error:
        assert "made-up" not in error.reason and "one row alone" not in error.reason
        return None


def evaluated(exprs, rows, engine="in-memory"):
    named = {f"value_{position}": expr for position, expr in enumerate(exprs)}
    assert all(expr.meta.is_row_separable(schema=rows.collect_schema()) for expr in named.values())
    return rows.lazy().with_columns(**named).select(list(named)).collect(engine=engine)


def test_a_value_depends_on_its_own_row_alone():
    """As for a dataset file's slices and `per`, which take the same path."""
    checked = 0
    for rng in rounds(120):
        sql, rows = piece("any", rng, rng.choice([1, 2, 3])), people(rng)
        if not (value := compiled(lambda sql: compile_expression(sql, TABLES["t"], origin="slice"), sql)):
            continue
        whole = evaluated([value.expr], rows)
        for engine in ("in-memory", "streaming"):
            is_person = rows[UNIT] == PERSON
            parts = [is_person, ~is_person, *(pl.int_range(len(rows), eager=True) == row for row in (-1, 0, 1, 2))]
            for kept in parts:
                part = evaluated([value.expr], rows.filter(kept), engine)
                assert_frame_equal(part, whole.filter(kept), check_exact=True)
        checked += 1
    assert checked


def test_a_person_s_rows_depend_on_that_person_alone():
    checked = 0
    for rng in rounds(30):
        sql, rows = filled(rng.choice(QUERIES), rng, rng.choice([0, 1, 2])), people(rng)
        if not (query := compiled(lambda sql: compile_query(sql, TABLES), sql)):
            continue

        def built(part, query=query):
            exprs = [pl.col(UNIT).cast(pl.Int64), *row_expressions(query)]
            return evaluated(exprs, query.rows.build({"t": part.lazy()}).collect(engine="in-memory"))

        whole = built(rows)
        # One id that is not a number makes all ids text.
        parts = [rows.clear(), *rows.reverse().partition_by(UNIT)]
        for together in (pl.concat(map(built, parts)), built(rows.cast({UNIT: pl.String}))):
            assert_frame_equal(together, whole, check_row_order=False, check_exact=True)
        checked += 1
    assert checked


def outcome(sql, rows):
    columns = {
        name: {"values": list(facts.values)}
        if facts.values
        else {"type": str(facts.kind)} | ({"bounds": list(facts.bounds)} if facts.bounds else {})
        for name, facts in FACTS.items()
    }
    source = rows.rename({UNIT: "id"}).cast({"site": pl.String})
    dataset = plb.Dataset(source, name="t", unit="id", budget={"epsilon": 1e9, "delta": 0.5}, columns=columns)
    try:
        dataset.query(sql, 1, 1e-6)
    except plb.PlbError as error:
        assert not error.spent
        return error.exit_code, str(error)
    return 0, ""


STAGED = [
    "SELECT COUNT(*) FROM t WHERE ({float}) > (SELECT AVG(clamp({float}, 0, 9)) FROM t WHERE {bool})",
    "SELECT SUM(clamp(n, 0, 9)) FROM t JOIN (SELECT change, COUNT({any}) AS n FROM t GROUP BY 1) USING (change)",
    "SELECT COUNT_IF(v > m) FROM (SELECT clamp({float}, 0, 9) AS v, AVG(v) OVER (PARTITION BY {bool}) AS m FROM t)",
    "SELECT k, COUNT(*) FROM (SELECT NTILE(3) OVER (ORDER BY clamp({int}, 0, 9)) AS k FROM t) GROUP BY k",
    "SELECT k, COUNT(id) FROM range(3) r(k) LEFT JOIN t ON k = ({int}) GROUP BY k",
]


@pytest.mark.parametrize(
    ("templates", "usual"), [(QUERIES, 6), ([NOISY], 2), (STAGED, 3)], ids=["rows", "noisy results", "stages"]
)
def test_exit_and_message_are_the_same_without_a_person(templates, usual):
    for rng in rounds(usual):
        sql, rows = filled(rng.choice(templates), rng, rng.choice([0, 1, 2])), people(rng)
        print(sql)
        neighbours = [rows, rows.filter(pl.col(UNIT) != PERSON), rows.head(1), rows.clear()]
        assert len({outcome(sql, each) for each in neighbours}) == 1
