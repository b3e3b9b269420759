"""Parquet files, Arrow files and frames: the sources that Polars scans lazily."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from plb_engine.dataset.formats.reader import SAMPLE_ROWS, TableReader, pick

_WORTH_A_PROBE = 200_000


@dataclass(frozen=True, eq=False)
class ColumnarReader:
    place: str
    frame: pl.LazyFrame
    columns: Sequence[tuple[str, pl.DataType]]
    length: int | None = None

    @classmethod
    def of(cls, place: str, frame: pl.LazyFrame) -> Self:
        frame = with_fields(frame)
        return cls(place, frame, list(frame.collect_schema().items()))

    @cached_property
    def rows(self) -> int:
        return int(self.frame.select(pl.len()).collect().item()) if self.length is None else self.length

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        yield pick(self.frame, positions)

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        rows = pick(self.frame, positions)
        starts = [0, max(self.rows - SAMPLE_ROWS, SAMPLE_ROWS)][: 1 + (self.rows > SAMPLE_ROWS)]
        # In one query the two ends would share a scan of everything between them.
        return pl.concat(rows.slice(start, SAMPLE_ROWS).collect() for start in starts)

    def split(self, max_rows: int) -> list[Self]:
        if self.rows <= max_rows:
            return [self]
        step = -(-self.rows // -(-self.rows // max_rows))
        lengths = {start: min(step, self.rows - start) for start in range(0, self.rows, step)}
        return [self._range(start, length) for start, length in lengths.items()]

    def _range(self, start: int, length: int) -> Self:
        return replace(self, frame=self.frame.slice(start, length), length=length)


@dataclass(frozen=True, eq=False)
class ParquetReader(ColumnarReader):
    is_whole: bool = True
    schema: pl.Schema | None = None
    """What to read the file as, where that differs from what Polars would choose."""

    @classmethod
    def at(cls, path: str, old_times: Collection[str]) -> Self:
        """`old_times` are stored as INT96, which Polars would cut off at the years 1677 and 2262."""
        schema = None
        if old_times:
            schema = pl.Schema(
                {
                    name: _in_microseconds(name, dtype, old_times)
                    for name, dtype in _scan([path], None).collect_schema().items()
                }
            )
        return replace(cls.of(path, _scan([path], schema)), schema=schema)

    def joined(self, others: Sequence[TableReader]) -> Self:
        """Whole files with the same columns as one, which Polars reads several times as fast."""
        readers: list[TableReader] = [self, *others]
        frame = with_fields(_scan([each.place for each in readers], self.schema))
        return replace(self, frame=frame, length=sum(each.rows for each in readers))

    def _range(self, start: int, length: int) -> Self:
        return replace(super()._range(start, length), is_whole=False)

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        """Polars decodes a dictionary straight into an Enum, ten times as fast as by way of text."""
        rows = pick(self.frame, positions)
        for name, position in positions.items():
            is_text = self.columns[position][1] == pl.String
            if is_text and isinstance(enum := hints.get(name), pl.Enum) and self.rows >= _WORTH_A_PROBE:
                labels = self.frame.select(pl.nth(position).cast(enum, strict=False).alias(name)).collect()
                unmatched = labels.null_count().item()
                if not unmatched or unmatched == self.frame.select(pl.nth(position).null_count()).collect().item():
                    rows = rows.with_columns(labels)
        yield rows


class FrameReader(ColumnarReader):
    """Rows in memory. A range holds only its own rows, so that a worker is sent no others."""

    def _range(self, start: int, length: int) -> Self:
        return replace(self, frame=self.frame.slice(start, length).collect().lazy(), length=length)


class LazyReader(ColumnarReader):
    """A caller's own query. It is never split: its row order may change between runs, and ranges would overlap."""

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        return pick(self.frame, positions).head(SAMPLE_ROWS).collect()

    def split(self, max_rows: int) -> list[Self]:
        return [self]


def _scan(paths: list[str], schema: pl.Schema | None) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, schema=schema)


def _in_microseconds(path: str, dtype: Any, old_times: Collection[str]) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({name: _in_microseconds(f"{path}.{name}", kind, old_times) for name, kind in dtype})
    is_cut_off = path in old_times and isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns"
    return pl.Datetime("us", dtype.time_zone) if is_cut_off else dtype


def with_fields(frame: pl.LazyFrame) -> pl.LazyFrame:
    """With each field of a record as a further column, named by its path."""

    def fields(path: str, cells: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
        for name, kind in dtype if isinstance(dtype, pl.Struct) else ():
            yield f"{path}.{name}", cells.struct.field(name)
            yield from fields(f"{path}.{name}", cells.struct.field(name), kind)

    schema = frame.collect_schema()
    found = dict(each for i, (name, dtype) in enumerate(schema.items()) for each in fields(name, pl.nth(i), dtype))
    added = [cells.alias(path) for path, cells in found.items() if path not in schema]
    return frame.with_columns(added) if added else frame
