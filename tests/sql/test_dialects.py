"""Other dialects mean what their own engines mean."""

import pytest
from polars.testing import assert_frame_equal

from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from sql.compile_tables import TABLES, connect, exact_answer, make_frames
from sql.test_compile_answers import comparable

FRAMES = make_frames()
KEYS = {
    "bigquery": {
        "DATE_TRUNC(day, MONTH)": "date_trunc('month', day)::DATE",
        "DATE_TRUNC(day, WEEK)": "day - dayofweek(day)::INT",
        "DATE_TRUNC(day, WEEK(MONDAY))": "date_trunc('week', day)::DATE",
        "EXTRACT(DAYOFWEEK FROM day)": "dayofweek(day) + 1",
        "EXTRACT(WEEK FROM day)": "strftime(day, '%U')::INT",
        "EXTRACT(ISOWEEK FROM day)": "week(day)",
        "FORMAT_DATE('%Y-%m', day)": "strftime(day, '%Y-%m')",
        "DATE_DIFF(day, DATE '2026-01-01', DAY)": "day - DATE '2026-01-01'",
        "DATE_DIFF(day, DATE '2026-01-01', WEEK)": "(day - DATE '2025-12-28') // 7",
        "DATE_SUB(day, INTERVAL 1 DAY)": "day - 1",
        "DIV(age, 10)": "age // 10",
        'IF(site = "north", SAFE_CAST(age AS STRING), NULL)': "if(site = 'north', age::TEXT, NULL)",
        "REGEXP_CONTAINS(product, r'[12]')": "product IN ('p1', 'p2')",
        "EXTRACT(HOUR FROM day AT TIME ZONE 'Asia/Tokyo')": "if(day IS NULL, NULL, 9)",
        "CAST(amount AS NUMERIC) = ROUND(amount, 3)": "if(amount IS NULL, NULL, false)",
        "age > $least": "age > 40",
    },
    "postgres": {
        "age / 10 * 10": "age // 10 * 10",
        "age / 10.0 > 4.2": "age > 42",
        "floor(amount / 50)": "floor(amount / 50)",
        "to_char(day, 'YYYY-MM')": "strftime(day, '%Y-%m')",
        "extract(dow FROM day)": "dayofweek(day)",
        "product ~ '1'": "product = 'p1'",
        "day >= '2026-03-01'::date - interval '1 month'": "day >= '2026-02-01'",
        "age > $least": "age > 40",
    },
    "snowflake": {
        "IFF(member, 'yes', 'no')": "if(member, 'yes', 'no')",
        "DATEADD(day, 3, day)": "day + 3",
        "DATEDIFF(month, '2026-01-15'::DATE, day)": "month(day) - 1",
        "TO_CHAR(day::DATE, 'YYYY-MM')": "strftime(day, '%Y-%m')",
        "TO_CHAR(day, 'YYYY-MM')": "strftime(day, '%Y-%m')",
        "DATE_TRUNC('week', day)": "date_trunc('week', day)::DATE",
        "DAYNAME(day)": "strftime(day, '%a')",
        "NVL(age, 0) > $least": "coalesce(age, 0) > 40",
        "HOUR(CONVERT_TIMEZONE('Asia/Tokyo', day))": "if(day IS NULL, NULL, 9)",
        "HOUR(CONVERT_TIMEZONE('Asia/Tokyo', 'UTC', day))": "if(day IS NULL, NULL, 15)",
        "DIV0(age, 0)": "if(age IS NULL, NULL, 0)",
    },
    "spark": {
        "date_format(day, 'yyyy-MM')": "strftime(day, '%Y-%m')",
        "dayofweek(day)": "dayofweek(day) + 1",
        "datediff(day, DATE '2026-01-01')": "day - DATE '2026-01-01'",
        "trunc(day, 'MM')": "date_trunc('month', day)::DATE",
        "date_add(day, 3)": "day + 3",
        "`age` DIV 10": "age // 10",
        "hour(from_utc_timestamp(day, 'Asia/Tokyo'))": "if(day IS NULL, NULL, 9)",
        "hour(to_utc_timestamp(day, 'Asia/Tokyo'))": "if(day IS NULL, NULL, 15)",
        "CAST(amount / 50 AS INT)": "floor(amount / 50)",
        "weekofyear(day)": "week(day)",
    },
    "tsql": {
        "[age] / 10": "age // 10",
        "DATEPART(month, day)": "month(day)",
        "DATEPART(weekday, day)": "dayofweek(day) + 1",
        "DATEDIFF(day, '2026-01-01', day)": "day - DATE '2026-01-01'",
        "EOMONTH(day)": "last_day(day)",
        "IIF(age > 40, 'old', 'young')": "if(age > 40, 'old', 'young')",
        "ISNULL(product, '') + 'x'": "coalesce(product, '') || 'x'",
        "LEN(product)": "length(product)",
    },
}
STATEMENTS = [
    (
        "postgres",
        "SELECT percentile_cont(0.2) WITHIN GROUP (ORDER BY age DESC) FROM shop",
        "SELECT quantile_cont(age, 0.8) FROM shop",
    ),
    (
        "snowflake",
        "SELECT RATIO_TO_REPORT(COUNT(*)) OVER () FROM shop GROUP BY member",
        "SELECT COUNT(*) / 300 FROM shop GROUP BY member",
    ),
    (
        "bigquery",
        "SELECT SAFE_DIVIDE(COUNTIF(amount > 50), COUNT(*)) FROM `p.d.shop`",
        "SELECT AVG(coalesce(amount > 50, 0)::INT) FROM shop",
    ),
    ("bigquery", "SELECT APPROX_QUANTILES(age, 100)[OFFSET(50)] FROM shop", "SELECT quantile_disc(age, 0.5) FROM shop"),
    (
        "postgres",
        "SELECT SUM(age) / COUNT(*), AVG(age) / 2 FROM public.shop",
        "SELECT SUM(age) // COUNT(*), AVG(age) / 2 FROM shop",
    ),
    (
        "tsql",
        "SELECT TOP 1 COUNT_BIG(*) AS n, AVG(age) FROM dbo.shop GROUP BY big ORDER BY n DESC",
        "SELECT COUNT(*) AS n, floor(AVG(age)) FROM shop GROUP BY big ORDER BY n DESC LIMIT 1",
    ),
    (
        "spark",
        "SELECT percentile(age, 0.5), percentile_approx(age, 0.5) FROM shop",
        "SELECT median(age), quantile_disc(age, 0.5) FROM shop",
    ),
    (
        "snowflake",
        "SELECT COUNT_IF(member), APPROX_PERCENTILE(age, 0.5), ZEROIFNULL(SUM(age)) FROM SHOP",
        "SELECT COUNT_IF(member), quantile_disc(age, 0.5), SUM(age) FROM shop",
    ),
]
GROUPED = "SELECT {0} AS k, COUNT(*) AS n FROM shop GROUP BY {0}"
CASES = [
    *(
        (dialect, GROUPED.format(theirs), GROUPED.format(ours))
        for dialect in KEYS
        for theirs, ours in KEYS[dialect].items()
    ),
    *STATEMENTS,
]


