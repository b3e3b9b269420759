"""Each mechanism on neighbouring inputs: replayed, or by its exact distribution."""

import itertools
import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from plb_engine.accounting.filters import Limit
from plb_engine.ledger.budgets import budget
from plb_engine.mechanisms.curator import Draws
from plb_engine.mechanisms.standalone.by_type import mechanism
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.source import NoiseSource
from replay import PrivacyFault, check_neighbours

ADDITIVE = {"gaussian": {"delta": 1e-6}, "discrete_laplace": {}}


def consuming(made, cost=None):
    def run(value):
        budget(scope="test", epsilon=1e9, delta=0.9).charge(cost or made.cost, label="test")
        return made(value)

    return run


class Scripted(NoiseSource):
    """Gives the noise that a test dictates, and notes the scales asked for."""

    def __init__(self, *outputs):
        super().__init__()
        self.outputs, self.scales = list(outputs), []

    def laplace(self, size, scale):
        self.scales.append(scale)
        return np.array(self.outputs.pop(0))

    def signed_log_uniform(self, size):
        return np.array(self.outputs.pop(0))


@pytest.mark.parametrize("kind", ADDITIVE)
@pytest.mark.parametrize("epsilon", [1e-9, 0.5, 10, 1e6])
@pytest.mark.parametrize(
    ("sensitivity", "value", "neighbour"),
    [(0.01, 0.495, 0.505), (1, 0.5, 1.5), (1, 0, -1.0), (2.5, Decimal("0.1"), Decimal("2.6")), (1e9, 0, 1e9)],
)
def test_additive_noise_on_numbers(kind, epsilon, sensitivity, value, neighbour):
    made = mechanism(kind, sensitivity=sensitivity, epsilon=epsilon, **ADDITIVE[kind])
    check_neighbours(consuming(made), value, neighbour)


@pytest.mark.parametrize(("kind", "share"), [("gaussian", 100), ("discrete_laplace", 10_000)])
def test_rounding_many_coordinates_the_wrong_way(kind, share):
    """Every coordinate starts just short of a rounding boundary, and the move uses the whole sensitivity."""
    made = mechanism(kind, sensitivity=1, epsilon=0.5, **ADDITIVE[kind])
    step = 1 / check_neighbours(consuming(made), np.ones(10_000), np.ones(10_000)).steps[0].totals[0]
    value = np.full(10_000, 0.4999 * step)
    check_neighbours(consuming(made), value, value + 1 / share)
    with pytest.raises(PrivacyFault, match="moved totals"):
        check_neighbours(consuming(made), value, value + 1.001 / share)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x, 0.5], lambda x: np.array([x]), Decimal])
def test_large_integers_are_not_rounded_apart(wrap):
    """As floats, these two are 1,024 apart."""

    class Watching(Draws):
        def perturb(self, totals, noise):
            seen.append((int(totals[0]), noise.sensitivity))
            return super().perturb(totals, noise)

    made, seen = mechanism("discrete_laplace", sensitivity=1, epsilon=1), []
    for value in (2**62 + 512, 2**62 + 513):
        made.run(made.check(wrap(value)), Watching(NoiseSource()))
    assert 0 < seen[1][0] - seen[0][0] <= seen[0][1]


def test_gaussian_noise_is_not_the_textbook_formula():
    made = mechanism("gaussian", sensitivity=1, epsilon=10, delta=1e-5)
    (step,) = check_neighbours(consuming(made), 1, 0).steps
    assert math.sqrt(step.spread) / step.totals[0] == pytest.approx(0.49989, abs=1e-5)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(("monotonic", "moves"), [(False, [1, -1, 1, -1]), (True, [1, 0, 1, 0])])
@pytest.mark.parametrize("far", [3, 1e15])
def test_selection_fits_both_its_epsilon_and_its_mu(k, monotonic, moves, far):
    made = mechanism("top_k", sensitivity=0.25, epsilon=1, k=k, monotonic=monotonic)
    scores = np.array([0.1, 0.2, -far, 0.3])
    for cost in (replace(made.cost, mu_squared=0), replace(made.cost, delta=Fraction(1, 2))):
        check_neighbours(consuming(made, cost), scores, scores + np.array(moves) / 4)


