import numpy as np
import polars as pl
import pytest
from scipy import stats

from evaluation.prediction_tables import TARGETS, as_json, evaluate, found, reference, table
from plb_engine.evaluation.loading import load_predictions
from plb_engine.evaluation.resampling import MANY_UNITS, Resampler, resampled_sums
from plb_engine.evaluation.table_settings import TableSettings


def close(metrics):
    return pytest.approx(as_json(metrics), abs=1e-9)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("digits", [12, 1, 0], ids=["distinct", "ties", "many ties"])
def test_metrics_equal_scikit_learn_overall_and_by_slice(tmp_path, task, digits):
    rows = table(task, seed=digits, digits=digits)
    rows = rows.with_columns(one_class=pl.col("target") == rows["target"].mode().min(), old=pl.col("age") >= 60)
    slices = {"slice_columns": ["site", "one_class"], "slices": {"old": "AGE >= 60"}}
    result = found(evaluate(tmp_path, rows, input=slices, evaluation={"metrics": list(reference(task, rows))}))
    assert result["task_type"] == task
    assert result["metrics"] == close(reference(task, rows))
    for column in ("site", "one_class", "old"):
        for (label,), part in rows.group_by(pl.col(column).cast(pl.String)):
            cell = result["slices"][column][label]
            assert cell["n"] == part.height
            if part.height > 1:
                assert cell["metrics"] == close(reference(task, part))
            else:
                assert cell["status"] == "skipped_min_slice_size"


@pytest.mark.parametrize("task", TARGETS)
def test_weights_count_as_repeated_rows(tmp_path, task):
    rows = table(task, 80, digits=1)
    rows.with_columns(row="sample_id").write_parquet(tmp_path / "rows.parquet")
    columns, labels = (("p0", "p1", "p2"), ("cat", "dog", "owl")) if task == "multiclass" else (("prediction",), ())
    settings = TableSettings("target", columns, labels=labels, slice_columns=("row",))
    loaded = load_predictions(str(tmp_path / "rows.parquet"), settings).predictions
    weights = loaded.resampler(np.random.default_rng(1))
    expected = reference(task, rows[np.repeat(loaded.slices["row"].cast(pl.String).cast(int).to_numpy(), weights)])
    assert loaded.scorer(list(expected))(weights) == pytest.approx(list(expected.values()), abs=1e-9)


def test_weights_are_multinomial_within_strata_across_blocks():
    weights = Resampler([150_000, 0, 70_000])(np.random.default_rng(0))
    assert (weights[:150_000].sum(), weights[150_000:].sum()) == (150_000, 70_000)
    expected = np.append(stats.poisson.pmf(range(6), 1), stats.poisson.sf(5, 1)) * len(weights)
    assert stats.chisquare(np.bincount(weights.clip(max=6)), expected).pvalue > 1e-6


def test_rotated_weights_give_uncorrelated_sums_with_the_bootstraps_variance():
    values = np.sort(np.random.default_rng(0).exponential(size=MANY_UNITS + 7))
    rows, totals = resampled_sums(np.array([np.ones(len(values)), values]), 2000, [0])
    errors = (totals / rows - values.mean()) / values.std() * len(values) ** 0.5
    assert stats.kstest(errors, "norm").pvalue > 1e-6
    assert abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 0.11


def interval(folder, rows, metric, **given):
    result = found(evaluate(folder, rows, uncertainty={"enabled": True}, input=given))["uncertainty"]
    return result["metrics"][metric]


@pytest.mark.parametrize("size", [2000, 140_000])
def test_the_interval_of_a_mean_has_its_textbook_width(tmp_path, size):
    rows = table("regression", size, digits=3)
    errors, mae = (rows["target"] - rows["prediction"]).abs(), interval(tmp_path, rows, "mae")
    radius = 1.96 * errors.std() / size**0.5
    assert (errors.mean() - mae["lower"], mae["upper"] - errors.mean()) == pytest.approx((radius, radius), rel=0.15)


def test_intervals_ignore_row_order_and_resample_whole_people(tmp_path):
    once = table("classification", 400)
    copies = pl.concat([once] * 9).with_columns(sample_id=pl.int_range(pl.len()))
    single, people = interval(tmp_path, once, "accuracy"), interval(tmp_path, copies, "accuracy", unit_column="person")
    assert single == interval(tmp_path, once.reverse(), "accuracy")
    assert people["upper"] - people["lower"] == pytest.approx(single["upper"] - single["lower"], rel=0.25)


def test_intervals_say_why_they_are_missing(tmp_path):
    rows = table("classification", 60)
    assert interval(tmp_path, rows.with_columns(target=1), "auroc")["status"] == "undefined_point_estimate"
    nearly_constant = rows.with_columns(target=(pl.col("sample_id") == 0) * 2.5)
    assert interval(tmp_path, nearly_constant, "r2")["status"] == "insufficient_valid_resamples"
    few = found(evaluate(tmp_path, rows.head(19), uncertainty={"enabled": True}))
    assert few["uncertainty"]["status"] == "skipped_min_samples"


def test_sites_weigh_by_size_and_must_meet_their_minimums(tmp_path):
    sites = [table("regression", size, seed=size) for size in (30, 90)]
    (tmp_path / "sites").mkdir()
    for position, site in enumerate(sites):
        site.write_csv(tmp_path / "sites" / f"lab{position}.csv")
    least = {"min_clients": 3, "min_total_samples": 120, "min_client_samples": 31}
    outcome = evaluate(
        tmp_path,
        None,
        task="multi-site",
        input={"path": None, "client_dir": "sites"},
        privacy={"aggregate_policy": least},
        uncertainty={"enabled": True, "resamples": 100},
    )
    rmse = np.average([reference("regression", site)["rmse"] for site in sites], weights=[30, 90])
    assert found(outcome)["metrics"]["rmse"] == pytest.approx(rmse, abs=1e-9)
    ends = found(outcome)["uncertainty"]["metrics"]["rmse"]
    assert ends["lower"] < rmse < ends["upper"]
    gate = outcome.receipt["local"]["release_evidence"]["gates"]["aggregate"]
    assert gate["violations"] == ["min_clients_not_met", "min_client_samples_not_met"]
