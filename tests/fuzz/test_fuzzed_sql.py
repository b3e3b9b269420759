"""Each mangled query or constraint gives a result, or a refusal that spends nothing."""

from pathlib import Path

import polars as pl

import plb_engine as plb
from fuzz.mutations import result_or_refusal, rounds, spliced
from sql.compile_tables import SLICES

FIXTURES = Path(__file__).parents[1] / "sql" / "fixtures"
QUERIES = [
    line for path in sorted(FIXTURES.glob("*.sql")) for line in path.read_text().splitlines() if line[:1].isalpha()
]
WORDS = [
    *("site", "product", "age", "amount", "day", "member", "user_id", "band", "shop", "shop.*", '""', "*", "?", "$1"),
    *("0", "-1", "0.5", "1e308", "1e999", "1e-320", "9223372036854775808", "NULL", "TRUE", "''", "'nan'", "'\0'"),
    *("DATE '9999-12-31'", "INTERVAL 9999999999 YEAR", "[]", "()", "(SELECT 1)", "COUNT(*)", "MEDIAN(day)", "SUM(age)"),
    *("DISTINCT", "ALL", "NOT", "AS", "OVER ()", "::INT", "::DATE", "::TEXT", "IS NULL", ",", "(", ")", "-", "%", "^"),
]
COLUMNS = {
    "site": {"values": ["south", "north", "east"]},
    "product": {"type": "text"},
    "age": {"type": "int", "bounds": [18, 95]},
    "amount": {"type": "float", "bounds": [0, 200]},
    "day": {"type": "date", "bounds": ["2026-01-01", "2026-03-31"]},
    "member": {"type": "bool"},
}


CONSTRAINTS = [
    "age >= 21 OR NOT member",
    "amount = age * 2",
    "member = (amount > 100)",
    "product = CASE WHEN big THEN 'p' ELSE site END",
    "site = 'north' AND day < DATE '2026-02-01' + age",
    "age = day - DATE '2025-12-01'",
    "product LIKE 'p%' OR band IN ('young')",
]
ROWS = pl.DataFrame({"user_id": list(range(60)) * 2}).with_columns(
    site=pl.lit("north"), product=pl.lit("p"), age=pl.col("user_id"), amount=1.5, day=pl.date(2026, 1, 2), member=True
)


def shop(**settings):
    budget = {"epsilon": 1e12, "delta": 0.1}
    return plb.Dataset(ROWS, name="shop", unit="user_id", budget=budget, columns=COLUMNS, slices=SLICES, **settings)


def test_mangled_queries():
    dataset, answered = shop(), 0
    for rng in rounds(300):
        sql = spliced(QUERIES, WORDS, rng)
        print(repr(sql))
        with result_or_refusal():
            answered += bool(repr(dataset.query(sql, rng.choice([1, 1e6]), 1e-9)))
    assert answered


def test_mangled_constraints():
    made = 0
    for rng in rounds(60):
        sql = spliced(CONSTRAINTS, WORDS, rng)
        print(repr(sql))
        with result_or_refusal():
            dataset = shop(constraints=[sql, *rng.sample(CONSTRAINTS, rng.choice([0, 1]))])
            made += dataset.synthesize(rng.choice([1, 1e3]), 1e-9, mechanism="independent", rows=50).table.height
    assert made
