"""Meanings, bounds and refusals of row expressions, case by case."""

import math
import pickle
from datetime import date, datetime

import duckdb
import polars as pl
import pytest
import sqlglot
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.translate import as_number, condition, translate, unit_value
from plb_sql.facts import OOD, Facts, Kind, Value
from sql_strategies import FACTS, resolve

COLUMNS = FACTS | {
    "grade": Facts(Kind.CATEGORY, values=(10, 9, 2)),
    "code": Facts(Kind.CATEGORY, values=("01", "a", "A")),
    "visits": Facts(Kind.INT, (0, 10)),
    "n": Facts(Kind.INT),
    "x": Facts(Kind.FLOAT),
}


def known(node):
    if isinstance(node, exp.Column) and node.name == "uid":
        return unit_value("uid")
    return resolve(node, COLUMNS)


def compiled(sql):
    return translate(sqlglot.parse_one(sql, dialect="duckdb"), known)


def results(value, **cells):
    frame = pl.DataFrame([pl.Series(k, v, COLUMNS[k].dtype if k in COLUMNS else None) for k, v in cells.items()])
    return frame.with_columns(result=value.expr)["result"].to_list()


@pytest.mark.parametrize(
    "sql",
    """
    -7 // 2; 7 // -2; -7 % 2; 7 % -2; -7.5e0 // 2; -7.5e0 % 2; 7 / 0; 49 / 49; 2 ** 10; pow(0, -1); 1.0 % 0.1
    0.1 + 0.2 = 0.3; 3 * 0.1 = 0.3; round(2.5e0); round(-2.5e0); round(1.005, 2); round(-25, -1); round_even(2.5, 0)
    2.5e0::INT; 2.5::INT; '2.5'::INT; ' 1e2 '::INT; 'yes'::BOOL; TRY_CAST('x' AS INT); TRY_CAST(300 AS TINYINT)
    2.345::DECIMAL(5, 2); TRY_CAST(1000 AS DECIMAL(4, 2)); 1.50::TEXT; 2.5e-5::TEXT; 1e-5::TEXT; 2.5e-6::TEXT
    1e20::TEXT
    floor(log2(536870912)); log(1000); log(3, 81); ln(0); cbrt(27); degrees(pi()); atan2(1, 2); sign(-0.5)
    isinf(1 / 0)
    least(1, NULL); greatest(NULL, NULL); coalesce(NULL, 'a'); nullif(1, 1.0); NULL = NULL; NULL AND FALSE; 1 AND TRUE
    2 NOT IN (1, NULL); NULL IS NOT DISTINCT FROM NULL; '7' = 7; TRUE = 1
    substr('hello', 0, 2); substr('hello', -2); substr('hello', 3, -1); substr('héllo', -7, 4); left('hello', -1)
    split_part('a,b', ',', -1); split_part('a,b', ',', 0); split_part('ab', '', 1); replace('ab', '', 'x'); 'a' || NULL
    upper('ß'); lower('İ'); trim('xax', 'x'); rpad('a', 3, '.'); strlen('é'); position('l' IN 'héllo')
    concat('a', NULL); prefix('ab', 'a'); suffix('ab', 'a'); lpad('abc', 2, '0')
    '5%' LIKE '_!%' ESCAPE '!'; 'a.c' LIKE 'a.c'; 'abc' LIKE 'a.c'; 'É' ILIKE 'é'; 'ab' SIMILAR TO 'a'; 'ab' ~ 'b'
    regexp_matches('é', '\\w'); regexp_matches('A', 'a', 'i'); regexp_matches('5', '[x\\d]')
    regexp_replace('aa', 'a', '$')
    '2020-1-2'::DATE; '2020-01-02T03:04:05.5'::TIMESTAMP::TEXT; DATE '2020-01-31' = '2020-01-31 10:00:00'
    epoch(TIMESTAMPTZ '2020-01-31 22:00:00-05'); epoch('2020-01-31T01:00:00.5+05:30'::TIMESTAMPTZ)
    '2020-01-31 22:00:00-05'::TIMESTAMP; TIMESTAMP '2020-01-31 22:00:00' = '2020-01-31 22:00:00+00'
    TIMESTAMP '2020-01-31' + INTERVAL 1 MONTH; TIMESTAMP '2020-02-29' + INTERVAL '1 year 1 month'
    TIMESTAMP '2020-01-31' + 2 * INTERVAL 3 DAY; date_add(TIMESTAMP '2020-01-31', INTERVAL 1 HOUR)
    date_sub('month', DATE '2020-01-31', DATE '2020-02-29'); year(age(DATE '2020-03-01', DATE '2000-03-02'))
    epoch(TIMESTAMP '2020-01-02 00:00:01' - TIMESTAMP '2020-01-01'); date_part('century', DATE '2000-01-01')
    date_trunc('decade', TIMESTAMP '1969-12-31'); date_trunc('month', TIMESTAMP '1900-02-28 10:00:00')
    hour(TIMESTAMP '1969-12-31 23:30:00'); strptime('31/01/2020', '%d/%m/%Y'); monthname(DATE '2020-01-31')
    """.replace("\n", ";").split(";")[1:-1],
)
def test_constants_equal_duckdb(sql):
    expected = duckdb.execute(f"SELECT {sql}").fetchall()[0][0]
    ours = pl.select(compiled(sql).expr).item()
    assert ours == (pytest.approx(float(expected), rel=1e-15) if isinstance(ours, float) else expected)


