import numpy as np
import polars as pl

import plb_engine as plb
from plb_engine.execution.scanning import Scanner

DATASET = """
name: t
source: t.parquet
unit: id
budget: {epsilon: 1e7}
columns: {a: {type: int, bounds: [0, 2]}, b: {type: int, bounds: [0, 1]}, x: {type: float, bounds: [0, 1]}}
"""


def write_dataset(folder, ids):
    row = np.arange(len(ids))
    pl.DataFrame({"id": ids, "a": row % 3, "b": row % 2, "x": 0.5}).write_parquet(folder / "t.parquet")
    (folder / "t.yaml").write_text(DATASET)
    return folder / "t.yaml"


def test_a_job_scans_once_and_measures_each_total_once(tmp_path, monkeypatch):
    write_dataset(tmp_path, np.arange(6000) // 4)
    (tmp_path / "job.yaml").write_text("""
dataset: t.yaml
budget: {epsilon: 1}
queries:
  first: SELECT a, b, COUNT(*) AS n, SUM(x) AS s FROM t GROUP BY a, b
  second: SELECT b, a, SUM(x) AS s, count(*) AS n FROM t GROUP BY 1, 2 ORDER BY a, b
  third: SELECT a, AVG(x) AS mean FROM t GROUP BY a
""")
    scans, batches = [], Scanner.batches
    monkeypatch.setattr(Scanner, "batches", lambda *arguments: scans.append(1) or batches(*arguments))
    plb.Job.from_yaml(tmp_path / "job.yaml").run(tmp_path / "out")
    first, second = (pl.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("first", "second"))
    assert first.equals(second.select(first.columns))
    assert len(scans) == 1


def test_a_person_whose_rows_would_multiply_past_the_limit_is_left_out_of_that_join_only(tmp_path):
    dataset = plb.Dataset.from_yaml(write_dataset(tmp_path, np.append(np.arange(300) // 3, np.full(200_000, -1))))

    def count(sql):
        return dataset.query(f"SELECT COUNT(*) FROM {sql}", 1e6).table.item(0, 0)

    assert count("t JOIN t AS other USING (id)") == 100 * 9
    assert abs(count("t JOIN (SELECT DISTINCT id, 1 AS one FROM t) USING (id)") - 200_300) < 20
