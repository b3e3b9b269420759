"""Coefficients and their 95% intervals, from one noisy Newton step that was hardly clipped.

Whatever bias the search left in its model, that step undoes. Its error is the inverse curvature times four things:
sampling (the scatter of people's gradients), the gradient's noise, the curvature's noise, and what the clip lost.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Flags, Floats
from plb_engine.execution.regression import Linearisation
from plb_engine.kernel.sealed import Noisy
from plb_engine.models.scaling import Scaling
from plb_engine.models.terms import ModelFamily, Terms

_Z = 1.959964
_LEAST_CURVATURE = 0.02
"""Of a person's, after whitening. Rounding could make less."""
_LARGE_EFFECT = 2.0
_USUAL_EFFECT, _ANY_EFFECT = 1.5, 20.0
"""Deviations for what the data does not settle: as it touches other terms, and in its own."""


@dataclass(frozen=True, eq=False)
class Curvature:
    """A noisy symmetric matrix, by its eigenvalues."""

    values: Floats
    vectors: Floats
    deviation: float
    """Of an entry off the diagonal."""
    people: float

    @classmethod
    def of(cls, noisy: Noisy, people: float) -> Self:
        values, vectors = np.linalg.eigh((noisy.values + noisy.values.T) / 2)
        return cls(values, vectors, noisy.deviation / math.sqrt(2), people)

    @property
    def noise_norm(self) -> float:
        return 2 * self.deviation * math.sqrt(len(self.values))

    @property
    def is_resolved(self) -> Flags:
        """The directions whose curvature noise alone would not give."""
        counts = np.arange(1, len(self.values) + 1)
        # Where k directions have none, noise gives them eigenvalues of up to about 2 sqrt(k) deviations.
        is_low = self.values <= np.maximum((2 * np.sqrt(counts) + 2) * self.deviation, _LEAST_CURVATURE * self.people)
        return np.asarray(counts > counts[is_low].max(initial=0))


@dataclass(frozen=True, eq=False)
class LastStep:
    at: Linearisation
    gradient: Noisy
    scatter: Noisy
    curvature: Curvature
    lost: float
    """About what the clip took from the gradient in one direction."""
    curvature_lost: float
    """The share that its clip took, by which the step is too long."""
    effects: Floats
    """For each standardised column, the coefficient that moves the predictor by one for a level or a spread."""
    weight: float
    """A person's curvature in the intercept."""
    noise: Family


class Coefficients(NamedTuple):
    estimates: Floats
    lows: Floats
    highs: Floats
    is_unsettled: Flags


def infer(last: LastStep, terms: Terms, scaling: Scaling) -> Coefficients:
    at, curvature, people = last.at, last.curvature, scaling.people
    to_own_units = np.diag(1 / at.spreads)
    to_own_units[0] -= at.centres / at.spreads
    to_own_units = to_own_units[int(not terms.has_intercept) :]
    start = to_own_units @ at.coefficients
    start[0] += at.shift
    loadings = to_own_units @ at.whitener.T

    # Beside k flat directions, noise pushes an eigenvalue h out to about h + k deviation^2 / h.
    seen, vectors = curvature.values[curvature.is_resolved], curvature.vectors[:, curvature.is_resolved]
    values = (seen + np.sqrt(seen**2 - 4 * (len(start) - len(seen)) * curvature.deviation**2)) / 2
    gradient = vectors.T @ last.gradient.values
    step, influence = gradient / values, (loadings @ vectors / values) @ vectors.T
    moved, reach = influence @ last.gradient.values, (influence**2).sum(1)

    sampling = (
        np.maximum(((influence @ last.scatter.values) * influence).sum(1), 0) + last.scatter.deviation * reach / 2
    )
    rows, size = people * scaling.rows_each, len(start)
    sampling *= people / max(people - 1, 1) * rows / max(rows - size, 1)
    noise = last.gradient.deviation**2 * (last.noise.deviations_for_95 / _Z) ** 2
    variance = sampling + reach * (noise + 2 * curvature.deviation**2 * (step @ step) + last.lost**2)
    variance += (last.curvature_lost * moved) ** 2
    if terms.family is not ModelFamily.LINEAR:
        # Separated data has almost no scatter, and next to no curvature either.
        variance = np.maximum(
            variance, (influence * loadings).sum(1) / (10 if terms.family is ModelFamily.LOGISTIC else 1000)
        )
        variance += moved**2 * min(
            float(step @ gradient) / people / last.weight, 1
        )  # The step took the link for straight.
    unsettled, is_unsettled = _unsettled(last, to_own_units, loadings, reach)

    half = (_Z + (_Z**3 + _Z) / (4 * max(people - size, 1))) * np.sqrt(variance + unsettled)
    estimates = start + loadings @ _trusted_step(last, terms, vectors, values)
    further = np.zeros(len(start))
    if terms.family is not ModelFamily.LINEAR:
        further = _runaway(last, terms, scaling, start, moved, _Z * np.sqrt(reach * noise))
    moved *= _damping(terms, float(step @ gradient) / people / last.weight)
    lows = np.minimum(start + moved - half + np.minimum(further, 0), estimates)
    highs = np.maximum(start + moved + half + np.maximum(further, 0), estimates)
    return Coefficients(estimates, lows, highs, is_unsettled | (further != 0))


