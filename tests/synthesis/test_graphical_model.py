"""The junction tree, the fit and the sampler, against brute force on small domains."""

import itertools

import numpy as np
import pytest
from scipy.optimize import nnls

from plb_engine.synthesis.estimation import Estimator, GraphicalModel, NoisyMarginal
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.sampling import draw, sample


def random_model(seed, spread=1.0):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 7).tolist()
    cliques = {
        tuple(sorted(rng.choice(7, rng.integers(1, 4), replace=False).tolist())) for _ in range(rng.integers(1, 11))
    }
    return GraphicalModel(sizes, {c: rng.normal(0, spread, np.prod([sizes[i] for i in c])) for c in sorted(cliques)})


def joint(model):
    logs = np.zeros(model.sizes)
    for clique, values in model.potentials.items():
        logs += values.reshape([size if column in clique else 1 for column, size in enumerate(model.sizes)])
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def project(table, clique):
    return table.sum(axis=tuple(set(range(table.ndim)) - set(clique))).ravel()


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("seed", range(25))
def test_marginals_match_the_whole_joint_table(seed, spread):
    model = random_model(seed, spread)
    for clique, chances in model.marginals.items():
        np.testing.assert_allclose(chances, project(joint(model), clique), atol=1e-10)
    assert model_cells(model.sizes, model.potentials) >= sum(table.size for table in model.conditionals.values())


@pytest.mark.parametrize("known", [(), (0,), (1, 4, 6)])
@pytest.mark.parametrize("seed", range(12))
def test_samples_follow_the_joint_table_given_any_columns(seed, known):
    model, rng, rows = random_model(seed), np.random.default_rng(seed), 40_000
    given = {column: rng.integers(model.sizes[column], size=rows).astype(np.uint8) for column in known}
    counts = np.zeros(model.sizes)
    np.add.at(counts, tuple(sample(model, rows, rng, given)), 1)
    others = tuple(set(range(7)) - set(known))
    expected = joint(model) / joint(model).sum(others, keepdims=True) * counts.sum(others, keepdims=True)
    assert np.all(np.abs(counts - expected) <= 6 * np.sqrt(expected) + 4)


def test_each_option_gets_its_share_of_a_context_to_within_one_row():
    rng, weights = np.random.default_rng(0), np.array([[1.0, 0, 3], [2, 2, 0], [5, 1, 1]])
    context = rng.integers(2, size=1001)
    counts = np.zeros((3, 3))
    np.add.at(counts, (context, draw(weights, context, rng)), 1)
    expected = weights / weights.sum(axis=1, keepdims=True) * counts.sum(axis=1, keepdims=True)
    assert np.all(np.abs(counts - expected) < 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_fit_reaches_the_least_squares_optimum_of_a_loop(seed):
    rng, sizes = np.random.default_rng(seed), (2, 3, 4, 3)
    truth = rng.dirichlet(np.full(72, 0.3)).reshape(sizes) * 5000
    measurements = []
    for clique in [*itertools.combinations(range(4), 1), (0, 1), (1, 2), (2, 3), (0, 3)]:
        exact, deviation = project(truth, clique), rng.uniform(20, 60)
        measurements.append(NoisyMarginal(clique, rng.normal(exact, deviation), np.full(len(exact), deviation)))
    estimator = Estimator(measurements[:4], 5000, {})
    estimator.add(measurements[4:])
    estimator.fit(2000)
    basis = np.eye(72).reshape(72, *sizes)
    matrix = np.vstack([np.stack([project(e, m.clique) for e in basis], 1) / m.deviations[0] for m in measurements])
    target = np.concatenate([m.counts / m.deviations for m in measurements])
    _, least = nnls(np.vstack([matrix, np.full(72, 100)]), np.append(target, 100 * 5000))
    assert np.linalg.norm(matrix @ joint(estimator.model).ravel() * 5000 - target) == pytest.approx(least, rel=0.02)
