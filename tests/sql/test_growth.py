"""SQL cannot make a person's text or rows grow without limit, and ordinary queries come nowhere near the limits."""

from dataclasses import replace

import duckdb
import polars as pl
import pytest

from plb_sql.compiler import compile_expression, compile_query
from plb_sql.errors import SqlError
from plb_sql.facts import UNIT, Facts, Kind, Table
from plb_sql.limits import MAX_FAN_OUT, MAX_TEXT_BYTES
from plb_sql.steps import WithResults
from sql.compile_tables import TABLES

NUMBERS = Table("numbers", {"n": Facts(Kind.INT)}, public_rows=pl.DataFrame({"n": range(1000)}))
WITH_NUMBERS = TABLES | {"numbers": NUMBERS}
LENGTHS = [0, 1, 999, 1000, 1001, 1666, 1667, 3333, 3334, 4999, 5000, 5001, 9999, 10_000, 10_001, 30_000]


def rows_of(sql, shop):
    query = compile_query(sql, WITH_NUMBERS)
    return query, query.rows.build({"shop": shop.lazy()}).collect(engine="in-memory")


def values(sql, texts):
    expr = compile_expression(sql, TABLES["shop"], origin="slice").expr
    return pl.DataFrame({"product": texts}).select(expr).to_series().to_list()


@pytest.mark.parametrize(
    "sql",
    [
        "product || product",
        "product || ''",
        "concat(product, NULL, 'é')",
        "concat(product, product, NULL, product, '')",
        "concat_ws('--', product, NULL, product)",
        "replace(product, 'a', 'aaaaaaaaaa')",
        "replace(product, 'aa', 'b')",
        "regexp_replace(product, 'a', 'bc')",
        "regexp_replace(product, '.', 'é-', 'g')",
        r"regexp_replace(product, '(a)(a)', '\0\2\2-', 'g')",
        "lower(product)",
    ],
)
def test_text_is_duckdb_s_or_null_if_it_grows_past_the_limit(sql):
    texts = [letter * length for letter in "aȺ" for length in LENGTHS]
    answers = duckdb.execute(f"SELECT {sql} FROM (SELECT unnest(?) AS product)", [texts]).fetchall()
    expected = [
        answer if len(answer.encode()) <= max(MAX_TEXT_BYTES, len(text.encode())) else None
        for text, (answer,) in zip(texts, answers, strict=True)
    ]
    assert values(sql, texts) == expected


@pytest.mark.parametrize(
    "step",
    ["replace(s, 'a', 'aaaaaaaaaa')", "s || s || s", "regexp_replace(s, '', 'aaa', 'g')", "concat_ws('-', s, s)"],
)
def test_subqueries_do_not_restart_the_limit_on_text(step):
    sql = "SELECT user_id, CASE WHEN user_id = 7 THEN lpad(product, 1000, 'a') ELSE '' END AS s FROM shop"
    for _ in range(4):
        sql = f"SELECT user_id, MIN({step}) AS s FROM ({sql}) GROUP BY user_id"
    query, rows = rows_of(f"SELECT COUNT(DISTINCT s) FROM ({sql})", pl.DataFrame({UNIT: [7, 8], "product": "a"}))
    texts = rows.sort(UNIT).select(query.aggregates[0].arguments[0].expr).to_series()
    assert texts[0] is None or len(texts[0]) <= MAX_TEXT_BYTES
    assert texts[1] is not None


def test_changes_of_case_cannot_be_chained_to_grow_text():
    sql = "product"
    for _ in range(11):
        sql = f"upper(regexp_replace({sql}, '[^a]', 'ΐ', 'g'))"
    assert values(sql, ["b", "a"])[0] is None


