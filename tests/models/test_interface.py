"""Formulas, refusals, saved models, jobs and the command."""

import json

import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import plb_engine as plb
from models.studies import COLUMNS, dataset, panel
from plb_engine.models import part
from plb_engine.models.part import ModelPart
from replay import command_line

ROWS = panel(3000)
SLICES = {"band": "CASE WHEN age < 50 THEN 'young' ELSE 'old' END"}
WIDE = {"code": {"values": list(range(40))}, "other": {"values": list(range(40))}, "my-day": {"type": "date"}}
WIDE["alk.phos"] = {"type": "float"}
DESCRIBED = dataset("unread.csv", columns=COLUMNS | WIDE | {"grade": {"type": "int", "bounds": [1, 3]}}, slices=SLICES)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("1", "Intercept"),
        ("alk.phos + log(alk.phos)", "Intercept alk.phos log(alk.phos)"),
        ("age:smoker + age + age", "Intercept age age:smoker"),
        ("(age + dose) * smoker - dose:smoker - 1", "age dose smoker age:smoker"),
        ("age:site", "Intercept age:site[north] age:site[south] age:site[east]"),
        ("0 + site + C(grade)", "site[north] site[south] site[east] C(grade)[T.2] C(grade)[T.3]"),
        ("log(days) + I(age*age) + year(`my-day`) + offset(dose)", "Intercept log(days) I(age*age) year(`my-day`)"),
    ],
)
def test_terms_come_from_the_formula_and_the_dataset_file(formula, names):
    assert ModelPart.alone(DESCRIBED.spec, f"cost ~ {formula}", "linear").terms.names == names.split()


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("cost ~ aeg", "linear", "no column or slice `aeg`"),
        ("cost ~ note", "linear", "never taken from rows"),
        ("cost ~ C(age)", "linear", "never taken from rows"),
        ("cost ~ `my-day`", "linear", "is a date"),
        ("cost ~ code:other", "linear", "at most 1,000 terms"),
        ("cost ~ age", "logistic", "cannot be the target"),
        ("cost ~ age", "poisson", "cannot be the target"),
        ("site ~ age", "linear", "cannot be the target"),
        ("cost ~ age", "probit", "logistic"),
        ("cost ~ age +", "linear", "at its end"),
        ("cost age", "linear", "needs `~`"),
        ("cost ~ " + "(" * 5000, "linear", "needs a column's name"),
        ("cost ~ I(avg(age))", "linear", "formula"),
        ("cost ~ print('x')", "linear", "formula"),
        ("cost ~ offset(site)", "linear", "not a number"),
        ("cost ~ I(id = 7)", "linear", "the unit's id"),
        ("cost ~ I(lpad(note, 900, 'x') = 'a')", "linear", "one person could fill memory"),
    ],
    ids=lambda each: each[:20],
)
def test_bad_input_is_refused_before_any_spend(private_home, formula, family, message):
    with pytest.raises(plb.InputError, match=message):
        DESCRIBED.fit(formula, 1, family=family)
    assert not list(private_home.iterdir())


def test_a_saved_model_predicts_alone_and_a_repeat_is_free(tmp_path):
    data, path = dataset(ROWS, slices=SLICES), tmp_path / "model.json"
    model = data.fit("ill ~ band + site + age", 1, 1e-6, family="logistic", model=path)
    again = data.fit("ill~band+site+age", 1, 1e-6, family="logistic")
    assert again.is_repeat and again.table.equals(model.table)
    new = pl.DataFrame({"age": ["30", "500", "120", None, "30"], "site": ["east", "south", "south", "east", "moon"]})
    loaded = plb.Model.load(path)
    predictions = loaded.predict(new.to_pandas())
    assert predictions.equals(model.predict(new)) and loaded.privacy == model.privacy
    assert predictions.is_null().to_list() == [False, False, False, True, True]
    assert 0 < predictions[0] < 1 and predictions[1] == predictions[2]
    path.write_text(path.read_text().replace("logistic", "poisson"))
    with pytest.raises(plb.InputError, match="not a whole"):
        plb.Model.load(path)


def test_predictions_go_into_a_comparison():
    models = [dataset(ROWS).fit(f"ill ~ {terms}", 1000, family="logistic") for terms in ("age + dose", "smoker")]
    truth = ROWS.select(sample_id=pl.int_range(pl.len()), target="ill")
    outcome = plb.compare(*(truth.with_columns(model.predict(ROWS)) for model in models))
    assert f"classification, n = {ROWS.height:,}" in outcome.summary and "a_above_threshold" in outcome.summary


def test_a_config_is_calibrated_and_charged():
    config = plb.RegressionConfig(formula="cost ~ age", columns={n: COLUMNS[n] for n in ("cost", "age")}, unit="id")
    mechanism = plb.calibrate(plb.from_yaml(plb.to_yaml(config)), epsilon=50, delta=1e-6)
    model = mechanism(ROWS)
    assert model.table["estimate"][1] == pytest.approx(2.25, abs=0.5)
    assert model.privacy.epsilon == 50


