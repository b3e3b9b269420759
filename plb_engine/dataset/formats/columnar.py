"""Parquet files, Arrow files and frames: the sources that Polars scans lazily."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from plb_engine.dataset.formats.reader import SAMPLE_ROWS, Reader, pick

_WORTH_A_PROBE = 200_000
_WORTH_COUNTING_TOGETHER = 50


@dataclass(frozen=True, eq=False)
class ColumnarReader:
    place: str
    frame: pl.LazyFrame
    columns: Sequence[tuple[str, pl.DataType]]
    length: int | None = None

    @classmethod
    def of(cls, place: str, frame: pl.LazyFrame) -> Self:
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

    def joined(self, others: Sequence[Reader]) -> Self:
        """Whole files with the same columns as one, which Polars reads several times as fast."""
        readers: list[Reader] = [self, *others]
        return replace(self, frame=_scan([each.place for each in readers]), length=sum(each.rows for each in readers))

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


def open_parquet(path: str) -> ColumnarReader:
    return ParquetReader.of(path, _scan([path]))


def _scan(paths: list[str]) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


def counted_together(readers: Sequence[Reader]) -> list[Reader]:
    """Polars needs a query for each Parquet file's length. DuckDB needs one for all, but takes names for patterns."""
    paths = [each.place for each in readers if isinstance(each, ParquetReader) and not glob.has_magic(each.place)]
    lengths = {}
    if len(paths) >= _WORTH_COUNTING_TOGETHER:
        import duckdb

        # A file that it cannot read is left for Polars to read or to name.
        with suppress(duckdb.Error), duckdb.connect(config={"autoload_known_extensions": False}) as footers:
            found = footers.execute("SELECT file_name, num_rows FROM parquet_file_metadata(?)", [paths])
            lengths = dict(found.fetchall())
    return [
        replace(each, length=lengths.get(each.place)) if isinstance(each, ParquetReader) else each for each in readers
    ]


def open_arrow(path: str) -> ColumnarReader:
    with open(path, "rb") as file:
        is_stream = file.read(6) != b"ARROW1"
    if is_stream:
        return FrameReader.of(path, pl.read_ipc_stream(path).lazy())
    return ColumnarReader.of(path, pl.scan_ipc(path, glob=False, hive_partitioning=False))


def open_url(url: str, *, arrow: bool) -> ColumnarReader:
    return ColumnarReader.of(url, pl.scan_ipc(url) if arrow else pl.scan_parquet(url))
