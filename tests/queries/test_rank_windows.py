"""The penalties that quantiles are drawn by, against slow twins that see the whole grid."""

from collections import Counter
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plb_engine.accounting.spend import Norm
from plb_engine.audit.steps import together
from plb_engine.errors import EngineBug
from plb_engine.execution.cells import GridCells, Level
from plb_engine.execution.grid import ONE
from plb_engine.execution.runner import OnePartition
from plb_engine.execution.tallies import Tally
from plb_engine.kernel import ranks
from plb_engine.kernel.rank_windows import RADII, WHOLE, Aim, Cuts, SealedRanks, reach, share_of
from plb_sql.query import Rows

POINTS, CELLS = 40, 2
LEVELS = [Level(CELLS), Level(1, np.zeros(CELLS, np.int64))]
places = st.tuples(st.integers(0, CELLS - 1), st.integers(0, POINTS - 1))
tables = st.dictionaries(places, st.integers(1, 6), max_size=25).map(Counter)
shares = st.sampled_from([0, WHOLE // 2, WHOLE]) | st.integers(0, WHOLE)
cut_lists = st.lists(st.tuples(st.integers(0, POINTS - 1), shares), max_size=3).map(
    lambda inner: [(0, 0), *sorted(inner), (POINTS - 1, WHOLE)]
)
scales = st.sampled_from([ONE / 200, ONE / 30, 1e30])


class CellByCell(OnePartition):
    def in_pieces(self, by, task, *args):
        totals = self.total(task, *args)
        return [totals.clear(), *totals.sort(by, descending=True).partition_by(by)]


def windows_of(table, cuts):
    """Every cell has the same cuts. Blocks are 4 or 8 points wide, so most of them start out of focus."""
    frame = pl.DataFrame(list(table.elements()), {"cell": pl.Int64, "point": pl.Int32}, orient="row")
    data = (OnePartition if len(table) % 2 else CellByCell)({"rows": frame})
    rows = Rows("rows", {}, lambda frames: frames["rows"], max_rows=1)
    tally = Tally(rows, (pl.col("point"),), cells=GridCells([pl.col("cell")], [CELLS]), points=POINTS)
    with mock.patch.object(ranks, "_MAX_BLOCKS", 20):
        ranked = ranks.Ranks(data, tally, LEVELS, ONE)
    arrays = np.tile(np.array(cuts).T[:, None], (1, CELLS + 1, 1))
    return SealedRanks(None, ranked, {Norm.L1: 2 * ONE}).windows(Cuts(*arrays[..., :-1]), Cuts(*arrays[..., 1:]))


def slow_windows(table, cuts):
    """For each cell and window, the weight that it holds at each of its points."""
    for cells in ([0], [1], [0, 1]):
        weights = [ONE * sum(table[cell, point] for cell in cells) for point in range(POINTS)]
        for (first, start), (last, stop) in pairwise(cuts):
            own = weights[first : last + 1]
            own[-1] = weights[last] * stop // WHOLE
            own[0] -= weights[first] * start // WHOLE
            yield own


def each_choice(pieces):
    choices = together(pieces)
    runs = zip(*(np.split(each, choices.starts[1:]) for each in (choices.penalties, choices.lengths)), strict=True)
    return [np.repeat(penalties, lengths) for penalties, lengths in runs]


def flattened(distance, scale, share):
    cap = int(reach(scale))
    return min(max(distance, -cap), cap) * (WHOLE**2 // (2 * max(share, WHOLE - share))) // WHOLE


def point_choices(windows, share, scale, pull=0):
    return windows.quantiles(np.array(share / WHOLE), scale, pull)._choices


def radius_choices(windows, share, scale, margin):
    centres = (windows.starts.point + 2 * windows.stops.point) // 3
    return windows.radii(centres, [Aim(share / WHOLE, share / WHOLE, margin)], scale)._choices


def lossy_radius_choices(windows, share, scale, margin):
    centres, share = (windows.starts.point + 2 * windows.stops.point) // 3, share / WHOLE
    aims = [Aim(share, share, margin), Aim(0.7 * share, 0.3 + 0.7 * share, margin / 2)]
    return windows.radii(centres, aims, scale, centres // 9)._choices


@settings(max_examples=100)
@given(tables, cut_lists, shares, scales)
def test_a_point_s_penalty_is_the_distance_from_the_target_to_its_ranks(table, cuts, share, scale):
    drawn = each_choice(point_choices(windows_of(table, cuts), share, scale))
    for penalties, own in zip(drawn, slow_windows(table, cuts), strict=True):
        target = sum(own) * share // WHOLE
        distances = [max(sum(own[:i]) - target, target - sum(own[: i + 1])) for i in range(len(own))]
        assert penalties.tolist() == [flattened(distance, scale, share) for distance in distances]


@settings(max_examples=100)
@given(tables, cut_lists, shares, scales, st.integers(0, 9 * ONE))
def test_a_radius_s_penalty_is_the_distance_from_the_margin_to_what_it_passes(table, cuts, share, scale, margin):
    drawn = each_choice(radius_choices(windows_of(table, cuts), share, scale, margin))
    for penalties, own in zip(drawn, slow_windows(table, cuts), strict=True):
        target, centre, surpluses = sum(own) * share // WHOLE, 2 * (len(own) - 1) // 3, [-np.inf]
        for radius in RADII[:12].tolist():
            down = target - sum(own[: centre - radius]) if centre - radius > 0 else np.inf
            up = sum(own[: centre + radius + 1]) - target if centre + radius < len(own) - 1 else np.inf
            surpluses.append(min(down, up) - margin)
        rungs = RADII.searchsorted(np.arange(len(penalties)))
        assert penalties.tolist() == [flattened(max(surpluses[i], -surpluses[i + 1]), scale, share) for i in rungs]


def test_radii_past_the_usual_one_lose_half_their_chance_with_each_of_four_doublings():
    windows, aims = windows_of(Counter({(0, 9): 3}), [(0, 0), (POINTS - 1, WHOLE)]), [Aim(0.5, 0.5, ONE)]
    plain, leaning = (
        each_choice(windows.radii(windows.starts.point, aims, ONE, usual)._choices)[0]
        for usual in (None, windows.starts.point + 1)
    )
    halvings = (leaning - plain)[[0, 1, 2, 4, 5, 8, 11, 16, 22, 32]] / ONE / np.log(2)
    assert halvings.round(3).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@settings(max_examples=100)
@given(tables, places, cut_lists, shares, scales, st.sampled_from([-2.2, 0, 1.2]))
def test_one_row_moves_all_windows_together_by_no_more_than_they_claim(table, place, cuts, share, scale, pull):
    pair = [windows_of(each, cuts) for each in (table, table + Counter([place]))]
    for build, extra in ((point_choices, pull), (radius_choices, 2 * ONE), (lossy_radius_choices, 2 * ONE)):
        ours, theirs = (build(windows, share, scale, extra) for windows in pair)
        changes = [a - b for a, b in zip(each_choice(ours), each_choice(theirs), strict=True)]
        assert sum(np.ptp(change) for change in changes) <= ours.sensitivity
    ours, theirs = (windows.parts((windows.starts.point + windows.stops.point) // 2) for windows in pair)
    assert np.abs(ours._totals - theirs._totals).sum() <= ours._lengths[Norm.L1]


@pytest.mark.parametrize(
    "cuts", [[(0, 0), (9, 0), (5, 0), (39, 0)], [(4, 9), (4, 8)], [(0, 0), (40, 0)], [(0, -1), (3, 0)]]
)
def test_windows_that_overlap_or_leave_the_grid_are_refused(cuts):
    with pytest.raises(EngineBug, match="overlap"):
        windows_of(Counter(), cuts)


@given(st.integers(-(2**61), 2**62), st.integers(0, WHOLE))
def test_a_share_of_a_total_never_overflows(total, share):
    assert share_of(np.array([total]), share).tolist() == [total * share // WHOLE]


def test_ranks_hold_when_the_weight_of_all_levels_together_passes_64_bits():
    blocks = np.array([[0, 1 << 60, 0, 0, 1 << 60, 0, 0, 1 << 60, 0]])
    exact = pl.DataFrame({"cell": np.arange(5).repeat(3), "value_0": [1, 4, 7] * 5, "weight_0": [1 << 60] * 15})
    data = SimpleNamespace(total=lambda *_: [blocks] * 5, in_pieces=lambda *_: [exact])
    ranked = ranks.Ranks(data, SimpleNamespace(cells=GridCells(), points=9), [Level(1)] * 5, ONE)
    ranked.focus(0 * ranked.totals, ranked.totals)
    zeros = np.zeros((5, 1), np.int64)
    windows = SealedRanks(None, ranked, {Norm.L1: ONE}).windows(Cuts(zeros, zeros), Cuts(zeros + 8, zeros + WHOLE))
    penalties = each_choice(point_choices(windows, WHOLE // 2, 1))
    assert np.sign(penalties).tolist() == [[1, 1, 1, 1, -1, 1, 1, 1, 1]] * 5
