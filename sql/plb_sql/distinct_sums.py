"""SUM(DISTINCT x) and AVG(DISTINCT x): exact within a person, and across people a formula over distinct counts."""

import math
from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.blocks import QueryBlock, SelectItem
from plb_sql.calls import Call, is_aggregate, read_call
from plb_sql.errors import SqlError
from plb_sql.exact import GroupInputs, clamped, exact_total
from plb_sql.facts import Kind, Value
from plb_sql.query import Function
from plb_sql.trees import Role, all_hold, computed, evaluate

_MOST_BITS = 20


def without_distinct(node: exp.Expr) -> exp.Expr | None:
    """The plain SUM or AVG, if the node is one of distinct values."""
    plain = node.copy()
    call = plain.this if isinstance(plain, exp.Filter) else plain
    if not (isinstance(call, exp.Sum | exp.Avg) and isinstance(call.this, exp.Distinct)):
        return None
    if len(call.this.expressions) != 1:
        return None
    call.set("this", call.this.expressions[0])
    return plain


def distinct_total(call: Call, inputs: GroupInputs) -> Value:
    """Within a unit, each value counts on one of the rows that have it. Which one makes no difference."""
    value = evaluate(call.arguments[0])
    cells = inputs.of_rows(pl.when(all_hold([*call.tests, exp.true()])).then(clamped(value)))
    first = inputs.of_rows(pl.when(cells.is_first_distinct().over(inputs.keys)).then(cells))
    _, leaf = computed(call.identity, value, Role.DATA)
    once = replace(leaf, load=lambda: Value(first, value.facts)).tree("distinct")
    return exact_total(Call(call.function, (once,)), None, inputs)


def as_distinct_counts(block: QueryBlock) -> QueryBlock:
    """The sum of some values is, for each binary digit, its worth times how many of them have it."""

    def rewritten(tree: exp.Expr) -> exp.Expr:
        return tree.transform(lambda node: _by_digits(node) if is_aggregate(node) else node)

    return replace(
        block,
        items=tuple(SelectItem(item.name, rewritten(item.tree)) for item in block.items),
        having=tuple(map(rewritten, block.having)),
        order=tuple(replace(sort, tree=rewritten(sort.tree)) for sort in block.order),
    )


def _by_digits(node: exp.Expr) -> exp.Expr:
    if (plain := without_distinct(node)) is None:
        return node
    call = read_call(plain)
    (argument,), (number, kind) = call.arguments, call.number(call.arguments[0])
    match number.facts.bounds:
        case (int() | float() as low, int() | float() as high):
            span = high - low
        case _:
            raise SqlError("Across people, a sum of distinct values needs bounds.", fix="Use clamp.", node=node)
    is_exact = kind is not Kind.FLOAT and span < 2**_MOST_BITS
    step = 1 if is_exact or not span else span / (2**_MOST_BITS - 1)
    held = exp.Anonymous(this="clamp", expressions=[argument.copy(), exp.convert(low), exp.convert(high)])
    steps = exp.cast(exp.paren(held - low) / step, "bigint")

    def count(*tests: exp.Expr) -> exp.Expr:
        counted = exp.Count(this=exp.Distinct(expressions=[argument.copy()]))
        where = [*call.tests, *tests]
        return exp.Filter(this=counted, expression=exp.Where(this=exp.and_(*where))) if where else counted

    bits = range(max(math.ceil(span / step - 0.5).bit_length(), 1))
    terms = [count((exp.paren(steps // 2**bit) % 2).eq(1)) * (2**bit * step) for bit in bits]
    total = exp.paren(sum(terms, count() * low) if low else sum(terms[1:], terms[0]))
    return total if call.function is Function.SUM else exp.paren(total / count())
