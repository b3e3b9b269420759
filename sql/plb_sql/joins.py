"""Joins that keep each row to one unit: private tables on the unit, and public lookup tables on anything."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError, allow_only, blaming
from plb_sql.facts import LateRows
from plb_sql.fan_out import FanOut
from plb_sql.join_conditions import Pair, bound_over, conditions, is_of, pairs_and_tests, without_natural
from plb_sql.join_keys import are_one_key, as_groups, comparable, without_unit
from plb_sql.limits import MAX_SOURCES
from plb_sql.pushdown import scanned_by
from plb_sql.relations import Name, Relation, find, known, matching
from plb_sql.row_facts import Match, RowFacts
from plb_sql.steps import Join, MarkRows, Stack, has_one_row_each, private_scans
from plb_sql.trees import (
    Binder,
    Role,
    all_hold,
    choice,
    conjuncts,
    evaluate,
    frame_columns,
    identity,
    is_unit,
    leaf_of,
    marker,
    not_null,
)
from plb_sql.unmatched import is_always_null, refusal


def join(left: Relation, right: Relation, node: exp.Join, where: exp.Expr | None, binder: Binder) -> Relation:
    node = without_natural(node, left, right)
    allow_only(node, "this", "on", "using", "side", "kind")
    _require_own_names(left, right, node.this)
    if node.kind in ("SEMI", "ANTI") and left.private_tables and not node.side:
        marked, is_found = _marked(left, right, *conditions(left, right, node, None, binder), node)
        return marked.where([is_found if node.kind == "SEMI" else exp.Not(this=is_found)])
    if node.kind not in ("", "INNER", "OUTER", "CROSS"):
        fix = "Start from the private table, and use JOIN, LEFT JOIN or WHERE [NOT] EXISTS."
        raise SqlError(f"This {node.kind} JOIN is not supported.", fix=fix, node=node)
    if node.side == "FULL":
        return _keeping_both(left, right, node, binder)
    swapped = node.side == "RIGHT" or (not node.side and not left.private_tables)
    kept, other = (right, left) if swapped else (left, right)
    if other.private_tables and not kept.private_tables:
        return _supplying_keys(kept, other, node, binder, swapped=swapped)
    other.require_matched(node)
    pairs, tests = conditions(kept, other, node, where, binder)
    relation, matched = _joined(kept, other, pairs, tests, node, keep_unmatched=bool(node.side))
    if kept.unmatched is not None:  # They stay unmatched only if this join needs a private value too.
        if not any(is_always_null(kept.unmatched, ours) for ours, _ in pairs):
            raise refusal(node)
        relation = replace(relation, unmatched=kept.unmatched if node.side else None)
    if node.side:
        own = [test for test in conjuncts(on) if is_of(test, other, kept)] if (on := node.args.get("on")) else []
        facts = other.facts.passing(bound_over(test, binder, other) for test in own)
        relation = replace(relation, facts=kept.facts & facts.or_absent())
    using = {column.name.lower() for column in node.args.get("using") or ()}
    added = [_joined_name(name, using, matched) for name in other.names]
    return replace(relation, names=(*added, *kept.names) if swapped else (*kept.names, *added))


def _keeping_both(left: Relation, right: Relation, node: exp.Join, binder: Binder) -> Relation:
    """FULL JOIN: a LEFT JOIN, and below it the right rows that match none. Each side is built twice."""
    if not (left.private_tables and right.private_tables):
        reason = "FULL JOIN keeps private rows only beside other private rows."
        raise SqlError(reason, fix="Use LEFT JOIN, or aggregate the private table first and join that.", node=node)
    if 2 * len([*private_scans(left.build), *private_scans(right.build)]) > MAX_SOURCES:
        raise SqlError("There are too many FULL JOINs.", fix="Stack the tables with UNION ALL, and group.", node=node)
    pairs, tests = conditions(left, right, node, None, binder)
    alone, is_found = _marked(right, left, [(theirs, ours) for ours, theirs in pairs], tests, node)
    alone = alone.where([exp.Not(this=is_found)])
    column, in_left = marker(f"left({alone.identity})")
    marked = replace(left, build=MarkRows(left.build, column))
    both, in_right = _joined(marked, right, pairs, tests, node, keep_unmatched=True)
    assert in_right is not None
    using = [each.name for each in node.args.get("using") or ()]
    merged = [known(column, name, choice(in_left, *pair)) for name, pair in zip(using, pairs, strict=False)]
    lowered = set(map(str.lower, using))
    sides = [
        _joined_name(name, lowered, mark) for side, mark in ((left, in_left), (right, in_right)) for name in side.names
    ]
    with blaming(node):
        fan_out = both.fan_out.stacked(alone.fan_out)
    return replace(
        both,
        build=Stack(both.build, MarkRows(alone.build, min(frame_columns([in_right])))),
        identity=f"full({both.identity})",
        names=(*merged, *sides),
        max_rows=both.max_rows + right.max_rows if both.max_rows and right.max_rows else None,
        periods=frozenset(
            identity(each.tree())
            for each, (ours, theirs) in zip(merged, pairs, strict=False)
            if identity(ours) in left.periods and identity(theirs) in right.periods
        ),
        fan_out=fan_out,
        facts=left.facts.or_absent() & right.facts.or_absent(),
        unique=frozenset(),
    )


def _supplying_keys(public: Relation, private: Relation, node: exp.Join, binder: Binder, *, swapped: bool) -> Relation:
    """An outer join that keeps a public table. It is run as an inner join, in which every public key appears."""
    private.require_matched(node)
    if public.late:
        raise refusal(node)
    column, matched = marker(f"matched({private.identity})")
    marked = replace(private, build=MarkRows(private.build, column))
    relation, _ = _joined(marked, public, *conditions(marked, public, node, None, binder), node, keep_unmatched=False)
    using = {column.name.lower() for column in node.args.get("using") or ()}
    added = [_joined_name(name, using, matched) for name in private.names]
    return replace(
        relation,
        identity=f"supplied({relation.identity})",
        names=(*added, *public.names) if swapped else (*public.names, *added),
        facts=public.facts & private.facts.or_absent(),
        unmatched=public.build({}).collect(),
    )


def beside_result(rows: Relation, result: Relation, pairs: list[Pair], node: exp.Expr) -> Relation:
    """Each row with its own group's row of a noisy table."""
    rows.require_matched(node)
    joined, _ = _joined(rows, result, pairs, [], node, keep_unmatched=True)
    assert isinstance(joined.build, Join)
    step = replace(joined.build, keys=tuple(as_groups(*pair) for pair in pairs), nulls_equal=True)
    return replace(joined, build=step, facts=rows.facts)