WIDE = "SELECT user_id FROM shop, numbers, tags a, tags b"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM shop, numbers a, numbers b WHERE user_id = 7",
        "SELECT COUNT(*) FROM (SELECT user_id, n AS m FROM shop, numbers) JOIN numbers ON n <> m",
        "SELECT COUNT(*) FROM shop, numbers a WHERE EXISTS (SELECT 1 FROM numbers b WHERE b.n < a.n)",
        "SELECT COUNT(*) FROM (SELECT user_id, n m FROM shop, numbers GROUP BY ALL), numbers",
        "WITH w AS (SELECT user_id FROM shop, numbers) SELECT COUNT(*) FROM w a JOIN w b USING (user_id)",
        f"SELECT COUNT(*) FROM ({' UNION ALL '.join([WIDE] * 4)})",
    ],
)
def test_joins_that_multiply_one_row_past_the_limit_are_refused(sql):
    with pytest.raises(SqlError, match=f"one row into .* limit is {MAX_FAN_OUT:,}") as raised:
        compile_query(sql, WITH_NUMBERS)
    assert "lookup" in raised.value.fix


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(DISTINCT lpad(a.product, 1000, 'a') || b.age) FROM shop a JOIN shop b USING (user_id), numbers",
        "SELECT " + ", ".join(f"COUNT(lpad(product || n, {1000 - i}, 'a'))" for i in range(50)) + " FROM shop, numbers",
    ],
    ids=["many rows", "many texts"],
)
def test_rows_times_text_is_limited_too(sql):
    with pytest.raises(SqlError, match="MB of one row"):
        compile_query(sql, WITH_NUMBERS)


@pytest.mark.parametrize(
    ("source", "heavy", "light_rows"),
    [
        ("shop a JOIN shop b USING (user_id)", 4000, 2**2),
        ("shop s" + "".join(f" JOIN shop s{i} USING (user_id)" for i in range(9)), 4, 2**10),
        ("shop a JOIN shop b USING (user_id), numbers", 51, 2**2 * 1000),
    ],
)
def test_a_person_whose_rows_a_join_would_multiply_past_the_limit_is_left_out(source, heavy, light_rows):
    _, rows = rows_of(f"SELECT COUNT(*) FROM {source}", pl.DataFrame({UNIT: [7] * heavy + [8] * 2}))
    assert rows[UNIT].to_list() == [8] * light_rows


def test_the_longest_chain_of_joins_does_not_double_the_work_at_each():
    joins = "".join(f" LEFT JOIN shop s{i} ON s{i}.user_id = s.user_id AND s{i}.age > s.age" for i in range(30))
    _, rows = rows_of(f"SELECT COUNT(*) FROM shop s{joins}", pl.DataFrame({UNIT: 7, "age": [20, 30]}))
    assert len(rows) == 2


THREE_TABLES = "shop s JOIN visits v USING (user_id) JOIN people ON id = s.user_id"
CLEANED = "lower(trim(replace(replace(split_part(product, '/', 1), 'St.', 'Street'), '&', 'and')))"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT "
        + ", ".join(f"SUM(CASE WHEN age = {age} AND member THEN amount ELSE 0 END)" for age in range(100))
        + f" FROM {THREE_TABLES}",
        f"SELECT {CLEANED}, site || ' ' || strftime(s.day, '%Y-%m'), AVG(minutes) FROM {THREE_TABLES} GROUP BY ALL",
        f"SELECT lpad(age::VARCHAR, 3, '0'), regexp_replace(product, '0+', '#', 'g') FROM {THREE_TABLES} GROUP BY ALL",
        "SELECT n, COUNT(*) FROM shop JOIN numbers ON age >= n GROUP BY n",
        "SELECT COUNT(*) FROM shop JOIN numbers a ON a.n = age JOIN numbers b ON b.n = age + 1, numbers c",
        "SELECT SUM(k) FROM (SELECT user_id, COUNT(*) AS k FROM shop, numbers GROUP BY user_id), numbers",
    ],
    ids=["pivot", "cleaning", "patterns", "thresholds", "unique keys", "grouped between"],
)
def test_ordinary_queries_are_not_refused(sql):
    assert compile_query(sql, WITH_NUMBERS).outputs


def test_a_large_lookup_table_may_be_joined_on_its_key():
    tables = TABLES | {"numbers": replace(NUMBERS, public_rows=pl.DataFrame({"n": range(2 * MAX_FAN_OUT)}))}
    assert compile_query("SELECT SUM(n) FROM shop JOIN numbers ON n = age", tables).outputs


def test_a_long_noisy_result_matches_a_row_no_more_often_than_was_planned():
    sql = "SELECT COUNT(*) FROM sales JOIN (SELECT age, AVG(amount) AS mean FROM sales GROUP BY age) USING (age)"
    query, ages = compile_query(sql, WITH_NUMBERS), pl.int_range(200_000, eager=True)
    for repeats in (1, 2):
        means = dict.fromkeys(query.stages, pl.DataFrame({"age": ages // repeats, "mean": 1.0}))
        rows = WithResults(query.rows.build, means)({"sales": pl.LazyFrame({"age": [20, 30]})})
        assert rows.collect(engine="in-memory").height == 2
