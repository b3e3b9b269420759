"""One query's table from its tabulation: formulas, intervals, HAVING, ORDER BY and LIMIT, all on noisy values."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats
from plb_engine.queries.estimates import Estimate, SamplingError, combine, printing_step, with_sampling
from plb_engine.queries.measurement import aggregate_id, noise_radius
from plb_engine.queries.tabulation import Tabulation
from plb_sql.calls import COUNTS, SELECTIONS, TEMPORAL
from plb_sql.facts import Kind
from plb_sql.query import (
    FIRST_DAY,
    LAST_DAY,
    Aggregate,
    Function,
    Output,
    Query,
    aggregate_column,
    from_number,
    grouping_column,
    key_column,
    sort_arguments,
)

CELL = "__cell"


def result_table(query: Query, tabulation: Tabulation) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table, and the cell behind each of its rows, with its keys and flags."""
    frame, estimates = noisy_cells(query, tabulation)
    if query.having is not None:
        frame = frame.filter(query.having)
    if query.order:
        exprs, descending, nulls_last = sort_arguments(query.order)
        by = [_column(frame, expr).alias(f"__order_{i}") for i, expr in enumerate(exprs)]
        frame = frame.with_columns(by).sort(
            [column.name for column in by], descending=descending, nulls_last=nulls_last, maintain_order=True
        )
    if query.distinct:
        printed = pl.DataFrame([_column(frame, each.expr).alias(str(i)) for i, each in enumerate(query.outputs)])
        frame = frame.filter(printed.select(pl.struct(pl.all()).is_first_distinct()).to_series())
    frame = frame.slice(
        min(query.offset, frame.height), None if query.limit is None else min(query.limit, frame.height)
    )
    cells = frame[CELL].to_numpy()
    errors = sampling_errors_of(query, tabulation)
    shown = {
        name: (_for_population(each, errors[name]) if name in errors else each) for name, each in estimates.items()
    }
    sampled = {name: error.around(estimates[name].value) for name, error in errors.items()}
    in_cells = [{name: each.at(cells) for name, each in own.items()} for own in (shown, estimates, sampled)]
    columns = [column for output in query.outputs for column in _columns(output, frame, *in_cells)]
    return pl.DataFrame(columns), frame


def margin_rows(query: Query, table: pl.DataFrame, rows: pl.DataFrame) -> dict[str, list[int]]:
    """For each column of a key, the rows where NULL means all of its values, and not the group that has none."""
    flags = {key_column(at): rows[grouping_column(at)] == 1 for at in range(len(query.keys))}
    found = {
        output.name: (flags[names[0]] & table[output.name].is_null()).arg_true().to_list()
        for output in query.outputs
        if len(names := list(set(output.expr.meta.root_names()))) == 1 and names[0] in flags
    }
    return {name: own for name, own in found.items() if own}


def sampling_errors_of(query: Query, tabulation: Tabulation) -> dict[str, SamplingError]:
    """By the aggregates' columns. There are none unless intervals are for the population."""
    names = {aggregate_column(position): aggregate_id(each) for position, each in enumerate(query.aggregates)}
    return {column: tabulation.sampling[name] for column, name in names.items() if name in tabulation.sampling}


def _for_population(estimate: Estimate, error: SamplingError) -> Estimate:
    wide = with_sampling(estimate, noise_radius(estimate), error.around(estimate.value))
    ends = without_noise_digits(replace(wide, step=min(printing_step(estimate), 1)))
    low = np.minimum(np.maximum(ends.low, error.limits[0]), estimate.low)
    return Estimate(estimate.value, low, np.maximum(np.minimum(ends.high, error.limits[1]), estimate.high))


def noisy_cells(query: Query, tabulation: Tabulation) -> tuple[pl.DataFrame, dict[str, Estimate]]:
    """The cells that are shown, with the columns that outputs are made of; and each aggregate in all stacked cells."""
    estimates = {
        aggregate_column(position): _as_printed(each, tabulation.estimates[aggregate_id(each)])
        for position, each in enumerate(query.aggregates)
    }
    frame = _shown_cells(query, tabulation)
    return frame.with_columns(floats(name, each.value[frame[CELL]]) for name, each in estimates.items()), estimates


def _shown_cells(query: Query, tabulation: Tabulation) -> pl.DataFrame:
    """Keys and grouping flags under the query's own numbering, in key order with margins after their cells."""
    layout = tabulation.layout
    identities = [key.identity for key in layout.keys]
    positions = [identities.index(key.identity) for key in query.keys]
    frames = []
    for own_set in query.grouping_sets:
        level = layout.sets.index(tuple(sorted({positions[i] for i in own_set})))
        shown = np.flatnonzero(tabulation.shown[layout.span(level)])
        columns = [pl.Series(CELL, shown + layout.offsets[level])]
        for i, position in enumerate(positions):
            codes = (
                pl.Series(layout.codes(level, position)[shown])
                if i in own_set
                else pl.Series(dtype=pl.Int64).clear(len(shown))
            )
            columns += [codes.alias(f"__code_{i}"), layout.key_values(position).gather(codes).alias(key_column(i))]
        flags = {grouping_column(i): pl.lit(i not in own_set, pl.Int64) for i in range(len(positions))}
        frames.append(pl.DataFrame(columns).with_columns(**flags))
    frame = pl.concat(frames)
    if positions and (len(frames) > 1 or positions != sorted(positions)):
        frame = frame.sort([f"__code_{i}" for i in range(len(positions))], nulls_last=True, maintain_order=True)
    return frame


