"""A job's queries as one part, in which queries with the same rows and cells share their totals."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from functools import cached_property
from typing import Any

import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.dataset.catalog import sql_tables
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.kernel.context import Context
from plb_engine.queries import structural_zeros as zeros
from plb_engine.queries.clipping import loose_bounds_hint
from plb_engine.queries.gate_facts import KeyNesting, gate_facts, units_clear_of_zero
from plb_engine.queries.joint_plan import joint_plans
from plb_engine.queries.kept_tabulation import keep, measured_by, restore
from plb_engine.queries.measurement import Clipping, aggregate_id
from plb_engine.queries.result_table import margin_rows, result_table
from plb_engine.queries.sampling import sampling_errors
from plb_engine.queries.sampling_plan import INTERVALS, POPULATION, TABLE, SamplingPlan, require_population
from plb_engine.queries.stages import Stages, composite_answer, with_stage_remarks
from plb_engine.queries.tabulation import Tabulation, tabulate
from plb_engine.queries.tabulation_plan import NamedQuery, TabulationPlan, grouping_id, outputs_served
from plb_engine.runs.parts import Answer, Step, TableAsked
from plb_engine.tuning import shares
from plb_sql.compiler import compile_query
from plb_sql.dialects import DIALECTS, OURS
from plb_sql.errors import SqlError
from plb_sql.parameters import MissingParameter, Parameter
from plb_sql.query import Composite, Query, Rows, measured_queries

POSSIBLE, UNBIASED = "possible", "unbiased"
ESTIMATES = (POSSIBLE, UNBIASED)
_CHECK = "structural zeros of "
INTERVAL_NOTES = {
    TABLE: "Intervals are for the exact answer on this table. They leave out sampling error.",
    POPULATION: "Intervals are for the population: they allow for sampling error too, with people as the sample.",
}
_TOO_MANY_TO_LINK = (
    "So many groups were found that their sampling errors could not be linked, so the intervals have empty ends. "
    "Group into fewer cells."
)
_LOSS_WORTH_A_NOTE = 0.0005


@dataclass(frozen=True, eq=False)
class Asked:
    name: str
    statement: Query | Composite
    weight: Fraction

    @property
    def parts(self) -> dict[str, NamedQuery]:
        """Its private parts share its weight equally."""
        parts = measured_queries(self.statement)
        return {part: NamedQuery(self.name, query, self.weight / len(parts)) for part, query in parts.items()}

    @property
    def only_part(self) -> Query | None:
        """Only then are its measurements kept, to answer other SQL from."""
        first, *others = measured_queries(self.statement).values()
        return None if others else first

    def in_others_periods(self) -> "Asked":
        """For a count that goes with a job: it reads the periods that the rest does, and adds none to the charge."""
        assert isinstance(self.statement, Query)
        return replace(self, statement=replace(self.statement, rows=replace(self.statement.rows, periods=frozenset())))


class QueryBatch:
    """Its answers have the queries' names. With `counts_units` they also say how many units each row rests on."""

    def __init__(
        self,
        asked: Sequence[Asked],
        *,
        counts_units: bool = False,
        estimates: str = POSSIBLE,
        interval: str = TABLE,
        checks: Sequence[Asked] = (),
        lookups: Mapping[str, str] = {},
    ) -> None:
        """`checks` count the units in the structural zeros of the tables that they are named after."""
        if estimates not in ESTIMATES:
            raise InputError(
                f"--estimates cannot be {estimates!r}.", fix="Use possible or unbiased.", code="bad-option"
            )
        if interval not in INTERVALS:
            raise InputError(f"--interval cannot be {interval!r}.", fix="Use table or population.", code="bad-option")
        self.asked, self.counts_units, self._checks, self._is_unbiased = (
            asked,
            counts_units,
            checks,
            estimates != POSSIBLE,
        )
        self.lookups = lookups
        rules = [each.statement.text for each in checks]
        self._options = json.dumps([estimates, rules]) if rules or self._is_unbiased else ""
        self._options += json.dumps([interval]) * (interval != TABLE)
        """It ends every text that stands for a query, and is empty by default, as it was in the ledgers of 0.1.0."""
        self.queries = [named for each in (*asked, *checks) for named in each.parts.values()]
        """What is measured. A query comes after those whose results it needs, and so do the plans."""
        alike: dict[Hashable, list[NamedQuery]] = defaultdict(list)
        for named in self.queries:
            alike[grouping_id(named.query)].append(named)
        self.plans = [TabulationPlan(group, counts_units=counts_units) for group in alike.values()]
        self._joint, self._interval = joint_plans(self.plans), interval
        plans = dict(zip(alike, self.plans, strict=True))
        planned = {each: SamplingPlan(each.name, each.statement, plans) for each in asked if interval == POPULATION}
        self._sampling = {each: plan for each, plan in planned.items() if plan.blocks}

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
        estimates: str = POSSIBLE,
        interval: str = TABLE,
        structural_zeros: Sequence[str] = (),
        dialect: str = OURS,
    ) -> "QueryBatch":
        dialect = Node.of(dialect, "", "dialect").choice(DIALECTS)
        lookups: dict[str, str] = {}
        whole = sql_tables(spec, period=period, read=lookups)
        try:
            tables = zeros.with_structural_zeros(whole, structural_zeros)
            queries = [
                Asked(
                    name,
                    compile_query(text, tables, origin=name, parameters=parameters, dialect=dialect),
                    (weights or {}).get(name, Fraction(1)),
                )
                for name, text in sql.items()
            ]
            read = {name for each in queries for named in each.parts.values() for name in named.query.rows.reads}
            ruled = [table for table in tables.values() if table.zeros and table.name in read]
            weight = sum(each.weight for each in queries) * shares.STRUCTURAL_ZEROS / (len(ruled) or 1)
            checks = [
                Asked(
                    _CHECK + each.name, compile_query(zeros.check_sql(each), whole, origin="structural_zeros"), weight
                ).in_others_periods()
                for each in ruled
            ]
        except SqlError as error:
            code = "missing-parameter" if isinstance(error, MissingParameter) else "bad-sql"
            raise InputError(error.reason, place=error.place, fix=error.fix, code=code) from None
        for each in queries if interval == POPULATION else ():
            require_population(each.name, each.statement, tables)
        return cls(
            queries, counts_units=counts_units, estimates=estimates, interval=interval, checks=checks, lookups=lookups
        )

    def counting_units(self) -> "QueryBatch":
        estimates = UNBIASED if self._is_unbiased else POSSIBLE
        return QueryBatch(
            self.asked,
            counts_units=True,
            estimates=estimates,
            interval=self._interval,
            checks=self._checks,
            lookups=self.lookups,
        )

    @property
    def identity(self) -> str:
        queries = [
            [each.name, each.statement.text + self._options, str(each.weight / self.weight)] for each in self.asked
        ]
        return json.dumps({"queries": queries, "counts_units": self.counts_units})

    @cached_property
    def asks(self) -> dict[str, TableAsked]:
        """Any setting that `identity` covers, but for names and weights, must be in each `text` too."""
        return {
            each.name: TableAsked(
                each.statement.text + self._options,
                (measured_by(kept) if (kept := self._kept(each)) else each.statement.text) + self._options,
                each.weight,
                self.reads[each.name],
                self.counts_units,
            )
            for each in self.asked
        }

    def _kept(self, asked: Asked) -> Query | None:
        """Sampling errors are measured for one statement's formulas, and can answer no other."""
        return asked.only_part if self._interval == TABLE else None

    def answer_from(self, name: str, earlier: Answer) -> Answer:
        assert earlier.measured is not None
        [asked] = (each for each in self.asked if each.name == name)
        [named] = asked.parts.values()
        tabulation = restore(TabulationPlan([named], counts_units=self.counts_units), earlier.measured)
        done = {grouping_id(named.query): tabulation}
        found = [each for each in earlier.warnings if each.startswith(zeros.WARNING)]
        answer = _answer(asked.statement, done, earlier.gate.share if earlier.gate else 0, found)
        return self._finished(answer, earlier.measured)

    def _finished(self, answer: Answer, measured: bytes | None) -> Answer:
        return replace(answer, measured=measured, gate=answer.gate and self._nesting.with_coarser_keys(answer.gate))

    @cached_property
    def _nesting(self) -> KeyNesting:
        return KeyNesting(named.query for named in self.queries)

    @property
    def parameters(self) -> set[str]:
        return {name for each in self.asked for name in each.statement.parameters}

    @cached_property
    def weight(self) -> Fraction:
        return sum((plan.weight for plan in self.plans), Fraction(0))

    @cached_property
    def _whole(self) -> Fraction:
        """With the weights of the sampling errors."""
        return self.weight + sum(each.weight * plan.size for each, plan in self._sampling.items())

    @property
    def measured_rows(self) -> list[Rows]:
        return [named.query.rows for named in self.queries]

    @cached_property
    def reads(self) -> dict[str, dict[str, frozenset[str]]]:
        """For each answer, the columns behind it by table."""
        reads: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        for named in (named for each in self.asked for named in each.parts.values()):
            own = reads[named.name]
            own |= {table: own.get(table, frozenset()) | names for table, names in named.query.rows.reads.items()}
        return dict(reads)

    @cached_property
    def steps(self) -> list[Step]:
        jointly = {sums: foreseen for joint in self._joint for sums, foreseen in joint.foreseen.items()}
        pools = {plan: own for joint in self._joint for plan, own in joint.pools.items()}
        steps = ((plan, step) for plan in self.plans for step in plan.steps(jointly, pools.get(plan, {})))
        sampling = [plan.step(each.weight * plan.size / self._whole) for each, plan in self._sampling.items()]
        return [replace(step, share=step.share * plan.weight / self._whole) for plan, step in steps] + sampling

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        done: dict[Hashable, Tabulation] = {}
        thresholds = sum(plan.has_open_keys for plan in self.plans)
        alike = {plan: joint.plans for joint in self._joint for plan in joint.plans}
        for first in (plan for plan in self.plans if grouping_id(plan.queries[0].query) not in done):
            stages = Stages(plans := alike.get(first, [first]), done)
            spends = {
                stages.joined(plan): spend.share(
                    plan.weight / self._whole, of_delta=Fraction(plan.has_open_keys, thresholds or 1)
                )
                for plan in plans
            }
            # A stream answers only the very measures that were foreseen, so a plan is made anew only for a stage.
            joints = self._joint if first in spends else joint_plans(list(spends))
            joint = next((each for each in joints if each.plans[0] in spends), None)
            options = {"is_unbiased": self._is_unbiased, "shares_bounds": bool(self._sampling)}
            made = tabulate(spends, joint, context, held_back=stages.held_back, **options)
            for plan, tabulation, own in zip(plans, made, spends.values(), strict=True):
                done[grouping_id(plan.queries[0].query)] = stages.allowed_for(plan, tabulation, context, own)
        checked = (zeros.warning(e.name.removeprefix(_CHECK), _answer(e.statement, done, 0, [])) for e in self._checks)
        found = list(filter(None, checked))
        cells = {each: grouping_id(query) for each in self.asked if (query := self._kept(each))}
        kept = {own: keep(done[own]) for own in set(cells.values())}
        return {
            each.name: self._finished(self._answer(each, done, found, context, spend), kept.get(cells.get(each)))
            for each in self.asked
        }

    def _answer(
        self, asked: Asked, done: Mapping[Hashable, Tabulation], warnings: list[str], context: Context, spend: Spend
    ) -> Answer:
        statement, share = asked.statement, float(asked.weight / self.weight)
        if (plan := self._sampling.get(asked)) is None:
            return _answer(statement, done, share, warnings)
        errors = sampling_errors(plan, done, context, spend.share(asked.weight * plan.size / self._whole))
        if errors is None:
            return _with_empty_ends(_answer(statement, done, share, [*warnings, _TOO_MANY_TO_LINK], POPULATION))
        sampled = {
            cells: replace(each, sampling={name: error for (own, name), error in errors.items() if own == cells})
            for cells, each in done.items()
        }
        return _answer(statement, sampled, share, warnings, POPULATION)