@pytest.mark.parametrize(
    ("sql", "cells", "expected"),
    [
        ("age + 1", {"age": [200, 2**63 - 1]}, [201, None]),
        ("n // -1", {"n": [-(2**63), 4]}, [None, -4]),
        ("abs(n)", {"n": [-(2**63)]}, [None]),
        ("7 % n", {"n": [0, -4]}, [None, 3]),
        ("x / 0", {"x": [1.0, 0.0]}, [math.inf, None]),
        ("x - x > 5", {"x": [math.inf]}, [None]),
        ("COALESCE(x, 0.0 / 0.0)", {"x": [1.0, None]}, [1.0, None]),
        ("sqrt(x)", {"x": [-1.0]}, [None]),
        ("x::INT", {"x": [1e10, math.inf, 3.5]}, [None, None, 4]),
        ("clamp(x, 0, 10)", {"x": [-math.inf, 50.0, None]}, [0.0, 10.0, None]),
        ("width_bucket(x, 0, 100, 4)", {"x": [-1.0, 0.0, 25.0, 100.0]}, [0, 1, 2, 5]),
        ("x - x % 20", {"x": [39.5, -21.0]}, [20.0, -20.0]),
        ("day + 1", {"day": [date.max]}, [None]),
        ("make_date(2023, 2, n)", {"n": [28, 29, -1]}, [date(2023, 2, 28), None, None]),
        ("product::DATE", {"product": ["03/04/2020", "2020-01-02", "0000-01-01"]}, [None, date(2020, 1, 2), None]),
        ("to_timestamp(n)", {"n": [86_400, 2**62]}, [datetime(1970, 1, 2), None]),
        ("site = ' NORTH '", {"site": ["north", "south", OOD, None]}, [True, False, False, None]),
        ("site <> 'north'", {"site": [OOD, None]}, [True, None]),
        ("site NOT IN ('North', 'south')", {"site": ["north", OOD]}, [False, True]),
        ("site = '<OOD>'", {"site": ["north", OOD]}, [False, True]),
        ("site LIKE '%O%'", {"site": [OOD, None]}, [False, None]),
        ("site < 'p'", {"site": ["north", "south", OOD]}, [True, False, None]),
        ("lower(site) || '!'", {"site": ["East side", OOD, None]}, ["east side!", OOD, None]),
        ("concat(site, '!')", {"site": [None]}, ["!"]),
        ("length(site)", {"site": ["north", OOD]}, [5, None]),
        ("COALESCE(site, 'none') = 'North'", {"site": ["north", OOD, None]}, [True, False, False]),
        ("code = 'A'", {"code": ["a", "A"]}, [False, True]),
        ("code::INT", {"code": ["01", "a"]}, [1, None]),
        ("grade IN (9.0, '10')", {"grade": ["9", "10", "2", OOD]}, [True, True, False, False]),
        ("grade > 2.5", {"grade": ["10", "2", OOD]}, [True, False, None]),
        ("grade <> n", {"grade": ["9", OOD, None], "n": [9, 9, 9]}, [False, True, None]),
        ("COALESCE(grade, 0) * 2", {"grade": ["9", OOD, None]}, [18, None, 0]),
    ],
)
def test_cells(sql, cells, expected):
    assert results(compiled(sql), **cells) == expected


@pytest.mark.parametrize("ids", [[7, 10], ["7", "10"]])
@pytest.mark.parametrize(
    "sql",
    ["uid = 7", "uid = 7.0", "uid = ' 7'", "uid IN ('a', 7)", "uid % 2 = 1", "uid < 8", "uid < '8'", "uid LIKE '7%'"],
)
def test_unit_compares_alike_in_either_dtype(sql, ids):
    assert results(compiled(sql), uid=ids) == [True, False]


def test_text_ids_equal_no_number():
    assert results(compiled("uid <> 7"), uid=["a"]) == [True]
    assert results(compiled("uid % 2"), uid=["a"]) == [None]