def _as_printed(aggregate: Aggregate, estimate: Estimate) -> Estimate:
    """Formulas and HAVING see the digits that the reader sees."""
    is_whole = aggregate.function in COUNTS or (
        aggregate.function in (Function.SUM, Function.WEIGHTED_QUANTILE, *SELECTIONS)
        and aggregate.arguments[0].kind in (Kind.INT, Kind.BOOL, Kind.DATE)
    )
    return estimate.through(np.round) if is_whole else without_noise_digits(estimate)


def without_noise_digits(estimate: Estimate) -> Estimate:
    digits = -round(math.log10(printing_step(estimate)))
    return estimate.through(lambda values: np.round(values, digits) + 0.0)


def _columns(output: Output, frame: pl.DataFrame, *estimates: Mapping[str, Estimate]) -> list[pl.Series]:
    """`estimates` are the aggregates with their whole intervals, with this table's, and with sampling's alone."""
    value = _column(frame, output.expr)
    if not output.aggregates or not value.dtype.is_numeric():
        return [(value.cast(pl.String) if isinstance(value.dtype, pl.Enum) else value).alias(output.name)]
    used = [{name: own[name] for name in output.expr.meta.root_names() if name in own} for own in estimates]
    estimate = next(iter(used[0].values())) if output.expr.meta.is_column() else _through_formula(output, frame, *used)
    return interval_columns(output.name, estimate, output.kind)


def _through_formula(
    output: Output,
    frame: pl.DataFrame,
    whole: Mapping[str, Estimate],
    noisy: Mapping[str, Estimate],
    sampled: Mapping[str, Estimate],
) -> Estimate:
    """Move the aggregates by each source of error in turn, as they move together."""

    def evaluate(values: dict[str, Floats]) -> Floats:
        moved = frame.with_columns(floats(name, each) for name, each in values.items())
        return _column(moved, output.expr).cast(pl.Float64).to_numpy()

    @np.errstate(invalid="ignore")
    def moved_by(used: Mapping[str, Estimate]) -> Estimate:
        sources = dict.fromkeys(source for estimate in used.values() for source in estimate.loadings)
        moves = {s: [evaluate({n: e.moved(s, sign) for n, e in used.items()}) for sign in (-1, 1)] for s in sources}
        down, up = combine(value, moves.values())
        return Estimate(value, value - down, value + up, {s: rise - fall for s, (fall, rise) in moves.items()})

    value = evaluate({})
    found = moved_by(noisy)
    if sampled:
        found = with_sampling(found, noise_radius(found), moved_by(sampled))
    low, high = found.low, found.high
    # Where the ends of one aggregate's interval leave the formula undefined, as a zero divisor does, nothing is known.
    for name, estimate in whole.items():
        for end in (estimate.low, estimate.high, np.clip(0, estimate.low, estimate.high)):
            is_undefined = ~np.isfinite(evaluate({name: end})) & np.isfinite(end)
            low, high = np.where(is_undefined, -np.inf, low), np.where(is_undefined, np.inf, high)
    with np.errstate(invalid="ignore"):
        return without_noise_digits(Estimate(value, low, high))


def _column(frame: pl.DataFrame, expr: pl.Expr) -> pl.Series:
    return frame.with_columns(__value=expr)["__value"]


def floats(name: str, values: Floats) -> pl.Series:
    return pl.Series(name, np.where(np.isfinite(values), values, np.nan), nan_to_null=True)


def interval_columns(name: str, estimate: Estimate, kind: Kind) -> list[pl.Series]:
    """Whole numbers that outgrow Int64 stay floats, and a date beyond the calendar is NULL."""
    ends = {"": estimate.value, "_low": estimate.low, "_high": estimate.high}
    table = pl.DataFrame([floats(name + suffix, values) for suffix, values in ends.items()])
    if kind is Kind.BOOL:
        return table.select(pl.all() > 0.5).get_columns()
    if kind in TEMPORAL:
        moments = {end: from_number(pl.col(end), kind) for end in table.columns}
        days = 1 if kind is Kind.DATE else 86_400
        fits = {end: pl.col(end).is_between(FIRST_DAY * days - 0.5, (LAST_DAY + 1) * days - 0.5) for end in moments}
        return table.select(pl.when(fits[end]).then(moment).alias(end) for end, moment in moments.items()).get_columns()
    if kind is Kind.INT:
        table = table.select(pl.all().round())
        table = table if any((end.abs() >= 2.0**63).any() for end in table) else table.cast(pl.Int64)
    return table.get_columns()
