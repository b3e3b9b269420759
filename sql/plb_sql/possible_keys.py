"""Narrow public keys to the values, and the combinations, that a row of the query can have.

Only the SQL, the declared facts and lookup tables are used. A value is dropped only if no row could have it. One that
needs a cell beyond its column's bounds stays, but is not in the key's `links`, and so is shown only if it is in use.
Checked by: tests/sql/test_possible_keys.py.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce

import polars as pl
from sqlglot import exp

from plb_sql.candidates import Candidates, candidates, origin_of, passing_range, within
from plb_sql.errors import SqlError
from plb_sql.expressions.translate import translate
from plb_sql.facts import Facts, Kind, Value
from plb_sql.keys import canonical, make_key, restricted
from plb_sql.query import Key, Lineage
from plb_sql.row_facts import RowFacts, may_hold
from plb_sql.steps import Scan
from plb_sql.trees import (
    Leaf,
    Role,
    computed,
    evaluate,
    identity,
    leaf_of,
    leaf_value,
    leaves,
    names_people,
    sources,
    unwrapped,
)

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_MAX_BRANCHES = 32
_MAX_COMBINATIONS = 2_000_000

_Reach = tuple[pl.Series | None, pl.Series | None]
"""The values that any row can give a key, and those that rows within the bounds can. None is all."""


def possible_keys(keys: Sequence[Key], trees: Sequence[exp.Expr], facts: RowFacts) -> tuple[Key, ...]:
    reasoner, trees = _Reasoner(facts), list(map(facts.written_out, trees))
    public = {place: tree for place, tree in enumerate(trees) if keys[place].public is not None and any(leaves(tree))}
    narrowed = list(keys)
    for place, tree in public.items():
        narrowed[place] = reasoner.narrowed(keys[place], tree)
    for origin, rows in reasoner.shared_rows([(narrowed[place], tree) for place, tree in public.items()]):
        for place, key in enumerate(narrowed):
            if key.identity in rows:
                narrowed[place] = replace(key, links={**key.links, origin: rows[key.identity]})
    for place, tree in public.items():
        narrowed[place] = replace(narrowed[place], lineage=cache(partial(lineage_of, narrowed[place], tree, facts)))
    return tuple(narrowed)


def lineage_of(key: Key, tree: exp.Expr, facts: RowFacts) -> Lineage | None:
    """A key of a column that is joined to a lookup table follows that table's rows, so that it nests in their keys."""
    tests = list(map(facts.written_out, facts.tests))
    if (origin := origin_of(tree)) is None:
        return None
    leaf = next(leaves(tree))
    if (found := candidates(leaf, tests)) is None or not found.decides(tree):
        return None
    positions = found.values(_position(key, tree))
    for match in () if leaf.lookup else facts.matches:
        for own, other in ((0, 1), (1, 0)):
            partner = next(leaves(match.trees[other]), None)
            is_joined = origin_of(match.trees[own]) == origin and found.decides(match.trees[own])
            if is_joined and partner and partner.lookup and origin_of(match.trees[other]):
                listed, values = candidates(partner, tests), found.values(match.exprs[own])
                pairs = pl.DataFrame({"value": values, "position": positions}).drop_nulls().unique()
                if listed and pairs["value"].is_unique().all():
                    last = len(key.public if key.public is not None else ()) - 1
                    rows = listed.values(match.exprs[other]).to_frame("value")
                    placed = rows.join(pairs, "value", "left", maintain_order="left")["position"].fill_null(last)
                    return Lineage(_name_of_origin(partner), placed, found.is_complete)
    return Lineage(_name_of_origin(leaf), positions, found.is_complete)


def _name_of_origin(leaf: Leaf) -> Hashable:
    return (leaf.lookup.table, leaf.lookup.prefix) if isinstance(leaf.lookup, Scan) else leaf.identity


