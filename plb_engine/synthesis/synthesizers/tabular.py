"""Model a table: bound its people, initialise its columns, and give the rest of the budget to a synthesiser."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.expressions import field_name
from plb_engine.execution.cells import GridCells
from plb_engine.execution.grid import MAX_ROWS, ONE
from plb_engine.execution.marginals import ROW
from plb_engine.execution.sequences import Sequences
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import WeightBound, bound_weights
from plb_engine.synthesis.binning import Column, binned
from plb_engine.synthesis.calibration import calibrated
from plb_engine.synthesis.cells import Cells, Ranges, has_ranges
from plb_engine.synthesis.denoising import clear_of_noise, plausible_histogram
from plb_engine.synthesis.estimation import NoisyMarginal, estimate_total
from plb_engine.synthesis.layout import Stage
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.synthesizers.anchors import Scale
from plb_engine.synthesis.synthesizers.columns import Histograms, choose_bounds, choose_keys, declared_cells
from plb_engine.synthesis.synthesizers.dependence import related_to_earlier_rows
from plb_engine.synthesis.synthesizers.edges import with_edges, with_rare_stretches
from plb_engine.synthesis.synthesizers.graphs import GraphFitter
from plb_engine.synthesis.synthesizers.kin import Kin
from plb_engine.synthesis.synthesizers.marginals import Goal, Synthesizer
from plb_engine.synthesis.synthesizers.sequences import fit_chain
from plb_engine.synthesis.synthesizers.steady_columns import find_steady
from plb_engine.synthesis.weighting import lighter_weight
from plb_engine.tuning import shares
from plb_sql.facts import Kind

_TYPICAL_CELLS = 100
_ROWS_OF_NOISE = 1000
"""The most rows to make by default when noise hides the real number."""


@dataclass(frozen=True)
class Split:
    """What is left once keys and bounds are found."""

    histogram: Spend
    """For each of the table's own columns and counts."""
    derived: Spend
    """For each offset that is tried, and each summary of a sibling."""
    given: Spend
    """For all of the parent's columns and the derived ones together."""
    marginals: Spend
    steady: Spend
    """For finding the columns that do not vary within a person."""


