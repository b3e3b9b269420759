"""Each standalone mechanism on the two neighbouring values that it hides least well, seen by its output alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Family
from plb_engine.audit.experiments import FEWEST_RUNS, StatedLoss, claims_of
from plb_engine.execution.grid import Floats
from plb_engine.kernel.draws import Draws
from plb_engine.noise.source import OpenDPNoiseSource
from plb_engine.standalone.base import calibrate
from plb_engine.standalone.bounded_mean import BoundedMeanQuery, release_bounded_mean, release_bounded_means
from plb_engine.standalone.by_type import mechanism
from plb_engine.standalone.opendp_mean import OpenDPBoundedMean
from plb_engine.standalone.row_mechanisms import RowsConfig
from plb_engine.standalone.row_totals import CountConfig, HistogramConfig, SumConfig

# A guarantee at which a fault is easy to see.
EPSILON, DELTA = Fraction(3, 2), Fraction(1, 50)

_SENSITIVITY = 0.5
"""Not whole, so that no rounding blurs the output."""
_CELLS = 1_000
_RIVALS = 3
_GROUP_SIZE, _CANARY_ROWS = 4, 40
_SLOW_CALL = 200


@dataclass(frozen=True, eq=False)
class MechanismTrial:
    is_magnified: ClassVar[bool] = False

    step: str
    family: Family
    canary: str
    cost: Cost
    neighbours: Sequence[Any]
    observe: Callable[[Any], ArrayLike]
    """One call, as scores that are higher for the second neighbour."""
    price: int = 1
    """Slower runs are fewer, by this factor."""
    cells: int = 1
    """How many independent runs a call gives: one for each cell that has a canary and noise of its own."""

    @property
    def claims(self) -> list[StatedLoss]:
        return claims_of(self.cost)

    def runs(self, asked: int) -> int:
        return max(asked // self.price, FEWEST_RUNS)

    def scores(self, draws: Draws, table: int, runs: int) -> Floats:
        """`draws` goes unused, as a mechanism brings its own."""
        calls = [self.observe(self.neighbours[table]) for _ in range(0, runs, self.cells)]
        return np.array(calls, np.float64).ravel()[:runs]


def trials() -> list[MechanismTrial]:
    return [*_noise(), *_selections(), *_rows(), *_means()]


def _made(kind: str, **settings: Any) -> Any:
    return mechanism(kind, sensitivity=_SENSITIVITY, epsilon=EPSILON, **settings)


def _noise() -> Iterator[MechanismTrial]:
    neighbours, canary = (np.zeros(_CELLS), np.full(_CELLS, _SENSITIVITY)), "one value"
    snapping, opendp = _made("laplace", bound=100), Draws(OpenDPNoiseSource())
    yield MechanismTrial("laplace", Family.LAPLACE, canary, snapping.cost, neighbours, snapping, cells=_CELLS)
    for kind in ("discrete_laplace", "gaussian"):
        made = _made(kind, delta=DELTA)
        native = MechanismTrial(kind, made.spend.family, canary, made.cost, neighbours, made, cells=_CELLS)
        yield native
        yield replace(native, step="opendp sampler", observe=partial(made.run, draws=opendp), price=2)


def _selections() -> Iterator[MechanismTrial]:
    """The canary favours the last few positions, and the score is how many of those come out."""

    def trial(kind: str, price: int, **settings: Any) -> MechanismTrial:
        made, is_monotonic = _made(kind, **settings), settings.get("monotonic", False)
        moves = _SENSITIVITY * np.repeat([0 if is_monotonic else -1, 1], [_RIVALS, settings.get("k", 1)])
        canary = "scores one way" if is_monotonic else "scores both ways"

        def favoured(scores: Floats) -> int:
            return int(np.count_nonzero(np.ravel(made(scores)) >= _RIVALS))

        return MechanismTrial(kind, Family.LAPLACE, canary, made.cost, (-moves, np.zeros_like(moves)), favoured, price)

    yield trial("exponential", 25)
    yield trial("exponential", 25, monotonic=True)
    yield trial("top_k", 25, k=2)
    yield trial("sparse_vector", 10, threshold=0)


def _rows() -> Iterator[MechanismTrial]:
    """Each cell has a canary with too many rows, whose values are past the bounds."""

    def trial(
        step: str, config: RowsConfig, rate: float, read: Callable[[Any], ArrayLike], cells: int = 1
    ) -> MechanismTrial:
        made: Any = calibrate(config, epsilon=EPSILON, delta=DELTA, group_size=_GROUP_SIZE, poisson_sampling_prob=rate)
        people = np.repeat(np.arange(cells), _CANARY_ROWS)
        rows = pl.DataFrame({"id": people, "cell": people}).with_columns(x=1e6)
        step, neighbours, price = "sampled " * (rate < 1) + step, (rows.clear(), rows), 4 if cells > 1 else _SLOW_CALL
        family = Family.GAUSSIAN if made.on_sample.mu_squared else Family.LAPLACE
        return MechanismTrial(step, family, "many rows", made.cost, neighbours, lambda v: read(made(v)), price, cells)

    for noise, rate in product(Family, (1, 0.5)):
        config = HistogramConfig("cell", tuple(range(_CELLS)), unit="id", noise=noise)
        yield trial("histogram", config, rate, lambda counts: list(counts.values())[:_CELLS], _CELLS)
    yield trial("count", CountConfig(unit="id", noise=Family.LAPLACE), 1, float)
    yield trial("sum", SumConfig("x", -1, 3, unit="id", noise=Family.LAPLACE), 1, float)


def _means() -> Iterator[MechanismTrial]:
    """One of two values is replaced by the other extreme, far past the bounds."""
    neighbours, checked = ([0, -1e6], [0, 1e6]), OpenDPBoundedMean("mean", 0, 1, 2, EPSILON)

    def two_means(values: list[float]) -> float:
        queries = [BoundedMeanQuery(name, values, 0, 1) for name in "ab"]
        releases = release_bounded_means(queries, epsilon_total=EPSILON)["releases"]
        return float(np.clip([each["value"] for each in releases], 0, 0.5).sum())

    observers: dict[str, Callable[[list[float]], float]] = {
        "bounded mean": lambda v: release_bounded_mean(BoundedMeanQuery("mean", v, 0, 1), epsilon=EPSILON).value,
        "two bounded means": two_means,
        "opendp mean": lambda v: checked.release(v).value,
    }
    for step, observe in observers.items():
        yield MechanismTrial(step, Family.LAPLACE, "one value", Cost.stated(EPSILON), neighbours, observe, _SLOW_CALL)
