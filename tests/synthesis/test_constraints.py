"""No synthetic row breaks a constraint, as DuckDB reads it."""

import duckdb
import polars as pl
import pytest

from plb_engine.errors import InputError
from synthesis.samples import CLINIC, clinic, dataset, distance

REAL = clinic(5000).with_columns(total=pl.col("cost") * 2 + 1)
COLUMNS = {**CLINIC, "total": {"type": "float", "bounds": [0, 1e7]}}


def constrained(*constraints, **settings):
    names = {"site", *(name for name in COLUMNS if name in " ".join(constraints))}
    return dataset(REAL, {name: COLUMNS[name] for name in sorted(names)}, constraints=list(constraints), **settings)


@pytest.mark.parametrize("mechanism", ["independent", "aim"])
@pytest.mark.parametrize(
    "constraints",
    [
        ["age >= 15 OR status IS NULL", "NOT member OR site = 'north'"],
        ["total = cost * 2 + 1", "cost <= total"],
        ["drug <> 'aspirin' OR day > DATE '2026-03-01'", "balance < -age"],
        ["age > 95", "ward IN (10, 20)"],
    ],
    ids=str,
)
def test_no_row_breaks_a_constraint(constraints, mechanism):
    table = constrained(*constraints).synthesize(1, 1e-6, mechanism=mechanism, rows=3000, seed=1).table
    assert table.height == 3000
    for constraint in constraints:
        broken, obeyed = (
            duckdb.from_arrow(table.to_arrow())
            .aggregate(f"count_if(NOT ({constraint})), count_if({constraint})")
            .fetchall()[0]
        )
        assert (broken, obeyed > 2000) == (0, True)


def test_obeying_a_constraint_does_not_thin_out_the_rows_that_it_is_about():
    table = constrained("age >= 15 OR status IS NULL").synthesize(5, 1e-6, mechanism="independent", seed=1).table
    assert (table["age"] < 15).mean() == pytest.approx((REAL["age"] < 15).mean(), abs=0.02)
    assert distance(REAL, table, ["status"]) < 0.02


@pytest.mark.parametrize(
    "constraints", [["age > 200"], ["age IS NOT NULL AND age > 50", "age < 40"], ["1 = 0"], ["ward > 0"]], ids=str
)
def test_constraints_that_no_row_can_meet_are_refused_before_the_charge(constraints):
    real = constrained(*constraints, unit="ward")
    with pytest.raises(InputError, match="constraints"):
        real.synthesize(1, 1e-6)
    assert not real.history()


def test_a_constraint_on_an_undeclared_unit_is_refused():
    real = dataset(
        clinic(5).with_row_index("person"), {"age": CLINIC["age"]}, unit="person", constraints=["person = '1'"]
    )
    with pytest.raises(InputError, match="not the unit"):
        real.synthesize(1)
