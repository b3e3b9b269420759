"""The cells of a grouping in which every row would meet a condition that no row may meet."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlglot import exp

from plb_sql.expressions.translate import condition
from plb_sql.facts import Value
from plb_sql.keys import make_key
from plb_sql.possible_keys import lineage_of
from plb_sql.query import Key, key_column
from plb_sql.row_facts import RowFacts
from plb_sql.trees import evaluate, identity, leaf_of, unwrapped

_Flags = NDArray[np.bool_]


def zero_cells(keys: Sequence[Key], trees: Sequence[exp.Expr], facts: RowFacts, positions: Sequence[int]) -> _Flags:
    """Over the grid of the public keys at these positions, the last running fastest."""
    grid = _Grid([keys[at] for at in positions], [facts.written_out(trees[at]) for at in positions], facts)
    zeros = np.zeros(grid.shape, np.bool_)
    for rule in facts.zeros:
        zeros |= grid.must_be(rule, True)
    return zeros.ravel()


class _Grid:
    """Its arrays have an axis for each key, of length 1 where they do not depend on it."""

    def __init__(self, keys: Sequence[Key], trees: Sequence[exp.Expr], facts: RowFacts) -> None:
        self._keys, self._facts = keys, facts
        self._values = [key.public for key in keys if key.public is not None]
        self._places = {identity(tree): at for at, tree in enumerate(trees)}
        self.shape = list(map(len, self._values))

    def must_be(self, tree: exp.Expr, truth: bool) -> _Flags:
        node = unwrapped(tree)
        if isinstance(node, exp.Not):
            return self.must_be(node.this, not truth)
        if isinstance(node, exp.And | exp.Or):
            first, second = self.must_be(node.this, truth), self.must_be(node.expression, truth)
            return first & second if isinstance(node, exp.And) == truth else first | second
        parts = list(node.walk(prune=lambda part: identity(part) in self._places))
        if any(leaf_of(part) and identity(part) not in self._places for part in parts):
            return self._by_origin(node, truth)
        return self._by_keys(node, truth, sorted({self._places[i] for i in map(identity, parts) if i in self._places}))

    def _by_keys(self, test: exp.Expr, truth: bool, used: Sequence[int]) -> _Flags:
        """NULL also stands for values beyond the bounds, so nothing is known of its cells."""

        def resolve(node: exp.Expr) -> Value | None:
            if (at := self._places.get(identity(node))) is None:
                return None
            return Value(pl.col(key_column(at)), self._keys[at].facts, frozenset({key_column(at)}))

        frame = pl.DataFrame({"row": [0]})
        for at in used:
            frame = frame.join(self._values[at].to_frame(key_column(at)), how="cross", maintain_order="left_right")
        holds = condition(test, resolve).expr.eq_missing(truth) & pl.all_horizontal(pl.all().is_not_null())
        return self._along(used, frame.with_columns(row=holds)["row"].to_numpy())

    def _by_origin(self, test: exp.Expr, truth: bool) -> _Flags:
        """Where keys group the column that is tested: the cells in which every value of it gives this outcome."""
        outcome = make_key(evaluate(test), identity(test))
        tested = None if outcome.public is None else lineage_of(outcome, test, self._facts)
        known = ((at, key.lineage()) for at, key in enumerate(self._keys))
        alike = {at: own.positions.to_numpy() for at, own in known if own and tested and own.origin == tested.origin}
        if tested is None or outcome.public is None or not alike:
            return self._along([], np.zeros(1, np.bool_))
        shape = [self.shape[at] for at in alike]
        cells = np.ravel_multi_index(list(alike.values()), shape)
        holds = outcome.public.gather(tested.positions).eq_missing(truth).to_numpy()
        counts = np.bincount(cells, minlength=math.prod(shape))
        return self._along(list(alike), (counts > 0) & (np.bincount(cells, holds, len(counts)) == counts))

    def _along(self, used: Sequence[int], flags: _Flags) -> _Flags:
        return flags.reshape([size if at in used else 1 for at, size in enumerate(self.shape)])
