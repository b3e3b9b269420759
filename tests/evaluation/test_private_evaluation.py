import polars as pl
import pytest

from evaluation.prediction_tables import POLICY, TARGETS, attack, evaluate, exported, found, private, reference, table
from plb_engine.api import Dataset
from plb_engine.errors import InputError
from plb_engine.evaluation.comparing import compare
from plb_engine.release.decision import ExportBlocked
from replay import check_neighbours

BY_SITE = {"slice_columns": ["site"]}
ROW_UNITS, LIMITED, UNLIMITED = {"unit": "row"}, {"contribution": {"max_rows": 12}}, {}


def spent(folder):
    return Dataset.from_yaml(folder / "dataset.yaml").balance().epsilon_spent


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("unit", [ROW_UNITS, UNLIMITED], ids=["rows", "people"])
def test_with_little_noise_the_metrics_are_the_exact_ones(tmp_path, task, unit):
    rows = table(task, 3000, people=1000)
    names = [name for name in reference(task, rows) if name != "spearman"]
    privacy = private(tmp_path, task, 1e6, **unit) | {"delta": 0}
    given = BY_SITE | {"slices": {"old": "age >= 60"}}
    result = found(evaluate(tmp_path, rows, privacy=privacy, input=given, evaluation={"metrics": names}))
    parts = [(result, rows), (result["slices"]["site"]["b"], rows.filter(site="b"))]
    for cell, part in [*parts, (result["slices"]["old"]["true"], rows.filter(pl.col("age") >= 60))]:
        assert cell["metrics"] == pytest.approx({name: reference(task, part)[name] for name in names}, rel=3e-3)
    assert result["sample_counts"]["n_units"] == (3000 if unit else rows["person"].n_unique())
    assert list(result["slices"]["site"]) == ["a", "b", "c"]


@pytest.mark.parametrize("squeeze", [1, 0.002], ids=["spread scores", "bunched scores"])
def test_auroc_on_50000_people_is_close_and_inside_its_interval(tmp_path, squeeze):
    rows = table("classification", 50_000).with_columns(0.3 + (pl.col("prediction") - 0.3) * squeeze)
    exact, privacy = reference("classification", rows)["auroc"], private(tmp_path, "classification", 1)
    rows.write_parquet(tmp_path / "rows.parquet")
    runs = [
        evaluate(tmp_path, None, {"seed": seed}, privacy=privacy, input={"path": "rows.parquet"}) for seed in range(5)
    ]
    intervals = [found(run)["uncertainty"]["metrics"]["auroc"] for run in runs]
    assert max(abs(each["estimate"] - exact) for each in intervals) < 0.005
    assert sum(each["lower"] <= exact <= each["upper"] < each["lower"] + 0.02 for each in intervals) >= 3


def test_the_attack_from_histograms_follows_the_exact_one(tmp_path):
    rows = table("classification", 6000)
    closer = (pl.col("prediction") + 2 * pl.col("target")) / 3
    leaky = rows.with_columns(prediction=pl.when(split="train").then(closer).otherwise("prediction"))
    given = {"split_column": "split"}
    for each, level in ((rows, "low"), (leaky, "high")):
        exact = attack(evaluate(tmp_path, each, input=given))
        noisy = attack(
            evaluate(tmp_path, each, {"seed": 0}, input=given, privacy=private(tmp_path, "classification", 3))
        )
        assert noisy["risk_level"] == exact["risk_level"] == level
        for name in ("attack_auc", "member_advantage", "held_out_accuracy"):
            assert noisy[name] == pytest.approx(exact[name], abs=0.03)
    drowned = evaluate(tmp_path, leaky, {"seed": 0}, input=given, privacy=private(tmp_path, "classification", 0.01))
    assert attack(drowned)["risk_level"] == "unknown"


@pytest.mark.parametrize("target", [TARGETS["regression"], {"type": "float"}], ids=["bounds", "no bounds"])
def test_a_table_too_small_for_its_noise_gives_no_false_precision(tmp_path, target):
    rows, privacy = table("regression", 30), private(tmp_path, "regression", 1, columns={"target": target})
    intervals = found(evaluate(tmp_path, rows, {"seed": 0}, privacy=privacy))["uncertainty"]["metrics"]
    for name, each in intervals.items():
        assert each["estimate"] is None or each["lower"] <= reference("regression", rows)[name] <= each["upper"]


