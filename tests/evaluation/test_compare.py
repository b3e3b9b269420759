import itertools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from evaluation.prediction_tables import CLASSES, POLICY, TARGETS, exported, private, reference, table
from plb_engine.errors import InputError
from plb_engine.evaluation.comparing import compare
from replay import command_line

SUMMED = ("mae", "rmse", "r2", "accuracy", "auroc", "log_loss", "brier", "macro_auroc_ovr")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compared(a, b, **options):
    a.write_csv("a.csv")
    b.reverse().write_csv("b.csv")
    return compare("a.csv", "b.csv", **options)


def worse(rows, deviation=3.0, seed=1):
    noise = np.random.default_rng(seed).normal(0, deviation, rows.height)
    return rows.with_columns((pl.col("prediction") + noise).clip(0, 1 if rows["target"].max() == 1 else 100))


def test_the_paired_interval_matches_scipy_and_decides():
    a = table("regression", 600)
    b = worse(a)
    result = compared(a, b, metric="mae", practical_threshold=5, slice_columns=["site"]).receipt["shareable"]
    gains = ((b["target"] - b["prediction"]).abs() - (a["target"] - a["prediction"]).abs()).to_numpy()
    low, high = stats.bootstrap((gains,), np.mean, method="percentile", rng=0).confidence_interval
    assert result["improvement_a_over_b"] == pytest.approx(gains.mean()) == -result["raw_delta_a_minus_b"]
    assert [result["paired_interval"][end] for end in ("lower", "upper")] == pytest.approx([low, high], abs=0.04)
    assert result["decision"]["point_estimate"] == "below_practical_threshold"
    assert result["decision"]["confidence_interval"] == "inconclusive"
    assert result["slices"]["site"]["a"]["improvement"] == pytest.approx(gains[a["site"] == "a"].mean())
    decision = compared(b, a, metric="mae", noninferiority_margin=2).receipt["shareable"]["decision"]
    assert (decision["confidence_interval"], decision["noninferiority"]["status"]) == (
        "b_exceeds_threshold",
        "a_noninferior",
    )


@pytest.mark.parametrize("unit", [None, "person"])
def test_the_randomisation_test_matches_every_swap_counted(unit):
    a = table("classification", 14 if unit else 7, seed=5, digits=1).with_columns(person=pl.col("sample_id") % 7)
    b = worse(a, 0.4)

    def gap(swaps):
        is_swapped = pl.Series(np.array(swaps)[a["person"]])
        first, second = (
            x.with_columns(y["prediction"].zip_with(is_swapped, x["prediction"])) for x, y in ((a, b), (b, a))
        )
        wins = [
            stats.mannwhitneyu(*(x.filter(target=t)["prediction"] for t in (1, 0)), method="asymptotic")
            for x in (first, second)
        ]
        return abs(wins[0].statistic - wins[1].statistic)

    gaps = np.array([gap(swaps) for swaps in itertools.product([False, True], repeat=7)])
    test = compared(a, b, unit=unit, min_samples=2, permutations=4000, resamples=100).receipt["shareable"]
    assert 0.02 < np.mean(gaps >= gaps[0]) < 0.98
    assert test["randomization_test"]["p_value"] == pytest.approx(np.mean(gaps >= gaps[0]), abs=0.03)


def test_equal_models_are_not_told_apart():
    result = compared(table("regression"), table("regression"), permutations=100).receipt["shareable"]
    assert (result["randomization_test"]["p_value"], result["decision"]["confidence_interval"]) == (1, "inconclusive")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b.head(50), "sample id that b.csv does not match"),
        (lambda b: pl.concat([b, b.head(1)]), "duplicate sample id"),
        (lambda b: b.with_columns(target=1 - pl.col("target")), "`target` has a value that does not match"),
        (lambda b: b.with_columns(site=pl.lit("z")), "`site` has a value that does not match"),
        (lambda b: b.with_columns(pl.col("prediction").shift()), "`prediction` has a missing value"),
    ],
)
def test_tables_must_match(change, message):
    with pytest.raises(InputError, match=message):
        compared(table("classification"), change(table("classification")), slice_columns=["site"])


