"""JSON, in lines or as an array. Every value is read as text, so that no row decides a type."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from plb_engine.dataset.formats.dialect import as_bytes, as_text
from plb_engine.dataset.formats.json_records import one_on_each_line, other_spellings, with_valid_numbers
from plb_engine.dataset.formats.reader import SAMPLE_ROWS
from plb_engine.dataset.formats.streams import FIRST_LINES, TextFile
from plb_engine.dataset.headers import header_key
from plb_engine.errors import InputError

KeyPath = tuple[str, ...]
_RESPELT = "\t"
"""Marks a key that was written otherwise than declared, and so gives way to one that was not."""


@dataclass(frozen=True, eq=False)
class JsonReader:
    file: TextFile
    paths: Mapping[str, Sequence[KeyPath]]
    """For each column, where a row may hold it. Its value is the first that is not null."""
    declared_keys: frozenset[str]
    """These match in any case and spacing."""
    rows: int = 0
    first_lines: Sequence[bytes] = ()
    start: int = 0
    end: int | None = None

    @property
    def place(self) -> str:
        return self.file.path

    @property
    def columns(self) -> Sequence[tuple[str, pl.DataType]]:
        return [(name, pl.String()) for name in self.paths]

    def was_misread(self, has_text: bool) -> bool:
        """Whether the first rows spell a declared key in two ways, or hold a NaN, which used to respell text."""
        text = as_text(self.file.head())
        patterns = [f'"{pl.escape_regex(key)}"\\s*:|{other_spellings(key)}' for key in self.declared_keys]
        spellings = [text.str.extract_all(pattern).explode().n_unique() for pattern in patterns]
        return max(spellings, default=0) > 1 or (has_text and not with_valid_numbers(text).equals(text))

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        return (self.rows_in(block, positions).lazy() for block in self.file.blocks(0, self.start, self.end))

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        return self.rows_in(self.file.head(), positions).head(SAMPLE_ROWS)

    def split(self, max_rows: int) -> list[Self]:
        if self.rows <= max_rows or not self.file.is_seekable or self.file.recut:
            return [self]
        ranges = self.file.ranges(max_rows, self.rows, lambda lines: True)
        return [replace(self, start=start, end=end, rows=rows) for start, end, rows in ranges]

    def rows_in(self, lines: bytes, positions: Mapping[str, int]) -> pl.DataFrame:
        by_position = list(self.paths.values())
        paths = {name: by_position[position] for name, position in positions.items()}
        text, respelt = with_valid_numbers(as_text(lines)), set()
        for key in sorted({key for each in paths.values() for path in each for key in path} & self.declared_keys):
            if text.str.contains(pattern := other_spellings(key)).item():
                text = text.str.replace_all(pattern, json.dumps(key + _RESPELT).replace("$", "$$") + ":")
                respelt.add(key)
        paths = {name: [form for path in each for form in _forms(path, respelt)] for name, each in paths.items()}
        rows = self._parsed(text, _schema(path for each in paths.values() for path in each))
        cells = [pl.coalesce(map(_field, each)).alias(name) for name, each in paths.items()]
        return rows.select(cells) if cells else rows.drop(pl.selectors.all())

    def _parsed(self, text: pl.Series, schema: dict[str, Any]) -> pl.DataFrame:
        """`ignore_errors` makes null of a value where a record was expected. Bad syntax still raises."""
        schema = schema or {"__none": pl.String}
        if not text.str.contains(r"\S").item():
            return pl.DataFrame(schema=schema)
        try:
            if not text.str.contains(r"\A\s*[^{\s]|\n\s*[^{\s]").item():
                return pl.read_ndjson(as_bytes(text), schema=schema, ignore_errors=True)
        except pl.exceptions.ComputeError:
            pass
        raise _not_json(self.file)


def _forms(path: KeyPath, respelt: set[str]) -> list[KeyPath]:
    if not path:
        return [()]
    keys = [path[0], path[0] + _RESPELT][: 1 + (path[0] in respelt)]
    return [(key, *rest) for key in keys for rest in _forms(path[1:], respelt)]


def _schema(paths: Iterable[KeyPath]) -> dict[str, Any]:
    below: dict[str, list[KeyPath]] = {}
    for key, *rest in paths:
        below.setdefault(key, []).extend([tuple(rest)] if rest else [])
    return {key: pl.Struct(_schema(rests)) if rests else pl.String for key, rests in below.items()}


def _field(path: KeyPath) -> pl.Expr:
    return _field(path[:-1]).struct.field(path[-1]) if path[1:] else pl.selectors.by_name(path[0]).as_expr()


def open_json(path: str, wanted: Sequence[tuple[str, ...]], encoding: str | None) -> JsonReader:
    """The columns are the wanted ones that any row has, and the other keys near the top."""
    file = TextFile.at(path, encoding)
    start = file.start().lstrip()
    if start.startswith(b"[") or start.partition(b"\n")[0].strip() == b"{":
        file = replace(file, recut=one_on_each_line)
    head = file.head()
    near_top, declared = _paths_in(head, file), _declared_paths(wanted)
    reader = JsonReader(file, declared, frozenset(key for each in declared.values() for path in each for key in path))
    columns = {_keys(path): name for name, paths in declared.items() for path in paths}
    taken = {path[:end] for path in columns for end in range(1, len(path) + 1)}
    records = {path[:-1] for path in near_top}
    paths: dict[str, Sequence[KeyPath]] = {}
    for keys, stored in near_top.items():
        if keys in columns:
            paths[columns[keys]] = declared[columns[keys]]
        elif keys not in taken and keys not in records and (len(keys) == 1 or not wanted):
            paths.setdefault(".".join(stored), [stored])
    with closing(file.blocks()) as blocks:
        while (absent := {name: i for i, name in enumerate(declared) if name not in paths}) and (
            block := next(blocks, None)
        ):
            paths |= {cells.name: declared[cells.name] for cells in reader.rows_in(block, absent) if cells.count()}
    return replace(
        reader, paths=paths, rows=file.estimated_lines(head), first_lines=head.split(b"\n", FIRST_LINES)[:-1]
    )


def _declared_paths(wanted: Sequence[tuple[str, ...]]) -> dict[str, Sequence[KeyPath]]:
    """A dot is part of a key, or else it leads into a record, unless that is itself wanted as a value."""
    values = [name for names in wanted for name in names]
    declared: dict[str, list[KeyPath]] = {}
    for names in wanted:
        nested = [name for name in names if not any(name.startswith(value + ".") for value in values)]
        paths = [*((name,) for name in names), *(tuple(name.split(".")) for name in nested)]
        declared[names[0]] = list(dict.fromkeys([*declared.get(names[0], ()), *paths]))
    return dict(declared)


def _keys(path: KeyPath) -> KeyPath:
    return tuple(map(header_key, path))


def _paths_in(head: bytes, file: TextFile) -> dict[KeyPath, KeyPath]:
    text = as_bytes(with_valid_numbers(as_text(head)))
    try:
        objects = [json.loads(line, parse_int=str) for line in text.splitlines()[:SAMPLE_ROWS] if line.strip()]
        uses = Counter(path for row in objects for path in _paths_of(row))
    except (ValueError, TypeError, RecursionError):
        raise _not_json(file) from None
    if (
        len(objects) == 1
        and any(isinstance(value, dict | list) for value in objects[0].values())
        and _is_document(file)
    ):
        fix = "Write an array with an object for each row, as pandas does with orient='records'."
        raise InputError("The file is one JSON object, which seems to hold the table.", place=file.path, fix=fix)
    # A record's keys may be someone's data, as in a map, and a draft must not copy those.
    return {_keys(path): path for path, count in uses.items() if len(path) == 1 or count > 1}


def _is_document(file: TextFile) -> bool:
    return file.path.lower().endswith(".json") and file.start().lstrip().startswith(b"{")


def _paths_of(record: Any) -> Iterator[KeyPath]:
    for key, value in dict.items(record):
        yield (key,)
        yield from ((key, *path) for path in (_paths_of(value) if isinstance(value, dict) else ()))


def _not_json(file: TextFile) -> InputError:
    blocks = (as_bytes(with_valid_numbers(as_text(block))) for block in replace(file, check_end=None).blocks())
    lines = enumerate((line for block in blocks for line in block.splitlines()), 1)
    number = next((number for number, line in lines if line.strip() and not _is_object(line)), None)
    place = file.path + ("" if number is None else f", record {number}" if file.recut else f":{number}")
    fix = "Write one whole JSON object on each line, or one array of objects."
    return InputError("This is not a JSON object.", place=place, fix=fix, code="bad-row")


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False
