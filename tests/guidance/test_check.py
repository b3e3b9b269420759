import json
from pathlib import Path

import polars as pl

from plb_engine import Dataset
from plb_engine.dataset.loading import build_dataset
from plb_engine.guidance import checking

DATASET = """
name: t
source: t.csv
unit: {column: id, per: "date_trunc('month', day)"}
contribution: {max_rows: 2}
budget: {epsilon: 1}
columns:
  site: {values: [north]}
  age: {type: int, bounds: [0, 100], missing: [999]}
  day: {type: date}
"""
DIRTY = """id,site,age,day
1,north,30,2026-01-01
1.0,NORTH,30.5,2026-01-02
1,\x1b[2Jwest,200,2026-01-03
1,,999,2026-02-03
2,north,old,2026-01-01
,east,500,2026-01-01
3,north,50,
"""


def test_every_count_is_exact_and_no_ledger_is_opened(plb, private_home):
    Path("d.yaml").write_text(DATASET)
    Path("t.csv").write_text(DIRTY)
    report = json.loads(plb("check", "d.yaml", "--json").out)
    table = report["tables"]["t"]
    sizes = ("rows", "rows_without_unit", "rows_without_period", "people", "people_over_max_rows")
    assert [table[size] for size in sizes] == [7, 1, 1, 3, 1]
    age, site = table["columns"]["age"], table["columns"]["site"]
    assert age.pop("examples") == {"unreadable": ["old"], "clamped": ["200"], "rounded_down": ["30.5"]}
    assert not age.pop("loose_bounds")
    assert age == {"null": 2, "unreadable": 1, "clamped": 1, "out_of_domain": 0, "rounded_down": 1}
    assert (site["null"], site["out_of_domain"], report["local_only"]) == (1, 1, True)
    shown = plb("check", "d.yaml")
    assert (shown.code, shown.out.startswith("Local only"), "\x1b" in shown.out) == (0, True, False)
    assert not list(private_home.iterdir())


def test_a_file_that_a_run_refuses_is_accounted_for_in_full(plb):
    Path("d.yaml").write_text(DATASET)
    Path("t.csv").write_text('id,site,age,day\n1,north,"3,5",01/02/2026\n2,north,"4,5",03/04/2026\n')
    shown = plb("check", "d.yaml")
    assert shown.code == 2
    assert all(text in shown.out for text in ('decimal: ","', "%d/%m/%Y", "lack of a period: 2", "'01/02/2026'"))


def test_counts_add_up_over_batches(monkeypatch):
    monkeypatch.setattr(checking, "_BATCH_CELLS", 400_000)
    rows = pl.select(x=pl.int_range(1_200_000))
    columns = {"x": {"type": "int", "bounds": [10, 1_000_000]}}
    spec = build_dataset({"name": "t", "source": rows, "unit": "row", "budget": {"epsilon": 1}, "columns": columns})
    [table] = checking.check(spec).tables
    assert (table.rows, table.columns["x"].counts["clamped"]) == (1_200_000, 10 + 199_999)


def test_it_shows_what_the_heaviest_people_hold():
    ids = [person for person, rows in enumerate([500] + [20] * 15 + [1] * 200) for _ in range(rows)]
    columns = {"x": {"type": "int"}}
    data = Dataset(pl.DataFrame({"id": ids, "x": 0}), name="t", unit="id", budget={"epsilon": 1}, columns=columns)
    report = data.check()
    assert [each["rows"] for each in report.as_dict()["tables"]["t"]["heaviest"]] == [500, 680, 884]
    assert "the top 1, 500 (50.0%); the top 10, 680 (68.0%); the top 100, 884 (88.4%)." in repr(report)
