"""A job's sources as they were when it began. A person could be counted twice across two versions of a file."""

import os
from collections.abc import Collection, Sequence
from datetime import date

import polars as pl

from plb_engine.dataset.failures import reading, source_changed
from plb_engine.dataset.files import find_files, is_url
from plb_engine.dataset.fingerprint import hashed_files
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.dataset.via import linked_tables
from plb_engine.execution.failures import without_cells
from plb_engine.execution.hashing import file_digests
from plb_engine.execution.placement import HERE, Placement
from plb_engine.runs.period_rows import period_rows


class SourceState:
    def __init__(self, spec: DatasetSpec, periods: Sequence[date] | None = None, placement: Placement = HERE) -> None:
        self._stamps = {name: _stamps(table) for name, table in spec.tables.items()}
        self.sources = {name: open_source(table) for name, table in spec.tables.items()}
        paths = {path for source in self.sources.values() for path in hashed_files(source.table, source.parts)}
        digests = file_digests(sorted(paths), placement)
        self._fingerprints = {name: source.fingerprint(digests) for name, source in self.sources.items()}
        self.fingerprint = "+".join(self._fingerprints.values())
        self.private_fingerprints = [each for name, each in self._fingerprints.items() if not spec.tables[name].public]
        self.former_fingerprint: str | None = None
        """What version 0.1.0 stored a comparison under. It is only ever looked up, as it shows who was paired."""
        if files := spec.main.paired_from:
            self.former_fingerprint = self.fingerprint
            self.fingerprint = f"{'+'.join(files.fingerprints)} by {files.row_id}"
            self.private_fingerprints = list(files.fingerprints)
        self.period_fingerprint: str | None = None
        """Of the rows in `periods`, and of the public tables."""
        self.has_empty_periods = False
        if periods and not files:
            rows = without_cells(lambda: period_rows(self.sources, periods))
            public = [each for name, each in self._fingerprints.items() if spec.tables[name].public]
            self.period_fingerprint, self.has_empty_periods = "+".join([rows.fingerprint, *public]), rows.is_empty

    def require_unchanged(self, tables: Collection[str]) -> None:
        """Local files are judged by their times and sizes. URLs and lazy frames have none, and are read again."""
        for name in {*tables, *linked_tables({name: source.table for name, source in self.sources.items()})}:
            source, stamps = self.sources[name], self._stamps[name]
            is_opaque = isinstance(source.table.source, pl.LazyFrame) or any(map(is_url, stamps))
            if any(_stamp(path) != stamp for path, stamp in stamps.items()) or (
                is_opaque and open_source(source.table).fingerprint() != self._fingerprints[name]
            ):
                raise source_changed(source.table.place)


def _stamps(table: TableSpec) -> dict[str, object]:
    with reading(table.place):
        paths = find_files(table.source, table.folder, table.place) if isinstance(table.source, tuple) else []
        return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> object:
    if is_url(path) or not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
