"""Which format a file has, by its extension and by its first bytes."""

import os
import re
import zipfile

from plb_engine.dataset.formats.streams import PACKED, TextFile, zip_member

TEXT_KINDS = ("CSV", "JSON")
_EXTENSIONS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "Parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "Arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "workbook"),
    **dict.fromkeys((".sav", ".zsav"), "SPSS"),
    ".dta": "Stata",
    ".sas7bdat": "SAS",
    ".xpt": "SAS transport",
}
_SIGNATURES = {
    "Parquet": rb"PAR1[\0-\x1f]",
    "Arrow": rb"ARROW1\0|\xff\xff\xff\xff",
    "workbook": rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(?:\[Content_Types\]|_rels/|xl/|docProps/|opendocument\.spreadsheet)",
    "SPSS": rb"\$FL[23]@",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "SQLite": rb"SQLite format 3\0",
    "DuckDB": rb".{8}DUCK..\0\0",
    "gzip": rb"\x1f\x8b",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
    "bzip2": rb"BZh[1-9]1AY",
    "xz": rb"\xfd7zXZ",
    "7z": rb"7z\xbc\xaf",
    "tar": rb".{257}ustar[\0 ]",
    "ORC": rb"ORC[\0-\x08\x0e-\x1f]|ORC\n[\0-\x1f]",
    "Avro": rb"Obj\x01",
    "HDF5": rb"\x89HDF",
    "R": rb"(?:RD[AX][23]\n)?X\n\0",
    "pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-",
    "Access": rb"\0\x01\0\0Standard ",
}
ARCHIVES = ("gzip", "Zstandard", "zip", "bzip2", "xz", "7z", "tar")


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", location))


def extension(path: str) -> str:
    """That of the table, inside any packing."""
    stem, suffix = os.path.splitext(path.lower())
    if suffix == ".zip" and not is_url(path):
        with zipfile.ZipFile(path) as archive:
            return os.path.splitext(zip_member(archive, path).lower())[1]
    return os.path.splitext(stem)[1] if suffix in PACKED else suffix


def kind_by_name(path: str) -> str | None:
    return _EXTENSIONS.get(extension(path))


def kind_by_content(path: str, *, unpack: bool = True) -> str | None:
    """None for text, and for binary formats that are not known."""
    with open(path, "rb") as file:
        start = TextFile(path).first_bytes(512) if unpack and path.lower().endswith(PACKED) else file.read(512)
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)
