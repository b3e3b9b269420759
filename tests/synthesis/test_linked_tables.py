"""Tables that are synthesised together."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plb_engine as plb
from plb_engine.errors import InputError
from synthesis.samples import hospital, hospital_frames

FRAMES = hospital_frames(3000)


def days(later, earlier):
    return (pl.col(later) - pl.col(earlier)).dt.total_days()


def test_siblings_relate_dates_follow_and_keys_join(tmp_path, monkeypatch):
    rules = ["stays.admitted BETWEEN clinic.joined AND clinic.deadline", "given >= clinic.joined"]
    real = hospital(FRAMES, constraints=rules, slices={"deadline": "joined + INTERVAL 40 DAY"})
    result = real.synthesize(10, 1e-6, mechanism="mst", model=tmp_path / "model.json")
    monkeypatch.setattr("plb_engine.synthesis.generation._BATCH_ROWS", 2000)
    people, stays, doses, tests = result.tables.values()
    assert stays["stay"].is_unique().all() and stays["stay"].dtype == pl.String
    assert [len(each) for each in result.tables.values()] == pytest.approx(list(map(len, FRAMES)), rel=0.1)
    joined = doses.join(stays, on="stay").join(people, on="person")
    assert joined.height == doses.height
    assert stays.join(people, on="person").select(days("admitted", "joined").is_between(0, 40).all()).item()
    assert joined.select(days("given", "admitted").is_between(1, 3).mean()).item() > 0.9
    assert stays.join(tests, on="person").select(pl.corr(pl.col("is_severe").cast(float), "pulse")).item() > 0.7
    assert_frame_equal(
        plb.Synthetic.load(tmp_path / "model.json").sample_tables(50)["doses"], result.sample_tables(50)["doses"]
    )


def test_a_first_table_that_others_refer_to_keeps_a_person_s_several_rows():
    _, stays, doses, _ = FRAMES
    via = {"source": doses, "via": {"column": "stay", "table": "stays", "key": "stay"}, "columns": {}}
    settings = {"unit": "person", "budget": {"epsilon": 9}, "columns": {"is_severe": {"type": "bool"}}}
    real = plb.Dataset(stays, name="stays", tables={"doses": via}, **settings)
    stays, doses = real.synthesize(9, mechanism="independent").sample_tables(500).values()
    assert stays.height == 500 and stays["person"].n_unique() == pytest.approx(250, rel=0.15)
    assert set(doses["stay"]) <= set(stays["stay"]) and doses.height == pytest.approx(750, rel=0.15)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("tests.pulse > 0 OR stays.is_severe", "not a child and its parents"),
        ("stays.admited > joined", "Did you mean `admitted`"),
        ("stays.stay <> ''", "not the unit or a key"),
        ("stays.admitted > clinic.joined + INTERVAL 900 DAY", "No row was found"),
    ],
)
def test_constraints_that_linked_rows_cannot_meet_are_refused_before_the_charge(rule, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        hospital(FRAMES, constraints=[rule]).synthesize(1, 1e-6)
    assert not refusal.value.spent
