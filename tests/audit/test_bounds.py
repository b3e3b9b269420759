import numpy as np
import pytest
from scipy import stats

from plb_engine.audit.bounds import Parameter, lower_bound


def laplace_pair(random, epsilon, size):
    return random.laplace(0, 1, size), random.laplace(epsilon, 1, size)


def gaussian_pair(random, mu, size):
    return random.normal(0, 1, size), random.normal(mu, 1, size)


PAIRS = {Parameter.EPSILON: laplace_pair, Parameter.MU: gaussian_pair}


@pytest.mark.parametrize("parameter", PAIRS)
def test_a_bound_passes_the_truth_no_more_often_than_its_risk(parameter):
    """Every cut is tight for mu, and many are for epsilon, so choosing one on the scored runs would often overshoot."""
    random = np.random.default_rng(0)
    bounds = [lower_bound(parameter, *PAIRS[parameter](random, 0.5, 2_000), 0, 0.2) for _ in range(300)]
    assert np.mean(np.array(bounds) > 0.5) <= 0.2


@pytest.mark.parametrize("parameter", PAIRS)
def test_a_bound_comes_close_to_the_truth(parameter):
    assert 0.9 < lower_bound(parameter, *PAIRS[parameter](np.random.default_rng(0), 1, 200_000), 0, 1e-9) < 1


def test_a_bound_is_the_ratio_of_exact_limits_on_the_second_half():
    def flags(first, second):
        return np.concatenate([np.arange(1000) < first, np.arange(1000) < second]).astype(float)

    hits = stats.binomtest(450, 1000).proportion_ci(1 - 1e-3).low
    false_alarms = stats.binomtest(120, 1000).proportion_ci(1 - 1e-3).high
    found = lower_bound(Parameter.EPSILON, flags(10, 120), flags(500, 450), 0.01, 1e-3)
    assert found == pytest.approx(np.log((hits - 0.01) / false_alarms))


def test_either_table_may_be_the_one_that_gives_itself_away():
    without, with_canary = np.tile([0.0, 1.0], 5_000), np.ones(10_000)
    assert lower_bound(Parameter.EPSILON, without, with_canary, 0, 1e-9) > 4


def test_what_delta_allows_is_no_evidence():
    shown = np.where(np.arange(100_000) % 100 == 0, np.inf, 0)
    assert lower_bound(Parameter.EPSILON, np.zeros(100_000), shown, 0.01, 1e-9) == 0
    assert lower_bound(Parameter.EPSILON, np.zeros(100_000), shown, 0.001, 1e-9) > 2
    assert 0.008 < lower_bound(Parameter.DELTA, np.zeros(100_000), shown, 0, 1e-9) < 0.01
