"""A source's files, each matched to the columns that are wanted from it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import polars as pl

from plb_engine.dataset.databases.opening import open_database
from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import find_files, is_url, partition_values
from plb_engine.dataset.folder_checks import refuse_copies, refuse_passed_over, refuse_renamed
from plb_engine.dataset.formats.columnar import FrameReader, LazyReader, ParquetReader
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.lakes import refuse_files_of_lakes
from plb_engine.dataset.formats.opening import is_lake, open_file
from plb_engine.dataset.formats.reader import TableReader
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.headers import header_key, match_columns
from plb_engine.dataset.spec import DatabaseTable, TableSpec
from plb_engine.errors import InputError
from plb_engine.output_files import undefused
from plb_sql.facts import Kind


@dataclass(frozen=True, eq=False)
class SourcePart:
    """A reader that answers to the declared names."""

    reader: TableReader
    positions: Mapping[str, int]
    constants: Mapping[str, str | None]
    """Columns that the file lacks: Hive's folder values, and null for a column that only other files have."""
    texts: Collection[str] = ()
    """The open text of a CSV file, where an apostrophe may stand before what a spreadsheet would run."""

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
        if texts := [name for name in names if name in self.texts and name in self.positions]:
            rows = rows.with_columns(undefused(pl.col(name)).alias(name) for name in texts)
        absent = [pl.lit(self.constants[name], pl.String).alias(name) for name in names if name in self.constants]
        return rows.with_columns(absent).select(pl.selectors.by_name(names)) if absent else rows


def fewest_parts(parts: Sequence[SourcePart]) -> Iterator[SourcePart]:
    """The same rows, with neighbouring Parquet files that are alike as one."""

    def likeness(part: SourcePart) -> object:
        if isinstance(part.reader, ParquetReader) and part.reader.is_whole:
            return part.reader.columns, part.reader.schema, part.constants
        return part

    for _, (first, *others) in groupby(parts, key=likeness):
        if others and isinstance(first.reader, ParquetReader):
            first = replace(first, reader=first.reader.joined([each.reader for each in others]))
        yield first


def open_readers(table: TableSpec, wanted: Collection[str]) -> list[tuple[TableReader, dict[str, str | None]]]:
    """Each file's reader, with the values of its Hive folders."""
    request = ColumnRequest(table, wanted)
    if isinstance(table.source, DatabaseTable):
        return [(open_database(table.source, request), {})]
    if isinstance(table.source, tuple):
        passed_over: list[str] = []
        paths = find_files(table.source, table.folder, table.place, passed_over)
        request = replace(request, files=len(paths))
        files = [_open(path, request) for path in paths]
        columnar = [each.place for each, _ in files if isinstance(each, ParquetReader | SnapshotReader)]
        refuse_files_of_lakes([path for path in columnar if not is_lake(path) and not is_url(path)], table.place)
        if wanted:
            refuse_passed_over(passed_over, request)
            refuse_copies(files)
        return files
    with reading(table.place):
        kind = LazyReader if isinstance(table.source, pl.LazyFrame) else FrameReader
        return [(kind.of(table.place, table.source.lazy()), {})]


def _open(path: str, request: ColumnRequest) -> tuple[TableReader, dict[str, str | None]]:
    folders = partition_values(path)
    if given := {name for folder in folders for name in request.declared_as(folder)}:
        request = replace(request, columns=[name for name in request.columns if name not in given])
    return open_file(path, request), folders


def open_parts(table: TableSpec, wanted: Collection[str]) -> list[SourcePart]:
    """Every file must hold the unit and something that is wanted. Other columns need be in only one of them."""
    readers = open_readers(table, wanted)
    headers = [(*(name for name, _ in reader.columns), *folders) for reader, folders in readers]
    names = {header: _stored_names(table, wanted, header) for header in set(headers)}
    anywhere = {name for each in names.values() for name in each}
    parts, texts = [], [name for name, column in table.columns.items() if column.facts.kind is Kind.TEXT]
    matched: dict[tuple[int, tuple[str, ...]], dict[str, int]] = {}
    for (reader, folders), header in zip(readers, headers, strict=True):
        width = len(reader.columns)
        if (width, header) not in matched:
            own = names[header]
            optional = [name for name in wanted if own and name != table.unit and name in anywhere.difference(own)]
            for name in optional:
                beside = {header_key(each) for other in names if name in names[other] for each in other}
                rivals = [
                    each
                    for each in header
                    if header_key(each) not in beside and header_key(each) not in map(header_key, own.values())
                ]
                refuse_renamed(table, reader, name, rivals)
            required = {name: own.get(name, table.names_of(name)[0]) for name in wanted if name not in optional}
            found = _positions(list(required.values()), header, width, reader.place)
            matched[width, header] = {name: found[stored] for name, stored in required.items()}
        part = _part(reader, list(folders.values()), matched[width, header], wanted)
        parts.append(replace(part, texts=texts) if isinstance(reader, DelimitedReader) else part)
    return parts


def _stored_names(table: TableSpec, wanted: Collection[str], header: Sequence[str]) -> dict[str, str]:
    """For each wanted column that a header has, the first of its names that is there."""
    keys = set(map(header_key, header))
    return {name: stored for name in wanted for stored in reversed(table.names_of(name)) if header_key(stored) in keys}


def _positions(required: Collection[str], header: Sequence[str], width: int, place: str) -> dict[str, int]:
    """A column in the file is preferred to a folder of the same name."""
    stored = set(map(header_key, header[:width]))
    folders = ["" if header_key(name) in stored else name for name in header[width:]]
    return match_columns(required, [*header[:width], *folders], place)


def _part(
    reader: TableReader, folders: Sequence[str | None], found: Mapping[str, int], wanted: Collection[str]
) -> SourcePart:
    width = len(reader.columns)
    positions = {name: position for name, position in found.items() if position < width}
    for name, position in positions.items():
        dtype = reader.columns[position][1]
        if dtype.is_nested() or isinstance(dtype, pl.Duration | pl.Object | pl.BaseExtension):
            fix = f"Store it as numbers, text or dates. To read a field of a record, write `from: {name}.FIELD`."
            raise InputError(f"`{name}` is stored as a type that is not read.", place=reader.place, fix=fix)
    absent = [name for name in wanted if name not in positions]
    return SourcePart(
        reader, positions, {name: folders[found[name] - width] if name in found else None for name in absent}
    )
