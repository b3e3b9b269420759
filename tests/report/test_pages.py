import base64
import hashlib
import json
import subprocess
import sys
from html.parser import HTMLParser

import polars as pl
import pytest

from jobs.project import BY_SITE, POLICY, purchases
from plb_engine.errors import PlbError
from plb_engine.evaluation.running import run_evaluation
from plb_engine.release.decision import Decision, Reason
from plb_engine.release.receipts import JOB
from plb_engine.release.report.outcome import obstacle_of
from report.studies import comparison, failed_audit, many_tables

LOCAL, SHAREABLE = "Local only. Do not share this page.", "This page may be shared."
HOSTILE = ["=1+1", "<script>alert(1)</script>", '"><img src=x onerror=y>', "</svg>&amp;{{ 7*7 }}", "\x1b[31mred\u202e"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = path.read_text(encoding="utf-8"), set(), set(), []
        self.feed(self.source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_local_page_names_the_files_that_may_leave(shop):
    shop.run()
    local, shareable = Page(shop.report), Page(shop.page)
    assert all(text in local.text for text in (LOCAL, shop.page.name, shop.export.name, BY_SITE, "Budget left"))
    assert (SHAREABLE in local.text, SHAREABLE in shareable.text, "Budget left" in shareable.text) == (
        False,
        True,
        False,
    )
    for page in (local, shareable):
        assert {"198", "396", "suppressed"} <= set(page.texts)
        assert "6" not in page.texts
        assert "Suppressed: 1 of 3 rows" in page.text


@pytest.mark.parametrize(
    ("policy", "reason"), [(None, "no release policy"), (POLICY | {"min_samples": 999}, "min_samples")]
)
def test_without_an_export_no_page_may_be_shared(shop, policy, reason):
    shop.run()
    shop.write_job(release=policy)
    shop.run()
    assert all(text in Page(shop.report).text for text in (LOCAL, "Nothing from this run is approved", reason))
    assert not shop.page.exists()


def test_a_refused_run_leaves_no_stale_page(shop):
    shop.run()
    with pytest.raises(PlbError):
        shop.run(fresh=True)
    assert not list(shop.out.glob("*.html"))


@pytest.mark.parametrize(
    ("epsilon", "seed", "headline"),
    [(1, None, "Differentially private"), (50, None, "Little real protection"), (1, 7, "No privacy guarantee")],
)
def test_the_headline_claims_no_more_than_holds(shop, epsilon, seed, headline):
    shop.write_job(budget={"epsilon": epsilon}, release=None)
    shop.run(seed=seed)
    text = Page(shop.report).text
    assert headline in text
    assert ("Differentially private" in text) == (headline == "Differentially private")


def test_labels_stay_text_and_the_page_loads_nothing(shop):
    shop.write_rows(purchases().with_columns(site=pl.Series(HOSTILE * 120)))
    shop.write_dataset(columns={"site": {"values": HOSTILE}})
    shop.write_job(queries={"spend": 'SELECT site, COUNT(*) AS "<b>n" FROM shop GROUP BY site -- </pre><script>'})
    shop.run()
    for page in map(Page, (shop.report, shop.page)):
        assert all(page.texts.count(label) == 2 for label in HOSTILE[:-1])
        assert not {"\x1b", "\u202e"} & set(page.source)
        assert not page.tags & {"script", "img", "b", "a", "link"}
        assert not page.attributes & {"src", "href", "style", "onerror"}
        [style] = [text for text in page.texts if text.startswith(":root")]
        digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
        assert f"default-src 'none'; style-src 'sha256-{digest}'" in page.source


def evaluate(folder, **settings):
    rows = pl.int_range(400, eager=True)
    table = {"marker_y": rows % 2, "marker_p": (rows % 2 + rows % 7 / 3) / 3.1, "marker_id": rows}
    groups = {"ward": pl.Series(["east", "west"] * 200).sort(), "marker_group": ["marker_a", "marker_b"] * 200}
    pl.DataFrame(table | groups).write_csv(folder / "marker.csv")
    source = {"path": "marker.csv", "target_column": "marker_y", "prediction_column": "marker_p"}
    config = {
        "task": "predictions",
        "project": "marker_project",
        "input": source | {"slice_columns": list(groups)},
        "release": POLICY | {"slices": {"ward": ["east", "west"]}},
    }
    (folder / "study.yaml").write_text(json.dumps(config | settings))
    outcome = run_evaluation(folder / "study.yaml")
    [page] = (folder / "reports").glob("*.shareable.html")
    assert "marker" not in page.read_text()
    return outcome, Page(folder / "reports/study_report.html"), Page(page)


def test_an_exact_evaluation_shares_its_approved_slice_and_promises_nothing(tmp_path):
    _, local, shareable = evaluate(tmp_path, uncertainty={"enabled": True})
    assert all(text in local.text for text in (LOCAL, "marker_a", "Withheld from the export"))
    assert all(text in shareable.text for text in ("east", "No privacy guarantee", "percentile bootstrap"))


def test_a_perturbed_evaluation_shares_no_clean_figure(tmp_path):
    privacy = {"mode": "metric_perturbation", "epsilon": 1}
    _, local, shareable = evaluate(tmp_path, privacy=privacy, uncertainty={"enabled": True})
    assert "east" in local.text
    assert all(text in shareable.text for text in ("No privacy guarantee", "without intervals"))
    assert "east" not in shareable.text


def test_a_private_evaluation_shows_its_guarantee_and_budget(tmp_path):
    columns = {
        "marker_y": {"values": [0, 1]},
        "ward": {"values": ["east", "west"]},
        "marker_group": {"values": ["marker_a", "marker_b"]},
    }
    dataset = {"name": "marker", "source": "marker.csv", "unit": "marker_id", "budget": {"epsilon": 12}}
    (tmp_path / "dataset.yaml").write_text(json.dumps(dataset | {"columns": columns}))
    _, local, shareable = evaluate(tmp_path, privacy={"mode": "dp", "dataset": "dataset.yaml", "epsilon": 9})
    assert "epsilon 3 " in local.text
    assert all(text in shareable.text for text in ("Differentially private", "epsilon 9", "noisy count"))


def test_a_failed_audit_is_given_with_its_figure_its_limit_and_a_next_step(tmp_path):
    failed_audit(tmp_path)
    text = " ".join(Page(tmp_path / "reports/study_report.html").text.split())
    assert "The attack's AUC is 1.000, and max_attack_auc is 0.6." in text
    assert text.index("Retrain the model") < text.index("Results")


@pytest.mark.parametrize("reason", sorted(set(Reason) - {Reason.PASSED, Reason.UPSTREAM}))
def test_every_block_has_a_reason_and_a_next_step(reason):
    receipt = {"schema_version": JOB, "shareable": {"units": 7.2}, "local": {"paths": {"job": "job.yaml"}}}
    obstacle = obstacle_of(receipt, Decision(reason, detail="Detail."))
    assert all(obstacle.reasons) and obstacle.reasons and obstacle.next_step not in " ".join(obstacle.reasons)


def test_a_comparison_shares_its_verdict_and_no_name(tmp_path):
    local, shareable = map(Page, comparison(tmp_path))
    assert all(text in local.text for text in (LOCAL, "marker_new", "marker_a", "Withheld from the export"))
    assert all(text in shareable.text for text in ("Model A is better on AUROC", "east", "No privacy guarantee"))
    assert "marker" not in shareable.source


def test_a_value_that_the_policy_blanks_for_its_error_says_so(shop):
    many_tables(shop)
    shop.job.write_text(shop.job.read_text().replace('"id": "shop-2026"', '"id": "strict", "max_relative_error": "1%"'))
    shop.run()
    for page in map(Page, (shop.report, shop.page)):
        assert "too noisy" in page.texts and "undefined" not in page.texts


def rows_of(page):
    return page.source.partition('id="privacy"')[0].count('<tr><th scope="row"')


def test_a_job_of_many_tables_shows_every_row_and_says_which_noise_swamps(shop):
    many_tables(shop)
    for page in map(Page, (shop.report, shop.page)):
        assert rows_of(page) == sum(len(pl.read_csv(file)) for file in shop.out.glob("*.shareable.csv"))
        assert page.texts.count("† mostly noise") == 1
        assert "may be off by more than half its size" in page.text
        assert page.text.index("Contents") < page.text.index("Results") < page.text.index("Noise was added")


def test_a_query_loads_nothing_that_draws(shop):
    code = (
        "import sys, plb_engine as plb; plb.Dataset.from_yaml(sys.argv[1]).query(sys.argv[2], 1); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, shop.dataset, BY_SITE], text=True).split()
    assert not {"jinja2", "plb_engine.release.report"} & set(loaded)


def test_neither_suppressed_rows_nor_repeated_notes_bury_the_results(shop):
    row = pl.int_range(6000, eager=True)
    shop.write_rows(pl.DataFrame({"id": row // 2, "week": row % 20, "day": row % 7}))
    columns = {"week": {"type": "int", "bounds": [0, 299]}, "day": {"type": "int", "bounds": [0, 6]}}
    shop.write_dataset(columns=columns, unit="id")
    queries = {name: f"SELECT {name}, COUNT(*) AS n FROM shop GROUP BY 1" for name in columns}
    queries["late"] = "SELECT COUNT(*) AS late FROM shop WHERE week > 9"
    shop.write_job(queries=queries, budget={"epsilon": 9}, release=POLICY | {"include_input_schema": True})
    shop.run()
    page = Page(shop.report)
    assert all(text in page.text for text in ("Suppressed rows are not listed.", "of the 300 rows"))
    assert page.texts.count("suppressed") < 10
    assert (page.text.count("In n, one person"), page.text.count("The notes on week apply here too.")) == (1, 1)