def test_the_command_exports_without_names(tmp_path):
    table("multiclass").write_csv("SECRET-a.csv")
    table("multiclass").rename({"p0": "p1", "p1": "p0"}).write_csv("SECRET-b.csv")
    (tmp_path / "policy.yaml").write_text(json.dumps(POLICY | {"slices": {"old": ["true", "false"]}}))
    words = "compare SECRET-a.csv SECRET-b.csv --target target --prediction-columns p0,p1,p2 --class-labels cat,dog,owl"
    more = ["--slice", "old=age >= 60", "--resamples", 100, "--permutations", 0, "--release-policy", "policy.yaml"]
    assert command_line(*words.split(), *more) == 0
    text = (tmp_path / "reports/model_comparison.shareable.json").read_text()
    assert not any(word in text for word in ("SECRET", "owl", "age >=", '"target"'))
    assert json.loads(text)["shareable"]["slices"]["old"]["true"]["winner"] == "a"
    assert command_line(*words.split(), *more, "--metric", "accuracy") == 1
    assert command_line(*words.split(), "--json-report", "SECRET-a.csv") == 2


@pytest.mark.parametrize("unit", ["person", "row"])
def test_a_private_comparison_approaches_the_exact_one_and_repeats(tmp_path, unit):
    a = table("classification", 3000, people=1000)
    b = worse(a, 0.3)
    private(tmp_path, "classification", 1, unit=unit)
    (tmp_path / "policy.yaml").write_text(json.dumps(POLICY))
    options = {"dataset": "dataset.yaml", "epsilon": 1e6, "delta": 0, "release_policy": "policy.yaml"}
    first, again = (exported(compared(a, b, **options)) for _ in range(2))
    gain = reference("classification", a)["auroc"] - reference("classification", b)["auroc"]
    assert first == again
    assert first["improvement_a_over_b"] == pytest.approx(gain, abs=1e-3)
    assert (first["decision"]["confidence_interval"], first["privacy"]["mechanism"]["formal_dp"]) == (
        "a_exceeds_threshold",
        True,
    )
    by_luck = compared(worse(a, 0.3, seed=2), b, dataset="dataset.yaml", epsilon=1e6).receipt["shareable"]
    assert by_luck["decision"]["confidence_interval"] == "inconclusive"


def test_ids_stored_as_numbers_match_ids_stored_as_text(tmp_path):
    rows = pl.DataFrame({"sample_id": [0, -7, 2**63 - 1], "target": [1.5, 2, 3], "prediction": [1.0, 2, 4.5]})
    rows.write_parquet(tmp_path / "a.parquet")
    rows.reverse().write_csv(tmp_path / "b.csv")
    reports = {"report": tmp_path / "r.md", "json_report": tmp_path / "r.json"}
    found = compare(tmp_path / "a.parquet", tmp_path / "b.csv", **reports).receipt["shareable"]
    assert found["model_a"]["metrics"] == found["model_b"]["metrics"]


def stored_as(rows, name, form):
    if form == "unlike files":
        Path(name).mkdir(exist_ok=True)
        rows.head(100).write_parquet(f"{name}/1.parquet")
        rows.slice(100).cast(pl.String).write_parquet(f"{name}/2.parquet")
        return name
    rows = rows.reverse() if form == "reversed.parquet" else rows
    (rows.write_csv if form == "csv" else rows.write_parquet)(f"{name}.{form}")
    return f"{name}.{form}"


