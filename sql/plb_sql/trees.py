"""Bound trees: sqlglot expressions with slices, aliases and subquery columns written out, down to frame columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from hashlib import sha256
from typing import Self

import polars as pl
from sqlglot import exp

from plb_sql.errors import SPAN, SqlError, allow_only, blaming
from plb_sql.expressions.time_zones import NO_ZONES, Zones, state_zones, zones_of
from plb_sql.expressions.translate import condition, translate, unit_value
from plb_sql.facts import UNIT, Facts, Kind, Value
from plb_sql.limits import CELL_BYTES, MAX_DEPTH, MAX_TERMS, NUMBER_BYTES

_LEAF = "leaf"


class Role(Enum):
    DATA = auto()
    UNIT = auto()  # names the row's person
    FROM_UNIT = auto()  # computed from the person's id alone
    MARKER = auto()  # true on the rows that came from one side of a join or union, else NULL


@dataclass(frozen=True, eq=False)
class Leaf:
    """A column of the frame."""

    identity: str
    load: Callable[[], Value]
    role: Role = Role.DATA
    source: tuple[str, str] | None = None
    """The private table and declared column that it is read from."""
    lookup: Callable[..., pl.LazyFrame] | None = None
    """The scan of the public table that it is read from."""
    made_width: int = 0
    """For a computed column, the bytes of its value at most."""
    refers_to: Hashable = None
    """For a key whose every value belongs to one unit and period, as in `Table.keys`."""
    least_of: frozenset[tuple[str, str]] = frozenset()
    """For a MIN within a unit, the sources of its argument."""
    has_zone: Callable[[], bool | None] | None = None
    """For a declared column, as in `Table.has_zone`."""
    made_from: exp.Expr | None = None
    """For a column of a group or a window, its tree."""

    @cached_property
    def value(self) -> Value:
        return self.load()

    @cached_property
    def width(self) -> int:
        facts = self.value.facts
        if facts.kind not in (Kind.TEXT, Kind.CATEGORY):
            return NUMBER_BYTES
        labels = pl.Series(facts.labels if facts.kind is Kind.CATEGORY else facts.values, dtype=pl.String)
        return max(self.made_width, CELL_BYTES, int(labels.str.len_bytes().to_numpy().max(initial=0)))

    def tree(self, shown_as: str) -> exp.Expr:
        node = exp.Column(this=exp.to_identifier(shown_as))
        node.meta[_LEAF] = self
        return node

    def __deepcopy__(self, memo: object) -> Self:
        return self


UNIT_LEAF = Leaf(UNIT, lambda: unit_value(UNIT), Role.UNIT)


@dataclass(frozen=True, eq=False)
class Sort:
    tree: exp.Expr
    descending: bool
    nulls_last: bool


def read_sorts(order: exp.Expr | None) -> list[Sort]:
    listed = order.expressions if order else []
    for ordered in listed:
        allow_only(ordered, "this", "desc", "nulls_first")
    return [Sort(each.this, bool(each.args.get("desc")), not each.args.get("nulls_first")) for each in listed]


class Binder:
    """Binds one query's expressions, within the limits on their size."""

    def __init__(self) -> None:
        self._terms = 0

    def bind(self, node: exp.Expr, lookup: Callable[[exp.Column], exp.Expr]) -> exp.Expr:
        """A copy of the node, with each name replaced by the bound tree that `lookup` gives for it."""
        holder = exp.Paren(this=self.copy(node))
        for part in list(holder.walk()):
            _require_scalar(part)
            if isinstance(part, exp.Column) and leaf_of(part) is None:
                with blaming(part):
                    meaning = self.copy(lookup(part))
                if isinstance(meaning, exp.Binary | exp.Predicate | exp.Not):
                    meaning = exp.Paren(this=meaning)
                if SPAN in part.meta:
                    meaning.meta[SPAN] = part.meta[SPAN]
                part.replace(meaning)
        _check_depth(holder.this)
        state_zones(holder, _zones)
        bound: exp.Expr = holder.this.pop()
        return bound

    def copy(self, tree: exp.Expr) -> exp.Expr:
        self._terms += sum(1 for _ in tree.walk())
        if self._terms > MAX_TERMS:
            raise SqlError(
                f"With slices and aliases written out, the SQL has more than {MAX_TERMS:,} terms.",
                fix="Use fewer slices or aliases inside one another.",
            )
        return tree.copy()


def _zones(column: exp.Column) -> Zones:
    leaf = leaf_of(column)
    if leaf is None or leaf.value.facts.kind is not Kind.TIMESTAMP:
        return NO_ZONES
    return (
        zones_of(leaf.made_from, _zones) if leaf.made_from else frozenset({leaf.has_zone() if leaf.has_zone else None})
    )


def _require_scalar(node: exp.Expr) -> None:
    if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Func):
        raise SqlError("* cannot be used here.", fix="Name a column.", node=node)
    if isinstance(node, exp.Query):
        raise SqlError(
            "A subquery cannot stand in an outer join's condition or in a dataset file.",
            fix="Move it to the query's own WHERE, or join it in FROM.",
            node=node,
        )


def _check_depth(tree: exp.Expr) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
        if not level:
            return
    raise SqlError(
        f"This expression is more than {MAX_DEPTH} operators deep.",
        fix="Simplify it; a long chain of OR can be written with IN.",
        node=tree,
    )


def leaf_of(node: exp.Expr) -> Leaf | None:
    return node.meta.get(_LEAF) if isinstance(node, exp.Column) else None


def leaves(tree: exp.Expr) -> Iterator[Leaf]:
    return filter(None, map(leaf_of, tree.walk()))