@pytest.mark.parametrize(
    ("sql", "bounds"),
    [
        ("amount * 2 - age", (-95, 382)),
        ("score * change", (-20, 28)),
        ("change * change", (0, 49)),
        ("pow(score, 2)", (0, 16)),
        ("abs(score)", (0, 4)),
        ("sqrt(score)", (0, 2)),
        ("amount / visits", None),
        ("amount / NULLIF(visits, 0)", (0, 200)),
        ("ln(amount)", None),
        ("n + 1", None),
        ("n % 10", (-9, 9)),
        ("GREATEST(LEAST(x, 100), 0)", (0, 100)),
        ("LEAST(amount, 500)", (0, 500)),
        ("clamp(amount, -5, 500)", (-5, 500)),
        ("COALESCE(age, 0)", (0, 95)),
        ("CASE WHEN x > 0 THEN amount ELSE -1 END", (-1, 200)),
        ("grade", (2, 10)),
        ("member", (0, 1)),
        ("day - DATE '2023-11-20'", (0, 111)),
        ("day", (19_681, 19_792)),
        ("seen", (1_706_140_800, 1_709_640_000)),
    ],
)
def test_bounds(sql, bounds):
    assert as_number(compiled(sql)).facts.bounds == bounds


def test_a_constant_argument_has_a_value_in_each_row():
    assert results(as_number(compiled("1 + 1")), age=[1, 2, 3]) == [2.0, 2.0, 2.0]


def test_values_name_their_columns_and_can_be_pickled():
    value = pickle.loads(pickle.dumps(compiled("CASE WHEN member THEN age ELSE uid % 2 END")))
    assert value.columns == {"member", "age", "uid"}


def test_the_resolver_sees_a_node_before_its_children():
    def totals(node):
        return Value(pl.col("x"), Facts(Kind.FLOAT)) if isinstance(node, exp.Sum) else None

    assert results(translate(sqlglot.parse_one("SUM(secret) * 2"), totals), x=[4.0]) == [8.0]


@pytest.mark.parametrize(
    ("sql", "words", "underlined"),
    [
        ("site = 'nroth'", "Did you mean 'north'", "site = 'nroth'"),
        ("grade IN (9, 11)", "not a declared value", "grade IN (9, 11)"),
        ("code = ' a'", "not a declared value", "code = ' a'"),
        ("1 + SUM(age)", "aggregate", "SUM(age)"),
        ("1 + SUM(age) OVER ()", "window", "SUM(age) OVER ()"),
        ("age > (SELECT 1)", "subquery", "(SELECT 1)"),
        ("age IN (SELECT 1)", "subquery", "(SELECT 1)"),
        ("age < random()", "Random", "RANDOM()"),
        ("day < current_date", "Write the date", "CURRENT_DATE"),
        ("read_text('f') = 'a'", "not supported", "READ_TEXT('f')"),
        ("lowr(product)", "Did you mean lower", "LOWR(product)"),
        ("1 + (product * 2)", "Expected a number", "product * 2"),
        ("day > 2024", "Expected a date", "day > 2024"),
        ("day > '2024-02-30'", "cannot be read", "day > '2024-02-30'"),
        ("seen - seen", "date_diff", "seen - seen"),
        ("product LIKE product", "constant", "product LIKE product"),
        ("regexp_matches(product, '(')", "pattern", "REGEXP_MATCHES(product, '(')"),
        ("clamp(age, 9, 1)", "lower first", "CLAMP(age, 9, 1)"),
        ("clamp(age)", "arguments", "CLAMP(age)"),
        ("floor(day TO month)", "not supported", "FLOOR(day TO month)"),
        ("age::INT[]", "not supported", "CAST(age AS INT[])"),
        ("strftime(day, '%Z')", "%Z", "STRFTIME(day, '%Z')"),
    ],
)
def test_refusals(sql, words, underlined):
    with pytest.raises(SqlError) as refusal:
        compiled(sql)
    assert refusal.value.fix
    assert words in f"{refusal.value.reason} {refusal.value.fix}"
    assert refusal.value.node.sql("duckdb") == underlined


def test_text_is_neither_a_condition_nor_a_number():
    with pytest.raises(SqlError, match="true or false"):
        condition(sqlglot.parse_one("site"), known)
    with pytest.raises(SqlError, match="number"):
        as_number(compiled("site"))


def nested(template, innermost, depth):
    for _ in range(depth):
        innermost = template.format(innermost)
    return innermost


@pytest.mark.parametrize(
    ("template", "innermost"),
    [("{} / score", "x"), ("{} % change", "n"), ("round({}, 1)", "x"), ("substr({}, change)", "product")],
)
def test_size_grows_in_step_with_depth(template, innermost):
    shallow, deep = (len(compiled(nested(template, innermost, depth)).expr.meta.serialize()) for depth in (10, 20))
    assert deep < 2.5 * shallow


@pytest.mark.parametrize(
    "sql",
    [
        nested("{} + 1", "n", 200),
        nested("NULLIF({}, n)", "age", 20),
    ],
    ids=["depth", "operations"],
)
def test_limits(sql):
    with pytest.raises(SqlError, match="more than"):
        compiled(sql)


def test_a_long_case_takes_its_first_match():
    sql = "CASE " + " ".join(f"WHEN n <= {limit} THEN {limit}" for limit in range(0, 400, 2)) + " END"
    assert results(compiled(sql), n=[*range(400), None]) == [*(n + n % 2 for n in range(399)), None, None]
