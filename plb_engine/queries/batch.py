"""A job's queries as one part, in which queries with the same rows and cells share their totals."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from fractions import Fraction
from functools import cached_property
from typing import Any

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.catalog import sql_tables
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.kernel.context import Context
from plb_engine.queries.clipping import loose_bounds_hint
from plb_engine.queries.gate_facts import UNITS, gate_facts, units_clear_of_zero
from plb_engine.queries.kept_tabulation import keep, measured_by, restore
from plb_engine.queries.measurement import Clipping, aggregate_id
from plb_engine.queries.result_table import SAMPLING_NOTE, result_table
from plb_engine.queries.tabulation import Tabulation, tabulate
from plb_engine.queries.tabulation_plan import NamedQuery, TabulationPlan, grouping_id, outputs_served
from plb_engine.runs.parts import Answer, Step, TableAsked
from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from plb_sql.parameters import MissingParameter, Parameter
from plb_sql.query import Query, Rows

_LOSS_WORTH_A_NOTE = 0.0005


class QueryBatch:
    """Its answers have the queries' names. With `counts_units` they also say how many units each row rests on."""

    def __init__(self, queries: Sequence[NamedQuery], *, counts_units: bool = False) -> None:
        alike: dict[Hashable, list[NamedQuery]] = defaultdict(list)
        for named in queries:
            alike[grouping_id(named.query)].append(named)
        self.queries, self.counts_units = queries, counts_units
        self.plans = [TabulationPlan(group, counts_units=counts_units) for group in alike.values()]

    @classmethod
    def compile(
        cls,
        spec: DatasetSpec,
        sql: Mapping[str, str],
        weights: Mapping[str, Fraction] | None = None,
        *,
        period: date | None = None,
        counts_units: bool = False,
        parameters: Mapping[str, Parameter] = {},
    ) -> "QueryBatch":
        tables = sql_tables(spec, period=period)
        try:
            queries = [
                NamedQuery(
                    name,
                    compile_query(text, tables, origin=name, parameters=parameters),
                    (weights or {}).get(name, Fraction(1)),
                )
                for name, text in sql.items()
            ]
        except SqlError as error:
            code = "missing-parameter" if isinstance(error, MissingParameter) else "bad-sql"
            raise InputError(error.reason, place=error.place, fix=error.fix, code=code) from None
        return cls(queries, counts_units=counts_units)

    @property
    def identity(self) -> str:
        queries = [[each.name, each.query.text, str(each.weight / self.weight)] for each in self.queries]
        return json.dumps({"queries": queries, "counts_units": self.counts_units})

    @cached_property
    def asks(self) -> dict[str, TableAsked]:
        """Any setting that `identity` covers, but for names and weights, must be in each `text` too."""
        return {
            each.name: TableAsked(
                each.query.text, measured_by(each.query), each.weight, each.query.rows.reads, self.counts_units
            )
            for each in self.queries
        }

    def answer_from(self, name: str, earlier: Answer) -> Answer:
        assert earlier.measured is not None
        [named] = (each for each in self.queries if each.name == name)
        tabulation = restore(TabulationPlan([named], counts_units=self.counts_units), earlier.measured)
        return replace(
            _answer(named.query, tabulation, earlier.gate.share if earlier.gate else 0), measured=earlier.measured
        )

    @property
    def parameters(self) -> set[str]:
        return {name for named in self.queries for name in named.query.parameters}

    @cached_property
    def weight(self) -> Fraction:
        return sum((plan.weight for plan in self.plans), Fraction(0))

    @property
    def measured_rows(self) -> list[Rows]:
        return [named.query.rows for named in self.queries]

    @cached_property
    def steps(self) -> list[Step]:
        return [replace(s, share=s.share * plan.weight / self.weight) for plan in self.plans for s in plan.steps]

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        thresholds = sum(plan.has_open_keys for plan in self.plans)
        for plan in self.plans:
            own = spend.share(plan.weight / self.weight, of_delta=Fraction(plan.has_open_keys, thresholds or 1))
            tabulation = tabulate(plan, context, own)
            kept = keep(tabulation)
            answers |= {
                named.name: replace(_answer(named.query, tabulation, float(named.weight / self.weight)), measured=kept)
                for named in plan.queries
            }
        return {named.name: answers[named.name] for named in self.queries}


