"""What a release promises, in words and as a curve. Every figure is rounded towards more risk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from msgspec import convert

from plb_engine.accounting.exact import at_most
from plb_engine.accounting.report import FORMAL_DP
from plb_engine.release.formats.common import StatedGuarantee
from plb_engine.release.receipts import Receipt
from plb_engine.release.report.charts import trace
from plb_engine.release.report.content import Lines, ShownValue
from plb_engine.release.report.numbers import Axis, percent_at_most
from plb_engine.release.report.shown_tables import Cell, ShownTable

_WEAK_EPSILON = 10
_LARGEST_EXPONENT = 50
_RATES_TABLED = (0.001, 0.01, 0.1, 0.5)
_RATES_DRAWN = [(step / 80) ** 2 for step in range(81)]
_PERCENT = Axis(0, 1, [(share / 100, f"{share}%") for share in range(0, 101, 25)])
_LIMITS = (
    "This covers this release alone: releases about the same people add up. It does not hide what is true of a whole "
    "group, and someone who appears as several units is protected less."
)


@dataclass(frozen=True)
class Guarantee:
    headline: str
    detail: str
    paragraphs: Sequence[str]
    is_strong: bool = False
    curve: Lines | None = None
    rates: ShownTable | None = None


_NONE = "No privacy guarantee"
_EXACT = Guarantee(
    _NONE,
    "Exact figures",
    [
        "These are exact aggregates, with no noise. Someone who knows most of the data, or who sees two such results, "
        "may learn about one person. Minimum sizes and audits reduce that risk, but do not bound it."
    ],
)
_PERTURBED = Guarantee(
    _NONE,
    "Heuristic noise",
    [
        "The overall metrics have noise added, but it is not scaled to what one person can change, so it proves "
        "nothing about privacy. Counts are exact."
    ],
)
_SEEDED = Guarantee(_NONE, "Test seed", ["The noise came from a test seed. Anyone who knows the seed can remove it."])


def guarantee_of(privacy: Receipt) -> Guarantee:
    report = convert(privacy.get("report"), StatedGuarantee | None)
    if report is None:
        return {"none": _EXACT, "metric_perturbation": _PERTURBED}[privacy["mechanism"]["mode"]]
    if report.guarantee != FORMAL_DP:
        return _SEEDED
    is_strong = report.epsilon <= _WEAK_EPSILON
    claim = (
        f"Noise was added to limit what these results can show about any one unit ({report.unit}). "
        if is_strong
        else f"Epsilon is above {_WEAK_EPSILON}, so the noise protects people little or not at all. "
    )
    return Guarantee(
        "Differentially private" if is_strong else "Little real protection",
        f"epsilon {at_most(report.epsilon)}, delta {at_most(report.delta)}",
        [claim + report.attacker_gain, *report.notes, _LIMITS],
        is_strong,
        _curve(report),
        _rates(report),
    )


def most_found(report: StatedGuarantee, false_positive_rate: float) -> float:
    """A bound on any test's true positive rate.

    Joining the report's points would understate a concave curve, so this is the least of the bounds that hold at
    every rate: the advantage, each (epsilon, delta) pair, and Gaussian DP with the delta that it leaves out.
    """
    rate, mu = false_positive_rate, report.gdp_estimate
    bounds = [1.0, rate + report.advantage]
    for epsilon, delta in [(report.epsilon, report.delta), *report.epsilon_deltas]:
        if epsilon <= _LARGEST_EXPONENT:
            bounds += [delta + math.exp(epsilon) * rate, 1 - math.exp(-epsilon) * (1 - delta - rate)]
    if mu is not None and 0 < rate < 1:
        bounds.append(NormalDist().cdf(NormalDist().inv_cdf(rate) + mu) + report.delta)
    return float(min(bounds))


def _curve(report: StatedGuarantee) -> Lines:
    """The band lies between guessing and the bound."""
    bound = [(rate, ShownValue(found := most_found(report, rate), rate, found)) for rate in _RATES_DRAWN]
    guess = [(rate, ShownValue(rate)) for rate in _RATES_DRAWN]
    series = [
        trace("the best possible", bound, _PERCENT, _PERCENT),
        trace("guessing", guess, _PERCENT, _PERCENT),
    ]
    title, x_title = "Units in the data that an attack finds, at most", "units not in the data that it wrongly flags"
    return Lines(title, series, x_title, _PERCENT.marks, _PERCENT.marks, legend="Attack")


def _rates(report: StatedGuarantee) -> ShownTable:
    rows = [
        (Cell(percent_at_most(rate)), Cell(percent_at_most(found)))
        for found, rate in report.trade_off_curve
        if rate in _RATES_TABLED
    ]
    return ShownTable(("If an attack wrongly flags", "it finds at most"), rows)
