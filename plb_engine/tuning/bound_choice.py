"""Choose the bound on a person's length from noisy histograms of lengths. bench/bounds.py sets the constants."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plb_engine.accounting.spend import Family, Norm, Spend
from plb_engine.execution.grid import LENGTH_EDGES, ONE, Floats
from plb_engine.execution.measures import Group
from plb_engine.tuning import shares
from plb_engine.tuning.faint_model import plausible_faint_counts
from plb_engine.tuning.hidden_groups import CountAbove, HiddenGroups, Overruled
from plb_engine.tuning.tail_model import RESTART, plausible_counts

_EDGES = LENGTH_EDGES / ONE
_TYPICAL = _EDGES * 0.92  # A bin spans the 21% below its edge, and whole numbers sit on edges.
_KEPT = np.minimum(_TYPICAL[:, None], _EDGES)
_EXCESS = _TYPICAL[:, None] - _KEPT
_EXCESS_SQUARED = _EXCESS**2
_ALIGNMENT = {Norm.L1: 1.6, Norm.L2: 5.0}
_UNEVEN = 1.4
UNEVEN_LOSS = 2.25
"""Heavy people may favour some cells, so intervals allow a cell this many times the overall loss."""
_WARINESS, _FEW_CELLS = 2, 64
"""A group apart may keep to one cell. With few cells, too few of them pass the bound for a count to show that."""
_MEAN_TOLERANCE = 10
"""A weighted mean moves with a lost weight only as far as its value is unusual, but with noise by its whole range."""
_RATIO_TOLERANCE = 3
"""Totals that share a factor lose alike, so their ratio moves much less than they do. Their noise does not cancel."""
_CROWD_SHARE = 0.7
_HIGH = 0.93
"""The quantile of the plausible losses that intervals allow for."""
_MOST_RESTORED, _FEWEST_ROWS_RESTORED = 0.02, 2
_FEW, _SEEN, _SOLID = 0.3, 5, 8  # deviations
_ALARM, _DOUBT = 0.015, 0.1
"""If a group above the latest check is this likely, it is counted again; and if this likely, looked for."""
ONE_ROW = int(np.searchsorted(LENGTH_EDGES, ONE))
_RESTART_CHANCE = np.select([_EDGES < 1, _EDGES < 1.5], [0.02, 0.4], RESTART * np.minimum(100 / _EDGES, 1))
"""Most values may be tiny and a few at their bound, as with insurance claims: a group at about one row."""


@dataclass(frozen=True)
class Loss:
    """What bounding took away, for each unit that it kept."""

    estimate: float = 0.0
    """Zero unless noisy values show a loss."""
    high: float = 0.0
    """What intervals allow for."""
    people: float | None = None
    """About how many people lie beyond the bound, at most. None if they were not counted."""
    unseen: float | None = None
    """About how many of them could gather in some cells unnoticed. None if that was not checked; 0 if they do."""

    @property
    def share(self) -> float:
        """The estimate as a share of the whole."""
        return self.estimate / (1 + self.estimate)

    def sentence(self, subject: str, limits: Iterable[tuple[float, str]]) -> str:
        """What a reader must know of automatic bounds, each given with what it is an amount of."""
        assert self.people is not None
        amounts = " and ".join(dict.fromkeys(_amount(_rounded_up(bound, 3), what) for bound, what in limits))
        limit = f"In {subject}, one person counts for at most {amounts} in a group."
        if self.people < 0.5:
            return f"{limit} Nobody was found to have more."
        limit += f" Up to about {_about(self.people)} people may have more."
        if self.unseen == 0:
            return (
                f"{limit} They gather in some groups, so every interval reaches as far as a second measurement with a "
                "far higher limit does. A few people past that one too cannot be seen, and are not allowed for."
            )
        gathering = "they keep to a few groups"
        if self.unseen and self.unseen < self.people:
            gathering = f"they keep to a few groups but are under about {_about(self.unseen)} in all or 5 in a group"
        return f"{limit} If a few of them have far more, or {gathering}, that cannot be seen and is not allowed for."


class Crowd(NamedTuple):
    """The people past a bound. Each counts for the share of `excess`, in rows, by which they pass it, up to one."""

    people: float
    excess: float
    loss: float
    """What they lose within that excess, for each unit kept."""


@dataclass(frozen=True, eq=False)
class Lengths:
    """Plausible histograms of people's lengths, as [sample, bin]. They follow from noisy counts alone."""

    counts: Floats
    norm: Norm
    check: CountAbove
    is_seen: bool
    """Whether the noisy counts show anyone at all."""
    has_group_apart: bool = False
    """Whether a check found people whom the histogram hid."""

    def best_edge(self, cells: int, multiplier: float, *, unevenness: float = _UNEVEN) -> int:
        """The position in LENGTH_EDGES of the bound with the least expected log error."""
        # Where noise swamps most cells, the least error comes from erasing the data; that answers nothing.
        lowest = self._median_edge
        return lowest + int(np.argmin(self.log_errors(cells, multiplier, unevenness)[lowest:]))

    def log_errors(self, cells: int, multiplier: float, unevenness: float = _UNEVEN) -> Floats:
        """At each edge, the expected log of the cells' squared errors, from noise and clipping.

        `unevenness` scales the loss that a cell must expect: more as heavy people favour some cells, less if restored.
        """
        cells = max(cells, 1)
        # People's rows fall in many cells, so their lost vectors add up to less than the sum of their lengths.
        alignment = min(1.0, _ALIGNMENT[self.norm] * unevenness / math.sqrt(cells))
        systematic, scattered = self._squared_losses[0] * alignment**2, self._squared_losses[1] * (1 - alignment**2)
        errors: Floats = np.log(cells * (multiplier * _EDGES) ** 2 + systematic + scattered + 1e-300).mean(axis=0)
        return errors

    def loss(self, edge: int, totals: Floats | None = None) -> Loss:
        """With the noisy totals of the cells, it allows for heavy people being in more cells than others."""
        kept = np.maximum(self.counts @ _KEPT[:, edge], _EDGES[edge])
        lost = self.counts @ _EXCESS[:, edge] / kept * (1 if totals is None else self._broadening(edge, totals))
        estimate, high = np.quantile(lost, [0.5, _HIGH]).tolist()
        # The count also holds the few people whom no model can place.
        between = np.quantile(self.counts[:, edge + 1 : self.check.edge + 1].sum(axis=1), 0.95)
        people = between + max(self.check.people, 0) + 3 * self.check.deviation
        return Loss(estimate * self.is_seen, high, float(people))

    def measured_loss(self, edge: int, cap: float, lost: float, deviation: float) -> Loss:
        """From a noisy loss in which nobody counted for more than `cap` rows. The model supplies what that cut."""
        beyond = self.counts @ np.maximum(_EXCESS[:, edge] - cap, 0) / self.kept(edge)
        usual, high = np.quantile(beyond, [0.5, _HIGH]).tolist()
        return Loss(lost + usual, lost + 2 * deviation + high, self.loss(edge).people)

    def kept(self, edge: int) -> float:
        """The sum of the bounded lengths, in rows."""
        return float(np.median(self.counts @ _KEPT[:, edge]))

    def excess_of_top(self, edge: int, people: float) -> float:
        """How far past this edge one must go, in rows, to leave only so many people above."""
        above = np.cumsum(self.counts.mean(axis=0)[::-1])[::-1]
        return float(_EXCESS[max(int(np.sum(above > people)) - 1, 0), edge])

    def crowd(self, edge: int) -> Crowd:
        """With the least excess that takes in most of the loss."""
        excesses = _EXCESS[edge + 1 :, edge]
        capped = np.median(self.counts[:, edge + 1 :] @ np.minimum(excesses[:, None], excesses), axis=0)
        if not (self.is_seen and capped.any()):
            return Crowd(0.0, 1.0, 0.0)
        at = int(np.argmax(capped >= _CROWD_SHARE * capped[-1]))
        return Crowd(
            float(capped[at] / excesses[at]), float(excesses[at]), capped[at] / max(self.kept(edge), _EDGES[edge])
        )

    def scatter(self, edge: int) -> float:
        """The root of the sum of the squared lengths that clipping removes, in rows."""
        return math.sqrt(np.quantile(self.counts @ _EXCESS_SQUARED[:, edge], 0.75))

    def _broadening(self, edge: int, totals: Floats) -> float:
        """How many times more rows lie in a length at the bound than in the usual length."""
        counts, sizes = self.counts.mean(axis=0), np.abs(totals)
        kept = counts @ _KEPT[:, edge]
        if self.norm is Norm.L1 or not kept or not sizes.any():
            return 1.0
        widest = sizes.sum() / np.linalg.norm(sizes)
        usual = float(np.clip(abs(totals.sum()) / kept, 1, widest))
        most = min(1 + (usual - 1) * _EDGES[edge] * kept / (counts @ _KEPT[:, edge] ** 2), widest)
        return math.sqrt(most / usual)  # Halfway between people who keep to their own cells, and people who roam.

    @cached_property
    def _squared_losses(self) -> tuple[Floats, Floats]:
        """As [sample, edge], if all people's losses lie one way, and if no two do."""
        return (self.counts @ _EXCESS) ** 2, self.counts @ _EXCESS_SQUARED

    @cached_property
    def _median_edge(self) -> int:
        running = np.cumsum(self.counts, axis=1)
        return int(np.median(np.where(running[:, -1] > 0, np.argmax(running >= running[:, -1:] / 2, axis=1), ONE_ROW)))


