"""Laplace noise on finished metrics. No sensitivity is established, so this claims no privacy at all."""

from collections.abc import Mapping
from dataclasses import dataclass

from plb_engine.noise.source import noise_source


@dataclass(frozen=True)
class Perturbation:
    epsilon: float = 8.0
    """Only a divisor of the noise's scale."""
    sensitivity: float = 1.0
    seed: int | None = None

    def __call__(self, metrics: Mapping[str, float]) -> dict[str, float]:
        noise = noise_source(seed=self.seed).signed_log_uniform(len(metrics)) * (self.sensitivity / self.epsilon)
        return {name: value + float(draw) for (name, value), draw in zip(metrics.items(), noise, strict=True)}
