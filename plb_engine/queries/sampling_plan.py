"""Plan a statement's intervals for the population: which covariances it needs, and what it cannot be given."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations_with_replacement

from plb_engine.errors import InputError
from plb_engine.execution.footprint import Footprint
from plb_engine.queries.joint_plan import connected
from plb_engine.queries.measurement import AggregateId, aggregate_id
from plb_engine.queries.tabulation_plan import TabulationPlan, grouping_id
from plb_engine.runs.parts import Step
from plb_engine.tuning import shares
from plb_sql.facts import PERIOD, Table
from plb_sql.query import Aggregate, Composite, Function, Query, measured_queries

TABLE, POPULATION = INTERVALS = "table", "population"
MAX_LINKED_VALUES = 2_000
"""The most noisy values whose covariances with one another are all measured."""
_BYTES_A_PRODUCT = 100
_FORMS_A_ROW = 2
_OTHERWISE = "or use --interval table."

ColumnId = tuple[Hashable, AggregateId]
"""An aggregate of the tabulation with this `grouping_id`."""


@dataclass(frozen=True)
class Covariances:
    """Aggregates at some levels, whose sampling errors may meet in one result."""

    members: Sequence[tuple[ColumnId, int]]
    across: bool
    """Whether errors of different cells may meet too. If not, all are of one level."""

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations_with_replacement(range(len(self.members)), 2))


class SamplingPlan:
    """`plans` has each tabulation's, by `grouping_id`."""

    def __init__(self, name: str, statement: Query | Composite, plans: Mapping[Hashable, TabulationPlan]) -> None:
        self.name, self._plans = name, plans
        self.aggregates = _shown_aggregates(statement)
        if isinstance(statement, Composite):
            members = [(column, level) for column in self.aggregates for level in range(len(plans[column[0]].sets))]
            first, *others = statement.parts.values()
            is_apart = first.rows.max_rows == 1 and not first.trusts_max_rows and len(first.grouping_sets) == 1
            across = not is_apart or any(grouping_id(each) != grouping_id(first) for each in others)
            self.blocks = [Covariances(members, across)] * bool(members)
        else:
            cells = grouping_id(statement)
            meets = {
                column: {
                    at
                    for at, output in enumerate(statement.outputs)
                    if column[1] in (aggregate_id(statement.aggregates[each]) for each in output.aggregates)
                }
                for column in self.aggregates
            }
            self.blocks = [
                Covariances([(column, level) for column in linked], across=False)
                for linked in connected(meets)
                for level in range(len(plans[cells].sets))
            ]
        if any(block.across and sum(self._sizes(block)) > MAX_LINKED_VALUES for block in self.blocks):
            raise _refusal(
                name,
                f"for SQL over more than {MAX_LINKED_VALUES:,} noisy values that the same people may be in",
                f"Group into fewer cells, write the comparison with FILTER in one SELECT, {_OTHERWISE}",
            )

    @property
    def quantiles(self) -> list[tuple[ColumnId, int]]:
        members = (member for block in self.blocks for member in block.members)
        return [member for member in members if self.aggregates[member[0]].quantile is not None]

    @property
    def size(self) -> Fraction:
        """What it takes, for each unit of budget that the statement's estimates have."""
        quantiles = Fraction(sum(each.quantile is not None for each in self.aggregates.values()), len(self.aggregates))
        return shares.SPREAD_SIZE + shares.QUANTILE_ENDS_SIZE * quantiles

    def step(self, share: Fraction) -> Step:
        """Noise in a variance moves an interval by its root."""
        products = sum(len(block.pairs) for block in self.blocks)
        sizes = [sum(self._sizes(b)) ** 2 if b.across else sum(self._sizes(b)) * len(b.members) for b in self.blocks]
        forms = sum(len(block.members) for block in self.blocks)
        growth = max(self._plans[cells].shape.rows.growth for cells, _ in self.aggregates)
        footprint = Footprint(
            _BYTES_A_PRODUCT * sum(sizes), 0, 8 * sum(sizes), growth * math.ceil(forms / _FORMS_A_ROW)
        )
        label = f"{self.name}: sampling error"
        return Step(label, share, lambda s: math.sqrt(s.share(Fraction(1, products)).multiplier), footprint=footprint)

    def _sizes(self, block: Covariances) -> list[int]:
        """How many open keys will be chosen is not public, so they count for nothing."""
        layouts = ((self._plans[cells].layout, level) for (cells, _), level in block.members)
        return [0 if layout is None else layout.sizes[level] for layout, level in layouts]


def require_population(name: str, statement: Query | Composite, tables: Mapping[str, Table]) -> None:
    """Refuse a statement whose sampling error would be understated."""
    queries = measured_queries(statement).values()
    if any(query.stages for query in queries):
        raise _refusal(
            name,
            "where rows are filtered or changed by a noisy result, whose own sampling error would be left out",
            f"Write that result as a number, {_OTHERWISE}",
        )
    periods = [query.rows.periods for query in queries]
    is_by_period = any(PERIOD in tables[table].carried for query in queries for table in query.rows.reads)
    if is_by_period and (None in periods or len(frozenset().union(*filter(None, periods))) > 1):
        raise _refusal(
            name,
            "over several periods, since each is protected apart and a person's rows in them cannot be linked",
            f"Give one --period, {_OTHERWISE}",
        )
    for aggregate in _shown_aggregates(statement).values():
        if aggregate.function is Function.COUNT_DISTINCT:
            raise _refusal(
                name,
                "for distinct values other than the unit, since a sample says little of the values that it missed",
                f"Count people or rows, {_OTHERWISE}",
            )
        if aggregate.function in (Function.MIN, Function.MAX) or aggregate.quantile in (0, 1):
            raise _refusal(
                name,
                "for a minimum or maximum, since a sample says little of what lies beyond its own",
                f"Ask for a quantile such as QUANTILE_CONT(x, 0.99), {_OTHERWISE}",
            )


def _shown_aggregates(statement: Query | Composite) -> dict[ColumnId, Aggregate]:
    return {
        (grouping_id(query), aggregate_id(query.aggregates[position])): query.aggregates[position]
        for query in measured_queries(statement).values()
        for output in query.outputs
        for position in output.aggregates
    }


def _refusal(name: str, case: str, fix: str) -> InputError:
    return InputError(f"There is no interval for the population {case}.", place=name, fix=fix, code="bad-interval")
