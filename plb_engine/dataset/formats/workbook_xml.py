"""What the reader of workbooks does not show or cannot take, found in the sheets' XML."""

import io
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from plb_engine.dataset.formats.streams import check_expansion
from plb_engine.errors import InputError

MAX_CELLS = 50_000_000
_NEWER_ERROR = rb'(t="e"[^>]*>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>)#[^<]*'


@dataclass(frozen=True)
class MergedCells:
    first_row: int
    """Counted from 0, like the column."""
    column: int
    name: str


@dataclass(frozen=True)
class WorkbookXml:
    content: bytes
    """The file, with every error cell of a kind that the reader knows."""
    merged: dict[str, list[MergedCells]] = field(default_factory=dict)
    """For each sheet, the cells that are merged downwards."""


def inspect_workbook(path: str) -> WorkbookXml:
    content = Path(path).read_bytes()
    if not content.startswith(b"PK"):
        return WorkbookXml(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_expansion(sum(entry.file_size for entry in archive.infolist()), len(content), path)
        merged, mended = {}, {}
        for sheet, member in _sheets(archive).items():
            xml = archive.read(member)
            _check_size(xml, path)
            ranges = re.findall(rb'mergeCell ref="(([A-Z]+)(\d+):[A-Z]+(\d+))"', xml)
            merged[sheet] = [
                MergedCells(int(top) - 1, _number(column) - 1, name.decode())
                for name, column, top, bottom in ranges
                if top != bottom
            ]
            if b't="e"' in xml:
                mended[member] = re.sub(_NEWER_ERROR, rb"\1#N/A", xml)
        if not mended:
            return WorkbookXml(content, merged)
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as out:
            for member in archive.namelist():
                out.writestr(member, mended.get(member) or archive.read(member))
        return WorkbookXml(copy.getvalue(), merged)


def _sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each sheet's name and its member of the archive."""
    lists = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    if not set(lists) <= set(members := archive.namelist()):
        return {}
    book, links = (ElementTree.fromstring(archive.read(name)) for name in lists)
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
    found = {
        sheet.get("name", ""): targets.get(value, "")
        for sheet in book.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return {name: member for name, member in found.items() if member in members}


def _check_size(xml: bytes, path: str) -> None:
    """The reader holds a sheet's whole rectangle, so one cell in a far corner could exhaust memory."""
    corner = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"', xml[:4096])
    if corner and _number(corner[1]) * int(corner[2]) > MAX_CELLS:
        fix = "Delete any stray cells far from the table, or save it as CSV."
        raise InputError(f"A sheet spans over the limit of {MAX_CELLS:,} cells.", place=path, fix=fix)


def _number(column: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), column, 0)
