"""A release outlasts its source and its files."""

import getpass
import json
import shlex
import shutil

import pytest

from jobs.project import BY_SITE, POLICY, Project, purchases, read
from plb_engine import Dataset, InputError, Ledger

TOTAL = "SELECT SUM(amount) AS total FROM shop"
NOISY = {"epsilon": 20, "delta": 1e-6}


def data(shop):
    return Dataset.from_yaml(shop.dataset)


def test_the_list_says_who_asked_for_what_and_what_was_let_out(shop, plb):
    assert (plb("ledger", "releases", shop.dataset).out, data(shop).releases()) == ("No release is stored.\n", [])
    data(shop).query(TOTAL, 0.5, 0)
    done = shop.run()
    shop.run()
    query, job = json.loads(plb("ledger", "releases", shop.dataset, "--json").out)
    assert (query["queries"], query["epsilon"], query["delta"], query["approved"]) == ({"query": TOTAL}, 0.5, 0, False)
    assert (job["id"], job["queries"], job["approved"]) == (done.release.id, {"spend": BY_SITE}, True)
    assert (job["user"], job["period"]) == (getpass.getuser(), None)
    assert all(text in plb("ledger", "releases", shop.dataset).out for text in (job["id"], TOTAL, "spend"))


def test_a_refused_rerun_gives_the_command_that_brings_the_export_back(shop, plb):
    shop.write_dataset(columns={"site": {"values": ["north", "south", "west"]}})
    shop.write_job(budget=NOISY, synth={"mechanism": "independent", "rows": 7, "format": "parquet"})
    files = shop.run().files
    tables, exported = [path.read_bytes() for path in files[:2]], read(shop.export)["shareable"]
    assert "earlier export" not in plb("run", shop.job).err
    shop.write_rows(purchases(301))
    refused = plb("run", shop.job)
    assert (refused.code, shop.export.exists()) == (1, False)
    shutil.rmtree(shop.out)
    (shop.folder / "shop.parquet").unlink()
    assert plb(*shlex.split(refused.err.partition("run: plb ")[2].splitlines()[0])).code == 0
    assert ([path.read_bytes() for path in files[:2]], read(shop.export)["shareable"]) == (tables, exported)
    assert (shop.outputs(), shop.charges()) == (sorted(path.name for path in files), 1)


def test_a_run_that_replaces_an_export_names_the_old_release(shop):
    first = shop.run()
    shop.write_job(release=POLICY | {"reviewed_repeat": True, "review_reference": "BOARD-7"}, budget=NOISY)
    assert first.way_back is None
    assert first.release.id in shop.run().export_notes[-1]


def test_a_struck_table_needs_no_review_but_one_put_back_does(shop):
    shop.write_job(queries={"spend": BY_SITE, "sum": TOTAL}, budget=NOISY)
    done, whole = shop.run(), read(shop.export)["shareable"]
    assert data(shop).export(done.release.id, shop.job, shop.out, drop="sum").decision.is_allowed
    assert read(shop.export)["shareable"] == whole | {"results": {"spend": whole["results"]["spend"]}}
    other = POLICY | {"id": "another"}
    exports = [data(shop).export(done.release.id, other, shop.folder / "b", drop=drop) for drop in (["sum"], [])]
    assert [each.decision.outcome for each in exports] == ["allow", "needs_review"]
    assert "sum.csv" not in [path.name for path in exports[0].files]


def test_a_name_stays_withheld_after_its_column_leaves_the_dataset_file(shop):
    release = shop.run().release.id
    shop.write_dataset(columns={"amount": {"type": "float"}})
    data(shop).export(release, POLICY | {"id": "another"}, shop.out)
    assert "site" not in shop.export.read_text()


def test_what_cannot_be_exported_is_refused(shop, plb):
    data(shop).query(TOTAL, 1)
    shop.run()
    query, job = (each["id"] for each in data(shop).releases())

    def export(release, *more):
        return plb("export", shop.dataset, release, "--policy", shop.job, "--out", shop.folder / "again", *more)

    assert [export(*each).code for each in (["x'"], [job, "--drop", "spent"], [job, "--drop", "spend"])] == [2, 2, 2]
    assert not (shop.folder / "again").exists()
    assert (export(query).code, (shop.folder / "again/query.csv").exists()) == (1, True)
    assert not list((shop.folder / "again").glob("*.shareable.json"))
    shutil.rmtree(f"{Ledger.default().path}.releases")
    assert (export(job).code, plb("ledger", "releases", shop.dataset).code, shop.charges()) == (4, 0, 2)


def test_two_jobs_cannot_overwrite_each_other(shop, tmp_path_factory):
    shop.run()
    before = {path: path.read_bytes() for path in shop.out.iterdir()}
    beside, namesake = Project(shop.folder, stem="other"), Project(shop.folder / "elsewhere")
    namesake.write_job(dataset="../dataset.yaml", queries={"sum": TOTAL})
    for other in (beside, namesake):
        with pytest.raises(InputError, match="Another job wrote"):
            other.run(out=shop.out)
    assert ({path: path.read_bytes() for path in shop.out.iterdir()}, shop.charges()) == (before, 1)
    beside.write_job(queries={"sum": TOTAL}, release=None)
    beside.run()
    copy = Project(shutil.copytree(shop.folder, tmp_path_factory.mktemp("copy") / "shop"))
    assert shop.run().decision.is_allowed and copy.run().decision.is_allowed