def _with_empty_ends(answer: Answer) -> Answer:
    table = answer.table
    ends = {name + end for name in table.columns for end in ("_low", "_high")} - set(answer.details["keys"])
    return replace(answer, table=table.with_columns(each.clear(len(each)) for each in table if each.name in ends))


def _answer(
    statement: Query | Composite,
    done: Mapping[Hashable, Tabulation],
    share: float,
    warnings: Sequence[str],
    interval: str = TABLE,
) -> Answer:
    """`share` is the statement's part of the budget, and `warnings` are of the whole batch."""
    remarks = _together([_remarks(query, done[grouping_id(query)]) for query in measured_queries(statement).values()])
    remarks = with_stage_remarks(replace(remarks, warnings=[*remarks.warnings, *warnings]), statement, done)
    if isinstance(statement, Composite):
        answer = composite_answer(statement, done, remarks, share)
    else:
        tabulation = done[grouping_id(statement)]
        table, rows = result_table(statement, tabulation)
        keys = [output.name for output in statement.outputs if not output.aggregates]
        margins = {"margins": found} if (found := margin_rows(statement, table, rows)) else {}
        answer = replace(remarks, table=table, details={"keys": keys, **margins, **remarks.details})
        if tabulation.plan.unit_count is not None:
            facts = gate_facts(statement, rows, remarks.details["bounding"], tabulation.found_bounds, share)
            answer = replace(answer, units=pl.Series("units", units_clear_of_zero(tabulation, rows)), gate=facts)
    has_intervals = len(answer.details["keys"]) < answer.table.width
    details = answer.details if interval == TABLE else {**answer.details, "interval": interval}
    return replace(answer, notes=[*answer.notes, *[INTERVAL_NOTES[interval]] * has_intervals], details=details)


