"""Tests made as early as they can be, so that rows which a query would drop are never gathered or joined.

Claim: the query's rows stay the same. Why: a scan is given only tests that follow from a later filter or inner join,
and only through steps that work row by row. Each test reads one row and public tables.
Checked by: tests/sql/test_pushdown.py and tests/sql/test_compile_answers.py.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sqlglot import exp

from plb_sql.query import RowTest
from plb_sql.steps import Filter, Join, MarkRows, RowSource, Scan, ScanColumns, inputs_of, rebuilt
from plb_sql.trees import all_hold, leaves, unwrapped

_SELECTIVE = 0.5
"""The share of a lookup table's rows up to which its keys are worth looking for before the join."""
_MOST_KEYS = 50_000


def filtered(step: RowSource, tests: Sequence[exp.Expr]) -> RowSource:
    late = []
    for test in tests:
        if early := _at_scan(step, test):
            step = early
            continue
        late.append(test)
        for prefix in sorted({origin.prefix for leaf in leaves(test) if (origin := scanned_by(leaf.tree("")))}):
            if implied := _implied(test, prefix):
                step = _at_scan(step, implied) or step
    return Filter(step, all_hold(late)) if late else step


def scanned_by(tree: exp.Expr) -> ScanColumns | None:
    """The one scan whose columns the tree is made of, if there is one."""
    prefixes, columns = set[str](), set[str]()
    for leaf in leaves(tree):
        if leaf.source:
            prefixes.add(min(leaf.value.columns).removesuffix(leaf.source[1]))
        elif isinstance(leaf.lookup, Scan):
            prefixes.add(leaf.lookup.prefix)
        else:
            return None
        columns |= leaf.value.columns
    if len(prefixes) != 1:
        return None
    (prefix,) = prefixes
    return ScanColumns(frozenset(name.removeprefix(prefix) for name in columns), prefix)


def _implied(test: exp.Expr, prefix: str) -> exp.Expr | None:
    """What a test of several tables asks of one of them: some arms of an AND, or something in each arm of an OR."""
    node = unwrapped(test)
    if not isinstance(node, exp.And | exp.Or):
        return node if (origin := scanned_by(node)) and origin.prefix == prefix else None
    first, second = _implied(node.this, prefix), _implied(node.expression, prefix)
    if first and second:
        return type(node)(this=first.copy(), expression=second.copy())
    return (first or second) if isinstance(node, exp.And) else None


def _at_scan(step: RowSource, test: exp.Expr) -> RowSource | None:
    origin = scanned_by(test)
    return _given(step, RowTest(all_hold([test]), *origin)) if origin else None


def _given(step: RowSource, test: RowTest) -> RowSource | None:
    """The step with the test made by its table's scan, if that leaves the same rows as making it afterwards."""
    match step:
        case Scan(is_late=False) if step.prefix == test.prefix:
            return replace(step, tests=(*step.tests, test))
        case Filter() | MarkRows() if source := _given(step.source, test):
            return replace(step, source=source)
        case Join() if left := _given(step.left, test):
            return replace(step, left=left)
        # Without a right row that fails, a kept left row would be unmatched, and might then pass.
        case Join(keep_unmatched=False) if right := _given(step.right, test):
            return replace(step, right=right)
    return None


def through_lookups(step: RowSource) -> RowSource:
    """Each lookup table is filtered once, and where few of its rows are left, their keys filter the other side."""
    if isinstance(step, Scan) and step.public_rows is not None and step.tests:
        kept = step({}).collect().rename(lambda name: name.removeprefix(step.prefix))
        return replace(step, public_rows=kept, tests=())
    if not isinstance(step, Join):
        return rebuilt(step, {name: through_lookups(each) for name, each in inputs_of(step).items()})
    left, right = step.left, through_lookups(step.right)
    if not step.keep_unmatched and _lookup_rows(right) < _SELECTIVE * _lookup_rows(step.right):
        for (ours, theirs), origin in zip(step.keys, step.origins, strict=True):
            keys = right({}).with_columns(__key=theirs).collect()["__key"].drop_nulls().unique().sort()
            if origin and keys.dtype in (pl.Int64, pl.String) and len(keys) <= _MOST_KEYS:
                is_found = ours.is_in(pl.lit(keys.to_list(), pl.List(keys.dtype))).fill_null(False)
                left = _given(left, RowTest(is_found, *origin)) or left
    return replace(step, left=through_lookups(left), right=right)


def _lookup_rows(step: RowSource) -> int:
    return step.public_rows.height if isinstance(step, Scan) and step.public_rows is not None else 0
