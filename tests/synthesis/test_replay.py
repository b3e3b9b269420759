"""Every synthesiser, its choices included, replayed on tables that differ by one hostile unit."""

import re
from dataclasses import replace

import polars as pl
import pytest

from plb_engine.execution import marginals
from plb_engine.kernel.meter import Meter
from private_steps import Choose
from replay import PrivacyFault, check_neighbours
from synthesis.samples import (
    BUDGET,
    CLINIC,
    LAB,
    MECHANISMS,
    clinic,
    dataset,
    families,
    hospital,
    hospital_frames,
    lab_results,
    linked,
)

COLUMNS = {name: CLINIC[name] for name in ("site", "age", "status", "member", "balance")}
REAL = clinic(1500).with_columns(person=pl.int_range(pl.len()) // 3)
GIANT = clinic(400, seed=1).with_columns(person=pl.lit(-1, pl.Int64), age=2**62, balance=1e300, site=pl.lit("secret"))
GIANT = GIANT.cast(REAL.schema)
# Basic accounting with no delta forces Laplace noise, and gdp accounting forces Gaussian.
NOISES = {"laplace": (0, "basic"), "gaussian": (1e-6, "gdp")}


def synthesizing(mechanism, noise, columns=COLUMNS, **settings):
    delta, accounting = NOISES[noise]

    def run(frame):
        real = dataset(frame, columns, budget={**BUDGET, "epsilon": 100, "accounting": accounting}, **settings)
        result = real.synthesize(8, delta, mechanism=mechanism, **MECHANISMS[mechanism])
        return result.table, result.quality, result.warnings

    return run


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_one_unit_moves_no_step_past_its_charge(mechanism, unit, noise):
    larger = pl.concat([GIANT.head(1) if unit == "row" else GIANT, REAL])
    recorded = check_neighbours(synthesizing(mechanism, noise, unit=unit), larger, REAL)
    assert any(isinstance(step, Choose) for step in recorded.steps) == (mechanism in ("mst", "aim"))


@pytest.mark.parametrize(
    "settings",
    [
        {"contribution": {"max_rows": 1}},
        {"contribution": {"max_rows": 3}, "constraints": ["age >= 15 OR status IS NULL"]},
    ],
    ids=str,
)
def test_open_keys_and_a_declared_limit_that_the_data_breaks(settings):
    run = synthesizing("mst", "gaussian", {**COLUMNS, "drug": CLINIC["drug"]}, unit="person", **settings)
    check_neighbours(run, pl.concat([REAL, GIANT.with_columns(drug=pl.lit("one person's drug"))]), REAL)


@pytest.mark.parametrize("mechanism", ["mst", "aim"])
def test_linked_tables_protect_a_parent_with_all_their_children(mechanism):
    parents, visits = families(500)
    parents = pl.concat([parents, parents.with_columns(age=pl.col("age") // 2)])
    giant = visits.with_columns(person=pl.lit(7, pl.UInt32))
    without = [frame.filter(pl.col("person") != 7).reverse() for frame in (parents, visits)]

    def run(frames):
        return linked(*frames).synthesize(8, 1e-6, mechanism=mechanism).tables

    check_neighbours(run, (parents, pl.concat([visits, giant])), without)


def test_sequences_siblings_and_keys_protect_a_person_with_all_their_rows():
    people, stays, doses, tests = hospital_frames(400)
    own = stays.with_columns(person=pl.lit(7, pl.Int64), stay=-1 - pl.col("stay"), admitted=pl.col("admitted").shift(5))
    larger = (
        people,
        pl.concat([own, stays]),
        pl.concat([doses, doses.with_columns(stay=pl.col("stay") % 9 * -1 - 1)]),
        tests,
    )
    others = [frame.filter(pl.col("person") != 7).reverse() for frame in (people, stays, tests)]
    without = others[0], others[1], doses.filter(pl.col("stay").is_in(others[1]["stay"].implode())).reverse(), others[2]

    def run(frames):
        result = hospital(frames).synthesize(30, 1e-6, mechanism="mst")
        assert result.models[2].chain and result.models[2].offsets["given"].anchor and result.models[3].summaries
        return result.tables

    check_neighbours(run, larger, without)


def test_the_harness_catches_unbounded_people(monkeypatch):
    code = marginals._code
    monkeypatch.setattr(marginals, "_code", lambda *arguments: (code(*arguments)[0], None))
    with pytest.raises(PrivacyFault, match="moved totals"):
        check_neighbours(synthesizing("mst", "gaussian", unit="person"), pl.concat([GIANT, REAL]), REAL)


def test_the_harness_catches_a_score_taken_for_monotonic(monkeypatch):
    choose = Meter.choose

    def halved(curator, choices, spend):
        return choose(curator, replace(choices, sensitivity=choices.sensitivity // 2), spend)

    monkeypatch.setattr(Meter, "choose", halved)
    with pytest.raises(PrivacyFault, match="moved penalties"):
        check_neighbours(synthesizing("aim", "gaussian"), REAL, REAL[1:])


def test_the_report_beside_the_rows_shows_nothing_that_the_charge_does_not_cover(tmp_path):
    def run(frame):
        made = dataset(frame, COLUMNS, unit="person").synthesize(8, 1e-6, mechanism="mst", out=tmp_path / "rows.csv")
        time_or_receipt = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^<\"]*|[0-9a-f]{8}-[0-9a-f-]{27}"
        return re.sub(time_or_receipt, "", made.report.read_text())

    check_neighbours(run, pl.concat([GIANT, REAL]), REAL)


def test_rare_labels_and_a_second_look_at_steady_columns_protect_a_person_with_many_rare_rows():
    real = lab_results(400, 20).with_columns(member=pl.col("person") % 20 == 0)
    giant = real.head(500).with_columns(person=pl.lit(-1, pl.Int64), test=pl.lit("rare"))

    def run(frame):
        labs = dataset(frame, {**LAB, "member": CLINIC["member"]}, unit="person")
        return labs.synthesize(4, 1e-6, mechanism="mst").table

    check_neighbours(run, pl.concat([giant, real]), real)
