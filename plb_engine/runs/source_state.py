"""A job's sources as they were when it began. A person could be counted twice across two versions of a file."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from datetime import date

import polars as pl

from plb_engine.dataset.failures import reading, source_changed
from plb_engine.dataset.files import find_files, is_url
from plb_engine.dataset.fingerprint import hashed_files
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.dataset.via import linked_tables
from plb_engine.errors import RunFailure
from plb_engine.execution.failures import without_cells
from plb_engine.execution.hashing import FileDigests
from plb_engine.execution.placement import HERE, Placement
from plb_engine.runs.period_rows import period_rows

LOOKUP_CHANGED = "lookup-changed"


class SourceState:
    def __init__(
        self,
        spec: DatasetSpec,
        periods: Sequence[date] | None = None,
        placement: Placement = HERE,
        held: ExitStack | None = None,
    ) -> None:
        """Any hashing that is still under way ends with `held`."""
        self._stamps = {name: _stamps(table) for name, table in spec.tables.items()}
        self.sources = {name: open_source(table) for name, table in spec.tables.items()}
        paths = {path for source in self.sources.values() for path in hashed_files(source.table, source.parts)}
        self._spec, self._periods, self._known = spec, None, dict[str, str]()
        with reading(spec.main.place):
            self._digests = FileDigests(sorted(paths), placement)
        (held or ExitStack()).callback(self._digests.close)
        # Without times, only a fingerprint from before the rows are read can show that they changed.
        self.is_being_hashed = self._digests.are_under_way and not any(map(self._is_opaque, self.sources))
        if not self.is_being_hashed:
            self._fingerprints()
        if periods and not spec.main.paired_from:
            self._periods = without_cells(lambda: period_rows(self.sources, periods, placement))
        self.has_empty_periods = self._periods is not None and self._periods.has_empty_table

    def _fingerprints(self) -> dict[str, str]:
        if not self._known:
            digests = self._digests.finished()
            self._known = {name: source.fingerprint(digests) for name, source in self.sources.items()}
        return self._known

    @property
    def fingerprint(self) -> str:
        files = self._spec.main.paired_from
        return f"{'+'.join(files.fingerprints)} by {files.row_id}" if files else "+".join(self._fingerprints().values())

    @property
    def former_fingerprint(self) -> str | None:
        """What version 0.1.0 stored a comparison under. It is only ever looked up, as it shows who was paired."""
        return "+".join(self._fingerprints().values()) if self._spec.main.paired_from else None

    @property
    def private_fingerprints(self) -> list[str]:
        files = self._spec.main.paired_from
        return list(files.fingerprints) if files else self._of_tables(public=False)

    @property
    def period_fingerprint(self) -> str | None:
        """Of the rows in `periods`, and of the public tables."""
        return "+".join([self._periods.fingerprint, *self._of_tables(public=True)]) if self._periods else None

    def _of_tables(self, *, public: bool) -> list[str]:
        return [each for name, each in self._fingerprints().items() if self._spec.tables[name].public == public]

    def _is_opaque(self, name: str) -> bool:
        return isinstance(self.sources[name].table.source, pl.LazyFrame) or any(map(is_url, self._stamps[name]))

    def require_lookups(self, compiled: Mapping[str, str]) -> None:
        """Otherwise an answer from a lookup table's old rows would be stored under the fingerprint of its new ones."""
        for name, fingerprint in compiled.items():
            if self._fingerprints()[name] != fingerprint:
                reason, place = "This table changed after the SQL was compiled.", self.sources[name].table.place
                raise RunFailure(reason, place=place, fix="Run again.", code=LOOKUP_CHANGED)

    def require_unchanged(self, tables: Collection[str]) -> None:
        """Local files are judged by their times and sizes. URLs and lazy frames have none, and are read again."""
        for name in {*tables, *linked_tables({name: source.table for name, source in self.sources.items()})}:
            source, stamps = self.sources[name], self._stamps[name]
            if any(_stamp(path) != stamp for path, stamp in stamps.items()) or (
                self._is_opaque(name) and open_source(source.table).fingerprint() != self._fingerprints()[name]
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
