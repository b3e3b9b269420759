"""A person's rows as a sequence."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plb_engine.dataset.expressions import field_name
from plb_engine.errors import InputError
from plb_engine.execution.families import Member, Relatives
from plb_engine.execution.sequences import Sequences, previous_field, usual_field
from plb_engine.synthesis.binning import Column, GraphColumn
from plb_engine.synthesis.cells import Labels, whole_numbers_below
from plb_engine.synthesis.chains import Memory
from plb_engine.synthesis.history import trace_of
from plb_sql.facts import UNIT, Facts, Kind
from synthesis.samples import LAB, STAGES, YEAR, dataset, lab_results, treatments

COLUMNS = {"stage": {"values": STAGES}, "weight": {"type": "float", "bounds": [0, 150]}}
ORDERS = {
    "day": YEAR,
    "moment": {"type": "timestamp"},
    "number": {"type": "int", "bounds": [0, 5000]},
}


def synthetic(frame, order, epsilon=8, **settings):
    real = dataset(frame, {**COLUMNS, order: ORDERS[order]}, **{"unit": "person", **settings})
    return real.synthesize(epsilon, 1e-6, mechanism="mst", seed=1).table


def beside_the_row_before(table, order):
    table = table.drop_nulls(order).with_columns(pl.col("stage").cast(pl.String))
    before = pl.col("stage", "weight").shift().over("person").name.prefix("last_")
    return table.with_columns(before, gap=pl.col(order).diff().over("person"))


@pytest.mark.parametrize("order", ["moment", "number"])
def test_first_rows_transitions_gaps_and_levels_survive(order):
    real = treatments(np.arange(3000) % 6 + 1)
    settings = {"order_by": order} if order == "number" else {}
    rows = beside_the_row_before(synthetic(real.sample(fraction=1, shuffle=True, seed=0), order, **settings), order)
    assert (rows.filter(pl.col("gap").is_null())["stage"] == "intake").mean() > 0.97
    assert (rows.filter(stage="rest")["last_stage"] == "dose").mean() > 0.97
    gaps = dict(rows.group_by("stage").agg(pl.median("gap")).rows())
    in_days = [gaps[stage] if order == "number" else gaps[stage].total_seconds() / 86_400 for stage in STAGES[1:]]
    assert in_days == pytest.approx([7, 2], rel=0.05)
    assert rows.select(pl.corr("weight", "last_weight")).item() > 0.8


def test_missing_dates_keep_their_rate_and_a_sequence_its_period():
    real = treatments(np.full(2500, 5)).with_columns(day=pl.when(pl.row_index() % 11 > 0).then("day"))
    table = synthetic(real, "day")
    assert table["day"].is_null().mean() == pytest.approx(1 / 11, abs=0.04)
    assert (beside_the_row_before(table, "day")["gap"].dt.total_days() >= 2).mean() > 0.97
    unit = {"column": "person", "per": "date_trunc('month', day)"}
    monthly = synthetic(real, "day", unit=unit, scope="monthly", constraints=["weight > 60 OR stage <> 'dose'"])
    assert monthly.group_by("person").agg(pl.col("day").dt.month().n_unique())["day"].max() == 1
    assert monthly.filter(pl.col("weight") <= 60, stage="dose").is_empty()


def test_long_sequences_fill_their_window_and_unrelated_rows_stay_unrelated(monkeypatch):
    monkeypatch.setattr("plb_engine.synthesis.chains._LEG", 16)
    rng = np.random.default_rng(0)
    real = treatments(rng.integers(10, 70, 800))
    days = np.datetime64("2026-01-01") + rng.integers(0, 365, len(real))
    rows = beside_the_row_before(
        synthetic(real.with_columns(day=days, weight=rng.normal(75, 9, len(real))), "day"), "day"
    )
    assert rows["day"].is_between(date(2026, 1, 1), date(2026, 12, 31)).all()
    assert (rows["day"].dt.quarter().value_counts(normalize=True)["proportion"] - 0.25).abs().max() < 0.08
    assert rows["gap"].dt.total_days().mean() == pytest.approx(365 / 41, rel=0.1)
    assert abs(rows.select(pl.corr("weight", "last_weight")).item()) < 0.1


def test_rows_that_owe_nothing_to_one_another_are_drawn_one_by_one():
    rng, real = np.random.default_rng(0), treatments(np.full(3000, 3))
    days = np.datetime64("2026-01-01") + rng.integers(0, 365, len(real))
    frame = real.select("person", day=days, weight=rng.normal(75, 9, len(real)))
    result = dataset(frame, {"day": YEAR, "weight": COLUMNS["weight"]}, unit="person").synthesize(
        10, 1e-6, mechanism="mst", seed=1
    )
    assert not result.quality["columns"].str.contains("gap|previous").any()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"order_by": "dya"}, "Did you mean `day`"),
        ({"order_by": "note"}, "a date, a timestamp"),
        ({"order_by": "day", "unit": "row"}, "names no person"),
    ],
)
def test_an_order_that_cannot_be_used_is_refused(settings, reason):
    frame = treatments(np.ones(3, int)).with_columns(note=pl.lit(""))
    with pytest.raises(InputError, match=reason):
        dataset(frame, {"day": YEAR, "note": {"type": "text"}}, **{"unit": "person", **settings})


def test_drawn_rows_recall_what_real_rows_do_whatever_the_order_of_the_file_or_its_other_people():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {UNIT: rng.integers(8, size=300), "at": rng.integers(12, size=300), "x": rng.integers(4, size=300)}
    )
    frame = frame.with_columns(at=pl.when(pl.row_index() % 9 > 0).then("at"))
    at, x, member = field_name("t", "at"), field_name("t", "x"), Member("t", ("at", "x"))
    ordered = Column(whole_numbers_below(4), np.array([0, 1, 2, 3, 0]), np.array([1.0, 2, 3, 4, 0]))
    columns = [ordered, Column(Labels(Facts(Kind.CATEGORY, values=(0, 1, 2))), ordered.bins, ordered.counts)]
    traces = {i: trace_of(GraphColumn("x", pl.col(x), each)) for i, each in enumerate(columns)}
    sequences = Sequences(Relatives(member).rows(None), member, at)

    def own_rows(rows):
        both = (
            each.build({"t": rows.lazy()}).collect() for each in (sequences.first_rows, sequences.later_rows(traces))
        )
        return [each.filter(pl.col(UNIT) == 3).drop("__sequence") for each in both]

    first, later = own_rows(frame)
    assert_frame_equal(own_rows(frame.filter(pl.col(UNIT) > 2).reverse())[1], later)
    assert first[at].item() == frame.filter(pl.col(UNIT) == 3)["at"].min() and later[at].drop_nulls().is_sorted()
    for i, column in enumerate(columns):
        memory, one = Memory.empty(column, 1), np.zeros(1, int)
        memory.add(one, first[x].to_numpy())
        for row in later.iter_rows(named=True):
            assert (row[previous_field(i)], row[usual_field(i)]) == (memory.previous[0], memory.usual[0])
            if row[at] is not None:
                memory.add(one, np.array([row[x]]))


def test_a_column_that_follows_its_past_closely_keeps_its_shares_along_long_sequences():
    rng, person = np.random.default_rng(0), np.arange(1500).repeat(40)
    weight = (rng.gamma(3, 15, 1500)[person] + rng.normal(0, 8, len(person))).clip(0, 150)
    days = np.datetime64("2026-01-01") + rng.integers(0, 365, len(person))
    real = pl.DataFrame({"person": person, "day": days, "weight": weight})
    data = dataset(real, {"day": YEAR, "weight": COLUMNS["weight"]}, unit="person")
    made = data.synthesize(2, 1e-6, mechanism="mst", seed=0).table
    assert made["weight"].mean() == pytest.approx(weight.mean(), rel=0.13)
    assert made.select(pl.corr("weight", pl.col("weight").shift().over("person"))).item() > 0.65


def test_a_few_hundred_people_each_keep_a_lopsided_column_that_real_ones_do():
    real = treatments(np.full(300, 6)).with_columns(is_male=pl.col("person") % 8 == 0)
    columns = {"is_male": {"type": "bool"}, "weight": COLUMNS["weight"], "stage": COLUMNS["stage"]}
    table = dataset(real, columns, unit="person").synthesize(2, 1e-6, mechanism="mst", seed=1).table
    values = table.group_by("person").agg(pl.all().n_unique()).max()
    assert table["is_male"].any() and values["is_male"].item() == 1 < values["stage"].item()


@pytest.mark.parametrize("settings", [{}, {"order_by": "day"}], ids=["rows", "sequences"])
def test_a_rare_test_keeps_its_own_values_among_the_many_rows_of_common_ones(settings):
    real = dataset(lab_results(3000, 25), LAB, unit="person", **settings)
    rare = real.synthesize(3, 1e-6, mechanism="mst", seed=1).table.filter(test="rare")["value"]
    assert rare.median() == pytest.approx(3, abs=1) and (rare < 20).mean() > 0.9
