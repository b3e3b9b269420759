"""What a noisy log-scale histogram plausibly hides. This is post-processing: it sees noisy counts only.

The bins that decide a bound are the last ones, where noise is as large as the counts. Zeroing them clips too much
on small tables, and believing them picks bounds that are far too large. So the true counts are modelled as a Markov
chain over the bins. They start somewhere and roam; then they either stop dead, or thin out at a pace that can only
quicken; and they may start again. The visible bins thereby set the pace of the hidden ones.
"""

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Flags, Floats

SAMPLES = 128
_LOG_STEP = 0.3
_MAX_LEVELS = 80
_VISIBLE = 2  # deviations
_PACES = (-0.4, -0.75, -1.4)  # the change in the log count from bin to bin
_ROAM, _WANDER = 0.4, 0.17  # the deviation of that change, while roaming and while thinning out
_QUICKEN, _STOP, _PAUSE = 0.12, 0.18, 0.02
_RESUME, RESTART = 0.25, 1e-4
_NOT_STARTED, _PAUSED, _STOPPED, _EMPTY_STATES = 0, 1, 2, 3


def plausible_counts(
    noisy: Floats, deviation: float, family: Family, start_chance: Floats, restart_chance: Floats | float = RESTART
) -> Floats:
    """Histograms drawn from the posterior, as [sample, bin].

    `start_chance` is the prior chance that the counts start at each bin, if they have not yet; a 1 rules out emptiness.
    `restart_chance` is that of a separate group, behind a gap.
    """
    if deviation < 0.02:
        return noisy.clip(0).round()[None]
    top = np.log(max(noisy.max(), 10 * deviation, 10)) + 2 * _LOG_STEP
    log_rates = np.arange(max(np.log(0.1), top - _MAX_LEVELS * _LOG_STEP), top, _LOG_STEP)
    rates = np.append(np.zeros(_EMPTY_STATES), np.tile(np.exp(log_rates), 1 + len(_PACES)))
    variance = rates + (rates * _LOG_STEP / 2) ** 2
    evidence = log_likelihood(noisy[:, None] - rates, np.sqrt(variance + deviation**2), family)
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -200))
    is_visible = np.exp(log_rates) > _VISIBLE * deviation
    starts = np.column_stack(np.broadcast_arrays(start_chance, _RESUME, restart_chance))
    rng = np.random.default_rng(0)  # Only for integrating the posterior; it protects nothing.
    states = _sample_paths(likelihood, _transitions(log_rates, is_visible), starts, rng)
    trust = variance[states] / (variance[states] + deviation**2)
    expected = np.maximum(rates[states] + trust * (noisy - rates[states]), 0)
    is_seen = (trust > 0.5) | (expected > 1e6)
    return np.where(is_seen, np.round(expected), rng.poisson(np.where(is_seen, 0, expected)))


def log_likelihood(gap: Floats, deviation: Floats | float, family: Family) -> Floats:
    """Up to a constant."""
    z = np.abs(gap) / deviation
    return (-(2**0.5) * z if family is Family.LAPLACE else -z * z / 2) - np.log(deviation)


def _transitions(log_rates: Floats, is_visible: Flags) -> Floats:
    """The chance of each next state, as [state, next]: the empty states, then each level of roaming and of each pace.

    An empty state's row is where it goes if it starts.
    Counts that noise would hide neither roam nor start again: without evidence, the chain must not invent people.
    """
    levels, phases = len(log_rates), 1 + len(_PACES)
    blocks = [slice(_EMPTY_STATES + phase * levels, _EMPTY_STATES + (phase + 1) * levels) for phase in range(phases)]
    step, chance = log_rates - log_rates[:, None], np.zeros((blocks[-1].stop, blocks[-1].stop))
    roaming = (1 + (step / _ROAM) ** 2) ** -1.5
    chance[blocks[0], blocks[0]] = (
        (1 - _STOP - _PAUSE - _QUICKEN) * roaming / roaming.sum(axis=1, keepdims=True) * is_visible
    )
    for phase, pace in enumerate(_PACES, 1):
        thinning = np.exp(-(((step - pace) / _WANDER) ** 2) / 2) * _LOG_STEP / (_WANDER * np.sqrt(2 * np.pi))
        chance[blocks[0], blocks[phase]] = _QUICKEN / len(_PACES) * thinning
        chance[blocks[phase], blocks[phase]] = (1 - _PAUSE - _QUICKEN * (phase < len(_PACES))) * thinning
        if phase > 1:
            chance[blocks[phase - 1], blocks[phase]] = _QUICKEN * thinning
    chance[_EMPTY_STATES:, _PAUSED] = _PAUSE
    chance[_EMPTY_STATES:, _STOPPED] = np.maximum(1 - chance[_EMPTY_STATES:].sum(axis=1), 1e-9)
    chance[_NOT_STARTED, blocks[0]] = 1 / levels
    chance[_PAUSED, blocks[0]] = chance[_STOPPED, blocks[0]] = is_visible / is_visible.sum()
    return chance


def _sample_paths(likelihood: Floats, chance: Floats, starts: Floats, rng: np.random.Generator) -> np.ndarray:
    """Forward filtering, then backward sampling. `starts` is the chance to leave each empty state, as [bin, state]."""
    bins, size = likelihood.shape
    # What goes on to each bin by `chance`, and what stays in an empty state.
    moving, staying, belief = np.empty((bins, size)), np.zeros((bins, size)), np.eye(1, size, _NOT_STARTED)[0]
    moves = np.pad(starts, ((0, 0), (0, size - _EMPTY_STATES)), constant_values=1)
    for position in range(bins):
        moving[position] = moved = belief * moves[position]
        staying[position] = stayed = belief - moved
        belief = (moved @ chance + stayed) * likelihood[position]
        belief /= belief.sum()
    paths, draws, into = np.full((bins, SAMPLES), _NOT_STARTED), rng.random((bins, SAMPLES))[::-1], chance.T.copy()
    paths[-1] = np.cumsum(belief).searchsorted(draws[-1] * belief.sum(), side="right")
    # Most bins lie past the end. There only a large draw leads back from the stopped state to any other.
    stay = staying[1:, _STOPPED]
    is_idle = np.append(False, draws[:-1].max(axis=1) * (stay + moving[1:] @ into[_STOPPED]) < stay)
    for position in range(bins - 1, 0, -1):
        # Most samples share their state, so each distinct one is worked out once.
        states = np.bincount(paths[position]).nonzero()[0]
        if states[-1] == _NOT_STARTED:
            break
        if states[0] == states[-1] == _STOPPED and is_idle[position]:
            paths[position - 1] = _STOPPED
            continue
        weights = into[states] * moving[position]
        rows = np.arange(len(states))
        weights[rows, states] += staying[position].take(states)
        running = weights.cumsum(axis=1)
        running /= running[:, -1:]
        running += rows[:, None]  # End to end, so that one search serves all.
        which = states.searchsorted(paths[position])
        paths[position - 1] = running.ravel().searchsorted(which + draws[position - 1], side="right") - which * size
    return paths.T
