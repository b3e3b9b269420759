"""Model a table: bound its people, initialise its columns, and give the rest of the budget to a synthesiser."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.cells import GridCells
from plb_engine.execution.families import field_name
from plb_engine.execution.grid import MAX_ROWS, ONE
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.contribution_bound import WeightBound, bound_weights
from plb_engine.synthesis.binning import Column, binned
from plb_engine.synthesis.cells import Cells, Ranges, has_ranges
from plb_engine.synthesis.denoising import plausible_histogram, stands_clear
from plb_engine.synthesis.estimation import Estimator, estimate_total
from plb_engine.synthesis.layout import Stage
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.synthesizers.columns import Histograms, choose_bounds, choose_keys, declared_cells
from plb_engine.synthesis.synthesizers.marginals import Goal, Marginals, Synthesizer
from plb_engine.synthesis.synthesizers.steady_columns import find_steady
from plb_engine.synthesis.weighting import lighter_weight
from plb_engine.tuning import shares
from plb_sql.facts import Kind

_TYPICAL_CELLS = 100
_ITERATIONS = 1000
_ROWS_OF_NOISE = 1000
"""The most rows to make by default when noise hides the real number."""


@dataclass(frozen=True)
class Split:
    """What is left once keys and bounds are found."""

    histogram: Spend
    """For each of the table's own columns and counts."""
    given: Spend
    """For all of the parent's columns together."""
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
        self, context: Context, bound: WeightBound, counts: Mapping[str, Ranges], parent: TableModel | None
    ) -> tuple[TableModel, list[str]]:
        """The model, and warnings. `counts` has the range of a person's rows in each counted table."""
        stage, spend, weight, regained = self.stage, bound.left, bound.length * ROW // ONE, 1.0
        if parent is not None:
            noise = self.typical(spend).multiplier / max(parent.rows, 1)
            weight, regained = lighter_weight(parent.counts[stage.table.name], weight, noise)
        domains, warnings = self._domains(context, spend)
        domains |= {field_name(name, None): counts[name] for name in stage.counted}

        histograms = Histograms(context, stage.rows, weight)
        rough = histograms.total(spend.share(shares.TABLE_TOTAL))
        split = self._split(spend, float(rough.counts[0]) * ROW / weight)
        cells, noisy = histograms.refined(domains, split.histogram, float(rough.counts[0]))
        total, uncertainty = estimate_total([rough, *noisy.values()])
        deviation = self.typical(spend).noise(weight).deviation / ROW
        rows_in = {field: plausible_histogram(cells[field], noisy[field], spend.family, total) for field in domains}
        own = [binned(domain, cells[field], rows_in[field], deviation) for field, domain in domains.items()]
        one_way = [own[at].measurement(at, noisy[field].deviations) for at, field in enumerate(domains)]

        marginals = Marginals(context, self._coded([*own, *(parent.modelled if parent else ())], weight))
        one_way += marginals.measure_equally([(at,) for at in sorted(stage.given)], split.given)
        columns, constraints = dict(zip(stage.columns, own, strict=False)), stage.constraints
        estimator = Estimator(one_way, total, constraints.allowed_cells(columns))
        if split.marginals.amount:
            self.synthesizer.run(marginals, estimator, self.goal, split.marginals)
        estimator.fit(_ITERATIONS)

        rows = int(np.clip(total * regained / context.sampling_rate * (1 + bound.loss.estimate) + 0.5, 0, MAX_ROWS))
        if not stands_clear(total / 2, uncertainty, spend.family):
            rows = min(rows, _ROWS_OF_NOISE)
            warnings += [f"{stage.table.name} has too few rows for this budget: its synthetic rows are only noise."]
        counted = dict(zip(stage.counted, own[len(columns) :], strict=True))
        fitted = estimator.model, estimator.measurements, self._steady(context, columns, split.steady)
        return TableModel(constraints, columns, counted, *fitted, rows, bool(parent), stage.is_written), warnings

    def _split(self, spend: Spend, units: float) -> Split:
        """The fewer the units, the more the columns get: no relation survives if they are wrong."""
        steady = shares.STEADY_COLUMNS[spend.family] * self.stage.has_several_rows
        left = spend.share(1 - shares.TABLE_TOTAL - steady - sum(self.domain_shares.values()))
        fields, given = len(self.stage.fields), len(self.stage.given)
        signal = max(units / left.share(Fraction(1, fields)).multiplier, 1)
        wanted = Fraction(min(8 / math.sqrt(signal), 2 / 3)).limit_denominator(100)
        share = max(self.synthesizer.column_share(self.goal), wanted) if fields > max(given, 1) else Fraction(1)
        each = share / (fields - Fraction(given, 2))
        return Split(left.share(each), left.share(each * given / 2), left.share(1 - share), spend.share(steady))

    def _steady(self, context: Context, columns: Mapping[str, Column], spend: Spend) -> list[str]:
        if not spend.amount:
            return []
        fields = {field_name(self.stage.table.name, name): column for name, column in columns.items()}
        return list(itertools.compress(columns, find_steady(context, self.stage.rows, fields, spend)))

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

    def _coded(self, columns: list[Column], weight: int) -> CodedRows:
        fields = [pl.col(field_name(*field)) for field in self.stage.fields]
        codes = [column.locate(field) for column, field in zip(columns, fields, strict=True)]
        return CodedRows(self.stage.rows, weight, codes, [column.size for column in columns])
