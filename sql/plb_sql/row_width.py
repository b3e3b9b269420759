"""How many bytes a query's expressions can make of one row.

Rows and text each have a limit, but the product of the two, over thousands of expressions, would still fill any memory.
Text cells count as `CELL_BYTES`, so the figure is a multiple of the row's own size.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.fan_out import FanOut
from plb_sql.limits import CELL_BYTES, MAX_BYTES_PER_ROW, MAX_TEXT_BYTES, NUMBER_BYTES
from plb_sql.trees import frame_columns, identity, leaf_of

USUAL_ROW_BYTES = 128
_LETTER_BYTES = 4
_PIECE_BYTES = 16  # splitting a text can make a piece of each byte
_FIELD_GROWTH = 5  # %B gives September
_TESTS = (exp.Predicate, exp.Connector, exp.Not, exp.RegexpLike, exp.Contains, exp.StartsWith, exp.EndsWith)
_NUMBERS = (exp.Length, exp.StrPosition, exp.Count, exp.Sum, exp.Avg)


def require_room(trees: Iterable[exp.Expr], fan_out: FanOut) -> None:
    """`trees` are all those that are evaluated on rows."""
    made = fan_out.peak * sum(size.made for size in _sizes(trees))
    if made > MAX_BYTES_PER_ROW:
        copies = f"Its joins can repeat a row {fan_out.peak:,} times. " * (fan_out.peak > 1)
        raise SqlError(
            f"This could make {made / 1e6:,.0f} MB of one row, and the limit is {MAX_BYTES_PER_ROW // 10**6} MB.",
            fix=f"{copies}Make less text, group by the unit before joining, or split it into several queries.",
        )


def row_size(trees: Sequence[exp.Expr]) -> tuple[int, int]:
    """The bytes that a row holds, with its unit and all that the trees make of it, and the longest value made."""
    sizes = _sizes(trees)
    held = NUMBER_BYTES * (1 + len(frame_columns(trees)))
    return held + sum(size.made for size in sizes), max((size.longest_made for size in sizes), default=0)


def width(tree: exp.Expr) -> int:
    """The bytes of the tree's value, at most."""
    return _measured(tree).width


class _RowSize(NamedTuple):
    width: int
    made: int = 0
    """The bytes of all the values that are made on the way, its own included."""
    varies: bool = False
    """A constant is held once for all rows."""
    longest_made: int = 0


def _sizes(trees: Iterable[exp.Expr]) -> list[_RowSize]:
    return [_measured(tree) for tree in {identity(tree): tree for tree in trees}.values()]


def _measured(node: exp.Expr) -> _RowSize:
    if leaf := leaf_of(node):
        return _RowSize(leaf.width, varies=True)
    if isinstance(node, exp.Literal | exp.RawString):
        return _RowSize(NUMBER_BYTES if node.is_number else len(node.name.encode()))
    parts = [_measured(child) for child in node.iter_expressions()]
    widths, made = [part.width for part in parts], sum(part.made for part in parts)
    longest, varies = max(widths, default=0), any(part.varies for part in parts)
    result = min(_result_width(node, widths), max(longest, MAX_TEXT_BYTES))
    longest_made = max((part.longest_made for part in parts), default=0)
    if varies and not isinstance(node, exp.Paren) and not (isinstance(node, exp.If) and node.arg_key == "ifs"):
        splits = isinstance(node, exp.SplitPart | exp.StrPosition | exp.Contains)
        made += result + (_PIECE_BYTES * max(longest - CELL_BYTES, 0) if splits else 0)
        longest_made = max(longest_made, result)
    return _RowSize(result, made, varies, longest_made)


def _result_width(node: exp.Expr, widths: list[int]) -> int:
    first, longest = next(iter(widths), 0), max(widths, default=0)
    match node:
        case exp.DPipe() | exp.Concat():
            return sum(widths)
        case exp.ConcatWs():
            return sum(widths) + first * len(widths)
        case exp.Replace() | exp.RegexpReplace():
            slots = (child.arg_key for child in node.iter_expressions())
            return _replaced_width(node, dict(zip(slots, widths, strict=True)))
        case exp.Pad():
            letters = node.expression
            return _LETTER_BYTES * abs(int(letters.to_py())) if letters.is_int else MAX_TEXT_BYTES
        case exp.TimeToStr():
            return _FIELD_GROWTH * longest
        case exp.Cast() if node.to.is_type(*exp.DataType.TEXT_TYPES):
            return max(longest, CELL_BYTES)
    return 1 if isinstance(node, _TESTS) else NUMBER_BYTES if isinstance(node, _NUMBERS) else longest


def _replaced_width(node: exp.Expr, widths: Mapping[str | None, int]) -> int:
    text, new = widths["this"], widths.get("replacement", 0)
    if isinstance(node, exp.RegexpReplace):
        return text + (text + 1) * new
    old = len(node.expression.name) if node.expression.is_string else 1
    return max(text, text * new // max(old, 1))
