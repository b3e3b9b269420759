"""The engine, not the caller, bounds and samples people."""

import math

import dp_accounting
import numpy as np
import pandas as pd
import polars as pl
import pytest

from plb_engine.accounting.events import to_dp_accounting
from plb_engine.errors import InputError
from plb_engine.ledger.budgets import PrivacyBudget, budget
from plb_engine.standalone.additive import GaussianConfig
from plb_engine.standalone.base import calibrate
from plb_engine.standalone.row_totals import CountConfig, HistogramConfig, SumConfig
from replay import check_neighbours

ROWS = pl.DataFrame({"id": ["1", "1", "2", "3", None], "x": [1, 2, None, 50, 4], "c": ["a", "B", "zz", None, "a"]})
HOSTILE = pl.DataFrame({"id": ["7", "7.0", " 7"] * 300, "x": [10**12] * 900, "c": ["a", "a", "rare"] * 300})


def configs(**settings):
    return [CountConfig(**settings), SumConfig("x", -3, 10, **settings), HistogramConfig("c", ["a", "b"], **settings)]


def consuming(made):
    return lambda rows: budget(scope="test", epsilon=9, delta=0.1, unit=made.unit).consume(made, rows)


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pd.DataFrame])
def test_answers_at_a_large_epsilon(convert):
    rows = convert(ROWS.to_dict(as_series=False) if convert is pd.DataFrame else ROWS)
    by_person = [calibrate(config, epsilon=1e6, group_size=2)(rows) for config in configs(unit="id")]
    assert by_person == [4, pytest.approx(13, abs=0.01), {"a": 1, "b": 1, "<OOD>": 1, None: 1}]
    by_row = [calibrate(config, epsilon=1e6)(rows) for config in configs(unit="row")]
    assert by_row == [5, pytest.approx(17, abs=0.01), {"a": 2, "b": 1, "<OOD>": 1, None: 1}]


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize("which", range(3))
def test_a_person_with_many_rows_is_held_to_the_group_size(noise, which):
    made = calibrate(configs(unit="id", noise=noise)[which], epsilon=1, delta=1e-6, group_size=3)
    check_neighbours(consuming(made), ROWS, pl.concat([HOSTILE, ROWS]))
    check_neighbours(consuming(made), ROWS.clear(), HOSTILE)


@pytest.mark.parametrize("which", range(3))
def test_rows_as_units(which):
    made = calibrate(configs(unit="row")[which], epsilon=1)
    check_neighbours(consuming(made), ROWS, pl.concat([ROWS, HOSTILE.head(1)]))
    check_neighbours(consuming(made), ROWS.clear(), HOSTILE.head(1))


def test_whole_people_are_sampled_afresh_for_each_release():
    rows = pl.DataFrame({"id": np.tile(np.arange(400), 5), "c": np.tile(np.arange(400), 5)})
    config = HistogramConfig("c", range(400), unit="id")
    made = calibrate(config, epsilon=1e6, group_size=5, poisson_sampling_prob=0.25)
    first, second = (np.array(list(made(rows).values())) for _ in range(2))
    assert set(first) == {0, 20} and 50 < np.count_nonzero(first) < 155
    assert np.count_nonzero(first & second) < 60


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_the_noise_on_a_sample_meets_the_target_and_no_more(noise):
    config = CountConfig(unit="id", noise=noise)
    made = calibrate(config, epsilon=1, delta=1e-6, group_size=3, poisson_sampling_prob=0.01)
    _, noisy = check_neighbours(consuming(made), ROWS, pl.concat([ROWS, HOSTILE])).steps
    loss = noisy.loss_against(noisy)
    if noise == "laplace":
        assert 0.9999 < math.log1p(0.01 * math.expm1(loss.epsilon)) <= 1
        return
    drawn = dp_accounting.PoissonSampledDpEvent(0.01, dp_accounting.GaussianDpEvent(float(loss.mu_squared) ** -0.5))
    for event in (drawn, to_dp_accounting(made.dp_event)):
        accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        assert accountant.compose(event).get_epsilon(1e-6) == pytest.approx(1, abs=1e-3)
    assert (made.privacy.epsilon, made.privacy.unit) == (1, "id") and made.privacy.advantage < 0.01


def test_each_sampled_release_pays_in_full():
    account, made = PrivacyBudget(5), calibrate(CountConfig(unit="id"), epsilon=1, poisson_sampling_prob=0.01)
    for _ in range(2):
        account.consume(made, ROWS)
    assert account.spent()["epsilon"] == 2


def test_the_quieter_noise_is_the_default():
    assert calibrate(CountConfig(unit="id"), epsilon=1, delta=1e-6).cost.delta == 0
    assert calibrate(CountConfig(unit="id"), epsilon=0.01, delta=0.1).cost.mu_squared > 0


@pytest.mark.parametrize(
    ("config", "settings", "code"),
    [
        (GaussianConfig(1), {"group_size": 2}, "bad-group-size"),
        (GaussianConfig(1), {"poisson_sampling_prob": 0.5}, "bad-poisson-sampling-prob"),
        (CountConfig(unit="row"), {"group_size": 2}, "bad-group-size"),
        (CountConfig(unit="id"), {"group_size": 0}, "bad-group-size"),
        (CountConfig(unit="id"), {"poisson_sampling_prob": 1.5}, "bad-poisson-sampling-prob"),
        (CountConfig(unit="id"), {"poisson_sampling_prob": 1e-300}, "bad-poisson-sampling-prob"),
        ("gaussian", {}, "bad-mechanism"),
    ],
)
def test_what_the_engine_cannot_enforce_is_refused(config, settings, code):
    with pytest.raises(InputError) as refusal:
        calibrate(config, epsilon=1, delta=1e-6, **settings)
    assert refusal.value.code == code


@pytest.mark.parametrize("rows", [[1, 2], "rows.csv", ROWS.drop("id")])
def test_bad_rows_are_refused_before_the_call_that_is_charged(rows):
    with pytest.raises(InputError):
        calibrate(CountConfig(unit="id"), epsilon=1).prepare(rows)