def _runaway(last: LastStep, terms: Terms, scaling: Scaling, start: Floats, moved: Floats, radius: Floats) -> Floats:
    """How much further out to reach, for a large coefficient that may have no finite best value.

    Where a level has no events, or nothing else, every Newton step moves it out by one. Where a number separates the
    classes, by a share of its size. So a step that noise cannot tell from that bounds the coefficient on one side only.
    """
    first = int(not terms.has_intercept)
    unit, is_flag = (last.effects / last.at.spreads)[first:], scaling.is_flag[first:-2]
    size, outward = np.abs(start) / unit, moved * np.sign(start) / unit
    endless = np.where(is_flag, 0.9, np.maximum(size / 4, 0.9))
    is_loose = (size > _LARGE_EFFECT) & (outward > endless / 2) & (outward + radius / unit > endless)
    if (
        terms.has_intercept and not is_loose[1:].any()
    ):  # It also moves with each slope, the more the further out zero is.
        is_loose[0] &= abs(moved[0] + moved[1:] @ last.at.centres[1:]) > 0.5
    return np.asarray(is_loose * np.sign(start) * unit * 2 * np.maximum(size, _ANY_EFFECT))


def _damping(terms: Terms, squared_length: float) -> float:
    """Under an exponential link, a Newton step of s in the predictor may stand for one of log(1 + s)."""
    length = math.sqrt(max(squared_length, 0))
    return math.log1p(length) / length if length and terms.family is not ModelFamily.LINEAR else 1


def _trusted_step(last: LastStep, terms: Terms, vectors: Floats, values: Floats) -> Floats:
    """The part of the Newton step that improves the estimate, in whitened directions.

    Clipping mostly biases the intercept and the size of the whole predictor, and the step is precise in those two. Of
    the rest it takes only as much as stands out from its noise (James and Stein).
    """
    at, curvature, first = last.at, last.curvature, int(not terms.has_intercept)
    plain = np.column_stack([at.coefficients, np.arange(len(at.coefficients)) == 0])[first:, : 2 - first]
    basis = np.linalg.qr(np.linalg.solve(at.whitener.T[first:], plain))[0]
    matrix, noise = (curvature.vectors * curvature.values) @ curvature.vectors.T, last.gradient.deviation**2
    own, turn = np.linalg.eigh(basis.T @ matrix @ basis)
    own = np.maximum(own, _LEAST_CURVATURE * curvature.people) / (1 - min(last.curvature_lost, 0.5))
    main, size = _shrunk(basis @ turn, own + 2 * curvature.deviation, last.gradient.values, noise)
    damping = _damping(terms, size / curvature.people / last.weight)
    whole = vectors.T @ last.gradient.values / values
    noise += 2 * curvature.deviation**2 * float(whole @ whole)
    rest, _ = _shrunk(vectors, values, last.gradient.values - matrix @ main, noise)
    return damping * main + damping**4 * rest


def _shrunk(vectors: Floats, values: Floats, gradient: Floats, noise: float) -> tuple[Floats, float]:
    """A Newton step in these directions, less its noise's share; and its squared length under the curvature."""
    along = vectors.T @ gradient
    size = float(along @ (along / values))
    return vectors @ (along / values) * max(1 - noise * float((1 / values).sum()) / (size or 1), 0), size


def _unsettled(last: LastStep, to_own_units: Floats, loadings: Floats, reach: Floats) -> tuple[Floats, Flags]:
    """The variance from directions with no curvature to be seen, and the terms that lie in them by more than chance."""
    curvature = last.curvature
    flat = curvature.vectors[:, ~curvature.is_resolved]
    count = flat.shape[1]
    basis = np.linalg.qr(last.at.whitener.T @ flat / last.effects[:, None])[0]
    variance = (((to_own_units * last.effects) @ basis) ** 2).sum(1)
    by_chance = (math.sqrt(count) + 3) ** 2 * curvature.deviation**2 * reach + 1e-4 * (loadings**2).sum(1)
    is_unsettled = ((loadings @ flat) ** 2).sum(1) > np.minimum(by_chance, (loadings**2).sum(1) / 2)
    return variance * np.where(is_unsettled, _ANY_EFFECT, _USUAL_EFFECT) ** 2, is_unsettled
