"""Text functions. Positions count characters from 1."""

from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.categories import per_label
from plb_sql.expressions.conversions import label_or_text, mismatch, number
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, constant_int, constant_text
from plb_sql.expressions.term import Build, Term, literal
from plb_sql.expressions.text_limit import byte_length, joined, recased, replaced
from plb_sql.facts import Kind

_FAR = 2**31 - 1
_MAX_PADDING = 1_000
_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def string(term: Term) -> Term:
    if term.kind not in (Kind.TEXT, Kind.CATEGORY) and not term.is_null:
        raise mismatch(term, "text")
    return label_or_text(term)


def _count(term: Term) -> Term:
    term = number(term)
    if term.kind is not Kind.INT:
        raise mismatch(term, "a whole number")
    return term


def _unary(kind: Kind, build: Build) -> ScalarFunction:
    return ScalarFunction(lambda term: per_label(kind, build, string(term)))


def _binary(kind: Kind, build: Build, slots: str = "this expression expressions") -> ScalarFunction:
    return ScalarFunction(lambda term, other: per_label(kind, build, string(term), string(other), repeats=True), slots)


def _recasing(change: Build) -> ScalarFunction:
    return ScalarFunction(lambda term: per_label(Kind.TEXT, partial(recased, change), string(term), repeats=True))


def _lower(x: pl.Expr) -> pl.Expr:
    # DuckDB maps each letter by itself, to one letter.
    return x.str.replace_many(["\u0130", "\u03a3"], ["i", "\u03c3"]).str.to_lowercase()


def _upper(x: pl.Expr) -> pl.Expr:
    return x.str.replace_all("\u00df", "\u1e9e", literal=True).str.to_uppercase()


def _length(x: pl.Expr) -> pl.Expr:
    return x.str.len_chars().cast(pl.Int64)


def _trim(node: exp.Trim, visit: Visit) -> Term:
    letters = constant_text(visit(node.expression), "set of characters") if node.expression else _SPACES
    side = {"LEADING": "strip_chars_start", "TRAILING": "strip_chars_end"}.get(
        node.args.get("position") or "", "strip_chars"
    )
    return per_label(Kind.TEXT, lambda x: getattr(x.str, side)(letters), string(visit(node.this)))


