"""`plb query`, as its users run it."""

import csv
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from plb_engine import Dataset
from replay import command_line, files_in

BY_SITE = "SELECT site, COUNT(*) AS n, AVG(amount) AS mean FROM shop GROUP BY site"
COLUMNS = ["site", "n", "n_low", "n_high", "mean", "mean_low", "mean_high"]
TEXTS = ["=1+1", "@cmd", "\x1b[31mred", "two\nlines", "-5"]


@pytest.fixture
def dataset(tmp_path):
    rows = {"id": range(500), "site": ["north", "south"] * 250, "amount": [10.0, 30.0] * 250, "note": TEXTS * 100}
    pl.DataFrame(rows).write_csv(tmp_path / "shop.csv")
    (tmp_path / "shop.yaml").write_text(
        "{name: shop, source: shop.csv, unit: id, budget: {epsilon: 100, delta: 1e-4}, columns: "
        "{site: {values: [north, south]}, amount: {type: float, bounds: [0, 50]}, note: {type: text}}}"
    )
    return tmp_path / "shop.yaml"


@pytest.fixture
def query(dataset, capsys):
    """Returns the exit code, standard output and standard error."""

    def query(*options, sql=BY_SITE, epsilon=2):
        code = command_line("query", dataset, sql, "--epsilon", epsilon, *options)
        return code, *capsys.readouterr()

    return query


def spent(dataset):
    return Dataset.from_yaml(dataset).balance().epsilon_spent


def test_the_installed_command_prints_the_table_alone_on_standard_output(dataset):
    command = [Path(sys.executable).with_name("plb"), "query", dataset, BY_SITE, "--epsilon", "50"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    header, _, *rows = (line.split() for line in done.stdout.splitlines())
    assert header == COLUMNS
    assert [row[0] for row in rows] == ["north", "south"]
    assert [float(row[4]) for row in rows] == pytest.approx([10, 30], abs=1)
    assert "Warning: Epsilon 50 is above 10" in done.stderr
    assert "new budget scope" in done.stderr


def test_a_repeat_is_free_and_identical_until_a_fresh_draw_is_asked_for(query, dataset):
    sql = "SELECT month, SUM(amount) FROM (SELECT amount / 1 AS month, amount FROM shop) GROUP BY 1"
    first, again = query("--json", sql=sql), query("--json", sql=sql.lower().replace(" ", "  "))
    assert first[:2] == again[:2]
    assert "nothing was spent" in again[2]
    assert spent(dataset) == 2
    assert query("--json", "--fresh", sql=sql)[1] != first[1]
    assert spent(dataset) == 4


def test_another_request_or_changed_data_is_charged_anew(query, dataset):
    query()
    query(epsilon=3)
    query("--delta", 0)
    query(sql=BY_SITE.replace(" GROUP", " WHERE amount > 1 GROUP"))
    dataset.write_text(dataset.read_text().replace("[0, 50]", "[0, 20]"))
    query()
    with dataset.with_suffix(".csv").open("a") as file:
        file.write("500,north,1,x\n")
    query()
    assert spent(dataset) == 13


def test_every_output_format_holds_the_same_release(query, tmp_path):
    printed = json.loads(query("--json")[1])
    for suffix in ("csv", "parquet", "json"):
        assert query("--out", tmp_path / "new" / f"answer.{suffix}")[:2] == (0, "")
    assert printed["columns"] == COLUMNS
    assert json.loads((tmp_path / "new/answer.json").read_text()) == printed
    assert pl.read_parquet(tmp_path / "new/answer.parquet").to_dicts() == printed["rows"]
    assert pl.read_csv(tmp_path / "new/answer.csv").to_dicts() == printed["rows"]


@pytest.mark.parametrize("sql", [BY_SITE, "SELECT note, COUNT(*) AS n, MEDIAN(amount) FROM shop GROUP BY note"])
def test_opendp_can_draw_the_noise(query, sql):
    code, out, _ = query("--json", "--noise-backend", "opendp", sql=sql, epsilon=100)
    assert code == 0
    assert sum(row["n"] for row in json.loads(out)["rows"]) == pytest.approx(500, abs=50)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ([], {"sql": "SELECT amount FROM shop"}),
        ([], {"sql": "SELECT amount FROM shop WHERE amount > (SELECT AVG(amount) FROM shop)"}),
        ([], {"sql": "SELECT COUNT(*) FROM shop a JOIN shop b USING (site)"}),
        ([], {"sql": ""}),
        *(([], {"epsilon": epsilon}) for epsilon in (0, -1, "nan", "inf", "one", "1e-400")),
        (["--delta", 1], {}),
        (["--delta", 0], {"sql": "SELECT DISTINCT note FROM shop"}),
        (["--noise-backend", "other"], {}),
        (["--out", "answer.xls"], {}),
        (["--out", "shop.csv"], {}),
        (["--out", "shop.csv/answer.csv"], {}),
    ],
    ids=str,
)
def test_bad_input_exits_2_and_changes_nothing(query, dataset, monkeypatch, options, changes):
    monkeypatch.chdir(dataset.parent)
    before = files_in(dataset.parent)
    code, out, err = query(*options, **changes)
    assert (code, out) == (2, "")
    assert "Nothing was spent." in err
    assert spent(dataset) == 0
    assert files_in(dataset.parent) == before


def test_an_exhausted_budget_exits_3_and_says_what_is_left(query, dataset):
    first = query(epsilon=75)
    code, out, err = query(epsilon=26)
    assert (code, out) == (3, "")
    assert "25" in err
    assert query(epsilon=75)[:2] == first[:2]
    assert spent(dataset) == 75


def test_formulas_and_escapes_stay_text(query, tmp_path):
    sql = 'SELECT note AS "=note" FROM shop GROUP BY 1'
    printed = query(sql=sql, epsilon=20)[1]
    assert "\x1b" not in printed
    assert len(printed.splitlines()) == 2 + len(TEXTS)
    assert sorted(row["=note"] for row in json.loads(query("--json", sql=sql, epsilon=20)[1])["rows"]) == sorted(TEXTS)
    query("--out", tmp_path / "notes.csv", sql=sql, epsilon=20)
    with (tmp_path / "notes.csv").open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=note", "\x1b[31mred", "-5", "'=1+1", "'@cmd", "two\nlines"]


def test_a_failed_write_keeps_the_old_file_and_the_release(query, dataset, tmp_path, monkeypatch):
    def fill_the_disk(_, path):
        Path(path).write_text("site,n\nnor")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    answer = tmp_path / "out" / "answer.csv"
    answer.parent.mkdir()
    answer.write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(pl.DataFrame, "write_csv", fill_the_disk)
        code, _, err = query("--out", answer)
    assert code == 4
    assert "The budget was spent" in err
    assert files_in(answer.parent) == {"answer.csv": b"old"}
    assert query("--out", answer)[0] == 0
    assert spent(dataset) == 2
