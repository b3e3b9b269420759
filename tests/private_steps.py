"""The three private steps as the replay harness records them, and what each costs between two neighbours."""

import copy
from dataclasses import dataclass
from fractions import Fraction

import mpmath
import numpy as np
import polars as pl

from plb_engine.audit.steps import together
from plb_engine.kernel.draws import NOISY_TOTAL

# The continuous Gaussian's curve bounds a discrete Gaussian that has this much more variance.
ROUNDING_VARIANCE = 4
_DIGITS = 80


class PrivacyFault(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise PrivacyFault(message)


@dataclass(frozen=True)
class Sample:
    sampler: str
    arguments: tuple
    drawn: np.ndarray


@dataclass(frozen=True)
class Loss:
    epsilon: Fraction = Fraction(0)
    mu_squared: Fraction = Fraction(0)
    choice_range: Fraction = Fraction(0)
    threshold_delta: object = 0
    reach: float = 0.0
    """How much of the stated sensitivity the neighbour used."""


class _Noised:
    """Integer totals that get one draw each."""

    def __init__(self, totals, noise):
        require(totals.dtype.kind == "i", "Totals must be integers.")
        self.totals, self.noise = totals.astype(object), noise

    def _noisy(self, samples):
        require([each.sampler for each in samples] == [self.noise.family], "It must sample its own family, once.")
        (size, self.dispersion), drawn = samples[0].arguments, samples[0].drawn
        require(size == self.totals.size, "Every total needs a draw of its own.")
        return self.totals + drawn.astype(object).reshape(self.totals.shape)

    def _cost(self, changes):
        """`dispersion` is what the sampler was given: Laplace's scale, or the Gaussian's variance."""
        power, limit = 1 if self.noise.family == "laplace" else 2, int(self.noise.sensitivity)
        length = sum(abs(change) ** power for change in changes)
        require(length <= limit**power, f"One unit moved totals by {length ** (1 / power):g}, past {limit:g}.")
        reach = length ** (1 / power) / limit
        if power == 1:
            return {"epsilon": limit / self.dispersion, "reach": reach}
        require(self.dispersion > ROUNDING_VARIANCE, "The Gaussian noise is too slight to account for.")
        return {"mu_squared": limit**2 / (self.dispersion - ROUNDING_VARIANCE), "reach": reach}


class Perturb(_Noised):
    def note(self, output, samples):
        require(np.array_equal(output, self._noisy(samples).astype(float)), "The output is not the totals plus noise.")
        self.output = output.copy()

    def repeat(self, recorded):
        _require_same(self, recorded, lambda step: (step.noise, step.totals.shape))
        return recorded.output.copy()

    def loss_against(self, other):
        return Loss(**self._cost((self.totals - other.totals).ravel()))


class Keep(_Noised):
    def __init__(self, keys, totals, noise, threshold):
        super().__init__(totals, noise)
        self.keys, self.threshold = keys, threshold
        self.support = dict(zip(keys.rows(), self.totals, strict=True))
        require(len(self.support) == keys.height, "A key is a candidate twice.")

    def note(self, output, samples):
        self.output = dict(zip(output.drop(NOISY_TOTAL).rows(), output[NOISY_TOTAL], strict=True))
        noisy = zip(self.support, self._noisy(samples), strict=True)
        passed = {key: float(total) for key, total in noisy if total >= self.threshold}
        require(self.output.keys() == passed.keys(), "The keys shown are not those that reached the threshold.")
        require(self.output == passed, "The totals shown are not the noisy ones that reached the threshold.")

    def repeat(self, recorded):
        """The neighbour's own rows, so that their order, spelling and buffers would show if they reached the output."""
        _require_same(self, recorded, lambda step: (step.noise, step.threshold, step.keys.schema))
        require(recorded.output.keys() <= self.support.keys(), "A key that one unit alone holds was shown.")
        kept = self.keys.filter(np.array([key in recorded.output for key in self.support], bool))
        return kept.with_columns(pl.Series(NOISY_TOTAL, [recorded.output[key] for key in kept.rows()], pl.Float64))

    def loss_against(self, other):
        ours, theirs = self.support, other.support
        changes = [ours.get(key, 0) - theirs.get(key, 0) for key in ours.keys() | theirs.keys()]
        lone = [(ours | theirs)[key] for key in ours.keys() ^ theirs.keys()]
        with mpmath.workdps(_DIGITS):
            delta = sum(lone.count(total) * self._tail(self.threshold - total) for total in set(lone))
        return Loss(**self._cost(changes), threshold_delta=delta)

    def _tail(self, cutoff):
        """The chance that one discrete draw is at least `cutoff`."""
        if cutoff < 1:
            return 1 - self._tail(1 - cutoff)
        dispersion = _real(self.dispersion)
        if self.noise.family == "laplace":
            return mpmath.exp(-cutoff / dispersion) / (1 + mpmath.exp(-1 / dispersion))
        sigma = mpmath.sqrt(dispersion)
        if sigma > 1000:
            # Euler-Maclaurin: the next term is below one part in a billion of the sum.
            z = cutoff / sigma
            return mpmath.ncdf(-z) + mpmath.npdf(z) / sigma * (0.5 + z / sigma / 12)
        steps = np.arange(int(12 * sigma) + 2.0)
        beyond = np.exp(-steps * (steps + 2.0 * cutoff) / float(2 * dispersion)).sum()
        return (
            mpmath.exp(-(cutoff**2) / (2 * dispersion))
            * beyond
            / (2 * np.exp(-(steps**2) / float(2 * dispersion)).sum() - 1)
        )


class Choose:
    def __init__(self, given, rate):
        self.pieces, choices = copy.deepcopy(list(given.pieces())), together(given)
        self.penalties, self.lengths = choices.penalties.copy(), choices.lengths.copy()
        self.starts, self.sensitivity, self.rate = choices.starts.copy(), int(choices.sensitivity), rate
        self.run_ends = np.cumsum(self.lengths)
        self.firsts = np.append(0, self.run_ends)[self.starts]

    def note(self, output, samples):
        require([each.sampler for each in samples] == ["choose"] * len(self.pieces), "It must sample once.")
        for (positions, piece), sample in zip(self.pieces, samples, strict=True):
            given, own = sample.arguments, (piece.penalties, piece.lengths, piece.starts, self.rate)
            require(all(map(np.array_equal, given, own)), "The sampler was given other penalties, or another rate.")
            require(np.array_equal(output[positions], sample.drawn), "The output is not what was drawn.")
        self.output = output.copy()

    def repeat(self, recorded):
        _require_same(self, recorded, lambda s: (s.rate, s.sensitivity, s.firsts.tolist(), int(s.lengths.sum())))
        return recorded.output.copy()

    def loss_against(self, other):
        """Compare the candidates position by position; between the ends of runs, neither side's penalty changes."""
        places = np.unique(np.concatenate([self.firsts, self.run_ends, other.run_ends]))[:-1]
        change = self._penalties_at(places) - other._penalties_at(places)
        width = sum(max(each) - min(each) for each in np.split(change, np.searchsorted(places, self.firsts))[1:])
        require(width <= self.sensitivity, f"One unit moved penalties by {width:g}, past {self.sensitivity:g}.")
        return Loss(choice_range=self.rate * self.sensitivity, reach=width / self.sensitivity)

    def _penalties_at(self, places):
        return self.penalties[np.searchsorted(self.run_ends, places, side="right")].astype(object)


def check_cost(losses, charges):
    """The steps must fit both what a privacy filter adds up, and the stated epsilon and delta."""
    charges = [charge.itemised() for charge in charges]
    pure, mu_squared = sum(sum(each.pure_epsilons) for each in charges), sum(each.mu_squared for each in charges)
    ranges = [loss.choice_range for loss in losses if loss.choice_range]
    if any(each.rho is not None for each in charges):
        whole = [(each.mu_squared + sum(e**2 for e in each.pure_epsilons)) / Fraction(2) for each in charges]
        paid = sum(own if each.rho is None else each.rho for each, own in zip(charges, whole, strict=True))
        rho = sum(loss.epsilon**2 / 2 + loss.mu_squared / 2 for loss in losses)
        with mpmath.workdps(_DIGITS):
            rho = _real(rho) + sum(min(_real(w) ** 2 / 8, _mu_of_range(_real(w)) ** 2 / 2) for w in ranges)
            require(rho <= _real(paid), f"The draws cost rho {float(rho):g}; {float(paid):g} was charged.")
    is_gaussian = mu_squared or any(loss.mu_squared for loss in losses)
    drawn_pure = sum(loss.epsilon for loss in losses) + (0 if is_gaussian else sum(ranges))
    require(drawn_pure <= pure, f"The draws cost epsilon {float(drawn_pure):g}; {float(pure):g} was charged.")
    with mpmath.workdps(_DIGITS):
        drawn = _real(sum(loss.mu_squared for loss in losses))
        drawn += sum(_mu_of_range(_real(width)) ** 2 for width in ranges) if is_gaussian else 0
        delta, reserved = sum(loss.threshold_delta for loss in losses), sum(each.threshold_delta for each in charges)
        if mu_squared:
            require(drawn <= _real(mu_squared), f"The draws cost mu^2 {float(drawn):g}, past {float(mu_squared):g}.")
        else:  # A pure step that fails with probability delta stands for any release with that guarantee.
            delta += _gaussian_delta(_real(pure - drawn_pure), mpmath.sqrt(drawn))
        require(delta <= _real(reserved), f"The draws cost delta {float(delta):g}; {float(reserved):g} was charged.")
        for charge in charges:
            left = charge.epsilon - sum(charge.pure_epsilons)
            delta = _real(charge.threshold_delta) + _gaussian_delta(_real(left), mpmath.sqrt(_real(charge.mu_squared)))
            require(left >= 0 and delta <= _real(charge.delta), "The mechanisms cost more than the stated guarantee.")


def _mu_of_range(width):
    """A loss within a range of this width is mu-GDP where Phi(-mu / 2) = 1 / (1 + exp(width / 2))."""
    target = -mpmath.log1p(mpmath.exp(width / 2))
    half = mpmath.sqrt(width)  # Above the root, from where Newton's method descends to it on this concave function.
    for _ in range(12):
        tail = mpmath.ncdf(-half)
        half += (mpmath.log(tail) - target) * tail / mpmath.npdf(half)
    return 2 * half


def _gaussian_delta(epsilon, mu):
    """Balle and Wang 2018, Theorem 8."""
    return mu and mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


def _real(fraction):
    return mpmath.mpf(fraction.numerator) / fraction.denominator


def _require_same(step, recorded, parameters):
    require(type(step) is type(recorded), "The kind of step depends on the data.")
    ours, theirs = parameters(recorded), parameters(step)
    require(ours == theirs, f"Its parameters depend on the data: {ours!r:.300} against {theirs!r:.300}")
