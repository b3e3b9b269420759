"""The vectorised integer kernels against slow, obvious twins in Python integers."""

import itertools
import math
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from plb_engine.accounting.spend import Norm
from plb_engine.execution.vectors import Pairs, lengths, scale, scale_factors


def ints(values):
    return np.array(list(values), np.int64)


def sizes(bits):
    """Integers of every size, and those next to powers of two."""
    near_powers = st.builds(lambda power, step: 2**power + step, st.integers(0, bits), st.integers(-1, 1))
    return near_powers | st.integers(0, bits).flatmap(lambda power: st.integers(0, 2**power))


def signed(bits):
    return st.builds(int.__mul__, sizes(bits), st.sampled_from([1, -1]))


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3), signed(28)), max_size=30),
    st.sampled_from([(1, 1), (2**30, 2**23), (1, 2**31)]),
)
def test_pairs_total_each_person_s_rows_by_cell(rows, strides):
    rows = [(person * strides[0], cell * strides[1] if cell >= 0 else -1, value) for person, cell, value in rows]
    expected = Counter()
    for person, cell, value in rows:
        if cell >= 0:
            expected[person, cell] += value
    person, cell, value = (ints(row[i] for row in rows) for i in range(3))
    pairs, present = Pairs.of(person, cell, 4 * strides[1]), sorted({person for person, _ in expected})
    found = zip(pairs.person_of_pairs().tolist(), pairs.cell.tolist(), pairs.totals(value).tolist(), strict=True)
    assert [((present[who], where), total) for who, where, total in found] == sorted(expected.items())


_PEOPLE = st.lists(st.lists(st.tuples(signed(57), signed(30)), min_size=1, max_size=6), min_size=1, max_size=4)


def _vectors(people):
    parts = [ints(pair[i] for person in people for pair in person) for i in range(2)]
    return parts, ints(itertools.accumulate(map(len, people), initial=0))


@settings(max_examples=200)
@given(_PEOPLE)
def test_lengths_are_exact_in_l1_and_barely_rounded_up_in_l2(people):
    l1, l2 = (lengths(*_vectors(people), norm).tolist() for norm in Norm)
    for person, first, second in zip(people, l1, l2, strict=True):
        entries = [entry for pair in person for entry in pair]
        squares = sum(entry**2 for entry in entries)
        assert first == sum(map(abs, entries))
        assert squares <= second**2
        assert second <= math.isqrt(squares) + 1 + (first >> 27)
        assert lengths(*_vectors([person]), Norm.L2).tolist() == [second]


@settings(max_examples=200)
@given(_PEOPLE, sizes(52).filter(bool), st.sampled_from(Norm))
def test_a_scaled_vector_is_within_its_bound_and_loses_no_more_than_it_must(people, bound, norm):
    parts, edges = _vectors(people)
    measured = lengths(parts, edges, norm)
    factors = np.repeat(scale_factors(measured, bound), np.diff(edges))
    scaled = list(zip(*(scale(part, factors).tolist() for part in parts), strict=True))
    for person, start, length in zip(people, edges, measured.tolist(), strict=False):
        before, after = (list(itertools.chain(*pairs)) for pairs in (person, scaled[start : start + len(person)]))
        assert sum(abs(entry) ** norm for entry in after) <= bound**norm
        if length <= bound:
            assert after == before
        else:
            assert all(
                abs(new - old * bound // length) <= 2 + (bound >> 46) for old, new in zip(before, after, strict=True)
            )
