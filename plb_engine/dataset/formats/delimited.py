"""CSV and its relatives, a bounded block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from plb_engine.dataset.formats.dialect import ESCAPED_LINE_END, CsvDialect, as_bytes
from plb_engine.dataset.formats.reader import SAMPLE_ROWS
from plb_engine.dataset.formats.row_rules import BadRow, RowRules
from plb_engine.dataset.formats.streams import HEAD_BYTES, MAX_LINE_BYTES, TextFile, long_line, with_line_feeds
from plb_engine.errors import InputError

_LAST = "__last"


@dataclass(frozen=True, eq=False)
class DelimitedReader:
    file: TextFile
    rules: RowRules
    columns: Sequence[tuple[str, pl.DataType]]
    rows: int
    skipped_lines: int
    """The lines above the first row."""
    first_lines: Sequence[bytes]
    """Some lines below the header, without their ends."""
    start: int = 0
    end: int | None = None

    @property
    def place(self) -> str:
        return self.file.path

    @property
    def dialect(self) -> CsvDialect:
        return self.rules.dialect

    @property
    def _has_escapes(self) -> bool:
        return self.rules.options.escape == "\\"

    def read(self, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> Iterator[pl.LazyFrame]:
        is_shared = len(set(positions.values())) < len(positions)
        numbers = {name: dtype for name, dtype in hints.items() if dtype.is_numeric() and not is_shared}
        yield from (rows.lazy() for rows in self._batches(positions, numbers, 0))

    def sample(self, positions: Mapping[str, int]) -> pl.DataFrame:
        """The first rows, and the last where they can be reached: a sorted file keeps its large numbers there."""
        empty = pl.DataFrame(schema=dict.fromkeys(positions, pl.String))
        first = next((rows for rows in self._batches(positions, {}, HEAD_BYTES) if rows.height), empty)
        if not self.file.is_seekable or self.file.size <= HEAD_BYTES:
            return first
        lines, _ = self.file.lines_before(self.file.size, min(self.file.size - HEAD_BYTES, HEAD_BYTES // 4))
        is_plain = self.dialect.is_regular(lines) and not self._has_escapes
        # The stretch may lie within one quoted cell, so its lines are not held to the rules.
        last = self._regular(lines, positions, {}) if is_plain else empty
        return pl.concat([first.head(SAMPLE_ROWS), last])

    def rows_in(self, lines: bytes, positions: Mapping[str, int]) -> pl.DataFrame:
        """Any stretch of the file's lines."""
        records = self.dialect.records(lines)
        return self._cells(self.dialect.fields(records.filter(~self.dialect.is_blank(records, 2))), positions)

    def rows_of_lines(self, lines: Sequence[bytes], positions: Mapping[str, int]) -> pl.DataFrame:
        """A row for each line, whatever it holds."""
        block, by_line = b"\n".join([*lines, b""]), CsvDialect(self.dialect.separator, multiline=False)
        if by_line.is_regular(block):
            return self._parsed(block, positions, {})
        return self._cells(by_line.fields(by_line.records(block)), positions)

    def split(self, max_rows: int) -> list[Self]:
        if self.rows <= max_rows or not self.file.is_seekable or self._has_escapes:
            return [self]
        # A row that spans lines starts with an irregular line, so none is open after a row's limit of regular ones.
        ranges = self.file.ranges(
            max_rows, self.rows, lambda s: not self.dialect.multiline or self.dialect.is_regular(s)
        )
        return [replace(self, start=start, end=end, rows=rows) for start, end, rows in ranges]

    def _batches(
        self, positions: Mapping[str, int], hints: dict[str, pl.DataType], size: int
    ) -> Iterator[pl.DataFrame]:
        held = b""
        with self._naming_the_line():
            for block in self._blocks(size):
                block, held = held + block, b""
                if self.dialect.is_regular(block):
                    yield self._restored(self._fitting(block, positions, hints))
                    continue
                # A quote that opens near the end of this block may close in the next.
                records = self.dialect.records(block)
                settled = records.str.len_bytes().cum_sum(reverse=True) > MAX_LINE_BYTES
                held = as_bytes(records.filter(~settled))
                yield self._restored(self._irregular(records.filter(settled), positions))
            if held:
                yield self._restored(self._irregular(self.dialect.records(held), positions))

    def _blocks(self, size: int) -> Iterator[bytes]:
        """The lines below the header."""
        skip, rest = 0 if self.start else self.skipped_lines, b""
        for block in self.file.blocks(size, self.start, self.end):
            if skip:
                *above, block = block.split(b"\n", skip)
                skip -= len(above)
            if self._has_escapes:
                block, line_end, rest = (rest + self.dialect.with_stand_ins(block)).rpartition(b"\n")
                block += line_end
                if len(rest) > MAX_LINE_BYTES:
                    raise long_line(self.place)
            yield block
        if rest:
            yield rest + b"\n"

    def _restored(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(self.dialect.restored(pl.col(pl.String))) if self._has_escapes else rows

    @contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
            return
        except BadRow as row:
            line, reason, fix, code = row.record.partition("\n")[0].encode(), row.reason, row.fix, row.code
        raise InputError(reason, place=f"{self.place}:{self._number_of(line)}", fix=fix, code=code) from None

    def _number_of(self, line: bytes) -> int:
        """Where a line first comes below the header. Counting lines on the way would slow every good file."""
        number = self.skipped_lines + 1
        whole = replace(self, file=replace(self.file, check_end=None), start=0, end=None)
        for block in whole._blocks(0):
            above, found, _ = (b"\n" + with_line_feeds(block)).partition(b"\n" + line + b"\n")
            number += above.count(b"\n") + above.count(ESCAPED_LINE_END) - (not found)
            if found:
                break
        return number

    def _fitting(self, block: bytes, positions: Mapping[str, int], hints: dict[str, pl.DataType]) -> pl.DataFrame:
        """If every row reaches the last column and no separator is left over, none need be counted by itself."""
        self.rules.refuse_header(block)
        gaps = len(self.columns) - 1
        last = next((name for name, position in positions.items() if position == gaps), _LAST)
        rows = self._regular(block, {**positions, last: gaps}, hints)
        is_plain = not rows[last].has_nulls() and self.dialect.separators_in(block) == gaps * rows.height
        if not is_plain and len(kept := self.rules.kept_text(block)) < len(block):
            return self._regular(kept, positions, hints)
        return rows.drop(_LAST, strict=False)

    def _regular(self, block: bytes, positions: Mapping[str, int], hints: dict[str, pl.DataType]) -> pl.DataFrame:
        try:
            rows = self._parsed(block, positions, hints)
        except pl.exceptions.ComputeError:
            hints.clear()
            rows = self._parsed(block, positions, hints)
        if all(map(_may_be_blank, rows)):
            kept = self.dialect.without_blank_lines(block, len(self.columns))
            rows = self._parsed(kept, positions, hints) if len(kept) < len(block) else rows
        return rows if positions else rows.drop(pl.selectors.all())

    def _parsed(self, block: bytes, positions: Mapping[str, int], hints: Mapping[str, pl.DataType]) -> pl.DataFrame:
        positions = positions or {"first": 0}
        types = {position: hints.get(name, pl.String()) for name, position in positions.items()}
        schema = {str(i): types.get(i, pl.String()) for i in range(len(self.columns))}
        # Without a header before it, Polars would take a first cell such as `x^y` for the mark of a compressed file.
        header = self.dialect.separator.join(schema).encode() + b"\n"
        rows = pl.scan_csv(
            header + block,
            separator=self.dialect.separator,
            quote_char='"' if b'"' in block else None,
            schema=schema,
            truncate_ragged_lines=True,
        )
        return rows.select(pl.col(str(i)).alias(name) for name, i in positions.items()).collect()

    def _irregular(self, records: pl.Series, positions: Mapping[str, int]) -> pl.DataFrame:
        width = len(self.columns)
        self.rules.refuse_backslashes(records)
        for record in () if self.rules.options.multiline is not None else self.dialect.hiding_rows(records, width):
            raise BadRow(
                record,
                "Quoted text spans lines that look like rows of their own, so stray quotes may be merging rows.",
                "Add `csv: {multiline: false}` if every line is a row, or `csv: {multiline: true}` if it is text.",
                "stray-quotes",
            )
        if (records.str.len_bytes() > MAX_LINE_BYTES).any():
            raise long_line(self.place)
        records = records.filter(~self.dialect.is_blank(records, width))
        self.rules.refuse_header(block := as_bytes(records))
        if self.dialect.is_textbook(block):
            rows = self._parsed(self.rules.kept_text(block), positions, {})
            return rows if positions else rows.drop(pl.selectors.all())
        fields = self.dialect.fields(records)
        return self._cells(fields.filter(self.rules.fitting(records, fields.list.len())), positions)

    def _cells(self, fields: pl.Series, positions: Mapping[str, int]) -> pl.DataFrame:
        cells = {name: pl.col("__fields").list.get(i, null_on_oob=True) for name, i in positions.items()}
        rows = fields.to_frame("__fields").with_columns(**cells).drop("__fields")
        return rows.with_columns(self.dialect.cell(pl.all())) if positions else rows


def _may_be_blank(cells: pl.Series) -> bool:
    return cells.has_nulls() or (cells.dtype == pl.String and bool((cells < "!").any()))
