"""Which lines of a delimited file are rows of its table. Any other would put cells under the wrong names.

Claim: no row changes how another is read. Why: a row is kept, or left out, by its own text and the header alone.
What other rows look like can only get the whole file refused.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.dataset.formats.dialect import CsvDialect, as_bytes, as_text
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.spec import CsvOptions

_SAY_BACKSLASH = r'`csv: {escape: "\\"}`'


class BadRow(Exception):
    """The reader looks up the record's line, and refuses the file with that in place of its text."""

    def __init__(self, record: str, reason: str, fix: str, code: str = "bad-row") -> None:
        super().__init__(reason)
        self.record, self.reason, self.fix, self.code = record, reason, fix, code


@dataclass(frozen=True)
class RowRules:
    dialect: CsvDialect
    options: CsvOptions
    width: int
    """The fields up to the header's last name."""
    padded_widths: tuple[int, ...]
    """Greater widths that the file's writer fills with empty fields."""
    telling_names: tuple[str, ...]
    """A line that holds all of these is a header."""
    count_skipped: Callable[[int], None] | None = None

    def kept_text(self, block: bytes) -> bytes:
        """The rows of a block that is in textbook form."""
        counts = self.dialect.field_counts(block)
        if self._all_fit(block, counts):
            return block
        records = self.dialect.records(block)
        return as_bytes(records.filter(self.fitting(records, pl.Series(counts))))

    def fitting(self, records: pl.Series, counts: pl.Series) -> pl.Series:
        """Which records to keep, given their numbers of fields."""
        is_short = counts < (0 if self.options.pads_short_rows else self.width)
        is_long = counts > self.width
        for width in self.padded_widths:
            is_long &= ~((counts == width) & records.str.contains(self.dialect.empty_end(width - self.width)))
        is_bad = (is_short | is_long) & ~self.dialect.is_blank(records, self.width)
        if not self.options.skips_bad_rows and is_bad.any():
            first = is_bad.arg_true()[0]
            raise self._misfit(records[first], counts[first])
        if self.count_skipped:
            self.count_skipped(int(is_bad.sum()))
        return ~is_bad

    def refuse_header(self, block: bytes) -> None:
        """Files that were joined end to end may differ in the order of their columns."""
        letters = set(re.findall(b"[a-z]", "".join(self.telling_names).lower().encode()))
        if not all(letter in block or letter.upper() in block for letter in letters):
            return  # Twenty times as quick to tell.
        keys, text = set(map(header_key, self.telling_names)), as_text(block)
        words = re.split(r"[\s_-]+", max(self.telling_names, key=len, default="").strip())
        name = rf'(?i){"[ _-]*".join(map(pl.escape_regex, words))}[" ]*(?:{self.dialect.mark}|\r?\n)'
        if not keys or not text.str.contains(name).item():
            return
        lines = text.str.split("\n").explode() + "\n"
        lines = lines.filter(lines.str.contains(name))
        for key in keys:
            lines = lines.filter(lines.str.contains("(?i)" + ".*".join(map(pl.escape_regex, re.split("[_-]", key)))))
        lines = lines.str.replace("\r\n", "\n", literal=True).unique(maintain_order=True)
        for line, cells in zip(lines, self.dialect.cells(lines.str.strip_prefix("\ufeff")), strict=True):
            if keys <= set(map(header_key, cells)):
                fix = "Delete that line if the columns below it are in the same order. If not, split the file there."
                raise BadRow(line, "This line is another header.", fix)

    def refuse_backslashes(self, records: pl.Series) -> None:
        """In textbook text, a backslash before a quote is the end of a cell such as a Windows path."""
        if self.options.escape is None:
            suspects = records.filter(records.str.contains('\\"', literal=True))
            for record in suspects.filter(self.dialect.needs_backslashes(suspects)):
                fix = f"Add {_SAY_BACKSLASH} to the dataset file, or `csv: {{escape: '\"'}}` if it is only text."
                raise BadRow(
                    record, "A quote in this row seems to be escaped with a backslash.", fix, "backslash-escapes"
                )

    def _all_fit(self, block: bytes, counts: NDArray[np.intp]) -> bool:
        fewest, most = counts.min(initial=self.width + 2**30), counts.max(initial=0)
        if most > self.width and fewest == most in self.padded_widths:
            ends = as_text(block).str.count_matches(self.dialect.empty_end(most - self.width, anchor=""))
            return bool(ends.item() == len(counts) == block.count(b"\n"))
        return bool(most <= self.width and (fewest == self.width or self.options.pads_short_rows))

    def _misfit(self, record: str, count: int) -> BadRow:
        if count < self.width:
            fix = "Correct or delete it. If only empty cells at its end are missing, add `csv: {short_rows: pad}`."
        elif self.options.escape is None and "\\" + self.dialect.separator in record:
            fix = f"If a backslash escapes the separator, add {_SAY_BACKSLASH}."
        else:
            fix = "Export the file again with quotes round cells that hold the separator, and a name for every column."
        reason = f"This row has {count:,} field{'s' * (count != 1)}, and the header names {self.width:,}."
        return BadRow(record, reason, f"{fix} `csv: {{bad_rows: skip}}` leaves such rows out.")


def telling_names(names: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """Surveys fill a column with its own name, so the first two names count too, which are rarely of that kind."""
    named, keys = [name for name in names if name.strip()], set(map(header_key, wanted))
    return tuple(name for position, name in enumerate(named) if position < 2 or header_key(name) in keys)