def membership(
    relation: Relation, values: list[exp.Expr], members: Relation, node: exp.Expr
) -> tuple[Relation, exp.Expr]:
    """`x IN (SELECT ...)` or `(x, y) IN (SELECT ...)`: the relation with each row marked, and the test of that mark."""
    pairs = list(zip(values, (name.tree() for name in members.names), strict=False))
    is_within_unit = any(all(map(is_unit, pair)) or are_one_key(*pair) for pair in pairs)
    if len(members.names) != len(values) or (members.private_tables and not is_within_unit):
        raise SqlError(
            "A subquery after IN could mix people, unless it compares the unit, or a key of `via`, with its like.",
            fix="Select the unit, a column with `within_unit: true`, one column of a public table, or keys chosen by "
            "GROUP BY x HAVING COUNT(DISTINCT unit) > n.",
            node=node,
        )
    marked, is_found = _marked(relation, members, pairs, [], node)
    if len(pairs) > 1:
        if not _only_filters(node):
            raise SqlError("IN takes several columns only as a test in WHERE.", fix="Use [NOT] EXISTS.", node=node)
        return marked, is_found
    ((tested, member),) = pairs
    if is_unit(tested) and members.private_tables:
        return marked, is_found
    # As in SQL, where there is no match a NULL on either side leaves the answer unknown. Other people's do not count.
    is_known = not_null(tested)
    if not members.private_tables and not members.late:
        listed = members.build({}).with_columns(__member=evaluate(member).expr).collect()["__member"]
        is_known = exp.true() if listed.is_empty() else exp.false() if listed.has_nulls() else is_known
    test = choice(is_found, exp.true(), choice(is_known, exp.false()))
    return replace(marked, facts=marked.facts.implying(test, marked.facts.implied[identity(is_found)])), test


