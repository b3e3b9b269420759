"""Joins are made on the equalities that a query implies, in an order that pairs no row with a whole lookup table."""

import pytest

from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from sql.compile_tables import TABLES, connect, exact_answer, make_frames

FRAMES = make_frames()
EITHER = "(place = site AND rate > 1 AND age < 50) OR (age > 60 AND (SITE = place) AND rate < 1)"


def assert_as_duckdb(sql):
    query = compile_query(sql, TABLES)
    assert exact_answer(query, FRAMES).rows() == connect(FRAMES).sql(sql).fetchall() != [(0,)]
    return query


@pytest.mark.parametrize(
    "rows",
    [
        f"sales, sites WHERE {EITHER}",
        f"sites, sales WHERE member AND ({EITHER})",
        f"sales JOIN sites ON {EITHER}",
        f"sales LEFT JOIN sites ON {EITHER} WHERE region IS NULL",
        "sales JOIN sites ON rate > 0.5 WHERE place = site",
        "sales, sites far, sites near WHERE far.region = near.region AND near.place = site",
        "sites far, sites near, sales WHERE far.region = near.region AND near.place = site",
    ],
)
def test_a_row_meets_only_its_own_lookup_row(rows):
    """With `unit: row` any other plan is refused."""
    assert assert_as_duckdb(f"SELECT COUNT(*) FROM {rows}").rows.max_rows == 1


@pytest.mark.parametrize(
    "rows",
    [
        "shop, sites WHERE place = site OR rate > 1",
        "shop, sites WHERE NOT (place = site OR place = site)",
        "shop, visits, people WHERE shop.user_id = id AND visits.user_id = id",
        "shop s, visits v WHERE (s.user_id = v.user_id AND age < 40) OR (v.user_id = s.user_id AND minutes < 9)",
        "shop JOIN sites ON rate > 0 RIGHT JOIN people ON id = user_id WHERE coalesce(age, 0) = coalesce(rate, 0)",
    ],
)
def test_no_row_is_gained_or_lost(rows):
    assert_as_duckdb(f"SELECT COUNT(*) FROM {rows}")


def test_columns_keep_their_written_order():
    rows = "SELECT * FROM people, (SELECT least AS a FROM tags) x, (SELECT least AS b FROM tags) y WHERE b = id"
    assert_as_duckdb(f"SELECT SUM(third), SUM(fourth) FROM ({rows}) t(i, h, third, fourth)")


def test_the_unit_in_only_one_arm_pairs_different_people():
    with pytest.raises(SqlError, match="different people"):
        compile_query("SELECT COUNT(*) FROM shop s, visits v WHERE s.user_id = v.user_id OR age = minutes", TABLES)
