"""No command writes over what it reads, or where its next run would read."""

import json

import pytest

from jobs.project import BY_SITE, POLICY, purchases
from plb_engine.ledger.ledger import Ledger

OVERWRITE, AS_DATA = "overwrite an input", "read this output as data"


@pytest.fixture
def study(shop, monkeypatch):
    monkeypatch.chdir(shop.folder)
    for name in ("data/2026/march/rows.csv", "in/a.csv", "in/b.csv"):
        (shop.folder / name).parent.mkdir(parents=True, exist_ok=True)
        purchases().write_csv(name)
    for name in ("codes/spend.csv", "lookup/spend.csv", "sql/spend.csv"):
        (shop.folder / name).parent.mkdir()
        (shop.folder / name).write_text(BY_SITE if name.startswith("sql") else "site\nnorth\n")
    (shop.folder / "policy.json").write_text(json.dumps(POLICY))
    Ledger.create("team.duckdb")
    shop.write_dataset(
        source="data/**/*.csv",
        ledger="team.duckdb",
        columns={"site": {"values": {"file": "codes/spend.csv"}}},
        tables={"sites": {"source": "lookup/spend.csv", "public": True, "columns": {"site": {"type": "text"}}}},
    )
    shop.write_job(queries={"spend": {"file": "sql/spend.csv"}})
    return shop


QUERY = ("query", "dataset.yaml", BY_SITE, "--epsilon", 1, "--out")
SYNTH = ("synth", "dataset.yaml", "--epsilon", 1, "--out")
RUN = ("run", "job.yaml", "--out")
COMPARE = ("compare", "in/a.csv", "in/b.csv", "--release-policy", "policy.json", "--report")
PRIVATE_COMPARE = (*COMPARE[:-1], "--dataset", "dataset.yaml", "--epsilon", 1, "--report")


@pytest.mark.parametrize(
    ("command", "out", "message"),
    [
        (QUERY, "codes/spend.csv", OVERWRITE),
        (QUERY, "lookup/../lookup/spend.csv", OVERWRITE),
        (QUERY, "data/new.csv", AS_DATA),
        (QUERY, "data/2027/may/new.csv", AS_DATA),
        (SYNTH, "codes/spend.csv", OVERWRITE),
        (SYNTH, "data/2026", AS_DATA),
        (RUN, "codes", OVERWRITE),
        (RUN, "lookup", OVERWRITE),
        (RUN, "sql", OVERWRITE),
        (COMPARE, "in/b.csv", OVERWRITE),
        (COMPARE, "policy.json", OVERWRITE),
        (PRIVATE_COMPARE, "codes/spend.csv", OVERWRITE),
        (PRIVATE_COMPARE, "team.duckdb", OVERWRITE),
        (PRIVATE_COMPARE, ".team.duckdb.head", OVERWRITE),
    ],
)
def test_an_output_is_refused_and_nothing_changes(study, plb, command, out, message):
    def contents():
        return {path: path.read_bytes() for path in study.folder.rglob("*") if path.is_file()}

    before = contents()
    outcome = plb(*command, out)
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert contents() == before


def test_the_default_ledger_is_kept_from_an_exact_comparison(study, plb):
    assert OVERWRITE in plb(*COMPARE, Ledger.default().path).err


@pytest.mark.parametrize("out", ["data/answer.json", "data.csv", "in/a.csv"])
def test_other_paths_are_written(study, plb, out):
    assert plb(*QUERY, out).code == 0