def hostile_person(rows):
    """Many rows, repeated ids, and cells that the exact modes refuse."""
    odd = rows.head(120).cast(pl.String).with_columns(person=pl.lit("-1"), site=pl.lit("a rare key of one person"))
    scores = [name for name in rows.columns if name in ("prediction", "p0")]
    cycle = pl.Series(["7", "-inf", "oops", "1e300", "0.5", None] * 20)
    odd = odd.with_columns(*(cycle.alias(name) for name in scores), split=pl.Series(["train", "?", "test"] * 40))
    return pl.concat([odd, odd.with_columns(target=pl.lit("2"), site=pl.lit("a")).head(30)])


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize(("unit", "delta"), [(UNLIMITED, 1e-6), (LIMITED, 0), (ROW_UNITS, 1e-6)], ids=str)
def test_one_unit_changes_nothing_but_the_noisy_totals(tmp_path, task, unit, delta):
    rows = table(task, 600, people=200)
    privacy = private(tmp_path, task, 1, **unit) | {"delta": delta}
    given = BY_SITE | ({} if task == "multiclass" else {"split_column": "split"})

    asked = {"metrics": [name for name in reference(task, rows) if name != "spearman"], "gaps": True}

    def run(frame):
        outcome = evaluate(tmp_path, frame, privacy=privacy, input=given, evaluation=asked, release=POLICY)
        shown = outcome.receipt["shareable"]
        return outcome.summary, outcome.warnings, str(outcome.decision), shown["evaluation"], shown["privacy"]

    added = hostile_person(rows).head(1 if unit is ROW_UNITS else 150)
    check_neighbours(run, rows.cast(pl.String), pl.concat([rows.cast(pl.String), added]))


@pytest.mark.parametrize("is_aligned", [False, True])
@pytest.mark.parametrize("unit", [UNLIMITED, ROW_UNITS], ids=str)
def test_a_unit_that_repeats_ids_changes_only_its_own_pairs(tmp_path, unit, is_aligned):
    rows = table("classification", 600, people=200)
    private(tmp_path, "classification", 1, **unit)
    paths = {name: tmp_path / name for name in ("a.csv", "b.csv", "report", "json_report")}

    def run(frame):
        frame.write_csv(paths["a.csv"])
        (frame if is_aligned else frame.reverse()).write_csv(paths["b.csv"])
        files = {"report": paths["report"], "json_report": paths["json_report"], "dataset": tmp_path / "dataset.yaml"}
        return compare(paths["a.csv"], paths["b.csv"], epsilon=1, slice_columns=["site"], **files).summary

    added = hostile_person(rows).head(1 if unit else 150)
    check_neighbours(run, rows.cast(pl.String), pl.concat([rows.cast(pl.String), added]))
    assert "leave out sampling error" not in paths["report"].read_text()


@pytest.mark.parametrize("task", TARGETS)
def test_an_empty_table_runs_as_any_other(tmp_path, task):
    outcome = evaluate(
        tmp_path, table(task).clear(), privacy=private(tmp_path, task, 1e6), input=BY_SITE, release=POLICY
    )
    assert outcome.decision.reason == "insufficient_counts"


def test_an_export_has_the_guarantee_suppresses_small_cells_and_repeats_free(tmp_path):
    rows = table("classification", 900).filter((pl.col("site") != "c") | (pl.col("sample_id") < 6))
    policy = POLICY | {"slices": {"site": ["a", "c"]}, "min_cell_size": 50}
    sections = {"privacy": private(tmp_path, "classification", 200), "input": BY_SITE, "release": policy}
    first, again = (exported(evaluate(tmp_path, rows, **sections)) for _ in range(2))
    assert (first, spent(tmp_path)) == (again, 200)
    assert (first["privacy"]["mechanism"]["formal_dp"], first["privacy"]["report"]["epsilon"]) == (True, 200)
    cells = first["evaluation"]["slices"]["site"]
    assert (list(cells), cells["a"]["status"], cells["c"]) == (["a", "c"], "evaluated", {"status": "suppressed"})
    with pytest.raises(ExportBlocked, match="requires_review"):
        evaluate(tmp_path, rows.head(500), **sections)
    assert spent(tmp_path) == 200
    assert not list(tmp_path.glob("reports/*.shareable.json"))


