"""Each mangled query gives an answer, or a refusal that spends nothing."""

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


def test_mangled_queries():
    rows = pl.DataFrame({"user_id": range(60)}).with_columns(
        site=pl.lit("north"),
        product=pl.lit("p"),
        age=pl.col("user_id"),
        amount=1.5,
        day=pl.date(2026, 1, 2),
        member=True,
    )
    budget = {"epsilon": 1e12, "delta": 0.1}
    shop = plb.Dataset(rows, name="shop", unit="user_id", budget=budget, columns=COLUMNS, slices=SLICES)
    answered = 0
    for rng in rounds(300):
        sql = spliced(QUERIES, WORDS, rng)
        print(repr(sql))
        with result_or_refusal():
            try:
                answered += bool(repr(shop.query(sql, rng.choice([1, 1e6]), 1e-9)))
            except plb.PlbError as error:
                assert not error.spent
                raise
    assert answered