def test_a_config_of_rows_refuses_to_cover_a_group():
    config = plb.RegressionConfig(formula="cost ~ age", columns={n: COLUMNS[n] for n in ("cost", "age")}, unit="row")
    with pytest.raises(plb.InputError, match="cannot cover a person with several"):
        plb.calibrate(config, epsilon=1, group_size=2)


def test_configs_pool_their_gaussian_noise_and_sample_people():
    config = plb.RegressionConfig(formula="cost ~ age", columns={n: COLUMNS[n] for n in ("cost", "age")}, unit="id")
    whole = plb.calibrate(config, epsilon=1, delta=1e-6).cost.mu_squared
    pair = plb.calibrate(plb.compose([config, config]), epsilon=1, delta=1e-6)
    assert [float(part.cost.mu_squared) for part in pair.parts] == pytest.approx([float(whole) / 2] * 2, rel=1e-3)
    model = plb.calibrate(config, epsilon=50, delta=1e-6, poisson_sampling_prob=0.5)(ROWS)
    assert model.details["people"] == pytest.approx(ROWS["id"].n_unique() / 2, rel=0.3)
    assert model.table["estimate"][1] == pytest.approx(2.25, abs=1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.write_parquet("t.parquet")
    described = {"name": "t", "source": "t.parquet", "unit": "id", "columns": COLUMNS}
    (tmp_path / "t.yaml").write_text(json.dumps(described | {"budget": {"epsilon": 100, "delta": 0.001}}))
    return tmp_path


def write_job(folder, **settings):
    job = {"dataset": "t.yaml", "budget": {"epsilon": 20, "delta": 1e-6}}
    job["models"] = {"risk": {"formula": "ill ~ age + site", "family": "logistic", "weight": 2}}
    (folder / "job.yaml").write_text(json.dumps(job | settings))
    return folder / "job.yaml"


def test_the_command_rehearses_fits_and_refuses(folder, capsys):
    assert command_line("fit", "t.yaml", "cost ~ age", "--rehearse", "--rows", 500) == 0
    assert "made-up" in capsys.readouterr().out
    assert command_line("fit", "t.yaml", "cost ~ note", "--epsilon", 1) == 2
    files = "--out", "table.csv", "--model", "model.json"
    assert command_line("fit", "t.yaml", "cost ~ age", "--epsilon", 1, "--json", *files) == 0
    outcome = json.loads(capsys.readouterr().out)
    assert outcome["rows"] == pl.read_csv("table.csv").to_dicts() == plb.Model.load("model.json").table.to_dicts()
    assert outcome["budget"]["epsilon_remaining"] == 99


@pytest.mark.parametrize("shows_names", [False, True])
def test_a_job_charges_once_and_exports_terms_only_with_their_schema(folder, shows_names):
    policy = {
        "schema_version": "release-policy/v1",
        "id": "p",
        "enabled": True,
        "require_privacy_audit": False,
        "include_input_schema": shows_names,
    }
    job = plb.Job.from_yaml(write_job(folder, queries={"n": "SELECT COUNT(*) AS n FROM t"}, release=policy))
    assert "fit risk (logistic)" in repr(job.plan(rows=500))
    result = job.run()
    assert result.decision.is_allowed and job.run().release.is_repeat
    assert plb.Model.load("reports/risk.model.json").predict(ROWS).equals(result.results["risk"].predict(ROWS))
    exported = pl.read_csv("reports/risk.shareable.csv")
    assert exported[1, 0] == ("age" if shows_names else "term_2")
    texts = [path.read_text() for path in (folder / "reports").glob("*shareable*") if path.suffix != ".xlsx"]
    assert any("south" in text for text in texts) == shows_names
    assert "Coefficients" in (folder / "reports" / "job_report.html").read_text()
    data = plb.Dataset.from_yaml("t.yaml")
    (release,) = data.releases()
    data.export(release["id"], policy, "again")
    assert pl.read_csv("again/risk.shareable.csv").equals(exported)


def test_the_audit_moves_and_passes_every_step(folder):
    models = {"m": {"formula": "cost ~ age"}}
    report = plb.audit_job(write_job(folder, models=models), 1000)
    assert report.passed, repr(report)
    assert {"scaling", "fitting"} <= {check.step.split()[-1] for check in report.checks}


def test_memory_disk_and_a_cluster_give_the_same_model(folder):
    data = plb.Dataset.from_yaml("t.yaml")
    places = [{}, {"memory": "1MB"}, {"workers": 2}]
    here, *others = (data.fit("ill ~ age + site", 20, 1e-6, family="logistic", seed=1, **each).table for each in places)
    assert all(here.equals(other) for other in others)


def test_blas_has_one_thread_during_a_fit_and_its_own_after(monkeypatch):
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen, fit = [], part.fit
    monkeypatch.setattr(part, "fit", lambda *given: seen.append(threads()) or fit(*given))
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        dataset(panel(50)).fit("cost ~ age", 1)
        assert (seen, threads()) == ([{1}], before)
