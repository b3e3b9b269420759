"""Draw synthetic tables from a model, a batch at a time."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.sampling import sample
from plb_sql.facts import OOD, Kind

FIRST_ID = 900_000_000_001
"""Far from the ids that real tables tend to use, so that the two are not joined by mistake."""
_BATCH_ROWS = 1 << 17
_MOST_THREADS = 8
_ATTEMPTS, _TRIES_WITHIN_BINS, _TRIES_FOR_PERIOD = 48, 4, 8

Batch = dict[str, pl.DataFrame]


def generate(models: Sequence[TableModel], rows: int | None, seed: int = 0) -> Iterator[Batch]:
    """At least one frame for each table. `rows` is for the first table, and the others keep their proportion to it."""
    rngs = (np.random.default_rng([seed, batch]) for batch in itertools.count())
    written = [model for model in models if model.is_written]
    rows = written[0].rows if rows is None else rows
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
    size, threads = math.ceil(_BATCH_ROWS / _rows_a_person(models[0])), min(pl.thread_pool_size(), _MOST_THREADS)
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
        people = range(people.stop, people.stop + math.ceil((rows + 1) / _rows_a_person(models[0])))
        for batch in _batches(models, people, rngs):
            frame = batch[name].head(rows)
            rows -= frame.height
            yield {name: frame}


def _rows_a_person(parent: TableModel) -> float:
    """On average, in all counted tables together."""
    counts = parent.counts.values()
    return max(sum(each.mean for each in counts), 1)


def _families(models: Sequence[TableModel], people: range, rng: np.random.Generator) -> Batch:
    """A row of the first model for each person, and their children."""
    parent, *children = models
    ids = np.arange(people.start, people.stop) + FIRST_ID
    codes, frame = _valid_rows(parent, len(people), {}, rng)
    batch = {parent.table.name: _finished(parent, frame, ids)} if parent.is_written else {}
    for child in children:
        position = len(parent.columns) + list(parent.counts).index(child.table.name)
        counts = parent.counts[child.table.name].draw(codes[position], rng).fill_null(0).to_numpy()
        frame = _children(child, codes[:, counts > 0], counts[counts > 0], rng)
        batch[child.table.name] = _finished(child, frame, ids.repeat(counts))
    return batch


def _children(model: TableModel, parents: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    """So many rows for each parent. Steady columns are drawn once a person, and the other columns given them."""
    given, owner = dict(enumerate(parents, len(model.columns))), np.arange(len(counts)).repeat(counts)
    patterns = None
    if shared := {*model.steady, *(model.period.columns if model.period else ())}:
        codes, frame = _valid_rows(model, len(counts), given, rng)
        given |= {at: codes[at] for at, name in enumerate(model.columns) if name in shared}
        patterns = frame[owner]
    return _valid_rows(model, len(owner), {at: each[owner] for at, each in given.items()}, rng, patterns)[1]


def _valid_rows(
    model: TableModel,
    rows: int,
    given: Mapping[int, np.ndarray],
    rng: np.random.Generator,
    patterns: pl.DataFrame | None = None,
) -> tuple[np.ndarray, pl.DataFrame]:
    """Codes and values that break no constraint. `patterns` has a valid row for each, which is of the same person.

    A broken row gets new values within its bins, which keeps the fitted marginals; then new bins; and in the end
    values that are known to obey every rule: its pattern's, or ones that were found before the charge.
    """
    codes, constraints = sample(model.graph, rows, rng, given), model.constraints

    def drawn(at: np.ndarray | slice) -> pl.DataFrame:
        frame = _values(model, codes[:, at], rng)
        return frame if patterns is None else _like(patterns[at], frame, model, codes[:, at], rng)

    if not constraints.rules:
        return codes, drawn(slice(None))
    pending, frames, places = np.arange(rows), [], []
    for attempt in itertools.count(1):
        frame = constraints.mended(drawn(pending))
        if attempt == _ATTEMPTS:
            valid = constraints.witnesses[rng.integers(constraints.witnesses.height, size=len(pending))]
            frame = frame.with_columns(valid if patterns is None else patterns[pending])
        broken = constraints.broken(frame)
        frames.append(frame.filter(~broken))
        places.append(pending[~broken])
        if not len(pending := pending[broken]):
            break
        if attempt % _TRIES_WITHIN_BINS == 0:
            codes[:, pending] = sample(
                model.graph, len(pending), rng, {at: each[pending] for at, each in given.items()}
            )
    return codes, pl.concat(frames)[np.argsort(np.concatenate(places))]


def _like(
    patterns: pl.DataFrame, frame: pl.DataFrame, model: TableModel, codes: np.ndarray, rng: np.random.Generator
) -> pl.DataFrame:
    """With each pattern's steady columns and period. A row in another period is drawn again, or takes its date."""
    frame = frame.with_columns(patterns[name] for name in model.steady)
    if model.period is None:
        return frame
    dates = {name: at for at, name in enumerate(model.columns) if name in model.period.columns}
    wanted = patterns.select(model.period.expr).to_series()
    for tries_left in reversed(range(_TRIES_FOR_PERIOD)):
        other = {
            name: model.columns[name].draw(codes[at], rng) if tries_left else patterns[name]
            for name, at in dates.items()
        }
        is_stray = frame.select(model.period.expr).to_series().ne_missing(wanted)
        frame = frame.with_columns(other[name].zip_with(is_stray, frame[name]).alias(name) for name in dates)
    return frame


def _values(model: TableModel, codes: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    columns = zip(model.columns.items(), codes, strict=False)
    return pl.DataFrame({name: each.draw(bins, rng) for (name, each), bins in columns})


def _finished(model: TableModel, frame: pl.DataFrame, ids: np.ndarray) -> pl.DataFrame:
    """With fresh ids, in the declared order, and with whole-numbered categories as integers."""
    table = model.table
    values = {name: frame[name] for name in model.columns}
    values |= {name: frame[name].cast(pl.String).cast(pl.Int64) for name in values if _is_whole(model, name)}
    if table.unit is None:
        return pl.DataFrame(values)
    is_text = table.unit in table.columns and table.columns[table.unit].kind in (Kind.TEXT, Kind.CATEGORY)
    values = {table.unit: pl.Series(ids).cast(pl.String if is_text else pl.Int64), **values}
    return pl.DataFrame(values).select(list(table.columns if table.unit in table.columns else values))


def _is_whole(model: TableModel, name: str) -> bool:
    """Whether this is a category of whole numbers in which no row can be `<OOD>`."""
    column, constraints = model.columns[name], model.constraints
    declared = column.cells.facts.values
    if not declared or column.counts[-2] or not all(type(value) is int and abs(value) < 2**63 for value in declared):
        return False
    return name not in constraints.columns or OOD not in constraints.witnesses[name]