def _answer(query: Query, tabulation: Tabulation, share: float) -> Answer:
    """`share` is the query's part of the budget."""
    count = tabulation.plan.unit_count
    units = None if count is None else units_clear_of_zero(tabulation.estimates[aggregate_id(count)])
    table, rows = result_table(query, tabulation, units)
    notes = list(query.notes)
    warnings: list[str] = []
    details: dict[str, Any] = {"keys": [o.name for o in query.outputs if not o.aggregates], "bounding": []}
    if tabulation.people_needed is not None:
        details["threshold"] = round(tabulation.people_needed, 1)
        notes.append(
            f"Rare groups were withheld. The threshold was {details['threshold']:,g}: a group needs about that many "
            "units, or more where each is in several groups. Totals cover the groups shown."
        )
    for measurement, measured in tabulation.measured.items():
        if outputs := outputs_served(query, measurement):
            details["bounding"].append(_bounding(outputs, measured.clipping, trusts_max_rows=query.trusts_max_rows))
            notes += [*_bounding_notes(", ".join(outputs), measured.clipping), *measured.notes]
    for argument in {a.identity: a for each in query.aggregates for a in each.arguments}.values():
        if found := tabulation.found_bounds.get(argument.identity):
            low, high = found.bounds
            details.setdefault("found_bounds", {})[argument.text] = [low, high]
            if found.is_fallback:
                details["bounds_not_found"] = True
                warnings.append(
                    f"There were too few values to find bounds for {argument.text}, so it was clamped to "
                    f"[{low:g}, {high:g}]. Declare bounds, or use clamp(x, low, high)."
                )
            else:
                notes.append(f"{argument.text} has no declared bounds; [{low:g}, {high:g}] was found privately.")
    fixed = [a for m, each in tabulation.measured.items() if each.clipping.loss.people is None for a in m.aggregates]
    asked = [each for each in query.aggregates if aggregate_id(each) in map(aggregate_id, fixed)]
    hints = (loose_bounds_hint(each, tabulation.estimates[aggregate_id(each)]) for each in asked)
    notes += dict.fromkeys(filter(None, hints))
    notes += [SAMPLING_NOTE] * any(output.aggregates for output in query.outputs)
    if units is None:
        return Answer(table, notes, warnings, details)
    facts = gate_facts(query, rows, details["bounding"], tabulation.found_bounds, share)
    return Answer(table, notes, warnings, details, rows[UNITS].alias("units"), gate=facts)


def _bounding(outputs: list[str], clipping: Clipping, *, trusts_max_rows: bool) -> dict[str, Any]:
    """A loss that noise hides is None, and never 0."""
    loss = clipping.loss
    is_known = loss.estimate > 0 or (not trusts_max_rows if loss.people is None else loss.people < 0.5)
    return {
        "outputs": outputs,
        "bound": clipping.bound,
        "share_lost": float(f"{loss.share:.3g}") if is_known else None,
        "corrected": clipping.is_corrected,
        "people_beyond": None if loss.people is None else round(loss.people),
    }


def _bounding_notes(outputs: str, clipping: Clipping) -> Iterator[str]:
    loss = clipping.loss
    if loss.people is not None:
        yield loss.sentence(outputs, clipping.limits or [(clipping.bound, "rows")])
    if loss.share >= _LOSS_WORTH_A_NOTE:
        remedy = "The groups share that out by size, and the" if clipping.is_corrected else "The"
        yield f"Bounding people lost an estimated {loss.share:.1%} of {outputs}. {remedy} intervals allow for it."
