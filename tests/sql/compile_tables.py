"""Small tables, and an exact evaluator of compiled queries to set beside DuckDB."""

import pickle
from datetime import date, timedelta

import duckdb
import numpy as np
import polars as pl

from plb_sql.facts import PERIOD, UNIT, Facts, Kind, Table
from plb_sql.query import Composite, Function, aggregate_column, from_number, grouping_column, key_column
from plb_sql.sandbox import sandbox

SITE = Facts(Kind.CATEGORY, values=("south", "north", "east"))
PLACE = Facts(Kind.CATEGORY, values=("north", "west", "south"))
DAY = Facts(Kind.DATE, (date(2026, 1, 1), date(2026, 3, 31)))
SHOP_COLUMNS = {
    "site": SITE,
    "product": Facts(Kind.TEXT),
    "age": Facts(Kind.INT, (18, 95)),
    "amount": Facts(Kind.FLOAT, (0.0, 200.0)),
    "day": DAY,
    "member": Facts(Kind.BOOL),
}
SLICES = {
    "band": "CASE WHEN age < 30 THEN 'young' WHEN age >= 30 THEN 'older' END",
    "big": "amount > 100",
    "big_member": "big AND member",
}
SITES = pl.DataFrame(
    {"place": ["north", "west", "south"], "region": ["cold", "wet", "warm"], "rate": [0.5, 1.0, 2.0]},
    schema_overrides={"place": PLACE.dtype},
)
TAGS = pl.DataFrame({"product": ["p0", "p0", "p1", None], "tag": ["a", "b", "a", "c"], "least": [18, 30, 50, 70]})
TABLES = {
    table.name: table
    for table in (
        Table("shop", SHOP_COLUMNS, SLICES, unit="user_id"),
        Table("visits", {"place": PLACE, "minutes": Facts(Kind.INT, (0, 60)), "day": DAY}, unit="user_id", max_rows=30),
        Table("people", {"id": Facts(Kind.INT), "height": Facts(Kind.FLOAT, (1.0, 2.5))}, unit="id", max_rows=1),
        Table("monthly", SHOP_COLUMNS, {"month": "EXTRACT(month FROM day)"}, "user_id", per="EXTRACT(month FROM day)"),
        Table("sales", SHOP_COLUMNS),
        Table("sites", {"place": PLACE, "region": Facts(Kind.TEXT), "rate": Facts(Kind.FLOAT)}, public_rows=SITES),
        Table(
            "tags", {"product": Facts(Kind.TEXT), "tag": Facts(Kind.TEXT), "least": Facts(Kind.INT)}, public_rows=TAGS
        ),
    )
}


def make_frames(seed=0):
    rng = np.random.default_rng(seed)

    def column(options, size, dtype=None):
        return pl.Series(
            [None if rng.random() < 0.1 else options[i] for i in rng.integers(len(options), size=size)], dtype=dtype
        )

    days = [date(2026, 1, 1) + timedelta(days) for days in range(0, 90, 11)]
    shop = pl.DataFrame(
        {
            UNIT: rng.integers(0, 40, 300),
            "site": column(SITE.values, 300, SITE.dtype),
            "product": column(["p0", "p1", "p2", "p3"], 300),
            "age": column(range(18, 96), 300),
            "amount": column((rng.random(100) * 200).tolist(), 300),
            "day": column(days, 300),
            "member": column([True, False], 300),
        }
    )
    visits = pl.DataFrame(
        {
            UNIT: rng.integers(20, 55, 120),
            "place": column(PLACE.values, 120, PLACE.dtype),
            "minutes": column(range(61), 120),
            "day": column(days, 120),
        }
    )
    return {
        "shop": shop,
        "visits": visits,
        "people": pl.DataFrame({UNIT: range(10, 50), "id": range(10, 50), "height": 1 + rng.random(40)}),
        "monthly": shop.drop_nulls("day").with_columns(pl.col("day").dt.month().alias(PERIOD)),
        "sales": shop.drop(UNIT),
    }