def _only_filters(test: exp.Expr) -> bool:
    """Then it makes no difference whether the test is NULL or false."""
    above = test.parent
    return isinstance(above, exp.Where) or (isinstance(above, exp.And | exp.Or | exp.Paren) and _only_filters(above))


def exists(outer: Relation, inner: Relation, select: exp.Expr, binder: Binder) -> tuple[Relation, exp.Expr]:
    """`EXISTS (SELECT ...)`: the outer relation with each row marked, and the test of that mark."""
    _require_own_names(outer, inner, select.args["from_"])
    own: list[exp.Expr] = []
    shared: list[exp.Expr] = []
    for test in conjuncts(select.args["where"].this.copy()) if select.args.get("where") else ():
        found = [
            (column, find(inner.names, column) if matching(inner.names, column) else None)
            for column in test.find_all(exp.Column)
            if not leaf_of(column)
        ]
        for column, name in found:
            if name:  # The inner tables' names hide the outer ones.
                column.set("table", exp.to_identifier(name.table))
        (own if all(name for _, name in found) else shared).append(test)
    inner = inner.where([bound_over(test, binder, inner) for test in own])
    return _marked(outer, inner, *pairs_and_tests(outer, inner, shared, binder), select)


def _marked(
    kept: Relation, other: Relation, pairs: list[Pair], tests: list[exp.Expr], node: exp.Expr
) -> tuple[Relation, exp.Expr]:
    kept.require_matched(node)
    other.require_matched(node)
    joined, step = _paired(kept, other, pairs, tests, node, "marked")
    fan_out = kept.fan_out.beside(other.fan_out)
    if tests:  # The pairs are made in order to be tested.
        step, matches = _most_matches(other, step, pairs, node)
        step, paired = _limited(step, kept, other, matches, node)
        fan_out = fan_out.beside(paired)
    column, matched = marker(joined.identity)
    test = exp.Paren(this=not_null(matched))
    facts = kept.facts.implying(test, joined.facts)
    return replace(joined, build=replace(step, mark=column), fan_out=fan_out, facts=facts), test


def _require_own_names(left: Relation, right: Relation, node: exp.Expr) -> None:
    if {name.table.lower() for name in left.names} & {name.table.lower() for name in right.names}:
        raise SqlError("Two tables here have the same name.", fix="Give one an alias with AS.", node=node)


def _joined(
    kept: Relation, other: Relation, pairs: list[Pair], tests: list[exp.Expr], node: exp.Expr, *, keep_unmatched: bool
) -> tuple[Relation, exp.Expr | None]:
    joined, step = _paired(kept, other, pairs, tests, node, "left" if keep_unmatched else "inner")
    step, matches = _most_matches(other, step, pairs, node)
    if matches and matches > 1 and kept.private_tables and not kept.carried:
        raise SqlError(
            f"With `unit: row` a row may match one lookup row at most, and here it could match {matches}.",
            fix="Join with = on columns whose values are unique in the lookup table.",
            node=node,
        )
    keys = [pair for pair in pairs if are_one_key(*pair)]
    matches = matches or (1 if any(identity(right) in other.unique for _, right in keys) else None)
    unique = kept.unique if matches == 1 else frozenset()
    if matches is None and any(identity(left) in kept.unique for left, _ in keys):  # A parent and its children.
        fan_out = other.fan_out.stacked(kept.fan_out) if keep_unmatched else other.fan_out.beside(kept.fan_out)
        unmatched = kept.max_rows if keep_unmatched else 0
        max_rows = other.max_rows + unmatched if other.max_rows and unmatched is not None else None
        unique = other.unique
    else:
        step, fan_out = _limited(step, kept, other, matches, node)
        most = matches or other.max_rows
        max_rows = kept.max_rows * most if kept.max_rows and most else None
    is_late = not kept.private_tables and bool(kept.late or other.late)
    late = (kept.late if kept.late and matches == 1 else LateRows()) if is_late else None
    joined = replace(joined, build=step, max_rows=max_rows, fan_out=fan_out, unique=unique, late=late)
    if not keep_unmatched:
        return replace(joined, periods=kept.periods | other.periods), None
    column, matched = marker(joined.identity)
    return replace(joined, build=replace(step, right=MarkRows(other.build, column))), matched