@pytest.mark.parametrize("form", ["parquet", "reversed.parquet", "csv", "unlike files"])
def test_private_pairs_leave_out_blank_and_repeated_ids_however_they_are_stored(tmp_path, form):
    a = table("regression", people=100)
    a = a.with_columns(
        pl.col("sample_id").replace({0: None, 1: 2}), person=pl.col("person").clip(0, pl.row_index() // 3)
    )
    b = worse(a)
    private(tmp_path, "regression", 1)
    paths = stored_as(a, "a", "parquet"), stored_as(b, "b", form)
    found = compare(*paths, dataset="dataset.yaml", epsilon=1e6, delta=0, metric="mae").receipt["shareable"]
    for model, rows in (("model_a", a), ("model_b", b)):
        assert found[model]["selected_metric"] == pytest.approx(reference("regression", rows[3:])["mae"], rel=1e-3)


@pytest.mark.parametrize("form", ["reversed.parquet", "csv", "unlike files"])
def test_people_are_resampled_alike_however_they_are_stored(form):
    a = table("classification", people=40, digits=1)
    first, other = (
        compare(stored_as(a, "a", each), stored_as(worse(a, 0.2), "b", "parquet"), unit="person", resamples=100)
        for each in ("parquet", form)
    )
    assert first.receipt["shareable"]["paired_interval"] == other.receipt["shareable"]["paired_interval"]


@pytest.mark.parametrize("digits", [1, 12])
@pytest.mark.parametrize("task", TARGETS)
def test_swaps_that_are_summed_count_as_those_scored_in_full(monkeypatch, task, digits):
    a = table(task, 200, people=60, digits=digits)
    scores = a.columns[a.columns.index("target") + 1 :]
    spoilt = (pl.when(pl.row_index() % 9 == k).then(pl.col(scores).reverse()).otherwise(pl.col(scores)) for k in (0, 4))
    a, b = [a.with_columns(each) for each in spoilt]
    options = {"prediction_columns": scores, "resamples": 100, "permutations": 200}
    options["class_labels"] = CLASSES if task == "multiclass" else ()

    def p_values():
        names = [name for name in reference(task, a) if name in SUMMED]
        asked = (compared(a, b, metric=name, unit="person", **options) for name in names)
        return [each.receipt["shareable"]["randomization_test"]["p_value"] for each in asked]

    summed = p_values()
    monkeypatch.setattr("plb_engine.evaluation.swaps._terms", lambda *_: None)
    assert summed == p_values() and len(set(summed)) > 1


@pytest.mark.parametrize("options", [{"resamples": 200}, {"dataset": "dataset.yaml", "epsilon": 1e3}], ids=str)
def test_a_slice_names_a_winner_only_when_its_interval_does(tmp_path, options):
    rows = table("regression", 1500)
    a, b = worse(rows, seed=1), worse(rows, seed=2)
    b = b.with_columns(prediction=pl.when(site="c").then(pl.col("prediction") + 9).otherwise("prediction"))
    private(tmp_path, "regression", 1)
    outcome = compared(a, b, metric="mae", slice_columns=["site"], permutations=0, **options)
    cells = outcome.receipt["shareable"]["slices"]["site"]
    assert [cell["winner"] for cell in cells.values()] == ["inconclusive", "inconclusive", "a"]
    assert all(cell["improvement"] for cell in cells.values())
    assert "A is better in c." in Path("reports/model_comparison_report.html").read_text()


def test_a_slice_with_no_interval_or_with_few_of_a_class_has_no_winner():
    a = table("classification", 62).with_columns(target=(pl.row_index() < 4).cast(int), pair=pl.row_index() % 31)
    a = a.with_columns(prediction=0.1 + 0.8 * pl.col("target"), half=pl.row_index() % 2)
    b = a.with_columns(prediction=1 - pl.col("prediction"))
    slices = compared(a, b, slice_columns=["half", "pair"], min_slice_size=2, resamples=100).receipt["shareable"][
        "slices"
    ]
    assert (slices["half"]["0"]["improvement"], slices["half"]["0"]["winner"]) == (1, "inconclusive")
    assert (slices["pair"]["0"]["winner"], "paired_interval" in slices["pair"]["0"]) == ("inconclusive", False)


def test_a_lower_false_positive_rate_is_better_and_some_metrics_rank_no_models():
    a = table("classification")
    b = a.with_columns(pl.col("prediction").sqrt())
    result = compared(a, b, metric="false_positive_rate", resamples=100, permutations=100).receipt["shareable"]
    rates = [reference("classification", rows)["false_positive_rate"] for rows in (a, b)]
    assert result["improvement_a_over_b"] == pytest.approx(rates[1] - rates[0])
    assert result["decision"]["confidence_interval"] == "a_exceeds_threshold"
    with pytest.raises(InputError, match="not compared by"):
        compared(a, b, metric="selection_rate")
