"""What a table's rows owe to their parent and siblings, judged from the models that were fitted before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.expressions import field_name
from plb_engine.execution.marginals import ROW
from plb_engine.synthesis.binning import Column, binned
from plb_engine.synthesis.cells import Cells, Ranges, has_ranges, is_moment
from plb_engine.synthesis.history import LEVEL_RANGE, Summary, same_bins, scores_of
from plb_engine.synthesis.layout import Stage
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.offsets import Offset
from plb_engine.synthesis.synthesizers.anchors import Scale, choose_offset
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_sql.query import Rows

_MOST_SUMMARIES, _MOST_ANCHORS = 24, 4
_FEW_FIRST_ROWS = 0.1
_FEW_LATER_ROWS = 0.03
"""With a smaller share of the rows, sequences are not worth their budget, or are only noise."""


@dataclass(frozen=True, eq=False)
class Kin:
    """Claim: its three methods together cost at most `histograms` times the spend that each is given.

    Why: `histograms` counts each level, each anchor of each date, and each column of first rows that they measure.
    """

    stage: Stage
    parent: TableModel | None
    """None if no relation is wanted."""
    earlier: Sequence[TableModel]

    @cached_property
    def rows(self) -> Rows:
        summarised = {model.table.name: model.summarised for model in self._siblings}
        return (
            replace(self.stage.family, siblings=summarised).rows(self.stage.max_rows) if summarised else self.stage.rows
        )

    @cached_property
    def first_share(self) -> float:
        """Of the rows, those that are the first under their parent row."""
        if self.parent is None:
            return 1.0
        counts = self.parent.counts[self.stage.table.name]
        rows = counts.ranges.middles * counts.counts[:-1]
        return float(counts.counts[:-1][rows > 0].sum() / rows.sum()) if rows.any() else 1.0

    @property
    def has_sequences(self) -> bool:
        """A lone table with no order is modelled row by row."""
        parent = self.parent
        is_linked = parent and (parent.is_written or len(parent.counts) > 1 or self.stage.counted)
        return 1 - self.first_share > _FEW_LATER_ROWS and bool(self.stage.order or is_linked)

    def first_weight(self, bound: int) -> int:
        """For the first rows, if all rows have `bound`. A person has one, unless they have several parent rows."""
        return max(int(bound * self.first_share), ROW) if self.parent and self.parent.parent else ROW

    def first_total(self, total: float, bound: int) -> float:
        """About what the first rows weigh, if all rows weigh `total`."""
        return total * max(self.first_share, self.first_weight(bound) / bound)

    @property
    def histograms(self) -> int:
        anchors = sum(len(self._anchors(name)) for name in self._dates)
        return len(self._summarised) + anchors + bool(self.has_sequences and self.stage.order) + len(self._opening)

    def summaries(self, source: Histograms, spend: Spend, scale: Scale) -> list[Summary]:
        domains: dict[str, Cells] = {
            field_name(table, name): LEVEL_RANGE for table, name, column in self._summarised if scores_of(column)
        }
        levels = source.columns(domains, spend, *scale)
        return [
            Summary(table, name, levels.get(field_name(table, name)) or same_bins(column, has_null=True))
            for table, name, column in self._summarised
        ]

    def with_first_labels(
        self, columns: Mapping[str, Column], first: Histograms, spend: Spend, scale: Scale
    ) -> dict[str, Column]:
        """With bins for labels that open long sequences, and so are too rare among all rows to have been seen."""
        fields = {field_name(self.stage.table.name, name): name for name in self._opening}
        measured = first.columns({field: columns[name].cells for field, name in fields.items()}, spend, *scale)
        found = dict(columns)
        for field, name in fields.items():
            pooled, opening = columns[name], measured[field].counts / measured[field].counts.sum()
            both = pooled.counts / pooled.counts.sum() + opening
            bins = binned(pooled.cells, pooled.cells, both * max(scale.total, 1), scale.deviation).bins
            found[name] = Column(pooled.cells, bins, pooled.counts + opening * self.first_share * pooled.counts.sum())
        return found

    def offsets(
        self,
        model: TableModel,
        source: Histograms,
        spend: Spend,
        scale: Scale,
        first: tuple[Histograms, Scale] | None = None,
    ) -> dict[str, Offset]:
        """For dates that follow another. Of the order, only the `first` values have one, if only from zero."""
        found: dict[str, Offset | None] = {}
        ranges = self._ranges | {field_name(model.table.name, name): model.columns[name].ranges for name in self._dates}
        for name, column in model.columns.items():
            field = field_name(model.table.name, name)
            anchors = {each: ranges[each] for each in self._anchors(name)} if name in self._dates else {}
            if first and name == model.order and model.timeline:
                whole = Ranges(column.ranges.facts, column.ranges.starts[:1], column.ranges.high)
                own = first[0].columns({field: model.constraints.with_turning_points(name, whole)}, spend, *first[1])[
                    field
                ]
                found[name] = choose_offset(first[0], field, own, anchors, spend, first[1]) or Offset(None, own)
            elif anchors and not (model.period and name in model.period.columns):
                found[name] = choose_offset(source, field, column, anchors, spend, scale)
        return {name: offset for name, offset in found.items() if offset}

    @property
    def _opening(self) -> list[str]:
        is_long = self.stage.order and self.first_share < _FEW_FIRST_ROWS
        return [name for name, facts in self.stage.columns.items() if is_long and not has_ranges(facts)]

    @cached_property
    def _siblings(self) -> list[TableModel]:
        return [model for model in self.earlier if self.parent and model.parent is self.parent and model.columns]

    @cached_property
    def _summarised(self) -> list[Summary]:
        """With the siblings' own columns."""
        columns = (Summary(model.table.name, *each) for model in self._siblings for each in model.columns.items())
        return [each for each in columns if each.column.size > 1 and not is_moment(each.column.cells.facts)][
            :_MOST_SUMMARIES
        ]

    @cached_property
    def _dates(self) -> list[str]:
        """In the order in which they are drawn."""
        dates = [name for name, facts in self.stage.columns.items() if self.parent and is_moment(facts)]
        return sorted(dates, key=lambda name: name != self.stage.order)

    @cached_property
    def _ranges(self) -> dict[str, Ranges]:
        """Other tables' dates, the nearest kin first. A sibling's field holds its first date."""
        models, above = list[TableModel](), self.parent
        while above:
            models, above = [*models, above], above.parent
        return {
            field_name(model.table.name, name): column.ranges
            for model in (*models[:1], *self._siblings, *models[1:])
            for name, column in model.columns.items()
            if is_moment(column.cells.facts)
        }

    def _anchors(self, name: str) -> list[str]:
        own = self._dates[: self._dates.index(name)][-2:]
        return [*(field_name(self.stage.table.name, each) for each in own), *self._ranges][:_MOST_ANCHORS]
