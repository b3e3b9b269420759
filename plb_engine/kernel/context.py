"""All that a feature is given of the data: measures, each of which comes back sealed with its own sensitivity."""

from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Norm, Spend, ceil_sqrt
from plb_engine.execution import gathering, health, influence, joint_measures, measures, tallies
from plb_engine.execution.cells import Cells, Level, OpenKeys
from plb_engine.execution.design import Design
from plb_engine.execution.gathering import Surplus
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Ints
from plb_engine.execution.health import Flag
from plb_engine.execution.influence import LinearForm, Product
from plb_engine.execution.joint_measures import JointMeasure
from plb_engine.execution.key_weights import KEY_COLUMNS, Support, count_key_holders, total_support
from plb_engine.execution.marginals import CodedRows, count_varying_people
from plb_engine.execution.measures import Measure
from plb_engine.execution.merging import merge
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.marginals import SealedMarginals
from plb_engine.kernel.meter import Meter, require, whole_bound
from plb_engine.kernel.rank_windows import SealedRanks
from plb_engine.kernel.ranks import Ranks
from plb_engine.kernel.regression import SealedDesign
from plb_engine.kernel.sealed import Sealed, SealedHistograms, SealedKeys, SealedTotals
from plb_sql.query import Rows

MAX_LIMITED_ROWS = 1 << 20
"""A larger limit on a person's rows is lowered to this."""


class BoundedTotals(NamedTuple):
    totals: SealedTotals
    """As [part, cell]."""
    losses: Sequence[SealedTotals]
    """What scaling took away, where each person counts for at most the edge at this position in LENGTH_EDGES."""


