import json
from pathlib import Path

import polars as pl
import pytest

from plb_engine.dataset.loading import load_dataset
from plb_engine.guidance.checking import check
from plb_engine.guidance.made_up_rows import with_made_up_rows
from plb_engine.guidance.rehearsal import rehearse

DATASET = """
name: shop
source: absent.csv
unit: id
contribution: {max_rows: 4}
budget: {epsilon: 10, delta: 1e-5}
csv: {decimal: ","}
columns:
  site: {values: [north, 7]}
  product: {type: text}
  code: {type: text}
  amount: {type: float, bounds: [-5, 5]}
  count: {type: int}
  day: {type: date, bounds: [2020-01-01, 2020-03-01], format: '%d/%m/%Y'}
  moment: {type: timestamp}
  member: {type: bool}
tables:
  people: {source: absent.parquet, unit: who, contribution: {max_rows: 1}, columns: {age: {type: int, bounds: [1, 9]}}}
  codes: {source: codes.csv, public: true, columns: {code: {type: text}, kind: {values: [x, y]}}}
"""
COUNT = "SELECT site, COUNT(*) AS n FROM shop GROUP BY site"


@pytest.fixture
def spec():
    Path("d.yaml").write_text(DATASET)
    Path("codes.csv").write_text("code,kind\na,x\nb,y\n")
    return load_dataset("d.yaml")


def test_made_up_rows_keep_to_the_dataset_file(spec):
    made_up = with_made_up_rows(spec, 3000)
    shop, people, _ = check(made_up).tables
    assert (shop.rows, shop.people, people.rows, shop.people_over_max_rows) == (3000, 1200, 1200, 0)
    assert not any(column.counts.total() for table in (shop, people) for column in table.columns.values())
    assert set(made_up.main.source["id"].unique_counts()) == {1, 2, 3, 4}
    assert made_up.main.source.equals(with_made_up_rows(spec, 3000).main.source)


def test_joins_and_open_keys_find_rows(spec):
    joined = "SELECT kind, COUNT(*) AS n FROM shop JOIN people ON id = who JOIN codes USING (code) GROUP BY kind"
    assert rehearse(spec, joined, rows=20_000).table["n"].sum() == pytest.approx(20_000, rel=0.2)
    assert rehearse(spec, "SELECT product, COUNT(*) FROM shop GROUP BY 1", rows=20_000).table.height > 5


def test_a_huge_table_is_rehearsed_at_its_size(spec):
    assert rehearse(spec, COUNT, rows=10**9).table["n"].sum() == pytest.approx(10**9, rel=0.001)


@pytest.mark.usefixtures("spec")
def test_every_output_is_labelled_and_nothing_is_spent(plb, private_home):
    def run(*options):
        return plb("query", "d.yaml", COUNT, "--rehearse", "--rows", 500, *options)

    assert ("made-up" in run().out, "Nothing was spent" in run().err) == (True, True)
    printed = json.loads(run("--json").out)
    assert ("privacy" in printed, "made-up" in printed["rehearsal"]) == (False, True)
    for name, read in (("r.csv", pl.read_csv), ("r.parquet", pl.read_parquet)):
        assert (run("--out", name).code, set(read(name)["rehearsal"])) == (0, {"made-up"})
    assert run("--out", "codes.csv").code == 2
    assert not list(private_home.iterdir())


@pytest.mark.usefixtures("spec")
@pytest.mark.parametrize("options", [(), ("--epsilon", 1, "--rows", 5), ("--rehearse", "--rows", 0)])
def test_options_that_do_not_fit_are_refused(plb, options):
    refused = plb("query", "d.yaml", COUNT, *options)
    assert (refused.code, refused.err.startswith("Error: --")) == (2, True)
