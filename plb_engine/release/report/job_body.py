"""A job's results: its queries and its synthetic rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl
from msgspec import convert

from plb_engine.release.formats.job import JobCandidate, JobContext, JobExport, MarginalFit
from plb_engine.release.receipts import Receipt
from plb_engine.release.report.content import Body, Cell, Dots, Mark, Section, ShownTable
from plb_engine.release.report.numbers import Axis, label, number
from plb_engine.release.report.query_tables import QueryTable
from plb_engine.release.suppression import SUPPRESSED, blanked, small_cells, stored_table

_MOST_ROWS, _FEWEST_ROWS, _ROWS_IN_ALL = 24, 5, 1000
_MOST_CHARTED = 30
_MOST_MARGINALS = 12
_READING = (
    "Every figure includes random noise. Beside it is a 95% interval for the answer on the cleaned table. The interval "
    "allows for the noise and for limiting each unit's contribution, but not for sampling error or for values "
    "clamped to their bounds."
)
_SYNTHETIC = "The rows come from a model of noisy counts. None is copied, though one may match a real row by chance."
_FIT = (
    "Distance is the share of rows that would have to change for the model to match a noisy measurement. The tick "
    "is what noise alone would give. This does not compare the rows with the real table, and says "
    "nothing of columns that were not measured together."
)


def local_job(receipt: Receipt) -> Body:
    found, local = convert(receipt["shareable"], JobCandidate), convert(receipt["local"], JobContext)
    policy = local.policy
    least = policy["min_cell_size"] if policy and policy["enabled"] else None
    sections = []
    for position, (name, result) in enumerate(found.results.items()):
        table = stored_table(result)
        is_small = small_cells(result.units, least) if least else pl.repeat(False, table.height, eager=True)
        table = blanked(table, is_small, result)
        query = QueryTable(table, result.keys, is_small, result.row_count)
        left_out = [*_suppressed(is_small, least), *_bounded(result.details)]
        section = _section(name, query, position, len(found.results))
        sections.append(
            replace(section, left_out=left_out, notes=result.notes, warnings=result.warnings, sql=local.sql[name])
        )
    for synthesis in (found.synthesis or {}).values():
        details = synthesis.details
        figures = [(f"{label(name)}: noisy size", Cell(number(round(rows)))) for name, rows in details["rows"].items()]
        figures.append(("method", Cell(details["mechanism"].upper())))
        section = _synthesis(convert(details["quality"], list[MarginalFit]))
        sections.append(replace(section, figures=figures, notes=synthesis.notes, warnings=synthesis.warnings))
    return _body(sections, found.results)


def exported_job(export: Receipt) -> Body:
    found, sections = convert(export["shareable"], JobExport), []
    for position, (name, result) in enumerate(found.results.items()):
        table = pl.DataFrame(result.rows, [*result.columns, SUPPRESSED], infer_schema_length=None)
        is_small = table.drop_in_place(SUPPRESSED).cast(pl.Boolean)
        query = QueryTable(table, result.keys, is_small, table.height)
        left_out = [*_suppressed(is_small, found.min_cell_size)]
        left_out += ["Rare groups were withheld, and no total includes them."] * result.rare_groups_withheld
        section = _section(name, query, position, len(found.results))
        sections.append(replace(section, left_out=left_out, warnings=result.warnings or ()))
    if found.covers_synthetic_rows:
        sections.append(replace(_synthesis(found.synthesis_quality), warnings=found.synthesis_warnings or ()))
    return _body(sections, found.results)


def _body(sections: Sequence[Section], queries: Mapping[str, object]) -> Body:
    kinds = ["queries"] * bool(queries) + ["synthetic data"] * (len(sections) > len(queries))
    return Body(" and ".join(kinds).capitalize(), _READING if queries else "", sections)


def _section(name: str, query: QueryTable, position: int, queries: int) -> Section:
    """The more queries a job has, the less of each is shown."""
    most_rows = max(_FEWEST_ROWS, min(_MOST_ROWS, _ROWS_IN_ALL // queries))
    return query.section(name, most_rows, has_charts=position < _MOST_CHARTED)


def _suppressed(is_small: pl.Series, least: int | None) -> Iterator[str]:
    if count := is_small.sum():
        yield f"Suppressed: {count:,} of {len(is_small):,} rows, for a noisy count of fewer than {least:,} units."


def _bounded(details: Receipt) -> Iterator[str]:
    if most := round(max((each["share_lost"] or 0 for each in details["bounding"]), default=0), 3):
        yield f"Clipped to limit each unit's contribution: an estimated {most:.1%} of the measure most affected."
    elif details["bounding"]:
        yield "Clipped to limit each unit's contribution: nothing measurable."


def _synthesis(quality: Sequence[MarginalFit]) -> Section:
    shown = sorted(quality, key=lambda each: each.noise - each.distance)[:_MOST_MARGINALS]
    shown.sort(key=lambda each: -each.distance)
    several = len({each.table for each in quality}) > 1
    names = [label(f"{each.table}: {each.columns}" if several else each.columns) for each in shown]
    distances, noises = [100 * each.distance for each in shown], [100 * each.noise for each in shown]
    axis = Axis.covering([0, *distances, *noises])
    marks = [
        Mark(name, axis.at(distance), axis.at(noise), axis.at(noise), f"{distance:.1f}%")
        for name, distance, noise in zip(names, distances, noises, strict=True)
    ]
    chart = Dots("Distance from each noisy measurement, %", marks, axis.marks, zero=0, has_points=False)
    rows = [
        (Cell(name), Cell(f"{distance:.1f}%"), Cell(f"{noise:.1f}%"))
        for name, distance, noise in zip(names, distances, noises, strict=True)
    ]
    caption = f"The {len(shown)} of {len(quality):,} measurements that fit worst for their noise." * (
        len(shown) < len(quality)
    )
    table = ShownTable(("columns measured", "distance", "noise alone"), rows, caption=caption)
    return Section("Synthetic rows", _SYNTHETIC, charts=[chart], chart_note=_FIT, table=table)
