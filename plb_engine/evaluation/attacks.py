"""Membership attacks: a registry, and the built-in loss threshold. They are empirical audits, and prove nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from plb_engine.documents import suggestion
from plb_engine.errors import InputError
from plb_engine.evaluation.metrics import log_losses
from plb_engine.evaluation.predictions import Predictions
from plb_engine.evaluation.tasks import Task
from plb_engine.execution.grid import Floats, Ints

ENTRY_POINT_GROUP = "plb_engine.attacks"
LOSS_THRESHOLD = "loss-threshold-membership-inference"
LEAST_PROBABILITY = 1e-6
RISK_LEVELS = {"low": 0.0, "moderate": 0.15, "high": 0.35}
# By chance the best threshold's advantage follows Kolmogorov's law. These are its mean and its 95% point.
_CHANCE_MEAN, _CHANCE_LIMIT = 0.87, 1.36

Counts = Floats | Ints
Attack = Callable[[Predictions], Mapping[str, Any]]
"""Gives plain JSON values, among them `risk_level` and, for policies on them, `member_advantage` and `attack_auc`."""


def find_attack(name: str) -> Attack:
    if name == LOSS_THRESHOLD:
        return loss_threshold_attack
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise InputError(f"There is no attack `{name}`.", fix=suggestion(name, [LOSS_THRESHOLD, *installed.names]))
    attack: Attack = installed[name].load()
    return attack


def labelled(name: str, findings: Mapping[str, Any]) -> dict[str, Any]:
    """No attack can claim more for itself than this."""
    labels = {"registry_id": name, "baseline": name == LOSS_THRESHOLD}
    return {**findings, **labels, "evidence_level": "empirical_audit", "guarantee": "none"}


@dataclass(frozen=True, eq=False)
class LossCounts:
    """Rows by loss, in two independent halves."""

    thresholds: Floats
    """The largest loss of each bin, ascending."""
    halves: Counts
    """Counts as [half, whether a member, bin]."""
    units: tuple[float, float]
    """How many independent non-members and members there are."""
    noise: float = 0.0
    """The standard deviation that privacy noise adds to an advantage."""


def loss_threshold_attack(rows: Predictions) -> dict[str, Any]:
    assert rows.is_member is not None
    if rows.task is Task.REGRESSION:
        loss = np.abs(rows.target - rows.models[0][:, 0])
    else:
        loss = log_losses(rows.target, rows.models[0], LEAST_PROBABILITY)
    person = np.arange(len(rows)) if rows.person is None else rows.person
    half = (np.random.default_rng(0).permutation(rows.resampler.units) % 2)[person]
    thresholds, level = np.unique(loss, return_inverse=True)
    level += (2 * half + rows.is_member) * len(thresholds)
    halves = np.bincount(level, minlength=4 * len(thresholds)).reshape(2, 2, -1)
    del level, half
    others, members = (_effective_units(np.bincount(person[side])) for side in (~rows.is_member, rows.is_member))
    train, test = float(loss[rows.is_member].mean()), float(loss[~rows.is_member].mean())
    means = {"train_loss_mean": train, "test_loss_mean": test, "loss_gap": test - train}
    return threshold_findings(LossCounts(thresholds, halves, (others, members))) | means


def _effective_units(rows: np.ndarray) -> float:
    """Kish's sample size, which takes a person's rows to say the same thing."""
    return float(rows.sum() ** 2 / (rows @ rows))


def threshold_findings(counts: LossCounts) -> dict[str, Any]:
    """The descriptive figures, beside what chance would give and what the threshold achieves on unseen rows."""
    whole = counts.halves.sum(axis=0)
    others, members = whole.sum(axis=1, dtype=np.float64)
    gaps = _gaps(whole)
    best = int(np.argmax(np.abs(gaps)))
    advantage, directional = min(abs(float(gaps[best])), 1.0), float(area_under_curve(whole[::-1]))
    auc = max(directional, 1 - directional)
    standard_error = math.sqrt(sum(1 / max(units, 1) for units in counts.units))
    return {
        "attack": "loss_threshold_membership_inference",
        "attack_auc": auc,
        "directional_attack_auc": directional,
        "member_advantage": advantage,
        "threshold_attack_accuracy": (1 + advantage) / 2,
        "threshold_accuracy_basis": "balanced_membership_classes",
        "loss_threshold_direction": "loss_le" if gaps[best] >= 0 else "loss_gt",
        "loss_threshold": float(counts.thresholds[best]),
        "n_member": round(members),
        "n_nonmember": round(others),
        "chance_advantage": min(_CHANCE_LIMIT * standard_error + 2.5 * counts.noise, 1.0),
        **_held_out(counts.halves, math.hypot(standard_error / 2, counts.noise)),
        "risk_level": _risk_level(max(advantage, 2 * auc - 1), standard_error, counts.noise),
    }


def area_under_curve(counts: Counts) -> Floats:
    """From counts as [..., whether positive, ascending bin]. Rows in one bin tie."""
    negative, positive = counts[..., 0, :], counts[..., 1, :]
    beaten = np.cumsum(negative, axis=-1, dtype=np.float64) - negative / 2
    negatives, positives = negative.sum(axis=-1, dtype=np.float64), positive.sum(axis=-1, dtype=np.float64)
    pairs = np.where((negatives > 0) & (positives > 0), negatives * positives, np.nan)
    area: Floats = np.clip((positive * beaten).sum(axis=-1) / pairs, 0, 1)
    return area


def _gaps(counts: Counts) -> Floats:
    """At each threshold, the share of members at or below it less the share of others."""
    others, members = (np.cumsum(side, dtype=np.float64) for side in counts)
    if min(others[-1], members[-1]) <= 0:
        return np.zeros_like(others)
    gaps: Floats = members / members[-1] - others / others[-1]
    return gaps


def _held_out(halves: Counts, deviation: float) -> dict[str, float]:
    """Choose the threshold on each half and try it on the other.

    The two trials are not independent, so the interval is that of one half, whose advantage has a standard deviation
    of at most sqrt(2) * `deviation`.
    """
    first, second = _gaps(halves[0]), _gaps(halves[1])
    trials = []
    for chosen_on, tried_on in ((first, second), (second, first)):
        best = np.argmax(np.abs(chosen_on))
        trials.append(float(np.sign(chosen_on[best]) * tried_on[best]))
    accuracy, radius = (1 + sum(trials) / 2) / 2, 1.96 * deviation / math.sqrt(2)
    ends = {"": accuracy, "_lower": accuracy - radius, "_upper": accuracy + radius}
    return {f"held_out_accuracy{end}": min(max(value, 0.0), 1.0) for end, value in ends.items()}


def _risk_level(score: float, standard_error: float, noise: float) -> str:
    """A score that chance explains is low, unless the audit is too small or noisy to have shown a high one."""
    if score > _CHANCE_LIMIT * standard_error + 2.5 * noise:
        excess = score - _CHANCE_MEAN * standard_error
        return [level for level, least in RISK_LEVELS.items() if excess >= least][-1]
    return "low" if _CHANCE_LIMIT * standard_error / 2 + 5 * noise < RISK_LEVELS["high"] else "unknown"
