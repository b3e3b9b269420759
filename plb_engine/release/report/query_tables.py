"""A query's table as a section: single figures, bars for categories, or lines along an ordered key."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import polars as pl

from plb_engine.release.report.charts import SUPPRESSED, Points, cells, dots, panels
from plb_engine.release.report.content import Section, ShownValue
from plb_engine.release.report.numbers import Axis, label
from plb_engine.release.report.shown_tables import MOST_OPEN_ROWS, Cell, ShownTable

_MOST_FIGURES = 48
_MOST_CHARTS = 4
_MOST_BARS = 10
_MOST_SERIES = 6
_MOST_POINTS = 400
_MOST_BLANK_ROWS = 200
_FEWEST_NUMBERS_FOR_A_LINE = 8
_FEWEST_DATES_FOR_A_LINE = 3
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d+)?)?$"
_DAY = 86_400
_TOO_NOISY = Cell("too noisy", is_blank=True)
_ALL, _NULL = Cell("All", is_blank=True), Cell(label(None), is_blank=True)
_BLANK, _NOISY, _ROW, _CLEAR, _X, _SERIES = "blank", "noisy", "row", "clear", "x", "series"


class QueryTable:
    """Columns go by their position here, because Polars would take some names for patterns."""

    def __init__(
        self,
        table: pl.DataFrame,
        keys: Collection[str],
        is_suppressed: pl.Series,
        row_count: int,
        is_too_noisy: pl.Series | None = None,
        margins: Mapping[str, Sequence[int]] = {},
    ) -> None:
        """`is_too_noisy` marks the rows in which the policy blanked a value. `margins` has each key's totals."""
        names = table.columns
        self.names = {str(at): label(name) for at, name in enumerate(names)}
        self.frame = pl.DataFrame([*map(pl.Series.alias, table, self.names), is_suppressed.alias(_BLANK)])
        self.frame = self.frame.with_columns(pl.lit(False if is_too_noisy is None else is_too_noisy).alias(_NOISY))
        self.row_count = row_count
        self.keys = [str(at) for at, name in enumerate(names) if name in keys]
        self.margins = {str(at): set(margins.get(name, ())) for at, name in enumerate(names)}
        self.measures = {
            str(at): [str(at + offset) for offset in range(3)]
            for at, name in enumerate(names)
            if names[at + 1 : at + 3] == [f"{name}_low", f"{name}_high"]
            and all(dtype.is_numeric() or dtype == pl.Null for dtype in table.dtypes[at : at + 3])
        }
        ends = {end for _, *both in self.measures.values() for end in both}
        self.values = [at for at in self.names if at not in self.keys and at not in ends]
        self.shown: dict[str, list[Cell]] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.height, len(self.keys + self.values)

    def section(self, about: Section, most_rows: int, whole: str, *, has_charts: bool) -> Section:
        """Fill in `about`. `whole` says where to find rows that do not fit. Charts draw only rows that do."""
        if self.frame.is_empty():
            return replace(about, lead="The query has no rows.")
        self.frame = self.frame.head(most_rows)
        self.shown = {at: self._cells(self.frame, at) for at in self.keys + self.values}
        if not self.keys and self.row_count == 1 and len(self.values) <= _MOST_FIGURES:
            return replace(about, figures=[(self.names[at], self.shown[at][0]) for at in self.values])
        section = replace(about, table=self._table(whole))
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
            printed = zip(cells(self._estimates(rows, at), is_noisy=True), rows[_NOISY] & ~rows[_BLANK], strict=True)
            return [_TOO_NOISY if is_marked and cell.is_blank else cell for cell, is_marked in printed]
        # A suppressed row keeps all of its keys, or none.
        others = [key for key in self.keys if at in self.keys and key != at]
        found = [
            SUPPRESSED if blank and set(own) == {None} else Cell(label(own[0]), is_blank=own[0] is None)
            for blank, *own in rows[[_BLANK, at, *others]].rows()
        ]
        return [_ALL if row in self.margins[at] else cell for row, cell in enumerate(found)]

    def _table(self, whole: str) -> ShownTable:
        rows = self.frame
        omitted = self.row_count - rows.height
        remarks = [f"This page holds the first {rows.height:,} of {self.row_count:,} rows. {whole}"] * bool(omitted)
        if any(_NULL in self.shown[key] for key in self.keys):
            or_total = " or, in a table with margins, a total" * (not any(self.margins.values()))
            remarks.append(f"A NULL key is the group with no value{or_total}.")
        body = list(zip(*self.shown.values(), strict=True))
        if rows[_BLANK].sum() > _MOST_BLANK_ROWS:  # They would bury the others.
            body = list(compress(body, ~rows[_BLANK])) or body[:1]
            remarks.append("Suppressed rows are not listed.")
        return ShownTable(
            [self.names[at] for at in self.shown], body, len(self.keys), " ".join(remarks), self.row_count - len(body)
        )

    def _ranked(self, measure: str) -> pl.DataFrame:
        """The rows, each with its position, and whether its figure stands clear of the noise."""
        is_clear = [not (cell.is_blank or cell.is_swamped) for cell in self.shown[measure]]
        return self.frame.with_row_index(_ROW).with_columns(pl.Series(_CLEAR, is_clear))

    def _chart_note(self, *remarks: str) -> str:
        height, measures = self.frame.height, len(self.measures)
        cuts = [f"Drawn from the first {height:,} rows."] * (height < self.row_count)
        cuts += [f"The first {_MOST_CHARTS} of {measures} measures are drawn."] * (measures > _MOST_CHARTS)
        return " ".join([*cuts, *remarks])

    def _with_bars(self, section: Section) -> Section:
        measures, remarks = list(self.measures)[:_MOST_CHARTS], []
        rows = self._ranked(measures[0])
        if rows.height > MOST_OPEN_ROWS:
            # The largest of many swamped figures are only those with the most noise.
            first = next((at for at in measures if self._ranked(at)[_CLEAR].any()), None)
            if first is None:
                return section
            rows = self._ranked(first).filter(_CLEAR)
            inner = rows.filter(~pl.col(_ROW).is_in(sorted(set().union(*self.margins.values()))))
            rows = (inner if inner.height else rows).sort(first, descending=True, maintain_order=True).head(_MOST_BARS)
            drawn = f"the {rows.height} rows" if rows.height > 1 else "the row"
            among = ", of those that noise does not swamp" * any(cell.is_swamped for cell in self.shown[first])
            among += ", apart from totals" * (bool(inner.height) and any(self.margins.values()))
            remarks.append(f"Drawn: {drawn} with the largest {self.names[first]}{among}.")
        chosen = {at: [column[row] for row in rows[_ROW]] for at, column in self.shown.items()}
        labels = [
            label(" · ".join(cell.text for cell in row))
            for row in zip(*map(chosen.__getitem__, self.keys), strict=True)
        ]
        labels = labels or [f"row {position + 1}" for position in rows[_ROW]]
        by = f" by {' · '.join(self.names[key] for key in self.keys)}" * bool(self.keys)
        charts = [
            dots(label(self.names[at] + by), labels, self._estimates(rows, at), shown=chosen[at]) for at in measures
        ]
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
        is_total = (pl.col(_ROW).is_in(sorted(self.margins[key])).alias(f"all {key}") for key in others)
        identity = pl.struct(*others, *is_total) if others else pl.lit(0)
        rows = self._ranked(measures[0]).with_columns(pl.lit(self._positions(along)).alias(_X), identity.alias(_SERIES))
        rows = rows.drop_nulls(_X)
        size = pl.col(measures[0]).cast(pl.Float64).abs()
        has_figures = pl.any_horizontal(pl.col(measures).is_not_null()).any()
        sizes = rows.group_by(_SERIES, maintain_order=True).agg(size.filter(_CLEAR).sum(), has_figures.alias(_CLEAR))
        largest = sizes.filter(_CLEAR).sort(measures[0], descending=True, maintain_order=True)
        largest = largest.select(_SERIES).head(_MOST_SERIES)
        if largest.is_empty():
            return section
        chosen = largest.join(rows, _SERIES, maintain_order="left")
        groups = [group.sort(_X) for group in chosen.partition_by(_SERIES)]
        stride = math.ceil(max(map(len, groups)) / _MOST_POINTS)
        remarks = [f"Drawn: the {len(groups)} largest of {len(sizes):,} series."] * (len(sizes) > len(groups))
        remarks += [f"One point in {stride:,} is drawn."] * (stride > 1)
        remarks += [f"Rows with no {self.names[along]} are not drawn."] * (rows.height < self.frame.height)
        series = {self._series_name(g, others): g.gather_every(stride) for g in groups}
        places = rows[_X].unique().sort()
        axis = _time_axis(places) if self.frame[along].dtype == pl.String else _number_axis(places)
        charts = [
            panels(
                f"{self.names[at]} by {self.names[along]}",
                {name: self._points(group, at) for name, group in series.items()},
                self.names[along],
                axis,
            )
            for at in measures
        ]
        return replace(section, charts=charts, chart_note=self._chart_note(*remarks))

    def _series_name(self, rows: pl.DataFrame, keys: Sequence[str]) -> str:
        return " · ".join(f"{self.names[key]}: {self.shown[key][rows[_ROW][0]].text}" for key in keys)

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
