import math
from fractions import Fraction

import numpy as np
import pytest

from noise.checks import Script, assert_fits, digits_beside_exp
from plb_engine.errors import InputError
from plb_engine.noise import selection
from plb_engine.noise.source import NoiseSource

CASES = {
    "plain": ([3, 0, 1, 7], [1, 1, 1, 1], Fraction(1, 2)),
    "runs": ([-5, 2, -1, 0], [1, 9, 4, 2], Fraction(2, 7)),
    "empty runs are never best": ([-(2**62), 5, -100, 6, 0], [0, 2, 0, 3, 0], Fraction(1)),
    "gap past int64": ([2**62, -(2**62), 0], [2, 1, 1], Fraction(1, 2**62)),
    "gap below float precision": ([2**62, 2**62 - 1], [1, 1], Fraction(1)),
    "huge rate": ([4, 5, 4], [1, 3, 2], Fraction(10**400)),
    "tiny rate": ([0, 2**62], [2, 1], Fraction(1, 10**400)),
}


def choose_repeatedly(source, penalties, lengths, rate, times):
    return source.choose(np.tile(penalties, times), np.tile(lengths, times), np.arange(times) * len(lengths), rate)


def weights(penalties, lengths, rate):
    candidates = np.repeat(penalties, lengths).tolist()
    return [math.exp(-min(rate * (penalty - min(candidates)), 1000)) for penalty in candidates]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_candidates_have_their_exact_probabilities(source, case):
    assert_fits(choose_repeatedly(source, *case, 200_000), weights(*case))


@pytest.mark.usefixtures("without_shortcut")
def test_exact_arithmetic_alone_gives_the_same_probabilities(source):
    assert_fits(choose_repeatedly(source, *CASES["runs"], 4000), weights(*CASES["runs"]))


def test_choices_of_different_shapes_do_not_mix(source):
    shapes = [([0, 1, 2, 3, 1], [1, 2, 0, 3, 1]), ([-900], [3]), ([51, 50], [1, 1])]
    penalties, lengths = (np.tile(np.concatenate(part), 30_000) for part in zip(*shapes, strict=True))
    starts = (8 * np.arange(30_000)[:, None] + [0, 5, 6]).ravel()
    positions = source.choose(penalties, lengths, starts, Fraction(1)).reshape(-1, 3)
    for drawn, shape in zip(positions.T, shapes, strict=True):
        assert_fits(drawn, weights(*shape, 1))


def test_running_totals_may_wrap(source):
    positions = choose_repeatedly(source, [0, 1], [2**23, 2**23], Fraction(1), 50_000)
    assert_fits(positions >> 22, np.exp([0, 0, -1, -1]))


def test_many_poor_candidates_add_up(source):
    positions = choose_repeatedly(source, [0, 22], [1, 2**24 - 1], Fraction(1), 200_000)
    assert_fits(positions > 0, [1, (2**24 - 1) * math.exp(-22)])


@pytest.mark.parametrize(("side", "position"), [(-1, 1), (1, 0)])
def test_a_hopeless_candidate_keeps_its_exact_probability(side, position):
    """It is proposed at odds of 1 to 2**30, and must be kept with probability 2**30 * exp(-1000)."""
    total = 2**30 + 1
    script = Script(total + 2**30, *digits_beside_exp(Fraction(1000), side, halvings=30, words=50), *[total] * 3)
    assert choose_repeatedly(NoiseSource(script), [0, 1000], [1, 1], Fraction(1), 1).tolist() == [position]


@pytest.mark.parametrize("gap", [0, 69, 70, 1386, 2079, 2080, 10**15])
def test_proposals_are_few_whatever_the_weights(source, monkeypatch, gap):
    proposed = []
    propose = selection._propose

    def counted(entropy, weight_before, starts, ends):
        proposed.append(len(starts))
        return propose(entropy, weight_before, starts, ends)

    monkeypatch.setattr(selection, "_propose", counted)
    choose_repeatedly(source, [gap, 0], [2**24 - 1, 1], Fraction(1, 100), 10_000)
    assert sum(proposed) < 2.2 * 10_000


def test_the_best_of_a_million_runs_is_found(source):
    penalties = np.full(1_000_000, 100)
    penalties[765_432] = 0
    assert choose_repeatedly(source, penalties, np.ones_like(penalties), Fraction(1), 1).tolist() == [765_432]


def test_no_choices(source):
    assert choose_repeatedly(source, [0], [1], Fraction(1), 0).tolist() == []


@pytest.mark.parametrize(
    ("lengths", "starts"),
    [([0, 0], [0]), ([2, -1], [0]), ([2**24, 1], [0]), ([1, 1], [1]), ([1, 1], [0, 0]), ([1, 1], [0, 2]), ([1], [0])],
)
def test_malformed_choices_are_refused(source, lengths, starts):
    with pytest.raises(InputError):
        source.choose(np.array([0, 0]), np.array(lengths), np.array(starts), Fraction(1))
