"""Turn a noisy histogram into counts that rows could have. This sees noisy values only."""

from collections.abc import Sequence

import numpy as np

from plb_engine.accounting.spend import Family
from plb_engine.execution.grid import Flags, Floats
from plb_engine.synthesis.cells import Cells, Ranges
from plb_engine.synthesis.estimation import NoisyMarginal
from plb_sql.facts import Kind

_CLEAR = {Family.GAUSSIAN: 3.7, Family.LAPLACE: 6.0}
"""Noise alone passes so many standard deviations once in ten thousand draws."""
_LEVELS = np.array([0.5, 1, 2, 3, 4.5, 6.5, 9])
"""Counts that a cell in use might have, in standard deviations; larger ones are in no doubt."""
_SWITCH = 0.02
_MUCH_MISSING, _FAINT = 0.2, 2.5


def with_surveys(cells: Cells, last: NoisyMarginal, surveys: Sequence[tuple[Ranges, NoisyMarginal]]) -> NoisyMarginal:
    """Move a histogram towards earlier ones on coarser grids, as far as their precision earns."""
    counts, variances = last.counts, last.deviations**2
    for grid, survey in reversed(surveys):
        assert isinstance(cells, Ranges)
        within = np.append(np.searchsorted(grid.starts, cells.starts, side="right") - 1, grid.size - 1)
        gain = variances / (np.bincount(within, variances) + survey.deviations**2)[within]
        counts = counts + gain * (survey.counts - np.bincount(within, counts))[within]
        variances = variances * (1 - gain)
    return NoisyMarginal(last.clique, counts, np.sqrt(variances))


def plausible_histogram(cells: Cells, noisy: NoisyMarginal, family: Family, total: float) -> Floats:
    """Counts that add up to `total`. NULL, `<OOD>` and stretches of a range get none if noise could explain them."""
    scores = noisy.counts / noisy.deviations
    in_use = scores > _CLEAR[family]
    ordinary = cells.size - (2 if cells.facts.kind in (Kind.CATEGORY, Kind.TEXT) else 1)
    in_use[:ordinary] = _occupied(scores[:ordinary], family) if isinstance(cells, Ranges) else True
    missing = total - noisy.counts[in_use].sum()
    # A sum of many cells' noise is about Gaussian in either family.
    if missing > max(_MUCH_MISSING * total, _CLEAR[Family.GAUSSIAN] * float(np.linalg.norm(noisy.deviations[in_use]))):
        in_use[:ordinary] |= _faint_stretches(scores[:ordinary], in_use[:ordinary])
    if not in_use.any():
        in_use[: max(ordinary, 1)] = True
    counts = np.zeros(cells.size)
    kept, total = noisy.counts[in_use], max(total, 1)
    # What the unused cells hide belongs to no cell in particular, so a shortfall is made up in proportion.
    counts[in_use] = _nearest_counts(kept, total) if np.maximum(kept, 0).sum() > total else np.maximum(kept, 0)
    counts = counts if counts.any() else in_use.astype(np.float64)
    scaled: Floats = counts * (total / counts.sum())
    return scaled


def clear_of_noise(deviation: float, family: Family) -> float:
    return _CLEAR[family] * deviation


def _nearest_counts(noisy: Floats, total: float) -> Floats:
    """The nearest vector with no negative count and this total."""
    falling = np.sort(noisy)[::-1]
    cut = ((np.cumsum(falling) - total) / np.arange(1, len(noisy) + 1)).max()
    return np.maximum(noisy - float(cut), 0)


def _occupied(scores: Floats, family: Family) -> Flags:
    """Which cells more likely than not hold rows, if empty and occupied cells come in runs, with none past the ends."""
    gaps = np.abs(np.clip(scores, -10, 14)[:, None] - np.append(0, _LEVELS))
    density = np.exp(-np.sqrt(2) * gaps if family is Family.LAPLACE else -gaps * gaps / 2)
    evidence = density[:, 1:].mean(axis=1) / density[:, 0]
    occupied: Flags = _prior_odds(evidence) * evidence * _prior_odds(evidence[::-1])[::-1] > 1
    return occupied


def _faint_stretches(scores: Floats, in_use: Flags) -> Flags:
    """Runs of unused cells that hold rows together, although none does clearly by itself."""
    run = np.cumsum(in_use)
    sums, cells = np.bincount(run, scores * ~in_use), np.bincount(run, ~in_use)
    faint: Flags = (sums > _FAINT * np.sqrt(cells))[run]
    return faint


def _prior_odds(evidence: Floats) -> Floats:
    """The odds that each cell is occupied, from the cells before it."""
    odds = np.full(len(evidence), 5 * _SWITCH)
    for cell in range(1, len(evidence)):
        before = odds[cell - 1] * evidence[cell - 1]
        odds[cell] = (before * (1 - _SWITCH) + _SWITCH) / (before * _SWITCH + 1 - _SWITCH)
    return odds
