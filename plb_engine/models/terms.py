"""A formula's terms and levels, from a table's public facts. Every refusal of a model happens here or in parsing."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import polars as pl

from plb_engine.dataset.expressions import compile_setting, quoted
from plb_engine.documents import suggestion
from plb_engine.errors import InputError
from plb_engine.execution.design import Product
from plb_engine.models.formula import MAX_TERMS, Factor, Formula, bad_formula, parse_formula, too_many_terms
from plb_sql.compiler import is_ordinary
from plb_sql.facts import UNIT, Kind, Table

INTERCEPT = "Intercept"
_MAKE_LESS = "Make no text that could pass 1,000 bytes, and at most 32 KB in all."
_LARGEST = 1e25
"""Numbers are clamped here, so that products of them stay finite."""


class ModelFamily(StrEnum):
    LINEAR = "linear"
    LOGISTIC = "logistic"
    POISSON = "poisson"


@dataclass(frozen=True, eq=False)
class ModelVariable:
    """A number within its bounds, or a level's position. It is null for a missing or undeclared value."""

    label: str
    expr: pl.Expr
    reads: frozenset[str] = frozenset()
    bounds: tuple[float, float] | None = None
    levels: Sequence[str] | None = None
    is_flag: bool = False
    """Whether it is only ever 0 or 1."""


@dataclass(frozen=True, eq=False)
class Terms:
    formula: str
    family: ModelFamily
    variables: Sequence[ModelVariable]
    """The target, the offset, and then the factors."""
    names: Sequence[str]
    products: Sequence[Product]
    """One for each name. An intercept is first, and has no factor."""
    notes: Sequence[str]

    @classmethod
    def compile(cls, text: str, family: ModelFamily, table: Table) -> Self:
        formula = parse_formula(text, [name for name in table.columns if name != table.unit])
        factors = list(dict.fromkeys(factor for term in formula.terms for factor in term))
        target, notes = _target(_variable(formula.target, table), family)
        offset = _variable(formula.offset, table) if formula.offset else ModelVariable("", pl.lit(0.0), bounds=(0, 0))
        if offset.levels is not None:
            raise bad_formula(f"`{offset.label}` is not a number.", "An offset is a number, as in offset(log(days)).")
        variables = [target, offset, *(_variable(factor, table) for factor in factors)]
        if not is_ordinary((each.sql for each in (formula.target, formula.offset, *factors) if each), table):
            raise bad_formula("This formula makes so much of each row that one person could fill memory.", _MAKE_LESS)
        columns = _columns(formula, {factor: at for at, factor in enumerate(factors, 2)}, variables)
        if not columns:
            raise bad_formula("This formula has no term.")
        return cls(text, family, variables, [name for name, _ in columns], [each for _, each in columns], notes)

    @property
    def has_intercept(self) -> bool:
        return not self.products[0]

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(each.reads for each in self.variables))


