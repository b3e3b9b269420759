"""A private job's export. Each field is named here and rebuilt, so nothing else in the receipt can reach it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType, convert
from msgspec.structs import replace

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE
from plb_engine.accounting.report import FORMAL_DP, PrivacyReport
from plb_engine.accounting.spend import Family
from plb_engine.release.decision import InsufficientCounts, InvalidCandidate, SeededResult
from plb_engine.release.formats.common import (
    ExportedPrivacy,
    Json,
    MechanismLabel,
    ProtectedUnit,
    Provenance,
    StatedGuarantee,
)
from plb_engine.release.formats.job import (
    ExportedColumn,
    ExportedMethod,
    ExportedTable,
    JobCandidate,
    JobExport,
    JobPrivacy,
    MarginalFit,
    ReceiptTable,
    Remarks,
)
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import Receipt
from plb_engine.release.suppression import SUPPRESSED, TOO_NOISY, Blanks, find_blanks, measures, stored_table
from plb_engine.runs.data_warnings import DataWarning

_ENDS = ("_low", "_high")
_PLAIN_NAME = re.compile(r"[^\W\d][\w .+-]*")
_STAND_IN = re.compile(rf"(query|key|value)_\d+(_low|_high)?|{SUPPRESSED}|{TOO_NOISY}")
_SHORT_NAME = 3
_NO_BOUNDS = "There were too few values to find bounds for a number, so it was clamped to a guess."
_AN_ID = "all rows with one id"


def export_job(receipt: Receipt, policy: Policy, decision: Json) -> JobExport:
    candidate = convert(receipt["shareable"], JobCandidate)
    privacy = export_guarantee(candidate.privacy, candidate.protects, policy)
    if candidate.units is None:
        raise InvalidCandidate("The job had no `release` section, so it did not count units. Add one and run it again.")
    if candidate.units < policy.min_samples:
        raise InsufficientCounts(f"The noisy count of units is below `min_samples` ({policy.min_samples}).")
    names = _Names(convert(receipt["local"]["input_names"], list[str]), policy)
    for result in candidate.results.values():
        if not stored_table(result).height == len(result.units or ()) == result.row_count:
            raise InvalidCandidate("A table lacks rows, or their counts of units.")
    public, blanks = names.of_tables(candidate.results), find_blanks(candidate.results, policy)
    return JobExport(
        run={"task": "job", "report_type": "private_job"},
        benchmark=dict(policy.public_benchmark),
        privacy=replace(privacy, release=decision),
        min_cell_size=policy.min_cell_size,
        max_relative_error=policy.max_relative_error or UNSET,
        results={
            public[name]: _table(result, blanks[name], names, policy, candidate.privacy.noise)
            for name, result in candidate.results.items()
        },
        covers_synthetic_rows=candidate.synthesis is not None,
        synthesis_quality=list(_quality(candidate.synthesis or {}, policy)),
        synthesis_warnings=export_warnings(
            (each for answer in (candidate.synthesis or {}).values() for each in answer.data_warnings), policy
        ),
        provenance=Provenance(),
    )


class _Names:
    """A name that the job's author chose is kept, unless it is SQL or shows an input name that is not approved."""

    def __init__(self, inputs: Sequence[str], policy: Policy) -> None:
        self._approved = {name.casefold() for name in inputs if policy.include_input_schema}
        self._withheld = [name.casefold() for name in inputs if not policy.include_input_schema]

    def public(self, name: str, stand_in: str) -> str:
        folded = name.casefold()
        words = re.split(r"[\W_]+", folded)
        # A short name such as `age` is inside too many other words to be sought there.
        shows_input = any(each in (words if len(each) <= _SHORT_NAME else folded) for each in self._withheld)
        is_plain = folded in self._approved or (_PLAIN_NAME.fullmatch(name) and folded not in self._withheld)
        return name if is_plain and not shows_input and not _STAND_IN.fullmatch(name) else stand_in

    def of_tables(self, tables: Iterable[str]) -> dict[str, str]:
        return {name: self.public(name, f"query_{position}") for position, name in enumerate(tables, 1)}

    def of_columns(self, columns: Sequence[str], keys: Sequence[str]) -> Iterator[str]:
        """An interval's ends follow the name of their value."""
        counts = {"key": 0, "value": 0}
        ends: dict[str, str] = {}
        for column in columns:
            if column in ends:
                yield ends[column]
                continue
            role = "key" if column in keys else "value"
            counts[role] += 1
            public = self.public(column, f"{role}_{counts[role]}")
            ends = {column + end: public + end for end in _ENDS if role == "value"}
            yield public


