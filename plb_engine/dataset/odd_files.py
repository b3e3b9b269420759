"""Which of a source's many files to check: some evenly spaced, and for each way to write a cell, its keenest user."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from plb_engine.dataset.cleaning import column, parsed
from plb_engine.dataset.formats.delimited import DelimitedReader
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import ColumnSpec, TableSpec

EVENLY_SPACED = 8
_MOST_ODD = 24
_FILE = "__file"


def files_to_check(table: TableSpec, parts: Sequence[SourcePart], specs: Sequence[ColumnSpec]) -> list[SourcePart]:
    if len(parts) <= EVENLY_SPACED:
        return list(parts)
    chosen = evenly_spaced(len(parts))
    habits = [
        _habits(rows, spec, table.csv.decimal)
        for rows in _first_rows(parts, [spec.name for spec in specs])
        for spec in specs
        if spec.name in rows.columns
    ]
    if habits:
        ranked = pl.concat(habits).sort("share", "len", _FILE, descending=True)
        chosen.update(
            ranked.unique(["column", "shape", "readable"], keep="first", maintain_order=True)[_FILE][:_MOST_ODD]
        )
    return [parts[position] for position in sorted(chosen)]


def evenly_spaced(files: int) -> set[int]:
    return {round(i * (files - 1) / (EVENLY_SPACED - 1)) for i in range(EVENLY_SPACED)}


def _first_rows(parts: Sequence[SourcePart], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The columns that are stored as text. Delimited files that are alike are parsed as one, which is far quicker."""
    alike: dict[tuple[object, tuple[tuple[str, int], ...]], list[int]] = defaultdict(list)
    for position, part in enumerate(parts):
        stored = {name: at for name, at in part.positions.items() if name in names and part.dtype(name) == pl.String}
        if stored:
            rules = part.reader.rules if isinstance(part.reader, DelimitedReader) else None
            alike[rules, tuple(stored.items())].append(position)
    for (_, columns), positions in alike.items():
        stored, readers = dict(columns), [parts[position].reader for position in positions]
        if isinstance(first := readers[0], DelimitedReader):
            lines = [reader.first_lines for reader in readers if isinstance(reader, DelimitedReader)]
            files = pl.Series(_FILE, np.repeat(positions, list(map(len, lines))), pl.Int64)
            yield first.rows_of_lines([line for each in lines for line in each], stored).with_columns(files)
        else:
            samples = (reader.sample(stored).head(100) for reader in readers)
            yield pl.concat(
                rows.with_columns(pl.lit(at, pl.Int64).alias(_FILE))
                for rows, at in zip(samples, positions, strict=True)
            )


def _habits(rows: pl.DataFrame, spec: ColumnSpec, decimal: str | None) -> pl.DataFrame:
    """Each file's share of cells of each shape. Three digits after a mark stay apart, as they may be thousands."""
    text = column(spec.name).str.strip_chars()
    shape = (
        text.str.replace_all(r"([.,])[0-9]{3}\b", "${1}T")
        .str.replace_all("[0-9]+", "9")
        .str.replace_all(r"\p{L}{2,}", "a")
    )
    cells = rows.select(_FILE, shape=shape, readable=parsed(spec, pl.String(), decimal).is_not_null())
    counts = cells.filter(pl.col("shape") != "").group_by(_FILE, "shape", "readable").len()
    return counts.with_columns(column=pl.lit(spec.name), share=pl.col("len") / pl.col("len").sum().over(_FILE))
