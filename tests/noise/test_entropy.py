import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from noise.checks import Script, assert_fits
from plb_engine.errors import InputError
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.source import noise_source


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("backend", ["native", "opendp"])
def test_forked_workers_draw_different_noise(backend):
    source = noise_source(backend)
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def draw():
        return tuple(source.laplace(100, Fraction(1000)).tolist())

    draw()
    workers = [context.Process(target=lambda: results.put(draw()), daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
    assert len({draw(), *(results.get(timeout=60) for _ in workers)}) == 4
    for worker in workers:
        worker.join()


def test_threads_share_no_words():
    with ThreadPoolExecutor(4) as pool:
        words = np.concatenate(list(pool.map(Entropy().words, [100] * 40)))
    assert words.dtype == np.uint64
    assert len(np.unique(words)) == 4000


def test_only_unseeded_sources_are_private():
    assert noise_source().is_private
    assert noise_source("opendp").is_private
    assert not noise_source(seed=0).is_private
    first, again, other = (noise_source(seed=seed).laplace(20, Fraction(1000)).tolist() for seed in (0, 0, -1))
    assert first == again != other


@pytest.mark.parametrize(("backend", "seed"), [("numpy", None), ("opendp", 0)])
def test_bad_backends_are_refused(backend, seed):
    with pytest.raises(InputError):
        noise_source(backend, seed)


@pytest.mark.parametrize("width", [1, 8, 9, 32, 33, 62, 63, 130])
def test_every_bit_is_fair(width):
    values = Entropy.seeded(width).bits(2000, width)
    assert not (values >> width).any()
    for place in range(width):
        assert_fits(values >> place & 1, [1, 1])


@pytest.mark.parametrize(("bound", "unit"), [(7, 1), (3 * 2**61, 2**61)])
def test_integers_below_a_bound_have_no_modulo_bias(bound, unit):
    assert_fits(Entropy.seeded(0).below(np.full(50_000, bound)) // unit, np.ones(bound // unit))


def test_an_empty_range_is_refused():
    with pytest.raises(ValueError, match="positive"):
        Entropy().below(np.array([3, 0]))


@pytest.mark.parametrize("probability", [Fraction(1, 3), Fraction(1, 1000), Fraction(255, 256)])
def test_bernoulli_frequency(source, probability):
    assert_fits(source.bernoulli(1_000_000, probability), [1 - probability, probability])


def test_bernoulli_certainties(source):
    assert source.bernoulli(10_000, Fraction(1)).all()
    assert not source.bernoulli(10_000, Fraction(0)).any()
    with pytest.raises(InputError):
        source.bernoulli(1, Fraction(3, 2))


@pytest.mark.parametrize(("last", "outcome"), [(0x54, True), (0x56, False)])
def test_bernoulli_reads_past_float_precision(last, outcome):
    assert Script(*[0x55] * 20, last).bernoulli(1, Fraction(1, 3)).tolist() == [outcome]