def _table(result: ReceiptTable, blanks: Blanks, names: _Names, policy: Policy, noise: str) -> ExportedTable:
    table = blanks.applied(stored_table(result))
    if result.is_model and not policy.include_input_schema:
        table = table.with_columns(term=pl.format("term_{}", pl.int_range(pl.len()) + 1))
    errors = {name: reach[np.isfinite(reach)] for name, _, reach in measures(table, result.keys)}
    table.columns = list(names.of_columns(result.columns, result.keys))
    public = dict(zip(result.columns, table.columns, strict=True))
    return ExportedTable(
        columns=table.columns,
        keys=[public[column] for column in public if column in result.keys],
        interval="population" if result.is_of_population else UNSET,
        rare_groups_withheld=result.has_open_keys,
        is_model=result.is_model or UNSET,
        warnings=export_warnings(result.data_warnings, policy, *[_NO_BOUNDS] * ("bounds_not_found" in result.details)),
        method=_method(result, public, errors, noise),
        margins={public[key]: rows for key, rows in result.margins.items() if key in public} or UNSET,
        rows=table.hstack(blanks.marks).to_dicts(),
    )


def _method(
    result: ReceiptTable, public: Mapping[str, str], errors: Mapping[str, np.ndarray], noise: str
) -> ExportedMethod | UnsetType:
    if result.gate is None:
        return UNSET
    typical = {name: _rounded(float(np.median(own))) for name, own in errors.items() if own.size}
    columns = [
        ExportedColumn(
            public[each.column],
            typical.get(each.column),
            each.unit_bound and _rounded(each.unit_bound),
            [list(map(_bound, ends)) for ends in each.value_bounds],
            UNSET if each.unit_clip is None else _rounded(each.unit_clip),
        )
        for each in result.gate.columns
    ]
    return ExportedMethod(Family(noise).value, _rounded(result.gate.share), columns)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _bound(end: float | str) -> float | str:
    """Text passes only as a date or a time."""
    return str(datetime.fromisoformat(end)).removesuffix(" 00:00:00") if isinstance(end, str) else end


def exported_names(tables: Iterable[str], inputs: Sequence[str], policy: Policy) -> list[str]:
    return list(_Names(inputs, policy).of_tables(tables).values())


def shown_by_synthetic_rows(export: JobExport) -> str:
    """For the operator: synthetic rows are never suppressed, and can be counted in any cell."""
    hiding = [name for name, table in export.results.items() if any(row[SUPPRESSED] for row in table.rows)]
    if not (export.covers_synthetic_rows and hiding):
        return ""
    return f"Synthetic rows are not suppressed, so they show cells that these tables hide: {', '.join(hiding)}."


def export_warnings(found: Iterable[DataWarning], policy: Policy, *others: str) -> list[str] | UnsetType:
    """With none, the field is left out, so that an export which was approved without it keeps its digest."""
    return [*(each.sentence(shows_names=policy.include_input_schema) for each in found), *others] or UNSET


def _quality(synthesis: dict[str, Remarks], policy: Policy) -> Iterator[MarginalFit]:
    fits = (fit for answer in synthesis.values() for fit in convert(answer.details["quality"], list[MarginalFit]))
    for position, fit in enumerate(fits, 1):
        yield fit if policy.include_input_schema else replace(fit, table=None, columns=f"measurement_{position}")


def export_guarantee(privacy: JobPrivacy, protects: ProtectedUnit, policy: Policy) -> ExportedPrivacy:
    stated, is_per_period = privacy.report, protects.per is not None
    if stated.guarantee != FORMAL_DP:
        raise SeededResult
    if stated.neighboring_relation != ADD_OR_REMOVE_ONE:
        raise InvalidCandidate("Its neighbouring relation is not a job's.")
    unit = "row" if protects.unit is None else protects.unit if policy.include_input_schema else _AN_ID
    report = PrivacyReport(
        epsilon=stated.epsilon,
        delta=stated.delta,
        epsilon_deltas=tuple((epsilon, delta) for epsilon, delta in stated.epsilon_deltas),
        trade_off_curve=tuple((found, rate) for found, rate in stated.trade_off_curve),
        advantage=stated.advantage,
        gdp_estimate=stated.gdp_estimate,
        unit=unit + " per period" * is_per_period,
        notes=("Each period is protected apart: a person in n periods has n times this budget.",) * is_per_period,
    )
    return ExportedPrivacy(
        MechanismLabel("dp", True, FORMAL_DP, Family(privacy.noise).value),
        convert(report.as_dict(), StatedGuarantee),
        date.fromisoformat(protects.period).isoformat() if protects.period else None,
    )
