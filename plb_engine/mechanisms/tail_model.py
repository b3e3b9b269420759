"""What a noisy log-scale histogram plausibly hides. This is post-processing: it sees noisy counts only.

The bins that decide a bound are the last ones, where noise is as large as the counts. Zeroing them clips too much
on small tables, and believing them picks bounds that are far too large. So the true counts are modelled as a Markov
chain over the bins: they start somewhere, drift, tend to thin out, may stop dead, and rarely start again.
"""

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.mechanisms.spend import Family

SAMPLES = 160
_LOG_STEP = 0.3
_DRIFT, _WANDER = -0.4, 0.35  # of the log count, from bin to bin
_STOP, _PAUSE, _RESUME, _RESTART = 0.1, 0.03, 0.4, 1e-4
_NOT_STARTED, _PAUSED, _STOPPED, _EMPTY_STATES = 0, 1, 2, 3


def plausible_counts(noisy: Floats, deviation: float, family: Family, start_chance: Floats) -> Floats:
    """Histograms drawn from the posterior, as [sample, bin].

    `start_chance` is the prior chance that the counts start at each bin, if they have not yet; a 1 rules out emptiness.
    """
    top = np.log(max(noisy.max(), 10 * deviation, 10)) + 2 * _LOG_STEP
    log_rates = np.arange(max(np.log(0.1), top - 100 * _LOG_STEP), top, _LOG_STEP)
    rates = np.append(np.zeros(_EMPTY_STATES), np.exp(log_rates))
    spread = rates + (rates * _LOG_STEP / 2) ** 2
    likelihood = _likelihood(noisy[:, None] - rates, np.sqrt(spread + deviation**2), family)
    rng = np.random.default_rng(0)  # Only for integrating the posterior; it protects nothing.
    states = _sample_paths(likelihood, _transitions(log_rates), start_chance, rng)
    trust = spread[states] / (spread[states] + deviation**2)
    expected = np.maximum(rates[states] + trust * (noisy - rates[states]), 0)
    is_seen = (trust > 0.5) | (expected > 1e6) | (deviation < 0.15)
    seen = np.round(np.maximum(noisy, 0) if deviation < 0.15 else expected)
    return np.where(is_seen, seen, rng.poisson(np.where(is_seen, 0, expected)))


def _likelihood(gap: Floats, deviation: Floats, family: Family) -> Floats:
    z = np.abs(gap) / deviation
    log_density = (-np.sqrt(2) * z if family is Family.LAPLACE else -z * z / 2) - np.log(deviation)
    density: Floats = np.exp(np.maximum(log_density - log_density.max(axis=1, keepdims=True), -200))
    return density


def _transitions(log_rates: Floats) -> Floats:
    """The chance of each next state, as [state, next], for counts that have started."""
    size = _EMPTY_STATES + len(log_rates)
    step = (log_rates - log_rates[:, None] - _DRIFT) / _WANDER
    move = (1 + step**2 / 3) ** -2
    chance = np.zeros((size, size))
    chance[_EMPTY_STATES:, _EMPTY_STATES:] = (1 - _STOP - _PAUSE) * move / move.sum(axis=1, keepdims=True)
    chance[_EMPTY_STATES:, [_STOPPED, _PAUSED]] = _STOP, _PAUSE
    chance[_PAUSED, _PAUSED], chance[_PAUSED, _EMPTY_STATES:] = 1 - _RESUME, _RESUME / len(log_rates)
    chance[_STOPPED, _STOPPED], chance[_STOPPED, _EMPTY_STATES:] = 1 - _RESTART, _RESTART / len(log_rates)
    return chance


def _sample_paths(likelihood: Floats, chance: Floats, start_chance: Floats, rng: np.random.Generator) -> np.ndarray:
    """Forward filtering, then backward sampling."""
    bins, size = likelihood.shape

    def into(position: int) -> Floats:
        chance[_NOT_STARTED, _NOT_STARTED] = 1 - start_chance[position]
        chance[_NOT_STARTED, _EMPTY_STATES:] = start_chance[position] / (size - _EMPTY_STATES)
        return chance

    beliefs, belief = np.empty((bins, size)), np.eye(size)[_NOT_STARTED]
    for position in range(bins):
        belief = belief @ into(position) * likelihood[position]
        beliefs[position] = belief = belief / belief.sum()
    paths = np.empty((SAMPLES, bins), np.intp)
    for position in reversed(range(bins)):
        onward = into(position + 1).T[paths[:, position + 1]] if position + 1 < bins else np.ones((SAMPLES, 1))
        running = np.cumsum(beliefs[position] * onward, axis=1)
        paths[:, position] = np.argmax(running > rng.random((SAMPLES, 1)) * running[:, -1:], axis=1)
    return paths
