"""An audit raises a false alarm at most once in a billion runs."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from audit.audited_jobs import write_evaluation, write_job
from plb_cli.app import app
from plb_engine.audit.auditing import audit_job
from plb_engine.audit.canaries import neighbours
from plb_engine.audit.plans import plan_of
from plb_engine.errors import InputError
from plb_engine.noise.source import NoiseSource

DEMO = Path(__file__).parents[2] / "data" / "health" / "job.yaml"
FEW = 4_000


def mechanisms_that_pass(report, untested=()):
    assert report.passed, repr(report)
    assert list(report.untested) == list(untested)
    return {check.step.lstrip("0123456789 ") for check in report.checks if check.lower_bound > 0}


def test_the_bound_on_one_total_is_close_to_its_claim(tmp_path, private_home):
    report = audit_job(write_job(tmp_path, "total", unit="row"), 100_000)
    assert report.passed
    assert 0.75 < report.epsilon_lower_bound <= report.epsilon == 1
    assert not list(private_home.iterdir())
    assert {path.name for path in tmp_path.iterdir()} == {"dataset.yaml", "job.yaml"}


def test_queries_on_people(tmp_path):
    job = write_job(tmp_path, "keys", "median", "unbounded", "distinct", has_visits=True)
    expected = {"totals", "contribution bound", "key selection", "quantiles", "value bounds", "distinct counts"}
    assert mechanisms_that_pass(audit_job(job, FEW)) >= expected


def test_a_filter_on_values_that_no_dataset_file_lists(tmp_path):
    report = audit_job(write_job(tmp_path, "filtered", unit="row"), FEW)
    assert "totals" in mechanisms_that_pass(report, untested=["1 column health"])  # No canary has an unreadable cell.


def test_both_branches_after_a_probe(tmp_path):
    report = audit_job(write_job(tmp_path, "spread"), FEW)
    assert "breadth probe" in mechanisms_that_pass(report)
    assert {check.noise for check in report.checks if check.step == "whole job"} == {"laplace", "gaussian"}


@pytest.mark.parametrize("settings", [{}, {"period": "2025-03-01", "has_visits": True}])
def test_a_canary_keeps_to_one_period(tmp_path, settings):
    assert "totals" in mechanisms_that_pass(audit_job(write_job(tmp_path, "total", unit="month", **settings), FEW))


def test_synthesis(tmp_path):
    job = write_job(tmp_path, unit="limited", synth={"mechanism": "mst"})
    assert "marginals" in mechanisms_that_pass(audit_job(job, FEW))


def test_a_private_evaluation(tmp_path):
    assert "totals" in mechanisms_that_pass(audit_job(write_evaluation(tmp_path, "returned", "row"), FEW))


def test_a_step_that_no_canary_moves_is_named(tmp_path):
    job = write_job(tmp_path, unit="row", queries={"none": "SELECT COUNT(*) FROM shop WHERE length(product) > 99"})
    assert "Not tested, as no canary moved them: 1 totals" in repr(audit_job(job, FEW))


@pytest.mark.parametrize("unit", ["row", "person"])
def test_each_neighbour_has_exactly_one_more_unit(tmp_path, unit):
    smaller, larger = neighbours(*plan_of(write_job(tmp_path, "total", unit=unit)))
    rows = smaller.main.source
    for spec in larger.values():
        assert spec.main.source.head(rows.height).equals(rows)
        added = spec.main.source.slice(rows.height)
        assert added.height == 1 if unit == "row" else len(set(added["user"]) - set(rows["user"])) == 1
        assert unit == "row" or added["user"].n_unique() == 1


def test_the_command_labels_its_result_and_fails_on_a_fault(monkeypatch):
    result = CliRunner().invoke(app, ["audit", str(DEMO), "--runs", str(FEW), "--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["guarantee"]) == (0, True, "empirical_audit")
    assert (found["claimed_epsilon"], found["delta"]) == (2, 1e-6)

    real = NoiseSource.gaussian
    monkeypatch.setattr(NoiseSource, "gaussian", lambda source, size, variance: real(source, size, variance / 4))
    result = CliRunner().invoke(app, ["audit", str(DEMO), "--runs", str(FEW)])
    assert result.exit_code == 1
    assert "FAILED" in result.stdout
    assert "cannot prove" in result.stdout


@pytest.mark.parametrize("runs", [0, 999, 10**12, 1e5])
def test_runs_out_of_range_are_refused(runs):
    with pytest.raises(InputError, match="--runs must be"):
        audit_job(DEMO, runs)


def test_an_exact_evaluation_is_refused(tmp_path):
    with pytest.raises(InputError, match="nothing to audit"):
        audit_job(write_evaluation(tmp_path, "returned", mode="none"))
