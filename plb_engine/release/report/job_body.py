"""A job's results: its queries and its synthetic rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import polars as pl
from msgspec import convert

from plb_engine.release.formats.job import JobCandidate, JobContext, JobExport, MarginalFit
from plb_engine.release.method import method_sentences
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import Receipt
from plb_engine.release.repeated_notes import said_once
from plb_engine.release.report.coefficients import CoefficientTable
from plb_engine.release.report.content import Body, Dots, Mark, Section
from plb_engine.release.report.numbers import Axis, label, number
from plb_engine.release.report.query_tables import QueryTable
from plb_engine.release.report.shown_tables import Cell, ShownTable, rows_that_fit
from plb_engine.release.suppression import SUPPRESSED, TOO_NOISY, find_blanks, stored_table

_MOST_CHARTED = 100
_MOST_MARGINALS = 12
_READING = "Every figure includes random noise. Its 95% interval allows for that, {} for sampling error."
_INTERVALS = (
    "An interval is for the answer {}. It also allows for limiting each unit's contribution, but not for values "
    "clamped to their bounds."
)
_ON_TABLE = _READING.format("but not"), _INTERVALS.format("on the cleaned table")
_IN_POPULATION = _READING.format("and"), _INTERVALS.format("in the population, with the table's units as its sample")
_SYNTHETIC = "The rows come from a model of noisy counts. None is copied, though one may match a real row by chance."
_FIT = (
    "Distance is the share of rows that would have to change for the model to match a noisy measurement. The tick "
    "is what noise alone would give. This does not compare the rows with the real table, and says "
    "nothing of columns that were not measured together."
)


class _ReportedQuery(NamedTuple):
    about: Section
    """Its title and remarks."""
    table: QueryTable
    whole: str
    """Where all its rows are."""


def local_job(receipt: Receipt) -> Body:
    found, local = convert(receipt["shareable"], JobCandidate), convert(receipt["local"], JobContext)
    policy = convert(local.policy, Policy | None)
    blanks, queries, files = find_blanks(found.results, policy), [], {PurePath(file).name for file in local.files}
    for name, result in found.results.items():
        own = blanks[name]
        kind = CoefficientTable if result.is_model else QueryTable
        table = own.applied(stored_table(result))
        query = kind(table, result.keys, own.rows, result.row_count, own.too_noisy, result.margins)
        left_out = [*_suppressed(own.rows, policy.min_cell_size if policy else None)]
        left_out += _too_noisy(0 if own.too_noisy is None else int(own.too_noisy.sum()))
        about = Section(name, left_out=left_out, notes=result.notes, warnings=result.warnings, sql=local.sql[name])
        queries.append(_ReportedQuery(about, query, f"All are in {name}.csv." * (f"{name}.csv" in files)))
    sections = _sections(queries)
    for synthesis in (found.synthesis or {}).values():
        details = synthesis.details
        figures = [(f"{label(name)}: noisy size", Cell(number(round(rows)))) for name, rows in details["rows"].items()]
        figures.append(("method", Cell(details["mechanism"].upper())))
        section = _synthesis(convert(details["quality"], list[MarginalFit]))
        sections.append(replace(section, figures=figures, notes=synthesis.notes, warnings=synthesis.warnings))
    return _body(sections, queries, any(each.is_of_population for each in found.results.values()))


def exported_job(export: Receipt) -> Body:
    found, queries = convert(export["shareable"], JobExport), []
    for name, result in found.results.items():
        table = pl.DataFrame(result.rows, [*result.columns, SUPPRESSED], infer_schema_length=None)
        is_small = table.drop_in_place(SUPPRESSED).cast(pl.Boolean)
        is_too_noisy = pl.Series([row.get(TOO_NOISY, False) for row in result.rows], dtype=pl.Boolean)
        kind = CoefficientTable if result.is_model else QueryTable
        query = kind(table, result.keys, is_small, table.height, is_too_noisy, result.margins or {})
        left_out = [*_suppressed(is_small, found.min_cell_size)]
        left_out += ["Rare groups were withheld, and no total includes them."] * result.rare_groups_withheld
        left_out += _too_noisy(int(is_too_noisy.sum()))
        about = Section(name, left_out=left_out, warnings=result.warnings or (), method=list(method_sentences(result)))
        queries.append(_ReportedQuery(about, query, f"All are in {name}.shareable.csv, which is part of this export."))
    sections = _sections(queries)
    if found.covers_synthetic_rows:
        sections.append(replace(_synthesis(found.synthesis_quality), warnings=found.synthesis_warnings or ()))
    return _body(sections, queries, any(each.interval for each in found.results.values()))


def _body(sections: Sequence[Section], queries: Sequence[_ReportedQuery], is_of_population: bool) -> Body:
    models = sum(isinstance(each.table, CoefficientTable) for each in queries)
    kinds = ["queries"] * (len(queries) > models) + ["models"] * bool(models)
    kinds += ["synthetic data"] * (len(sections) > len(queries))
    tables = sections[: len(queries)]
    shared = [note for note in tables[0].notes if all(note in each.notes for each in tables)] if len(tables) > 1 else []
    own = said_once((each.title, [note for note in each.notes if note not in shared]) for each in sections)
    sections = [replace(each, notes=notes) for each, notes in zip(sections, own, strict=True)]
    has_queries = "queries" in kinds
    reading, intervals = _IN_POPULATION if is_of_population else _ON_TABLE
    return Body(" and ".join(kinds).capitalize(), reading * has_queries, sections, [intervals] * has_queries + shared)


def _sections(queries: Sequence[_ReportedQuery]) -> list[Section]:
    fits = rows_that_fit([query.table.shape for query in queries])
    return [
        table.section(about, rows, whole, has_charts=position < _MOST_CHARTED)
        for position, ((about, table, whole), rows) in enumerate(zip(queries, fits, strict=True))
    ]


def _suppressed(is_small: pl.Series, least: int | None) -> Iterator[str]:
    if count := is_small.sum():
        why = f"for a noisy count of fewer than {least:,} units, or to protect such a row"
        yield f"Suppressed: {count:,} of {len(is_small):,} rows, {why}."


def _too_noisy(rows: int) -> list[str]:
    return [f"Too noisy for the policy: values are left blank in {rows:,} row{'s' * (rows > 1)}."] * bool(rows)


def _synthesis(quality: Sequence[MarginalFit]) -> Section:
    several = len({each.table for each in quality}) > 1
    fits = sorted(quality, key=lambda each: each.noise - each.distance)
    rows = [
        (
            Cell(label(f"{each.table}: {each.columns}" if several else each.columns)),
            Cell(f"{each.distance:.1%}"),
            Cell(f"{each.noise:.1%}"),
        )
        for each in fits
    ]
    table = ShownTable(("columns measured", "distance", "noise alone"), rows, row_name="measurement")
    drawn = fits[:_MOST_MARGINALS] if table.is_folded else fits
    axis = Axis.covering([0, *(100 * share for each in drawn for share in (each.distance, each.noise))])
    marks = [
        Mark(name.text, axis.at(100 * each.distance), axis.at(100 * each.noise), axis.at(100 * each.noise), distance)
        for each, (name, distance, _) in zip(drawn, rows, strict=False)
    ]
    chart = Dots("Distance from each noisy measurement, %", marks, axis.marks, zero=0, has_points=False)
    worst = f" Drawn: the {len(drawn)} that fit worst for their noise." * table.is_folded
    return Section("Synthetic rows", _SYNTHETIC, charts=[chart], chart_note=_FIT + worst, table=table)
