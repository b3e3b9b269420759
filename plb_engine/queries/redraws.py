"""Intervals for anything that is worked out from many noisy cells: draw their errors afresh, and work it out again.

This is post-processing, so its made-up errors come from a fixed seed. Noise is independent between cells, unless
tables were fitted. What bounding may have lost moves all the cells of a measurement one way, and is tried apart.
Checked by: tests/queries/test_derived_columns.py and tests/queries/test_noisy_sql.py.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np

from plb_engine.execution.grid import Flags, Floats, Ints
from plb_engine.queries.estimates import CommonErrors, Estimate, SamplingError, with_sampling
from plb_engine.queries.least_squares import FittedNoise, LooseNoise
from plb_engine.queries.measurement import Measured

_FEW_DRAWS, _MANY_DRAWS = 32, 62
"""Each is one more than a prime, so that every source of error goes through all the patterns."""
_FEWEST_OUTCOMES = 8
_MANY_CELLS = 50_000
_VALUES_AT_ONCE = 500_000
_DEVIATIONS = 2.0
"""An interval's radius, in deviations. A sum of radii does not depend on it."""
_SAFETY = 1.3
"""When errors outnumber draws, a spread is itself an estimate: it is raised by this over the root of the draws."""
_PUSH = 1 / (math.sqrt(2) - 1)
"""Noise pushes a maximum or a spread one way. At worst the first noise did so this many times as far as a second."""
_FAR, _UNBOUNDED = 1e100, 1e40
"""What stands for an infinite end, and the move of a result, beside its own size, that can only have come from one."""

Versions = Mapping[str, Floats]
"""By name, some versions of a column, as [version, cell]."""


@dataclass(frozen=True, eq=False)
class NoisyColumn:
    """An aggregate in some of a tabulation's stacked cells."""

    estimate: Estimate
    cells: Ints
    table: Hashable = None
    """Columns of one table have the same cells, and may share errors."""
    sampling: SamplingError | None = None

    @cached_property
    def errors(self) -> "_Errors":
        return _Errors(self.estimate.at(self.cells), self.table)

    def sampled(self) -> "NoisyColumn":
        """With its sampling error alone. A count that no output shows has none."""
        error = self.sampling or SamplingError.none(len(self.estimate.value))
        return NoisyColumn(error.around(self.estimate.value), self.cells, self.table)


class _Errors:
    """An interval, taken apart: the truth is within `radius` of some point from `least` to `most`."""

    @np.errstate(invalid="ignore", divide="ignore")
    def __init__(self, printed: Estimate, table: Hashable) -> None:
        raw = printed.unadjusted or printed
        adjusted = raw.stretched_to(printed.value)
        low = raw.low - np.fmax(adjusted.low - printed.low - 0.5, 0) if printed.unadjusted else raw.low
        high = raw.high + np.fmax(printed.high - adjusted.high - 0.5, 0) if printed.unadjusted else raw.high
        loadings = {source: np.broadcast_to(each, raw.value.shape) for source, each in raw.loadings.items()}
        self.drift = next((source for source in loadings if isinstance(source, Measured)), None)
        shared = loadings.pop(self.drift, np.zeros_like(raw.value))
        own = np.sqrt(sum((each**2 for each in loadings.values()), np.zeros_like(raw.value)))
        reach = np.where(np.isfinite(raw.high - raw.low), (raw.high - raw.low) / 2, 0)
        self.radius = np.nan_to_num(reach * own / (own + np.abs(shared)))
        self.weights = {(table, source): np.nan_to_num(each / own) for source, each in loadings.items()}
        self.least, self.most = np.maximum(low + self.radius, -_FAR), np.minimum(high - self.radius, _FAR)
        self.centre = np.clip(raw.value, self.least, self.most)
        self.rises: Flags = shared >= 0

    def drifted(self, is_up: bool, is_alike: bool) -> Floats:
        moved: Floats = np.where((self.rises | is_alike) == is_up, self.most, self.least)
        return moved


def redrawn(columns: Mapping[str, NoisyColumn], value: Floats, recompute: Callable[[Versions], Floats]) -> Estimate:
    """The intervals of `value`. `recompute` gives its versions, as [version, ...], for those of the columns."""
    found, noise = _redrawn(columns, value, recompute)
    if not any(each.sampling for each in columns.values()):
        return found
    sampled = {name: each.sampled() for name, each in columns.items()}
    return with_sampling(found, noise, _redrawn(sampled, value, recompute)[0])


