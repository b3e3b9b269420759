"""Model a table: bound its people, initialise its columns, and give the rest of the budget to a synthesiser."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.execution.cells import GridCells
from plb_engine.execution.families import field_name
from plb_engine.execution.grid import MAX_ROWS, ONE
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.execution.runner import Data
from plb_engine.execution.tallies import Tally
from plb_engine.mechanisms.curator import Curator
from plb_engine.mechanisms.row_weights import WeightBound, bound_weights
from plb_engine.mechanisms.spend import Spend
from plb_engine.mechanisms.synthesizers.columns import Histograms, choose_bounds, choose_keys, declared_cells
from plb_engine.mechanisms.synthesizers.marginals import Goal, Marginals, Synthesizer
from plb_engine.synthesis.binning import Column, binned
from plb_engine.synthesis.cells import Cells, Ranges, has_ranges
from plb_engine.synthesis.constraints import Constraints
from plb_engine.synthesis.denoising import plausible_histogram, stands_clear
from plb_engine.synthesis.estimation import Estimator, Measurement, estimate_total
from plb_engine.synthesis.layout import Stage
from plb_engine.synthesis.model import TableModel
from plb_sql.facts import Facts, Kind

_TOTAL_WEIGHT = Fraction(1, 200)
_KEYS_WEIGHT = 3
"""Choosing a column's keys gets the budget of so many histograms."""
_TYPICAL_CELLS = 100
_ITERATIONS = 500
_ROWS_OF_NOISE = 1000
"""The most rows to make by default when noise hides the real number."""


@dataclass(frozen=True)
class Shares:
    """Parts of a table's budget, which add up to one."""

    total: Fraction
    domains: Mapping[str, Fraction]
    """For each column whose keys or bounds must be found."""
    histogram: Fraction
    """For each of the table's own columns and counts."""
    given: Fraction
    """For all of the parent's columns together."""
    marginals: Fraction


@dataclass(frozen=True, eq=False)
class Tabular:
    """Claim: `bound` and then `run` cost at most the spend that `bound` is given.

    Why: each step says that it costs its share of what `bound` left, the shares add up to one, and every later
    parameter follows from noisy values. Only keys use the threshold delta, in equal parts.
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
    def shares(self) -> Shares:
        stage = self.stage
        own = len(stage.fields) - len(stage.given)
        columns = self.synthesizer.column_share(self.goal) if own and len(stage.fields) > 1 else Fraction(1)
        each = columns / (own + Fraction(len(stage.given), 2))
        domains = {name: each for name, facts in stage.columns.items() if has_ranges(facts) and not facts.bounds}
        domains |= dict.fromkeys(self.open_columns, each * _KEYS_WEIGHT)
        scale = 1 / (1 + _TOTAL_WEIGHT + sum(domains.values()))
        domains = {name: weight * scale for name, weight in domains.items()}
        return Shares(
            _TOTAL_WEIGHT * scale, domains, each * scale, (columns - each * own) * scale, (1 - columns) * scale
        )

    def typical(self, spend: Spend) -> Spend:
        """About what one marginal will get."""
        marginals = self.synthesizer.expected_marginals(len(self.stage.fields), self.goal)
        return spend.share(self.shares.marginals / marginals or self.shares.histogram or self.shares.given)

    def bound(self, data: Data, curator: Curator, spend: Spend) -> WeightBound:
        """The bound on a person's total weight, which every marginal of this table then shares."""
        tally = Tally(self.stage.rows, (), cells=GridCells([pl.lit(0)], [_TYPICAL_CELLS]))
        half = spend.share(Fraction(1, 2))
        found = bound_weights(data, curator, tally, half, self.typical(spend).multiplier)
        return replace(found, left=replace(spend, amount=half.amount + found.left.amount))

    def run(
        self, data: Data, curator: Curator, bound: WeightBound, counts: Mapping[str, Ranges], parent: TableModel | None
    ) -> tuple[TableModel, list[str]]:
        """The model, and warnings. `counts` has the range of a person's rows in each counted table."""
        stage, spend, weight = self.stage, bound.left, bound.length * ROW // ONE
        domains, warnings = self._domains(data, curator, spend)
        domains |= {field_name(name, None): counts[name] for name in stage.counted}
        histograms = Histograms(data, curator, stage.rows, weight)
        rough = histograms.total(spend.share(self.shares.total))
        cells, noisy = histograms.refined(domains, spend.share(self.shares.histogram), float(rough.counts[0]))
        total, uncertainty = estimate_total([rough, *noisy.values()])
        deviation = self.typical(spend).noise(weight).deviation / ROW
        own = [_column(cells[field], noisy[field], spend, total, deviation) for field in domains]
        every = [*own, *([*parent.columns.values(), *parent.counts.values()] if parent else ())]
        codes = [each.locate(pl.col(field_name(*field))) for each, field in zip(every, stage.fields, strict=True)]
        marginals = Marginals(data, curator, CodedRows(stage.rows, weight, codes, [each.size for each in every]))

        one_way = [own[at].measurement(at, noisy[field].deviations[0]) for at, field in enumerate(domains)]
        one_way += marginals.measure_equally([(at,) for at in sorted(stage.given)], spend.share(self.shares.given))
        columns, constraints = dict(zip(stage.columns, own, strict=False)), Constraints(stage.table, stage.constraints)
        estimator = Estimator(one_way, total, constraints.allowed_cells(columns))
        if self.shares.marginals:
            self.synthesizer.run(marginals, estimator, self.goal, spend.share(self.shares.marginals))
        estimator.fit(_ITERATIONS)

        rows = int(np.clip(round(total * (1 + bound.loss.estimate)), 0, MAX_ROWS))
        if not stands_clear(total, uncertainty, spend.family):
            rows = min(rows, _ROWS_OF_NOISE)
            warnings += [f"{stage.table.name} has too few rows for this budget: its synthetic rows are only noise."]
        counted = dict(zip(stage.counted, own[len(columns) :], strict=True))
        fitted = estimator.model, estimator.measurements
        return TableModel(constraints, columns, counted, *fitted, rows, bool(parent), stage.is_written), warnings

    def _domains(self, data: Data, curator: Curator, spend: Spend) -> tuple[dict[str, Cells], list[str]]:
        stage, warnings = self.stage, []
        domains: dict[str, Cells] = {}
        for name, facts in stage.columns.items():
            field, found = field_name(stage.table.name, name), None
            if name in self.shares.domains:
                of_delta = Fraction(name in self.open_columns, len(self.open_columns) or 1)
                found = _find(
                    data, curator, stage, field, facts, spend.share(self.shares.domains[name], of_delta=of_delta)
                )
                if found is None:
                    warnings.append(f"Noise hid the range of {stage.table.name}.{name}. Declare its `bounds`.")
            domains[field] = found or declared_cells(facts)
        return domains, warnings


def _find(data: Data, curator: Curator, stage: Stage, field: str, facts: Facts, spend: Spend) -> Cells | None:
    if facts.kind is Kind.TEXT:
        return choose_keys(data, curator, stage.rows, field, spend)
    return choose_bounds(data, curator, stage.rows, field, facts.kind, spend)


def _column(cells: Cells, noisy: Measurement, spend: Spend, total: float, deviation: float) -> Column:
    counts = plausible_histogram(cells, noisy.counts, noisy.deviations[0], spend.family, max(total, 1))
    return binned(cells, counts, deviation)
