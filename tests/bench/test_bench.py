"""The benchmark's own arithmetic and process handling, which every published figure rests on."""

import importlib
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


@pytest.fixture
def score_keys(load):
    truth = pl.DataFrame({"product": [f"p{size}" for size in range(40)], "users": range(40)})
    return truth, lambda *releases: load("score").score(load("peers.workloads").KEYS, truth, list(releases))


def test_score_pools_errors_and_finds_misses_in_large_cells(score_keys):
    truth, score = score_keys
    users = pl.col("users")
    biased = truth.with_columns(users - 4 * (users >= 30))
    releases = [table.with_columns(users_low=users - 1, users_high=users + 1) for table in (truth, biased)]
    assert score(*releases) == ("40", "1.41", "88%", "75%")


def test_score_counts_keys_released_without_figures(score_keys):
    truth, score = score_keys
    assert score(truth.select("product").head(7)) == ("7", "", "", "")


def test_a_missing_estimate_does_not_lower_the_error(score_keys):
    truth, score = score_keys
    assert score(truth.with_columns(pl.col("users").replace(3, None)))[1] == "nan"


def test_measure_counts_the_memory_of_children(load, tmp_path):
    child = "import time; held = b'x' * 2**27; time.sleep(1)"
    command = [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"]
    assert load("measure").measure(command, tmp_path, tmp_path / "log", 60).peak_bytes > 2**27


@pytest.mark.parametrize(
    ("code", "timeout", "reason"), [("raise SystemExit(3)", 60, "exit 3"), ("import time; time.sleep(99)", 0.1, "over")]
)
def test_measure_gives_no_time_for_a_failed_run(load, tmp_path, code, timeout, reason):
    measure = load("measure")
    with pytest.raises(measure.RunFailed, match=reason):
        measure.measure([sys.executable, "-c", code], tmp_path, tmp_path / "log", timeout)


def generate(path, *options):
    subprocess.run([sys.executable, BENCH / "events.py", "2e4", path, *options], check=True)


def test_one_row_each_with_uuids_in_csv(tmp_path):
    generate(tmp_path / "events.csv", "--one-row-each", "--ids", "uuid")
    ids = pl.read_csv(tmp_path / "events.csv")["user_id"]
    assert ids.n_unique() == len(ids) == 20_000
    assert ids.str.contains("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$").all()


def test_sorted_with_giants(tmp_path):
    generate(tmp_path / "events.parquet", "--giants", "3", "--sort", "--ids", "text")
    ids = pl.read_parquet(tmp_path / "events.parquet")["user_id"]
    assert ids.is_sorted()
    assert (ids.unique_counts() > 330).sum() == 3
