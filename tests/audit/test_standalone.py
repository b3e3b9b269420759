"""Each fault is many standard errors past its claim, and a false alarm comes at most once in a billion runs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from plb_cli.app import app
from plb_engine.accounting.spend import Spend
from plb_engine.audit import auditing
from plb_engine.audit.standalone import trials
from plb_engine.execution import measures
from plb_engine.noise import opendp_samplers
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.source import NoiseSource
from plb_engine.standalone import opendp_mean, snapping
from plb_engine.standalone.base import MechanismConfig


def test_the_command_passes_every_mechanism(private_home):
    result = CliRunner().invoke(app, ["audit", "--runs", "4000", "--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["guarantee"]) == (0, True, "empirical_audit")
    assert not list(private_home.iterdir())
    assert {check["noise"] for check in found["checks"] if check["step"] == "opendp sampler"} == {"laplace", "gaussian"}


def test_every_config_has_a_trial():
    shipped = {name for name, kind in MechanismConfig.types.items() if kind.__module__.startswith("plb_engine.mech")}
    assert {name.lower() for name in shipped - {"RowsConfig"}} <= {f"{t.step.replace('_', '')}config" for t in trials()}


def less_noise(factor):
    return Spend, "noise", lambda real, *given: replace(real(*given), scale=real(*given).scale // factor)


SHARPER = NoiseSource, "choose", lambda real, *given: real(*given[:-1], 3 * given[-1])
UNBOUNDED = measures, "scale_factors", lambda real, lengths, bound: np.ones(len(lengths))


@pytest.mark.parametrize(
    ("step", "runs", "fault"),
    [
        ("laplace", 20_000, (snapping.Snapping, "scale", lambda real, *given: real(*given) * 0.6)),
        ("discrete_laplace", 20_000, less_noise(2)),
        ("gaussian", 20_000, less_noise(2)),
        ("opendp sampler", 20_000, (opendp_samplers, "scale_rounded_up", lambda real, square: real(square) / 2)),
        ("exponential", 75_000, SHARPER),
        ("top_k", 50_000, SHARPER),
        ("sparse_vector", 90_000, less_noise(10)),
        ("histogram", 8_000, UNBOUNDED),
        ("sampled histogram", 100_000, (NoiseSource, "bernoulli", lambda real, source, n, _: np.ones(n, bool))),
        ("count", 60_000, UNBOUNDED),
        ("sum", 60_000, UNBOUNDED),
        ("bounded mean", 60_000, less_noise(20)),
        ("two bounded means", 60_000, less_noise(20)),
        ("opendp mean", 100_000, (opendp_mean, "float_rounded_down", lambda real, epsilon: real(20 * epsilon))),
    ],
)
def test_a_planted_fault_is_flagged(monkeypatch, step, runs, fault):
    owner, name, bug = fault
    real = getattr(owner, name)
    monkeypatch.setattr(Entropy, "read", staticmethod(Entropy.seeded(0).read))
    monkeypatch.setattr(owner, name, lambda *arguments: bug(real, *arguments))
    monkeypatch.setattr(auditing, "trials", lambda: [next(each for each in trials() if each.step == step)])
    report = auditing.audit_mechanisms(runs)
    assert report.exit_code == 1
    assert "FAILED" in repr(report)