def _variable(factor: Factor, table: Table) -> ModelVariable:
    known = [*table.columns, *table.slices]
    if factor.sql == quoted(factor.label) and factor.label.casefold() not in map(str.casefold, known):
        reason = f"The dataset file declares no column or slice `{factor.label}` in {table.name}."
        raise bad_formula(reason, suggestion(factor.label, known))
    try:
        value = compile_setting(factor.sql, table, "formula")
    except InputError as error:
        error.code = "bad-formula"
        raise
    facts, label = value.facts, factor.label
    if UNIT in value.columns:
        raise bad_formula(f"`{label}` is made from the unit's id.", "Use declared columns only.")
    if facts.kind is Kind.BOOL:
        return ModelVariable(label, value.expr.cast(pl.UInt8), value.columns, (0, 1), is_flag=True)
    if facts.kind in (Kind.DATE, Kind.TIMESTAMP):
        raise bad_formula(f"`{label}` is a {facts.kind}.", f"Use a number made from it, as in year({label}).")
    if facts.kind is Kind.CATEGORY:
        code = value.expr.to_physical()
        return ModelVariable(label, pl.when(code < len(facts.labels)).then(code), value.columns, levels=facts.labels)
    if facts.kind is Kind.TEXT and facts.values:
        code = value.expr.cast(pl.Enum(facts.labels), strict=False).to_physical()
        return ModelVariable(label, code, value.columns, levels=facts.labels)
    if facts.kind is Kind.TEXT or (factor.is_category and not (facts.kind is Kind.INT and facts.bounds)):
        reason = f"`{label}` has no declared set of values, and levels are never taken from rows."
        raise bad_formula(reason, "List its `values` in the dataset file.")
    low, high = (min(max(float(str(end)), -_LARGEST), _LARGEST) for end in facts.bounds or (-_LARGEST, _LARGEST))
    number = value.expr.cast(pl.Float64).clip(low, high)
    if factor.is_category:
        if high - low > MAX_TERMS:
            raise too_many_terms()
        return ModelVariable(label, number - low, value.columns, levels=list(map(str, range(int(low), int(high) + 1))))
    is_flag = facts.kind is Kind.INT and (low, high) == (0, 1)
    return ModelVariable(label, number, value.columns, (low, high) if facts.bounds else None, is_flag=is_flag)


def _target(given: ModelVariable, family: ModelFamily) -> tuple[ModelVariable, list[str]]:
    label, levels, bounds = given.label, given.levels, given.bounds
    if levels is not None and len(levels) == 2 and family is ModelFamily.LOGISTIC:
        # Whichever way round they are listed, 1 and "yes" are the event.
        event = int(levels[0].casefold() not in ("1", "true", "yes"))
        flag = ModelVariable(label, (given.expr == event).cast(pl.UInt8), given.reads, (0, 1), is_flag=True)
        return flag, [f"The model is of the chance that {label} is {levels[event]}."]
    if family is ModelFamily.LOGISTIC and (bounds is None or bounds[0] < 0 or bounds[1] > 1):
        fix = f"Declare it as a bool, with two `values` or with bounds [0, 1]; or write a test, as in I({label} > 0)."
    elif levels is not None:
        fix = "Declare it as a number, or use the logistic family if it has two values."
    elif family is ModelFamily.POISSON and (bounds is None or bounds[0] < 0):
        fix = "A count needs `bounds` that start at 0 or above."
    else:
        return given, []
    raise bad_formula(f"`{label}`, as it is declared, cannot be the target of a {family} model.", fix)


def _columns(
    formula: Formula, positions: dict[Factor, int], variables: Sequence[ModelVariable]
) -> list[tuple[str, Product]]:
    """A category loses its first level in a term if the rest of that term is in the model, and so stands for it."""
    columns: list[tuple[str, Product]] = [(INTERCEPT, ())] * formula.has_intercept
    present: set[frozenset[Factor]] = {frozenset()} if formula.has_intercept else set()
    for term in formula.terms:
        choices: list[list[tuple[str, tuple[int, int | None]]]] = []
        numbers = frozenset(factor for factor in term if variables[positions[factor]].levels is None)
        is_whole = len(numbers) < len(term)
        for factor in term:
            at = positions[factor]
            if (levels := variables[at].levels) is None:
                choices.append([(factor.label, (at, None))])
                continue
            first = int(frozenset(term) - {factor} in present)
            is_whole &= not first
            named = [(f"{factor.label}[{'T.' * first}{level}]", (at, code)) for code, level in enumerate(levels)]
            choices.append([*named[first:]])
        if len(columns) + math.prod(map(len, choices)) > MAX_TERMS:
            raise too_many_terms()
        own = [(":".join(n for n, _ in each), tuple(f for _, f in each)) for each in itertools.product(*choices)]
        # With every level of its categories, a term adds up to its numbers alone.
        columns += own[is_whole and numbers in present :]
        present |= {frozenset(term), *[numbers] * is_whole}
    return columns
