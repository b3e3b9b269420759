import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve

from evaluation.prediction_tables import POLICY, evaluate, exported, found, private, reference, table
from plb_engine.accounting.spend import Family
from plb_engine.errors import InputError
from plb_engine.evaluation.private.histogram_metrics import histogram_metric
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.release.slice_gaps import slice_gaps
from plb_engine.tuning.bound_choice import Loss

QUICK = {"resamples": 200}
TWO_SLICES = {"slice_columns": ["site"], "slices": {"old": "age >= 60"}}
BOTH = POLICY | {"slices": {"site": ["a", "b", "c"], "old": ["true", "false"]}}


def unfair(rows=3000):
    """Site c gets lower scores."""
    scaled = pl.col("prediction") * pl.when(site="c").then(0.7).otherwise(1)
    return table("classification", rows).with_columns(scaled)


def page(outcome, end):
    return next(file for file in outcome.files if file.name.endswith(end)).read_text()


@pytest.mark.parametrize("is_private", [False, True])
def test_gaps_are_those_of_scikit_learn_s_metrics_and_only_a_real_one_stands_out(tmp_path, is_private):
    rows, privacy = unfair(), private(tmp_path, "classification", 1e6) if is_private else {}
    outcome = evaluate(tmp_path, rows, input=TWO_SLICES, evaluation={"gaps": True}, uncertainty=QUICK, privacy=privacy)
    gaps, sites = found(outcome)["gaps"], [reference("classification", rows.filter(site=site)) for site in "abc"]
    spread = {name: np.ptp([each[name] for each in sites]) for name in found(outcome)["metrics"]}
    spread["equalized_odds"] = max(spread["recall"], spread["false_positive_rate"])
    spread["selection_ratio"] = sites[2]["selection_rate"] / max(each["selection_rate"] for each in sites)
    assert {name: gap["estimate"] for name, gap in gaps["site"].items()} == pytest.approx(spread, abs=2e-3)
    assert gaps["site"]["recall"]["lowest"] == "c"
    assert gaps["site"]["equalized_odds"]["lower"] > 0.2 and gaps["site"]["selection_ratio"]["upper"] < 0.8
    assert (gaps["old"]["equalized_odds"]["lower"], gaps["old"]["selection_ratio"]["upper"]) == (0, 1)
    assert "Gaps by site" in outcome.summary and "Recall (equal opportunity)" in page(outcome, "_report.html")


@pytest.mark.parametrize("rates", [[0.3] * 2, [0.3] * 12, [0.2, 0.3, 0.3, 0.4], [0.02, 0.3]], ids=str)
def test_a_gap_s_interval_holds_however_many_labels_chance_can_choose_from(rates):
    random, rows, held = np.random.default_rng(0), 400, []
    for hits in random.binomial(rows, rates, (300, len(rates))):
        ends = stats.beta.ppf([[0.025], [0.975]], hits + 0.5, rows - hits + 0.5)
        figures = [
            {"estimate": own / rows, "lower": low, "upper": high} for own, low, high in zip(hits, *ends, strict=True)
        ]
        stated = ({"confidence_level": 0.95, "metrics": {"selection_rate": each}} for each in figures)
        gaps = slice_gaps({str(at): {"uncertainty": each} for at, each in enumerate(stated)}, None)
        truths = {"selection_rate": np.ptp(rates), "selection_ratio": min(rates) / max(rates)}
        held.append([gaps[name]["lower"] <= truth <= gaps[name]["upper"] for name, truth in truths.items()])
    assert np.mean(held, axis=0).min() > 0.92


def test_a_few_lucky_rows_make_no_sure_gap(tmp_path):
    rows = table("classification", 1000)
    lucky = rows.head(40).with_columns(
        site=pl.lit("d"), target=(pl.row_index() < 3).cast(int), sample_id=-1 - pl.row_index()
    )
    lucky = lucky.with_columns(prediction=0.05 + 0.9 * pl.col("target"))
    rows = pl.concat([rows.with_columns(site=pl.lit("a")), lucky], how="vertical_relaxed")
    given, asked = {"slice_columns": ["site"]}, {"gaps": True, "metrics": ["recall", "auroc"]}
    result = found(evaluate(tmp_path, rows, input=given, evaluation=asked, uncertainty=QUICK))
    recall = result["slices"]["site"]["d"]["uncertainty"]["metrics"]["recall"]
    assert (recall["lower"], recall["upper"]) == pytest.approx(stats.binomtest(3, 3).proportion_ci(method="wilson"))
    assert {name: gap["lower"] for name, gap in result["gaps"]["site"].items()} == {"recall": 0}


