"""A tabulation as the ledger keeps it, from which any query of the same measurements can be answered.

It holds noisy estimates only, so all that is made from it is post-processing. Only the version that wrote it reads it.
"""

import io
import json
from collections.abc import Hashable
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct, msgpack

from plb_engine.execution.cells import Cells, GridCells, ListedCells, OpenKeys
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.layout import Layout, selection_values
from plb_engine.queries.least_squares import FittedNoise, LooseNoise
from plb_engine.queries.measurement import AggregateId, Clipping, Measured, Measurement, aggregate_id
from plb_engine.queries.tabulation import Tabulation
from plb_engine.queries.tabulation_plan import TabulationPlan
from plb_engine.tuning.value_range import FoundBounds
from plb_engine.version import VERSION
from plb_sql.query import Query

MAX_KEPT_VALUES = 500_000
"""Past this many cells times aggregates, keeping them would slow the query and swell the ledger."""


class _KeptEstimate(Struct):
    ends: list[np.ndarray]
    loadings: dict[int, np.ndarray]
    """By the number of the source of error. The first numbers are the measurements themselves."""
    unadjusted: "_KeptEstimate | None"
    step: float | None


class _KeptMeasurement(Struct):
    aggregates: list[str]
    clipping: Clipping
    notes: list[str]


class _KeptTabulation(Struct):
    keys: list[str]
    sets: list[tuple[int, ...]]
    chosen: bytes | None
    """The open keys that passed, as Parquet."""
    estimates: dict[str, _KeptEstimate]
    shown: np.ndarray
    zeros: np.ndarray
    measurements: list[_KeptMeasurement]
    found_bounds: dict[str, FoundBounds]
    people_needed: float | None
    fitted: dict[int, np.ndarray]
    """For the sources that a fit ties across cells, the scale of the independent noise that stands for each."""


class _Restored(Measured):
    def __init__(self, kept: _KeptMeasurement) -> None:
        self.aggregates, self.clipping, self.notes = kept.aggregates, kept.clipping, kept.notes

    def estimates(self) -> dict[AggregateId, Estimate]:
        return {}


def measured_by(query: Query) -> str:
    """Equal for queries that measure the same aggregates, of the same rows, in the same cells."""
    keys = sorted((key.identity, None if key.public is None else _fingerprint(key.public)) for key in query.keys)
    sets = sorted({tuple(sorted(query.keys[at].identity for at in each)) for each in query.grouping_sets})
    aggregates = sorted(repr(aggregate_id(each)) for each in query.aggregates)
    return json.dumps([VERSION, query.rows.identity, keys, sets, aggregates])


def keep(tabulation: Tabulation) -> bytes | None:
    layout = tabulation.layout
    if layout.size * max(len(tabulation.estimates), 1) > MAX_KEPT_VALUES:
        return None
    sources: dict[Hashable, int] = {each: at for at, each in enumerate(tabulation.measured.values())}

    def kept(estimate: Estimate) -> _KeptEstimate:
        loadings = {sources.setdefault(key, len(sources)): np.asarray(each) for key, each in estimate.loadings.items()}
        unadjusted = kept(estimate.unadjusted) if estimate.unadjusted else None
        return _KeptEstimate([estimate.value, estimate.low, estimate.high], loadings, unadjusted, estimate.step)

    chosen = io.BytesIO()
    if isinstance(layout.cells, ListedCells):
        layout.cells.keys.write_parquet(chosen, compression="lz4", statistics=False)
    whole = _KeptTabulation(
        keys=[key.identity for key in layout.keys],
        sets=layout.sets,
        chosen=chosen.getvalue() or None,
        estimates={repr(name): kept(estimate) for name, estimate in tabulation.estimates.items()},
        shown=tabulation.shown,
        zeros=tabulation.zeros,
        measurements=[
            _KeptMeasurement([repr(aggregate_id(a)) for a in each.aggregates], result.clipping, list(result.notes))
            for each, result in tabulation.measured.items()
        ],
        found_bounds=tabulation.found_bounds,
        people_needed=tabulation.people_needed,
        fitted={at: source.loosened().scale for source, at in sources.items() if isinstance(source, FittedNoise)},
    )
    return msgpack.encode(whole, enc_hook=_encoded)


def restore(plan: TabulationPlan, stored: bytes) -> Tabulation:
    """`plan` is for some of the measurements that were kept, perhaps with its keys in another order."""
    kept = msgpack.decode(
        stored, type=_KeptTabulation, dec_hook=lambda _, data: np.load(io.BytesIO(data), allow_pickle=False)
    )
    keys = sorted(plan.keys, key=lambda key: kept.keys.index(key.identity))
    cells: Cells = GridCells(shape=[len(key.public) for key in keys if key.public is not None])
    if kept.chosen is not None:
        cells = ListedCells(OpenKeys(plan.shape.rows, selection_values(keys)), pl.read_parquet(kept.chosen))
    layout, results = Layout(keys, kept.sets, cells), list(map(_Restored, kept.measurements))
    sources: dict[int, Hashable] = dict(enumerate(results))
    sources |= {at: LooseNoise(scale) for at, scale in kept.fitted.items()}

    def restored(estimate: _KeptEstimate) -> Estimate:
        loadings = {sources.get(at, at): each for at, each in estimate.loadings.items()}
        value, low, high = estimate.ends
        unadjusted = restored(estimate.unadjusted) if estimate.unadjusted else None
        return Estimate(value, low, high, loadings, unadjusted, estimate.step)

    measured: dict[Measurement, Measured] = {}
    estimates: dict[AggregateId, Estimate] = {}
    for measurement in plan.measurements:
        own = {name: repr(name) for name in map(aggregate_id, measurement.aggregates)}
        estimates |= {name: restored(kept.estimates[text]) for name, text in own.items()}
        if behind := [each for each in results if not set(own.values()).isdisjoint(each.aggregates)]:
            measured[measurement] = max(behind, key=lambda each: each.clipping.loss.estimate)
    return Tabulation(plan, layout, estimates, kept.shown, kept.zeros, measured, kept.found_bounds, kept.people_needed)


def _fingerprint(values: pl.Series) -> tuple[int, int]:
    """Of public values, in their order."""
    rows = values.cast(pl.String if values.dtype == pl.Enum else values.dtype).to_frame("value").with_row_index()
    return len(values), int(rows.hash_rows().bitwise_xor() or 0)  # type: ignore[arg-type]


def _encoded(value: Any) -> object:
    if isinstance(value, np.generic):
        return value.item()
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return buffer.getvalue()