class Context(Sealed):
    """Claim: whatever a caller does with it, what comes out costs no more than the meter's allowance.

    Why: every argument is public or already noisy. Each method names a task of `execution`, whose own claim gives the
    sensitivity that is sealed in here, and sealed values leave only through the meter. Lengths are in the norm of
    the current noise family.
    """

    __slots__ = ("_data", "_meter", "noted", "sampling_rate")

    def __init__(self, data: Data, meter: Meter, sampling_rate: float = 1.0) -> None:
        self._data, self._meter = data, meter
        self.sampling_rate = sampling_rate
        """The public chance that a unit is in these rows, by which a total is scaled back up."""
        self.noted: dict[Hashable, Any] = {}
        """Noisy findings that earlier steps leave for later ones. The kernel never reads or writes them."""

    @property
    def remaining(self) -> Spend:
        return self._meter.remaining

    def switch_to_gaussian(self, threshold_share: Fraction) -> None:
        self._meter.switch_to_gaussian(threshold_share)

    def unit_count(self, rows: Rows) -> SealedTotals:
        return self._within(self._data.total(measures.count_units, rows) * ONE, ONE)

    def length_histograms(self, *measured: Measure) -> SealedHistograms:
        """For each measure's groups in turn, how many people have a length in each bin of LENGTH_EDGES."""
        counts = [self._data.total(measures.count_lengths, measure, self._norm) for measure in measured]
        return SealedHistograms(self._meter, np.vstack(counts))

    def row_histogram(self, tally: Tally) -> SealedHistograms:
        """How many people have a number of tallied rows in each bin of LENGTH_EDGES."""
        return SealedHistograms(self._meter, self._data.total(tallies.count_tallied_rows, tally)[None])

    def limited_totals(self, measure: Measure, max_rows: int) -> list[SealedTotals]:
        """Each group's totals as [part, cell], with people scaled down to what so many rows could add."""
        require(max_rows >= 1, "A limit on rows must be one or more")
        _require_known_parts(measure)
        rows, levels = min(int(max_rows), MAX_LIMITED_ROWS), len(measure.levels)
        lengths = {Norm.L1: rows * levels * ONE}
        if self._norm is Norm.L2:
            lengths[Norm.L2] = ceil_sqrt((rows if measure.once_per_cell else rows**2) * levels * ONE**2)
        totals = self._data.total(measures.total_limited, measure, lengths)
        return [SealedTotals(self._meter, group, lengths) for group in measure.by_group(totals)]

    def bounded_totals(self, measure: Measure, edges: Sequence[int], *, together: bool) -> list[BoundedTotals]:
        """Each group's totals, with people scaled down to the length at its position in LENGTH_EDGES.

        If `together`, a person is scaled alike in all groups, by the least of their factors.
        """
        _require_known_parts(measure)
        limits = [{self._norm: int(LENGTH_EDGES[edge])} for edge in edges]
        totals, losses = self._data.total(measures.total_bounded, measure, limits, together=together)
        return [self._bounded(*each) for each in zip(measure.by_group(totals), losses, limits, strict=True)]

    def surpluses(self, measure: Measure, asked: Mapping[int, Surplus]) -> SealedTotals:
        """What people lose beyond their share in these groups, as [layer, cell of each]. A person is one in all."""
        return self._shared_among(self._data.total(gathering.total_surpluses, measure, self._norm, asked), len(asked))

    def joint_surpluses(self, joint: JointMeasure, asked: Mapping[int, Surplus]) -> SealedTotals:
        """The same for the entries of these bundles."""
        _require_one_population(joint)
        totals = self._data.total(joint_measures.total_joint_surpluses, joint, self._norm, asked)
        return self._shared_among(totals, sum(len(joint.bundles[at]) for at in asked))

    def joint_histograms(self, joint: JointMeasure) -> SealedHistograms:
        """For each bundle, how many people have a length in each bin of LENGTH_EDGES."""
        _require_one_population(joint)
        return SealedHistograms(self._meter, self._data.total(joint_measures.count_joint_lengths, joint, self._norm))

    def joint_directions(self, joint: JointMeasure) -> SealedTotals:
        """People's L2 lengths in the first bundle's entries, scaled to one together; as [class of length, entry]."""
        _require_one_population(joint)
        return SealedTotals(self._meter, self._data.total(joint_measures.total_directions, joint), {Norm.L2: ONE})

    def joint_totals(self, joint: JointMeasure, edges: Sequence[int], *, together: bool) -> list[BoundedTotals]:
        """As `bounded_totals`, for bundles. Each one's entries, their parts and their cells are in a single row."""
        _require_one_population(joint)
        limits = [int(LENGTH_EDGES[edge]) for edge in edges]
        *totals, losses = self._data.total(joint_measures.total_joint, joint, self._norm, limits, together=together)
        sealed = zip(totals, losses, limits, strict=True)
        return [self._bounded(own[None], lost, {self._norm: limit}) for own, lost, limit in sealed]

    def weights(self, tally: Tally, bound: int) -> SealedTotals:
        """The weight of the rows at each of the tally's points, as [cell, point]. A person's add up to `bound`."""
        require(tally.points > 0, "A tally has no points")
        points = tallies.Blocks.of(tally, Level(tally.cells.size), 0)
        return self._within(self._data.total(tallies.total_blocks, tally, bound, [points])[0], bound)

    def distinct_counts(self, tally: Tally, levels: Sequence[Level], bounds: Sequence[int]) -> list[SealedTotals]:
        """Under each bound on a person's weights, the distinct values in the cells of all levels, as [1, cell].

        A value counts as the smaller of ONE and its total weight, which moves by no more than that weight does.
        """
        lengths = [self._weight_lengths(tally, levels, bound) for bound in bounds]
        pieces = self._data.in_pieces(tallies.VALUES, tallies.total_weights, tally, bounds)
        counts = merge(np.hstack([tallies.count_values(weights, level) for level in levels]) for weights in pieces)
        return [SealedTotals(self._meter, counts[at : at + 1], each) for at, each in enumerate(lengths)]

    def ranks(self, tally: Tally, levels: Sequence[Level], bound: int) -> SealedRanks:
        """Ranks on the tally's points, in the cells of all levels, where a person's weights add up to `bound`."""
        require(tally.points > 0, "A tally has no points")
        lengths = self._weight_lengths(tally, levels, bound)
        return SealedRanks(self._meter, Ranks(self._data, tally, levels, bound), lengths)

    def influences(
        self, forms: Sequence[LinearForm], products: Sequence[Product], most_cells: int
    ) -> tuple[SealedTotals, SealedTotals]:
        """Products of people's values of the forms, each scaled to a length of one; and the people in their cells."""
        for form in forms:
            _require_known_parts(form.measure)
            require(form.fits, "A linear form does not fit its cells")
        norm, most_cells = self._norm, min(whole_bound(most_cells), MAX_LIMITED_ROWS)
        totals, counts = self._data.total(influence.total_products, forms, products, norm, most_cells)
        spread = SealedTotals(self._meter, totals, {norm: _in_each(len(products), ONE)[norm]})
        return spread, SealedTotals(self._meter, counts, _in_each(len(forms), most_cells * ONE))

    def key_holders(self, keys: OpenKeys, found: pl.DataFrame | None) -> SealedTotals:
        """How many people have a number of keys not yet `found` in each bin of KEY_COUNT_EDGES."""
        return self._within(self._data.total(count_key_holders, keys, found) * ONE, ONE)

    def key_support(self, keys: OpenKeys, found: pl.DataFrame | None, weights: Ints) -> SealedKeys:
        """The keys not yet `found`. A person with k of them gives each `weights[k - 1]`."""
        require(found is None or not found.is_duplicated().any(), "A key is listed twice")
        weights = weights.astype(np.int64)
        support = self._data.in_pieces(KEY_COLUMNS, total_support, keys, found, weights)
        return SealedKeys(self._meter, Support(support), weights)

    def marginals(self, coded: CodedRows) -> SealedMarginals:
        return SealedMarginals(self._data, self._meter, coded)

    def design(self, design: Design) -> SealedDesign:
        return SealedDesign(self._data, self._meter, design)

    def flagged_people(self, table: str, flags: Sequence[Flag]) -> SealedTotals:
        """How many people have each flag. Those who have several count for less in each."""
        counts = self._data.total(health.count_flagged_people, table, flags, self._norm)
        return SealedTotals(self._meter, counts, {self._norm: ONE})

    def flag_shares(self, table: str, flags: Sequence[Flag]) -> SealedTotals:
        """For each flag, the shares of people's rows that have it, added up; and last, what is left of them all."""
        return self._within(self._data.total(health.total_flag_shares, table, flags), len(flags) * ONE)

    def people_by_rows(self, table: str, edges: Ints) -> SealedTotals:
        """How many people have more rows than each of these ascending edges, but no more than the next."""
        return self._within(self._data.total(health.count_people_by_rows, table, np.sort(edges).clip(0)) * ONE, ONE)

    def rows_within(self, table: str, limit: int, most: int) -> SealedTotals:
        """People's rows up to the limit, and from there up to `most`."""
        limit, most = whole_bound(limit), whole_bound(most)
        require(limit <= most, "A limit on rows is out of range")
        lengths = {Norm.L1: most * ONE, Norm.L2: ceil_sqrt((limit**2 + (most - limit) ** 2) * ONE**2)}
        return SealedTotals(self._meter, self._data.total(health.total_rows_within, table, limit, most), lengths)

    def breadth_counts(self, groupings: Sequence[tuple[Rows, Cells, Fraction]], ratio: float) -> SealedTotals:
        """How many people's breadth is at most `ratio`, and how many more, as a weighted sum over groupings."""
        weights = [int(weight * ONE) for *_, weight in groupings]
        counts = [self._data.total(measures.count_broad_people, rows, cells, ratio) for rows, cells, _ in groupings]
        require(sum(map(abs, weights)) <= ONE, "The groupings' weights add up to more than one")
        return self._within(np.dot(weights, counts), ONE)

    def varying_people(self, rows: Rows, values: Sequence[pl.Expr]) -> SealedTotals:
        """How many people have several rows, and for each value, how many have rows that differ in it."""
        counts = self._data.total(count_varying_people, rows, values)
        return SealedTotals(self._meter, counts * ONE, _in_each(len(counts), ONE))

    @property
    def _norm(self) -> Norm:
        return self.remaining.family.norm

    def _bounded(self, totals: Ints, lost: Ints, lengths: Mapping[Norm, int]) -> BoundedTotals:
        losses = [self._within(lost[at : at + 1], cap) for at, cap in enumerate(LENGTH_EDGES.tolist())]
        return BoundedTotals(SealedTotals(self._meter, totals, lengths), losses)

    def _within(self, totals: Ints, length: int) -> SealedTotals:
        return SealedTotals(self._meter, totals, {Norm.L1: whole_bound(length)})

    def _shared_among(self, totals: Ints, vectors: int) -> SealedTotals:
        return SealedTotals(self._meter, totals, {Norm.L1: vectors * ONE}, row=vectors * ONE)

    @staticmethod
    def _weight_lengths(tally: Tally, levels: Sequence[Level], bound: int) -> dict[Norm, int]:
        require(all(level.fits(tally.cells) for level in levels), "A level does not fit its cells")
        return _in_each(len(levels), whole_bound(bound))