class _Reasoner:
    def __init__(self, facts: RowFacts) -> None:
        self._tests = list(map(facts.written_out, facts.tests))
        self._matches = facts.matches
        self._candidates: dict[Hashable, Candidates | None] = {}

    def narrowed(self, key: Key, tree: exp.Expr) -> Key:
        if not self._tests and not self._matches and not names_people(tree) and not _is_time_since(tree):
            return key
        assert key.public is not None
        is_kept = self._passing(key.public.to_frame(key.identity), {key.identity: tree})
        try:
            reaches = [self.reach(branch, key.facts) for branch in _branches(tree)]
        except SqlError:  # One side alone may not suit what is done with both, as a bare NULL has no type.
            reaches = [(None, None)]
        possible, usual = ([reach[tier] for reach in reaches] for tier in (0, 1))
        possible_by_part, usual_by_part = self._reach_of_tested_part(tree, key.facts)
        key = restricted(key, is_kept & _is_among(key.public, possible) & _is_among(key.public, [possible_by_part]))
        assert key.public is not None
        is_usual = _is_among(key.public, usual) & _is_among(key.public, [usual_by_part])
        if key.public.dtype.is_numeric() and _is_time_since(tree):
            is_usual &= (key.public >= 0).fill_null(True)
        return key if is_usual.all() else replace(key, links={key.identity: is_usual.arg_true()})

    def shared_rows(self, keys: Sequence[tuple[Key, exp.Expr]]) -> Iterator[tuple[Hashable, pl.DataFrame]]:
        """For keys with one origin, and for those that meet in a test, the positions that they can have together."""
        alike = defaultdict(list)
        for key, tree in keys:
            alike[origin_of(tree)].append((key, tree))
        for origin, members in alike.items():
            listed = [(key, tree, found) for key, tree in members if len(members) > 1 and (found := self._listed(tree))]
            if len(listed) > 1:
                usual = listed[0][2].rows.filter(listed[0][2].in_bounds)
                yield origin, usual.select(**{key.identity: _position(key, tree) for key, tree, _ in listed})
        trees = {identity(tree) for _, tree in keys}
        met = [named for test in self._tests if len(named := trees & set(map(identity, test.walk()))) > 1]
        tested = [(key, tree) for key, tree in keys if any(identity(tree) in named for named in met)]
        values = [key.public.to_frame(key.identity) for key, _ in tested if key.public is not None]
        if values and math.prod(map(len, values)) <= _MAX_COMBINATIONS:
            numbered = (each.with_row_index(f"at {each.columns[0]}") for each in values)
            grid = reduce(lambda left, right: left.join(right, how="cross"), numbered)
            grid = grid.filter(self._passing(grid, {key.identity: tree for key, tree in tested}))
            yield "tests", pl.DataFrame({key.identity: grid[f"at {key.identity}"] for key, _ in tested})

    def _passing(self, values: pl.DataFrame, trees: dict[str, exp.Expr]) -> pl.Series:
        """The rows that the tests of the keys themselves let pass. NULL also stands for values beyond the bounds."""
        names = {identity(tree): name for name, tree in trees.items()}
        frame = pl.DataFrame({f"key_{place}": values[name] for place, name in enumerate(trees)})
        columns = dict(zip(trees, frame.columns, strict=True))

        def resolve(node: exp.Expr) -> Value | None:
            if (name := names.get(identity(node))) is None:
                return None
            return replace(evaluate(trees[name]), expr=pl.col(columns[name]), columns=frozenset({columns[name]}))

        def is_known(tree: exp.Expr) -> bool:
            parts = tree.walk(prune=lambda node: identity(node) in names)
            return all(identity(node) in names for node in parts if leaf_of(node))

        passes = may_hold(self._tests, is_known, resolve) | pl.any_horizontal(pl.all().is_null())
        return frame.select(passes).to_series()

    def reach(self, tree: exp.Expr, facts: Facts) -> _Reach:
        value = evaluate(tree)
        if value.columns and names_people(tree):
            return None, _of_usual_ids(tree)
        if not value.columns:
            constant = pl.select(value.expr).to_series()
            return constant, constant
        if found := self._listed(tree):
            values = found.values(canonical(value))
            is_complete = found.is_complete or (leaf_of(unwrapped(tree)) and facts.bounds == value.facts.bounds)
            usual = replace(found, rows=found.rows.filter(found.in_bounds)).values(canonical(value))
            return values if is_complete else None, usual
        return self._reach_of_ranges(tree)

    def _reach_of_tested_part(self, tree: exp.Expr, facts: Facts) -> _Reach:
        """Under `a - b < 28`, the key `(a - b) // 7` is narrowed as if `a - b` were a column."""
        compared = (node for test in self._tests for node in test.find_all(*_ORDERINGS))
        tested, whole = {identity(node.this) for node in compared}, unwrapped(tree)
        parts = (node for node in whole.bfs() if node is not whole and not leaf_of(unwrapped(node)))
        part = next((node for node in parts if any(leaves(node)) and identity(node) in tested), None)
        if part is None or names_people(part):
            return None, None
        with suppress(SqlError):  # A difference of timestamps has no value by itself.
            known, spelling = evaluate(part).facts, identity(part)
            _, leaf = computed(spelling, Value(pl.lit(None), Facts(known.kind, known.bounds)), Role.DATA)
            key, *tests = (
                each.transform(lambda node: leaf.tree("part") if identity(node) == spelling else node)
                for each in (tree, *self._tests)
            )
            if known.bounds and known.kind is not Kind.FLOAT:  # As a column, a decimal would be rounded otherwise.
                return _Reasoner(RowFacts(tuple(tests))).reach(key, facts)
        return None, None

    def _reach_of_ranges(self, tree: exp.Expr) -> _Reach:
        """The key as it would be if each column's bounds were the range that the tests leave."""
        ranges = {leaf.identity: passing_range(leaf, self._tests) for leaf in leaves(tree)}
        inner = {leaf.identity: within(ranges[leaf.identity], leaf.value.facts.bounds) for leaf in leaves(tree)}
        if all(ends == (None, None) for ends in ranges.values()):
            return None, None

        def resolve(node: exp.Expr) -> Value | None:
            if (leaf := leaf_of(node)) is None or (bounds := inner[leaf.identity]) is None:
                return leaf_value(node)
            return Value(leaf.value.expr, Facts(leaf.value.facts.kind, bounds), leaf.value.columns)

        values = make_key(translate(tree, resolve), "").public
        return values if inner == ranges else None, values

    def _listed(self, tree: exp.Expr) -> Candidates | None:
        """The candidates of the tree's origin, if they decide it."""
        if (origin := origin_of(tree)) is None:
            return None
        if origin not in self._candidates:
            self._list_with_matches(tree)
        found = self._candidates[origin]
        return found if found and found.decides(tree) else None

    def _list_with_matches(self, tree: exp.Expr) -> None:
        """List an origin and those that are joined to it, then keep the rows that have partners."""
        self._candidates[origin_of(tree)] = candidates(next(leaves(tree)), self._tests)
        sides = [
            (match.trees[own], match.exprs[own], match.trees[1 - own], match.exprs[1 - own])
            for match in self._matches
            for own in (0, 1)
        ]
        for own, _, other, _ in sides:
            if origin_of(own) == origin_of(tree) and self._listed(own):
                self._listed(other)
        is_shrinking = True
        while is_shrinking:
            is_shrinking = False
            for own, own_key, other, other_key in sides:
                ours, theirs = (self._candidates.get(origin_of(side)) for side in (own, other))
                if ours and theirs and theirs.is_complete and ours.decides(own) and theirs.decides(other):
                    kept = ours.where(own_key.is_in(theirs.values(other_key).drop_nulls().implode()))
                    is_shrinking |= kept.rows.height < ours.rows.height
                    self._candidates[origin_of(own)] = kept


