"""Checks across the files of one source: none is passed over, none is a copy, and none renames a column."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

import polars as pl
import xxhash

from plb_engine.dataset.column_checks import filled_cells
from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import file_digest
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.json_lines import JsonReader
from plb_engine.dataset.formats.kinds import ARCHIVES, kind_by_content
from plb_engine.dataset.formats.opening import open_file
from plb_engine.dataset.formats.reader import TableReader
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.streams import with_line_feeds
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.errors import InputError, SourceWarning
from plb_sql.facts import Kind

_NEARLY_THE_SAME = 0.8
_TELLING_LINES = 20
_NOTES = (".md", ".yaml", ".yml", ".py", ".r", ".sql", ".html", ".log", ".pdf", ".docx", ".crc", ".sas7bcat")


def refuse_passed_over(paths: Iterable[str], request: ColumnRequest) -> None:
    """`paths` were left out of a folder for their extension. A note or a codebook may be, and a table may not."""
    for path in paths:
        if not path.lower().endswith(_NOTES) and _may_be_table(path, request):
            reason = "This file may hold rows of the table, but its extension is not that of the others in the folder."
            fix = "Choose the files with a glob or a list, as in `source: [data/*.csv, data/*.txt]`, or move it away."
            raise InputError(reason, place=path, fix=fix, code="passed-over")


def _may_be_table(path: str, request: ColumnRequest) -> bool:
    try:
        stored = [name for name, _ in open_file(path, request).columns]
    except InputError as error:
        with reading(path):
            is_packed = os.path.isfile(path) and kind_by_content(path, unpack=False) in ARCHIVES
        return (
            error.code == "missing-extra"
            or (is_packed and error.code == "unread-format")
            or (error.code == "encoding" and _names_columns(path, request))
        )
    found = {name for each in stored for name in request.declared_as(each)}
    return len(found) >= max(len(request.columns) // 2 + 1, 1)


def _names_columns(path: str, request: ColumnRequest) -> bool:
    with open(path, "rb") as file:
        first = header_key(file.readline(2**16).decode(errors="replace"))
    return all(header_key(name) in first for name in request.columns)


def refuse_copies(files: Sequence[tuple[TableReader, Mapping[str, str | None]]]) -> None:
    """Each file comes with the values of its Hive folders, which tell it from a file of the same bytes."""
    alike: dict[object, list[TableReader]] = defaultdict(list)
    for reader, folders in files:
        if len(files) > 1 and os.path.isfile(reader.place) and reader.rows > 1:
            alike[_opening(reader) or os.path.getsize(reader.place), *sorted(folders.items())].append(reader)
    for readers in (each for each in alike.values() if len(each) > 1):
        seen: dict[str, str] = {}
        first, *others = sorted(readers, key=lambda reader: len(reader.place))
        for reader in (first, *others):
            with reading(reader.place):
                original = seen.setdefault(_content_digest(reader), reader.place)
            if reader is not first and _opening(reader) and _is_named_after(reader.place, first.place):
                original = first.place
            if original != reader.place:
                reason = f"This file repeats the rows of {original}, which would be counted twice."
                fix = "Remove one of them. If all their rows are real, join them into one file."
                raise InputError(reason, place=reader.place, fix=fix, code="copied-file")
        if _opening(first):
            message = f"{others[0].place} starts with the same rows as {first.place}. Both are counted."
            warnings.warn(message, SourceWarning, stacklevel=1)


def _is_named_after(path: str, other: str) -> bool:
    """As `jan (1).csv` and `Copy of jan.csv` are after `jan.csv`."""
    stem = re.escape(os.path.basename(other).partition(".")[0])
    return bool(re.search(rf"(?<![^\W_]){stem}(?![^\W_])", os.path.basename(path)))


def _content_digest(reader: TableReader) -> str:
    if not isinstance(reader, DelimitedReader | JsonReader):
        return file_digest(reader.place)
    digest = xxhash.xxh3_128()
    for block in reader.file.blocks():
        digest.update(with_line_feeds(block))
    return digest.hexdigest()


def _opening(reader: TableReader) -> tuple[bytes, ...]:
    """A text file's first lines, if they are varied enough to know it by, though it be packed or have grown since."""
    lines = tuple(reader.first_lines[:_TELLING_LINES]) if isinstance(reader, DelimitedReader | JsonReader) else ()
    return lines if len(set(lines)) == _TELLING_LINES else ()


def refuse_renamed(table: TableSpec, reader: TableReader, name: str, rivals: Collection[str]) -> None:
    """A file lacks a column that others have. `rivals` are its own columns that no file has beside that one."""
    spec = table.columns.get(name)
    if spec and spec.stored_as:
        return
    positions = {stored: position for position, (stored, _) in enumerate(reader.columns) if stored in rivals}
    keys = {header_key(stored): stored for stored in positions}
    found = [keys[key] for key in get_close_matches(header_key(name), keys, cutoff=_NEARLY_THE_SAME)]
    with reading(reader.place):
        found += [stored for stored, at in positions.items() if spec and _could_be(spec, reader, at, table.csv.decimal)]
    if found:
        reason = f"The file has no column `{name}`, but has `{found[0]}`, which the files with `{name}` lack."
        fix = f"If it is the same, give `{name}` the setting `from: [{name}, {found[0]}]`. If not, `from: [{name}]`."
        raise InputError(reason, place=reader.place, fix=fix, code="renamed-column")


def _could_be(spec: ColumnSpec, reader: TableReader, position: int, decimal: str | None) -> bool:
    dtype = reader.columns[position][1]
    if dtype == pl.Null or dtype.is_nested() or isinstance(dtype, pl.Duration | pl.Object):
        return dtype == pl.Null
    cells = filled_cells(reader.sample({spec.name: position}), spec, decimal)
    is_listed = cells["value"].cast(pl.String).is_in(spec.facts.labels)
    fitting = is_listed if spec.facts.kind is Kind.CATEGORY else cells["readable"]
    return 2 * fitting.sum() > cells.height
