"""What version 0.1.0 stored opens whole, verifies, and repeats for free with the same numbers."""

import json
import tarfile
from pathlib import Path

import pytest

import plb_engine as plb
from plb_engine.release.gate import judge
from plb_engine.release.policy import load_policy
from upgrade import study


@pytest.fixture(autouse=True)
def answers(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLB_HOME", str(tmp_path / study.HOME))
    monkeypatch.setenv("PLB_SIGNING_SECRET", study.SECRET)
    stored = read("answers.json")
    yield stored
    for scope, statement in stored["statements"].items():
        assert plb.LedgerTarget.at(None).statement(scope).fields["entries"] == statement["entries"], "It was charged."


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(found, stored, place="it"):
    """A later version may add fields, but not drop or change one."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{place} lacks {key}"
            assert_holds(found[key], value, f"{place}.{key}")
    else:
        assert found == stored, place


def assert_exports_again(receipt, run):
    """The ledger approved this very content, so any change to it would need a review."""
    stored = read(f"{receipt}.shareable.json")
    assert run().decision.is_allowed
    assert read(f"{receipt}.shareable.json")["shareable"] == stored["shareable"]
    assert read(f"{receipt}.shareable.release-audit.json")["approval"] == "reproduced"


def test_the_ledger_opens_whole(answers):
    assert plb.Ledger.default().verify() == answers["entries"]
    assert plb.Ledger.default().scopes() == list(answers["statements"])
    for scope, stored in answers["statements"].items():
        assert_holds(plb.LedgerTarget.at(None).statement(scope).fields | {"ledger": None}, stored)
    assert study.own_budget().spent()["epsilon"] == answers["statements"]["own"]["epsilon_spent"] > 0


@pytest.mark.parametrize("name", [*study.QUERIES, "rows"])
def test_a_query_repeats(name, answers):
    result = study.count_rows() if name == "rows" else study.query(name)
    assert result.is_repeat
    assert_holds(json.loads(result.to_json()), answers[name])


@pytest.mark.parametrize("name", study.JOBS)
def test_a_job_writes_the_same_tables(name):
    tables = {path: path.read_bytes() for path in Path(name).glob("*.csv")}
    stored = read(f"{name}/{name}_receipt.json")["shareable"]
    for path in tables:
        path.unlink()
    done = study.job(name)
    assert tables and {path: path.read_bytes() for path in tables} == tables
    del stored["provenance"]
    assert_holds(done.receipt["shareable"], stored)


@pytest.mark.parametrize("name", ["gated", "march"])
def test_a_job_exports_the_same_content(name):
    assert_exports_again(f"{name}/{name}_receipt", lambda: study.job(name))


def test_a_private_evaluation_exports_the_same_content():
    assert_exports_again("private/private_predictions_receipt", lambda: study.evaluate("private"))


def test_a_private_comparison_exports_the_same_figures_and_no_winner_that_they_do_not_show():
    stored = read("compared/private.shareable.json")
    for cell in stored["shareable"]["slices"]["ward"].values():
        assert cell["paired_interval"]["lower"] < 0 < cell["paired_interval"]["upper"]
        cell["winner"] = "inconclusive"
    Path("compared/private.shareable.json").write_text(json.dumps(stored))
    assert_exports_again("compared/private", lambda: study.compare("private"))


@pytest.mark.parametrize("receipt", study.RECEIPTS)
def test_a_receipt_and_its_export_verify(receipt):
    for path in (f"{receipt}.json", f"{receipt}.shareable.json"):
        assert plb.verify_receipt(path) == "The digest and the signature match."
    folder, name = receipt.split("/")
    policy = f"{name}_policy.yaml" if folder == "compared" else f"{folder}.yaml"
    assert plb.release_check(f"{receipt}.json", policy).is_allowed
    assert judge(read(f"{receipt}.json"), load_policy(policy))[1] == read(f"{receipt}.shareable.json")["shareable"]


def test_a_synthesis_repeats_and_its_saved_model_gives_the_same_rows(answers):
    repeated, loaded = study.synthesize(), plb.Synthetic.load("model.json")
    assert repeated.is_repeat
    assert study.rows_of(repeated.table) == study.rows_of(loaded.sample(20)) == answers["synthetic"]
    assert loaded.privacy == repeated.privacy
    assert loaded.quality.equals(repeated.quality)


def test_a_scope_with_periods_is_bound_to_their_meaning_by_its_next_charge(answers):
    assert plb.Dataset.from_yaml("monthly.yaml").query(study.QUERIES["count"], 1).balance.epsilon_spent == 4
    answers["statements"]["monthly"]["entries"] += 1
    assert plb.Ledger.default().verify() == answers["entries"] + 2
    assert study.job("march").release.is_repeat
    Path("monthly.yaml").write_text(Path("monthly.yaml").read_text().replace("'month'", "'quarter'"))
    with pytest.raises(plb.InputError, match="QUARTER"):
        plb.Dataset.from_yaml("monthly.yaml").query(study.QUERIES["count"], 1)


@pytest.mark.parametrize(("name", "dataset", "table"), [("gated", "visits", "top"), ("march", "monthly", "n")])
def test_a_job_is_listed_and_exported_again_without_its_source(name, dataset, table):
    data = plb.Dataset.from_yaml(f"{dataset}.yaml")
    [release] = [each for each in data.releases() if each["approved"] and table in each["queries"]]
    Path("visits.csv").unlink()
    assert data.export(release["id"], f"{name}.yaml", "again").decision.is_allowed
    stored = read(f"{name}/{name}_receipt.shareable.json")["shareable"]
    assert read("again/release_receipt.shareable.json")["shareable"] == stored


@pytest.mark.parametrize(
    ("run", "receipt", "policy"),
    [
        (study.evaluate, "private/private_predictions_receipt", "private.yaml"),
        (study.compare, "compared/private", "private_policy.yaml"),
    ],
)
def test_an_evaluation_that_was_repeated_is_exported_again_without_its_source(run, receipt, policy):
    run("private")
    Path("a.csv").unlink()
    release = read(f"{receipt}.shareable.release-audit.json")["release"]
    done = plb.Dataset.from_yaml("scores.yaml").export(release, policy, "again")
    assert read(done.files[-1])["shareable"] == read(f"{receipt}.shareable.json")["shareable"]
    assert plb.Ledger.default().verify()


def test_a_table_is_struck_from_a_job_that_was_repeated_with_no_review():
    release = study.job("gated").release.id
    assert plb.Dataset.from_yaml("visits.yaml").export(release, "gated.yaml", "again", drop="top").decision.is_allowed
    assert [path.name for path in Path("again").glob("*.shareable.csv")] == ["margins.shareable.csv"]


def test_a_period_that_was_repeated_once_outlasts_later_rows():
    assert study.job("march").release.is_repeat
    with Path("visits.csv").open("a") as rows:
        rows.write("1,east,aspirin,30,1.0,5,true,2026-04-02\n")
    assert_exports_again("march/march_receipt", lambda: study.job("march"))
