"""Where to clip people's gradients and curvatures, from noisy histograms of their lengths."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from plb_engine.accounting.spend import Family, Spend
from plb_engine.execution.grid import Floats
from plb_engine.execution.regression import CLIP_EDGES
from plb_engine.kernel.sealed import Noisy

_DEVIATIONS = {Family.GAUSSIAN: 4, Family.LAPLACE: 7}
"""Noise alone passes this in about one bin of 30,000."""
_TAIL_BINS, _SLOWEST_DECAY, _STEEPENING = 16, 0.55, 0.9
_MOST_CLIPPED = 0.3
_BIN = float(CLIP_EDGES[1] / CLIP_EDGES[0])


def visible_counts(noisy: Noisy, spend: Spend) -> Floats:
    """Zero in the bins that noise could have filled."""
    return np.where(noisy.values > max(_DEVIATIONS[spend.family] * noisy.deviation, 0.5), noisy.values, 0)


@dataclass(frozen=True, eq=False)
class LengthProfile:
    """People by the upper edge of their bin. Past the last bin that can be seen, counts fall off log-normally."""

    edges: Floats
    counts: Floats

    @classmethod
    def of(cls, noisy: Noisy, clip: float, spend: Spend) -> Self:
        counts = np.append(visible_counts(noisy, spend), np.zeros(_TAIL_BINS))
        if not counts.any():  # With so few people, the clip in use is as good a guess as any.
            counts[CLIP_EDGES.searchsorted(1)] = max(noisy.deviation, 1)
        top = int(np.flatnonzero(counts)[-1])
        decay = min(counts[top] / max(counts[max(top - 1, 0)], 1), _SLOWEST_DECAY)
        if top == len(CLIP_EDGES):  # Nothing says how long these are.
            counts[top + 3] = counts[top]
        else:
            following = min(counts[top] * decay, max(noisy.values[top + 1], 0) + noisy.deviation)
            counts[top + 1 :] = following * np.cumprod([1, *decay * _STEEPENING ** np.arange(1, len(counts) - top - 1)])
        return cls(clip * CLIP_EDGES[0] * _BIN ** np.arange(len(counts)), counts)

    @property
    def median(self) -> float:
        return float(self.edges[np.cumsum(self.counts).searchsorted(self.counts.sum() / 2)])

    def lost(self, clips: Floats, power: int = 1) -> Floats:
        """What each clip takes from the total of people's lengths to this power."""
        middles = self.edges / _BIN**0.5
        return np.asarray(np.maximum(middles**power - clips[:, None] ** power, 0) @ self.counts)

    def regret(self, used: float, best: float, power: int = 1) -> float:
        """How much more than twice the best clip's loss the one in use took."""
        return float(self.lost(np.array([used, best]), power) @ [1, -2])

    def share_lost(self, clip: float) -> float:
        """Of the total of squared lengths."""
        lost, whole = self.lost(np.array([clip, 0]), 2)
        return float(lost / whole)

    def gradient_clip(self, noise: float) -> float:
        """`noise` is the length of the noise vector for a clip of one. What is lost may all point one way."""
        return float(self.edges[np.argmin((noise * self.edges) ** 2 + self.lost(self.edges) ** 2)])

    def curvature_clip(self, noise: float) -> float:
        """`noise` is what noise would add to the sizes of the eigenvalues together, for a clip of one."""
        whole = self.lost(np.zeros(1), 2)
        blur = noise * self.edges**2 / whole  # Past about a tenth, directions begin to be lost in it.
        best = np.argmin(blur + 30 * blur**2 + self.lost(self.edges, 2) / whole)
        lowest = np.cumsum(self.counts).searchsorted((1 - _MOST_CLIPPED) * self.counts.sum())
        return float(self.edges[max(best, lowest)])
