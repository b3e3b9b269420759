"""Whether version 0.1 read a source otherwise than this one does.

The ledger may hold answers from that reading, which were wrong. Such a source gets another fingerprint, so that they
are not served again. Any other keeps the one that it had, and repeats for free. Only the sample is looked at.
"""

import re
from dataclasses import replace
from datetime import datetime

import polars as pl

from plb_engine.dataset.cells.ids import NO_ID, UUID
from plb_engine.dataset.cells.numbers import BITS
from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.cleaning import column, parsed
from plb_engine.dataset.formats.columnar import ParquetReader
from plb_engine.dataset.formats.json_lines import JsonReader
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_sql.facts import Kind

_NANOSECOND_YEARS = (datetime(1677, 9, 22), datetime(2262, 4, 11))


def was_misread(table: TableSpec, parts: list[SourcePart]) -> bool:
    parts = [part for part in parts if not isinstance(part.reader, SnapshotReader)]
    ids = [
        part.sample([table.unit])[table.unit]
        for part in parts
        if table.unit and not part.dtype(table.unit).is_numeric()
    ]
    has_text = any(spec.facts.kind is Kind.TEXT for spec in table.columns.values())
    return (bool(ids) and _ids_differ(ids)) or any(
        (isinstance(part.reader, JsonReader) and part.reader.was_misread(has_text)) or _cells_differ(table, part)
        for part in parts
    )


def _ids_differ(samples: list[pl.Series]) -> bool:
    """Some ids are now none, or UUIDs come in two spellings."""
    texts = pl.concat(
        each.to_frame("id").select(text=spelt(pl.col("id"), each.dtype), is_bytes=each.dtype == pl.Binary)
        for each in samples
    )
    text = pl.col("text")
    uuids = texts.filter(text.str.contains(UUID))
    spellings = uuids.select("is_bytes", text.str.len_bytes()).n_unique()
    has_both_cases = uuids["text"].str.contains("[a-f]").any() and uuids["text"].str.contains("[A-F]").any()
    return bool(texts["text"].str.contains(NO_ID).any() or spellings > 1 or has_both_cases)


def _cells_differ(table: TableSpec, part: SourcePart) -> bool:
    every = {name: _differs(spec, part, table.csv.decimal) for name, spec in table.columns.items()}
    tests = {name: test.any().alias(name) for name, test in every.items() if test is not None}
    return bool(tests) and any(part.sample(list(tests)).select(tests.values()).row(0))


def _differs(spec: ColumnSpec, part: SourcePart, decimal: str | None) -> pl.Expr | None:
    dtype, cells, kind = part.dtype(spec.name), column(spec.name), spec.facts.kind
    labels = {label.lower() for label in spec.facts.labels}
    if kind in (Kind.DATE, Kind.TIMESTAMP):
        if re.search(r"(?<!\.)%f", spec.format or ""):
            return pl.lit(True)
        if isinstance(part.reader, ParquetReader) and part.reader.schema and isinstance(dtype, pl.Datetime):
            differs = ~parsed(spec, dtype, decimal).cast(pl.Datetime("us")).is_between(*_NANOSECOND_YEARS)
        elif dtype in (pl.Date, pl.Null) or (kind is Kind.TIMESTAMP and not spec.format):
            return None
        else:
            differs = parsed(spec, dtype, decimal) != parsed(replace(spec, decides_period=True), dtype, decimal)
    elif dtype == pl.Binary:
        differs = cells.bin.size() == 16
    elif kind is Kind.CATEGORY and labels & {*BITS, "0", "1"}:
        twins = {
            other for word, bit in BITS.items() for own, other in ((word, str(bit)), (str(bit), word)) if own in labels
        }
        differs = spelt(cells, dtype).str.to_lowercase().is_in(twins - labels)
    else:
        return None
    return differs