def _require_known_parts(measure: Measure) -> None:
    """A group that made other parts than its width says would be sealed together with its neighbour's."""
    is_known = (len(group.ratios) == len(group.degrees) and {*group.degrees} <= {0, 1, 2} for group in measure.groups)
    require(all(is_known), "Each ratio needs a degree from 0 to 2")


def _require_one_population(joint: JointMeasure) -> None:
    """People are numbered afresh for other rows, so one person's entries would be taken for several people's."""
    entries = [entry for bundle in joint.bundles for entry in bundle]
    require(all(joint.bundles) and len(entries) <= joint_measures.MAX_ENTRIES, "A bundle is empty or too large")
    require(len({entry.measure.rows.identity for entry in entries}) == 1, "Joint tables must be of the same rows")
    for entry in entries:
        is_single = len(entry.measure.levels) == len(entry.measure.groups) == 1 and not entry.measure.once_per_cell
        require(is_single and 0 < entry.amplitude <= 1, "An entry is one group in one table, at an amplitude up to 1")
        _require_known_parts(entry.measure)


def _in_each(vectors: int, length: int) -> dict[Norm, int]:
    """The length of so many vectors end to end, each of at most this L1 length."""
    return {Norm.L1: vectors * length, Norm.L2: ceil_sqrt(vectors * length**2)}
