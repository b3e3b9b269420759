"""Synthesis for `calibrate`: of several tables, and of a sample of people."""

from dataclasses import replace
from fractions import Fraction

import dp_accounting
import polars as pl
import pytest

import plb_engine as plb
from plb_engine.kernel import sampled
from plb_engine.synthesis.synthesizers import tabular
from replay import check_neighbours
from synthesis.samples import CLINIC, distance, families

PARENTS, VISITS = families(4000)
FRAMES = {"people": PARENTS, "visits": VISITS.with_columns(pl.col("person").cast(pl.String).str.zfill(6))}
CONFIG = plb.SynthesisConfig(
    name="people",
    unit="person",
    columns={"site": CLINIC["site"]},
    tables={"visits": {"unit": "person", "columns": {"kind": {"values": ["dental", "eye"]}}}},
    mechanism="mst",
)


def test_a_sample_keeps_families_whole_and_is_scaled_back_up():
    config = plb.from_yaml(plb.to_yaml(CONFIG))
    tables = plb.calibrate(config, epsilon=50, delta=1e-6, poisson_sampling_prob=0.5)(FRAMES).tables
    assert tables["people"].height == pytest.approx(4000, rel=0.1)
    assert tables["visits"].height / tables["people"].height == pytest.approx(VISITS.height / 4000, rel=0.15)
    made = tables["visits"].join(tables["people"], on="person")
    assert distance(VISITS.join(PARENTS, on="person"), made, ["site", "kind"]) < 0.1


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_a_sampled_run_replays_within_its_amplified_cost(delta):
    made = plb.calibrate(CONFIG, epsilon=1, delta=delta, poisson_sampling_prob=0.2)
    person = VISITS["person"][0]
    giant = {**FRAMES, "visits": pl.concat([FRAMES["visits"], *[FRAMES["visits"].head(1)] * 300])}
    without = {name: rows.filter(pl.col("person").cast(pl.Int64) != person) for name, rows in FRAMES.items()}

    def run(frames):
        return plb.budget(scope="test", epsilon=9, delta=0.1, unit="person").consume(made, frames)["value"].tables

    check_neighbours(run, without, giant)


def test_the_credit_for_sampling_is_what_dp_accounting_gives():
    config = plb.SynthesisConfig(unit="row", columns={f"c{n}": {"type": "bool"} for n in range(40)})
    made = plb.calibrate(config, epsilon=1, delta=1e-6, poisson_sampling_prob=0.1)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    assert accountant.compose(plb.to_dp_accounting(made.dp_event)).get_epsilon(1e-6) == pytest.approx(1, abs=2e-3)
    assert made.cost == plb.Cost(Fraction(1), Fraction("1e-6"))


@pytest.mark.parametrize("change", [{"epsilon": Fraction(2)}, {"delta": Fraction(1, 100)}])
def test_the_kernel_refuses_more_credit_than_the_sample_earns(change, monkeypatch):
    made = plb.calibrate(CONFIG, epsilon=1, delta=1e-6, poisson_sampling_prob=0.5)
    monkeypatch.setattr(sampled, "sample_people", lambda *_: pytest.fail("It drew a sample."))
    with pytest.raises(plb.EngineBug, match="too much credit"):
        replace(made, on_sample=replace(made.on_sample, **change))(FRAMES)


@pytest.mark.parametrize("value", [PARENTS, {"people": PARENTS}, {"people": PARENTS, "visits": "visits.csv"}])
def test_every_table_needs_a_frame(value):
    with pytest.raises(plb.InputError) as refusal:
        plb.calibrate(CONFIG, epsilon=1).prepare(value)
    assert refusal.value.code == "bad-value"


def test_a_unit_in_periods_is_refused_since_the_guarantee_is_for_whole_people():
    config = plb.SynthesisConfig(unit={"column": "id", "per": "day"}, columns={"day": {"type": "date"}})
    with pytest.raises(plb.InputError, match="takes no `per`"):
        plb.calibrate(config, epsilon=1)


def test_dates_with_no_bounds_can_be_constrained():
    columns = {"came": {"type": "date"}, "left_on": {"type": "date"}}
    config = plb.SynthesisConfig(unit="row", columns=columns, constraints=["came <= left_on"])
    assert plb.calibrate(config, epsilon=1).cost.epsilon == 1


def test_a_person_s_weight_is_chosen_for_the_noise_beside_the_sample_s_people(monkeypatch):
    noises, columns = [], {"insured": {"type": "bool"}}
    monkeypatch.setattr(tabular, "lighter_weight", lambda _, bound, noise: (noises.append(noise), (bound, 1.0))[1])
    monkeypatch.setattr(tabular.Tabular, "typical", lambda _, spend: replace(spend, amount=Fraction(1)))
    frame = pl.DataFrame({"id": [*range(4000)] * 2, "insured": True})
    config = plb.SynthesisConfig(unit="id", columns=columns, mechanism="independent")
    for rate in (1, 0.25):
        plb.calibrate(config, epsilon=20, group_size=2, poisson_sampling_prob=rate)(frame)
    assert noises[1] / noises[0] == pytest.approx(4, rel=0.3)
