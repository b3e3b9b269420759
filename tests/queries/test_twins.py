"""The vectorised integer kernels against slow, obvious twins in Python integers."""

import itertools
import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import ONE
from plb_engine.execution.partition import Partition
from plb_engine.execution.tallies import CELL, Tally, value_column, weight_column
from plb_engine.execution.vectors import Norm, Pairs, lengths, scale, scale_factors
from plb_engine.mechanisms.ranks import RANK_GRID, CoarseRanks, Ranks, share_of
from plb_sql.query import Rows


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


@st.composite
def _tallies(draw):
    points, cells = draw(st.integers(2, 7)), draw(st.integers(1, 3))
    places = st.tuples(st.integers(0, cells - 1), st.integers(0, points - 1))
    return points, cells, draw(st.dictionaries(places, st.integers(1, 6), max_size=12))


def _levels(cells):
    return [Level(cells), Level(1, np.zeros(cells, np.int64))]


def _ranks(points, cells, weights):
    rows = [(*place, weight) for place, weight in weights.items()]
    tally = pl.DataFrame(rows, dict.fromkeys([CELL, value_column(), weight_column()], pl.Int64), orient="row")
    return Ranks.of(tally, _levels(cells), points)


@settings(max_examples=300)
@given(_tallies(), st.lists(st.integers(-12, 40), min_size=4, max_size=4), st.sampled_from([1, 2, 5, 2**61]))
def test_a_penalty_is_the_distance_from_the_target_to_a_point_s_ranks(tally, targets, cap):
    points, cells, weights = tally
    by_cell = [[weights.get((cell, point), 0) for point in range(points)] for cell in range(cells)]
    by_cell.append([sum(column) for column in zip(*by_cell, strict=True)])
    choices = _ranks(*tally).choices(ints(targets[: cells + 1]), RANK_GRID, ONE, cap)
    runs = zip(*(np.split(each, choices.starts[1:]) for each in (choices.penalties, choices.lengths)), strict=True)
    for own, target, (penalties, counts) in zip(by_cell, targets, runs, strict=False):
        lows = [-math.inf, *itertools.accumulate(own[:-1])]
        highs = [*lows[1:], math.inf]
        expected = [min(max(low - target, target - high, 0), cap) for low, high in zip(lows, highs, strict=True)]
        assert np.repeat(penalties, counts).tolist() == expected


@settings(max_examples=60)
@given(_tallies(), st.lists(st.integers(-2, 30), min_size=4, max_size=4), st.sampled_from([1, 2, 9]))
def test_refining_coarse_blocks_gives_the_penalties_of_the_whole_grid(tally, targets, cap):
    points, cells, counts = 2**18, *tally[1:]
    weights = {(cell, point**6 * 5): count for (cell, point), count in counts.items()}
    frame = pl.DataFrame(
        [place for place, count in weights.items() for _ in range(count)],
        {"cell": pl.Int64, "point": pl.Int32},
        orient="row",
    )
    rows = Rows("rows", {}, lambda frames: frames["t"], max_rows=1)
    data = SimpleNamespace(total=lambda task, *given: task(Partition({"t": frame}), *given))
    by_cell = Tally(rows, (pl.col("point"),), cells=GridCells([pl.col("cell")], [cells]))
    aims = ints(targets[: cells + 1])
    refined = CoarseRanks(data, by_cell, _levels(cells), points, 1).refined([(aims, cap)])
    ours, whole = (ranks.choices(aims, RANK_GRID, 1, cap) for ranks in (refined, _ranks(points, cells, weights)))
    assert np.array_equal(np.repeat(ours.penalties, ours.lengths), np.repeat(whole.penalties, whole.lengths))


@given(sizes(61).filter(bool), st.integers(0, RANK_GRID))
def test_a_share_of_a_total_never_overflows(total, share):
    assert share_of(ints([total]), share).tolist() == [total * share // RANK_GRID]


def test_ranks_hold_when_the_weight_of_all_levels_together_passes_64_bits():
    tally = pl.DataFrame({"cell": [0, 0, 0], "value_0": [1, 4, 7], "weight_0": [1 << 60] * 3})
    ranks = Ranks.of(tally, [Level(1)] * 5, 9)
    choices = ranks.choices(share_of(ranks.totals, RANK_GRID // 2), RANK_GRID, ONE, 10)
    assert np.repeat(choices.penalties, choices.lengths).tolist() == [10, 10, 10, 10, 0, 10, 10, 10, 10] * 5
