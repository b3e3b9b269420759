"""Closed categories: which declared value a literal means, and operations done once per label."""

import unicodedata
from dataclasses import replace
from difflib import get_close_matches

import polars as pl

from plb_sql.errors import SqlError
from plb_sql.expressions.spans import to_position, union
from plb_sql.expressions.term import Build, Term, as_term, derive
from plb_sql.facts import OOD, Facts, Kind, Scalar, Value

_SHORT_TABLE = 256
"""Up to this length, an array literal is a few times as fast as a hash table."""


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def is_numeric(facts: Facts) -> bool:
    return facts.kind is Kind.CATEGORY and bool(facts.values) and all(map(is_number, facts.values or ()))


def find_label(facts: Facts, wanted: Scalar) -> str | None:
    """The declared label that a literal means: spelt exactly, or else the only one that matches loosely."""
    spelt, values = str(wanted), facts.values or ()
    if isinstance(wanted, str) and (wanted in values or wanted == OOD):
        return wanted
    number = wanted if is_number(wanted) else pl.Series([spelt.strip()]).cast(pl.Float64, strict=False).item()
    folded = _loosely(spelt)
    matches = [v for v in values if (is_number(v) and v == number) or _loosely(str(v)) == folded]
    return str(matches[0]) if len(matches) == 1 else None


def _loosely(label: str) -> str:
    return unicodedata.normalize("NFC", label).strip().lower()


def require_label(facts: Facts, wanted: Scalar) -> str:
    if (label := find_label(facts, wanted)) is not None:
        return label
    folded = {label.lower(): label for label in facts.labels}
    nearest = get_close_matches(str(wanted).strip().lower(), folded, n=1, cutoff=0)
    fix = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    raise SqlError(f"{wanted!r} is not a declared value.", fix=f"{fix}A new value goes under `values`.")


def look_up(codes: pl.Expr, table: pl.Series) -> pl.Expr:
    """The table's entry at each code, or NULL. Unlike `gather`, this streams."""
    if len(table) <= _SHORT_TABLE and table.dtype.is_integer():
        return pl.lit(table.to_list(), pl.Array(table.dtype, len(table))).arr.get(codes, null_on_oob=True)
    return codes.replace_strict(pl.int_range(len(table), eager=True), table, default=None, return_dtype=table.dtype)


def numbers_of(category: Term) -> Term:
    """A numeric category's numbers; NULL for OOD."""
    values = category.facts.values or ()
    kind = Kind.INT if all(isinstance(value, int) and abs(value) < 2**63 for value in values) else Kind.FLOAT
    table = pl.Series(values, dtype=Facts(kind).dtype, strict=False)
    span = union((to_position(value), to_position(value)) for value in values)
    return derive(kind, lambda x: look_up(x.cat.physical(), table), category, span=span)


def per_label(kind: Kind, build: Build, *operands: Term, repeats: bool = False) -> Term:
    """An operation on text, done once for each label where the only varying operand is a category.

    OOD stands for unknown text: it stays OOD as text, passes no test, and has no number.
    """
    if not any(operand.may_be_ood for operand in operands):
        return derive(kind, build, *operands, repeats=repeats)
    if_ood = pl.lit({Kind.TEXT: OOD, Kind.BOOL: False}.get(kind), Facts(kind).dtype)

    def guarded(*exprs: pl.Expr) -> pl.Expr:
        texts = [x.cast(pl.String) if term.may_be_ood else x for x, term in zip(exprs, operands, strict=True)]
        ood = pl.any_horizontal(x == OOD for x, term in zip(texts, operands, strict=True) if term.may_be_ood)
        return pl.when(ood).then(if_ood).otherwise(build(*texts))

    first, *others = [operand for operand in operands if not operand.is_constant]
    if others or first.kind is not Kind.CATEGORY:
        result = derive(kind, guarded, *operands, repeats=True)
    else:
        labels = pl.DataFrame({"label": [*first.facts.labels, OOD, None]})
        table = labels.select(guarded(*(pl.col("label") if term is first else term.expr for term in operands)))
        null = len(labels) - 1
        result = derive(
            kind, lambda x: look_up(x.cat.physical().cast(pl.UInt32).fill_null(null), table.to_series()), first
        )
    return replace(result, may_be_ood=kind is Kind.TEXT)


def recode(term: Term, facts: Facts) -> Term:
    """A category or a constant, as a category that has all of its values."""
    if term.facts == facts:
        return term
    if term.is_constant:
        expr = pl.lit(None if term.is_null else find_label(facts, term.constant), facts.dtype)
    else:
        expr = term.expr.cast(pl.String).cast(facts.dtype, strict=False)
    return replace(as_term(Value(expr, facts, term.columns)), size=term.size + 1)


def extended(category: Facts, constants: list[Scalar]) -> Facts:
    """The category with these constants among its values."""
    for constant in constants:
        if find_label(category, constant) is None:
            category = replace(category, values=(*(category.values or ()), constant))
    return category
