import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import plb_engine as plb

EXAMPLES = Path(__file__).parents[1] / "sql" / "examples"


def test_every_example_runs_within_the_example_budget():
    dataset = plb.Dataset.from_yaml(EXAMPLES / "dataset.yaml")
    files = sorted(EXAMPLES.glob("*.sql"))
    for file in files:
        assert dataset.query(file.read_text(), epsilon=1).table.height, file.name
    assert dataset.balance().entries == len(files) > 5


def test_the_command_takes_sql_that_opens_with_a_comment():
    sql = (EXAMPLES / "margins.sql").read_text()
    command = [
        Path(sys.executable).with_name("plb"),
        "query",
        EXAMPLES / "dataset.yaml",
        sql,
        "--epsilon",
        "5",
        "--json",
    ]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rows"]
    [(total,)] = duckdb.read_csv(EXAMPLES / "../../data/health/rand_hie.csv").count("*").fetchall()
    assert rows[-1]["person_years"] == pytest.approx(total, abs=2_000)
