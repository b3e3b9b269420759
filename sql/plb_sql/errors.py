"""Refusals, with the offending SQL underlined."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple

from sqlglot import exp

SPAN = "span"
"""The key in a node's `meta` that says where it was written."""
_PARTS = {
    "db": "A name qualified by a schema",
    "columns": "A list of column names",
    "count": "This argument",
    "expressions": "This argument",
}
_CONTEXT = 60  # characters shown on each side of the start of an underline


class SqlError(ValueError):
    """SQL that is malformed, or off the allow-list. `node` is the part to underline."""

    def __init__(self, reason: str, *, fix: str = "", node: exp.Expr | None = None, place: str = "") -> None:
        super().__init__(reason)
        self.reason, self.fix, self.node, self.place = reason, fix, node, place


class Excerpt(NamedTuple):
    """The characters `text[start:stop]` of the SQL that came from `origin`."""

    origin: str
    text: str
    start: int
    stop: int

    def underlined(self) -> str:
        """Three lines: `origin:line`, the SQL, and carets."""
        before = self.text[: self.start]
        lead = before.rpartition("\n")[2]
        rest = self.text[self.start :].partition("\n")[0].rstrip()
        width = max(1, min(self.stop - self.start, len(rest), _CONTEXT))
        lead = lead if len(lead) <= _CONTEXT else "..." + lead[-_CONTEXT:]
        rest = rest if len(rest) <= _CONTEXT else rest[:_CONTEXT] + "..."
        line = before.count("\n") + 1
        return f"{_harmless(self.origin)}:{line}\n{_harmless(lead + rest)}\n{' ' * len(lead)}{'^' * width}"


@contextmanager
def located(whole: Excerpt) -> Iterator[None]:
    """Give every refusal its place, and make the user's text in it safe to print."""
    try:
        yield
    except SqlError as error:
        raise type(error)(
            _harmless(error.reason),
            fix=_harmless(error.fix),
            node=error.node,
            place=error.place or (_span_of(error.node) or whole).underlined(),
        ) from None
    except RecursionError:
        raise too_deep(whole) from None


def too_deep(whole: Excerpt) -> SqlError:
    return SqlError("The SQL is nested too deeply.", fix="Simplify it.", place=whole.underlined())


@contextmanager
def blaming(node: exp.Expr) -> Iterator[None]:
    """Underline this node in any refusal that names none."""
    try:
        yield
    except SqlError as error:
        error.node = error.node or node
        raise


def suggestion(name: str, known: Iterable[str]) -> str:
    """The known name nearest to a mistyped one, or else the first few."""
    spellings = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]}?"
    names = list(spellings.values())
    return f"Use one of: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"


def allow_only(node: exp.Expr, *handled: str) -> None:
    """Refuse any part of a node that its reader would otherwise ignore."""
    for name, part in node.args.items():
        if part and name not in handled:
            first = part[0] if isinstance(part, list) else part
            words = first if isinstance(first, str) else name.strip("_").replace("_", " ").upper()
            raise SqlError(
                f"{_PARTS.get(name, words)} is not supported here.",
                fix="Leave it out.",
                node=first if isinstance(first, exp.Expr) else node,
            )


def _span_of(node: exp.Expr | None) -> Excerpt | None:
    if node is None:
        return None
    return next((part.meta[SPAN] for part in node.walk() if SPAN in part.meta), None) or _span_of(node.parent)


def _harmless(text: str) -> str:
    """One character for each, so that carets stay in line."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)