@pytest.mark.parametrize("epsilon", [0.1, 1, 5])
def test_the_exponential_mechanism_earns_its_price(epsilon):
    """Permute-and-flip fails this at the same price."""
    made = mechanism("exponential", sensitivity=1, epsilon=epsilon)
    rho = float(Limit(1, 1e-6, "rdp").price(made.cost).amount)
    assert rho < epsilon**2 / 4

    def chances(scores):
        (step,) = check_neighbours(consuming(made, replace(made.cost, mu_squared=0)), scores, scores).steps
        weights = np.exp(-float(step.rate) * step.penalties)
        return weights / weights.sum()

    level, apart = chances([0, 0]), chances([1, -1])
    assert apart[0] / apart[1] == pytest.approx(math.exp(epsilon))
    for alpha, (p, q) in itertools.product([1.01, 2, 10], [(level, apart), (apart, level)]):
        assert math.log(np.sum(p**alpha * q ** (1 - alpha))) / (alpha - 1) <= alpha * rho


@pytest.mark.parametrize("k", [1, 2])
def test_every_sparse_vector_output_is_within_epsilon(k):
    """Integrate over the threshold's noise, at the scales that the sampler was asked for."""
    made, source = mechanism("sparse_vector", sensitivity=1, epsilon=1, threshold=0, k=k), Scripted([0], [0] * 40)
    made.run(made.check([0] * 40), Draws(source))
    step = next(2**b for b in range(64) if made.run(made.check([1]), Draws(Scripted([2**b + 1], [0]))) == [])
    on_threshold, on_answers = (stats.laplace(scale=float(scale / step)) for scale in source.scales)
    levels = np.linspace(-150, 150, 3001)

    def chance(answers, reported):
        reaches = on_answers.sf(levels[:, None] - answers)
        return on_threshold.pdf(levels) @ np.where(reported, reaches, 1 - reaches).prod(axis=1)

    reported = np.arange(40) >= 40 - k
    losses = [
        abs(math.log(chance(answers, reported) / chance(answers + np.where(reported, -1, 1), reported)))
        for answers in (np.zeros(40), np.where(reported, -100.0, 100.0), np.where(reported, -60.0, 0.0))
    ]
    assert 0.9 < max(losses) <= 1.001


def test_sparse_vector_noises_the_threshold_and_each_answer_and_stops():
    made, big = mechanism("sparse_vector", sensitivity=1, epsilon=1, threshold=0, k=2), 2**40
    assert made.run(made.check([0] * 5), Draws(Scripted([big], [0, big, big - 1, big, big]))) == [1, 3]


@pytest.mark.parametrize(("sensitivity", "epsilon", "bound"), [(1, 0.5, 60), (0.01, 0.3, 1.01)])
def test_snapping_follows_the_distribution_of_the_theorem(sensitivity, epsilon, bound):
    """Find the noise at which each output begins, and so its probability, for two neighbours."""
    made = mechanism("laplace", sensitivity=sensitivity, epsilon=epsilon, bound=bound)

    def output(value, noise):
        return np.array([made.run(made.check(value), Draws(Scripted([each]))) for each in noise])

    outputs = np.unique(output(0, np.linspace(-70, 70, 400)))
    assert (outputs[0], outputs[-1]) == (-bound, bound) and not np.signbit(output(-0.0, [-0.0, -1e-9])).any()

    def chances(value):
        low, high = np.full(len(outputs) - 1, -99.0), np.full(len(outputs) - 1, 99.0)
        for _ in range(40):
            middle = (low + high) / 2
            reached = output(value, middle) >= outputs[1:]
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        edges = np.concatenate([[-np.inf], high, [np.inf]])
        return np.where(edges[1:] < 0, np.diff(stats.laplace.cdf(edges)), -np.diff(stats.laplace.sf(edges)))

    assert np.abs(np.log(chances(0) / chances(sensitivity))).max() == pytest.approx(epsilon, rel=1e-6)
    drawn = made.run(np.zeros(50_000), Draws(NoiseSource(Entropy.seeded(1))))
    counts, expected = (drawn[:, None] == outputs).sum(axis=0), 50_000 * chances(0)
    assert counts.sum() == 50_000 and np.all(np.abs(counts - expected) <= 6 * np.sqrt(expected) + 2)


@pytest.mark.parametrize("size", [1, 10**6])
def test_snapping_pays_for_its_extra_term_in_every_coordinate(size):
    scale = Fraction(mechanism("laplace", sensitivity=1, epsilon=0.5, bound=1000).scale(size))
    assert Fraction(499, 1000) < (1 + size * Fraction(1000, 2**49)) / scale <= Fraction(1, 2)


def test_snapping_clamps_its_input_and_has_no_last_output():
    made = mechanism("laplace", sensitivity=1, epsilon=0.5, bound=1000)
    assert made.run(made.check([1e9, 1]), Draws(Scripted([-10, 400]))).tolist() == [980, 800]
