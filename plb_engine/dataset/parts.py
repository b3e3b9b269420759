"""A source's files, each matched to the columns that are wanted from it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import groupby
from typing import Self

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import find_files, open_file, partition_values
from plb_engine.dataset.formats.columnar import FrameReader, LazyReader, ParquetReader, counted_together
from plb_engine.dataset.formats.reader import Reader
from plb_engine.dataset.headers import header_key, match_columns
from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError

_NEARLY_THE_SAME = 0.8


@dataclass(frozen=True, eq=False)
class Part:
    """A reader that answers to the declared names."""

    reader: Reader
    positions: Mapping[str, int]
    constants: Mapping[str, str | None]
    """Columns that the file lacks: Hive's folder values, and null for a column that only other files have."""

    def dtype(self, name: str) -> pl.DataType:
        return self.reader.columns[self.positions[name]][1] if name in self.positions else pl.String()

    def read(self, names: Sequence[str], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        with reading(self.reader.place):
            for rows in self.reader.read(self._stored(names), hints):
                yield self._completed(rows, names)

    def sample(self, names: Sequence[str]) -> pl.DataFrame:
        with reading(self.reader.place):
            return self._completed(self.reader.sample(self._stored(names)).lazy(), names).collect()

    def split(self, max_rows: int) -> list[Self]:
        with reading(self.reader.place):
            return [replace(self, reader=reader) for reader in self.reader.split(max_rows)]

    def _stored(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self.positions[name] for name in names if name in self.positions}

    def _completed(self, rows: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
        absent = [pl.lit(self.constants[name], pl.String).alias(name) for name in names if name in self.constants]
        return rows.with_columns(absent).select(pl.selectors.by_name(names)) if absent else rows


def fewest_parts(parts: Sequence[Part]) -> Iterator[Part]:
    """The same rows, with neighbouring Parquet files that are alike as one."""

    def likeness(part: Part) -> object:
        is_whole_file = isinstance(part.reader, ParquetReader) and part.reader.is_whole
        return (part.reader.columns, part.constants) if is_whole_file else part

    for _, (first, *others) in groupby(parts, key=likeness):
        if others and isinstance(first.reader, ParquetReader):
            first = replace(first, reader=first.reader.joined([each.reader for each in others]))
        yield first


def open_readers(table: TableSpec, wanted: Collection[str]) -> list[tuple[Reader, dict[str, str | None]]]:
    """Each file's reader, with the values of its Hive folders."""
    if isinstance(table.source, tuple):
        paths = find_files(table.source, table.folder, table.place)
        readers, folders = zip(*(_open(table, path, wanted) for path in paths), strict=True)
        return list(zip(counted_together(readers), folders, strict=True))
    with reading(table.place):
        kind = LazyReader if isinstance(table.source, pl.LazyFrame) else FrameReader
        return [(kind.of(table.place, table.source.lazy()), {})]


def _open(table: TableSpec, path: str, wanted: Collection[str]) -> tuple[Reader, dict[str, str | None]]:
    folders = partition_values(path)
    inside = [name for name in wanted if not any(header_key(name) == header_key(folder) for folder in folders)]
    return open_file(path, inside, table.csv, table.sheet), folders


def open_parts(table: TableSpec, wanted: Collection[str]) -> list[Part]:
    """Every file must hold the unit and something that is wanted. Other columns need be in only one of them."""
    readers = open_readers(table, wanted)
    headers = [(*(name for name, _ in reader.columns), *folders) for reader, folders in readers]
    keys = {header: set(map(header_key, header)) for header in set(headers)}
    anywhere, declared = set().union(*keys.values()), set(map(header_key, wanted))
    parts = []
    matched: dict[tuple[int, tuple[str, ...]], dict[str, int]] = {}
    for (reader, folders), header in zip(readers, headers, strict=True):
        width = len(reader.columns)
        if (width, header) not in matched:
            absent, unused = anywhere - keys[header], keys[header] - declared
            optional = {key for key in absent & declared if not _is_misspelt(key, unused, keys.values())}
            required = [name for name in wanted if name == table.unit or header_key(name) not in optional] or wanted
            matched[width, header] = _positions(required, header, width, reader.place)
        parts.append(_part(reader, list(folders.values()), matched[width, header], wanted))
    return parts


def _is_misspelt(name: str, unused: set[str], headers: Collection[set[str]]) -> bool:
    """A name like that of an absent column, and never seen beside it, is a slip and not a change of schema."""
    rivals = unused.difference(*(other for other in headers if name in other))
    return bool(get_close_matches(name, rivals, cutoff=_NEARLY_THE_SAME))


def _positions(required: Collection[str], header: Sequence[str], width: int, place: str) -> dict[str, int]:
    """A column in the file is preferred to a folder of the same name."""
    stored = set(map(header_key, header[:width]))
    folders = ["" if header_key(name) in stored else name for name in header[width:]]
    return match_columns(required, [*header[:width], *folders], place)


def _part(reader: Reader, folders: Sequence[str | None], found: Mapping[str, int], wanted: Collection[str]) -> Part:
    width = len(reader.columns)
    positions = {name: position for name, position in found.items() if position < width}
    for name, position in positions.items():
        dtype = reader.columns[position][1]
        if dtype.is_nested() or isinstance(dtype, pl.Duration | pl.Object):
            reason = f"`{name}` is stored as {type(dtype).__name__}, which is not read."
            raise InputError(reason, place=reader.place, fix="Store it as numbers, text or dates.")
    absent = [name for name in wanted if name not in positions]
    return Part(reader, positions, {name: folders[found[name] - width] if name in found else None for name in absent})
