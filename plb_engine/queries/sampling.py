"""Measure a statement's sampling errors, with people as the sample.

People are taken to enter the table independently, so that their number is chance too. The covariance of two estimates
is then the sum over people of the product of their influences: the sandwich estimate, clustered by person.
Checked by: tests/queries/test_population.py.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Floats
from plb_engine.execution.influence import Product
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.sampling_error import release_spread
from plb_engine.queries.estimates import CommonErrors, SamplingError
from plb_engine.queries.influences import Influence, LevelCells
from plb_engine.queries.live_cells import GroupedTable
from plb_engine.queries.measurement import aggregate_id
from plb_engine.queries.sampling_plan import MAX_LINKED_VALUES, ColumnId, Covariances, SamplingPlan
from plb_engine.queries.tabulation import Tabulation
from plb_engine.tuning import shares

_DEVIATIONS = 1.96
_MARGIN = 0.5
"""A noisy variance is raised by this many deviations of its noise."""
_UNSEEN = 3
"""People whom a sample may well have missed: the rule of three."""
_FAR = 1e60
"""Stands for an unknown error. It is finite, so that two of them do not cancel."""


@dataclass(frozen=True, eq=False)
class _AtLevel:
    """An aggregate at one level."""

    tabulation: Tabulation
    place: LevelCells
    influence: Influence
    value: Floats

    @classmethod
    def of(cls, plan: SamplingPlan, tabulation: Tabulation, column: ColumnId, level: int) -> "_AtLevel":
        layout, name = tabulation.layout, column[1]
        cells, (own,) = GroupedTable(layout, level).measured_cells
        place = LevelCells(tabulation.plan.shape.rows, cells, own, level, layout.span(level))
        [measured] = (
            result for each, result in tabulation.measured.items() if name in map(aggregate_id, each.aggregates)
        )
        influence = measured.influence(plan.aggregates[column], place)
        return cls(tabulation, place, influence, tabulation.estimates[name].value[place.span])


def sampling_errors(
    plan: SamplingPlan, done: Mapping[Hashable, Tabulation], context: Context, spend: Spend
) -> dict[ColumnId, SamplingError] | None:
    """None if open keys turn out to be too many to link."""
    members = {key: _AtLevel.of(plan, done[key[0][0]], *key) for block in plan.blocks for key in block.members}
    sizes = {key: each.place.level.size for key, each in members.items()}
    if any(block.across and sum(sizes[key] for key in block.members) > MAX_LINKED_VALUES for block in plan.blocks):
        return None
    places = {key: at for at, key in enumerate(members)}
    products = [
        Product(places[block.members[first]], places[block.members[second]], block.across)
        for block in plan.blocks
        for first, second in block.pairs
    ]
    spreading = shares.SPREAD_SIZE / plan.size
    forms = [each.influence.form for each in members.values()]
    (totals, deviation), counted = release_spread(context, forms, products, spend.share(spreading))
    people = dict(zip(members, _pieces(counted, list(sizes.values())), strict=True))
    lengths = [forms[p.first].measure.size * (forms[p.second].measure.size if p.across else 1) for p in products]
    noisy = iter(_pieces(totals, lengths))
    for_ends = spend.share((1 - spreading) / (len(plan.quantiles) or 1))
    errors = {column: SamplingError.none(done[column[0]].layout.size) for column in plan.aggregates}
    for block in plan.blocks:
        own = [(members[key], people[key]) for key in block.members]
        factors = _factors(block, own, [next(noisy) for _ in block.pairs], deviation)
        for (column, _), (member, count), factor in zip(block.members, own, factors, strict=True):
            _fill(errors[column], column, member, block, factor, count, context, for_ends)
    return errors


def _pieces(values: Floats, lengths: Sequence[int]) -> list[Floats]:
    return np.split(values, np.cumsum(lengths)[:-1], axis=-1)


@np.errstate(all="ignore")
def _factors(
    block: Covariances, members: Sequence[tuple[_AtLevel, Floats]], products: Sequence[Floats], deviation: float
) -> Iterator[Floats]:
    """For each member, how far each independent source of error moves its form's total; as [cell, source]."""
    sizes = [member.place.level.size for member, _ in members]
    rooms = [np.where(people < 2, 0, member.influence.room(member.value)) for member, people in members]
    if block.across:
        spans = _pieces(np.arange(sum(sizes)), sizes)  # type: ignore[arg-type]
        matrix, room = np.zeros((1, sum(sizes), sum(sizes))), np.concatenate(rooms)[None]
        for (first, second), product in zip(block.pairs, products, strict=True):
            twice = 1 if first == second else 2
            matrix[0][np.ix_(spans[first], spans[second])] = twice * product.reshape(sizes[first], sizes[second])
        matrix = (matrix + matrix.mT) / 2
    else:
        matrix, room = np.zeros((sizes[0], len(sizes), len(sizes))), np.transpose(rooms)
        for (first, second), product in zip(block.pairs, products, strict=True):
            matrix[:, first, second] = matrix[:, second, first] = product
    root = _root(matrix)
    variance = np.sum(root**2, axis=-1) + _MARGIN * deviation
    # Near a limit, as with a rare event, variance grows with the estimate. Their ratio is what one more event adds.
    event = np.fmin(variance / np.fmax(room, 0), 1)
    added = _MARGIN * deviation + _UNSEEN * event**2
    root = _root(root @ root.mT + added[..., None] * np.eye(matrix.shape[-1]))
    return (each.T for each in _pieces(root[0].T, sizes)) if block.across else iter(root.swapaxes(0, 1))


def _root(matrices: Floats) -> Floats:
    """R such that R R' is the nearest covariance matrix."""
    values, vectors = np.linalg.eigh(matrices)
    root: Floats = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root


@np.errstate(all="ignore")
def _fill(
    error: SamplingError,
    column: ColumnId,
    member: _AtLevel,
    block: Covariances,
    factor: Floats,
    people: Floats,
    context: Context,
    spend: Spend,
) -> None:
    """Write one level into its aggregate's sampling error."""
    influence, span, size = member.influence, member.place.span, member.tabulation.layout.size
    deviation = np.linalg.norm(factor, axis=1)
    radius = deviation * (_DEVIATIONS if influence.is_total else _students(people))
    down, up, apart = influence.reach(context, member.value, radius, spend)
    low, high = error.limits[:] = influence.limits
    most = np.where(member.tabulation.layout.zeros(member.place.number), 0, min(high - low, _FAR))
    error.down[span], error.up[span] = np.minimum(down, most), np.minimum(up, most)
    unit = np.nan_to_num(factor / deviation[:, None])
    together = np.sqrt(1 - np.square(apart))
    loadings: dict[Hashable, Floats | float] = {column: apart} if np.any(apart) else {}
    if block.across:
        mix = np.zeros((size, unit.shape[1]))
        mix[span] = unit
        loadings[CommonErrors(mix)] = together
    else:
        loadings |= {(block.members[0][0], at): each * together for at, each in enumerate(unit.T)}
    for source, loading in loadings.items():
        error.loadings.setdefault(source, np.zeros(size))[span] = loading


def _students(people: Floats) -> Floats:
    """The deviations that hold 95%, when the spread is taken around the mean of so few people."""
    from scipy.special import stdtrit

    freedom = np.minimum(people, 1e9) - 1
    return np.where(freedom > 0.5, stdtrit(freedom, 0.975) * np.sqrt(1 + 1 / freedom), np.inf)
