"""A hash of a source's content, by which a repeated request is known to be on unchanged data."""

from collections.abc import Sequence

import polars as pl
import xxhash

from plb_engine.dataset.failures import reading
from plb_engine.dataset.files import is_url
from plb_engine.dataset.parts import Part
from plb_engine.dataset.spec import TableSpec

_CHUNK_BYTES = 2**18


def fingerprint(table: TableSpec, parts: Sequence[Part]) -> str:
    digests = []
    for part in parts:
        with reading(part.reader.place):
            is_file = isinstance(table.source, tuple) and not is_url(part.reader.place)
            content = _of_file(part.reader.place) if is_file else _of_rows(part)
        digests.append(repr((content, sorted(part.constants.items()))))
    return xxhash.xxh3_128_hexdigest("".join(sorted(digests)).encode())


def _of_file(path: str) -> str:
    digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK_BYTES))
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()


def _of_rows(part: Part) -> str:
    """Sums of row hashes, which ignore row order. Another Polars may hash otherwise, and then a repeat is charged."""
    names = list(part.positions)
    (rows,) = part.read(names, {})
    labelled = rows.with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))
    sums = [pl.struct(pl.all()).hash(seed).cast(pl.Int128).sum().alias(str(seed)) for seed in (1, 2)]
    types = [part.dtype(name) for name in names]
    return repr((labelled.select(*sums, pl.len()).collect().row(0), names, types))
