"""Configure and calibrate a mechanism in one call."""

from dataclasses import MISSING, fields
from typing import Any

from plb_engine.accounting.exact import Number
from plb_engine.accounting.mechanism import Mechanism
from plb_engine.documents import suggestion
from plb_engine.errors import InputError
from plb_engine.standalone.additive import DiscreteLaplaceConfig, GaussianConfig
from plb_engine.standalone.base import Target
from plb_engine.standalone.exponential import ExponentialConfig, TopKConfig
from plb_engine.standalone.snapping import LaplaceConfig
from plb_engine.standalone.sparse_vector import SparseVectorConfig

_CONFIGS: dict[str, Any] = {
    "laplace": LaplaceConfig,
    "gaussian": GaussianConfig,
    "discrete_laplace": DiscreteLaplaceConfig,
    "exponential": ExponentialConfig,
    "top_k": TopKConfig,
    "sparse_vector": SparseVectorConfig,
}


def mechanism(
    type: str | None = None,
    *,
    sensitivity: Number | None = None,
    epsilon: Number | None = None,
    delta: Number | None = None,
    bound: Number | None = None,
    threshold: Number | None = None,
    k: int | None = None,
    monotonic: bool | None = None,
) -> Mechanism:
    """A float-safe mechanism for `budget.consume(mechanism, value)`.

    "laplace" needs `bound`, "gaussian" `delta`, "top_k" `k` and "sparse_vector" `threshold`. "discrete_laplace" and
    "exponential" need nothing more. Only "gaussian" spends a delta.
    """
    if not isinstance(type, str) or type not in _CONFIGS:
        fix = suggestion(type if isinstance(type, str) else "", _CONFIGS)
        raise InputError("This is not a type of mechanism.", fix=fix, code="bad-mechanism")
    settings = {"sensitivity": sensitivity, "bound": bound, "threshold": threshold, "k": k, "monotonic": monotonic}
    given = {name: value for name, value in settings.items() if value is not None}
    _check_names(type, set(given))
    made: Mechanism = _CONFIGS[type](**given).configure(Target.of(epsilon, 0 if delta is None else delta))
    return made


def _check_names(kind: str, given: set[str]) -> None:
    is_required = {field.name: field.default is MISSING for field in fields(_CONFIGS[kind])}
    for name, required in is_required.items():
        if required and name not in given:
            raise InputError(f"The {kind} mechanism needs `{name}`.", fix=f"Add {name}=.", code=f"bad-{name}")
    if unused := sorted(given - set(is_required)):
        raise InputError(f"The {kind} mechanism takes no `{unused[0]}`.", fix="Remove it.", code=f"bad-{unused[0]}")