@pytest.fixture(scope="module")
def database():
    with connect(FRAMES) as connection:
        yield connection


@pytest.mark.parametrize(("dialect", "theirs", "ours"), CASES, ids=[f"{each[0]} {each[1][7:50]}" for each in CASES])
def test_the_meaning_is_kept(dialect, theirs, ours, database):
    answer = exact_answer(compile_query(theirs, TABLES, parameters={"least": 40}, dialect=dialect), FRAMES)
    truth = database.sql(ours).pl()
    truth.columns = answer.columns
    assert_frame_equal(comparable(answer, False), comparable(truth, False).cast(comparable(answer, False).schema))


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("bigquery", "SELECT DATE_TRUNC(day, MONTH), COUNT(*) FROM `shop` GROUP BY 1"),
        ("tsql", "SELECT TOP 3 site, COUNT(*) FROM shop GROUP BY site"),
        ("snowflake", "SELECT SUM(IFF(member, 1, 0)) FROM shop"),
        ("spark", "SELECT date_format(day, 'yyyy'), COUNT(*) FROM shop GROUP BY 1"),
    ],
)
def test_a_query_that_looks_like_another_dialect_is_told_so(dialect, sql):
    with pytest.raises(SqlError) as raised:
        compile_query(sql, TABLES)
    assert f"--dialect {dialect}" in raised.value.fix


@pytest.mark.parametrize(
    ("dialect", "key"), [("postgres", "to_char(day, 'DDth')"), ("spark", "date_format(day, 'yyyy-QQ')")]
)
def test_a_date_format_is_never_printed_as_its_letters(dialect, key):
    with pytest.raises(SqlError, match=r"template|date format"):
        compile_query(GROUPED.format(key), TABLES, dialect=dialect)


def test_nested_templates_are_refused_before_they_multiply():
    key = "to_char(" * 5 + "day" + ", 'Q W D Q W D')" * 5
    with pytest.raises(SqlError, match="adds more than"):
        compile_query(GROUPED.format(key), TABLES, dialect="postgres")


def test_a_refusal_that_no_dialect_lifts_gets_no_hint():
    with pytest.raises(SqlError) as raised:
        compile_query("SELECT IFF(member, 1, 0) FROM shop", TABLES)
    assert "--dialect" not in raised.value.fix