def _slice(x: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    first, last = start.clip(0, _FAR), end.clip(0, _FAR)
    length = (last - first).clip(0, _FAR)
    return pl.when(length.is_not_null()).then(x.str.slice(first, length))


def _substring(term: Term, start: Term, length: Term | None = None) -> Term:
    def build(x: pl.Expr, offset: pl.Expr, count: pl.Expr) -> pl.Expr:
        offset, count = offset.clip(-_FAR, _FAR), count.clip(-_FAR, _FAR)
        first = pl.when(offset < 0).then(_length(x) + offset).otherwise(offset - 1)
        return _slice(x, first + count.clip(upper_bound=0), first + count.clip(lower_bound=0))

    return per_label(Kind.TEXT, build, string(term), _count(start), _count(length or literal(_FAR)), repeats=True)


def _left(x: pl.Expr, count: pl.Expr) -> pl.Expr:
    return _slice(x, pl.lit(0, pl.Int64), pl.when(count < 0).then(_length(x) + count).otherwise(count))


def _right(x: pl.Expr, count: pl.Expr) -> pl.Expr:
    count = count.clip(-_FAR, _FAR)
    return _slice(x, pl.when(count < 0).then(-count).otherwise(_length(x) - count), _length(x))


def _end(build: Build, term: Term, count: Term) -> Term:
    return per_label(Kind.TEXT, build, string(term), _count(count), repeats=True)


def _find(x: pl.Expr, part: pl.Expr) -> pl.Expr:
    """Not by `contains`: in a frame of one row it makes a regex of the part, and raises if that cell is long."""
    before = x.str.split(part).list.first()
    is_found = byte_length(before) < byte_length(x)
    return pl.when(x.is_not_null() & (part == "")).then(1).otherwise((_length(before) + 1) * is_found).cast(pl.Int64)


def _contains(term: Term, part: Term) -> Term:
    def build(x: pl.Expr, sought: pl.Expr) -> pl.Expr:
        return x.str.contains(sought, literal=True) if part.is_constant else _find(x, sought) > 0

    return per_label(Kind.BOOL, build, string(term), string(part), repeats=True)


def _replace(term: Term, old: Term, new: Term) -> Term:
    before, after = constant_text(old, "text to replace"), constant_text(new, "replacement")
    if not before:
        return string(term)
    return per_label(Kind.TEXT, partial(replaced, before=before, after=after), string(term), repeats=True)


def _split_part(term: Term, separator: Term, index: Term) -> Term:
    by, place = constant_text(separator, "separator"), constant_int(index, "part number")

    def build(x: pl.Expr) -> pl.Expr:
        part = x.str.split(by).list.get(place - 1 if place > 0 else place or _FAR, null_on_oob=True)
        return pl.when(x.is_not_null()).then(part.fill_null(""))

    return per_label(Kind.TEXT, build, string(term), repeats=True)


def _pad(node: exp.Pad, visit: Visit) -> Term:
    width = max(constant_int(visit(node.expression), "width", _MAX_PADDING), 0)
    fill = constant_text(visit(node.args["fill_pattern"]), "padding") if node.args.get("fill_pattern") else " "
    if len(fill) != 1:
        raise SqlError("The padding must be one character.", fix="Write it like lpad(code, 5, '0').")
    side = "pad_start" if node.args.get("is_left") else "pad_end"
    return per_label(Kind.TEXT, lambda x: getattr(x.str.head(width).str, side)(width, fill), string(visit(node.this)))


def _join(*terms: Term, separator: str = "", skip_nulls: bool) -> Term:
    build = partial(joined, separator=separator, skip_nulls=skip_nulls)
    return per_label(Kind.TEXT, build, *map(label_or_text, terms), repeats=True)


def _join_with(separator: Term, first: Term, *others: Term) -> Term:
    return _join(first, *others, separator=constant_text(separator, "separator"), skip_nulls=True)


_STARTS_WITH = _binary(Kind.BOOL, lambda x, part: x.str.starts_with(part))
_ENDS_WITH = _binary(Kind.BOOL, lambda x, part: x.str.ends_with(part))

RULES: Rules = {
    exp.Lower: _recasing(_lower),
    exp.Upper: _recasing(_upper),
    exp.Reverse: _unary(Kind.TEXT, lambda x: x.str.reverse()),
    exp.Length: _unary(Kind.INT, _length),
    "strlen": _unary(Kind.INT, byte_length),
    exp.Trim: Form(_trim, "this expression position"),
    exp.Substring: ScalarFunction(_substring, "this start length"),
    exp.Left: ScalarFunction(partial(_end, _left)),
    exp.Right: ScalarFunction(partial(_end, _right)),
    exp.Replace: ScalarFunction(_replace, "this expression replacement"),
    exp.SplitPart: ScalarFunction(_split_part, "this delimiter part_index"),
    exp.Pad: Form(_pad, "this expression fill_pattern is_left"),
    exp.DPipe: ScalarFunction(lambda left, right: _join(left, right, skip_nulls=False), flags="safe"),
    exp.Concat: ScalarFunction(lambda first, *others: _join(first, *others, skip_nulls=True), flags="safe coalesce"),
    exp.ConcatWs: ScalarFunction(_join_with, flags="safe coalesce"),
    exp.StartsWith: _STARTS_WITH,
    "prefix": _STARTS_WITH,
    exp.EndsWith: _ENDS_WITH,
    "suffix": _ENDS_WITH,
    exp.Contains: ScalarFunction(_contains),
    exp.StrPosition: _binary(Kind.INT, _find, "this substr"),
}
