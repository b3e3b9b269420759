"""Draw synthetic tables from a model, a batch at a time."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, replace

import numpy as np
import polars as pl

from plb_engine.dataset.expressions import field_name
from plb_engine.synthesis.chains import with_later_rows
from plb_engine.synthesis.drawing import Drawing, DrawnRows, taken
from plb_engine.synthesis.model import TableModel
from plb_sql.facts import OOD, Kind

FIRST_ID = 900_000_000_001
"""Far from the ids that real tables tend to use, so that the two are not joined by mistake."""
_BATCH_ROWS = 1 << 17
_BATCHES_FOR_CHAINS = 8
"""Sequences take a step for each row of the longest, however many are drawn together."""
_MOST_THREADS, _SPARE_PEOPLE = 8, 3
_PARENT_ROW = "__parent_row"

Batch = dict[str, pl.DataFrame]
Made = dict[TableModel, DrawnRows]
"""A row's owner is its parent's position, or in the first model, its person's number."""


def generate(models: Sequence[TableModel], rows: int | None, seed: int = 0) -> Iterator[Batch]:
    """At least one frame for each table. `rows` is for the first table, and the others keep their proportion to it."""
    tables, written = {model.table.name: model for model in models if model.is_written}, Counter[str]()
    for batch in _all_batches(models, rows, (np.random.default_rng([seed, batch]) for batch in itertools.count())):
        yield {name: _with_keys(tables[name], frame, written) for name, frame in batch.items()}
        written.update({name: frame.height for name, frame in batch.items()})


def _all_batches(
    models: Sequence[TableModel], rows: int | None, rngs: Iterator[np.random.Generator]
) -> Iterator[Batch]:
    rows = next(model for model in models if model.is_written).rows if rows is None else rows
    if not models[0].is_written:
        yield from _people_until(rows, models, rngs)
    elif models[0].counts:
        yield from _batches(models, range(rows), rngs)
    else:
        for model in models:
            wanted = (
                rows if model is models[0] else round(model.rows * (rows / models[0].rows if models[0].rows else 1))
            )
            yield from _batches([model], range(wanted), rngs)


def _batches(models: Sequence[TableModel], people: range, rngs: Iterator[np.random.Generator]) -> Iterator[Batch]:
    """A few are drawn ahead in threads. Each has its own generator, so rows do not depend on the number of threads."""
    rows = _BATCH_ROWS * (_BATCHES_FOR_CHAINS if any(model.chain for model in models) else 1)
    size, threads = math.ceil(rows / rows_a_person(models)), min(pl.thread_pool_size(), _MOST_THREADS)
    coming: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, max(len(people), 1), size):
            coming.append(pool.submit(_families, models, people[start : start + size], next(rngs)))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)


def _people_until(rows: int, models: Sequence[TableModel], rngs: Iterator[np.random.Generator]) -> Iterator[Batch]:
    """As many people as should have these rows, and then more while they fall short."""
    name, people = models[1].table.name, range(0)
    while rows or not people:
        wanted = (rows + 1) / max(models[0].counts[name].mean, 1)
        # A draw of sequences takes long however few they are, so it is better not to fall short.
        wanted += math.sqrt(wanted) * _SPARE_PEOPLE * any(model.chain for model in models)
        people = range(people.stop, people.stop + math.ceil(wanted))
        for batch in _batches(models, people, rngs):
            if batch[name].height > rows:
                batch = _cut(batch, models[1:], rows)
            rows -= batch[name].height
            yield batch


def _cut(batch: Batch, models: Sequence[TableModel], rows: int) -> Batch:
    """So many rows of the first table, and the rows that belong with them."""
    first = models[0].table
    cut = {first.name: batch[first.name].head(rows)}
    for model in models[1:]:
        column, table, key = astuple(model.via) if model.via else (model.table.unit, first.name, first.unit)
        cut[model.table.name] = batch[model.table.name].filter(pl.col(column).is_in(cut[table][key].implode()))
    return cut


def rows_a_person(models: Sequence[TableModel]) -> float:
    """On average, in all tables below the first."""
    return max(_rows_under(models[0], models), 1)


def _rows_under(parent: TableModel, models: Sequence[TableModel]) -> float:
    children = (model for model in models if model.parent is parent)
    return sum(parent.counts[each.table.name].mean * (1 + _rows_under(each, models)) for each in children)


def _families(models: Sequence[TableModel], people: range, rng: np.random.Generator) -> Batch:
    """Keys are still numbered within the batch."""
    made = draw_families(models, people, rng)
    return {model.table.name: _finished(model, made) for model in models if model.is_written}


def draw_families(models: Sequence[TableModel], people: range, rng: np.random.Generator) -> Made:
    """A row of the first model for each person, and all below it."""
    first, *children = models
    rows = Drawing(first, first.graph, {}, {}, pl.DataFrame()).rows(len(people), rng)
    made = {first: rows._replace(owners=np.arange(people.start, people.stop))}
    for model in children:
        made[model] = draw_children(model, made, rng)
    return made


