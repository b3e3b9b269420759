"""A result as a chart, with its intervals as error bars."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from plb_engine.documents import suggestion
from plb_engine.errors import InputError

_MOST_ROWS = 5_000
_ENDS = ("", "_low", "_high")


def plot(table: pl.DataFrame, keys: Sequence[str], value: str | None, by: str | None) -> alt.TopLevelMixin:
    values = [name for name in table.columns if name not in keys and {name + end for end in _ENDS} <= {*table.columns}]
    for name, options in ((value, values), (by, keys)):
        if name is not None and name not in options:
            raise InputError(f"`{name}` cannot be plotted there.", fix=suggestion(name, options))
    if not values or table.height > _MOST_ROWS:
        reason = f"A plot needs a noisy column, and at most {_MOST_ROWS:,} rows."
        raise InputError(reason, fix="Select an aggregate, in fewer groups.")
    ordered = [key for key in keys if table[key].dtype.is_temporal() or table[key].dtype.is_numeric()]
    by = by or next(iter([*ordered, *keys]), None)
    charts = [_chart(table, name, by, [key for key in keys if key != by]) for name in ([value] if value else values)]
    return charts[0] if len(charts) == 1 else alt.vconcat(*charts)


def _chart(table: pl.DataFrame, name: str, by: str | None, others: Sequence[str]) -> alt.LayerChart:
    """Columns are given plain names, since Vega takes dots and brackets in a name for a path."""

    def labels(key: str) -> pl.Series:
        return table[key].cast(pl.String).fill_null("NULL")

    along = table[by] if by else pl.int_range(1, table.height + 1, eager=True).cast(pl.String)
    is_line = (along.dtype.is_temporal() or along.dtype.is_numeric()) and not along.has_nulls()
    columns = {f"value{end}": table[name + end] for end in _ENDS} | {"x": along if is_line or not by else labels(by)}
    if others:
        columns["series"] = pl.select(pl.concat_str(map(labels, others), separator=" · ")).to_series()
    # An interval with no end runs to the edge of the others, and is drawn dashed.
    low, high = pl.min_horizontal("value", "value_low").min(), pl.max_horizontal("value", "value_high").max()
    rows = pl.DataFrame(columns).with_columns(
        pl.col("value_low").fill_null(low),
        pl.col("value_high").fill_null(high),
        is_open=pl.any_horizontal(pl.col("value_low", "value_high").is_null()),
    )
    scale = alt.Scale(type="utc") if along.dtype.is_temporal() and is_line else alt.Scale(zero=False)
    x = alt.X("x", title=by, scale=scale) if is_line else alt.X("x:N", title=by, sort=None)
    base = alt.Chart(rows.drop_nulls("value")).encode(x=x, tooltip=list(columns))
    if others:
        base = base.encode(color=alt.Color("series:N", title=" · ".join(others)))
        base = base if is_line else base.encode(xOffset="series:N")
    dashes = alt.StrokeDash("is_open:N", scale=alt.Scale(domain=[False, True], range=[[1, 0], [3, 3]]), legend=None)
    title = f"{name}, with its 95% interval"
    bars = base.mark_rule().encode(y=alt.Y("value_low", title=title), y2="value_high", strokeDash=dashes)
    marks = base.mark_line(point=True) if is_line else base.mark_point(filled=True, size=60)
    return alt.LayerChart(layer=[bars, marks.encode(y=alt.Y("value", title=title))])
