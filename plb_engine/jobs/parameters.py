"""The values of `$name` in SQL, from a job file, the command line or Python."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

from plb_engine.documents import Node, suggestion
from plb_engine.errors import InputError
from plb_sql.parameters import Parameter

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,37})(\.\d{1,38})?([eE][-+]?\d{1,3})?", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)


def read_parameters(node: Node) -> dict[str, Parameter]:
    """An unquoted value is a number, a date, a time or a Boolean if it reads as one, and otherwise text."""
    values: dict[str, Parameter] = {}
    for name, entry in ({} if node.is_null else node.mapping()).items():
        if entry.written is not None and not entry.is_null:
            values[name] = _typed(entry.written)
        elif isinstance(entry.value, str | date) and getattr(entry.value, "tzinfo", None) is None:
            values[name] = entry.value
        else:
            raise entry.must_be("a number, a date, a time with no zone, true, false or text")
    return values


def given_parameters(values: Mapping[str, object] | None) -> dict[str, Parameter]:
    return read_parameters(Node.of(values, "params", "params"))


def from_options(options: Iterable[str]) -> dict[str, Parameter]:
    """Each is NAME=VALUE. Apostrophes around a value make it text."""
    values: dict[str, Parameter] = {}
    for name, equals, text in (option.partition("=") for option in options):
        if not equals or name in values:
            raise InputError("--param takes NAME=VALUE, once for each name.", fix="Correct it.", code="bad-option")
        values[name] = text[1:-1] if re.fullmatch("'.*'", text, re.DOTALL) else _typed(text)
    return values


def require_used(given: Iterable[str], used: Collection[str]) -> None:
    """A misspelt name would leave the job file's value in force, and pay for the wrong answer."""
    for name in given:
        if name not in used:
            fix = suggestion(name, used) if used else "Remove it."
            raise InputError(f"No query uses the parameter ${name}.", fix=fix, code="bad-option")


def _typed(text: str) -> Parameter:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("-").isdecimal() else Decimal(text)
    if match := _MOMENT.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text) if match[1] else date.fromisoformat(text)
    return text.lower() == "true" if text.lower() in ("true", "false") else text