def _paired(
    kept: Relation, other: Relation, pairs: list[Pair], tests: list[exp.Expr], node: exp.Expr, how: str
) -> tuple[Relation, Join]:
    """The joined relation, still with the kept side's names and limit on rows, and its step."""
    if other.private_tables:
        pairs, present = without_unit(kept, other, pairs, node)
        tests = [*tests, *present]
    keys, test = tuple(comparable(*pair) for pair in pairs), all_hold(tests) if tests else None
    origins = tuple(scanned_by(ours) for ours, _ in pairs)
    step = Join(kept.build, other.build, other.carried, keys, how != "inner", test, frame_columns(tests), origins)
    return replace(
        kept,
        build=step,
        identity=f"join({kept.identity},{other.identity},{identity([*map(list, pairs), tests])},{how})",
        private_tables=kept.private_tables | other.private_tables,
        stages={**kept.stages, **other.stages},
        pers=(*kept.pers, *other.pers),
        evaluated=(*kept.evaluated, *other.evaluated, *tests, *(tree for pair in pairs for tree in pair)),
        facts=(kept.facts & other.facts & RowFacts(matches=tuple(map(Match, pairs, keys)))).passing(tests),
    ), step


def _most_matches(other: Relation, step: Join, pairs: Sequence[Pair], node: exp.Expr) -> tuple[Join, int | None]:
    """For a lookup table, the most rows that one row can match, counted on the very keys that the join uses."""
    if other.private_tables:
        return step, None
    if late := other.late:
        is_by_key = late.unique is not None and late.unique <= {identity(key) for _, key in pairs}
        if not (most := 1 if is_by_key else late.most):
            reason = "It is not known beforehand how many rows of this noisy result can match one row."
            raise SqlError(reason, fix="Join with = on all of its group keys, give it a LIMIT, or use IN.", node=node)
        return replace(step, most_matches=most), most
    named = {f"__key_{position}": key for position, (_, key) in enumerate(step.keys)}
    rows = other.build({}).with_columns(**named)
    counts = rows.drop_nulls(list(named)).group_by(*named).len("__rows") if named else rows.select(__rows=pl.len())
    return step, counts.select(pl.col("__rows").max()).collect().item() or 1


def _limited(step: Join, kept: Relation, other: Relation, matches: int | None, node: exp.Expr) -> tuple[Join, FanOut]:
    """The step with the limits that only rows can decide, if it could reach them, and its fan-out."""
    if matches is None and has_one_row_each(step.left, step.shared):
        return step, other.fan_out.beside(kept.fan_out)
    if matches == 1 or (matches is None and has_one_row_each(step.right, step.shared)):
        return step, kept.fan_out.beside(other.fan_out)
    with blaming(node):
        fan_out = kept.fan_out.with_lookup(matches) if matches else kept.fan_out.paired(other.fan_out)
    is_limited = matches is None or fan_out.needs_cap
    step = replace(step, multiplies=bool(kept.carried) and not has_one_row_each(step.left, kept.carried))
    return replace(step, limited=kept.carried if is_limited else (), caps_fan_out=fan_out.needs_cap), fan_out.capped()


def _joined_name(name: Name, using: set[str], matched: exp.Expr | None) -> Name:
    tree = name.tree if matched is None else partial(_null_if_unmatched, name, matched)
    return replace(name, tree=tree, merged=name.merged or name.column.lower() in using)


def _null_if_unmatched(name: Name, matched: exp.Expr) -> exp.Expr:
    """The join leaves frame columns NULL, but not the unit, nor what is computed from them afterwards."""
    tree = name.tree()
    leaf = leaf_of(tree)
    return tree if leaf and leaf.role is not Role.UNIT else choice(matched, tree)