@dataclass(frozen=True)
class BoundPlan:
    """A group's bound, and whether to measure what it loses and give that back."""

    edge: int
    cells: int
    multiplier: float
    """The noise in a cell, for each row of the bound."""
    cap: float = 0.0
    """The most that a person's loss counts for, in rows, if it is measured."""
    may_restore: bool = False

    @classmethod
    def of(
        cls, lengths: Lengths, cells: int, spend: Spend, group: Group, *, is_alone: bool, dilution: float = 1.0
    ) -> "BoundPlan":
        """`is_alone` says that the group is scaled by its own bound only.

        `dilution` is how many times more noise a cell has than if its table had the whole spend.
        """
        multiplier, noise = spend.share(shares.LOSS[spend.family]).multiplier, spend.multiplier * dilution
        wariness = _WARINESS if lengths.has_group_apart and cells <= _FEW_CELLS else 1
        against_loss = noise * (_MEAN_TOLERANCE if group.splits_weight else 1 if is_alone else _RATIO_TOLERANCE)
        cautious, bold = (
            lengths.best_edge(cells, against_loss, unevenness=each * wariness) for each in (_UNEVEN, 0.75)
        )
        # People within a few rows are heavy for their values, and values differ from cell to cell.
        may_restore = _EDGES[bold] >= _FEWEST_ROWS_RESTORED and lengths.loss(bold).estimate <= _MOST_RESTORED / 2
        edge = bold if may_restore else cautious
        cap = lengths.excess_of_top(edge, people=multiplier)
        is_clear = lengths.loss(edge).estimate * lengths.kept(edge) > 3 * multiplier * cap > 0
        if is_clear and is_alone and not group.is_signed:
            return cls(edge, cells, noise, cap, may_restore)
        return cls(cautious, cells, noise)

    @property
    def measures_loss(self) -> bool:
        return self.cap > 0

    def restored(self, loss: Loss) -> float:
        """Nothing shows which cells lost it. So only a slight loss is shared out: it can move no cell by much."""
        return loss.estimate if self.may_restore and loss.estimate <= _MOST_RESTORED else 0.0


