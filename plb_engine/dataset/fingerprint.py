"""A hash of a source's content, by which a repeated request is known to be on unchanged data."""

import os
from collections.abc import Mapping, Sequence

import polars as pl
import xxhash

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import file_digest
from plb_engine.dataset.formats.opening import is_lake
from plb_engine.dataset.formats.snapshot import SnapshotReader
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.spec import TableSpec


def hashed_files(table: TableSpec, parts: Sequence[SourcePart]) -> list[str]:
    """The files whose bytes stand for their rows."""
    places = (part.reader.place for part in parts if isinstance(table.source, tuple))
    return [place for place in places if os.path.isfile(place) and not is_lake(place)]


def fingerprint(table: TableSpec, parts: Sequence[SourcePart], known: Mapping[str, str]) -> str:
    """`known` has the digests of any files that were hashed already."""
    digests, files = [], set(hashed_files(table, parts))
    for part in parts:
        with reading(part.reader.place):
            reader = part.reader
            if reader.place in files:
                content = known.get(reader.place) or file_digest(reader.place)
                if reader.place.lower().endswith((".sas7bdat", ".xpt")) and isinstance(reader, SnapshotReader):
                    content = reader.digest  # Its labels are in another file.
            else:
                content = reader.digest if isinstance(reader, SnapshotReader) else _of_rows(part)
        digests.append(repr((content, sorted(part.constants.items()))))
    return xxhash.xxh3_128_hexdigest("".join(sorted(digests)).encode())


def _of_rows(part: SourcePart) -> str:
    """Sums of row hashes, which ignore row order. Another Polars may hash otherwise, and then a repeat is charged."""
    names = list(part.positions)
    (rows,) = part.read(names, {})
    labelled = rows.with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))
    sums = [pl.struct(pl.all()).hash(seed).cast(pl.Int128).sum().alias(str(seed)) for seed in (1, 2)]
    types = [part.dtype(name) for name in names]
    return repr((labelled.select(*sums, pl.len()).collect().row(0), names, types))
