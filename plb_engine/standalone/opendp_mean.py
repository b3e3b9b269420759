"""The fixed-size bounded mean, with every step from the clamp to the noise inside OpenDP's own proof."""

import math
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from plb_engine.accounting.cost import REPLACE_ONE
from plb_engine.accounting.exact import Number, float_rounded_down, positive_whole, printed_rounded_up
from plb_engine.accounting.report import PrivacyReport
from plb_engine.errors import InputError, RunFailure
from plb_engine.ledger.budgets import MechanismBudget
from plb_engine.noise.opendp_features import contrib_enabled
from plb_engine.standalone.base import Target
from plb_engine.standalone.bounded_mean import PURE_DP, MeanRelease, charge, check_name
from plb_engine.standalone.values import checked_bounds, checked_list

_LARGEST_SIZE = 10**6
_ONE_REPLACEMENT = 2
"""In OpenDP's symmetric distance: a removal and an addition."""


@dataclass(frozen=True)
class OpenDPMeanRelease(MeanRelease):
    public_size: int
    sensitivity_bound: float
    backend_version: str
    backend: str = "opendp"
    schema_version: str = "opendp-bounded-mean/v1"
    mechanism: str = "bounded_mean_laplace"
    privacy_unit: str = "one_row_per_individual"


class OpenDPBoundedMean:
    """OpenDP's chain of clamp, mean and Laplace noise. It takes no seed, and has no fallback.

    Claim: a release is epsilon-DP when one value is replaced.
    Why: the chain's own privacy map, which allows for float rounding in the mean, says so at distance 2.
    """

    def __init__(self, name: str, lower: float, upper: float, public_size: int, epsilon: Number) -> None:
        check_name(name)
        self.name, self._target = name, Target.of(epsilon)
        self.lower, self.upper = checked_bounds(lower, upper)
        self.public_size = positive_whole(public_size, "public_size")
        if self.public_size > _LARGEST_SIZE:
            reason = f"public_size is over the limit of {_LARGEST_SIZE:,}."
            raise InputError(reason, fix="Use release_bounded_mean.", code="bad-public-size")
        self.epsilon = printed_rounded_up(self._target.epsilon)
        self.measurement, self._sensitivity, self._scale = self._chain()

    def release(self, values: object, *, budget: MechanismBudget | None = None) -> OpenDPMeanRelease:
        """The noisy mean of exactly `public_size` finite values, charged to `budget` first."""
        from opendp.mod import OpenDPException

        checked, cost = checked_list(values).astype(np.float64), self._target.pure_cost
        if len(checked) != self.public_size:
            raise InputError(f"There must be exactly {self.public_size:,} values, the public size.", code="bad-value")
        charge(budget, cost, self.name)
        try:
            value = self.measurement(checked)
        except OpenDPException:
            raise RunFailure("OpenDP could not draw the noise.", code="internal", spent=budget is not None) from None
        return OpenDPMeanRelease(
            name=self.name,
            value=value,
            lower=self.lower,
            upper=self.upper,
            epsilon=self.epsilon,
            delta=0.0,
            noise_scale=self._scale,
            adjacency=REPLACE_ONE,
            guarantee=PURE_DP,
            privacy=PrivacyReport.from_cost(cost, unit="row", adjacency=REPLACE_ONE),
            public_size=self.public_size,
            sensitivity_bound=self._sensitivity,
            backend_version=version("opendp"),
        )

    @contrib_enabled()
    def _chain(self) -> tuple[Any, float, float]:
        """The measurement, with OpenDP's bound on the sensitivity and the noise's scale."""
        from opendp import domains, measurements, metrics, transformations

        rows = domains.vector_domain(domains.atom_domain(T="f64", nan=False), size=self.public_size)
        clamp = transformations.make_clamp(rows, metrics.symmetric_distance(), (self.lower, self.upper))
        mean = clamp >> transformations.then_mean()
        sensitivity, epsilon = mean.map(_ONE_REPLACEMENT), float_rounded_down(self._target.useful_epsilon)
        scale = math.nextafter(sensitivity / epsilon * (1 + 2**-40), math.inf)
        measurement = mean >> measurements.then_laplace(scale)
        if not measurement.map(_ONE_REPLACEMENT) <= epsilon:
            reason = "OpenDP cannot prove this epsilon for these bounds."
            raise InputError(reason, fix="Change the units, so that the bounds are further apart.", code="bad-bound")
        return measurement, sensitivity, scale
