"""From what `source` says to files."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import xxhash

from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.kinds import extension, is_url, kind_by_name
from plb_engine.dataset.formats.lakes import lake_kind
from plb_engine.errors import InputError

__all__ = ["file_digest", "file_identity", "find_files", "is_url", "partition_values"]

_BLOCK_BYTES = 1 << 20
_HIDDEN = (".", "_", "~$")
_OFTEN_NOTES = (".json", ".xls", ".xlsb", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
"""Beside tables of another format, these are more often a schema or a codebook."""


def find_files(locations: Sequence[str], folder: Path, place: str, passed_over: list[str] | None = None) -> list[str]:
    """Every file once, however many entries or links lead to it: a file read twice would count its people twice.

    A Delta or Iceberg table counts as one file. `passed_over` is given the other files in the folders that are read.
    """
    others: list[str] = []
    found: dict[object, str] = {}
    for location in locations:
        for path in (
            [location] if is_url(location) else _local_files(os.path.expanduser(location), folder, place, others)
        ):
            found.setdefault(path if is_url(path) else file_identity(path), path)
    if passed_over is not None:
        passed_over += [path for path in others if file_identity(path) not in found]
    return list(found.values())


def file_identity(path: str | Path) -> object:
    """Equal for every name of one file, even where letter case is ignored. Some file systems number files poorly."""
    with suppress(OSError):
        if (status := os.stat(path)).st_ino:
            return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return os.path.realpath(path)


def file_digest(path: str, is_wanted: Callable[[], bool] = lambda: True) -> str:
    """It is given up once it is no longer wanted."""
    digest, block = xxhash.xxh3_128(), memoryview(bytearray(_BLOCK_BYTES))
    with open(path, "rb", buffering=0) as file:
        while length := file.readinto(block):
            if not is_wanted():
                raise CancelledError
            digest.update(block[:length])
    return digest.hexdigest()


def _local_files(location: str, folder: Path, place: str, others: list[str]) -> list[str]:
    if os.path.exists(folder / location):
        matches = [location]
    else:
        # Brackets are more often part of a name than a set of characters, so they are first tried as written.
        matches = glob.glob(location.replace("[", "[[]"), root_dir=folder, recursive=True)
        matches = matches or glob.glob(location, root_dir=folder, recursive=True)
        fixed = len(Path(re.split(r"[*?]", location)[0] + "x").parts) - 1
        matches = [match for match in sorted(matches) if not _is_hidden(Path(match).parts[fixed:])]
    paths = [os.path.join(folder, match) for match in matches]
    files = [file for path in paths for file in (_tables_in(path, place, others) if os.path.isdir(path) else [path])]
    if not files:
        fix = "Check `source`. A relative path starts from the dataset file's folder."
        fix = "To read files with another extension, name them by a glob, as in `data/*.txt`." if others else fix
        raise InputError(f"There is no data file at {folder / location}.", place=place, fix=fix)
    return files


def _is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith(_HIDDEN) and "=" not in part for part in parts)


def _tables_in(folder: str, place: str, others: list[str]) -> list[str]:
    """The tables in and below a folder. An unreadable subfolder is an error, not a gap."""

    def refuse(error: OSError) -> None:
        raise error

    files, lakes = [], {}
    with reading(folder):
        for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
            if {"_delta_log", ".hoodie", "metadata"} & set(folders) and (kind := lake_kind(parent)):
                lakes[parent], folders[:] = kind, []
                continue
            folders[:] = [name for name in folders if not _is_hidden([name])]
            files += [os.path.join(parent, name) for name in names if not _is_hidden([name])]
        kinds = {path: kind for path in files if (kind := kind_by_name(path))}
        tables = lakes | {path: kind for path, kind in kinds.items() if extension(path) not in _OFTEN_NOTES} or kinds
    if len(formats := sorted(set(tables.values()))) > 1 or len(lakes) > 1:
        fix = "Choose the files with a glob, as in `source: data/*.csv`, or name one table's folder."
        held = f"{' and '.join(formats)} files" if formats[1:] else f"several {formats[0]} tables"
        raise InputError(f"{folder} holds {held}, which may be copies.", place=place, fix=fix)
    others += sorted(set(files) - set(tables))
    return sorted(tables)


def partition_values(path: str) -> dict[str, str | None]:
    """The columns that Hive's `name=value` folders give a file."""
    pairs = [part.split("=", 1) for part in os.path.dirname(path).split(os.sep) if "=" in part and not is_url(path)]
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}
