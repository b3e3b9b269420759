"""Each fault is many standard errors past its claim, so none is missed by chance."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from audit.audited_jobs import write_job
from plb_engine.accounting.spend import Norm, Spend
from plb_engine.audit.auditing import audit_job
from plb_engine.execution import measures
from plb_engine.execution.grid import ONE
from plb_engine.kernel import sealed
from plb_engine.kernel.draws import NOISY_TOTAL, Draws
from plb_engine.kernel.meter import Meter
from plb_engine.noise.source import NoiseSource
from plb_engine.runs.health import HealthCheck
from plb_engine.runs.parts import Answer

FEW = 20_000


@pytest.fixture
def plant(monkeypatch):
    """Replace a function by `fault(real, *arguments)`."""

    def plant(owner, name, fault):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **named: fault(real, *arguments, **named))

    return plant


@pytest.fixture(params=["basic", "gdp"])
def accounting(request):
    return request.param


def failed(report):
    """The mechanisms at fault, each with the parameter that passed its claim."""
    assert report.exit_code == 1
    return {(check.step.lstrip("0123456789 "), check.parameter) for check in report.checks if not check.passed}


def half_the_noise(real, *given):
    return replace(real(*given), scale=real(*given).scale // 2)


def test_half_the_noise_at_default_settings(tmp_path, plant):
    plant(Spend, "noise", half_the_noise)
    report = audit_job(write_job(tmp_path, "total", unit="row"))
    assert report.epsilon_lower_bound > 1.5 * report.epsilon
    assert ("totals", "epsilon") in failed(report)


@pytest.mark.parametrize("epsilon", [0.001, 1000])
def test_half_the_noise_in_the_sampler_at_any_budget(tmp_path, plant, epsilon):
    plant(NoiseSource, "gaussian", lambda real, source, size, variance: real(source, size, variance / 4))
    assert ("totals", "mu") in failed(audit_job(write_job(tmp_path, "total", accounting="gdp", epsilon=epsilon), FEW))


def test_a_choice_that_is_twice_too_sharp(tmp_path, plant, accounting):
    """A pure epsilon shows only in the rare candidate, which the fault makes rarer: FEW runs barely pass the claim."""
    plant(NoiseSource, "choose", lambda real, *given: real(*given[:-1], 2 * given[-1]))
    report = audit_job(write_job(tmp_path, "median", unit="row", accounting=accounting), 10 * FEW)
    assert "quantiles" in {step for step, _ in failed(report)}


def test_skipped_bounding(tmp_path, plant, accounting):
    plant(measures, "scale_factors", lambda real, lengths, bound: np.ones(len(lengths)))
    report = audit_job(write_job(tmp_path, "total", accounting=accounting), FEW)
    assert report.epsilon_lower_bound > 4 * report.epsilon
    assert "totals" in {step for step, _ in failed(report)}


def test_bounding_in_the_wrong_norm(tmp_path, plant):
    plant(measures, "lengths", lambda real, parts, edges, norm: real(parts, edges, Norm.L2))
    report = audit_job(write_job(tmp_path, "spread", budget={"epsilon": 1, "delta": 0}))
    assert ("totals", "epsilon") in failed(report)


@pytest.mark.parametrize(("unit", "accounting"), [("row", "basic"), ("person", "gdp")])
def test_a_threshold_one_person_too_low(tmp_path, plant, unit, accounting):
    plant(sealed, "threshold_for", lambda real, *given: real(*given) - ONE)
    report = audit_job(write_job(tmp_path, "keys", unit=unit, accounting=accounting), FEW)
    assert failed(report) == {("key selection", "delta")}


def test_keys_that_pass_without_noise(tmp_path, plant):
    def exact(real, _, candidates, sensitivity, threshold, spend):
        ((keys, weights),) = candidates
        return keys.filter(weights >= threshold), weights[weights >= threshold].astype(float)

    plant(Meter, "keep", exact)
    assert ("key selection", "epsilon") in failed(audit_job(write_job(tmp_path, "keys", unit="row"), FEW))


def test_kept_keys_that_carry_a_second_and_sharper_draw(tmp_path, plant):
    def twice(real, draws, keys, totals, noise, threshold):
        sharp = pl.Series(NOISY_TOTAL, draws.perturb(totals, replace(noise, scale=noise.scale // 20)))
        return real(draws, keys.with_columns(sharp=sharp), totals, noise, threshold).select(
            *keys.columns, pl.col("sharp").alias(NOISY_TOTAL)
        )

    plant(Draws, "keep", twice)
    assert ("key selection", "epsilon") in failed(audit_job(write_job(tmp_path, "keys", unit="row"), FEW))


def test_steps_that_each_take_the_whole_budget(tmp_path, plant):
    plant(Spend, "share", lambda real, spend, part, **_: spend)
    plant(Meter, "_use", lambda *_: None)
    report = audit_job(write_job(tmp_path, "total", "moments", unit="limited", accounting="gdp"), 10 * FEW)
    assert ("whole job", "mu") in failed(report)
    assert {step for step, _ in failed(report)} == {"whole job"}


def rows_in(context):
    return int(context._data.total(lambda partition: np.array([partition.tables["shop"].frame.height]))[0])


def test_an_exact_count_in_a_note(tmp_path, plant):
    plant(HealthCheck, "run", lambda real, part, context, *rest: {"size": Answer(notes=[str(rows_in(context))])})
    report = audit_job(write_job(tmp_path, "total"), FEW)
    assert not failed(report)
    assert "FAULT: With the canary `one row`, `size` changed" in repr(report)


def test_noise_that_is_scaled_to_the_data(tmp_path, plant):
    def run(real, part, context, spend):
        context._meter.add_noise(np.zeros(1, np.int64), rows_in(context), spend)
        return {}

    plant(HealthCheck, "run", run)
    report = audit_job(write_job(tmp_path, "total"), FEW)
    assert not report.passed
    assert "changed its parameters" in report.divergences[0]