@pytest.mark.parametrize(
    ("privacy", "policy", "reason"),
    [
        ({}, {"require_privacy_audit": True}, "required_privacy_evidence_missing"),
        ({"risk_policy": {"max_attack_auc": 0.6}}, {}, "upstream_release_gate_not_passed"),
        ({}, {"enabeld": True}, "invalid_policy"),
    ],
)
def test_a_block_that_public_facts_decide_spends_nothing(tmp_path, privacy, policy, reason):
    with pytest.raises(ExportBlocked, match=reason):
        evaluate(
            tmp_path, table("regression"), privacy=private(tmp_path, "regression", 1) | privacy, release=POLICY | policy
        )
    assert spent(tmp_path) == 0
    assert reason in next(tmp_path.glob("reports/*release-audit.json")).read_text()


@pytest.mark.parametrize(
    ("columns", "given", "message"),
    [
        ({"site": {"type": "text"}}, {}, "does not declare `target`"),
        ({"target": {"type": "text"}}, {}, "needs 2 public labels"),
        ({"target": {"type": "bool"}, "site": {"type": "text"}}, BY_SITE, "`site` needs public labels"),
    ],
)
def test_labels_must_be_public(tmp_path, columns, given, message):
    privacy = private(tmp_path, "classification", 1, columns=columns)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path, table("classification"), privacy=privacy, input=given)


@pytest.mark.parametrize("is_private", [False, True])
def test_a_constant_slice_is_refused(tmp_path, is_private):
    privacy = private(tmp_path, "classification", 1) if is_private else {"mode": "none"}
    with pytest.raises(InputError, match="same for every row"):
        evaluate(tmp_path, table("classification"), privacy=privacy, input={"slices": {"all": "1 + 1"}})


@pytest.mark.parametrize("seed", range(4))
def test_a_metric_whose_interval_rules_nothing_out_is_withheld(tmp_path, seed):
    rows = table("classification", 3000).with_columns(target=0, prediction=0.1)
    privacy, wanted = private(tmp_path, "classification", 1), {"metrics": ["f1", "accuracy"]}
    result = found(evaluate(tmp_path, rows, {"seed": seed}, privacy=privacy, evaluation=wanted))
    f1 = result["uncertainty"]["metrics"]["f1"]
    assert (f1["estimate"] is None) == (f1["upper"] - f1["lower"] == 1)
    assert result["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize("given", [{"slice_columns": ["units"]}, {"slices": {"units": "site"}}, {}], ids=str)
def test_a_column_may_share_a_name_with_the_count_of_units(tmp_path, given):
    rows = table("regression").with_columns(units="site" if "slice_columns" in given else "target")
    name = "target" if given else "units"
    columns = {each: {"values": ["a", "b", "c"]} for each in ["site", *given.get("slice_columns", ())]}
    privacy = private(tmp_path, "regression", 1e6, unit="row", columns=columns | {name: TARGETS["regression"]})
    result = found(evaluate(tmp_path, rows, privacy=privacy | {"delta": 0}, input=given | {"target_column": name}))
    cell, part = (result["slices"]["units"]["b"], rows.filter(site="b")) if given else (result, rows)
    assert cell["metrics"]["mae"] == pytest.approx(reference("regression", part)["mae"], rel=3e-3)
    assert result["sample_counts"]["n_units"] == rows.height


@pytest.mark.parametrize(("member", "other"), [(" TRAIN", "Holdout"), (1, 0), (1.0, 0.0), (True, False)])
def test_an_undeclared_split_is_read_however_it_is_spelt(tmp_path, member, other):
    rows = table("classification").with_columns(pl.col("split").replace_strict({"train": member, "test": other}))
    rows.write_parquet(tmp_path / "rows.parquet")
    given, privacy = {"path": "rows.parquet", "split_column": "split"}, private(tmp_path, "classification", 1e6)
    noisy = attack(evaluate(tmp_path, None, input=given, privacy=privacy | {"delta": 0}))
    assert (noisy["n_member"], noisy["n_nonmember"]) == tuple((rows["split"] == each).sum() for each in (member, other))


def test_a_false_max_rows_is_told_in_the_outcome_and_its_export(tmp_path):
    privacy = private(tmp_path, "classification", 5, contribution={"max_rows": 2})
    outcome = evaluate(tmp_path, table("classification", 6000, people=1000), privacy=privacy, release=POLICY)
    assert "max_rows" in outcome.warnings[0]
    assert "of the units of an input table" in exported(outcome)["warnings"][0]