class Survey:
    """What noisy looks at a histogram of lengths say so far. Its bins start at `first`, as none below can be filled."""

    def __init__(self, noisy: Floats, deviation: float, family: Family, first: int) -> None:
        self._looks, self._family, self.first = [(noisy, deviation)], family, first
        self._checks: list[CountAbove] = []
        self.is_clear = _is_clear(noisy, deviation, family, _EDGES[first:])
        self._modelled: Floats | None = None
        self._hidden: HiddenGroups | None = None
        self._overruled: Overruled | None = None

    def add_look(self, noisy: Floats, deviation: float) -> None:
        self._looks.append((noisy, deviation))
        self._modelled = self._hidden = self._overruled = None
        self.is_clear = self.is_clear or _is_clear(*_pooled(self._looks), self._family, _EDGES[self.first :])

    def add_check(self, edge: int, people: float, deviation: float) -> None:
        self._checks.append(CountAbove(edge - self.first, people, deviation))
        self._overruled = None

    def trust_last_check(self) -> None:
        """Forget the earlier checks that it contradicts."""
        last = self._checks[-1]
        self._checks = [each for each in self._checks if abs(each.people - last.people) <= 2 * last.deviation]
        self._hidden = self._overruled = None

    @property
    def unexplained_edge(self) -> int | None:
        """That of the latest check, unless a bin above it shows people."""
        (noisy, deviation), edge = _pooled(self._looks), self._checks[-1].edge
        return None if noisy[edge + 1 :].max(initial=0) > _SEEN * deviation else self.first + edge

    @property
    def end(self) -> int:
        """The edge above which the looks alone leave next to nobody: the one to check."""
        return self.first + _end_of(self._model(), self._looks[0][1])

    @property
    def likely_end(self) -> int:
        """The same, once the checks are weighed too."""
        return self.first + _end_of(self._posterior().counts, self._looks[0][1])

    @property
    def is_alarmed(self) -> bool:
        return self._posterior().doubt > _ALARM

    @property
    def is_in_doubt(self) -> bool:
        return self._posterior().doubt > _DOUBT

    def lengths(self) -> Lengths:
        edge, people, deviation = self._checks[-1] if self._checks else (self.end - self.first, 0.0, 0.0)
        is_found = any(each.people > _SEEN * each.deviation for each in self._checks)
        counts = np.pad(self._posterior().counts, ((0, 0), (self.first, 0)))
        check = CountAbove(edge + self.first, people, deviation)
        return Lengths(counts, self._family.norm, check, self.is_clear or is_found, is_found)

    def _model(self) -> Floats:
        if self._modelled is None and self.is_clear:
            self._modelled = _by_tail_model(self._looks, self._family, self.first)
        elif self._modelled is None:
            self._modelled = plausible_faint_counts(self._looks, self._family, _EDGES[self.first :])
        return self._modelled

    def _posterior(self) -> Overruled:
        if len(self._model()) == 1 or not self._checks:  # With one sample, the noise is too slight to hide anyone.
            return Overruled(self._model(), 0.0)
        if self._hidden is None:
            end, deviation = self.end - self.first, self._checks[0].deviation
            self._hidden = HiddenGroups(self._model(), end, self._looks, deviation, self._family)
        if self._overruled is None:
            self._overruled = self._hidden.weighed(self._checks)
        return self._overruled