def connect(frames):
    connection = duckdb.connect(config={"threads": 1})
    for name, table in TABLES.items():
        frame = frames.get(name, table.public_rows).with_columns(pl.col(pl.Enum).cast(pl.String))
        if table.unit and table.unit not in table.columns:
            frame = frame.select(pl.col(UNIT).alias(table.unit), pl.all())
        connection.register("cells", frame.drop(UNIT, PERIOD, strict=False))
        slices = "".join(f", {sql} AS {slice_name}" for slice_name, sql in table.slices.items())
        connection.execute(f"CREATE TABLE {name} AS SELECT *{slices} FROM cells")
    return connection


def build_rows(query, frames):
    """Through pickle, and from only the columns that the query says it reads."""
    given = {
        name: frames[name].lazy().drop(TABLES[name].columns.keys() - columns, strict=False)
        for name, columns in query.rows.reads.items()
    }
    return pickle.loads(pickle.dumps(query.rows.build))(given).collect()


def exact_cells(query, frames):
    rows = build_rows(query, frames).with_columns(**{key_column(i): key.value for i, key in enumerate(query.keys)})
    for position, aggregate in enumerate(query.aggregates):
        keep = aggregate.filter.expr if aggregate.filter else pl.lit(True)
        rows = rows.with_columns(
            keep.alias(f"keep{position}"), **{f"x{position}_{i}": a.expr for i, a in enumerate(aggregate.arguments)}
        )
    return pl.concat([_cells(query, rows, members) for members in query.grouping_sets], how="diagonal")


def exact_answer(query, frames):
    if isinstance(query, Composite):
        parts = {name: part.noisy_table(exact_cells(part, frames)) for name, part in query.parts.items()}
        with sandbox({**query.lookups, **parts}) as box:
            return box.rows(query.sql).drop("__place", strict=False)
    cells = exact_cells(query, frames)
    if query.having is not None:
        cells = cells.filter(query.having)
    if query.order:
        cells = cells.sort(
            [o.expr for o in query.order],
            descending=[o.descending for o in query.order],
            nulls_last=[o.nulls_last for o in query.order],
        )
    shown = {
        o.name: from_number(o.expr, o.kind) if o.aggregates and o.kind in (Kind.DATE, Kind.TIMESTAMP) else o.expr
        for o in query.outputs
    }
    table = cells.with_columns(**shown).select(pl.nth(range(-len(shown), 0)))
    return (table.unique(maintain_order=True) if query.distinct else table).slice(query.offset, query.limit)


def _cells(query, rows, members):
    totals = {aggregate_column(i): _total(a, i).cast(pl.Float64) for i, a in enumerate(query.aggregates)}
    cells = rows.group_by(map(key_column, members)).agg(**totals) if members else rows.select(pl.len(), **totals)
    return cells.with_columns(
        **{grouping_column(i): pl.lit(int(i not in members), pl.Int64) for i in range(len(query.keys))}
    )


def _total(aggregate, position):
    keep = pl.col(f"keep{position}")
    columns = [pl.col(f"x{position}_{i}") for i in range(len(aggregate.arguments))]
    if aggregate.function is Function.COUNT:
        return keep.sum()
    if aggregate.function is Function.COUNT_UNITS:
        return pl.col(UNIT).filter(keep).n_unique()
    keep = pl.all_horizontal(keep, *(column.is_not_null() for column in columns))
    clamped = [c.clip(*a.bounds) if a.bounds else c for c, a in zip(columns, aggregate.arguments, strict=True)]
    y, x = clamped[0].filter(keep), clamped[-1].filter(keep)
    level = float(aggregate.quantile or 0)
    return {
        Function.COUNT_DISTINCT: y.n_unique(),
        Function.SUM: pl.when(keep.any()).then(y.sum()),
        Function.AVG: y.mean(),
        Function.VAR_POP: y.var(0),
        Function.VAR_SAMP: y.var(),
        Function.STDDEV_POP: y.std(0),
        Function.STDDEV_SAMP: y.std(),
        Function.COVAR_POP: pl.cov(y, x, ddof=0),
        Function.COVAR_SAMP: pl.cov(y, x),
        Function.CORR: pl.corr(y, x),
        Function.REGR_SLOPE: pl.cov(y, x) / x.var(),
        Function.REGR_INTERCEPT: y.mean() - pl.cov(y, x) / x.var() * x.mean(),
        Function.QUANTILE_CONT: y.quantile(level, "linear"),
        Function.QUANTILE_DISC: y.quantile(level, "equiprobable"),
        Function.MIN: y.min(),
        Function.MAX: y.max(),
    }[aggregate.function]
