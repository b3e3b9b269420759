"""One entry under `columns:` becomes a ColumnSpec."""

import unicodedata
from datetime import UTC, date, datetime, time
from pathlib import Path

from plb_engine.dataset.cells.dates import SERIAL_FORMATS, is_usable_format
from plb_engine.dataset.spec import ColumnSpec, Number
from plb_engine.documents import Node, read_text
from plb_sql.facts import OOD, Facts, Kind, Scalar

MAX_CODE_LIST_BYTES = 16 * 1024 * 1024
_INT64 = range(-(2**63), 2**63)
_TYPES = [kind.value for kind in Kind]
_NUMBERS = (Kind.INT, Kind.FLOAT)
_IDS = (Kind.INT, Kind.TEXT)
_TIMES = (Kind.DATE, Kind.TIMESTAMP)


def column_spec(name: str, node: Node, folder: Path) -> ColumnSpec:
    if not node.is_mapping:
        raise node.must_be("a mapping", f"Write, for example, `{name}: {{type: int}}` or `{name}: {{values: [a, b]}}`.")
    keys = node.mapping(("type", "values", "bounds", "missing", "format", "from", "clip", "within_unit"))
    stored_as = _stored_names(keys["from"]) if "from" in keys else ()
    kind = _kind(node, keys)
    for key, kinds in (("bounds", (*_NUMBERS, *_TIMES)), ("format", _TIMES), ("clip", _NUMBERS), ("within_unit", _IDS)):
        if key in keys and kind not in kinds:
            raise keys[key].error(f"`{name}` is of type {kind}, which takes no `{key}`.", f"Remove `{key}`.")
    missing = _missing(keys["missing"]) if "missing" in keys else ()
    if kind is Kind.CATEGORY:
        listed = keys["values"]
        file = folder / listed.mapping((), required=("file",))["file"].text() if listed.is_mapping else None
        values, numbers = _categories(listed, _code_list(file, listed.key) if file else listed.items())
        return ColumnSpec(
            name, Facts(kind, values=values), missing, numbers=numbers, code_list=file, stored_as=stored_as
        )
    bounds = _bounds(keys["bounds"], kind) if "bounds" in keys else None
    pattern = _format(keys["format"]) if "format" in keys else None
    clips_itself = "clip" in keys and keys["clip"].choice(("auto",)) == "auto"
    if clips_itself and bounds is None:
        raise keys["clip"].error(f"`{name}` has `clip` but no `bounds`.", "Give its outer limits, however loose.")
    is_own = "within_unit" in keys and keys["within_unit"].boolean()
    return ColumnSpec(
        name, Facts(kind, bounds), missing, pattern, stored_as=stored_as, clips_itself=clips_itself, within_unit=is_own
    )


def _stored_names(node: Node) -> tuple[str, ...]:
    names = tuple(item.text().strip() for item in node.one_or_more())
    if not names or not all(names):
        raise node.must_be("a name, a path such as order.amount, or a list of them")
    return names


def _kind(node: Node, keys: dict[str, Node]) -> Kind:
    declared = Kind(keys["type"].choice(_TYPES)) if "type" in keys else Kind.CATEGORY
    if "values" not in keys and declared is Kind.CATEGORY:
        raise node.error(f"`{node.key}` needs `type` or `values`.", "List its `values`, or give a type such as text.")
    if "values" in keys and declared in (Kind.BOOL, *_TIMES):
        raise keys["values"].error(f"A {declared} column takes no `values`.", "Remove `type` or `values`.")
    return Kind.CATEGORY if "values" in keys else declared


def _number(node: Node) -> Number:
    exact = node.fraction()
    if exact.denominator == 1 and exact.numerator in _INT64:
        return int(exact)
    if abs(exact) > 1e300:
        raise node.must_be("between -1e300 and 1e300")
    return float(exact)


def _label(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _missing(node: Node) -> tuple[str | Number, ...]:
    # An unquoted NULL is YAML's null, but here it can only be meant as a code.
    codes = [code for code in node.one_or_more() if code.written or not code.is_null]
    return tuple(_number(code) if code.is_number else _label(code.written or code.text()) for code in codes)


def _categories(node: Node, items: list[Node]) -> tuple[tuple[Scalar, ...], tuple[tuple[Number, str], ...]]:
    """The distinct values in order, and those that match as numbers. NULL is a group without being listed."""
    values: dict[str, Scalar] = {}
    numbers: dict[Number, str] = {}
    for item in items:
        if item.is_null or not _label(item.text()):
            continue
        value = item.value if item.is_number else item.text()
        if str(value) == OOD:
            raise item.error(f"`{OOD}` is reserved for values that are not listed.", "Remove it.")
        if not item.is_number or numbers.setdefault(_number(item), str(value)) == str(value) or value == item.text():
            values.setdefault(str(value), value)
    if not values:
        raise node.must_be("a list of at least one value", "For an open set of values, use `type: text`.")
    return tuple(values.values()), tuple(numbers.items())


def _code_list(path: Path, key: str) -> list[Node]:
    """One code a line. They are numbers if all are plain whole numbers, and otherwise text."""
    codes = [line.strip() for line in read_text(path, MAX_CODE_LIST_BYTES).splitlines() if line.strip()]
    numeric = all(code.isdecimal() and len(code) < 19 and str(int(code)) == code for code in codes)
    return [Node.of(int(code) if numeric else code, str(path), key) for code in codes]


def _bounds(node: Node, kind: Kind) -> tuple[Scalar, Scalar]:
    if not node.is_list or len(node.items()) != 2:
        raise node.must_be("[low, high]")
    low, high = node.items()
    if kind in _TIMES:
        start, end = _moment(low, time.min), _moment(high, time.max)
        bounds: tuple[Scalar, Scalar] = (start.date(), end.date()) if kind is Kind.DATE else (start, end)
        reversed_ = start > end
    else:
        bounds = (_integer(low), _integer(high)) if kind is Kind.INT else (float(_number(low)), float(_number(high)))
        reversed_ = low.fraction() > high.fraction()
    if reversed_:
        raise node.error(f"`{node.key}` has its low bound above its high bound.", "Swap them.")
    return bounds


def _integer(node: Node) -> int:
    if node.whole() not in _INT64:
        raise node.must_be("within 64-bit integers", "Use `type: float`.")
    return node.whole()


def _moment(node: Node, time_of_day: time) -> datetime:
    """A bound in UTC. A bare date covers its whole day."""
    try:
        if len(node.text()) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(node.text()), time_of_day)
        moment = datetime.fromisoformat(node.text())
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise node.must_be("real dates, year first", "Write them as 2026-12-31 or 2026-12-31 23:59:59.") from None


def _format(node: Node) -> str:
    if node.text() not in SERIAL_FORMATS and not is_usable_format(node.text()):
        fix = f"Write a pattern such as '%d/%m/%Y' or '%m/%d/%Y %H:%M', or one of: {', '.join(SERIAL_FORMATS)}."
        raise node.error(f"`{node.key}` does not describe a date.", fix)
    return node.text()
