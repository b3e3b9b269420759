"""Several configs under one guarantee."""

from dataclasses import dataclass, replace
from fractions import Fraction

import dp_accounting
import numpy as np
import polars as pl
import pytest

import plb_engine as plb
from replay import check_neighbours

ROWS = pl.DataFrame({"id": np.arange(3000) // 2, "x": np.arange(3000) % 100, "c": ["a", "b", "a"] * 1000})
HOSTILE = pl.DataFrame({"id": -1, "x": [10**9] * 90, "c": [f"own {n}" for n in range(90)]}, ROWS.schema)
GAUSSIAN, LAPLACE = plb.GaussianConfig(1), plb.DiscreteLaplaceConfig(1)


def on_rows(**settings):
    quantiles = plb.QuantileConfig("x", 0, 100, [0.25, 0.5], unit="id", **settings)
    return [plb.CountConfig(unit="id", **settings), quantiles, plb.ThresholdConfig("c", unit="id", **settings)]


def consuming(made):
    return lambda rows: plb.budget(scope="test", epsilon=99, delta=0.1, unit="id").consume(made, rows)


def epsilon_by_dp_accounting(made):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(plb.to_dp_accounting(made.dp_event)).get_epsilon(1e-6)


def test_gaussian_parts_lose_nothing_to_composition():
    made = plb.calibrate(plb.compose([GAUSSIAN, GAUSSIAN], [1, 3]), epsilon=1, delta=1e-6)
    whole = dp_accounting.get_sigma_gaussian(1, 1e-6)
    assert [part.deviation for part in made.parts] == pytest.approx([whole * 2, whole * 2 / 3**0.5], rel=1e-5)
    assert epsilon_by_dp_accounting(made) == pytest.approx(1, abs=2e-3)
    for part in made.parts:
        assert epsilon_by_dp_accounting(part) == pytest.approx(part.privacy.epsilon, abs=2e-3)


def test_pure_parts_divide_epsilon_and_spend_no_delta():
    made = plb.calibrate(plb.compose({"a": LAPLACE, "b": LAPLACE}, {"b": 3, "a": 1}), epsilon=1e6, delta=1e-6)
    assert (made.cost.pure_epsilons, made.cost.delta) == ((250_000, 750_000), 0)
    assert made({"b": [1, 2], "a": 5})["a"] == made([5, 0])["a"] == made(5)["b"] == 5


@pytest.mark.parametrize("accounting", ["basic", "rdp", "gdp"])
def test_a_mixture_meets_its_target_and_a_filter_charges_every_part(accounting):
    configs = [GAUSSIAN, LAPLACE, plb.ExponentialConfig(1), plb.compose([GAUSSIAN, LAPLACE]), GAUSSIAN]
    made, limit = plb.calibrate(plb.compose(configs), epsilon=1, delta=1e-6), plb.Limit(5, 1e-5, accounting)
    assert (made.cost.epsilon, made.cost.delta) == (1, Fraction("1e-6")) and epsilon_by_dp_accounting(made) <= 1
    if accounting != "basic":
        assert limit.price(made.cost).amount == sum(limit.price(part.cost).amount for part in made.parts)


def test_many_parts_turn_to_gaussian_noise():
    few, many = (plb.calibrate(plb.compose([plb.CountConfig(unit="id")] * n), epsilon=1, delta=1e-6) for n in (2, 30))
    assert few.cost.delta == 0 and not many.cost.pure_epsilons


def test_answers_of_quantiles_and_thresholds():
    made = plb.calibrate(plb.compose(on_rows()), epsilon=60, delta=1e-6, group_size=2)
    count, quantiles, keys = made(pl.concat([ROWS, HOSTILE]))
    assert count == pytest.approx(3002, abs=5)
    assert quantiles == pytest.approx({0.25: 24.5, 0.5: 49.5}, abs=2)
    assert keys == pytest.approx({"a": 1500, "b": 1000}, abs=5)


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
def test_one_person_moves_no_step_past_the_charge(noise):
    made = plb.calibrate(plb.compose(on_rows(noise=noise), [1, 2, 3]), epsilon=3, delta=1e-6, group_size=2)
    check_neighbours(consuming(made), pl.concat([ROWS, HOSTILE]), ROWS)
    for config in on_rows(noise=noise)[1:]:
        sampled = plb.calibrate(config, epsilon=1, delta=1e-6, group_size=2, poisson_sampling_prob=0.3)
        check_neighbours(consuming(sampled), ROWS, pl.concat([HOSTILE, ROWS]))


def test_sampled_parts_each_pay_for_their_own_sample():
    config = plb.compose([plb.CountConfig(unit="id", noise="gaussian")] * 2)
    made = plb.calibrate(config, epsilon=1, delta=1e-6, poisson_sampling_prob=0.1)
    assert [part.cost for part in made.parts] == [plb.Cost(Fraction(1, 2), Fraction("5e-7"))] * 2
    assert epsilon_by_dp_accounting(made) <= 1


@dataclass(frozen=True)
class GreedyConfig(plb.MechanismConfig):
    def configure(self, target):
        return LAPLACE.configure(replace(target, epsilon=2 * target.epsilon))


@pytest.mark.parametrize(
    ("configs", "weights", "settings", "value", "code"),
    [
        ([], None, {}, 1, "bad-mechanism"),
        ([LAPLACE, "gaussian"], None, {}, 1, "bad-mechanism"),
        ([LAPLACE, GreedyConfig()], None, {}, 1, "bad-mechanism"),
        ([LAPLACE, LAPLACE], [1], {}, 1, "bad-weights"),
        ([LAPLACE, LAPLACE], [1, 0], {}, 1, "bad-weights"),
        ([LAPLACE, GAUSSIAN], None, {}, 1, "bad-delta"),
        (on_rows(), None, {}, ROWS, "bad-delta"),
        ([LAPLACE, LAPLACE], None, {"group_size": 2}, 1, "bad-group-size"),
        ([plb.CountConfig(unit="id"), plb.CountConfig(unit="row")], None, {}, ROWS, "scope-mismatch"),
        ([LAPLACE, LAPLACE], None, {}, [1, 2, 3], "bad-value"),
        ([LAPLACE, LAPLACE], None, {}, [1, np.nan], "bad-value"),
    ],
)
def test_refusals_cost_nothing(configs, weights, settings, value, code):
    account = plb.PrivacyBudget(5)
    with pytest.raises(plb.InputError) as refusal:
        account.consume(plb.calibrate(plb.compose(configs, weights), epsilon=1, **settings), value)
    assert (refusal.value.code, account.spent()["epsilon"]) == (code, 0)


def test_a_composition_of_gaussian_noise_alone_can_be_a_part():
    mechanism = plb.calibrate(plb.compose([plb.compose([plb.GaussianConfig(1)])]), epsilon=1, delta=1e-6)
    assert mechanism.cost.delta == Fraction(1, 10**6)
    assert abs(mechanism([[500.0]])[0][0] - 500) < 50
