"""A text file, packed or not, as bounded blocks of whole UTF-8 lines."""

import codecs
import gzip
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import numpy as np

from plb_engine.documents import without_fences
from plb_engine.errors import InputError

PACKED = (".gz", ".zst", ".zip")
BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 256 * 2**10
MAX_LINE_BYTES = 2**20
FIRST_LINES = 40
"""What a reader keeps of each file, to compare it with the others."""
_READ_AHEAD_BYTES = 2**17
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
FREE_EXPANSION = 64 * 2**20
MAX_EXPANSION = 200
"""An archive may unpack to FREE_EXPANSION bytes, and this many more for each of its own."""


def check_expansion(unpacked: int, packed: int, place: str) -> None:
    if unpacked > FREE_EXPANSION + MAX_EXPANSION * packed:
        reason = f"The archive unpacks past the limit of 64 MB plus {MAX_EXPANSION} times its size."
        raise InputError(reason, place=place, fix="If you trust it, unpack it and use the table inside.")


def long_line(place: str) -> InputError:
    return InputError(
        "A line is over the limit of 1 MB.",
        place=place,
        fix="Check that the file is a table: rows, or JSON objects in lines or in an array.",
    )


def zip_member(archive: zipfile.ZipFile, place: str) -> str:
    """The one table in a zip file."""
    paths = [PurePosixPath(entry.filename) for entry in archive.infolist() if not entry.is_dir()]
    names = [str(path) for path in paths if not any(part.startswith((".", "__MACOSX")) for part in path.parts)]
    names = [name for name in names if name.lower().endswith((".csv", ".tsv", ".jsonl", ".ndjson"))] or names
    if len(names) != 1:
        fix = "Unpack it, and set `source` to the file or folder that you mean."
        raise InputError(f"The zip file holds {len(names)} files, and must hold one.", place=place, fix=fix)
    entry = archive.getinfo(names[0])
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("The zip file has a password or an unusual compression.", place=place, fix="Unpack it.")
    check_expansion(entry.file_size, entry.compress_size, place)
    return names[0]


