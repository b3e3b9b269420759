"""Arrow data as Polars frames. Arrow has types that Polars lacks, and at some of them it panics."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl


def frames_of(schema: Any, batches: Iterable[Any], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The named columns, with each field of a record as a column of its own, in at least one frame."""
    import pyarrow as pa

    positions, is_empty = [position for position, name in enumerate(schema.names) if name in names], True
    for batch in batches:
        is_empty = False
        yield _frame(pa.record_batch(batch).select(positions))
    if is_empty:
        yield _frame(pa.RecordBatch.from_pylist([], pa.schema([schema.field(position) for position in positions])))


def _frame(batch: Any) -> pl.DataFrame:
    columns = [
        each for name, cells in zip(batch.schema.names, batch.columns, strict=True) for each in series_of(name, cells)
    ]
    return pl.DataFrame(columns, height=batch.num_rows)


def series_of(name: str, cells: Any) -> Iterator[pl.Series]:
    import pyarrow as pa

    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from series_of(name, cells.storage)
    elif pa.types.is_dictionary(kind):
        yield from (each.gather(pl.Series(cells.indices)) for each in series_of(name, cells.dictionary))
    elif pa.types.is_run_end_encoded(kind):
        import pyarrow.compute

        yield from series_of(name, pyarrow.compute.run_end_decode(cells))
    elif pa.types.is_struct(kind):
        for field, values in zip(kind, cells.flatten(), strict=True):
            yield from series_of(f"{name}.{field.name}", values)
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind):
        # A stand-in, which is refused if the column is declared.
        yield pl.Series(name, dtype=pl.List(pl.Null)).clear(len(cells))
    else:
        # As text, a wide decimal keeps its digits, and a time its offset.
        yield pl.Series(name, cells.cast(pa.string()) if pa.types.is_decimal256(kind) or _has_odd_zone(kind) else cells)


def can_be_scanned(kind: Any, *, is_wanted: bool) -> bool:
    """Whether Polars can open a file with a column of this type and, if it is wanted, read it."""
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType):
        return (not is_wanted or kind == pa.uuid()) and can_be_scanned(kind.storage_type, is_wanted=is_wanted)
    if pa.types.is_dictionary(kind):
        return can_be_scanned(kind.value_type, is_wanted=is_wanted)
    if _has_odd_zone(kind) or re.match(r"(large_)?list_view|run_end|(sparse|dense)_union|\w+_interval", str(kind)):
        return False
    if pa.types.is_decimal256(kind):
        return not is_wanted
    return all(can_be_scanned(kind.field(i).type, is_wanted=is_wanted) for i in range(kind.num_fields))


def _has_odd_zone(kind: Any) -> bool:
    """Polars knows zones by name, and offsets only of whole hours."""
    if not (zone := getattr(kind, "tz", None)):
        return False
    try:
        pl.Series(dtype=pl.Datetime("us")).dt.replace_time_zone(zone)
    except pl.exceptions.PolarsError:
        return True
    return False
