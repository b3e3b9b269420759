r"""The grammar of delimited text, as regular expressions that Polars runs over whole blocks.

A field is quoted only if a quote opens it and a matching quote closes it just before a separator or a line end.
Any other quote is text, so every line can be split, and a stray quote as in `5" disk` reaches no other row.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.dataset.formats.streams import with_line_feeds


@dataclass(frozen=True)
class Dialect:
    separator: str
    multiline: bool = True

    @property
    def _mark(self) -> str:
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
        return rf"(?:{self._padding}{self._quoted}{self._padding}|[^{self._mark}\n]*)"

    @property
    def _record(self) -> str:
        """The lazy repeat lets a quoted field end the row, rather than be taken for text that holds a separator."""
        quoted_fields = f"(?:{self._padding}{self._quoted}{self._padding}{self._mark})*"
        return rf"{quoted_fields}(?:[^{self._mark}\n]*{self._mark}{quoted_fields})*?{self._field}\n"

    def is_regular(self, block: bytes) -> bool:
        """Whether each line is a row, in a block that `is_textbook`."""
        return Dialect(self.separator, multiline=False).is_textbook(block)

    def is_textbook(self, block: bytes) -> bool:
        """Whether each quote is in its textbook place, so that any CSV reader will agree."""
        field = rf'(?:{self._quoted}|[^"{self._mark}\n]*)'
        return b'"' not in block or bool(_text(block).str.contains(rf"\A(?:{field}(?:{self._mark}|\r?\n))*\z").item())

    def without_blank_lines(self, block: bytes, width: int) -> bytes:
        """Drops a regular block's empty lines and lines of bare separators."""
        kept: bytes = _text(block).str.replace_all(f"(?m)^{self._blank(width)}", "").cast(pl.Binary).item()
        return kept

    def is_blank(self, records: pl.Series, width: int) -> pl.Series:
        return records.str.contains(rf"\A{self._blank(width)}\z")

    def _blank(self, width: int) -> str:
        """In a table of one column, `""` is how writers mark a row whose only cell is empty."""
        empty = '|""' if width > 1 else ""
        return rf"(?:[{self._mark} \t\r]{empty})*\n"

    def records(self, block: bytes) -> pl.Series:
        """The block cut into rows, each with its line end."""
        block = with_line_feeds(block)
        # In textbook text, a row ends at each line end that follows an even number of quotes. That is far quicker.
        codes = np.frombuffer(block, np.uint8).copy()
        ends = np.flatnonzero(codes == ord("\n"))
        ends = ends[np.flatnonzero(codes == ord('"')).searchsorted(ends) % 2 == 0]
        cut = int(ends[-1]) + 1 if len(ends) and self.is_textbook(block[: ends[-1] + 1]) else 0
        codes[ends] = ord("\r")
        first = _text(codes[:cut].tobytes()).str.split("\r").explode().head(-1) + "\n"
        return first.append(_text(block[cut:]).str.extract_all(self._record).explode())

    def fields(self, records: pl.Series) -> pl.Series:
        """Each row's list of fields, as `cell` takes them."""
        return records.str.extract_all(rf"{self._field}[{self._mark}\n]")

    def cell(self, field: pl.Expr) -> pl.Expr:
        """A field without its separator and its quoting."""
        text = field.str.head(-1)
        quoted = text.str.contains(r'\A *"(?:[^"]|"")*" *\z')
        inside = text.str.strip_chars(" ").str.slice(1).str.head(-1).str.replace_all('""', '"', literal=True)
        return pl.when(quoted).then(inside).otherwise(text)

    def cells(self, records: pl.Series) -> list[list[str]]:
        return self.fields(records).list.eval(self.cell(pl.element())).to_list()

    def hides_rows(self, records: pl.Series, width: int) -> bool:
        """Whether some record spans lines that could as well be rows, which is what two stray quotes produce.

        That is so if its first and last lines each have a row's number of fields, or most of its lines do.
        """
        lines = records.filter(records.str.contains(r"\n(?s:.)")).str.strip_suffix("\n").str.split("\n")
        full = lines.list.eval(pl.element().str.count_matches(self._mark) >= width - 1)
        return ((full.list.first() & full.list.last()) | (2 * full.list.sum() > full.list.len())).any()

    def widths(self, block: bytes) -> pl.DataFrame:
        """For each row that is not blank, its number of `fields`, and the number `used` up to the last filled one."""
        records = self.records(block)
        fields = self.fields(records.filter(~self.is_blank(records, 2)))
        filled = fields.list.eval(pl.element().str.head(-1).str.strip_chars(' "') != "")
        used = fields.list.len() - filled.list.reverse().list.eval(pl.element().cast(pl.UInt8)).list.arg_max()
        return pl.DataFrame({"fields": fields.list.len(), "used": used})


def _text(block: bytes) -> pl.Series:
    return pl.Series([block], dtype=pl.Binary).cast(pl.String)
