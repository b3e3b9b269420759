r"""The grammar of delimited text, as regular expressions that Polars runs over whole blocks.

A field is quoted only if a quote opens it and a matching quote closes it just before a separator or a line end.
Any other quote is text, so every line can be split, and a stray quote as in `5" disk` reaches no other row.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plb_engine.dataset.formats.streams import with_line_feeds

_CACHED_BYTES = 2**18
_STAND_INS = "\ufdd0\ufdd1\ufdd2\ufdd3"
"""Characters that Unicode keeps for use within a program."""
ESCAPED_LINE_END = _STAND_INS[-1].encode()


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    multiline: bool = True

    @property
    def mark(self) -> str:
        return rf"\x{ord(self.separator):02x}"

    @property
    def _padding(self) -> str:
        return "" if self.separator == " " else " *"

    @property
    def _quoted(self) -> str:
        barred = "" if self.multiline else r"\n"
        return f'"(?:[^"{barred}]|"")*"'

    @property
    def _field(self) -> str:
        return rf"(?:{self._padding}{self._quoted}{self._padding}|[^{self.mark}\n]*)"

    @property
    def _record(self) -> str:
        """The lazy repeat lets a quoted field end the row, rather than be taken for text that holds a separator."""
        quoted_fields = f"(?:{self._padding}{self._quoted}{self._padding}{self.mark})*"
        return rf"{quoted_fields}(?:[^{self.mark}\n]*{self.mark}{quoted_fields})*?{self._field}\n"

    def is_regular(self, block: bytes) -> bool:
        """Whether each line is a row, in a block that `is_textbook`."""
        return CsvDialect(self.separator, multiline=False).is_textbook(block)

    def is_textbook(self, block: bytes) -> bool:
        """Whether each quote is in its textbook place, so that any CSV reader will agree."""
        return b'"' not in block or bool(as_text(block).str.contains(self._textbook(self._quoted) + r"\z").item())

    def _textbook(self, quoted: str) -> str:
        return rf'\A(?:(?:{quoted}|[^"{self.mark}\n]*)(?:{self.mark}|\r?\n))*'

    def needs_backslashes(self, records: pl.Series) -> pl.Series:
        """Whether each record is not in textbook form, or with backslash escapes would have ended sooner."""
        first_line = self._textbook(r'"(?:[^"\\\n]|\\.)*"') + r"\z"
        lines = records.str.splitn("\n", 2).struct.unnest()
        ends_sooner = (lines["field_1"] != "") & (lines["field_0"] + "\n").str.contains(first_line)
        return ends_sooner | ~records.str.contains(self._textbook(self._quoted) + r"\z")

    def with_stand_ins(self, block: bytes) -> bytes:
        """Each character that a backslash escapes is hidden from the grammar, until `restored`."""
        escapes = ["\\" + character for character in self._escapable]
        return as_bytes(as_text(with_line_feeds(block)).str.replace_many(escapes, list(_STAND_INS)))

    def restored(self, cells: pl.Expr) -> pl.Expr:
        return cells.str.replace_many(list(_STAND_INS), self._escapable)

    @property
    def _escapable(self) -> list[str]:
        return ["\\", '"', self.separator, "\n"]

    def field_counts(self, block: bytes) -> NDArray[np.intp]:
        """Each row's number of fields, in a block that `is_textbook`."""
        others = bytes(range(256)).translate(None, b'"\n' + self.separator.encode())
        marks = np.frombuffer(block.translate(None, others), np.uint8)
        if b'"' in block:
            is_quote = marks == ord('"')
            marks = marks[~(is_quote | np.logical_xor.accumulate(is_quote))]
        return np.diff(np.flatnonzero(marks == ord("\n")), prepend=-1)

    def separators_in(self, block: bytes) -> int:
        """Quoted ones too. Ten times as quick as `bytes.count`."""
        codes, mark = np.frombuffer(block, np.uint8), ord(self.separator)
        return sum(
            int(np.count_nonzero(codes[at : at + _CACHED_BYTES] == mark)) for at in range(0, len(codes), _CACHED_BYTES)
        )

    def empty_end(self, fields: int, anchor: str = r"\z") -> str:
        """Matches that many empty fields at the end of a row."""
        return rf'(?:{self.mark}{self._padding}(?:"")?){{{fields}}}\r?\n{anchor}'

    def without_blank_lines(self, block: bytes, width: int) -> bytes:
        """Drops a regular block's empty lines and lines of bare separators."""
        return as_bytes(as_text(block).str.replace_all(f"(?m)^{self._blank(width)}", ""))

    def is_blank(self, records: pl.Series, width: int) -> pl.Series:
        return records.str.contains(rf"\A{self._blank(width)}\z")

    def _blank(self, width: int) -> str:
        """In a table of one column, `""` is how writers mark a row whose only cell is empty."""
        empty = '|""' if width > 1 else ""
        return rf"(?:[{self.mark} \t\r]{empty})*\n"

    def records(self, block: bytes) -> pl.Series:
        """The block cut into rows, each with its line end."""
        block = with_line_feeds(block)
        # In textbook text, a row ends at each line end that follows an even number of quotes. That is far quicker.
        codes = np.frombuffer(block, np.uint8).copy()
        ends = np.flatnonzero(codes == ord("\n"))
        ends = ends[np.flatnonzero(codes == ord('"')).searchsorted(ends) % 2 == 0]
        cut = int(ends[-1]) + 1 if len(ends) and self.is_textbook(block[: ends[-1] + 1]) else 0
        codes[ends] = ord("\r")
        first = as_text(codes[:cut].tobytes()).str.split("\r").explode().head(-1) + "\n"
        return first.append(as_text(block[cut:]).str.extract_all(self._record).explode())

    def fields(self, records: pl.Series) -> pl.Series:
        """Each row's list of fields, as `cell` takes them."""
        return records.str.extract_all(rf"{self._field}[{self.mark}\n]")

    def cell(self, field: pl.Expr) -> pl.Expr:
        """A field without its separator and its quoting."""
        text = field.str.head(-1)
        quoted = text.str.contains(r'\A *"(?:[^"]|"")*" *\z')
        inside = text.str.strip_chars(" ").str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        return pl.when(quoted).then(inside).otherwise(text)

    def cells(self, records: pl.Series) -> list[list[str]]:
        return self.fields(records).list.eval(self.cell(pl.element())).to_list()

    def hiding_rows(self, records: pl.Series, width: int) -> pl.Series:
        """The records that span lines which could as well be rows, which is what two stray quotes produce.

        That is so if the first and last lines each have a row's number of fields, or most of the lines do.
        """
        spanning = records.filter(records.str.contains(r"\n(?s:.)"))
        lines = spanning.str.strip_suffix("\n").str.split("\n")
        full = lines.list.eval(pl.element().str.count_matches(self.mark) >= width - 1)
        return spanning.filter((full.list.first() & full.list.last()) | (2 * full.list.sum() > full.list.len()))

    def widths(self, block: bytes) -> pl.DataFrame:
        """For each row that is not blank, its number of `fields`, and the number `used` up to the last filled one."""
        records = self.records(block)
        fields = self.fields(records.filter(~self.is_blank(records, 2)))
        filled = fields.list.eval(pl.element().str.head(-1).str.strip_chars(' "') != "")
        used = fields.list.len() - filled.list.reverse().list.eval(pl.element().cast(pl.UInt8)).list.arg_max()
        return pl.DataFrame({"fields": fields.list.len(), "used": used})


def as_text(block: bytes) -> pl.Series:
    return pl.Series([block], dtype=pl.Binary).cast(pl.String)


def as_bytes(pieces: pl.Series) -> bytes:
    joined: bytes = (pieces if len(pieces) == 1 else pieces.str.join("")).cast(pl.Binary).item()
    return joined