def sources(trees: Iterable[exp.Expr]) -> frozenset[tuple[str, str]]:
    return frozenset(leaf.source for tree in trees for leaf in leaves(tree) if leaf.source)


def computed(identity: str, value: Value, role: Role, width: int = 0) -> tuple[str, Leaf]:
    """A name for a new frame column, equal only for equal contents, and the leaf that reads the value back."""
    name = "__" + sha256(identity.encode()).hexdigest()[:24]
    return name, Leaf(
        name, lambda: replace(value, expr=pl.col(name), columns=frozenset({name})), role, made_width=width
    )


def marker(identity: str) -> tuple[str, exp.Expr]:
    name, leaf = computed(identity, Value(pl.lit(True), Facts(Kind.BOOL)), Role.MARKER)
    return name, leaf.tree("matched")


def placed_at(written: exp.Expr, tree: exp.Expr) -> exp.Expr:
    """A copy of the tree, for which a refusal underlines what was written."""
    tree = tree.copy()
    if SPAN in written.meta:
        tree.meta[SPAN] = written.meta[SPAN]
    return tree


def identity(part: object) -> str:
    """A spelling that is equal for two bound trees only if they mean the same."""
    if isinstance(part, list):
        return f"[{','.join(map(identity, part))}]"
    if not isinstance(part, exp.Expr):
        return repr(part)
    node = unwrapped(part)
    if leaf := leaf_of(node):
        return leaf.identity
    if isinstance(node, exp.Anonymous | exp.Var):
        return f"{node.name.lower()!r}{identity(node.expressions)}"
    arguments = (f"{name}={identity(value)}" for name, value in sorted(node.args.items()) if value not in (None, []))
    return f"{node.key}({','.join(arguments)})"


def unwrapped(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def conjuncts(tree: exp.Expr) -> list[exp.Expr]:
    node = unwrapped(tree)
    return [*conjuncts(node.this), *conjuncts(node.expression)] if isinstance(node, exp.And) else [node]


def not_null(tree: exp.Expr) -> exp.Expr:
    return exp.Not(this=exp.Is(this=exp.Paren(this=tree.copy()), expression=exp.Null()))


def present_operand(tree: exp.Expr) -> exp.Expr | None:
    """The x of `x IS NOT NULL`."""
    node = unwrapped(tree)
    test = unwrapped(node.this) if isinstance(node, exp.Not) else None
    if isinstance(test, exp.Is) and isinstance(test.expression, exp.Null) and not test.args.get("negate"):
        return unwrapped(test.this)
    return None


def choice(test: exp.Expr, then: exp.Expr, otherwise: exp.Expr | None = None) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=test.copy(), true=then.copy())], default=otherwise.copy() if otherwise else None)


def evaluate(tree: exp.Expr) -> Value:
    return translate(tree, leaf_value)


def all_hold(tests: Iterable[exp.Expr]) -> pl.Expr:
    """True where every test is true; never null."""
    values = [condition(test, leaf_value) for test in tests]
    holds = pl.all_horizontal([value.expr for value in values]).fill_null(False)
    # Polars can fail to filter a long frame by a constant that it has yet to work out.
    return holds if any(value.columns for value in values) else pl.lit(bool(pl.select(holds).item()))


def frame_columns(trees: Iterable[exp.Expr]) -> frozenset[str]:
    return frozenset(name for tree in trees for leaf in leaves(tree) for name in leaf.value.columns)


def leaf_value(node: exp.Expr) -> Value | None:
    leaf = leaf_of(node)
    return leaf.value if leaf else None


def unit_conditions(tree: exp.Expr) -> list[exp.Expr] | None:
    """If the tree is the row's unit or else NULL, the conditions under which it is the unit. Otherwise None."""
    node = unwrapped(tree)
    if leaf := leaf_of(node):
        return [] if leaf.role is Role.UNIT else None
    if isinstance(node, exp.Coalesce):
        options = [unit_conditions(option) for option in node.iter_expressions()]
        if any(each is None for each in options):
            return None
        return [] if [] in options else [exp.or_(*(exp.and_(*each) for each in options if each))]
    if not isinstance(node, exp.Case) or node.this or len(node.args["ifs"]) != 1:
        return None
    branch, default = node.args["ifs"][0], node.args.get("default")
    inner = unit_conditions(branch.args["true"])
    if default is None or isinstance(default, exp.Null):
        return None if inner is None else [branch.this, *inner]
    return [] if inner == [] and unit_conditions(default) == [] else None


def is_unit(tree: exp.Expr) -> bool:
    return unit_conditions(tree) == []


def referent(tree: exp.Expr) -> Hashable:
    """What the tree refers to, if it is a key, or the same key on both sides of a union."""
    node = unwrapped(tree)
    if leaf := leaf_of(node):
        return leaf.refers_to
    if not isinstance(node, exp.Case) or len(node.args["ifs"]) != 1 or not node.args.get("default"):
        return None
    first = referent(node.args["ifs"][0].args["true"])
    return first if first == referent(node.args["default"]) else None


def is_owned(tree: exp.Expr) -> bool:
    """Whether rows with one value of it are one unit's."""
    return is_unit(tree) or referent(tree) is not None


def names_people(tree: exp.Expr) -> bool:
    """Whether the tree is the unit, or is computed from it alone. Asking whether it is NULL names nobody."""
    parts = tree.walk(prune=lambda node: isinstance(node, exp.Is) and isinstance(node.expression, exp.Null))
    roles = {leaf.role for leaf in map(leaf_of, parts) if leaf} - {Role.MARKER}
    return unit_conditions(tree) is not None or (bool(roles) and Role.DATA not in roles)