@dataclass(frozen=True, eq=False)
class Tabular:
    """Claim: `bound` and then `run` cost at most the spend that `bound` is given.

    Why: each step costs its share of what `bound` left, the shares add up to one, and every parameter follows from
    public or noisy values. Only keys use the threshold delta, in equal parts.
    """

    stage: Stage
    synthesizer: Synthesizer

    @cached_property
    def goal(self) -> Goal:
        return Goal(self.stage.given, self.stage.workload)

    @cached_property
    def open_columns(self) -> list[str]:
        return [name for name, facts in self.stage.columns.items() if facts.kind is Kind.TEXT]

    @cached_property
    def domain_shares(self) -> dict[str, Fraction]:
        """For each column whose keys or bounds must be found."""
        columns = self.stage.columns
        weights = {
            name: shares.RANGES_WEIGHT for name, facts in columns.items() if has_ranges(facts) and not facts.bounds
        }
        weights |= dict.fromkeys(self.open_columns, shares.KEYS_WEIGHT)
        return {name: weight / (len(columns) + sum(weights.values())) for name, weight in weights.items()}

    def typical(self, spend: Spend) -> Spend:
        """About what one marginal will get."""
        return spend.share(Fraction(1, 2 * self.synthesizer.expected_marginals(len(self.stage.fields), self.goal)))

    def bound(self, context: Context, spend: Spend) -> WeightBound:
        """A bound on a person's total weight, for every marginal of this table."""
        tally = Tally(self.stage.rows, (), cells=GridCells([pl.lit(0)], [_TYPICAL_CELLS]))
        half = spend.share(Fraction(1, 2))
        found = bound_weights(context, tally, half, self.typical(spend).multiplier)
        return replace(found, left=replace(spend, amount=half.amount + found.left.amount))

    def run(
        self, context: Context, bound: WeightBound, counts: Mapping[str, Ranges], earlier: Sequence[TableModel]
    ) -> tuple[TableModel, list[str]]:
        """The model, and warnings. `counts` has the range of a parent row's rows in each counted table."""
        stage, spend, weight, regained = self.stage, bound.left, bound.length * ROW // ONE, 1.0
        parent = next((model for model in earlier if stage.is_child_of(model.table.name, model.is_written)), None)
        if parent is not None and parent.parent is None:
            noise = self.typical(spend).multiplier / max(parent.rows * float(context.sampling_rate), 1)
            weight, regained = lighter_weight(parent.counts[stage.table.name], weight, noise)
        relates = bool(stage.columns) and self.synthesizer.column_share(self.goal) < 1
        kin = Kin(stage, parent if relates else None, earlier)
        domains, warnings = self._domains(context, spend)
        domains |= {field_name(name, None): counts[name] for name in stage.counted}

        histograms = Histograms(context, kin.rows, weight, lightness=regained)
        rough = histograms.total(spend.share(shares.TABLE_TOTAL))
        split = self._split(spend, float(rough.counts[0]) * ROW / weight, kin)
        cells, noisy = histograms.refined(domains, split.histogram, float(rough.counts[0]))
        total, uncertainty = estimate_total([rough, *noisy.values()])
        deviation = self.typical(spend).noise(weight).deviation / ROW
        rows_in = {field: plausible_histogram(cells[field], noisy[field], spend.family, total) for field in domains}
        own = [binned(domain, cells[field], rows_in[field], deviation) for field, domain in domains.items()]
        if split.marginals.amount and not self.goal.workload:
            uncut = dict(zip(domains, own, strict=True))
            domains, left = with_edges(histograms, domains, uncut, split.marginals)
            domains, rows_in, left = with_rare_stretches(histograms, domains, uncut, left)
            own = [binned(domain, cells[field], rows_in[field], deviation) for field, domain in domains.items()]
            split = replace(split, marginals=left)
        one_way = [own[at].measurement(at, noisy[field].deviations) for at, field in enumerate(domains)]

        rows = int(np.clip(total * regained / context.sampling_rate * (1 + bound.loss.estimate) + 0.5, 0, MAX_ROWS))
        if total / 2 <= clear_of_noise(uncertainty, spend.family):
            rows = min(rows, _ROWS_OF_NOISE)
            warnings += [f"{stage.table.name} has too few rows for this budget: its synthetic rows are only noise."]
        columns = dict(zip(stage.columns, own, strict=False))
        counted = dict(zip(stage.counted, own[len(columns) :], strict=True))
        (steady, split), member = self._steady(histograms, columns, parent, split), stage.family.member
        model = TableModel(
            stage.constraints, columns, counted, steady, rows, parent, stage.is_written, member.via, member.keys
        )
        model = self._related(model, kin, histograms, one_way, split, Scale(total, deviation))
        return calibrated(model, earlier, weight / ROW) if parent else model, warnings

    def _related(
        self, model: TableModel, kin: Kin, source: Histograms, one_way: list[NoisyMarginal], split: Split, scale: Scale
    ) -> TableModel:
        """With its graph. Where rows come in sequences, that is of the first ones, and a chain follows."""
        columns, relations, total = split.given, split.marginals, scale.total
        model = replace(model, summaries=kin.summaries(source, split.derived, scale))
        order = None if self.stage.order in model.steady else self.stage.order
        sequences = Sequences(source.rows, self.stage.family.member, order and field_name(model.table.name, order))
        first = replace(source, rows=sequences.first_rows, bound=kin.first_weight(source.bound), lightness=1.0)
        later = replace(source, bound=max(source.bound - first.bound, first.bound))
        is_chained = kin.has_sequences and len(model.steady) < len(model.columns)
        if is_chained:
            related = related_to_earlier_rows(
                replace(model, order=order), sequences, later, relations.share(shares.DEPENDENCE)
            )
            is_chained, relations = bool(related) or self.stage.is_order_stated, relations.share(1 - shares.DEPENDENCE)
        if not is_chained:
            model = replace(model, offsets=kin.offsets(model, source, split.derived, scale))
            known = [
                each
                for each, name in zip(one_way, [*model.columns, *model.counts], strict=True)
                if name not in model.offsets
            ]
            fitted = self._fitter(model, source).fit(columns, relations, known, total)
            return replace(model, graph=fitted.model, measurements=fitted.measurements)
        model, of_first = replace(model, order=order), kin.first_share
        share = min(max(Fraction(of_first).limit_denominator(100), shares.FIRST_ROWS[0]), shares.FIRST_ROWS[1])
        both = replace(relations, amount=columns.amount + relations.amount)
        first_scale = Scale(kin.first_total(total, source.bound), scale.deviation * first.bound / source.bound * 2)
        model = replace(model, columns=kin.with_first_labels(model.columns, first, split.derived, first_scale))
        model = replace(model, offsets=kin.offsets(model, source, split.derived, scale, (first, first_scale)))
        for_columns = shares.FIRST_COLUMNS if len(model.variables) > 1 else Fraction(1)
        fitted = self._fitter(model, first).fit(both.share(share * for_columns), both.share(share * (1 - for_columns)))
        later_total = total * (1 - of_first)
        chain = fit_chain(
            later, sequences, model, self.synthesizer, self.goal, both.share(1 - share), later_total, related
        )
        return replace(model, graph=fitted.model, measurements=fitted.measurements, chain=chain)

    def _fitter(self, model: TableModel, source: Histograms) -> GraphFitter:
        """An offset is linked to its anchor, which bounds it near the ends of the range."""
        fields = {field_name(*field): at for at, field in enumerate(self.stage.fields)}
        anchored = {name: each.anchor for name, each in model.offsets.items() if each.anchor}
        links = [
            tuple(sorted((model.position(name), fields[each]))) for name, each in anchored.items() if each in fields
        ]
        given = self.goal.given | frozenset(range(len(fields), len(model.variables)))
        allowed = model.constraints.allowed_cells(model.columns, model.offsets)
        goal = replace(self.goal, given=given)
        return GraphFitter(source, model.variables, self.synthesizer, goal, allowed, links)

    def _split(self, spend: Spend, units: float, kin: Kin) -> Split:
        """The fewer the units, the more the columns get: no relation survives if they are wrong."""
        steady = shares.STEADY_COLUMNS[spend.family] * self.stage.has_several_rows
        left = spend.share(1 - shares.TABLE_TOTAL - steady - sum(self.domain_shares.values()))
        fields, given = len(self.stage.fields), len(self.stage.given)
        signal = max(units / left.share(Fraction(1, fields)).multiplier, 1)
        wanted = Fraction(min(8 / math.sqrt(signal), 2 / 3)).limit_denominator(100)
        share = max(self.synthesizer.column_share(self.goal), wanted) if fields > max(given, 1) else Fraction(1)
        share *= shares.COLUMNS_OF_SEQUENCES if kin.has_sequences else 1
        # Beside its own histogram, each derived column is measured again with the given ones.
        each = share / (fields - Fraction(given, 2) + kin.histograms)
        of_given = left.share(each * (given + kin.histograms) / 2)
        return Split(left.share(each), left.share(each / 2), of_given, left.share(1 - share), spend.share(steady))

    def _steady(
        self, source: Histograms, columns: Mapping[str, Column], parent: TableModel | None, split: Split
    ) -> tuple[list[str], Split]:
        if not split.steady.amount:
            return [], split
        fields = {field_name(self.stage.table.name, name): column for name, column in columns.items()}
        rows_each = parent.counts[self.stage.table.name] if parent else None
        is_steady, left = find_steady(source, fields, rows_each, split.steady, split.marginals)
        return list(itertools.compress(columns, is_steady)), replace(split, marginals=left)

    def _domains(self, context: Context, spend: Spend) -> tuple[dict[str, Cells], list[str]]:
        table, rows, warnings = self.stage.table.name, self.stage.rows, []
        domains: dict[str, Cells] = {}
        for name, facts in self.stage.columns.items():
            field, share = field_name(table, name), self.domain_shares.get(name)
            if share is None:
                domains[field] = declared_cells(facts)
            elif facts.kind is Kind.TEXT:
                own = spend.share(share, of_delta=Fraction(1, len(self.open_columns)))
                domains[field] = choose_keys(context, rows, field, own)
            else:
                found = choose_bounds(context, rows, field, facts.kind, spend.share(share))
                domains[field] = found or declared_cells(facts)
                warnings += [f"Noise hid the range of {table}.{name}. Declare its `bounds`."] * (found is None)
            domains[field] = self.stage.constraints.with_turning_points(name, domains[field])
        return domains, warnings
