"""Count, exactly and a batch at a time, what cleaning would do to a dataset's rows. For the data's owner only."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.dataset.batches import gathered
from plb_engine.dataset.cells.numbers import clean_float
from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.cleaning import Cleaner, column, unreadable_column
from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.parts import SourcePart, open_parts
from plb_engine.dataset.sample_check import sample_problems
from plb_engine.dataset.sources import Source
from plb_engine.dataset.spec import ColumnSpec, DatasetSpec, TableSpec
from plb_engine.dataset.stray_rows import checked_to_the_end
from plb_engine.dataset.via import ancestry
from plb_engine.errors import InputError
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.partition import Partition
from plb_engine.execution.placement import Placement
from plb_engine.execution.process import private_polars, unwinding_on_sigterm
from plb_engine.execution.tallies import weight_column
from plb_engine.guidance.check_report import CheckReport, ColumnCheck, TableCheck
from plb_engine.runs.health import dirt
from plb_engine.runs.options import no_progress
from plb_sql.facts import PERIOD, UNIT, Kind

_BATCH_CELLS = 2_000_000
_MEMORY = 500 * 10**6
_HEAVIEST = (1, 10, 100)
_EXAMPLES = 3
_EXAMPLE_LENGTH = 40


def check(spec: DatasetSpec) -> CheckReport:
    """Reads every row, even of a source that a run would refuse. It spends nothing and opens no ledger."""
    with unwinding_on_sigterm(), private_polars:
        checked = [_check_table(table) for table in spec.tables.values()]
        sources = {source.table.name: source for _, source in checked}
        for found, source in checked:
            try:
                if source.table.has_people:
                    _add_people(found, sources, spec.name)
            except InputError as refusal:
                if refusal.code != "repeated-key":
                    raise
                found.refusals = [*found.refusals, _described(refusal)]
        return CheckReport([found for found, _ in checked])


def _check_table(table: TableSpec) -> tuple[TableCheck, Source]:
    """A row of the wrong width stops the reading, so the counts are then taken without such rows."""
    try:
        return _counted(table)
    except InputError as refusal:
        if refusal.code != "bad-row" or table.csv.skips_bad_rows:
            raise
        with suppress(InputError):
            found, source = _counted(replace(table, csv=replace(table.csv, skips_bad_rows=True)))
            found.refusals = [_described(refusal), *found.refusals]
            return found, source
        raise


def _described(problem: InputError) -> str:
    return f"{problem.place}: {problem.reason} {problem.fix}"


def _watched(part: SourcePart, found: TableCheck) -> SourcePart:
    def count(rows: int) -> None:
        found.rows_of_wrong_width += rows

    if not isinstance(part.reader, DelimitedReader):
        return part
    return replace(part, reader=replace(part.reader, rules=replace(part.reader.rules, count_skipped=count)))


def _counted(table: TableSpec) -> tuple[TableCheck, Source]:
    parts = open_parts(table, table.stored_columns)
    found = TableCheck(table.name, {name: ColumnCheck() for name in table.columns}, table.max_rows)
    # Rows with no period stay in the columns' counts, which then show why they have none.
    clean = Cleaner(replace(table, per=None), table.columns, integer_units=False, flags=True)
    with_period = Cleaner(table, (), integer_units=False, flags=False)
    with reading(table.place):
        problems = list(sample_problems(table, parts))
        watched = [checked_to_the_end(table, _watched(part, found), problems.append) for part in parts]
        for stored in gathered(_batches(table, watched)):
            copies = {_as_stored(name): column(name) for name in table.columns}
            rows = clean(stored.lazy().with_columns(**copies), carried=list(copies)).collect()
            found.rows += stored.height
            found.rows_without_unit += stored.height - rows.height
            if table.per:
                found.rows_without_period += rows.height - with_period(stored.lazy()).collect().height
            for name, spec in table.columns.items():
                # Each call on the whole frame would take as long as it is wide.
                own = (
                    rows.get_column(each, default=None) for each in (name, _as_stored(name), unreadable_column(name))
                )
                cells = pl.DataFrame([each for each in own if each is not None])
                _add_column(found.columns[name], spec, cells, table.csv.decimal)
    distinct = {problem.reason: problem for problem in reversed(problems)}
    found.refusals = [_described(each) for each in reversed(distinct.values())]
    return found, Source(table, parts)


def _as_stored(name: str) -> str:
    return f"__stored_{name}"


def _batches(table: TableSpec, parts: Sequence[SourcePart]) -> Iterator[pl.DataFrame]:
    names = table.stored_columns
    for part in parts:
        for piece in part.split(max(_BATCH_CELLS // len(names), 1)):
            yield from (rows.collect() for rows in piece.read(names, {}))


def _add_column(found: ColumnCheck, spec: ColumnSpec, rows: pl.DataFrame, decimal: str | None) -> None:
    stored, dtype = pl.col(_as_stored(spec.name)), rows.schema[_as_stored(spec.name)]
    flags: dict[str, pl.Expr] = dict(dirt(spec.name, spec.facts))
    if spec.facts.kind is Kind.INT and not dtype.is_integer():
        flags["rounded_down"] = pl.col(spec.name).is_not_null() & (clean_float(stored, dtype, decimal) % 1 > 0)
    found.counts["null"] += rows[spec.name].null_count()
    if spec.facts.kind in (Kind.INT, Kind.FLOAT) and spec.facts.bounds and not spec.clips_itself:
        sizes, reach = rows[spec.name].cast(pl.Float64).abs(), pl.Series(spec.facts.bounds, dtype=pl.Float64).abs()
        found.bounded += sizes.count()
        found.large += int((sizes * 10 > reach.max()).sum())
    for problem, flag in flags.items():
        cells = rows.lazy().filter(flag).select(stored).collect()
        found.counts[problem] += cells.height
        if cells.height and len(known := found.examples.setdefault(problem, [])) < _EXAMPLES:
            texts = cells.select(spelt(stored, dtype).str.head(_EXAMPLE_LENGTH)).to_series().drop_nulls()
            commonest = texts.alias("text").value_counts().sort("count", "text", descending=[True, False])["text"]
            known[:] = list(dict.fromkeys([*known, *commonest.head(_EXAMPLES)]))[:_EXAMPLES]


def _add_people(found: TableCheck, sources: Mapping[str, Source], main: str) -> None:
    """By way of the engine's own partitions, which spill, as there may be too many people to hold."""
    name, table = found.name, sources[found.name].table
    compared = [main] if table.unit and name != main else []
    way = [each.name for each in ancestry({name: source.table for name, source in sources.items()}, name)]
    wanted = Reading({each: sources[each] for each in (*way, *compared)}, dict.fromkeys([name, *compared], frozenset()))
    with load(wanted, no_progress, Placement(_MEMORY)) as data:
        rows, people = data.total(_people_by_rows, name).sort("rows", descending=True).to_numpy().T
        found.people_in_main = int(data.total(_people_in_both, name, main).item()) if compared else None
    if table.via:
        found.rows_without_unit = found.rows - int(rows @ people)
    found.people, found.people_over_max_rows = int(people.sum()), int(people[rows > (found.max_rows or np.inf)].sum())
    heavier = np.cumsum(people) - people
    for top in (top for top in _HEAVIEST if top < found.people):
        held = int(rows @ np.clip(top - heavier, 0, people))
        found.heaviest.append({"people": top, "rows": held, "share": held / int(rows @ people)})


def _people_by_rows(partition: Partition, table: str) -> pl.DataFrame:
    counts = partition.tables[table].row_counts
    rows, people = np.unique(counts[counts > 0], return_counts=True)
    return pl.DataFrame({"rows": rows, weight_column(): people})


def _people_in_both(partition: Partition, table: str, main: str) -> NDArray[np.int64]:
    ours, theirs = (partition.tables[name].frame for name in (table, main))
    ids = [name for name in (UNIT, PERIOD) if name in ours.columns]
    return np.array([ours.select(ids).unique().join(theirs, on=UNIT, how="semi").height])
