from fractions import Fraction

import dp_accounting
import pytest

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import ACCOUNTINGS, Limit, Usage
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.errors import InputError

HALF, MILLIONTH = Fraction(1, 2), Fraction(1, 10**6)
GAUSSIAN = Cost(HALF, MILLIONTH, mu_squared=largest_mu_squared(HALF, MILLIONTH))


def test_tighter_filters_admit_more_but_never_more_than_exact_composition():
    runs = {name: Limit(3, 1e-6, name).runs_that_fit(Usage(), GAUSSIAN) for name in ACCOUNTINGS}
    assert runs["basic"] == 1
    assert 6 < runs["rdp"] < 25 <= runs["gdp"]
    assert dp_accounting.get_epsilon_gaussian(float(runs["gdp"] * GAUSSIAN.mu_squared) ** -0.5, 1e-6) <= 3


@pytest.mark.parametrize("accounting", ["rdp", "gdp"])
def test_pure_releases_stay_within_exact_composition(accounting):
    runs = Limit(3, 1e-6, accounting).runs_that_fit(Usage(), Cost(Fraction(1, 20)))
    event = dp_accounting.dp_event.DiscreteLaplaceDpEvent(0.05, 1)
    assert runs > 60
    assert dp_accounting.pld.PLDAccountant().compose(event, runs).get_epsilon(1e-6) <= 3


@pytest.mark.parametrize("accounting", ACCOUNTINGS)
def test_an_unused_budget_has_spent_nothing_and_a_full_one_has_no_slack(accounting):
    limit = Limit(3, 1e-6, accounting)
    unused, full = limit.balance(Usage(), 0), limit.balance(limit.capacity, 1)
    assert (unused.epsilon_spent, unused.delta_spent, unused.epsilon_remaining) == (0, 0, 3)
    assert (full.delta_spent, full.delta_remaining) == (MILLIONTH, 0)
    assert 0 <= full.epsilon_remaining < 1e-8
    speck = Fraction(1, 10**300)
    assert limit.admits(limit.capacity)
    assert not limit.admits(limit.capacity + Usage(speck))
    assert not limit.admits(limit.capacity + Usage(delta=speck))


def test_filters_charge_the_mechanisms_and_not_the_stated_pair():
    cost = Cost(Fraction(9), HALF, (HALF, HALF), Fraction(1, 4), MILLIONTH)
    assert Limit(1, 0.1, "rdp").price(cost) == Usage(Fraction(3, 8), MILLIONTH)
    assert Limit(1, 0.1).price(cost) == Usage(Fraction(9), HALF)


def test_a_cost_that_names_no_mechanism_is_not_free():
    assert Limit(1, 0.1, "rdp").price(Cost(HALF, MILLIONTH)) == Usage(Fraction(1, 8), MILLIONTH)


def test_threshold_deltas_run_out_at_the_reserve():
    cost = Cost(HALF, MILLIONTH, mu_squared=MILLIONTH, threshold_delta=MILLIONTH / 10)
    assert Limit(3, 1e-6, "gdp").runs_that_fit(Usage(), cost) == 5


@pytest.mark.parametrize("arguments", [(0,), (1, 1), (1, 0, "rdp"), (1, 0, "gdp"), (1, 1e-6, "advanced")])
def test_bad_limits(arguments):
    with pytest.raises(InputError):
        Limit(*arguments)


@pytest.mark.parametrize("epsilon", [Fraction(-1), 0.5])
def test_a_cost_cannot_be_a_refund_or_inexact(epsilon):
    with pytest.raises(InputError):
        Cost(epsilon)
