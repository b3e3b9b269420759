"""CSV and its relatives, a bounded block at a time."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from plb_engine.dataset.formats.dialect import Dialect
from plb_engine.dataset.formats.reader import SAMPLE_ROWS
from plb_engine.dataset.formats.streams import HEAD_BYTES, MAX_LINE_BYTES, TextFile, long_line
from plb_engine.dataset.headers import MAX_TITLE_LINES, find_header
from plb_engine.dataset.spec import CsvOptions
from plb_engine.errors import InputError

_SEPARATORS = ",;\t|"


@dataclass(frozen=True, eq=False)
class DelimitedReader:
    file: TextFile
    dialect: Dialect
    columns: Sequence[tuple[str, pl.DataType]]
    rows: int
    skipped_lines: int
    """The lines above the first row."""
    trust_quotes: bool

    @property
    def place(self) -> str:
        return self.file.path

    def read(self, positions: Mapping[str, int], numbers: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        return (rows.lazy() for rows in self._batches(positions, dict(numbers), 0))

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        batches = self._batches(positions, {}, HEAD_BYTES)
        empty = pl.DataFrame(schema=dict.fromkeys(positions, pl.String))
        return next((rows for rows in batches if rows.height), empty).head(SAMPLE_ROWS)

    def split(self, max_rows: int) -> list[Self]:
        return [self]

    def _batches(
        self, positions: Mapping[str, int], numbers: dict[str, pl.DataType], size: int
    ) -> Iterator[pl.DataFrame]:
        held, skip = b"", self.skipped_lines
        for block in self.file.blocks(size):
            if skip:
                *above, block = block.split(b"\n", skip)
                skip -= len(above)
            block, held = held + block, b""
            if self.dialect.is_regular(block):
                yield self._regular(block, positions, numbers)
                continue
            # A quote that opens near the end of this block may close in the next.
            records = self.dialect.records(block)
            settled = records.str.len_bytes().cum_sum(reverse=True) > MAX_LINE_BYTES
            held = records.filter(~settled).str.join("").item().encode()
            yield self._irregular(records.filter(settled), positions)
        if held:
            yield self._irregular(self.dialect.records(held), positions)

    def _regular(self, block: bytes, positions: Mapping[str, int], numbers: dict[str, pl.DataType]) -> pl.DataFrame:
        try:
            rows = self._parsed(block, positions, numbers)
        except pl.exceptions.ComputeError:
            numbers.clear()
            rows = self._parsed(block, positions, numbers)
        if all(map(_may_be_blank, rows)):
            kept = self.dialect.without_blank_lines(block, len(self.columns))
            rows = self._parsed(kept, positions, numbers) if len(kept) < len(block) else rows
        return rows if positions else rows.drop(pl.selectors.all())

    def _parsed(self, block: bytes, positions: Mapping[str, int], numbers: Mapping[str, pl.DataType]) -> pl.DataFrame:
        positions = positions or {"first": 0}
        types = {position: numbers.get(name, pl.String()) for name, position in positions.items()}
        rows = pl.scan_csv(
            block,
            has_header=False,
            separator=self.dialect.separator,
            quote_char='"' if b'"' in block else None,
            schema={f"column_{i}": types.get(i, pl.String()) for i in range(len(self.columns))},
            truncate_ragged_lines=True,
            extra_columns="ignore",
            missing_columns="insert",
            raise_if_empty=False,
        )
        return rows.select(pl.col(f"column_{i}").alias(name) for name, i in positions.items()).collect()

    def _irregular(self, records: pl.Series, positions: Mapping[str, int]) -> pl.DataFrame:
        width = len(self.columns)
        if (records.str.len_bytes() > MAX_LINE_BYTES).any():
            raise long_line(self.place)
        if not self.trust_quotes and len(self.dialect.hides_rows(records, width)):
            raise InputError(
                "Quoted text spans lines that look like rows of their own, so stray quotes may be merging rows.",
                place=self.place,
                fix="Add `csv: {multiline: false}` if every line is a row, or `csv: {multiline: true}` if it is text.",
                code="stray-quotes",
            )
        fields = self.dialect.fields(records.filter(~self.dialect.is_blank(records, width))).to_frame("__fields")
        cells = {name: pl.col("__fields").list.get(i, null_on_oob=True) for name, i in positions.items()}
        rows = fields.with_columns(**cells).drop("__fields")
        return rows.with_columns(self.dialect.cell(pl.all())) if positions else rows


def _may_be_blank(cells: pl.Series) -> bool:
    return cells.has_nulls() or (cells.dtype == pl.String and bool((cells < "!").any()))


def open_delimited(path: str, wanted: Collection[str], options: CsvOptions) -> DelimitedReader:
    """Find the separator and the header by the declared names, so that no private row has a say."""
    file = TextFile(path, options.encoding)
    head = file.head()
    if not head.strip() or b"\0" in head[:8]:
        fix = "Check `source`. For UTF-16 text, add `csv: {encoding: utf-16-le}` to the dataset file."
        raise InputError("The file is empty, or is not a table in text.", place=path, fix=fix)
    announced = re.match(rb'"?sep=([^\w"\n])"?.{0,200}\n', head, re.IGNORECASE)
    separators = options.separator or (announced[1].decode() if announced else _SEPARATORS)
    dialects = [Dialect(separator, options.multiline is not False) for separator in separators]
    if options.header is False or isinstance(options.header, tuple):
        names = list(options.header or wanted)
        dialect, skipped = _headerless_dialect(head, dialects, len(names), path), int(bool(announced))
    else:
        dialect, names, skipped = _header(
            head, dialects, wanted, None if options.header is True else options.header, path
        )
    columns = [(name.strip(), pl.String()) for name in names]
    rows = max(file.estimated_lines(head) - skipped, 0)
    return DelimitedReader(file, dialect, columns, rows, skipped, trust_quotes=options.multiline is not None)


def _header(
    head: bytes, dialects: Sequence[Dialect], wanted: Collection[str], line: int | None, path: str
) -> tuple[Dialect, list[str], int]:
    """The dialect, the names, and the number of lines down to the end of the header."""
    above = (line or 1) - 1
    top = b"".join(head.splitlines(keepends=True)[above : above + MAX_TITLE_LINES]) or b"\n"
    candidates = []
    for dialect in dialects:
        records = dialect.records(top).head(1 if line else MAX_TITLE_LINES)
        ends = above + records.str.count_matches("\n", literal=True).cum_sum()
        candidates += [(dialect, names, end) for names, end in zip(dialect.cells(records), ends, strict=True)]
    candidates.sort(key=lambda candidate: candidate[2])
    found = find_header([names for _, names, _ in candidates], wanted)
    if found is None:
        raise InputError(
            f"No line near the top names any declared column ({', '.join(list(wanted)[:5])}).",
            place=path,
            fix="Correct the names, or add `csv: {separator: ...}` for an unusual separator. "
            "If there is no header, name every column in order: `csv: {header: [first, second]}`.",
        )
    return candidates[found]


def _headerless_dialect(head: bytes, dialects: Sequence[Dialect], width: int, path: str) -> Dialect:
    """With no names to find, the separator is the declared one or the usual one, and most rows must fit it."""
    dialect = dialects[0] if len(dialects) == 1 or ".tsv" not in path.lower() else replace(dialects[0], separator="\t")
    records = dialect.records(head)
    widths = dialect.fields(records.filter(~dialect.is_blank(records, width))).list.len()
    if 2 * (widths == width).sum() < len(widths):
        fix = "Name every column in order, and any separator but a comma: `csv: {header: [a, b], separator: ';'}`."
        raise InputError(f"The file has no header, and its rows do not have {width} fields.", place=path, fix=fix)
    return dialect
