import json

import duckdb
import polars as pl
import pytest

from jobs.project import BY_SITE, MONTHLY, POLICY, purchases, read
from plb_engine.jobs.job import Job
from plb_engine.release.decision import ExportBlocked, Reason

MEAN = "SELECT AVG(amount) AS mean FROM shop WHERE site = 'north'"


def test_a_job_answers_as_duckdb_does_for_one_charge(shop, plb):
    (shop.folder / "mean.sql").write_text(MEAN)
    shop.write_job(
        queries={"spend": BY_SITE, "typical": {"file": "mean.sql", "weight": 2}}, release=POLICY | {"min_cell_size": 2}
    )
    ran = plb("run", shop.job)
    assert (ran.code, shop.charges()) == (0, 1)
    gated = shop.receipt, shop.audit, shop.report, shop.page, shop.export, *shop.shareable("spend", "typical")
    assert shop.outputs() == sorted(["spend.csv", "typical.csv", *(path.name for path in gated)])
    exact = duckdb.connect()
    exact.read_parquet(str(shop.folder / "shop.parquet")).create_view("shop")
    assert pl.read_csv(shop.out / "spend.csv")["site", "n"].rows() == sorted(exact.sql(BY_SITE).fetchall())
    assert pl.read_csv(shop.out / "typical.csv")["mean"][0] == pytest.approx(exact.sql(MEAN).fetchall()[0][0], abs=0.05)
    assert "north" in ran.out
    assert all(text in ran.err for text in ("protects people little", "are left", "Release gate: allow"))


def test_a_repeat_is_free_and_passes_the_gate_again(shop):
    shop.write_job(budget={"epsilon": 5})
    first = shop.run()
    exported, table = read(shop.export), first.results["spend"].table
    assert shop.run().release.is_repeat
    assert read(shop.export)["shareable"] == exported["shareable"]
    assert read(shop.audit)["approval"] == "reproduced"
    for policy, reason in [
        ({**POLICY, "min_samples": 10**5}, Reason.INSUFFICIENT_COUNTS),
        ({**POLICY, "min_cell_size": 7}, Reason.NEEDS_REVIEW),
        ({**POLICY, "require_privacy_audit": True}, Reason.AUDIT_MISSING),
        ({**POLICY, "enabled": "yes"}, Reason.INVALID_POLICY),
        ({**POLICY, "enabled": False}, Reason.DISABLED),
        (None, Reason.MISSING_POLICY),
    ]:
        shop.export.write_text("stale")
        shop.write_job(budget={"epsilon": 5}, release=policy)
        again = shop.run()
        assert again.decision.reason is reason
        assert (shop.export.exists(), shop.page.exists()) == (False, False)
        assert again.results["spend"].table.equals(table)
    assert first.decision.is_allowed
    assert shop.charges() == 1


@pytest.mark.parametrize("policy", [None, {**POLICY, "enabled": False}])
def test_a_job_that_asks_for_no_export_is_done(shop, plb, policy):
    shop.write_job(release=policy)
    assert plb("run", shop.job).code == 0
    assert shop.outputs() == sorted(["spend.csv", shop.receipt.name, shop.audit.name, shop.report.name])


@pytest.mark.parametrize(
    ("change", "code"),
    [({"require_privacy_audit": True}, "required_privacy_evidence_missing"), ({"min_samples": 1}, "invalid_policy")],
)
def test_a_block_that_public_facts_decide_spends_nothing(shop, plb, change, code):
    shop.write_job(release=POLICY | change)
    ran = plb("run", shop.job)
    assert (ran.code, shop.charges(), shop.outputs()) == (1, 0, [shop.audit.name])
    assert read(shop.audit)["reason_codes"] == [code]
    assert "Nothing was spent" in ran.err


def test_a_new_draw_needs_an_unused_review_before_its_charge(shop):
    shop.run()
    with pytest.raises(ExportBlocked):
        shop.run(fresh=True)
    shop.write_rows(purchases(400))
    with pytest.raises(ExportBlocked, match="reviewed_repeat"):
        shop.run()
    assert (shop.charges(), shop.export.exists()) == (1, False)

    shop.write_job(release={**POLICY, "reviewed_repeat": True, "review_reference": "BOARD-7"})
    assert shop.run().decision.is_allowed
    assert read(shop.audit)["review_reference"] == "BOARD-7"
    assert "BOARD-7" not in shop.export.read_text()
    assert shop.run().decision.is_allowed

    shop.write_rows(purchases(500))
    with pytest.raises(ExportBlocked):
        shop.run()
    assert shop.charges() == 2


def test_too_few_people_give_local_results_and_exit_1(shop, plb):
    shop.write_rows(purchases(15))
    assert plb("run", shop.job).code == 1
    assert "insufficient_counts" in read(shop.audit)["reason_codes"]
    assert shop.outputs() == sorted(["spend.csv", shop.receipt.name, shop.audit.name, shop.report.name])


