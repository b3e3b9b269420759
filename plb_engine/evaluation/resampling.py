"""Bootstrap weights and percentile intervals. The seeds here protect nothing: they make exact results repeatable."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from plb_engine.execution.grid import Floats, Ints

T = TypeVar("T")

MAX_RESAMPLES = 1_000_000
MANY_UNITS = 50_000
_BLOCK = 1 << 16
"""Rows whose weights fit the processor's cache, and whose positions are 16 random bits."""
_DRAWS_A_TASK = 25
_ROTATIONS = 100
_PARALLEL_ROWS = range(20_000, 4_000_000)
"""Fewer rows gain nothing from threads. More would need too much memory for each."""


@dataclass(frozen=True)
class Bootstrap:
    confidence_level: float = 0.95
    resamples: int = 1000
    seed: int = 13
    min_samples: int = 20


class Resampler:
    """How often each row is drawn, when each stratum of consecutive rows, or the people, are drawn with replacement."""

    def __init__(self, strata: Sequence[int], person: Ints | None = None) -> None:
        self._person = person
        sizes = strata if person is None else [int(person.max()) + 1]
        self._strata = [np.diff([*range(0, size, _BLOCK), size]) for size in sizes if size]
        self.units = sum(sizes)

    def __call__(self, random: np.random.Generator) -> Ints:
        weights, start = np.empty(self.units, np.int64), 0
        for blocks in self._strata:
            for size, draws in zip(blocks, random.multinomial(blocks.sum(), blocks / blocks.sum()), strict=True):
                weights[start : start + size] = np.bincount(_positions(random, size, draws), minlength=size)
                start += size
        return weights if self._person is None else weights.take(self._person)


def _positions(random: np.random.Generator, size: int, draws: int) -> np.ndarray:
    if size == _BLOCK:
        return random.bit_generator.random_raw(draws // 4 + 1).view(np.uint16)[:draws]
    return random.integers(size, size=draws)


def replicate(
    draw: Callable[[np.random.Generator], Sequence[float]], times: int, seed: Sequence[int], rows: int
) -> Floats:
    """Many draws, as [draw, value]. They do not depend on the number of threads."""

    def some(first: int) -> list[Sequence[float]]:
        random = np.random.default_rng([*seed, first])
        return [draw(random) for _ in range(min(_DRAWS_A_TASK, times - first))]

    return np.concatenate(_in_threads(some, range(0, times, _DRAWS_A_TASK), rows), dtype=np.float64)


def threads_for(rows: int) -> int:
    return min(pl.thread_pool_size(), 8) if rows in _PARALLEL_ROWS else 1


def _in_threads(task: Callable[[int], T], starts: range, rows: int) -> list[T]:
    pool = ThreadPoolExecutor(threads_for(rows))
    try:
        return list(pool.map(task, starts))
    finally:
        pool.shutdown(cancel_futures=True)


def resampled_sums(terms: Floats, times: int, seed: Sequence[int]) -> Floats:
    """Bootstrap sums of terms given as [term, unit], as [term, draw]. For at least MANY_UNITS units.

    The units are shuffled into equal blocks, padded with zeros. One set of weights is tried against the blocks in
    every rotation, by one matrix product. Each rotation is a true resample, and any two are nearly uncorrelated,
    because a weight never meets the same unit twice.
    """
    random, units = np.random.default_rng(seed), terms.shape[1]
    size, turn = -(-units // _ROTATIONS), np.arange(_ROTATIONS)
    places, resampler = random.permutation(size * _ROTATIONS)[:units], Resampler([size * _ROTATIONS])
    blocks = np.zeros((len(terms), size * _ROTATIONS))
    for block, term in zip(blocks, terms, strict=True):
        block[places] = term
    del terms, term, places

    def rotated(first: int) -> Floats:
        weights = resampler(np.random.default_rng([*seed, first + 1])).astype(np.float64).reshape(_ROTATIONS, size)
        products = (blocks.reshape(-1, size) @ weights.T).reshape(len(blocks), _ROTATIONS, _ROTATIONS)
        sums: Floats = products[:, turn, (turn[:, None] + turn) % _ROTATIONS].sum(axis=-1)
        return sums

    return np.concatenate(_in_threads(rotated, range(0, times, _ROTATIONS), units), axis=1)[:, :times]


def percentile_interval(estimate: float, draws: Floats, confidence_level: float) -> dict[str, Any]:
    valid = draws[np.isfinite(draws)]
    lower, upper, status = math.nan, math.nan, "evaluated"
    if not math.isfinite(estimate):
        status = "undefined_point_estimate"
    elif len(valid) < max(20, math.ceil(0.8 * len(draws))):
        status = "insufficient_valid_resamples"
    else:
        lower, upper = np.quantile(valid, [(1 - confidence_level) / 2, (1 + confidence_level) / 2]).tolist()
    return {"estimate": estimate, "lower": lower, "upper": upper, "valid_resamples": len(valid), "status": status}
