import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from noise.checks import assert_fits
from plb_engine.errors import InputError
from plb_engine.noise.exponential import Exponentials
from plb_engine.noise.opendp_samplers import scale_rounded_up
from plb_engine.noise.source import noise_source

both_families = pytest.mark.parametrize("family", ["laplace", "gaussian"])
both_backends = pytest.mark.parametrize("backend", ["native", "opendp"])
SMALL = [Fraction(1, 3), Fraction(1), Fraction(7, 2), Fraction(64), Fraction(255, 2)]
LARGE = [Fraction(10**6, 7), Fraction(2**32 + 1), Fraction(3 * 2**53 + 1), Fraction(2**55)]
BEYOND_INT64 = [Fraction(2**60), Fraction(10**30), Fraction(10**400, 7)]


def draw(source, family, size, scale):
    """Noise of that Laplace scale or Gaussian sigma."""
    return source.laplace(size, scale) if family == "laplace" else source.gaussian(size, scale**2)


def assert_has_pmf(values, family, scale):
    reach = math.ceil(40 * scale)
    standard = np.arange(-reach, reach + 1) / float(scale)
    assert_fits(values + reach, np.exp(-np.abs(standard) if family == "laplace" else -(standard**2) / 2))


def assert_has_shape_and_low_bits(values, family, scale):
    """At these scales the continuous law gives each bin's mass to 1 part in 10**5, far finer than the sample sees."""
    law = stats.laplace if family == "laplace" else stats.norm
    tail = np.geomspace(1e-5, 0.01, 10, endpoint=False)
    quantiles = np.concatenate([tail, np.linspace(0.01, 0.99, 40), 1 - tail[::-1]])
    standard = (values.astype(object) * scale.denominator / scale.numerator).astype(float)
    assert_fits(np.searchsorted(law.ppf(quantiles), standard), np.diff([0, *quantiles, 1]))
    for shift in np.linspace(0, int(scale).bit_length() - 13, 8).astype(int).tolist():
        assert_fits(values >> shift & 31, np.ones(32))


@both_families
@pytest.mark.parametrize("scale", SMALL, ids=str)
def test_small_scales_have_the_exact_pmf(source, family, scale):
    assert_has_pmf(draw(source, family, 2_000_000, scale), family, scale)


@both_families
@pytest.mark.parametrize("scale", LARGE + BEYOND_INT64, ids=lambda scale: f"{int(scale).bit_length()} bits")
def test_large_scales_have_both_tails_and_fair_low_bits(source, family, scale):
    values = draw(source, family, 400_000 if scale in LARGE else 30_000, scale)
    assert values.dtype == np.int64 if scale in LARGE else {type(value) for value in values} == {int}
    assert_has_shape_and_low_bits(values, family, scale)


@both_families
def test_the_staircase_leaves_no_trace(source, family):
    """Unthinned stairs would tilt each run of four magnitudes by 2%."""
    scale, magnitudes = 128, np.arange(1, 6000)
    weights = np.exp(-magnitudes / scale if family == "laplace" else -((magnitudes / scale) ** 2) / 2)
    values = np.abs(draw(source, family, 3_000_000, Fraction(scale)))
    assert_fits(values[values > 0] % 4, np.bincount(magnitudes % 4, weights))


@both_families
def test_neighbouring_values_are_independent(source, family):
    signs = np.sign(draw(source, family, 200_000, Fraction(1))) + 1
    shares = np.bincount(signs) / len(signs)
    assert_fits(3 * signs[::2] + signs[1::2], np.outer(shares, shares).ravel())


@both_families
@pytest.mark.parametrize("scale", [Fraction(1, 10**12), Fraction(1, 10**400)], ids=["1e-12", "1e-400"])
def test_tiny_scales_give_zero(source, family, scale):
    assert draw(source, family, 1000, scale).tolist() == [0] * 1000


@both_families
@pytest.mark.usefixtures("without_shortcut")
def test_exact_arithmetic_alone_gives_the_same_distribution(source, family):
    assert_has_pmf(draw(source, family, 2000, Fraction(3, 2)), family, Fraction(3, 2))
    assert_has_shape_and_low_bits(draw(source, family, 2000, Fraction(2**55)), family, Fraction(2**55))


@both_families
def test_float_estimates_keep_their_promise(source, family, monkeypatch):
    errors = []
    exceed = Exponentials.exceed

    def checked(self, estimates, threshold_at):
        for index, estimate in enumerate(estimates):
            exact = threshold_at(index)
            if min(estimate, exact) <= 64:
                errors.append(abs(Fraction(estimate) - exact) / (1 + exact))
        return exceed(self, estimates, threshold_at)

    monkeypatch.setattr(Exponentials, "exceed", checked)
    for scale in [Fraction(1, 10**400), Fraction(1, 10**12), *SMALL, *LARGE, *BEYOND_INT64]:
        draw(source, family, 100, scale)
    assert max(errors) < 2.0**-48


@both_families
def test_numpy_integers_in_a_fraction_do_not_wrap(family):
    first, second = (
        getattr(noise_source(seed=1), family)(100, Fraction(value)) for value in (2**62 + 1, np.int64(2**62 + 1))
    )
    assert first.tolist() == second.tolist()


@both_families
@both_backends
def test_sizes_and_bad_scales(family, backend):
    sampler = getattr(noise_source(backend), family)
    for size in (0, 1, 600):
        values = sampler(size, Fraction(5))
        assert (values.shape, values.dtype) == ((size,), np.int64)
    for parameter in (Fraction(0), Fraction(-1)):
        with pytest.raises(InputError):
            sampler(1, parameter)


@both_families
@pytest.mark.parametrize("scale", [Fraction(1, 3), Fraction(7, 2), Fraction(10**6, 7), Fraction(2**55)], ids=str)
def test_opendp_draws_the_same_distributions(family, scale):
    check = assert_has_pmf if scale in SMALL else assert_has_shape_and_low_bits
    check(draw(noise_source("opendp"), family, 20_000, scale), family, scale)


@pytest.mark.parametrize("square", [Fraction(1, 9), Fraction(2), Fraction(4), (2**55 + 1) ** 2, Fraction(1, 10**700)])
def test_opendp_gets_the_smallest_float_that_is_not_below_the_scale(square):
    scale = scale_rounded_up(square)
    assert Fraction(math.nextafter(scale, 0)) ** 2 < square <= Fraction(scale) ** 2


@both_families
def test_opendp_refuses_a_scale_that_it_would_cut_off(family):
    with pytest.raises(InputError, match="native"):
        draw(noise_source("opendp"), family, 1, Fraction(2**56 + 1))