def test_the_gate_counts_units_closely_enough_for_a_few_hundred_people(shop):
    shop.write_job(budget={"epsilon": 1, "delta": 1e-6})
    [step] = [step for step in Job.from_yaml(shop.job).plan().steps if "release gate" in step["step"]]
    assert step["noise_multiplier"] < 31


def test_a_seeded_job_writes_only_files_that_say_so(shop):
    shop.write_job(synth={"mechanism": "independent"}, budget={"epsilon": 1, "delta": 1e-6})
    done = shop.run(seed=1)
    assert done.decision.reason is Reason.SEEDED
    assert done.files == [shop.receipt, shop.audit, shop.report]
    assert shop.outputs() == sorted(path.name for path in done.files)
    assert all("seed" in path.read_text() and "formal_dp" not in path.read_text() for path in done.files)


def test_an_exhausted_budget_exits_3_and_writes_nothing(shop, plb):
    shop.write_job(budget={"epsilon": 1e8})
    assert (plb("run", shop.job).code, shop.charges(), shop.outputs()) == (3, 0, [])


def test_each_period_has_its_own_rows_budget_and_approvals(shop):
    shop.write_dataset(unit=MONTHLY)
    for period in ("2026-03-01", "2026-04-01"):
        shop.write_job(period=period)
        result = shop.run()
        assert result.results["spend"].table["n"].sum() == 300
        privacy = read(shop.export)["shareable"]["privacy"]
        assert privacy["period"] == period
        assert "per period" in privacy["report"]["unit"]
        assert "month" in str(result.release.privacy)
    shop.write_job()
    assert shop.run().results["spend"].table["n"].sum() == 600
    assert [shop.charges(period) for period in ("2026-03-01", "2026-04-01", "2026-05-01")] == [2, 2, 1]


def test_plan_reads_no_row_and_counts_the_runs_that_fit(shop, plb, private_home):
    shop.write_dataset(budget={"epsilon": 10, "delta": 1e-5})
    shop.write_job(budget={"epsilon": 3}, queries={"a": BY_SITE, "b": {"sql": MEAN, "weight": 3}})
    (shop.folder / "shop.parquet").write_text("not a table")
    plan = json.loads(plb("plan", shop.job, "--json", "--rows", 10).out)
    shares = {name: sum(s["share"] for s in plan["steps"] if s["step"].startswith(f"{name}:")) for name in "ab"}
    assert shares["b"] == pytest.approx(3 * shares["a"])
    assert sum(step["share"] for step in plan["steps"]) == pytest.approx(1)
    assert "probably be blocked" in plan["gate"]["needs"][-1]
    assert (plan["runs_that_fit"], list(private_home.iterdir()), shop.outputs()) == (3, [], [])

    shop.write_rows(purchases(2000))
    shop.run()
    shown = plb("plan", shop.job).out
    assert "still fit: 2" in shown
    assert "reviewed_repeat" in shown


@pytest.mark.parametrize("queries", [None, {"spend": BY_SITE}])
def test_synthetic_rows_share_the_charge_receipt_and_gate(shop, plb, queries):
    shop.write_dataset(columns={"site": {"values": ["north", "south", "west"]}})
    shop.write_job(queries=queries, synth={"mechanism": "independent", "weight": 3})
    assert (plb("run", shop.job).code, shop.charges()) == (0, 1)
    assert (pl.read_csv(shop.out / "synth.csv")["site"] == "south").mean() == pytest.approx(0.66, abs=0.15)
    exported = read(shop.export)["shareable"]
    assert (exported["covers_synthetic_rows"], list(exported["results"])) == (True, list(queries or ()))
    assert "site" not in shop.export.read_text() + shop.page.read_text()
    assert all("Distance from each noisy measurement" in page.read_text() for page in (shop.report, shop.page))


def test_synthetic_rows_never_replace_the_source(shop, plb):
    purchases().write_csv(shop.folder / "synth.csv")
    shop.write_dataset(source="synth.csv")
    shop.write_job(synth={})
    assert (plb("run", shop.job, "--out", shop.folder).code, shop.charges()) == (2, 0)


@pytest.mark.parametrize(("policy", "code"), [(POLICY, 0), (POLICY | {"min_samples": 99}, 1)])
def test_an_evaluation_config_runs_through_the_same_gate(shop, plb, policy, code):
    pl.DataFrame({"y": range(40), "guess": range(2, 42)}).write_csv(shop.folder / "scores.csv")
    table = {"path": "scores.csv", "target_column": "y", "prediction_column": "guess"}
    shop.job.write_text(json.dumps({"task": "predictions", "input": table, "release": policy}))
    ran = plb("run", shop.job, "--out", shop.out)
    assert (ran.code, len(list(shop.out.glob("*.shareable.json")))) == (code, 1 - code)
    assert "mae" in ran.out
    [receipt] = shop.out.glob("*_receipt.json")
    assert plb("release-check", receipt, "--policy", shop.job).code == code
