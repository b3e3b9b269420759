"""From what `source` says to files, and from a file to its reader."""

import glob
import os
import re
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.columnar import open_arrow, open_parquet, open_url
from plb_engine.dataset.formats.excel import open_excel
from plb_engine.dataset.formats.json_lines import open_json
from plb_engine.dataset.formats.layout import open_delimited
from plb_engine.dataset.formats.reader import Reader
from plb_engine.dataset.formats.streams import PACKED, zip_member
from plb_engine.dataset.spec import CsvOptions
from plb_engine.errors import InputError

_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "Parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "Arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSON Lines"),
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
}
_NOT_READ = (
    ".xls",
    ".xlsb",
    ".ods",
    ".numbers",
    ".bz2",
    ".xz",
    ".7z",
    ".tar",
    ".tgz",
    ".sav",
    ".dta",
    ".db",
    ".duckdb",
)
_HIDDEN = (".", "_", "~$")


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", location))


def find_files(locations: Sequence[str], folder: Path, place: str) -> list[str]:
    """Every file once, however many entries or links lead to it: a file read twice would count its people twice."""
    found: dict[object, str] = {}
    for location in locations:
        for path in [location] if is_url(location) else _local_files(os.path.expanduser(location), folder, place):
            found.setdefault(path if is_url(path) else file_identity(path), path)
    return list(found.values())


def file_identity(path: str | Path) -> object:
    """Equal for every name of one file, even where letter case is ignored. Some file systems number files poorly."""
    with suppress(OSError):
        if (status := os.stat(path)).st_ino:
            return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return os.path.realpath(path)


def _local_files(location: str, folder: Path, place: str) -> list[str]:
    if os.path.exists(folder / location):
        matches = [location]
    else:
        # Brackets are more often part of a name than a set of characters, so they are first tried as written.
        matches = glob.glob(location.replace("[", "[[]"), root_dir=folder, recursive=True)
        matches = matches or glob.glob(location, root_dir=folder, recursive=True)
        fixed = len(Path(re.split(r"[*?]", location)[0] + "x").parts) - 1
        matches = [match for match in sorted(matches) if not _is_hidden(Path(match).parts[fixed:])]
    paths = [os.path.join(folder, match) for match in matches]
    files = [file for path in paths for file in (_tables_in(path, place) if os.path.isdir(path) else [path])]
    if not files:
        fix = "Check `source`. A relative path starts from the dataset file's folder."
        raise InputError(f"There is no data file at {folder / location}.", place=place, fix=fix)
    return files


def _is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith(_HIDDEN) and "=" not in part for part in parts)


def _tables_in(folder: str, place: str) -> list[str]:
    """The tables in and below a folder. An unreadable subfolder is an error, not a gap."""

    def refuse(error: OSError) -> None:
        raise error

    found = []
    with reading(folder):
        for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
            if {"_delta_log", ".hoodie"} & set(folders):
                fix = "Export its current rows to Parquet, or pass them as a Polars frame."
                raise InputError(f"{parent} is a versioned table, whose files include old rows.", place=place, fix=fix)
            folders[:] = [name for name in folders if not _is_hidden([name])]
            paths = [os.path.join(parent, name) for name in names if not _is_hidden([name])]
            found += [path for path in paths if _suffix(path) in _FORMATS]
        formats = sorted({_FORMATS[_suffix(path)] for path in found})
    if len(formats) > 1:
        fix = "Choose the files with a glob, as in `source: data/*.csv`."
        raise InputError(f"{folder} holds {' and '.join(formats)} files, which may be copies.", place=place, fix=fix)
    return sorted(found)


def _suffix(path: str) -> str:
    """The extension of the table, inside any packing."""
    stem, suffix = os.path.splitext(path.lower())
    if suffix == ".zip" and not is_url(path):
        with zipfile.ZipFile(path) as archive:
            return os.path.splitext(zip_member(archive, path).lower())[1]
    return os.path.splitext(stem)[1] if suffix in PACKED else suffix


def partition_values(path: str) -> dict[str, str | None]:
    """The columns that Hive's `name=value` folders give a file."""
    pairs = [part.split("=", 1) for part in os.path.dirname(path).split(os.sep) if "=" in part and not is_url(path)]
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def open_file(path: str, wanted: Collection[str], csv: CsvOptions, sheet: str | None) -> Reader:
    """The reader for a file's extension. A file with an unknown one is taken for delimited text."""
    with reading(path):
        suffix = _suffix(path)
        kind = "JSON Lines" if suffix == ".json" else _FORMATS.get(suffix)
        if is_url(path):
            if kind not in (None, "Parquet", "Arrow"):
                raise InputError("Only Parquet and Arrow are read from a URL.", place=path, fix="Download the file.")
            return open_url(path, arrow=kind == "Arrow")
        packed_binary = kind in ("Parquet", "Arrow", "Excel") and path.lower().endswith(PACKED)
        if suffix in _NOT_READ or packed_binary or not os.path.isfile(path):
            fix = "Save it as Parquet, Arrow, xlsx, CSV or JSON Lines. The last two may be .gz, .zst or .zip."
            raise InputError("This kind of file is not read.", place=path, fix=fix)
        match kind:
            case "Parquet":
                return open_parquet(path)
            case "Arrow":
                return open_arrow(path)
            case "JSON Lines":
                return open_json(path, [(name,) for name in wanted], csv.encoding)
            case "Excel":
                return open_excel(path, wanted, sheet, csv.decimal)
            case _:
                return open_delimited(path, wanted, csv)
