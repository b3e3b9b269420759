"""GROUP BY, with ROLLUP, CUBE and GROUPING SETS, as distinct keys and sets of their positions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations, islice, product

from sqlglot import exp

from plb_sql.calls import refuse_aggregates
from plb_sql.errors import SqlError, allow_only
from plb_sql.limits import MAX_GROUPING_SETS
from plb_sql.trees import identity

_Set = frozenset[int]


@dataclass(frozen=True, eq=False)
class GroupingSets:
    keys: tuple[exp.Expr, ...]
    sets: tuple[tuple[int, ...], ...]


def plain_grouping(trees: Iterable[exp.Expr]) -> GroupingSets:
    keys = tuple({identity(tree): tree for tree in trees}.values())
    return GroupingSets(keys, (tuple(range(len(keys))),))


def read_grouping(group: exp.Expr, bind: Callable[[exp.Expr], exp.Expr]) -> GroupingSets:
    allow_only(group, "expressions", "rollup", "cube", "grouping_sets")
    reader = _GroupingReader(bind)
    choices = [reader.sets(part) for part in group.iter_expressions()]
    sets = _limited((frozenset(chain(*choice)) for choice in product(*choices)), group)
    if len(set(sets)) < len(sets):
        raise SqlError("The same grouping set appears twice.", fix="List each with GROUPING SETS, once.", node=group)
    return GroupingSets(tuple(reader.keys), tuple(tuple(sorted(members)) for members in sets))


class _GroupingReader:
    def __init__(self, bind: Callable[[exp.Expr], exp.Expr]) -> None:
        self._bind = bind
        self._positions: dict[str, int] = {}
        self.keys: list[exp.Expr] = []

    def sets(self, node: exp.Expr) -> list[_Set]:
        if not isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets):
            return [self._members(node)]
        if not node.expressions:
            raise SqlError("This needs a list of keys.", fix="Write GROUP BY ROLLUP (a, b).", node=node)
        if isinstance(node, exp.GroupingSets):
            return _limited(chain.from_iterable(map(self.sets, node.expressions)), node)
        parts = [self._members(part) for part in node.expressions]
        sizes = range(len(parts), -1, -1)
        if isinstance(node, exp.Rollup):
            return _limited((frozenset(chain(*parts[:size])) for size in sizes), node)
        return _limited((frozenset(chain(*some)) for size in sizes for some in combinations(parts, size)), node)

    def _members(self, node: exp.Expr) -> _Set:
        if isinstance(node, exp.Tuple | exp.Paren):
            return frozenset(chain.from_iterable(map(self._members, node.iter_expressions())))
        tree = self._bind(node)
        refuse_aggregates(tree, "GROUP BY")
        position = self._positions.setdefault(identity(tree), len(self.keys))
        if position == len(self.keys):
            self.keys.append(tree)
        return frozenset({position})


def _limited(sets: Iterator[_Set], node: exp.Expr) -> list[_Set]:
    first = list(islice(sets, MAX_GROUPING_SETS + 1))
    if len(first) > MAX_GROUPING_SETS:
        raise SqlError(
            f"There are more than {MAX_GROUPING_SETS} grouping sets.",
            fix="List the margins that you need with GROUPING SETS.",
            node=node,
        )
    return first


def ungrouped_refusal(column: exp.Expr) -> SqlError:
    return SqlError(
        f"{column.name} is neither a group key nor inside an aggregate.",
        fix="Add it to GROUP BY, or aggregate it.",
        node=column,
    )
