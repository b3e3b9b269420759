"""A later step's intervals are for the answer that exact earlier results would give."""

import duckdb
import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset

pytestmark = pytest.mark.usefixtures("quick_ledger")

_PLACES = np.arange(6_000)
# The values crowd into a hundredth of their range, so the noise in their mean moves hundreds of rows.
ROWS = pl.DataFrame({"id": _PLACES // 2, "x": 500 + (_PLACES * 37 % 1000) / 100, "site": _PLACES % 3}).with_columns(
    day=pl.date(2026, 1, 1) + pl.duration(days=pl.col("id") % 50),
    common=pl.format("k{}", "site"),
    rare=pl.when(pl.col("id") < 1_500).then(pl.lit("usual")).otherwise(pl.format("k{}", "id")),
)
COLUMNS = {
    "x": {"type": "float", "bounds": [0, 1000]},
    "site": {"type": "int", "bounds": [0, 2]},
    "day": {"type": "date", "bounds": ["2026-01-01", "2026-12-31"]},
    "common": {"type": "text"},
    "rare": {"type": "text"},
}
ABOVE = "FROM t WHERE x > (SELECT AVG(x) FROM t)"
BY = "SELECT COUNT(*) AS n FROM (SELECT x, AVG(x) OVER (PARTITION BY {}) AS mean FROM t) WHERE x > mean"


def ends(sql, epsilon=1, unit="row"):
    data = Dataset(ROWS, name="t", unit=unit, columns=COLUMNS, budget={"epsilon": 1e9, "delta": 0.1})
    return data.query(sql, epsilon, 1e-6, seed=0).table.select("n_low", "n_high").row(0)


def exact(sql):
    return duckdb.connect().register("t", ROWS).sql(sql).pl()["n"][0]


@pytest.mark.parametrize(
    ("sql", "unit", "epsilon"),
    [
        (f"SELECT COUNT(*) AS n {ABOVE}", "row", 1),
        (f"SELECT COUNT(*) AS n {ABOVE}", "id", 30),
        (f"SELECT SUM(n) AS n FROM (SELECT site, COUNT(*) AS n {ABOVE} GROUP BY site)", "row", 1),
        ("SELECT COUNT(*) AS n FROM t, (SELECT AVG(x) AS a, AVG(x + 2) AS b FROM t) WHERE x BETWEEN a AND b", "row", 2),
        (BY.format("common"), "row", 10),
    ],
)
def test_the_interval_reaches_the_answer_for_the_exact_mean(sql, unit, epsilon):
    low, high = ends(sql, epsilon, unit)
    assert low <= exact(sql) <= high < low + 3_000


def test_a_doubtful_choice_of_groups_is_allowed_for():
    sql = (
        "SELECT COUNT_IF(site = 0) AS n FROM t WHERE site IN (SELECT site FROM t GROUP BY 1 ORDER BY COUNT(*) LIMIT 2)"
    )
    low, high = ends(sql)
    assert low < 100 < 1_900 < high < 2_500  # The sites tie, so the answer is 0 or 2,000.


@pytest.mark.parametrize(
    "sql",
    [
        BY.format("rare"),
        "SELECT COUNT(*) / SUM(COUNT(*)) OVER () AS n FROM t WHERE day = (SELECT MAX(day) FROM t) GROUP BY site",
        "SELECT COUNT(*) AS n FROM t WHERE site > (SELECT site FROM t GROUP BY 1 ORDER BY COUNT(*) LIMIT 1)",
        "SELECT COUNT(*) AS n FROM t WHERE (SELECT COUNT(*) > 6000 FROM t)",
    ],
)
def test_an_end_is_open_where_no_version_stands_for_the_exact_result(sql):
    assert ends(sql) == (0, None)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT COUNT(*) AS n {ABOVE}",
        "SELECT COUNT(*) AS n FROM t WHERE day > (SELECT MEDIAN(day) + INTERVAL 1 HOUR FROM t)",
    ],
)
def test_a_certain_stage_adds_no_width(sql):
    assert ends(sql, 1e6) == (exact(sql),) * 2


def test_a_list_of_keys_has_nothing_to_measure_again():
    data = Dataset(ROWS, name="t", unit="row", columns=COLUMNS, budget={"epsilon": 10, "delta": 0.1})
    assert data.query(f"SELECT DISTINCT common {ABOVE}", 10, 1e-6, seed=0).table["common"].to_list() == [
        "k0",
        "k1",
        "k2",
    ]
