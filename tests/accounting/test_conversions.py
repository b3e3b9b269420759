"""Each conversion is on the safe side of an independent answer, and close to it."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy.special import expit, ndtri

from plb_engine.accounting.gaussian import exponential_epsilon, gaussian_epsilon, largest_mu_squared, pure_mu_squared
from plb_engine.accounting.sampling import before_sampling
from plb_engine.accounting.tails import gaussian_tail_cutoff, laplace_tail_cutoff
from plb_engine.accounting.zcdp import largest_rho, zcdp_epsilon
from plb_engine.errors import InputError

EPSILONS = [
    Fraction(text) for text in ("1e-15", "1e-9", "1e-4", "0.02", "0.5", "1", "10", "800", "1e6", "1e12", "1e30")
]
DELTAS = [Fraction(text) for text in ("1e-300", "1e-40", "1e-12", "1e-6", "0.01", "0.5", "0.999")]


@pytest.fixture(autouse=True)
def high_precision():
    with mpmath.workdps(90):
        yield


def precise(value):
    return mpmath.mpf(value.numerator) / value.denominator


def true_delta(epsilon, mu_squared):
    epsilon, mu = precise(epsilon), mpmath.sqrt(precise(mu_squared))
    return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


def true_log_odds(mu_squared):
    half = mpmath.sqrt(precise(mu_squared)) / 2
    return mpmath.log(mpmath.ncdf(half) / mpmath.ncdf(-half))


@pytest.mark.parametrize(
    ("epsilon", "delta", "sigma"),
    [("1", "1e-5", 3.730632), ("1", "1e-6", 4.224679), ("0.1", "1e-6", 36.304690), ("10", "1e-5", 0.499889)],
)
def test_published_gaussian_sigmas(epsilon, delta, sigma):
    assert largest_mu_squared(Fraction(epsilon), Fraction(delta)) ** -0.5 == pytest.approx(sigma, abs=1e-6)


@pytest.mark.parametrize("epsilon", EPSILONS)
def test_gaussian_calibration_is_safe_and_tight_at_every_scale(epsilon):
    eta, draws = Fraction(11, 10**35), 2**40
    for delta in DELTAS:
        mu_squared = largest_mu_squared(epsilon, delta)
        assert true_delta(epsilon - 2 * draws * eta, mu_squared) * (1 + precise(eta)) ** draws <= precise(delta)
        assert true_delta(epsilon, mu_squared * Fraction("1.00001")) > precise(delta)
        back = gaussian_epsilon(mu_squared, delta)
        assert true_delta(back, mu_squared) <= precise(delta)
        assert back <= epsilon * Fraction("1.0000001")


@pytest.mark.parametrize(("epsilon", "delta"), [("1", "0"), ("1e-30", "1e-6")])
def test_gaussian_noise_refuses_what_it_cannot_meet(epsilon, delta):
    with pytest.raises(InputError):
        largest_mu_squared(Fraction(epsilon), Fraction(delta))


@pytest.mark.parametrize(("sensitivity", "published"), [(1, 1.041), (2, 1.972)])
def test_four_more_steps_of_variance_cover_the_discrete_gaussian(sensitivity, published):
    def discrete_delta(variance, epsilon):
        weights = np.exp(-(np.arange(-400, 401) ** 2) / (2 * variance))
        return np.maximum(weights - math.exp(epsilon) * np.roll(weights, sensitivity), 0).sum() / weights.sum()

    assert discrete_delta((published + 1e-3) ** 2, 1) < 0.12693674 < discrete_delta((published - 1e-3) ** 2, 1)
    for delta in (Fraction("0.12693674"), Fraction("1e-6")):
        assert discrete_delta(float(sensitivity**2 / largest_mu_squared(Fraction(1), delta) + 4), 1) <= delta


@pytest.mark.parametrize("value", EPSILONS)
def test_pure_and_bounded_range_conversions(value):
    assert precise(value) <= true_log_odds(pure_mu_squared(value)) <= precise(value) * (1 + 1e-8)
    assert 1 - 1e-8 <= precise(exponential_epsilon(value)) / (2 * true_log_odds(value)) <= 1


@pytest.mark.parametrize("mu", [0.01, 0.5, 2, 5])
def test_every_bounded_range_pair_is_within_mu(mu):
    width = float(exponential_epsilon(Fraction(mu) ** 2))
    log_odds = np.linspace(-width - 6, 6, 4001)
    two_outputs = ndtri(expit(log_odds + width)) - ndtri(expit(log_odds))
    assert mu * 0.9999 < two_outputs.max() <= mu

    random = np.random.default_rng(1)
    scores, changes = random.normal(size=(2000, 5)), random.uniform(-1, 2, size=(2000, 5)).clip(0, 1)
    changes = -np.sort(-changes)
    rates = [np.cumsum(np.exp(logits), axis=1) for logits in (scores + width * changes, scores)]
    hits, false_alarms = (ndtri(rate[:, :-1] / rate[:, -1:]) for rate in rates)
    assert (hits - false_alarms).max() <= mu


def test_zcdp_conversion_agrees_with_opendp():
    import opendp.prelude as dp

    dp.enable_features("contrib")
    assert float(zcdp_epsilon(Fraction(1, 32), Fraction("1e-3"))) == pytest.approx(0.6880024554878086, rel=1e-9)
    for scale in (0.5, 4, 64):
        noise = dp.m.make_gaussian(dp.atom_domain(T="i64"), dp.absolute_distance(T="i64"), float(scale))
        theirs = dp.c.make_zCDP_to_approxDP(noise).map(1).epsilon(1e-6)
        assert float(zcdp_epsilon(Fraction(noise.map(1)), Fraction("1e-6"))) == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize("epsilon", EPSILONS)
def test_largest_rho_is_sound_for_gaussians_and_cannot_grow(epsilon):
    for delta in DELTAS[:-1]:
        rho = largest_rho(epsilon, delta)
        assert true_delta(epsilon, 2 * rho) <= precise(delta)
        assert (
            zcdp_epsilon(rho * Fraction("0.99999"), delta) <= epsilon < zcdp_epsilon(rho * Fraction("1.00001"), delta)
        )


def test_the_laplace_tail_includes_the_mass_at_the_cutoff():
    assert laplace_tail_cutoff(Fraction(1), Fraction("0.0134")) == 4
    assert laplace_tail_cutoff(Fraction(1), Fraction("0.01338")) == 5


def test_a_fine_grid_gives_the_published_laplace_threshold():
    steps = 10**9
    assert 1 + laplace_tail_cutoff(Fraction(2 * steps), Fraction("0.02")) / steps == pytest.approx(7.43775164974)


@pytest.mark.parametrize("scale", ["1e-6", "1/3", "1", "7/2", "1000000/7"])
def test_laplace_cutoffs_are_minimal(scale):
    decay = mpmath.exp(-1 / precise(Fraction(scale)))
    for probability in DELTAS[:-2]:
        cutoff = laplace_tail_cutoff(Fraction(scale), probability)
        assert decay**cutoff / (1 + decay) <= precise(probability) < decay ** (cutoff - 1) / (1 + decay)


@pytest.mark.parametrize("variance", ["1e-12", "0.3", "4", "17.85", "400", "401", "1e6"])
def test_gaussian_cutoffs_against_exact_sums(variance):
    variance = Fraction(variance)
    weights = np.exp(-(np.arange(40 * math.sqrt(variance) + 3) ** 2) / float(2 * variance))
    tails = np.cumsum(weights[::-1])[::-1] / (2 * weights.sum() - 1)
    for probability in [*DELTAS[:-2], Fraction("0.3")]:
        least = int(np.argmax(tails <= float(probability)))
        assert least <= gaussian_tail_cutoff(variance, probability) <= least + (variance > 400)


@pytest.mark.parametrize("rate", ["0.999", "0.01", "1e-27", "7e-40", "1e-300"])
def test_sampling_gives_back_no_more_than_it_earns(rate):
    for epsilon in [*EPSILONS, *map(Fraction, ("1e-18", "6.649e-15", "9.848e-307"))]:
        inner = precise(before_sampling(epsilon, Fraction(0), Fraction(rate))[0])
        assert 1 - 1e-6 <= mpmath.log1p(mpmath.expm1(inner) * precise(Fraction(rate))) / precise(epsilon) <= 1
