import mpmath
import numpy as np
import pytest
from scipy import stats

from noise.checks import Script, assert_fits
from plb_engine.noise import snapping
from plb_engine.noise.entropy import Entropy


@pytest.fixture(scope="module")
def doubles():
    """Typical values, every binade, values close to 1, and both sides of each place where the table row changes."""
    generator = np.random.default_rng(0)
    edges = np.arange(256, 512) / 512
    binades = np.ldexp(generator.uniform(0.5, 1, 1074), -np.arange(1074))
    near_one = 1 - np.geomspace(2.0**-53, 0.01, 500)
    return np.concatenate([generator.random(5000), binades, near_one, edges, np.nextafter(edges, 0), [5e-324]])


@pytest.mark.parametrize("margin", [snapping._TAIL_MARGIN, 1.0], ids=["shortcut", "exact"])
def test_the_logarithm_is_correctly_rounded(doubles, monkeypatch, margin):
    monkeypatch.setattr(snapping, "_TAIL_MARGIN", margin)
    with mpmath.workprec(300):
        assert snapping.rounded_log(doubles).tolist() == [float(mpmath.log(value)) for value in doubles]


def test_the_two_part_logarithm_is_well_inside_its_margin(doubles):
    parts = zip(doubles, *snapping._log_in_two_parts(doubles), strict=True)
    with mpmath.workprec(300):
        assert max(abs(mpmath.log(value) - head - tail) for value, head, tail in parts) < snapping._TAIL_MARGIN / 4


def test_small_uniforms_keep_their_low_bits():
    values = snapping.uniform_doubles(Entropy.seeded(0), 500_000)
    assert_fits(values * 100, np.ones(100))
    assert_fits(values[values < 1 / 64].view(np.int64) & 15, np.ones(16))


@pytest.mark.parametrize(
    ("draws", "value"),
    [
        ([2**31, 2**52 - 1], 1 - 2.0**-53),
        ([0, 0, 1, 1], 2.0**-96 + 2.0**-148),
        ([0] * 31 + [4, 0], 2.0**-1022),
        ([0] * 32 + [1], 5e-324),
        ([0] * 33 + [2**31, 0], 0.5),
    ],
    ids=["largest", "past 53 bits", "smallest normal", "smallest", "zero is redrawn"],
)
def test_every_double_can_be_drawn(draws, value):
    assert snapping.uniform_doubles(Script(*draws), 1).tolist() == [value]


def test_signed_log_uniform_is_laplace(source):
    assert_fits(stats.laplace.cdf(source.signed_log_uniform(500_000)) * 1000, np.ones(1000))
    assert len(source.signed_log_uniform(0)) == 0