def _redrawn(
    columns: Mapping[str, NoisyColumn], value: Floats, recompute: Callable[[Versions], Floats]
) -> tuple[Estimate, Floats]:
    """Also the part of their radius that is chance."""
    centres = {name: column.errors.centre for name, column in columns.items()}
    (centre,) = recompute({name: each[None] for name, each in centres.items()})
    centre = np.where(np.isnan(centre), value, centre)
    down, up = np.zeros_like(value), np.zeros_like(value)
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        for versions in _drifts(columns):
            moves = np.nan_to_num(recompute(versions) - centre)
            down, up = down + np.max(-moves, axis=0, initial=0), up + np.max(moves, axis=0, initial=0)
        noise = _RedrawnNoise(columns)
        count, total, squares = np.zeros((3, *value.shape))
        for versions in noise.batches():
            moves = recompute(versions) - centre
            count += np.sum(~np.isnan(moves), axis=0)
            total, squares = total + np.nansum(moves, axis=0), squares + np.nansum(moves**2, axis=0)
        # A row that a filter on noise kept is missing from some draws, and the rest then push it one way too.
        push = np.where(count >= _FEWEST_OUTCOMES, total / count, np.nan)
        radius = noise.deviations * np.sqrt(np.maximum(squares / count - push**2, 0))
        down = down + radius + np.maximum(push * _PUSH, -push)
        up = up + radius + np.maximum(-push * _PUSH, push)
        is_known = np.maximum(np.abs(centre), 1) * _UNBOUNDED
        low, high = np.where(down < is_known, centre - down, -np.inf), np.where(up < is_known, centre + up, np.inf)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value)), radius


def _drifts(columns: Mapping[str, NoisyColumn]) -> Iterator[Versions]:
    """For each shared error, the columns with it at either end; and if its signs are unsure, all low and all high."""
    errors = {name: column.errors for name, column in columns.items()}
    movers = {name: each.drift or name for name, each in errors.items() if np.any(each.most > each.least)}
    for mover in dict.fromkeys(movers.values()):
        is_unsure = isinstance(mover, Measured) and not mover.has_sure_signs
        ways = list(product((False, True), {False, is_unsure}))
        yield {
            name: np.array([each.drifted(*way) if movers.get(name) == mover else each.centre for way in ways])
            for name, each in errors.items()
        }


class _RedrawnNoise:
    """Each independent error follows one of a set of orthogonal patterns, so that few errors add up exactly."""

    def __init__(self, columns: Mapping[str, NoisyColumn]) -> None:
        self._columns = columns
        self._sources = {s: each for each in columns.values() for s in each.errors.weights}
        sizes = {_origin(table, source): _size(source, each) for (table, source), each in self._sources.items()}
        self._widest = max([1, *sizes.values(), *(len(each.cells) for each in columns.values())])
        errors = self._widest * len(sizes)
        self.draws = _FEW_DRAWS if errors < _FEW_DRAWS or self._widest > _MANY_CELLS else _MANY_DRAWS
        self.deviations = _DEVIATIONS * (1 + _SAFETY / math.sqrt(self.draws) * (errors >= self.draws))
        random = np.random.default_rng(0)
        self._patterns = {
            source: ((np.arange(size) * len(sizes) + place) % (self.draws - 1), random.choice([-1.0, 1.0], size))
            for place, (source, size) in enumerate(sizes.items())
        }

    def batches(self) -> Iterator[Versions]:
        at_once = max(_VALUES_AT_ONCE // self._widest, 1)
        for start in range(0, self.draws, at_once):
            basis = _orthogonal(self.draws)[start : start + at_once]
            units = {source: self._unit_errors(*source, basis) for source in self._sources}
            versions = {}
            for name, column in self._columns.items():
                errors = column.errors
                mixed = sum((units[source] * weight for source, weight in errors.weights.items()), basis[:, :1] * 0)
                versions[name] = errors.centre + mixed * errors.radius / _DEVIATIONS
            yield versions

    def _unit_errors(self, table: Hashable, source: Hashable, basis: Floats) -> Floats:
        (patterns, signs), column = self._patterns[_origin(table, source)], self._sources[table, source]
        drawn: Floats = basis[:, patterns] * signs
        if isinstance(source, CommonErrors):
            return drawn @ source.mix[column.cells].T
        if not isinstance(source, FittedNoise):
            return drawn * source.scale[column.cells] if isinstance(source, LooseNoise) else drawn
        return np.array([source.unit_errors(each)[column.cells] for each in drawn])


def _origin(table: Hashable, source: Hashable) -> Hashable:
    """Tables that were fitted together share their noise."""
    if isinstance(source, CommonErrors):
        return CommonErrors
    return (source.fit, source.part) if isinstance(source, FittedNoise) else (table, source)


def _size(source: Hashable, column: NoisyColumn) -> int:
    """How many independent errors a source has."""
    if isinstance(source, CommonErrors):
        return int(source.mix.shape[1])
    return source.fit.measured_size if isinstance(source, FittedNoise) else len(column.cells)


@cache
def _orthogonal(draws: int) -> Floats:
    """As [draw, pattern]: values that look normal, with a mean of exactly 0, a variance of 1 and no covariance."""
    normal = np.random.default_rng(0).standard_normal((draws, draws - 1))
    basis: Floats = np.linalg.qr(normal - normal.mean(axis=0)).Q
    return basis * math.sqrt(draws)
