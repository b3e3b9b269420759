"""A query's table as a section: single figures, bars for categories, or lines along an ordered key."""

import math
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from plb_engine.release.report.charts import SUPPRESSED, Points, cells, dots, lines
from plb_engine.release.report.content import Cell, Section, ShownTable, ShownValue
from plb_engine.release.report.numbers import Axis, label

_MOST_COLUMNS = 6
_MOST_FIGURES = 48
_MOST_CHARTS = 4
_MOST_BARS = 20
_MOST_SERIES = 5
_MOST_POINTS = 400
_FEWEST_NUMBERS_FOR_A_LINE = 8
_FEWEST_DATES_FOR_A_LINE = 3
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?)?$"
_DAY = 86_400
_BLANK, _X, _SERIES = "blank", "x", "series"


class QueryTable:
    """Columns go by their position here, because Polars would take some names for patterns."""

    def __init__(self, table: pl.DataFrame, keys: Collection[str], is_suppressed: pl.Series, row_count: int) -> None:
        names = table.columns
        self.names = {str(at): label(name) for at, name in enumerate(names)}
        self.frame = pl.DataFrame([*map(pl.Series.alias, table, self.names), is_suppressed.alias(_BLANK)])
        self.row_count = row_count
        self.keys = [str(at) for at, name in enumerate(names) if name in keys]
        self.measures = {
            str(at): [str(at + offset) for offset in range(3)]
            for at, name in enumerate(names)
            if names[at + 1 : at + 3] == [f"{name}_low", f"{name}_high"]
            and all(dtype.is_numeric() or dtype == pl.Null for dtype in table.dtypes[at : at + 3])
        }
        ends = {end for _, *both in self.measures.values() for end in both}
        self.values = [at for at in self.names if at not in self.keys and at not in ends]

    def section(self, title: str, most_rows: int, *, has_charts: bool) -> Section:
        if self.frame.is_empty():
            return Section(title, "The query has no rows.")
        if not self.keys and self.row_count == 1 and len(self.values) <= _MOST_FIGURES:
            return Section(title, figures=[(self.names[at], self._cells(self.frame, at)[0]) for at in self.values])
        section = Section(title, table=self._table(most_rows))
        if not has_charts or not self.measures or self.frame[_BLANK].all():
            return section
        along = next((key for key in reversed(self.keys) if self._positions(key) is not None), None)
        return self._with_bars(section) if along is None else self._with_lines(section, along)

    def _estimates(self, rows: pl.DataFrame, measure: str) -> list[ShownValue | None]:
        return [
            None if blank else ShownValue(value, -math.inf if low is None else low, math.inf if high is None else high)
            for blank, value, low, high in rows[[_BLANK, *self.measures[measure]]].rows()
        ]

    def _cells(self, rows: pl.DataFrame, at: str) -> list[Cell]:
        if at in self.measures:
            return cells(self._estimates(rows, at))
        # A suppressed row keeps all of its keys, or none.
        others = [key for key in self.keys if at in self.keys and key != at]
        return [
            SUPPRESSED if blank and set(own) == {None} else Cell(label(own[0]), is_blank=own[0] is None)
            for blank, *own in rows[[_BLANK, at, *others]].rows()
        ]

    def _table(self, most_rows: int) -> ShownTable:
        rows, keys, values = self.frame.head(most_rows), self.keys[:_MOST_COLUMNS], self.values[:_MOST_COLUMNS]
        columns, width = keys + values, len(self.keys + self.values)
        remarks = [f"The first {rows.height:,} of {self.row_count:,} rows."] * (rows.height < self.row_count)
        remarks += [f"Only {len(columns)} of {width:,} columns are shown."] * (len(columns) < width)
        has_null_key = any(rows[key].filter(~rows[_BLANK]).has_nulls() for key in keys)
        remarks += ["A NULL key is the group with no value or, in a table with margins, a total."] * has_null_key
        body = list(zip(*(self._cells(rows, at) for at in columns), strict=True))
        return ShownTable([self.names[at] for at in columns], body, len(keys), " ".join(remarks))

    def _chart_note(self, *remarks: str) -> str:
        height, measures = self.frame.height, len(self.measures)
        cuts = [f"Drawn from the first {height:,} rows."] * (height < self.row_count)
        cuts += [f"The first {_MOST_CHARTS} of {measures} measures are drawn."] * (measures > _MOST_CHARTS)
        return " ".join([*cuts, *remarks])

    def _with_bars(self, section: Section) -> Section:
        rows, measures, remarks = self.frame, list(self.measures)[:_MOST_CHARTS], []
        if rows.height > _MOST_BARS:
            rows = rows.top_k(_MOST_BARS, by=measures[0]).sort(measures[0], descending=True, nulls_last=True)
            remarks.append(f"The {_MOST_BARS} rows with the largest {self.names[measures[0]]}.")
        keys = zip(*(self._cells(rows, key) for key in self.keys), strict=True)
        labels = [label(" · ".join(cell.text for cell in row)) for row in keys]
        labels = labels or [f"row {position + 1}" for position in range(rows.height)]
        by = f" by {', '.join(self.names[key] for key in self.keys)}" * bool(self.keys)
        charts = [dots(label(self.names[at] + by), labels, self._estimates(rows, at)) for at in measures]
        return replace(section, charts=charts, chart_note=self._chart_note(*remarks))

    def _positions(self, key: str) -> pl.Series | None:
        """Where each row lies along this key, if it is ordered. A few whole numbers are more often codes."""
        column = self.frame[key]
        distinct = column.drop_nulls().n_unique()
        if column.dtype.is_numeric() and distinct >= _FEWEST_NUMBERS_FOR_A_LINE:
            positions = column.cast(pl.Float64)
        elif (
            column.dtype == pl.String and distinct >= _FEWEST_DATES_FOR_A_LINE and column.str.contains(_ISO_TIME).all()
        ):
            text = (column.str.replace("T", " ") + " 00:00:00").str.head(19)
            positions = text.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False).dt.epoch("s").cast(pl.Float64)
        else:
            return None
        is_sound = positions.null_count() == column.null_count() and positions.drop_nulls().n_unique() == distinct
        # Rows that repeat their keys, as when the query does not show all of them, make no line.
        is_a_function = not self.frame.filter(column.is_not_null())[self.keys].is_duplicated().any()
        return positions if is_sound and is_a_function else None

    def _with_lines(self, section: Section, along: str) -> Section:
        measures, others = list(self.measures)[:_MOST_CHARTS], [key for key in self.keys if key != along]
        rows = self.frame.with_columns(
            pl.lit(self._positions(along)).alias(_X), (pl.struct(others) if others else pl.lit(0)).alias(_SERIES)
        ).drop_nulls(_X)
        sizes = rows.group_by(_SERIES, maintain_order=True).agg(pl.col(measures[0]).cast(pl.Float64).abs().sum())
        largest = sizes.sort(measures[0], descending=True, maintain_order=True).head(_MOST_SERIES)
        groups = rows.join(largest, _SERIES, how="semi").sort(_X).partition_by(_SERIES)
        stride = math.ceil(max(map(len, groups)) / _MOST_POINTS)
        remarks = [f"The {_MOST_SERIES} largest of {len(sizes):,} series."] * (len(sizes) > _MOST_SERIES)
        remarks += [f"One point in {stride:,} is drawn."] * (stride > 1)
        remarks += [f"Rows with no {self.names[along]} are not drawn."] * (rows.height < self.frame.height)
        series = {" · ".join(label(g[key][0]) for key in others): g.gather_every(stride) for g in groups}
        places = rows[_X].unique().sort()
        axis = _time_axis(places) if self.frame[along].dtype == pl.String else _number_axis(places)
        charts = [
            lines(self.names[at], {name: self._points(g, at) for name, g in series.items()}, self.names[along], axis)
            for at in measures
        ]
        return replace(section, charts=charts, chart_note=self._chart_note(*remarks))

    def _points(self, rows: pl.DataFrame, measure: str) -> Points:
        return list(zip(rows[_X], self._estimates(rows, measure), strict=True))


def _number_axis(places: pl.Series) -> Axis:
    """Ticks have no thousands marks, because the key may be a year."""
    first, last = places[0], places[-1]
    ticks = [(at, f"{at:z.10g}") for at, _ in Axis.covering([first, last]).ticks if first <= at <= last]
    return Axis(first, last, ticks)


def _time_axis(seconds: pl.Series) -> Axis:
    """Ticks are the first, middle and last keys."""
    first, middle, last = seconds[0], seconds[len(seconds) // 2], seconds[-1]
    chosen = [first, middle, last] if 1 / 3 < (middle - first) / (last - first) < 2 / 3 else [first, last]
    form = "%Y-%m-%d" if last - first >= 2 * _DAY else "%d %b %H:%M"
    texts = pl.from_epoch(pl.Series(chosen).cast(pl.Int64)).dt.strftime(form)
    return Axis(first, last, list(zip(chosen, texts, strict=True)))
