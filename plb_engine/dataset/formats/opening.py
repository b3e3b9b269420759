"""From a path to the adapter for its format."""

import os

from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.arrow_files import open_arrow, open_parquet, open_url
from plb_engine.dataset.formats.json_lines import open_json
from plb_engine.dataset.formats.kinds import ARCHIVES, TEXT_KINDS, is_url, kind_by_content, kind_by_name
from plb_engine.dataset.formats.lakes import ICEBERG_METADATA, open_lake
from plb_engine.dataset.formats.layout import open_delimited
from plb_engine.dataset.formats.reader import TableReader
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.statistical import STATISTICAL_KINDS, open_statistical
from plb_engine.dataset.formats.streams import PACKED
from plb_engine.errors import InputError

_BINARY = ("Parquet", "Arrow", "workbook")
_PACKINGS = {"gzip": ".gz", "Zstandard": ".zst", "zip": ".zip"}


def open_file(path: str, request: ColumnRequest) -> TableReader:
    """Binary formats are known by their first bytes, and text by its extension. Other text is taken for delimited."""
    with reading(path):
        if is_url(path):
            if (named := kind_by_name(path)) not in (None, "Parquet", "Arrow"):
                raise InputError("Only Parquet and Arrow are read from a URL.", place=path, fix="Download the file.")
            return open_url(path, arrow=named == "Arrow")
        if is_lake(path):
            return open_lake(path, request)
        kind, table = kind_of(path), request.table
        if kind == "JSON":
            return open_json(path, list(map(table.names_of, request.columns)), table.csv.encoding)
        if kind == "CSV":
            return open_delimited(path, request.names, table.csv)
        if kind in STATISTICAL_KINDS:
            return open_statistical(path, kind, request)
        if kind == "workbook":
            from plb_engine.dataset.formats.workbooks import open_workbook  # Its XML parser is slow to import.

            return open_workbook(path, request)
        return open_parquet(path, request) if kind == "Parquet" else open_arrow(path, request)


def is_lake(path: str) -> bool:
    return os.path.isdir(path) or (path.endswith(ICEBERG_METADATA) and os.path.dirname(path).endswith("metadata"))


def kind_of(path: str) -> str:
    """A format that is read, or else a refusal that says what the file is."""
    if not os.path.isfile(path):
        raise InputError("This is not a regular file.", place=path, fix="Save the table to a file.")
    packing = os.path.splitext(path.lower())[1]
    if packing in PACKED and _PACKINGS.get(kind_by_content(path, unpack=False) or "") != packing:
        raise InputError(f"The file is not packed as its extension, {packing}, says.", place=path, fix="Rename it.")
    named, found = kind_by_name(path), kind_by_content(path)
    kind = "workbook" if (named, found) == ("workbook", "zip") else found or named or "CSV"
    if found is None and kind not in TEXT_KINDS:
        reason = f"The file is empty, or is not the {kind} file that its extension says."
        fix = "If it is text, give it the extension .csv or .json. If not, export it again."
    elif kind in ("SQLite", "DuckDB"):
        reason, fix = (
            f"This is a {kind} database.",
            "Write `source: {database: FILE, table: NAME}`, or give `plb init` a --table.",
        )
    elif kind in ARCHIVES:
        reason = f"This is a {kind} archive."
        fix = f"Add {_PACKINGS[kind]} to its name." if kind in _PACKINGS and packing not in PACKED else "Unpack it."
    elif kind not in (*TEXT_KINDS, *_BINARY, *STATISTICAL_KINDS):
        reason, fix = f"{kind} files are not read.", "Export the table as Parquet or CSV."
    elif kind not in TEXT_KINDS and packing in PACKED:
        reason, fix = f"A packed {kind} file is not read.", "Unpack it."
    else:
        return kind
    raise InputError(reason, place=path, fix=fix, code="unread-format")
