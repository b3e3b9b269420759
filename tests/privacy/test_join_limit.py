import numpy as np
import polars as pl

import plb_engine as plb
from replay import check_neighbours


def test_a_person_left_out_of_a_join_changes_nothing_else():
    def run(ids):
        rows = pl.DataFrame({"id": ids, "a": np.arange(len(ids)) % 3})
        columns = {"a": {"type": "int", "bounds": [0, 2]}}
        dataset = plb.Dataset(rows, name="t", unit="id", budget={"epsilon": 1}, columns=columns)
        return dataset.query("SELECT t.a, COUNT(*) FROM t JOIN t AS other USING (id) GROUP BY 1", 1)

    usual = np.arange(900) // 3
    check_neighbours(run, usual, np.append(usual, np.full(100_000, -1)))
