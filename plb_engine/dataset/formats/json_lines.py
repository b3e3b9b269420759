"""JSON Lines, with every value read as text so that no row decides a type."""

import json
import re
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

    def read(self, positions: Mapping[str, int], numbers: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        return (self._parsed(block, positions).lazy() for block in self.file.blocks())

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        return self._parsed(self.file.head(), positions).head(SAMPLE_ROWS)

    def split(self, max_rows: int) -> list[Self]:
        return [self]

    def _parsed(self, block: bytes, positions: Mapping[str, int]) -> pl.DataFrame:
        names = {self.columns[position][0]: name for name, position in positions.items()}
        schema = dict.fromkeys(names or ["__none"], pl.String)
        try:
            rows = pl.read_ndjson(block, schema=schema)
        except pl.exceptions.ComputeError:
            rows = pl.read_ndjson(_with_numbers_quoted(block), schema=schema)
        return rows.rename(names) if names else rows.drop("__none")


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
    if not re.match(rb"\s*\{.*\}\s*\n", head):
        raise InputError("The file is not JSON Lines.", place=path, fix="Write one JSON object on each line.")
    names, blocks = _keys(head), file.blocks()
    while {*map(header_key, wanted)} - {*map(header_key, names)} and (block := next(blocks, None)):
        names |= _keys(block)
    return JsonLinesReader(file, [(name, pl.String()) for name in names], file.estimated_lines(head))


def _keys(block: bytes) -> dict[str, None]:
    strings = pl.Series([block.decode()]).str.extract_all(rf"{_STRING}\s*:?").explode()
    keys = strings.filter(strings.str.ends_with(":")).unique(maintain_order=True)
    try:
        return dict.fromkeys(json.loads(key.removesuffix(":")) for key in keys)
    except ValueError:
        raise pl.exceptions.ComputeError from None