def draw_children(model: TableModel, made: Made, rng: np.random.Generator) -> DrawnRows:
    """So many rows for each parent row as it says. Steady columns are drawn once, and the other columns given them."""
    assert model.parent
    parent, name = model.parent, model.table.name
    codes = made[parent].codes[: len(parent.inherited)].copy()
    for at in map(parent.position, parent.offsets):
        codes[at] = _fields(parent, made).select(parent.inherited[at].code).to_series()
    bins = codes[len(parent.columns) + list(parent.counts).index(name)]
    counts = parent.counts[name].draw(bins, rng).fill_null(0).to_numpy()
    parents = np.flatnonzero(counts)
    known = taken(_known(model, made), parents)
    summaries = [known.select(each.code).to_series().to_numpy() for each in model.variables[len(model.inherited) :]]
    given = dict(enumerate([*codes[:, parents], *summaries], len(model.columns) + len(model.counts)))
    drawing, owners = Drawing(model, model.corrected_graph, model.offsets, given, known), np.arange(len(parents))
    if model.chain or model.shared:
        first = drawing.rows(len(parents), rng)
        owners = first.owners
        if model.chain:
            first = first._replace(owners=parents[owners])
            return with_later_rows(model, model.chain, first, taken(known, owners), counts[first.owners], rng)
    each_one = np.arange(len(owners)).repeat(counts[parents[owners]])
    owners = owners[each_one]
    drawing = replace(drawing, given={at: each[owners] for at, each in given.items()}, known=taken(known, owners))
    if model.shared:
        shared = {at: first.codes[at, each_one] for at in map(model.position, model.shared)}
        drawing = replace(drawing, given={**drawing.given, **shared}, patterns=first.frame[each_one])
    rows = drawing.rows(len(owners), rng)
    return rows._replace(owners=parents[owners[rows.owners]])


def _fields(model: TableModel, made: Made) -> pl.DataFrame:
    return made[model].frame.rename(lambda name: field_name(model.table.name, name))


def _known(model: TableModel, made: Made) -> pl.DataFrame:
    """For each parent row, the fields of it, of the rows above it and of its other children that a table needs."""
    wanted = {*model.constraints.columns, *(each.anchor for each in model.offsets.values())}
    wanted |= {field_name(table, name) for table, name, _ in model.summaries}
    assert model.parent
    rows = np.arange(len(made[model.parent].owners))
    known, above = [], model.parent
    for sibling in (each for each in made if each.parent is model.parent):
        if aggregates := [each for each in sibling.summarised if each.meta.output_name() in wanted]:
            grouped = _fields(sibling, made).group_by(pl.Series(_PARENT_ROW, made[sibling].owners)).agg(aggregates)
            aligned = pl.DataFrame({_PARENT_ROW: rows}).join(grouped, on=_PARENT_ROW, how="left", maintain_order="left")
            known += aligned.drop(_PARENT_ROW).get_columns()
    while True:
        known += [each.gather(rows) for each in _fields(above, made) if each.name in wanted]
        if above.parent is None:
            return pl.DataFrame(known)
        rows, above = made[above].owners[rows], above.parent


def row_numbers(model: TableModel, name: str | None, made: Made) -> np.ndarray:
    """For each row, the number of its person, or of the row that this key stands for."""
    owners = made[model].owners
    if model.parent and model.via and name == model.via.column:
        return row_numbers(model.parent, model.via.key, made).take(owners)
    if name not in (None, model.table.unit):
        return np.arange(len(owners))
    return row_numbers(model.parent, None, made).take(owners) if model.parent else owners


def _numbered_table(model: TableModel, name: str) -> str | None:
    """The table whose rows a key numbers, or None if it numbers people."""
    if model.parent and model.via and name == model.via.column:
        return _numbered_table(model.parent, model.via.key)
    return None if name == model.table.unit else model.table.name


def _finished(model: TableModel, made: Made) -> pl.DataFrame:
    """In the declared order, and with whole-numbered categories as integers."""
    table, frame = model.table, made[model].frame
    values = {name: pl.Series(row_numbers(model, name, made) + FIRST_ID) for name in model.ids}
    values |= {name: frame[name] for name in model.columns}
    values |= {name: frame[name].cast(pl.String).cast(pl.Int64) for name in model.columns if _is_whole(model, name)}
    return pl.DataFrame(values).select(*(name for name in values if name not in table.columns), *table.columns)


def _with_keys(model: TableModel, frame: pl.DataFrame, written: Mapping[str, int]) -> pl.DataFrame:
    """Keys go on from the rows of earlier batches, and are text if they were declared so."""
    for name in model.ids:
        numbered, facts = _numbered_table(model, name), model.table.columns.get(name)
        ids = frame[name] + (written[numbered] if numbered else 0)
        frame = frame.with_columns(ids.cast(pl.String) if facts and facts.kind in (Kind.TEXT, Kind.CATEGORY) else ids)
    return frame


def _is_whole(model: TableModel, name: str) -> bool:
    """Whether this is a category of whole numbers in which no row can be `<OOD>`."""
    column, constraints = model.columns[name], model.constraints
    declared = column.cells.facts.values
    if not declared or column.counts[-2] or not all(type(value) is int and abs(value) < 2**63 for value in declared):
        return False
    return name not in constraints.columns or OOD not in constraints.witnesses[name]
