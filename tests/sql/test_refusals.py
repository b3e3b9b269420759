"""Refusals give a place, a reason and a way forward, and nothing else ever escapes."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from plb_sql.compiler import compile_expression, compile_query
from plb_sql.errors import SqlError
from sql.compile_tables import TABLES


def fixture_lines(name):
    return [line for line in (Path(__file__).parent / "fixtures" / name).read_text().splitlines() if line[:2] != "--"]


def refusal(sql, tables=TABLES):
    with pytest.raises(SqlError) as raised:
        compile_query(sql, tables)
    return raised.value


def with_slices(**slices):
    return {"shop": replace(TABLES["shop"], slices=slices)}


@pytest.mark.parametrize("line", fixture_lines("refused.sql"))
def test_refused_with_the_offending_part_underlined(line, caplog):
    sql, expected = line.split(" -- ")
    words, underlined = expected.split(" | ")
    error = refusal(sql)
    origin, shown, carets = error.place.split("\n")
    assert words in f"{error.reason} {error.fix}"
    assert error.fix
    assert origin == "query:1"
    assert shown[carets.index("^") : len(carets)] == underlined
    assert not caplog.records


def test_place_names_the_line_and_disarms_control_characters():
    error = refusal('SELECT\n\tSUM("a\x1b[2Jb")\nFROM shop')
    assert error.place == 'query:2\n SUM("a\ufffd[2Jb")\n     ^^^^^^^^'
    assert "\x1b" not in error.reason


def test_fault_in_a_slice_is_shown_in_the_slice():
    error = refusal("SELECT SUM(twice) FROM shop", with_slices(twice="2 * amont"))
    assert error.place == "slices.twice:1\n2 * amont\n    ^^^^^"


def test_slices_cannot_form_a_cycle():
    assert "a -> b -> a" in refusal("SELECT SUM(a) FROM shop", with_slices(a="b + 1", b="a + 1")).reason


@pytest.mark.parametrize("sql", ["SUM(age)", "SELECT age FROM shop", "age AS a", "age; age", "", "*", "age, age"])
def test_expression_must_be_one_scalar(sql):
    with pytest.raises(SqlError) as raised:
        compile_expression(sql, TABLES["shop"], origin="constraints")
    assert raised.value.place.startswith("constraints:1\n")


DOUBLING_CTES = ", ".join(f"t{i + 1} AS (SELECT user_id FROM t{i} a JOIN t{i} b USING (user_id))" for i in range(40))
OVERSIZED = {
    "longer than": "SELECT COUNT(*) FROM shop WHERE age IN (" + "1," * 60_000 + "1)",
    "nested more than": "SELECT SUM(" + "(" * 5_000 + "age" + ")" * 5_000 + ") FROM shop",
    "nested too deeply": "SELECT COUNT(*) FROM shop WHERE " + "NOT " * 5_000 + "big",
    "too deeply": "SELECT COUNT(*) FROM shop" + " JOIN shop" * 40,
    "operators deep": "SELECT SUM(age" + " + 1" * 5_000 + ") FROM shop",
    "terms": "SELECT age AS a0, " + ", ".join(f"a{i} + a{i} AS a{i + 1}" for i in range(40)) + " FROM shop",
    "grouping sets": "SELECT COUNT(*) FROM shop GROUP BY CUBE (" + ", ".join(f"age + {i}" for i in range(60)) + ")",
    "times": f"WITH t0 AS (FROM shop), {DOUBLING_CTES} SELECT COUNT(*) FROM t40",
    "never closed": "SELECT 'a",
    "Unicode": "SELECT '\udc80'",
}


@pytest.mark.parametrize("words", OVERSIZED)
def test_limits(words):
    error = refusal(OVERSIZED[words])
    assert words in error.reason
    assert len(error.place) < 300


def test_slices_cannot_grow_without_limit():
    doubling = {f"s{i + 1}": f"s{i} + s{i}" for i in range(20)}
    assert "terms" in refusal("SELECT SUM(s20) FROM shop", with_slices(s0="age", **doubling)).reason
    chain = {f"s{i + 1}": f"s{i}" for i in range(500)}
    assert "deep" in refusal("SELECT SUM(s500) FROM shop", with_slices(s0="age", **chain)).reason


def mangled_queries(count, seed):
    rng = random.Random(seed)
    lines = [line.split(" -- ")[0] for name in ("accepted.sql", "refused.sql") for line in fixture_lines(name)]
    queries = [line.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split() for line in lines]
    for _ in range(count):
        words, donor = list(rng.choice(queries)), rng.choice(queries)
        position, start = rng.randrange(len(words)), rng.randrange(len(donor))
        words[position : position + rng.randrange(3)] = donor[start : start + rng.randrange(3)]
        yield " ".join(words)


def test_mangled_queries_compile_or_are_refused():
    compiled = 0
    for sql in mangled_queries(1_500, seed=0):
        try:
            compiled += bool(compile_query(sql, TABLES).text)
        except SqlError as error:
            assert "^" in error.place
    assert 0 < compiled < 1_500
