"""JSON Lines, with every value read as text so that no row decides a type."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from plb_engine.dataset.formats.reader import SAMPLE_ROWS
from plb_engine.dataset.formats.streams import TextFile
from plb_engine.dataset.headers import header_key
from plb_engine.errors import InputError

_STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass(frozen=True, eq=False)
class JsonLinesReader:
    file: TextFile
    columns: Sequence[tuple[str, pl.DataType]]
    rows: int

    @property
    def place(self) -> str:
        return self.file.path

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        return (self.rows_in(block, positions).lazy() for block in self.file.blocks())

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        return self.rows_in(self.file.head(), positions).head(SAMPLE_ROWS)

    def split(self, max_rows: int) -> list[Self]:
        return [self]

    def rows_in(self, lines: bytes, positions: Mapping[str, int]) -> pl.DataFrame:
        names = {self.columns[position][0]: name for name, position in positions.items()}
        rows = _parsed(lines, names or ["__none"])
        return rows.rename(names) if names else rows.drop("__none")


def _parsed(block: bytes, names: Collection[str]) -> pl.DataFrame:
    schema = dict.fromkeys(names, pl.String)
    try:
        return pl.read_ndjson(block, schema=schema)
    except pl.exceptions.ComputeError:
        return pl.read_ndjson(_with_numbers_quoted(block), schema=schema)


def _with_numbers_quoted(block: bytes) -> bytes:
    """Python writes NaN and Infinity, which are not JSON, and numbers can be too long for the parser."""
    tokens = pl.Series([block.decode()]).str.extract_all(rf'{_STRING}|[-+.\w]+|[^-+.\w"]+|"').explode()
    token = pl.first()
    bare = token.str.contains(r"^-?(?:NaN|Infinity|[0-9])")
    quoted: str = tokens.to_frame().select(pl.when(bare).then('"' + token + '"').otherwise(token).str.join("")).item()
    return quoted.encode()


def open_json_lines(path: str, wanted: Collection[str], encoding: str | None) -> JsonLinesReader:
    """The columns are the keys near the top. A declared key that is rarer than that is looked for further down."""
    file = TextFile(path, encoding)
    head = file.head()
    names = _keys(head, path)
    absent = [name for name in wanted if header_key(name) not in map(header_key, names)]
    blocks = file.blocks()
    while absent and (block := next(blocks, None)):
        names += [cells.name for cells in _parsed(block, absent) if cells.count()]
        absent = [name for name in absent if name not in names]
    return JsonLinesReader(file, [(name, pl.String()) for name in names], file.estimated_lines(head))


def _keys(head: bytes, path: str) -> list[str]:
    try:
        objects = [json.loads(line, parse_int=str) for line in head.splitlines()[:SAMPLE_ROWS] if line.strip()]
        return list(dict.fromkeys(key for row in objects for key in dict.keys(row)))
    except (ValueError, TypeError, RecursionError):
        raise InputError("The file is not JSON Lines.", place=path, fix="Write one JSON object on each line.") from None
