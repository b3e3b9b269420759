"""Configs go to YAML and back."""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pytest

from plb_engine.errors import InputError
from plb_engine.standalone.additive import DiscreteLaplaceConfig, GaussianConfig
from plb_engine.standalone.base import MechanismConfig, calibrate
from plb_engine.standalone.composition import compose
from plb_engine.standalone.config_files import from_yaml, to_yaml
from plb_engine.standalone.exponential import ExponentialConfig, TopKConfig
from plb_engine.standalone.row_quantiles import QuantileConfig
from plb_engine.standalone.row_thresholds import ThresholdConfig
from plb_engine.standalone.row_totals import CountConfig, HistogramConfig, SumConfig
from plb_engine.standalone.snapping import LaplaceConfig
from plb_engine.standalone.sparse_vector import SparseVectorConfig


@dataclass(frozen=True)
class WrapperConfig(MechanismConfig):
    inner: MechanismConfig
    options: dict = field(default_factory=dict)

    def configure(self, target):
        return self.inner.configure(target)


@pytest.mark.parametrize(
    "config",
    [
        GaussianConfig(Fraction(1, 3)),
        DiscreteLaplaceConfig("1e-7"),
        LaplaceConfig(np.int64(2), 1e6),
        ExponentialConfig(1, monotonic=True),
        TopKConfig(1, np.int64(3)),
        SparseVectorConfig(0.1, -1 / 3, k=2),
        CountConfig(unit="2026", noise="gaussian"),
        SumConfig("a: b", -1e30, 0.1, unit="row"),
        HistogramConfig("c", ["NO", "007", "1e3", "null", "True", "é", "2026-01-01", 9, 0.5], unit="id"),
        QuantileConfig("x", 0, 9, [0.1, Fraction(1, 2)], unit="id"),
        compose([ThresholdConfig("c", unit="id"), compose({"n": GaussianConfig(1)}, {"n": 2})], ["0.1", 3]),
        WrapperConfig(GaussianConfig(1), {"type": "plain", "pairs": ((1, 2),)}),
    ],
)
def test_round_trip(config, tmp_path):
    path = tmp_path / "config.yaml"
    assert from_yaml(to_yaml(config, path)) == from_yaml(path) == from_yaml(str(path)) == config
    assert calibrate(from_yaml(path), epsilon=1, delta=1e-6) == calibrate(config, epsilon=1, delta=1e-6)


def test_defaults_are_left_out():
    assert to_yaml(CountConfig(unit="id")) == "type: CountConfig\nunit: id\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: GausianConfig\nsensitivity: 1", "GaussianConfig"),
        ("sensitivity: 1", "lacks the key `type`"),
        ("type: GaussianConfig", "lacks the key `sensitivity`"),
        ("type: GaussianConfig\nsensitivity: 1\nseed: 3", "config:3"),
        ("type: GaussianConfig\nsensitivity: -1", "above 0"),
        ("type: !!python/name:os.getcwd", "tags"),
        ("absent.yaml", "cannot be read"),
    ],
)
def test_bad_files(text, message):
    with pytest.raises(InputError, match=message):
        from_yaml(text)
