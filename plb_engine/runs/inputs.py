"""Before any spend: no output may replace what a run reads, or be taken for data by the next run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from plb_engine.dataset.databases.opening import database_file
from plb_engine.dataset.files import file_identity, find_files, is_url
from plb_engine.dataset.spec import DatabaseTable, DatasetSpec
from plb_engine.errors import InputError
from plb_engine.ledger.files import LedgerFiles
from plb_engine.ledger.ledger import Ledger
from plb_engine.output_files import check_writable

_WRITTEN_TABLES = (".csv", ".parquet", ".jsonl")


def check_outputs(
    outputs: Iterable[Path], spec: DatasetSpec | None, files: Iterable[Path] = (), sources: Iterable[Path] = ()
) -> None:
    """`files` are the settings that the run reads beside the dataset's, and `sources` any other tables or globs."""
    locations = [*(_locations(spec) if spec else ()), *((Path(), str(source)) for source in sources)]
    inputs = [*files, *_ledger_files(spec), *(spec.files if spec else ())]
    for folder, location in locations:
        with suppress(InputError):  # A source that is needed and is not there is refused when it is opened.
            inputs += map(Path, find_files([location], folder, location))
    patterns = [Path(os.path.realpath(folder / os.path.expanduser(location))).parts for folder, location in locations]
    read, written = set(map(file_identity, inputs)), set()
    for path in outputs:
        check_writable(path)
        if file_identity(path) in read:
            raise InputError("This output would overwrite an input.", place=str(path), fix="Choose another path.")
        if file_identity(path) in written:
            raise InputError("Two outputs would be written to this one file.", place=str(path), fix="Rename one.")
        if any(_covers(pattern, Path(os.path.realpath(path)).parts) for pattern in patterns):
            fix = "Choose a path that `source` does not cover."
            raise InputError("The next run would read this output as data.", place=str(path), fix=fix)
        written.add(file_identity(path))


def _locations(spec: DatasetSpec) -> Iterator[tuple[Path, str]]:
    for table in spec.tables.values():
        if isinstance(table.source, tuple):
            yield from ((table.folder, location) for location in table.source if not is_url(location))
        elif isinstance(table.source, DatabaseTable) and (path := database_file(table.source, table.folder)):
            yield Path(), str(path)


def _ledger_files(spec: DatasetSpec | None) -> Iterator[Path]:
    for ledger in [Ledger.default(), *([Ledger(spec.ledger)] if spec and spec.ledger else [])]:
        files = LedgerFiles(ledger.path)
        yield from (files.database, files.log, files.head, files.lock)


def _covers(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Whether a glob matches a file, or a folder above it that would be searched for tables."""
    if not pattern:
        return not path or path[-1].lower().endswith(_WRITTEN_TABLES)
    if pattern[0] == "**":
        return any(_covers(pattern[1:], path[skipped:]) for skipped in range(len(path)))
    return bool(path) and (path[0] == pattern[0] or fnmatch(path[0], pattern[0])) and _covers(pattern[1:], path[1:])
