"""Each mechanism on neighbouring inputs: replayed, or by its exact distribution."""

import itertools
import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from plb_engine.accounting import gaussian, sampling
from plb_engine.accounting.filters import Limit
from plb_engine.execution.people import People
from plb_engine.kernel import sampled
from plb_engine.kernel.draws import Draws
from plb_engine.ledger.budgets import budget
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.source import NoiseSource
from plb_engine.standalone import snapping, sparse_vector
from plb_engine.standalone.base import calibrate
from plb_engine.standalone.by_type import mechanism
from plb_engine.standalone.row_mechanisms import RowMechanism
from plb_engine.standalone.row_totals import CountConfig, HistogramConfig
from replay import PrivacyFault, check_neighbours

ADDITIVE = {"gaussian": {"delta": 1e-6}, "discrete_laplace": {}}
PEOPLE = pl.DataFrame({"id": np.tile(np.arange(0, 60, 2), 3), "cell": np.arange(90) % 4})
ONE_MORE = pl.concat([pl.DataFrame({"id": 7, "cell": [1] * 50}, PEOPLE.schema), PEOPLE])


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


def mixed(frame):
    return lambda number: frame({"whole": [number], "real": [0.5]})


@pytest.mark.parametrize(
    "wrap", [int, lambda x: [x, 0.5], lambda x: np.array([x]), Decimal, mixed(pl.DataFrame), mixed(pd.DataFrame)]
)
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
    assert math.sqrt(step.dispersion) / step.totals[0] == pytest.approx(0.49989, abs=1e-5)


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


def replay_sparse_vector(k=2, epsilon=1):
    made = mechanism("sparse_vector", sensitivity=0.25, epsilon=epsilon, threshold=3, k=k)
    answers = np.linspace(0, 5, 40)
    return check_neighbours(consuming(made), answers, answers + np.resize([0.25, -0.25], 40))


def replay_snapping(value=(0, 0.5, 1e20), neighbour=(0.25, 1.25, 2e20), epsilon=0.5, bound=1000):
    return check_neighbours(
        consuming(mechanism("laplace", sensitivity=1, epsilon=epsilon, bound=bound)), value, neighbour
    )


def replay_sampling(noise="laplace", tables=(PEOPLE, ONE_MORE), rate=0.3):
    config = HistogramConfig("cell", range(4), unit="id", noise=noise)
    made = calibrate(config, epsilon=1, delta=1e-6, group_size=3, poisson_sampling_prob=rate)
    return check_neighbours(consuming(made), *tables)


@pytest.mark.parametrize("k", [1, 3, 99])
@pytest.mark.parametrize("epsilon", [1e-9, 1, 1e6])
def test_the_sparse_vector_replays(k, epsilon):
    replay_sparse_vector(k, epsilon)


@pytest.mark.parametrize(("epsilon", "bound"), [(0.01, 1000), (0.5, 2.5), (0.5, 2**46), (1e6, 10)])
def test_snapping_replays(epsilon, bound):
    replay_snapping(epsilon=epsilon, bound=bound)
    replay_snapping(np.zeros(64), np.full(64, 1 / 64), epsilon, min(bound, 1000))


@pytest.mark.parametrize("noise", ["laplace", "gaussian"])
@pytest.mark.parametrize("rate", [0.001, 0.3, 0.99])
def test_sampling_replays(noise, rate):
    for tables in ((PEOPLE, ONE_MORE), (ONE_MORE, PEOPLE), (PEOPLE.clear(), ONE_MORE.head(50))):
        replay_sampling(noise, tables, rate)


def test_sampled_rows_replay():
    made = calibrate(CountConfig(unit="row"), epsilon=1, poisson_sampling_prob=0.5)
    check_neighbours(consuming(made), PEOPLE.head(-1), PEOPLE)


def noiseless_threshold(real, draws, answers, threshold, k, _, on_answers):
    return np.flatnonzero(answers + draws.source.laplace(len(answers), Fraction(on_answers.scale)) >= threshold)[:k]


def never_stops(real, draws, answers, threshold, k, *noises):
    return real(draws, answers, threshold, len(answers), *noises)


def pays_for_one_position(real, draws, answers, threshold, k, on_threshold, on_answers):
    return real(draws, answers, threshold, k, on_threshold, replace(on_answers, scale=on_answers.scale // k))


def unrounded(real, draws, values, scale, bound):
    return (values.clip(-bound, bound) + scale * draws.source.signed_log_uniform(len(values))).clip(-bound, bound)


def samples_rows(real, draws, people, rate):
    return people.frame.filter(draws.source.bernoulli(people.frame.height, rate))


def shows_the_size_of_the_sample(real, made, tables, draws):
    return sampled.sample_people(draws, People(tables["rows"]), made.target.poisson_sampling_prob).height


@pytest.mark.parametrize(
    ("check", "owner", "name", "bug", "message"),
    [
        (replay_sparse_vector, sparse_vector, "first_to_reach", noiseless_threshold, "must each get their own draw"),
        (replay_sparse_vector, sparse_vector, "first_to_reach", never_stops, "not the first"),
        (replay_sparse_vector, sparse_vector, "first_to_reach", pays_for_one_position, "cost epsilon"),
        (replay_snapping, snapping, "snap", unrounded, "not the snapped"),
        (replay_snapping, snapping, "snap", lambda real, *given: real(*given[:-1], math.inf), "not the snapped"),
        (replay_snapping, snapping.Snapping, "scale", lambda *_: 2.0, "cost epsilon"),
        (replay_sampling, sampled, "sample_people", samples_rows, "one flag for each person"),
        (replay_sampling, sampled, "sample_people", lambda real, d, p, rate: real(d, p, 2 * rate), "cost epsilon"),
        (replay_sampling, sampling, "scaled_epsilon", lambda _, epsilon, rate: epsilon * rate, "cost epsilon"),
        (partial(replay_sampling, "gaussian"), gaussian, "largest_mu_squared", lambda r, e, d: r(e, 2 * d), "delta"),
        (replay_sampling, RowMechanism, "run", shows_the_size_of_the_sample, "returned value depends"),
    ],
)
def test_a_planted_bug_fails_the_replay(monkeypatch, check, owner, name, bug, message):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: bug(real, *arguments))
    with pytest.raises(PrivacyFault, match=message):
        check()
