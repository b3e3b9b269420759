"""Fit a generalised linear model by noisy, clipped derivatives.

Claim: this costs no more than its spend. Why: each step takes a share of it through the meter, and the last step takes
what is left but for any share that is kept for the intercept. All that chooses a step, a clip or a direction is
public or already noisy.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from plb_engine.accounting.spend import Norm, Spend
from plb_engine.execution.design import Design
from plb_engine.execution.grid import Floats
from plb_engine.execution.regression import CLIP_EDGES, LINK_POINTS, Linearisation
from plb_engine.kernel.context import Context
from plb_engine.kernel.regression import SealedDerivatives
from plb_engine.kernel.sealed import Noisy, SealedTotals
from plb_engine.models.clips import LengthProfile
from plb_engine.models.inference import Coefficients, Curvature, LastStep, infer
from plb_engine.models.scaling import Scaling, find_scaling
from plb_engine.models.terms import ModelFamily, Terms
from plb_engine.tuning import shares

_GRADIENTS, _CURVATURES = 0, 1
_AT_CLIP = int(CLIP_EDGES.searchsorted(1))
_NEWTON_NOISE, _MOST_NEWTON_NOISE = 0.02, 0.03
"""The noise wanted in a Newton step's curvature, as a share of it, and the most with which such steps still work."""
_LAST_NOISE, _HOPELESS_NOISE = 0.15, 0.3
"""The same for the last step, and that at which even the whole budget would leave most terms unsettled."""
_EXCESS_ERROR = 0.002
"""What a descent's noise may add to the squared error of predictions, as a share of it."""
_SETTLED = 0.1
"""After a step this short in every term, the next one's error is far below any standard error."""
_LONGEST_STEP = {ModelFamily.LINEAR: math.inf, ModelFamily.LOGISTIC: 2.0, ModelFamily.POISSON: 1.0}
_DESCENT_STEPS, _CLIPPED_IN_DESCENT, _MOMENTUM = (10, 40), (0.04, 0.25), 0.5
_LOPSIDED = 0.65
"""The balance of an outcome that a fifth of the rows have."""
_LEVEL_NOISE, _LEVEL_GAINS, _LEAST_GROWTH = 0.02, (0.8, 0.7, 0.5), 0.5
_NOISE_IN_A_TERM = 0.5
_RIDGE = 1e-8
"""A direction with less of the variance than this is collinear: the grid could have made it."""
_STEPS_TO_ROUND = 4
"""A rare level whose people are clipped never looks well whitened, so under noise it is not waited for."""
_LEAST_NOISE = 1e-3
"""Clips are chosen as if there were this much, since one far past everybody would leave them few steps of the grid."""
_MOST_CHECKS = 3
_ABOUT_ONE_ROW = 1.05
_FAR_OUT = 24
"""In median lengths. Counts that reach further come from the largest predictors, so what they lose points one way."""


def mean_of(family: ModelFamily, predictor: Floats) -> Floats:
    if family is ModelFamily.LINEAR:
        return predictor
    odds = np.exp(np.clip(predictor, LINK_POINTS[0], LINK_POINTS[-1]))
    return odds if family is ModelFamily.POISSON else odds / (1 + odds)


@dataclass(frozen=True, eq=False)
class Fitted:
    coefficients: Coefficients
    scaling: Scaling
    method: str
    steps: int


def fit(context: Context, design: Design, terms: Terms, spend: Spend) -> Fitted:
    """Newton's method where the curvature can be measured well, and otherwise many small, tightly clipped steps."""
    reserved = context.remaining.amount - spend.amount
    scaling = find_scaling(context, design, terms, spend)
    search = _Search(context, design, terms, scaling, spend)
    is_clear = search.curvature_noise(shares.MOST_NEWTON_STEP) < _MOST_NEWTON_NOISE
    is_levelled = search.is_lopsided and terms.has_intercept and not is_clear
    for_level = spend.share(search.level_share() * is_levelled)
    if is_levelled:
        reserved, spend = reserved + for_level.amount, replace(spend, amount=spend.amount - for_level.amount)
        search = _Search(context, design, terms, scaling, spend)
    survey = search.newton() if is_clear else search.descend((context.remaining.amount - reserved) / spend.amount)
    last = search.last_step(survey, Spend(spend.family, context.remaining.amount - reserved))
    found = infer(last, terms, scaling)
    found = search.levelled(found, for_level) if is_levelled else found
    return Fitted(found, scaling, "newton" if is_clear else "descent", search.steps)


