"""The one reader of dataset, job, evaluation and policy files: strict YAML 1.2, with a line for every value."""

import codecs
import difflib
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, Self, cast

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from plb_engine.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 200_000
"""The most values in a document, counting each use of an alias in full."""
MAX_DEPTH = 32

_NUMBER = re.compile(r"[-+]?(\d{1,3}(_\d{3}){1,20}|\d{1,60}(\.\d{0,60})?|\.\d{1,60})([eE][-+]?\d{1,3})?", re.ASCII)
_WHOLE = re.compile(r"[-+]?[\d_]+")
_PADDED = re.compile(r"[-+]?0\d+")
_WORDS: dict[str, object] = {
    spelling: value
    for word, value in {"null": None, "~": None, "": None, "true": True, "false": False, ".inf": math.inf}.items()
    for spelling in (word, word.title(), word.upper())
}


def as_yaml(text: str) -> str:
    """Text as a key or value that reads back unchanged, on one line and with no control character."""
    if re.fullmatch(r"[^\W\d][\w./-]*", text) and text not in _WORDS:
        return text
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped) + '"'


def suggestion(name: str, valid: Collection[str]) -> str:
    """A fix for an unknown name: the nearest valid one, or else all of them."""
    nearest = difflib.get_close_matches(name.lower(), valid, n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Use one of: {', '.join(valid)}."


@dataclass(frozen=True, eq=False)
class Node:
    """A value and where it was written. Each accessor returns one type, or raises an InputError with the place."""

    value: Any
    """A dict or list of nodes, or a scalar. A node made in Python may hold any other object."""
    origin: str
    line: int | None = None
    key: str = ""
    """The dotted keys that lead here."""
    written: str | None = None
    """An unquoted scalar as typed."""

    @classmethod
    def of(cls, value: object, origin: str, key: str = "") -> Self:
        """Settings given in Python, to be checked as a file is."""
        if hasattr(type(value), "tolist"):
            value = cast(Any, value).tolist()
        if isinstance(value, Mapping):
            return cls({str(k): cls.of(v, origin, _below(key, str(k))) for k, v in value.items()}, origin, key=key)
        if isinstance(value, list | tuple | range):
            return cls([cls.of(item, origin, key) for item in value], origin, key=key)
        if isinstance(value, bool):
            return cls(value, origin, key=key, written=str(value).lower())
        if isinstance(value, numbers.Real | Decimal) and not isinstance(value, Fraction):
            return cls(_resolve(str(value)), origin, key=key, written=str(value))
        return cls(value, origin, key=key)

    @property
    def place(self) -> str:
        return self.origin if self.line is None else f"{self.origin}:{self.line}"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def is_null(self) -> bool:
        return self.value is None

    @property
    def is_number(self) -> bool:
        """Whether this is an unquoted number. `007` is one, though its `value` keeps the zeros."""
        return isinstance(self.value, Fraction) or bool(_NUMBER.fullmatch(self.written or ""))

    def error(self, reason: str, fix: str = "") -> InputError:
        return InputError(reason, place=self.place, fix=fix)

    def must_be(self, wanted: str, fix: str = "") -> InputError:
        return self.error(f"{self._subject} must be {wanted}.", fix)

    def mapping(self, allowed: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, "Node"]:
        """The entries by key. With `allowed`, a key that is neither allowed nor required is refused."""
        if not self.is_mapping:
            raise self.must_be("a mapping", "Write it as `key: value` pairs, with a space after each colon.")
        valid = list(dict.fromkeys([*required, *(self.value if allowed is None else allowed)]))
        for key, child in self.value.items():
            if key not in valid:
                fix = "Put a space after the colon." if ":" in key else suggestion(key, valid)
                raise child.error(f"{self._subject} has an unknown key, `{key}`.", fix)
        for key in required:
            if key not in self.value:
                raise self.error(f"{self._subject} lacks the key `{key}`.", f"Add `{key}:`.")
        return dict(self.value)

    def items(self) -> list["Node"]:
        """The members of a list."""
        if not self.is_list:
            raise self.must_be("a list", "Write it as [first, second].")
        return list(self.value)

    def one_or_more(self) -> list["Node"]:
        """The members of a list, or a lone value as a list of one."""
        return self.items() if self.is_list else [self]

    def text(self) -> str:
        """A scalar as typed, so that `2026` and `1.10` can be names."""
        if self.written is not None and not self.is_null:
            return self.written
        if not isinstance(self.value, str | Path | date):
            raise self.must_be("text")
        return str(self.value)

    def fraction(self) -> Fraction:
        """The exact value of the decimal as written."""
        if not self.is_number:
            raise self.must_be("a finite number", "Write it without quotes, as in 3, 0.5 or 1e-6.")
        return Fraction(self.written or self.value)

    def whole(self, minimum: int | None = None) -> int:
        if not self.is_number or self.fraction().denominator != 1:
            raise self.must_be("a whole number")
        if minimum is not None and self.fraction() < minimum:
            raise self.must_be(f"at least {minimum}")
        return int(self.fraction())

    def boolean(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.must_be("true or false", "Write it without quotes.")
        return self.value

    def choice(self, options: Collection[str]) -> str:
        if self.text() not in options:
            raise self.error(f"{self._subject} cannot be `{self.text()}`.", suggestion(self.text(), options))
        return self.text()

    def plain(self) -> Any:
        """Ordinary dicts, lists and scalars. Dates and zero-padded numbers stay text."""
        if self.is_mapping:
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if self.is_list else self.value

    @property
    def _subject(self) -> str:
        return f"`{self.key}`" if self.key else "The top level"


def read_document(path: str | Path) -> Node:
    """Read a YAML or JSON file."""
    return parse_document(read_text(path), str(path))


def read_settings(given: str | Path | Mapping[str, object], kind: str) -> tuple[Node, Path]:
    """A file or, from Python, its keys. These count as a file in the working folder that is named for their kind."""
    if isinstance(given, Mapping):
        return Node.of(given, f"{kind} settings"), Path(kind)
    return read_document(given), Path(given)


def parse_document(text: str, origin: str) -> Node:
    return _Builder(origin, _parse(text, origin)).document()


def _parse(text: str, origin: str) -> Iterator[Any]:
    try:
        yield from YAML(typ="safe", pure=True).parse(text)
    except (YAMLError, AssertionError, OverflowError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        spaces = "Replace its no-break spaces with plain ones. " * ("\N{NO-BREAK SPACE}" in text)
        raise InputError(
            f"This is not valid YAML: {getattr(error, 'problem', None) or 'it has a bad character or directive'}.",
            place=f"{origin}:{mark.line + 1}" if mark else origin,
            fix=spaces
            + "Indent with spaces, close each bracket, and put single quotes round text that holds `: ` or `\\`.",
        ) from None


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    """A small UTF-8 file that a person wrote."""
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise InputError(f"The file is over the limit of {max_bytes // 1024:,} kB.", place=str(path), fix=_WHICH)
        content = content.removeprefix(codecs.BOM_UTF8)
        return (without_fences(content) if content.startswith(b"```") else content).decode().replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.", place=str(path), fix=_WHICH) from None
    except UnicodeDecodeError:
        raise InputError("The file is not UTF-8 text.", place=str(path), fix="Save it as UTF-8.") from None


def without_fences(text: bytes) -> bytes:
    """Blank the lines that Markdown puts round a block of code, which come along when it is copied."""
    return re.sub(rb"(?m)^```\w*(?=[ \r]*$)", b"", text)


_WHICH = "Check that the path names the right file."


def _below(key: str, child: str) -> str:
    return f"{key}.{child}" if key else child


def _resolve(written: str) -> object:
    if _PADDED.fullmatch(written) or not _NUMBER.fullmatch(written):
        return _WORDS.get(written, written)
    return int(written) if _WHOLE.fullmatch(written) else float(written)


class _Builder:
    """Builds nodes from parser events, so that limits apply before anything is expanded."""

    def __init__(self, origin: str, stream: Iterator[Any]) -> None:
        self._origin, self._events = origin, stream
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0

    def document(self) -> Node:
        nodes = [self._node(next(self._events), "", 0) for e in self._events if type(e) is events.DocumentStartEvent]
        filled = [node for node in nodes if not node.is_null]
        if not filled:
            raise InputError("The file is empty.", place=self._origin, fix=_WHICH)
        if len(filled) > 1:
            raise filled[1].error("The file holds more than one document.", "Remove the `---` above this line.")
        return filled[0]

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _node(self, event: Any, key: str, depth: int, line: int | None = None) -> Node:
        here = Node(None, self._origin, line or event.start_mark.line + 1, key)
        before = self._values
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"`*{event.anchor}` refers to no earlier anchor.", "Quote text that starts with `*`.")
            node, size = self._anchors[event.anchor]
        else:
            node, size = self._written_out(event, here, depth), 1
        self._values += size
        if self._values > MAX_VALUES:
            raise here.error(f"The file expands to over {MAX_VALUES:,} values.", "Use fewer aliases.")
        if event.anchor and not isinstance(event, events.AliasEvent):
            self._anchors[event.anchor] = node, self._values - before
        return node

    def _written_out(self, event: Any, here: Node, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise here.error(f"The file nests more than {MAX_DEPTH} levels deep.", _WHICH)
        if event.tag:
            raise here.error("YAML tags are not read.", "Remove the tag, or quote text that starts with `!`.")
        value: object
        written = None
        if isinstance(event, events.MappingStartEvent):
            value = self._entries(here.key, depth + 1)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._node(item, here.key, depth + 1) for item in self._until(events.SequenceEndEvent)]
        else:
            if re.search("[\0\ud800-\udfff]", event.value):
                raise here.error("This text has a NUL or half a character.", "Remove the escape.")
            written = None if event.style else event.value
            value = event.value if written is None else _resolve(written)
        return Node(value, here.origin, here.line, here.key, written)

    def _entries(self, key: str, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        has_merge = False
        for event in self._until(events.MappingEndEvent):
            label = self._node(event, key, depth)
            name = label.written or label.text()
            has_merge |= label.written == "<<"  # In quotes it is a name like any other.
            if name in entries:
                raise label.error(f"The key `{name}` is already on line {entries[name].line}.", "Keep one of them.")
            entries[name] = self._node(next(self._events), _below(key, name), depth, label.line)
        for inherited in entries.pop("<<").one_or_more() if has_merge else ():
            entries |= {name: node for name, node in inherited.mapping().items() if name not in entries}
        return entries