def test_a_score_that_no_resample_moves_is_not_taken_for_certain(tmp_path):
    rows = table("classification", 200).with_columns(target=(pl.row_index() < 12).cast(int))
    rows = rows.with_columns(prediction=0.1 + 0.3 * pl.col("target"))
    asked = {"metrics": ["f1", "auroc", "recall"]}
    result = found(evaluate(tmp_path, rows, evaluation=asked, uncertainty=QUICK | {"enabled": True}))
    f1, auroc, recall = map(result["uncertainty"]["metrics"].get, asked["metrics"])
    assert f1["estimate"] == 0 and f1["upper"] == pytest.approx(2 / (1 + 1 / recall["upper"]))
    assert auroc["estimate"] == 1 and auroc["lower"] < 0.9


def test_a_perfect_score_on_few_rows_is_not_taken_for_certain_within_strata_either(tmp_path):
    rows = table("classification", 40).with_columns(target=(pl.row_index() < 6).cast(int))
    result = found(evaluate(tmp_path, rows.with_columns(prediction="target"), uncertainty=QUICK | {"enabled": True}))
    accuracy, f1, auroc = map(result["uncertainty"]["metrics"].get, ("accuracy", "f1", "auroc"))
    assert result["uncertainty"]["sampling"] == "stratified_by_target"
    assert accuracy["lower"] == pytest.approx(40 / (40 + 1.96**2), abs=1e-4)
    assert max(f1["lower"], auroc["lower"]) < 0.025 ** (1 / 6) and auroc["upper"] == pytest.approx(1)


def test_a_perfect_model_s_selection_rate_still_has_sampling_error(tmp_path):
    rows = table("classification", 2000).with_columns(prediction="target", person=pl.row_index())
    asked, uncertainty = {"metrics": ["selection_rate"]}, {"enabled": True}
    stated = found(evaluate(tmp_path, rows, evaluation=asked, uncertainty=uncertainty))["uncertainty"]
    assert stated["sampling"] == "iid_rows"
    assert stated["metrics"]["selection_rate"]["upper"] == pytest.approx(rows["target"].mean() + 0.02, abs=0.003)


@pytest.mark.parametrize("is_private", [False, True])
def test_calibration_has_scikit_learn_s_curve_and_only_a_private_one_leaves(tmp_path, is_private):
    rows = table("classification", 2000, digits=2)
    privacy = private(tmp_path, "classification", 1e6) | {"delta": 0} if is_private else {}
    outcome = evaluate(tmp_path, rows, evaluation={"metrics": ["calibration_error"]}, privacy=privacy, release=POLICY)
    curve, expected = found(outcome)["calibration"], calibration_curve(rows["target"], rows["prediction"], n_bins=10)
    for name, values in zip(("observed", "mean_score"), expected, strict=True):
        assert [each[name] for each in curve] == pytest.approx(values, abs=1e-3)
    assert exported(outcome)["evaluation"].get("calibration") == (curve if is_private else None)
    assert ("mean forecast" in page(outcome, ".shareable.html")) == is_private


@pytest.mark.parametrize(("skew", "error"), [(1, 0), (2, 1 / 6)])
def test_the_calibration_error_s_interval_holds_the_population_s(tmp_path, skew, error):
    random = np.random.default_rng(0)
    score = random.random(1500)
    rows = pl.DataFrame({"prediction": score, "target": random.random(1500) < score**skew})
    result = found(
        evaluate(tmp_path, rows, evaluation={"metrics": ["calibration_error"]}, uncertainty={"enabled": True})
    )
    interval = result["uncertainty"]["metrics"]["calibration_error"]
    assert error - 0.07 < interval["lower"] <= error < interval["upper"] < error + 0.07


