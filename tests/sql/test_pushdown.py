"""Tests that reach a scan early drop rows there, and change no answer."""

import pytest

from plb_sql.compiler import compile_query
from sql.compile_tables import TABLES, connect, exact_answer, make_frames

FRAMES = make_frames()


@pytest.fixture(scope="module")
def database():
    with connect(FRAMES) as connection:
        yield connection


@pytest.mark.parametrize(
    ("rows", "read"),
    [
        ("shop JOIN sites ON place = site WHERE rate > 1", "site = 'south'"),
        ("sites, shop WHERE place = site AND region = 'cold' AND member", "site = 'north' AND member"),
        ("shop, sites a, sites b WHERE a.place = site AND a.region = b.region AND b.rate > 1", "site = 'south'"),
        ("shop JOIN tags ON least = age + 1 WHERE tag = 'b' OR age < 99", "true"),
        ("shop, sites WHERE place = site AND (rate > 1 AND age < 40 OR age > 80 AND rate < 1)", "age < 40 OR age > 80"),
        ("shop JOIN sites ON place = site WHERE rate > 1 OR age < 40", "true"),
        ("shop JOIN sites ON place = site WHERE NOT (rate > 1 AND age < 40)", "true"),
        ("shop LEFT JOIN sites ON place = site WHERE rate IS NULL OR rate > 1", "true"),
        ("shop LEFT JOIN (SELECT * FROM sites WHERE rate > 1) ON place = site", "true"),
        (
            "(SELECT site, COUNT(*) OVER (PARTITION BY user_id) AS n FROM shop), sites "
            "WHERE place = site AND rate > 1 AND n > 7",
            "true",
        ),
    ],
)
def test_the_reader_is_told_what_the_query_needs(rows, read, database):
    sql = f"SELECT COUNT(*) FROM {rows}"
    query = compile_query(sql, TABLES)
    assert exact_answer(query, FRAMES).rows() == database.sql(sql).fetchall() != [(0,)]
    ((_, tests),) = query.rows.scans
    shop = FRAMES["shop"]
    shop = shop.with_columns(**{test.prefix + name: name for test in tests for name in test.columns})
    passing = shop.filter(True, *(test.holds for test in tests))
    assert [(passing.height,)] == database.sql(f"SELECT COUNT(*) FROM shop WHERE {read}").fetchall()
