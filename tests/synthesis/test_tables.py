"""What survives in a synthetic table."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from plb_engine.accounting.spend import Family
from plb_engine.synthesis.cells import whole_numbers_below
from plb_engine.synthesis.denoising import plausible_histogram
from plb_engine.synthesis.estimation import NoisyMarginal
from synthesis.samples import CLINIC, MECHANISMS, clinic, dataset, distance, families, linked

REAL = clinic(20_000)


def made(frame, columns, epsilon=1, delta=1e-6, mechanism="mst", **settings):
    return dataset(frame, columns, **settings).synthesize(epsilon, delta, mechanism=mechanism, seed=1)


def test_types_nulls_spikes_and_open_columns_survive():
    result = made(REAL, CLINIC)
    table = result.table
    assert table.drop("site", "status").schema == REAL.drop("site", "status").schema
    assert table.height == pytest.approx(REAL.height, rel=0.02)
    for name in CLINIC:
        assert table[name].null_count() == pytest.approx(REAL[name].null_count(), rel=0.1)
    assert (table["cost"] == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert table["cost"].mean() == pytest.approx(REAL["cost"].mean(), rel=0.15)
    assert table["balance"].median() == pytest.approx(-300, abs=10)
    assert table["day"].is_between(date(2026, 1, 1), date(2026, 7, 31)).mean() > 0.99
    assert table["seen"].is_between(datetime(2025, 2, 20), datetime(2025, 4, 10)).mean() > 0.97
    assert set(table["drug"]) == {"aspirin", "=cmd()", "<OOD>"}
    assert set(table["site"]) == {"north", "south", "east"}
    assert any("clinic.drug" in warning for warning in result.warnings)


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_relations_are_kept_by_all_but_independent(mechanism, delta):
    columns = {name: CLINIC[name] for name in ("site", "age", "status", "member", "ward")}
    table = dataset(REAL, columns).synthesize(1, delta, mechanism=mechanism, seed=1, **MECHANISMS[mechanism]).table
    assert distance(REAL, table, ["site"]) < 0.01
    assert distance(REAL, table, ["site", "member"]) == pytest.approx(0.4 * (mechanism == "independent"), abs=0.02)


@pytest.mark.parametrize("mechanism", ["mst", "aim"])
@pytest.mark.parametrize(("shape", "bounds"), [("normal", [-5, 5]), ("lognormal", [0, 60]), ("exponential", None)])
def test_a_number_and_its_copy_stay_correlated(mechanism, shape, bounds):
    values = getattr(np.random.default_rng(0), shape)(size=REAL.height)
    number = {"type": "float", **({"bounds": bounds} if bounds else {})}
    columns = {"x": number, "y": number, "site": CLINIC["site"], "age": CLINIC["age"], "member": CLINIC["member"]}
    real = dataset(REAL.with_columns(x=values, y=values), columns)
    tables = [real.synthesize(1, 1e-6, mechanism=mechanism, seed=seed).table for seed in range(3)]
    assert np.median([table.select(pl.corr("x", "y")).item() for table in tables]) > 0.85


def test_aim_finds_a_relation_that_no_pair_shows():
    bits = np.random.default_rng(0).integers(2, size=(4, 5000)).astype(bool)
    frame = pl.DataFrame({"a": bits[0], "b": bits[1], "c": bits[0] ^ bits[1], "d": bits[2], "e": bits[3]})
    real = dataset(frame, dict.fromkeys(frame.columns, CLINIC["member"]))
    tables = (real.synthesize(1, 1e-6, mechanism="aim", seed=seed).table for seed in range(5))
    assert np.median([distance(frame, table, ["a", "b", "c"]) for table in tables]) < 0.05  # One run in four misses it.


def test_a_huge_epsilon_gives_almost_the_real_marginals():
    columns = {name: CLINIC[name] for name in ("site", "age", "status", "member", "ward")}
    table = made(REAL, columns, 1e6, mechanism="aim").table
    assert table.height == REAL.height
    assert distance(REAL, table, ["site", "member", "status"]) < 0.01
    assert distance(REAL, table, ["age"]) < 0.005


ODD_TABLES = {
    "empty": (REAL.clear(), CLINIC),
    "one row": (REAL.head(1), CLINIC),
    "one column": (REAL, {"age": CLINIC["age"]}),
    "constant": (
        REAL.with_columns(age=7, site=pl.lit("north"), cost=None),
        {n: CLINIC[n] for n in ("age", "site", "cost")},
    ),
    "equal bounds": (REAL, {"age": {"type": "int", "bounds": [5, 5]}, "cost": {"type": "float", "bounds": [2, 2]}}),
    "widest bounds": (
        REAL,
        {
            "age": {"type": "int", "bounds": [-(2**63), 2**63 - 1]},
            "cost": {"type": "float", "bounds": [-1e300, 1e300]},
            "balance": {"type": "float", "bounds": [0, 1e-300]},
            "day": {"type": "date", "bounds": [date.min, date.max]},
            "seen": {"type": "timestamp", "bounds": ["2025-03-01 00:00:00.5", "9999-12-31"]},
        },
    ),
    "dirty": (
        pl.DataFrame(
            {"a b": ["1", "inf", "x", "", "1e400", "2", "3", "-4"] * 500, "c,d": ["b", None, "?", " B"] * 1000}
        ),
        {"a b": {"type": "float"}, "c,d": {"values": ["b"]}},
    ),
}


@pytest.mark.parametrize(("epsilon", "mechanism"), [(1e-9, "aim"), (1, "aim"), (1e6, "mst")])
@pytest.mark.parametrize("name", ODD_TABLES)
def test_odd_tables_give_rows_within_their_domain(name, epsilon, mechanism):
    frame, columns = ODD_TABLES[name]
    real = dataset(frame, columns)
    result = real.synthesize(epsilon, 1e-6, mechanism=mechanism, seed=1)
    assert result.table.height <= max(1000, 1.1 * frame.height)
    table = result.sample(50)
    assert (table.columns, table.height) == (list(columns), 50)
    for column in real.spec.main.columns.values():
        assert not column.facts.bounds or table[column.name].is_between(*column.facts.bounds).all()


def test_people_get_fresh_ids_and_realistic_numbers_of_rows():
    parents, visits = families(8000)
    rows = visits.join(parents, on="person")
    table = made(rows, {"age": CLINIC["age"], "kind": {"values": ["dental", "eye"]}}, unit="person").table
    assert table.columns == ["person", "age", "kind"]
    assert set(table["person"]).isdisjoint(rows["person"])
    assert table.height == pytest.approx(rows.height, rel=0.05)
    assert table["person"].n_unique() == pytest.approx(rows["person"].n_unique(), rel=0.05)
    assert table["age"].mean() == pytest.approx(rows["age"].mean(), abs=2)


def test_one_person_with_most_of_the_rows_does_not_show():
    rows = pl.DataFrame({"person": [*range(3000), *[0] * 20_000], "site": ["north"] * 3000 + ["east"] * 20_000})
    table = made(rows, {"site": CLINIC["site"]}, unit="person").table
    assert (table["site"] == "east").mean() < 0.02


@pytest.mark.parametrize("mechanism", ["mst", "aim"])
def test_children_match_their_parents(mechanism):
    parents, visits = families(8000)
    result = linked(parents, visits).synthesize(1, 1e-6, mechanism=mechanism, seed=1)
    people, children = result.tables.values()
    assert not result.warnings
    assert people["person"].is_unique().all()
    assert set(children["person"]) <= set(people["person"]) - set(parents["person"])
    assert (people.height, children.height) == pytest.approx((parents.height, visits.height), rel=0.06)
    both = children.join(people, on="person")
    assert distance(visits.join(parents, on="person"), both, ["site", "kind"]) < 0.07
    for ages, usual in ((pl.col("age") < 30, 1), (pl.col("age") >= 60, 5)):
        assert both.filter(ages).height / people.filter(ages).height == pytest.approx(usual, abs=0.6)
    assert result.sample_tables(100)["clinic"].height == 100


def test_a_parent_with_several_rows_a_person_is_warned_about():
    parents, visits = families(3000)
    result = linked(pl.concat([parents] * 2), visits).synthesize(5, 1e-6, mechanism="mst", seed=1)
    assert "several rows in clinic" in result.warnings[0]


@pytest.mark.parametrize("epsilon", [1e-6, 1])
def test_empty_linked_tables_run(epsilon):
    parents, visits = families(10)
    tables = linked(parents.clear(), visits.clear()).synthesize(epsilon, 1e-6, seed=1).tables
    assert [each.columns for each in tables.values()] == [parents.columns, visits.columns]


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("constraints", [[], ["fee <= age"]])
def test_columns_that_no_real_person_varies_in_stay_the_same_for_a_synthetic_one(constraints, delta):
    parents, visits = families(8000)
    rows = visits.join(parents, on="person").with_columns(
        fee=pl.min_horizontal("fee", "age"), is_rare=pl.int_range(pl.len()) % 50 == 0
    )
    columns = {"site": CLINIC["site"], "age": CLINIC["age"], "kind": {"values": ["dental", "eye"]}}
    columns |= {"fee": {"type": "float", "bounds": [0, 50]}, "is_rare": CLINIC["member"]}
    table = made(rows, columns, 2, delta, unit="person", constraints=constraints).table
    most = table.group_by("person").agg(pl.all().n_unique()).drop("person").max().row(0, named=True)
    assert [name for name, values in most.items() if values == 1] == ["site", "age"]
    assert distance(rows, table, ["site", "kind"]) < 0.05
    assert not constraints or (table["fee"] <= table["age"]).all()


def test_no_value_is_favoured_when_a_parent_has_several_rows():
    parents, visits = families(3000)
    twice = pl.concat(parents.with_columns(site=pl.lit(site), age=30) for site in ("north", "south"))
    table = linked(twice, visits).synthesize(5, 1e-6, mechanism="mst", seed=1).table
    assert (table["site"] == "north").mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_floats_keep_their_decimal_places(delta):
    rng = np.random.default_rng(0)
    values = {"whole": rng.poisson(40, 20_000) * 1.0, "price": rng.lognormal(2, 1, 20_000).round(2)}
    frame = pl.DataFrame({**values, "tiny": rng.random(20_000) / 1000})
    table = made(frame, {name: {"type": "float"} for name in frame.columns}, 1, delta).table
    assert (table["whole"] % 1 == 0).all()
    assert table["whole"].mean() == pytest.approx(40, abs=0.3)
    assert distance(frame, table, ["whole"]) < 0.1
    assert table["price"].round(2).equals(table["price"])
    assert not table["price"].round(1).equals(table["price"])
    assert table["tiny"].n_unique() > 10_000


@pytest.mark.parametrize("period", ["month", "day"])
def test_a_synthetic_person_stays_in_one_period(period):
    rows = REAL.with_columns(person=pl.int_range(pl.len()) % 300, day=pl.col("day").dt.month_start())
    unit = {"column": "person", "per": f"date_trunc('{period}', day)"}
    spread = rows.with_columns(pl.col("day") + pl.duration(days=pl.col("age") % 28)) if period == "month" else rows
    table = made(spread, {name: CLINIC[name] for name in ("day", "site")}, 5, unit=unit).table
    people = table.group_by("person").agg(days=pl.n_unique("day"), months=pl.col("day").dt.month_start().n_unique())
    assert people["months"].max() == 1
    assert people["days"].mean() > 5 if period == "month" else people["days"].max() == 1


def test_a_long_stretch_of_faint_cells_keeps_its_rows_when_the_total_misses_them():
    counts = np.array([*[6.0] * 8, *[2.4, -1, 1.8, -0.8, 2.1, 0, 1.5] * 4, 0])
    noisy = NoisyMarginal((0,), counts, np.ones(len(counts)))
    kept = plausible_histogram(whole_numbers_below(len(counts) - 1), noisy, Family.GAUSSIAN, counts.sum())
    assert kept[8:].sum() == pytest.approx(counts[8:].sum(), rel=0.25)