def _is_time_since(tree: exp.Expr) -> bool:
    """Whether it counts from a person's least value of the same column, as a cohort's age does, and so from 0."""
    return any(
        (later := sources([gap.this])) and {leaf.least_of for leaf in leaves(gap.expression)} == {later}
        for gap in tree.find_all(exp.Sub, exp.DateDiff)
    )


def _of_usual_ids(tree: exp.Expr) -> pl.Series | None:
    """Ids are seldom negative, so the remainders that only such ids have are shown only if they are in use."""
    usual = Value(pl.col("id"), Facts(Kind.INT, (0, 2**62)), frozenset({"id"}))

    def resolve(node: exp.Expr) -> Value | None:
        operand = leaf_of(unwrapped(node))
        is_divided = isinstance(node.parent, exp.Mod) and node.arg_key == "this"
        return usual if operand and operand.role is Role.UNIT and is_divided else leaf_value(node)

    return make_key(translate(tree, resolve), "").public


def _branches(tree: exp.Expr) -> list[exp.Expr]:
    """The tree for each side of the unions and outer joins that it chooses between, where the sides are of one type."""
    done: list[exp.Expr] = []
    waiting = [tree]
    while waiting and len(done) + len(waiting) <= _MAX_BRANCHES:
        holder = exp.Paren(this=waiting.pop().copy())
        choice = next((node for node in holder.find_all(exp.Case) if _chooses_a_side(node)), None)
        if choice is None:
            done.append(holder.this.pop())
            continue
        slot: exp.Expr = choice
        for side in (choice.args["ifs"][0].args["true"], choice.args.get("default")):
            slot = slot.replace(exp.Paren(this=side.copy()) if side else exp.Null())
            waiting.append(holder.this.copy())
    return [tree] if waiting else done


def _chooses_a_side(case: exp.Case) -> bool:
    branch, default = case.args["ifs"][0], case.args.get("default")
    marker = leaf_of(branch.this)
    if marker is None or marker.role is not Role.MARKER:
        return False
    return default is None or evaluate(default).facts.dtype == evaluate(branch.args["true"]).facts.dtype


def _is_among(public: pl.Series, reaches: Sequence[pl.Series | None]) -> pl.Series:
    """NULL always is, as it takes every row that has no other value."""
    found = public.is_null()
    for values in reaches:
        if values is None or (values.dtype != public.dtype and values.null_count() < len(values)):
            return found | True
        found |= public.is_in(values.drop_nulls().cast(public.dtype).implode()).fill_null(False)
    return found


def _position(key: Key, tree: exp.Expr) -> pl.Expr:
    assert key.public is not None
    places, value = pl.int_range(len(key.public), eager=True), canonical(evaluate(tree))
    return value.replace_strict(key.public, places, default=len(places) - 1, return_dtype=pl.UInt32)
