"""Divide one total's budget among tables that overlap. It follows from their keys and weights alone."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.grid import Floats
from plb_engine.queries.overlaps import Overlaps

_STEPS = 150
_NOT_WORTH_MEASURING = 0.05
"""Of a table's share at the start."""


def divide(overlaps: Overlaps, queries: Sequence[tuple[Sequence[int], Fraction]], norm: Norm) -> dict[int, Fraction]:
    """Each query is its tables and its budget. Tables that finer ones answer well enough get nothing.

    The shares minimise the sum of the logs of the queries' mean variances, weighted by their budgets, so queries that
    share nothing keep their own. No query ends with more variance than its own budget would give it.
    """
    tables, whole = [at for own, _ in queries for at in own], sum((amount for _, amount in queries), Fraction(0))
    owner = np.repeat(np.arange(len(queries)), [len(own) for own, _ in queries])
    weights, counts = np.array([float(amount / whole) for _, amount in queries]), np.bincount(owner)
    model = _Variances(overlaps, tables, 2 // norm)
    start = (weights / counts)[owner]

    def of_queries(shares: Floats) -> Floats:
        means: Floats = np.bincount(owner, model.of_tables(shares)) / counts
        return means

    def improved(shares: Floats) -> Floats:
        for _ in range(_STEPS):
            gains = model.gains(shares, (weights / counts / of_queries(shares))[owner])
            shares = shares * gains ** (1 / (1 + model.power))
            shares = np.maximum(shares / shares.sum(), 1e-30)
        kept: Floats = shares * (model.is_needed | (shares > _NOT_WORTH_MEASURING * start))
        kept /= kept.sum()
        return kept

    # Under Laplace noise there are local optima, as it pays to measure few tables.
    starts = [start] if norm is Norm.L2 else [start, start * np.where(model.is_needed, 1, 0.01)]
    best = min(map(improved, starts), key=lambda shares: weights @ np.log(of_queries(shares)))
    alone = (counts / weights) ** model.power * (1 + 1e-6)
    mixes = (best + (start - best) * part for part in np.linspace(0, 1, 21))
    shares = next((mix for mix in mixes if np.all(of_queries(mix) <= alone)), start)
    parts = {at: Fraction(int(share * 2**60) + 1) for at, share in zip(tables, shares, strict=True) if share}
    total = sum(parts.values())
    return {at: whole * part / total for at, part in parts.items()}


class _Variances:
    """The mean variance of each table's fitted cells, where a table's precision is its share to this power."""

    def __init__(self, overlaps: Overlaps, tables: Sequence[int], power: int) -> None:
        sizes = np.maximum(overlaps.sizes, 1)
        margins, freedom = overlaps.of_table[list(tables)], np.zeros(len(overlaps.sizes))
        for margin, size in enumerate(sizes):
            freedom[margin] = max(size - freedom @ overlaps.refines[margin], 0)
        holds = overlaps.refines[margins]
        is_used = holds.any(axis=0)
        self.power, self._freedom, self._sizes = power, freedom[is_used], sizes[margins].astype(np.float64)
        self._holds = holds[:, is_used].astype(np.float64)
        self.is_needed = ~(holds[:, margins] & (margins[:, None] != margins)).any(axis=0)
        """The tables that no finer one answers."""

    def of_tables(self, shares: Floats) -> Floats:
        variances: Floats = self._holds @ (self._freedom / self._precisions(shares)) / self._sizes**2
        return variances

    def gains(self, shares: Floats, importance: Floats) -> Floats:
        """How fast the weighted sum of the variances falls as each share grows."""
        slopes = (importance / self._sizes**2) @ self._holds * self._freedom / self._precisions(shares) ** 2
        gains: Floats = self._holds @ slopes / self._sizes * shares ** (self.power - 1)
        return gains

    def _precisions(self, shares: Floats) -> Floats:
        precisions: Floats = (shares**self.power / self._sizes) @ self._holds
        return precisions


def usual_variance(overlaps: Overlaps, amounts: Mapping[int, Fraction], norm: Norm) -> float:
    """The geometric mean of the fitted tables' variances, where a table alone with all the budget would have 1."""
    whole = sum(amounts.values())
    shares = np.array([float(amount / whole) for amount in amounts.values()])
    return float(np.exp(np.log(_Variances(overlaps, list(amounts), 2 // norm).of_tables(shares)).mean()))