@dataclass(frozen=True)
class TextFile:
    path: str
    encoding: str | None = None
    check_end: Callable[[bytes], None] | None = None
    """Is given the last lines, and may raise, whenever reading gets to them."""
    recut: Callable[[Iterator[bytes]], Iterator[bytes]] | None = None
    """Makes lines of text whose rows are not lines."""

    @classmethod
    def at(cls, path: str, encoding: str | None) -> Self:
        """A byte order mark says more about this file than a setting for all files does."""
        file = cls(path)
        if file.packing:
            file._refuse_bomb()
        start = file.first_bytes(4)
        if start.startswith(codecs.BOM_UTF8):
            return cls(path, encoding and "utf-8")
        return cls(path, next((name for name, marks in _BYTE_ORDER_MARKS.items() if start.startswith(marks)), encoding))

    def first_bytes(self, count: int) -> bytes:
        with open(self.path, "rb") as packed, ExitStack() as stack:
            return bytes(self._unpacked(packed, stack).read(count))

    def start(self) -> bytes:
        """The first text, wherever that ends."""
        with closing(self._chunks(HEAD_BYTES // 64, 0, None)) as chunks:
            return next(chunks, b"")

    @property
    def packing(self) -> str | None:
        suffix = Path(self.path).suffix.lower()
        return suffix if suffix in PACKED else None

    def head(self) -> bytes:
        """The first lines."""
        with closing(self._blocks(HEAD_BYTES, 0, None)) as blocks:
            return with_line_feeds(next(blocks, b""))

    @property
    def is_seekable(self) -> bool:
        return self.packing is None and self.encoding in (None, "utf-8")

    @property
    def size(self) -> int:
        return Path(self.path).stat().st_size

    def lines_before(self, offset: int, size: int) -> tuple[bytes, int]:
        """The whole lines within `size` bytes before `offset`, and where they end."""
        with open(self.path, "rb") as file:
            start = file.seek(max(offset - size, 0))
            window = file.read(offset - start)
        cut = window.rfind(b"\n") + 1
        lines = window[window.find(b"\n") + 1 if start else 0 : cut]
        return with_line_feeds(lines.decode(errors="replace").encode()), start + cut

    def ranges(self, max_rows: int, rows: int, may_follow: Callable[[bytes], bool]) -> list[tuple[int, int, int]]:
        """The start, end and rows of stretches of whole lines. `may_follow` judges the lines before a cut."""
        size = self.size
        step = max(size * max_rows // rows, 2 * MAX_LINE_BYTES)
        near = (self.lines_before(offset, 2 * MAX_LINE_BYTES) for offset in range(step, size, step))
        cuts = [0, *(end for lines, end in near if len(lines) > MAX_LINE_BYTES and may_follow(lines)), size]
        return [(start, end, rows * (end - start) // size) for start, end in pairwise(cuts)]

    def estimated_lines(self, head: bytes) -> int:
        size = self.size * (5 if self.packing else 1)
        return max(size, len(head)) * head.count(b"\n") // max(len(head), 1)

    def blocks(self, size: int = 0, start: int = 0, end: int | None = None) -> Generator[bytes, None, None]:
        """Blocks of lines that end in LF or CRLF. `start` and `end` need a file that `is_seekable`."""
        tail = b""
        for block in self._blocks(size, start, end):
            tail = (tail + block[-HEAD_BYTES:])[-HEAD_BYTES:]
            yield block
        if self.check_end and end in (None, self.size):
            self.check_end(tail if len(tail) < HEAD_BYTES else tail.partition(b"\n")[2])

    def _blocks(self, size: int, start: int, end: int | None) -> Generator[bytes, None, None]:
        with open(self.path, "rb") as file:
            is_fenced = file.read(6).removeprefix(codecs.BOM_UTF8).startswith(b"```")
        rest = b""
        with closing(self._chunks(size or BLOCK_BYTES, start, end)) as chunks:
            for chunk in self.recut(chunks) if self.recut else chunks:
                block, rest = _whole_lines(rest, chunk)
                if len(rest) > MAX_LINE_BYTES or _has_long_line(block):
                    raise long_line(self.path)
                if block:
                    yield self._checked(block, is_fenced)
        if rest:
            yield self._checked(rest + b"\n", is_fenced)

    def _chunks(self, size: int, start: int, end: int | None) -> Generator[bytes, None, None]:
        with open(self.path, "rb") as packed, ExitStack() as stack:
            offset = packed.seek(start)
            stream = self._unpacked(packed, stack)
            decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")("backslashreplace")
            while chunk := stream.read(size if end is None else min(size, end - offset)):
                if self.packing:
                    check_expansion(offset + len(chunk), packed.tell(), self.path)
                first, offset = not offset, offset + len(chunk)
                chunk = self._decoded(decoder, chunk) if self.encoding else chunk
                yield chunk.removeprefix(codecs.BOM_UTF8) if first else chunk

    def _refuse_bomb(self) -> None:
        """Unpack, keeping nothing, while the archive swells faster than its limit. `blocks` checks the rest."""
        with open(self.path, "rb") as packed, ExitStack() as stack:
            stream, unpacked = self._unpacked(packed, stack), 0
            while count := len(stream.read(2**20)):
                unpacked += count
                check_expansion(unpacked, packed.tell(), self.path)
                if unpacked < MAX_EXPANSION * (packed.tell() - _READ_AHEAD_BYTES):
                    return

    def _unpacked(self, packed: IO[bytes], stack: ExitStack) -> Any:
        if self.packing == ".gz":
            return stack.enter_context(gzip.open(packed))
        if self.packing == ".zst":
            import pyarrow

            return stack.enter_context(pyarrow.CompressedInputStream(packed, "zstd"))
        if self.packing == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(packed))
            return stack.enter_context(archive.open(zip_member(archive, self.path)))
        return packed

    def _decoded(self, decoder: codecs.IncrementalDecoder, chunk: bytes) -> bytes:
        try:
            return decoder.decode(chunk).encode(errors="backslashreplace")
        except UnicodeError:
            raise InputError(f"The file is not {self.encoding} text.", place=self.path, fix=_ENCODINGS) from None

    def _checked(self, block: bytes, is_fenced: bool) -> bytes:
        """Every block is checked whole, so that a refusal never depends on which columns a query reads."""
        try:
            if not block.isascii():
                block.decode()
        except UnicodeDecodeError:
            if b"\0" in block:
                fix = "Export the table as Parquet or CSV. If it is UTF-16 text, add `csv: {encoding: utf-16-le}`."
                raise InputError("The file is binary, in no format that is read.", place=self.path, fix=fix) from None
            raise InputError("The file is not UTF-8 text.", place=self.path, fix=_ENCODINGS, code="encoding") from None
        block = with_line_feeds(block) if _has_lone_return(block) else block
        return without_fences(block) if is_fenced else block


def with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        end = start + MAX_LINE_BYTES
        start = block.rfind(b"\n", start, end) + 1 or block.rfind(b"\r", start, end) + 1
        if not start:
            return True
    return False


def _has_lone_return(block: bytes) -> bool:
    if b"\r" not in block:
        return False
    codes = np.frombuffer(block, np.uint8)
    return block.endswith(b"\r") or bool(((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n"))).any())


_ENCODINGS = (
    "Name its encoding in the dataset file: `csv: {encoding: cp1252}` for CSV from Excel on Windows. "
    "`csv: {encoding: utf-8}` lets stray bytes pass."
)


def _whole_lines(rest: bytes, chunk: bytes) -> tuple[bytes, bytes]:
    """Cut after the last line end. A final carriage return waits, as a line feed may follow it."""
    cut = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
    return (b"".join((rest, memoryview(chunk)[:cut])), chunk[cut:]) if cut else (b"", rest + chunk)