def _about(people: float) -> str:
    return f"{math.ceil(_rounded_up(people, 2)):,}"


def _amount(number: float, what: str) -> str:
    return "1 row" if (number, what) == (1, "rows") else f"{number:,.12g} {what}"


def _rounded_up(number: float, digits: int) -> float:
    """Edges lie a grid step above round numbers, which is not worth a digit."""
    return float(Context(digits, ROUND_CEILING).create_decimal_from_float(number * (1 - 1e-4)))


def _end_of(counts: Floats, deviation: float) -> int:
    above = np.median(counts.sum(axis=1, keepdims=True) - np.cumsum(counts, axis=1), axis=0)
    return int(np.argmax(above <= _FEW * deviation))


def _pooled(looks: Sequence[tuple[Floats, float]]) -> tuple[Floats, float]:
    precisions = [deviation**-2 for _, deviation in looks]
    return np.average([noisy for noisy, _ in looks], axis=0, weights=precisions), sum(precisions) ** -0.5


def _is_clear(noisy: Floats, deviation: float, family: Family, edges: Floats) -> bool:
    if deviation < 0.5 or noisy.max() > 15 * deviation:
        return True
    if noisy.max() < 5 * deviation:
        return False
    return bool(np.median(plausible_faint_counts([(noisy, deviation)], family, edges).max(axis=1)) > 7 * deviation)


def _by_tail_model(looks: Sequence[tuple[Floats, float]], family: Family, first: int) -> Floats:
    start_chance = np.full(len(_EDGES) - first, 0.15 if first else 0.04)
    start_chance[0], start_chance[-1] = 0.6 if first else 0.04, 1
    noisy, deviation = _pooled(looks)
    counts = plausible_counts(noisy, deviation, family, start_chance, _RESTART_CHANCE[first:])
    # A faint group behind a gap is as often noise as real, so it is left for the check to find.
    last_solid = np.flatnonzero(noisy > _SOLID * deviation).max(initial=np.argmax(noisy))
    behind = counts[:, last_solid + np.argmax(noisy[last_solid:] < 2 * deviation) + 3 :]
    behind[(behind > max(deviation, 1)).any(axis=1)] = 0
    return counts
