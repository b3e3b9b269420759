"""SQL cannot add more than a fixed number of bytes for one person, and ordinary queries lose nobody."""

import json
import re

import polars as pl
import pytest

import plb_engine as plb
from plb_sql.compiler import compile_query
from plb_sql.facts import UNIT, Facts, Kind, Table
from plb_sql.limits import MAX_BYTES_PER_UNIT
from sql.compile_tables import TABLES


def lookup(name, keys):
    return Table(name, {"n": Facts(Kind.INT)}, public_rows=pl.DataFrame({"n": keys}))


LOOKUPS = {
    "numbers": lookup("numbers", range(4000)),
    "months": lookup("months", range(12)),
    "repeats": lookup("repeats", pl.int_range(100_000, eager=True) % 100),
}
WIDE_LETTER = "\N{MATHEMATICAL SCRIPT CAPITAL A}"
PADDED = f"lpad(product, 1000, '{WIDE_LETTER}')"


def compiled(sql):
    return compile_query(sql, TABLES | LOOKUPS)


def people_kept(query, rows_of_seven):
    shop = pl.DataFrame({UNIT: [7] * rows_of_seven + [8]}).with_columns(
        age=pl.int_range(pl.len()) % 100, product=pl.lit("a")
    )
    return set(query.rows.build({"shop": shop.lazy()}).select(UNIT).unique().collect()[UNIT])


@pytest.mark.parametrize(
    ("sql", "light", "heavy"),
    [
        (f"SELECT COUNT({PADDED}) FROM (SELECT * FROM shop WHERE age < 100) CROSS JOIN numbers", 2, 40),
        (f"SELECT COUNT({PADDED}) FROM shop, months", 500, 2500),
        (f"SELECT COUNT({PADDED}) FROM shop JOIN repeats ON n = age", 5, 30),
        (f"SELECT COUNT({PADDED}) FROM shop JOIN (SELECT user_id FROM shop) b USING (user_id)", 50, 200),
        (f"SELECT COUNT(*) FROM shop WHERE EXISTS (SELECT 1 FROM numbers WHERE {PADDED} <> n::VARCHAR)", 2, 40),
        (f"SELECT COUNT({PADDED}) FROM shop", 20_000, 26_000),
        (f"SELECT COUNT(*) FROM shop WHERE {PADDED} <> ''", 20_000, 26_000),
        (f"SELECT COUNT(s) FROM (SELECT user_id, MAX({PADDED}) AS s FROM shop GROUP BY user_id)", 5000, 26_000),
        (f"SELECT COUNT({PADDED}) FROM (SELECT product FROM shop UNION ALL SELECT product FROM shop)", 5000, 13_000),
        ("SELECT COUNT(*) FROM shop, numbers", 100, 2600),
    ],
    ids=["cross", "small", "by key", "private", "exists", "alone", "where", "grouped", "union", "no text"],
)
def test_a_person_who_would_grow_past_the_limit_is_left_out_and_a_note_warns_of_it(sql, light, heavy):
    query = compiled(sql)
    assert (people_kept(query, light), people_kept(query, heavy)) == ({7, 8}, {8})
    assert "leaves out any unit" in query.notes[0]


def test_the_note_states_the_very_limit():
    query = compiled(f"SELECT COUNT({PADDED}) FROM shop")
    most = int(re.search(r"over ([\d,]+) rows", query.notes[0])[1].replace(",", ""))
    assert 0.9 * MAX_BYTES_PER_UNIT < most * 4000 < 1.02 * MAX_BYTES_PER_UNIT
    assert (people_kept(query, most), people_kept(query, most + 1)) == ({7, 8}, {8})


def test_no_reader_is_asked_to_pad_rows_before_the_limit_applies():
    assert compiled(f"SELECT COUNT(*) FROM shop WHERE {PADDED} <> ''").rows.scans == [("shop", ())]


def test_queries_with_different_limits_do_not_share_their_rows():
    plain, padded = (compiled(f"SELECT COUNT({each}) FROM shop").rows for each in ("product", PADDED))
    assert plain.identity != padded.identity


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n, AVG(age) FROM shop, months GROUP BY n",
        "SELECT lpad(product, 10, '0') || '-' || upper(replace(product, '&', 'and')), COUNT(*) FROM shop GROUP BY 1",
        f"SELECT {', '.join(f'SUM(CASE WHEN age = {age} THEN 1 ELSE 0 END)' for age in range(100))} FROM shop",
        "SELECT SUM(n) FROM shop JOIN numbers ON n = age",
        "SELECT SUM(n) FROM (SELECT user_id, MAX(age) AS top FROM shop GROUP BY 1) JOIN numbers ON n <= top",
    ],
    ids=["small fan-out", "cleaning", "pivot", "unique key", "one row each"],
)
def test_an_ordinary_query_keeps_a_person_with_a_million_rows(sql):
    query = compiled(sql)
    assert (people_kept(query, 1_000_000), query.notes) == ({7, 8}, ())
    assert "limited" not in query.rows.identity


def test_the_note_reaches_the_answer_whoever_is_in_the_table(tmp_path):
    pl.DataFrame({"person": range(50), "product": "a"}).write_csv(tmp_path / "shop.csv")
    columns, budget = {"product": {"type": "text"}}, {"epsilon": 2, "delta": 1e-6}
    dataset = {"name": "shop", "source": "shop.csv", "unit": "person", "budget": budget, "columns": columns}
    (tmp_path / "shop.yaml").write_text(json.dumps(dataset))
    result = plb.Dataset.from_yaml(tmp_path / "shop.yaml").query(f"SELECT COUNT({PADDED}) AS n FROM shop", 1)
    assert any("leaves out any unit" in note for note in result.notes)
