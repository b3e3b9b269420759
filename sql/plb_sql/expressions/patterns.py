"""LIKE and regular expressions. Patterns are constants, because a bad one in a cell would raise."""

import re
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.categories import per_label
from plb_sql.expressions.comparisons import negate
from plb_sql.expressions.rules import Form, Rules, ScalarFunction, Visit, check_slots, constant_int, constant_text
from plb_sql.expressions.strings import string
from plb_sql.expressions.term import Term
from plb_sql.expressions.text_limit import substituted
from plb_sql.facts import Kind

_ASCII_CLASSES = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    r"\s": r"[\t\n\f\r ]",
    r"\S": r"[^\t\n\f\r ]",
    r"\b": r"(?-u:\b)",
}
"""DuckDB's classes hold ASCII only; those of Polars hold all of Unicode."""
_REPLACEMENT_PIECE = re.compile(r"\\([0-9])|\\(\\)|(\\|[^\\]+)")
"""A group's number, an escaped backslash, or plain text."""


def _checked(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        raise SqlError(
            "This pattern is not valid, or is too large.", fix="Check its brackets; look-around is not supported."
        ) from None
    return pattern


def _matches(term: Term, pattern: str) -> Term:
    _checked(pattern)
    return per_label(Kind.BOOL, lambda x: x.str.contains(pattern), string(term))


def _like(node: exp.Like | exp.ILike, visit: Visit, escape: str = "") -> Term:
    letters, parts = iter(constant_text(visit(node.expression), "pattern")), []
    for letter in letters:
        if letter != escape:
            parts.append({"%": ".*", "_": "."}.get(letter) or pl.escape_regex(letter))
        elif escaped := next(letters, None):
            parts.append(pl.escape_regex(escaped))
        else:
            raise SqlError("The pattern ends with its escape character.", fix="Write that character twice.")
    flags = "is" if isinstance(node, exp.ILike) else "s"
    test = _matches(visit(node.this), f"(?{flags})^{''.join(parts)}$")
    return negate(test) if node.args.get("negate") else test


def _escaped_like(node: exp.Escape, visit: Visit) -> Term:
    escape = constant_text(visit(node.expression), "escape character")
    if not isinstance(node.this, exp.Like | exp.ILike) or len(escape) > 1:
        raise SqlError("ESCAPE takes one character, after LIKE.", fix="Write it like LIKE '100!%' ESCAPE '!'.")
    check_slots(node.this, "this expression negate")
    return _like(node.this, visit, escape)


def _options(options: Term | None, allowed: str = "cis") -> str:
    letters = constant_text(options, "list of options") if options else ""
    if not set(letters) <= set(allowed):
        raise SqlError(f"The options {letters!r} are not supported.", fix=f"Choose from {', '.join(allowed)}.")
    return letters


def _regex(pattern: Term, options: str) -> str:
    body = re.sub(r"\\.", lambda found: _ASCII_CLASSES.get(found[0], found[0]), constant_text(pattern, "pattern"))
    return _checked("".join(f"(?{flag})" for flag in "is" if flag in options) + body)


def _search(term: Term, pattern: Term, options: Term | None = None) -> Term:
    return _matches(term, _regex(pattern, _options(options)))


def _full_match(term: Term, pattern: Term, options: Term | None = None) -> Term:
    return _matches(term, f"^(?:{_regex(pattern, _options(options))})$")


def _extract(term: Term, pattern: Term, group: Term | None = None, options: Term | None = None) -> Term:
    regex, index = _regex(pattern, _options(options)), constant_int(group, "group number", 9) if group else 0
    if index < 0:
        raise SqlError("The group number is negative.", fix="Use 0 for the whole match.")

    def build(x: pl.Expr) -> pl.Expr:
        return pl.when(x.is_not_null()).then(x.str.extract(regex, index).fill_null(""))

    return per_label(Kind.TEXT, build, string(term), repeats=True)


def _replace(term: Term, pattern: Term, replacement: Term, options: Term | None = None) -> Term:
    letters, written = _options(options, "cgis"), constant_text(replacement, "replacement")
    # The group keeps Polars from taking the pattern for plain text, and then the replacement too.
    regex = _checked(f"(?:{_regex(pattern, letters)})")
    pieces = [int(group) if group else slash or text for group, slash, text in _REPLACEMENT_PIECE.findall(written)]

    def substitute(x: pl.Expr, new: str) -> pl.Expr:
        return x.str.replace_all(regex, new) if "g" in letters else x.str.replace(regex, new)

    return per_label(Kind.TEXT, partial(substituted, substitute, pieces=pieces), string(term), repeats=True)


RULES: Rules = {
    exp.Like: Form(_like, "this expression negate"),
    exp.ILike: Form(_like, "this expression negate"),
    exp.Escape: Form(_escaped_like),
    exp.RegexpLike: ScalarFunction(_search, "this expression flag"),
    exp.RegexpFullMatch: ScalarFunction(_full_match, "this expression options"),
    exp.RegexpExtract: ScalarFunction(_extract, "this expression group parameters", "null_if_pos_overflow"),
    exp.RegexpReplace: ScalarFunction(_replace, "this expression replacement modifiers", "single_replace"),
}
