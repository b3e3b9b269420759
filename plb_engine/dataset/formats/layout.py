"""Where a delimited file's header is, and what separates its fields."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.formats.dialect import CsvDialect
from plb_engine.dataset.formats.row_rules import RowRules, telling_names
from plb_engine.dataset.formats.streams import FIRST_LINES, TextFile
from plb_engine.dataset.headers import MAX_TITLE_LINES, find_header, header_key
from plb_engine.dataset.spec import CsvOptions
from plb_engine.errors import InputError

_SEPARATORS = "\t;|,"
"""A header of one name fits them all. It gets the first, which leaves any commas in its cells."""


def open_delimited(path: str, wanted: Collection[str], options: CsvOptions) -> DelimitedReader:
    """Find the separator and the header by the declared names, so that no private row has a say."""
    file = TextFile.at(path, options.encoding)
    head = file.head()
    if not head.strip() or b"\0" in head[:2]:
        fix = "Check `source`. For UTF-16 text, add `csv: {encoding: utf-16-le}` to the dataset file."
        raise InputError("The file is empty, or is not a table in text.", place=path, fix=fix)
    lines = head.splitlines(keepends=True)
    announced = re.match(rb'(?i)"?sep=([\t -/:-@|~^])', head)
    separators = options.separator or (announced[1].decode() if announced else None)
    multiline, skipped = options.multiline is not False, int(bool(announced))
    if options.header is False or isinstance(options.header, tuple):
        dialect = CsvDialect(separators or ("\t" if ".tsv" in path.lower() else ","), multiline)
        names = list(options.header or wanted)
    else:
        skipped = skipped if options.header is True else options.header - 1
        dialects = tuple(CsvDialect(separator, multiline) for separator in separators or _SEPARATORS)
        top = lines[skipped : skipped + MAX_TITLE_LINES] or [b"\n"]
        dialect, names, depth = _header(top, dialects, tuple(wanted), path, search=options.header is True)
        skipped += depth
    width = max((position + 1 for position, name in enumerate(names) if name.strip()), default=len(names))
    padded = _padded_widths(lines[skipped : skipped + MAX_TITLE_LINES], dialect, width, len(names), options, path)
    first = [line.rstrip(b"\n") for line in lines[skipped : skipped + FIRST_LINES]]
    rules = RowRules(dialect, options, width, padded, telling_names(names, list(wanted)))
    columns = [(name.strip(), pl.String()) for name in names[:width]]
    return DelimitedReader(file, rules, columns, max(file.estimated_lines(head) - skipped, 0), skipped, first)


class _Header(NamedTuple):
    dialect: CsvDialect
    names: list[str]
    depth: int
    """The number of lines down to the header's end."""


def _header(
    top: Sequence[bytes], dialects: tuple[CsvDialect, ...], wanted: tuple[str, ...], path: str, *, search: bool
) -> _Header:
    block = b"".join(top)
    if not wanted:
        dialects = (max(dialects, key=lambda d: d.widths(block).select(pl.median("fields").fill_null(0)).item()),)
    elif found := _plain_header(top[0], dialects, wanted):
        return found
    if found := _best_header(block, dialects, wanted, MAX_TITLE_LINES if search else 1):
        return found
    raise InputError(
        f"No line near the top names any of the columns ({', '.join(wanted[:5])}).",
        place=path,
        fix="Correct the names, or add `csv: {separator: ...}` for an unusual separator. "
        "If there is no header, name every column in order: `csv: {header: [first, second]}`.",
    )


@lru_cache(maxsize=8)
def _plain_header(line: bytes, dialects: tuple[CsvDialect, ...], wanted: tuple[str, ...]) -> _Header | None:
    """The usual case, a whole header on the first line, is worked out once for a folder of like files."""
    found = _best_header(line, dialects, wanted, 1)
    is_whole = (
        found and found.dialect.is_regular(line) and {*map(header_key, wanted)} <= {*map(header_key, found.names)}
    )
    return found if is_whole else None


def _best_header(block: bytes, dialects: Sequence[CsvDialect], wanted: Sequence[str], rows: int) -> _Header | None:
    candidates = []
    for dialect in dialects:
        records = dialect.records(block).head(rows)
        depths = records.str.count_matches("\n", literal=True).cum_sum()
        candidates += [_Header(dialect, *row) for row in zip(dialect.cells(records), depths, strict=True)]
    candidates.sort(key=lambda candidate: candidate.depth)
    found = find_header([candidate.names for candidate in candidates], wanted)
    return None if found is None else candidates[found]


def _padded_widths(
    lines: Sequence[bytes], dialect: CsvDialect, named: int, written: int, options: CsvOptions, path: str
) -> tuple[int, ...]:
    """The header's width with its empty fields, and that of rows which all end with a separator."""
    block, separator = b"".join(lines), dialect.separator.encode()
    padded = {written} - {named}
    if b'"' not in block and all(line.count(separator) == named - 1 for line in lines):
        return tuple(padded)  # The usual case, and ten times as quick to tell.
    widths = dialect.widths(dialect.with_stand_ins(block) + b"\n" if options.escape == "\\" else block)
    fields = widths["fields"]
    if not options.skips_bad_rows:
        # The first rows may lift a refusal, but have no say in which rows are left out.
        padded |= {int(width) for width in fields.mode() if width > named}
    is_long = (widths["used"] > named) | ~fields.is_in([*range(named + 1), *padded])
    is_short = fields < (named if not options.pads_short_rows or options.header is False else min(named, 2))
    is_excused = options.skips_bad_rows or options.pads_short_rows or options.header is not True
    if is_excused and 2 * (is_long | is_short).sum() > widths.height:
        raise InputError(
            f"Most rows do not have the {named} fields that the header has.",
            place=path,
            fix="Export the file again with quotes round cells that hold the separator. If it has no header, name "
            "every column in order, and any separator but a comma: `csv: {header: [a, b], separator: ';'}`.",
        )
    return tuple(sorted(padded))