@pytest.mark.parametrize("family", Family)
@pytest.mark.parametrize("size", [1, 30])
def test_private_intervals_hold_the_table_s_values(family, size):
    """Each of many labels has the same counts, and noise of its own."""
    random, labels, deviation = np.random.default_rng(0), 2000, 10

    def held(metric, totals, truth):
        shape = (len(totals), labels, totals[0].size)
        noise = random.normal(size=shape) if family is Family.GAUSSIAN else random.laplace(0, 0.5**0.5, shape)
        noisy = NoisyGroup(
            (size * totals.reshape(len(totals), 1, -1) + deviation * noise).reshape(len(totals), -1), deviation, 1
        )
        estimate = histogram_metric(metric, [noisy], labels, family).estimate
        assert np.isfinite(estimate.value).mean() > 0.5
        return 1 - np.mean(np.isfinite(estimate.value) & ((truth < estimate.low) | (estimate.high < truth)))

    confusion = np.array([[[700.0, 7], [60, 90]]])
    rates = {"accuracy": 790 / 857, "precision": 90 / 97, "recall": 0.6, "false_positive_rate": 7 / 707}
    rates |= {"selection_rate": 97 / 857, "macro_recall": (700 / 707 + 0.6) / 2}
    shares = [held(metric, confusion, truth) for metric, truth in rates.items()]
    score = np.arange(0.05, 1, 0.1)
    for chance in (score, score**2):
        forecasts = 200 * np.array([1 - score, score])[:, None] * np.array([1 - chance, chance])
        shares.append(held("calibration_error", forecasts, np.abs(chance - score).mean()))
    assert min(*shares, held("brier", np.array([[900.0], [100]]), 0.1)) > 0.93


def test_rows_that_bounding_took_may_have_been_all_wrong():
    kept = NoisyGroup(np.array([[7000.0, 0, 0, 1000]]), 1e-6, 1, Loss(0.25, 0.25))
    assert histogram_metric("accuracy", [kept], 1, Family.GAUSSIAN).estimate.low == pytest.approx(0.8)


def test_private_results_leave_for_several_slices_with_gaps_among_the_labels_shown(tmp_path):
    rows = unfair().filter((pl.col("site") != "c") | (pl.col("sample_id") < 600))
    sections = {"input": TWO_SLICES, "evaluation": {"gaps": True}, "release": BOTH | {"min_cell_size": 500}}
    outcome = evaluate(tmp_path, rows, privacy=private(tmp_path, "classification", 1e3), **sections)
    local, shared = found(outcome), exported(outcome)["evaluation"]
    assert list(shared["slices"]) == ["site", "old"] and shared["slices"]["site"]["c"] == {"status": "suppressed"}
    assert shared["gaps"]["old"] == local["gaps"]["old"]
    recall, shown = shared["gaps"]["site"]["recall"], [local["slices"]["site"][site]["metrics"] for site in "ab"]
    assert (recall["estimate"], recall["left_out"]) == (abs(shown[0]["recall"] - shown[1]["recall"]), 1)
    assert local["gaps"]["site"]["recall"]["lowest"] == "c" and "Gaps by old" in page(outcome, ".shareable.html")


def test_exact_results_leave_for_one_slice_only(tmp_path):
    sections = {"input": TWO_SLICES, "evaluation": {"gaps": True, "metrics": ["mae"]}, "uncertainty": QUICK}
    refused = evaluate(tmp_path, table("regression"), release=BOTH, **sections).decision
    assert (refused.reason, refused.exit_code) == ("invalid_policy", 1) and "overlapping" in refused.detail
    outcome = evaluate(tmp_path, table("regression"), release=POLICY | {"slices": {"site": list("abc")}}, **sections)
    assert exported(outcome)["evaluation"]["gaps"] == {"site": found(outcome)["gaps"]["site"]}


@pytest.mark.parametrize(
    ("given", "message"), [({}, "there is no slice"), ({"slice_columns": ["person"]}, "500 labels")]
)
def test_gaps_need_a_slice_of_few_labels(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path, table("regression", 501), input=given, evaluation={"gaps": True})