class _Search:
    """Directions are whitened so that a person's curvature is about the identity, on average."""

    def __init__(self, context: Context, design: Design, terms: Terms, scaling: Scaling, spend: Spend) -> None:
        self._design, self._spend, self._family = context.design(design), spend, terms.family
        self._people, self._size, self.steps = scaling.people, len(terms.names), 0
        means, spreads = scaling.means[:-2], scaling.spreads[:-2]
        centres = np.append(0, means[1:]) * terms.has_intercept
        spreads = np.append(1, np.hypot(spreads, means - centres)[1:])
        shift, slope, link = _start(terms.family, scaling)
        self._unit = float(np.hypot(*scaling.spreads[-2:] * [1, bool(terms.variables[1].label)]))
        residual = self._unit if link is None else max(float(scaling.spreads[-2]) / math.sqrt(slope), 1)
        self._unit = self._unit if link is None else 1.0
        self._natural = np.where(scaling.is_flag[:-2], 1 / spreads, 1)
        self._rare = scaling.is_flag[:-2] & (means < 1 / self._size)
        # Where events are rare, they alone have long gradients, and most of them must not be clipped.
        self._balance = 1.0 if link is None else min(4 * slope, 1)
        self._has_single_rows = scaling.rows_each < _ABOUT_ONE_ROW
        self.is_lopsided = terms.family is ModelFamily.LOGISTIC and self._balance < _LOPSIDED
        self._rows_each, self._weight = scaling.rows_each, slope * scaling.rows_each
        whitener = np.eye(len(means))[int(not terms.has_intercept) :] / math.sqrt(self._weight)
        length = self._length(self._size)
        start = np.zeros(len(means))
        self._at = Linearisation(
            centres, spreads, start, shift * terms.has_intercept, whitener, link, residual * length, length
        )

    def curvature_noise(self, share: Fraction) -> float:
        """About the spectral norm of the noise, beside the curvature's own."""
        entry = self._spend.share(share).multiplier * 2 * self._length(self._size) ** 2
        return entry * math.sqrt(2 * self._size) / self._people

    def newton(self) -> SealedDerivatives:
        needed = (self.curvature_noise(Fraction(1)) / _NEWTON_NOISE) ** 2
        share = _between(needed, shares.LEAST_NEWTON_STEP, shares.MOST_NEWTON_STEP)
        spend, rest = self._spend.share(share), (1 - 2 * shares.STEP_LENGTHS) / 2
        self._clip(4 * self._at.gradient_clip, 3 * self._at.curvature_clip)
        unresolved = 0
        while True:
            at, self.steps = self._at, self.steps + 1
            found = self._design.derivatives(at, curvature=True)
            gradient = _noisy(found.gradient, at.gradient_clip, spend.share(rest))
            curvature = self._curvature(found, spend.share(rest))
            gradients, curvatures = self._profiles(found, spend.share(shares.STEP_LENGTHS))
            clips = self._clips(gradients, curvatures, spend.share(rest), spend.share(rest))
            root = self._inverse_root(curvature, gradient.deviation, 0)
            inverse = root @ root / self._people
            step = inverse @ gradient.values
            length = math.sqrt(max(float(step @ gradient.values), 0) / self._people / self._weight)
            moved = at.whitener.T @ step * min(1, _LONGEST_STEP[self._family] / (length or 1))
            noise = gradient.deviation * np.linalg.norm(inverse @ at.whitener, axis=0)
            self._at = replace(at, coefficients=at.coefficients + moved)
            self._clip(*clips)
            values = curvature.values[curvature.is_resolved] / self._people
            is_round = np.all((values > 0.3) & (values < 2.5)) and self._size - len(values) == unresolved
            is_settled = (
                np.all((np.abs(moved) - 4 * noise) * self._natural <= _SETTLED * self._unit)
                and (is_round or (self.steps > _STEPS_TO_ROUND and curvature.noise_norm > 1e-3 * self._people))
                and gradients.regret(at.gradient_clip, clips[0]) <= 3 * gradient.deviation * self._size**0.5
                and curvatures.regret(at.curvature_clip, clips[1], 2) <= 3 * curvature.noise_norm * self._size
            )
            if is_settled or (self.steps + 1) * share > shares.NEWTON_STEPS:
                self._clip(at.gradient_clip, at.curvature_clip)
                return found if is_settled else self._design.derivatives(self._at, curvature=True)
            unresolved = self._size - len(values)
            self._whiten(curvature, gradient.deviation, at.curvature_clip)

    def descend(self, left: Fraction) -> SealedDerivatives:
        """`left` is the share of the spend that there is for this and the last step."""
        wanted = self._people / self._spend.multiplier / (2 * self._size)
        self.steps = count = int(np.clip(wanted, *_DESCENT_STEPS))
        # Where intervals can be had, the descent takes only what keeps its noise out of the predictions.
        excess = 2 * (self._size * self._spend.multiplier / self._people) ** 2
        excess *= 1 if self._family is ModelFamily.LINEAR else 4 / self._balance**2
        share = _between(excess / _EXCESS_ERROR, shares.LEAST_DESCENT, shares.MOST_DESCENT)
        if self.curvature_noise(Fraction(1)) < _HOPELESS_NOISE:  # A tight clip would overrate rare levels.
            self._clip(self._at.gradient_clip, 1.8 * self._at.curvature_clip)
        else:
            share = shares.MOST_DESCENT
        share = min(share, (left - shares.LEAST_LAST_STEP) / (1 + shares.DESCENT_CURVATURE))
        spend, clipped = self._spend.share(share / count), np.clip(3 * math.sqrt(excess), *_CLIPPED_IN_DESCENT)
        balance = max(self._balance, min(excess / _EXCESS_ERROR / 10, 1))
        clipped *= self._balance
        self._clip(self._at.gradient_clip / math.sqrt(balance), self._at.curvature_clip)
        share = max(share * shares.DESCENT_CURVATURE, shares.LEAST_DESCENT)
        # With people enough, the curvature is measured again once the model has moved, and in better directions.
        whitened_at = (0, count // 4) if self.curvature_noise(share) < 4 else (0,)
        visited, velocity = [], np.zeros_like(self._at.coefficients)
        for step in range(count):
            if step in whitened_at:
                found = self._design.derivatives(self._at, curvature=True)
                curvature = self._curvature(found, self._spend.share(share / len(whitened_at)))
                self._whiten(curvature, spend.multiplier * self._at.gradient_clip, self._at.curvature_clip)
            at = self._at
            found = self._design.derivatives(at, curvature=False)
            gradient = _noisy(found.gradient, at.gradient_clip, spend.share(1 - shares.STEP_LENGTHS))
            above, deviation = found.lengths.above({_GRADIENTS: _AT_CLIP}).add_noise(spend.share(shares.STEP_LENGTHS))
            surplus = (above[0] - clipped * self._people) / (2 * clipped * self._people + 4 * deviation)
            moved = at.whitener.T @ gradient.values / self._people
            length = float(np.linalg.norm(gradient.values)) / self._people / math.sqrt(self._weight)
            moved *= min(1, _LONGEST_STEP[self._family] / (length or 1))
            velocity = moved + _MOMENTUM * (self._family is ModelFamily.LOGISTIC) * velocity
            self._at = replace(at, coefficients=at.coefficients + velocity)
            self._clip(at.gradient_clip * math.exp(np.clip(surplus, -0.5, 0.7)), at.curvature_clip)
            visited.append(self._at.coefficients)
        self._at = replace(self._at, coefficients=np.mean(visited[count // 3 :], axis=0))
        self._clip(2 * self._at.gradient_clip, self._at.curvature_clip)
        return self._design.derivatives(self._at, curvature=True)

    def last_step(self, survey: SealedDerivatives, spend: Spend) -> LastStep:
        """Measure once more, with clips so loose that little is lost. `survey` was taken under the present clips."""
        needed = (self.curvature_noise(spend.amount / self._spend.amount) / _LAST_NOISE) ** 2
        share = _between(needed, shares.LEAST_CURVATURE, shares.MOST_CURVATURE)
        for_curvature, left = spend.share(share), 1 - share - shares.LAST_SCATTER
        gradients, curvatures = self._profiles(survey, spend.share(shares.LAST_LENGTHS / 2))
        left -= shares.LAST_LENGTHS
        clip, curvature_clip = self._clips(gradients, curvatures, spend.share(left), for_curvature)
        unseen = 0.0
        for _ in range(_MOST_CHECKS):  # People who are spread thinly over many bins show only in their total.
            edge = min(int(CLIP_EDGES.searchsorted(0.99 * clip / self._at.gradient_clip)), len(CLIP_EDGES) - 1)
            above, deviation = survey.lengths.above({_GRADIENTS: edge}).add_noise(spend.share(shares.LAST_CHECK))
            left -= shares.LAST_CHECK
            unseen = above[0] - gradients.counts[gradients.edges > 1.01 * clip].sum()
            unseen *= unseen > max(2.5 * deviation, 0.5)
            if not unseen:
                break
            clip *= 2.5
        self._clip(clip, curvature_clip)
        found = self._design.derivatives(self._at, curvature=True, scatter=True)
        lost = float(gradients.lost(np.array([clip]))[0] + unseen * clip)
        if self._family is ModelFamily.POISSON:
            # In such a tail, allow too for as many people past the clip as the check's noise would hide.
            # Where events are rare the median row has none, and one event is not far out. Many rows still may be.
            reach = clip / gradients.median * (self._balance if self._has_single_rows else 1)
            alignment = float(np.clip(reach / _FAR_OUT, 1, math.sqrt(self._size)))
            lost = lost * alignment + (alignment - 1) * deviation * clip
        return LastStep(
            self._at,
            _noisy(found.gradient, clip, spend.share(left)),
            _noisy(found.scatter, clip**2, spend.share(shares.LAST_SCATTER)),
            self._curvature(found, for_curvature),
            lost / self._length(self._size),
            curvatures.share_lost(curvature_clip),
            self._unit / self._natural,
            self._weight,
            spend.family,
        )

    def level_share(self) -> Fraction:
        noise = self._spend.multiplier * self._rows_each / (self._people * self._weight)
        return _between((noise / _LEVEL_NOISE) ** 2, *shares.MODEL_LEVEL)

    def levelled(self, found: Coefficients, spend: Spend) -> Coefficients:
        """With the intercept at which as many events are predicted as there are.

        A rare outcome's rows have the longest gradients, so every clip takes from them alone. In the intercept's own
        direction no row's is longer than one, and none need be clipped.
        """
        at, rows, each = self._at, self._rows_each, spend.share(Fraction(1, len(_LEVEL_GAINS)))
        intercept = np.eye(len(at.coefficients))[0]
        start = found.estimates * at.spreads + intercept * (found.estimates @ at.centres - at.shift)
        at = replace(at, whitener=intercept[None], gradient_clip=rows)
        sign, squared_clip, moved = -1 if at.shift > 0 else 1, self._weight / 2, 0.0
        for gain in _LEVEL_GAINS:
            at = replace(at, coefficients=start + intercept * moved, curvature_clip=math.sqrt(squared_clip))
            totals = self._design.derivatives(at, curvature=True, scatter=True)
            missing = _noisy(totals.gradient, rows, each.share(1 - shares.LEVEL_CURVATURE)).values.item()
            noisy = _noisy(totals.curvature, squared_clip, each.share(shares.LEVEL_CURVATURE))
            slope = max(noisy.values.item(), noisy.deviation)
            # The rarer outcome's predictions grow about exponentially with the intercept.
            growth = max(1 + sign * gain * missing / slope, _LEAST_GROWTH)
            moved, squared_clip = moved + sign * math.log(growth), min(4 * slope * growth / self._people, rows / 4)
        estimates = found.estimates + intercept * moved
        return found._replace(
            estimates=estimates, lows=np.minimum(found.lows, estimates), highs=np.maximum(found.highs, estimates)
        )

    def _length(self, squared: float) -> float:
        """In the noise's norm, of a typical vector with this squared L2 length."""
        return math.sqrt(squared * (max(0.6 * self._size, 1) if self._spend.family.norm is Norm.L1 else 1))

    def _clip(self, gradient: float, curvature: float) -> None:
        self._at = replace(
            self._at, gradient_clip=max(gradient, 1e-7 * self._unit), curvature_clip=max(curvature, 1e-3)
        )

    def _clips(
        self, gradients: LengthProfile, curvatures: LengthProfile, for_gradient: Spend, for_curvature: Spend
    ) -> tuple[float, float]:
        return (
            gradients.gradient_clip(max(for_gradient.multiplier, _LEAST_NOISE) * self._length(self._size)),
            curvatures.curvature_clip(max(for_curvature.multiplier, _LEAST_NOISE) * self._size**1.5 / 2),
        )

    def _profiles(self, found: SealedDerivatives, each: Spend) -> list[LengthProfile]:
        clips = {_GRADIENTS: self._at.gradient_clip, _CURVATURES: self._at.curvature_clip}
        return [LengthProfile.of(found.lengths.bins(at, 0).add_noise(each), clip, each) for at, clip in clips.items()]

    def _curvature(self, found: SealedDerivatives, spend: Spend) -> Curvature:
        return Curvature.of(_noisy(found.curvature, self._at.curvature_clip**2, spend), self._people)

    def _inverse_root(self, curvature: Curvature, noise: float, added: Floats | float) -> Floats:
        """Of a curvature that is too large, if anything, and enough so that a gradient's `noise` swamps no term."""
        values = (np.maximum(curvature.values, 0) + curvature.noise_norm / 2) / self._people + 1e-4
        ridge = (noise * self._natural / self._people / self._unit / _NOISE_IN_A_TERM) ** 2
        ridge = (self._at.whitener * (ridge + self._weight * (_RIDGE + added))) @ self._at.whitener.T
        values, vectors = np.linalg.eigh((curvature.vectors * values) @ curvature.vectors.T + ridge)
        return np.asarray((vectors / np.sqrt(np.maximum(values, 1e-4))) @ vectors.T)

    def _whiten(self, curvature: Curvature, noise: float, clip: float) -> None:
        """What the clip took from a rare level is put back, or it would look flat however far it was stretched."""
        lengths = self._length(self._size) ** 2 + self._natural**2
        whitening = self._inverse_root(curvature, noise, self._rare * np.maximum(1 - clip**2 / lengths, 0))
        # Clips follow the typical length in the new directions.
        values = np.maximum(curvature.values, 0) + curvature.noise_norm / 20 + 1e-9
        growth = math.sqrt(((whitening @ curvature.vectors) ** 2).sum(0) @ values / values.sum())
        # Where noise is slight, they follow the direction that is stretched most.
        room = math.sqrt(_NEWTON_NOISE / 4 * self._people / curvature.noise_norm)
        growth = max(growth, min(float(np.linalg.eigvalsh(whitening)[-1]), room, 8))
        self._at = replace(self._at, whitener=whitening @ self._at.whitener)
        self._clip(growth * self._at.gradient_clip, growth * self._at.curvature_clip)


def _between(share: float, least: Fraction, most: Fraction) -> Fraction:
    return max(Fraction(round(100 * min(share, 1)), 100), least) if share < most else most


def _noisy(totals: SealedTotals, clip: float, spend: Spend) -> Noisy:
    values, deviation = totals.add_noise(spend)
    return Noisy(values * clip, deviation * clip)


def _start(family: ModelFamily, scaling: Scaling) -> tuple[float, float, tuple[Floats, Floats] | None]:
    """The intercept of a model with no other term, the slope of its mean, and the link's table."""
    (target, offset), spread = scaling.means[-2:], scaling.spreads[-2]
    if family is ModelFamily.LINEAR:
        return target - offset, 1.0, None
    means = mean_of(family, LINK_POINTS)
    if family is ModelFamily.POISSON:
        mean = max(target, spread * min(spread, 0.1))
        return math.log(mean) - offset, mean, (means, means)
    least = min(spread**2, 0.1)
    chance = min(max(target, least), 1 - least)
    return math.log(chance / (1 - chance)) - offset, chance * (1 - chance), (means, means * means[::-1])