def _together(parts: Sequence[Answer]) -> Answer:
    details = {name: value for part in parts for name, value in part.details.items()}
    details["bounding"] = [each for part in parts for each in part.details["bounding"]]
    if found := {text: ends for part in parts for text, ends in part.details.get("found_bounds", {}).items()}:
        details["found_bounds"] = found
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    warnings = dict.fromkeys(warning for part in parts for warning in part.warnings)
    return Answer(notes=list(notes), warnings=list(warnings), details=details)


def _remarks(query: Query, tabulation: Tabulation) -> Answer:
    notes = list(query.notes)
    warnings: list[str] = []
    details: dict[str, Any] = {"bounding": []}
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
    return Answer(notes=notes, warnings=warnings, details=details)


def _bounding(outputs: list[str], clipping: Clipping, *, trusts_max_rows: bool) -> dict[str, Any]:
    """A loss that noise hides is None, and never 0."""
    loss = clipping.loss
    is_known = loss.estimate > 0 or (not trusts_max_rows if loss.people is None else loss.people < 0.5)
    return {
        "outputs": outputs,
        "bound": clipping.bound,
        "limits": {what: float(amount) for amount, what in sorted(clipping.limits)},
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
        lost = f"an estimated {loss.share:.1%} of a total behind {outputs}"
        yield f"Bounding people lost {lost}. {remedy} intervals allow for it."
