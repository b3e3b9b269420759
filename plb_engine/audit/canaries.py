"""A made-up dataset, and its neighbours: the same rows with one more unit, chosen to be a worst case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from plb_engine.dataset.cleaning import column
from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.dataset.via import ancestry
from plb_engine.guidance.made_up_rows import linked, with_made_up_rows
from plb_engine.runs.plan import JobPlan
from plb_sql.facts import OOD, Facts, Kind, Value

ROWS = 20_000
_MANY_ROWS, _MOST_ROWS = 300, 4_000
_JOINED_ROWS = 100_000
"""A join multiplies a person's rows, so a canary in more tables has fewer in each."""
_CANARY_ID = 0
"""Made-up people are numbered from 1."""
_FAR = 10**15
_NUMBERS = (Kind.INT, Kind.FLOAT)

Hints = Mapping[str, Sequence[str]]
"""Values that the job looks for, by column name in lower case."""
Frames = Mapping[str, pl.DataFrame]
Change = Callable[[pl.Expr, Facts], pl.Expr]


def _unchanged(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return cell


def _lowest(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return cell.min() if facts.bounds is None else pl.lit(facts.bounds[0])


def _highest(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return cell.max() if facts.bounds is None else pl.lit(facts.bounds[1])


def _far(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return pl.lit(_FAR) if facts.kind in _NUMBERS else cell


def _unlisted(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return pl.lit(OOD) if facts.kind is Kind.CATEGORY else cell


def _missing(cell: pl.Expr, facts: Facts) -> pl.Expr:
    return pl.lit(None)


def _unheard_of(cell: pl.Expr, facts: Facts) -> pl.Expr:
    """A value for each row that nobody else has, where the column's values are open."""
    number = pl.int_range(pl.len())
    if facts.kind is Kind.TEXT:
        return "canary " + number.cast(pl.String)
    if facts.kind is Kind.FLOAT and facts.bounds is not None:
        return cell + (pl.lit(facts.bounds[1]) - cell) / 3
    is_open = facts.bounds is None and facts.kind in (*_NUMBERS, Kind.DATE, Kind.TIMESTAMP)
    return cell.to_physical().max() + 1 + number if is_open else cell


@dataclass(frozen=True)
class _Canary:
    name: str
    change: Change
    has_one_row: bool = False
    is_broad: bool = False
    """Whether its rows start as copies of many made-up rows, and not of one."""

    def rows_like(self, frame: pl.DataFrame, table: TableSpec, first: int, many: int) -> pl.DataFrame:
        past_limit = min(2 * (table.max_rows or 0), _MOST_ROWS)
        count = 1 if self.has_one_row or not table.has_people else max(many, past_limit)
        starts = pl.int_range(first, first + count) if self.is_broad else pl.repeat(first, count)
        rows = frame.select(pl.all().gather(starts))
        cells = {name: self.change(column(name), each.facts) for name, each in table.columns.items()}
        if table.unit:
            cells[table.unit] = pl.lit(_CANARY_ID)
        return rows.with_columns(cell.cast(frame.schema[name]).alias(name) for name, cell in cells.items())


_EXTREMES = (
    _Canary("highest values", _highest),
    _Canary("lowest values", _lowest),
    _Canary("far past the bounds", _far),
    _Canary("unlisted categories", _unlisted),
    _Canary("missing values", _missing),
    _Canary("one key of its own", _unheard_of, has_one_row=True),
)
_PEOPLE = (
    *_EXTREMES,
    _Canary("many keys of its own", _unheard_of, is_broad=True),
    _Canary("one cell", _unchanged),
    _Canary("many cells", _unchanged, is_broad=True),
    _Canary("one row", _unchanged, has_one_row=True),
)
# A filter on rows may stop any one of them.
_SINGLE_ROWS = (*_EXTREMES, *(_Canary(f"ordinary row {number}", _unchanged) for number in range(1, 5)))


def neighbours(plan: JobPlan, hints: Hints) -> tuple[DatasetSpec, dict[str, DatasetSpec]]:
    """The made-up dataset, and the same with each canary, by name. No private source is opened."""
    spec = with_made_up_rows(plan.spec, ROWS, people=_people(plan.spec), year=plan.period.year if plan.period else None)
    frames = {name: source for name in plan.opened if isinstance(source := spec.tables[name].source, pl.DataFrame)}
    frames = {name: _hinted(frame, spec.tables[name], hints) for name, frame in frames.items()}
    frames = linked(spec.tables, frames, 0)
    moment = _moment(spec, frames, plan.period)
    frames = {name: _at(moment, frame, spec.tables[name]) for name, frame in frames.items()}
    many, larger = min(_MANY_ROWS, round(_JOINED_ROWS ** (1 / len(frames)))), {}
    for position, canary in enumerate(_PEOPLE if spec.main.unit else _SINGLE_ROWS):
        own = {name: canary.rows_like(frame, spec.tables[name], position, many) for name, frame in frames.items()}
        own = linked(spec.tables, own, 10 * ROWS)
        added = _one_unit(spec, {name: _at(moment, rows, spec.tables[name]) for name, rows in own.items()}, position)
        larger[canary.name] = _holding(spec, frames | {name: frames[name].vstack(added[name]) for name in added})
    return _holding(spec, frames), larger


def _people(spec: DatasetSpec) -> int:
    return ROWS // min(spec.main.max_rows or 4, 4) if spec.main.unit else ROWS


def _hinted(frame: pl.DataFrame, table: TableSpec, hints: Hints) -> pl.DataFrame:
    """Every other row takes the values that the job looks for, so that its filters find rows."""
    row = pl.int_range(frame.height, eager=True)
    for name in table.columns.keys() - {table.unit}:
        wanted = pl.Series(hints.get(name.lower(), ()), dtype=pl.String)
        if frame.schema[name].is_temporal():
            wanted = wanted.str.head(len("yyyy-mm-dd")).str.to_date("%Y-%m-%d", strict=False)
        if frame.schema[name] != pl.Boolean and len(
            wanted := wanted.cast(frame.schema[name], strict=False).drop_nulls()
        ):
            frame = frame.with_columns(frame[name].zip_with(row % 2 == 1, wanted.gather(row // 2 % len(wanted))))
    return frame


def _holding(spec: DatasetSpec, frames: Frames) -> DatasetSpec:
    return replace(spec, tables={**spec.tables, **{n: replace(spec.tables[n], source=f) for n, f in frames.items()}})


def _one_unit(spec: DatasetSpec, rows: Frames, position: int) -> Frames:
    """A row is a unit in one table only, and a person in another period would be a second unit."""
    if spec.main.unit is None:
        name = list(rows)[position % len(rows)]
        return {name: rows[name]}
    periods = {name: rows[name].select(per.expr).item(0, 0) for name in rows if (per := _per(spec.tables[name]))}
    first = next(iter(periods.values()), None)
    return {name: each for name, each in rows.items() if periods.get(ancestry(spec.tables, name)[0].name) == first}


def _per(table: TableSpec) -> Value | None:
    return compile_setting(table.per, sql_table(table), table.place) if table.per else None


def _period_columns(table: TableSpec) -> list[str]:
    return sorted(per.columns) if (per := _per(table)) else []


def _moment(spec: DatasetSpec, frames: Frames, period: date | None) -> pl.Expr:
    """The one value of every column that a period is worked out from."""
    held = (frame[name][0] for table, frame in frames.items() for name in _period_columns(spec.tables[table]))
    return pl.lit(period or next(held, None))


def _at(moment: pl.Expr, rows: pl.DataFrame, table: TableSpec) -> pl.DataFrame:
    return rows.with_columns(moment.cast(rows.schema[n], strict=False).alias(n) for n in _period_columns(table))
