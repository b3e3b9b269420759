"""Intervals for the population, against statsmodels' clustered errors and populations whose values are known."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from plb_engine import Dataset, Job
from plb_engine.errors import InputError
from replay import command_line

COLUMNS = {
    "x": {"type": "float", "bounds": [0, 200]},
    "w": {"type": "float", "bounds": [0, 5]},
    "arm": {"values": [0, 1]},
    "flip": {"values": [0, 1]},
    "many": {"type": "int", "bounds": [0, 2999]},
    "word": {"type": "text"},
    "day": {"type": "date"},
}
BUDGET = {"epsilon": 10**12, "delta": 0.1}
POLICY = {"schema_version": "release-policy/v1", "id": "lift", "enabled": True, "require_privacy_audit": False}
MEANS = "SELECT AVG(x) FILTER (WHERE {0} = 1) - AVG(x) FILTER (WHERE {0} = 0) FROM t"
SPELLINGS = [
    MEANS,
    "SELECT AVG(CASE WHEN {0} = 1 THEN x END) - SUM(x * (1 - {0}::INT)) / COUNT_IF({0} = 0) FROM t",
    "SELECT AVG(x) - LAG(AVG(x)) OVER (ORDER BY {0}) FROM t GROUP BY {0} QUALIFY {0} = 1",
    "SELECT SUM((2 * k::INT - 1) * m) FROM (SELECT {0} AS k, AVG(x) AS m FROM t GROUP BY 1)",
    "SELECT (SELECT AVG(x) FROM t WHERE {0} = 1) - (SELECT AVG(x) FROM t WHERE {0} = 0)",
]


def people(count, seed=0, most_rows=6):
    """Most of a skewed value's spread is its person's. `arm` is a coin toss for each person, `flip` for each row."""
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(count), random.integers(1, most_rows + 1, count))
    x = np.exp(2 + random.normal(0, 0.7, count)[ids] + random.normal(0, 0.3, len(ids))).clip(0, 200)
    arm, flip, many = random.integers(2, size=count)[ids], random.integers(2, size=len(ids)), ids % 3000
    rows = pl.DataFrame(
        {"id": ids, "x": x, "w": random.uniform(1, 5, len(ids)), "arm": arm, "flip": flip, "many": many}
    )
    return rows.with_columns(word=pl.col("many").cast(pl.String), day=pl.date(2026, 1 + pl.col("flip"), 1))


@cache
def panel():
    return people(2000)


def dataset(rows, **settings):
    return Dataset(rows, **{"name": "t", "unit": "id", "columns": COLUMNS, "budget": BUDGET} | settings)


def ask(rows, sql, epsilon=1e6, delta=None, seed=0, **settings):
    """The last output's value and ends in each row."""
    table = dataset(rows, **settings).query(sql, epsilon, delta, interval="population", seed=seed).table
    return table[:, -3:].cast(pl.Float64).to_numpy()


def clustered(rows, *terms, y="x", weights=1.0, by="id"):
    """The last coefficient, and the ends of its interval."""
    design = np.column_stack([np.ones(rows.height), *(rows[term] for term in terms)])
    fit = sm.WLS(rows[y].to_numpy(), design, weights).fit(cov_type="cluster", cov_kwds={"groups": rows[by].to_numpy()})
    return fit.params[-1], *fit.conf_int()[-1]


def assert_alike(found, expected, within=0.02):
    assert list(found) == pytest.approx(list(expected), abs=within * (expected[2] - expected[0]))


@pytest.mark.usefixtures("quick_ledger")
class TestWithNoNoise:
    @pytest.mark.parametrize(("sql", "arm"), [(MEANS, "arm"), *((sql, "flip") for sql in SPELLINGS)])
    def test_a_difference_has_the_clustered_error_however_it_is_written(self, sql, arm):
        assert_alike(*ask(panel(), sql.format(arm)), clustered(panel(), arm))

    def test_a_mean_a_weighted_mean_a_slope_and_a_rate(self):
        rows = panel()
        assert_alike(*ask(rows, "SELECT AVG(x) FROM t", contribution={"max_rows": 6}), clustered(rows))
        assert_alike(*ask(rows, "SELECT SUM(w * x) / SUM(w) FROM t"), clustered(rows, weights=rows["w"].to_numpy()))
        assert_alike(*ask(rows, "SELECT REGR_SLOPE(x, w) FROM t"), clustered(rows, "w"))
        each = rows.group_by("id").agg(x=(pl.col("x").max() > 10).cast(pl.Float64))
        assert_alike(
            *ask(rows, "SELECT COUNT(DISTINCT id) FILTER (x > 10) / COUNT(DISTINCT id) FROM t"), clustered(each)
        )
        per_person = "SELECT AVG((most > 10)::INT) FROM (SELECT id, MAX(x) AS most FROM t GROUP BY id)"
        assert_alike(*ask(rows, per_person), clustered(each))

    @pytest.mark.parametrize("accounting", ["basic", "gdp"])
    def test_margins_count_a_person_in_several_cells_once(self, accounting):
        sql, rows = "SELECT flip, AVG(x) FROM t GROUP BY ROLLUP (flip)", panel()
        found = ask(rows, sql, delta=1e-6, budget=BUDGET | {"accounting": accounting})
        for own, some in zip(found, (rows.filter(flip=0), rows.filter(flip=1), rows), strict=True):
            assert_alike(own, clustered(some))

    def test_rows_that_are_units_are_matched_across_subqueries(self):
        rows = panel().with_columns(gap=pl.col("x") - pl.col("x") * 0.9 - pl.col("w")).with_row_index()
        sql = "SELECT (SELECT AVG(x) FROM t WHERE w > 0) - (SELECT AVG(x * 0.9 + w) FROM t WHERE x >= 0)"
        assert_alike(*ask(rows, sql, unit="row"), clustered(rows, y="gap", by="index"))

    def test_two_arms_in_one_formula_share_their_bound(self):
        rows = panel().filter((pl.col("arm") == 1) | pl.col("id").is_first_distinct())
        sql = "SELECT COUNT_IF(arm = 1) - COUNT_IF(arm = 0) AS gap FROM t"
        table, population = (dataset(rows).query(sql, 1e6, interval=kind) for kind in ("table", "population"))
        assert population.table["gap"].item() == table.table["gap"].item()
        assert [" 1 row " in each.notes[0] for each in (table, population)] == [True, False]

    def test_a_total_allows_for_the_number_of_people_too(self):
        totals = panel().group_by("id").agg(pl.col("x").sum())["x"].to_numpy()
        reach = 1.96 * np.linalg.norm(totals)
        assert_alike(*ask(panel(), "SELECT SUM(x) FROM t"), totals.sum() + np.array([0, -reach, reach]))
        assert_alike(*ask(panel(), "SELECT COUNT(DISTINCT id) FROM t"), [2000, 2000 - 88, 2000 + 88])

    @pytest.mark.parametrize("share", [0.5, 0.9])
    def test_a_quantile_reaches_as_far_as_its_rank_may_move(self, share):
        rows = panel()
        value = rows["x"].quantile(share, "linear")
        _, *ranks = clustered(rows.with_columns(x=(pl.col("x") <= value).cast(pl.Float64)))
        expected = [value, *np.quantile(rows["x"], ranks)]
        assert_alike(*ask(rows, f"SELECT QUANTILE_CONT(x, {share}) FROM t"), expected, within=0.06)

    def test_a_median_deep_in_a_tie_stays_there_and_one_at_its_edge_does_not(self):
        rows = people(1000, most_rows=1)
        assert ask(rows, "SELECT MEDIAN(many % 3) FROM t").tolist() == [[1, 1, 1]]
        assert ask(rows, "SELECT QUANTILE_DISC(many % 2, 0.49) FROM t").tolist() == [[0, 0, 1]]

    def test_what_a_sample_may_have_missed_is_allowed_for(self):
        ((_, _, rate),), ((_, _, count),) = (
            ask(people(100, most_rows=1), f"SELECT {aggregate} FROM t")
            for aggregate in ("AVG((x > 199)::INT)", "COUNT_IF(x > 199)")
        )
        assert rate >= 0.03
        assert count >= 3
        ((_, low, high),) = ask(panel(), "SELECT AVG(x) FROM t WHERE many = 7")
        assert (low, high) == (0, 200)

    def test_a_divisor_that_sampling_could_make_zero_leaves_the_ends_empty(self):
        ((value, *ends),) = ask(panel(), "SELECT COUNT(*) / COUNT(DISTINCT id) FILTER (many < 2) FROM t")
        assert value > 0
        assert np.isnan(ends).all()

    def test_too_many_open_keys_to_link_leave_the_ends_empty(self):
        rows = pl.concat([people(2100, most_rows=1).with_columns(pl.col("id") + 3000 * copy) for copy in range(3)])
        sql = "SELECT word, SUM(COUNT(*)) OVER () AS n FROM t GROUP BY word"
        result = dataset(rows).query(sql, 1e6, 1e-3, interval="population")
        assert result.table.select("n", "n_low", "n_high").unique().rows() == [(6300, None, None)]
        assert any("empty ends" in warning for warning in result.warnings)


@pytest.mark.usefixtures("quick_ledger")
def test_with_noise_coin_toss_groups_seldom_differ():
    """Each fresh sample is one cell. At a true 5%, 40 of 300 is under one chance in ten million."""
    rows, sql = people(90_000, most_rows=2), MEANS.format("arm").replace("SELECT", "SELECT many % 300,") + " GROUP BY 1"
    settings = {"contribution": {"max_rows": 2}, "columns": COLUMNS | {"x": {"type": "float", "bounds": [0, 30]}}}
    values, lows, highs = ask(rows, sql, 10, **settings).T
    assert len(values) == 300
    assert np.sum((lows > 0) | (highs < 0)) < 40
    assert np.median(highs - lows) < 1.5 * 2 * 1.96 * values.std()


@pytest.mark.parametrize(
    ("sql", "settings", "cause"),
    [
        ("SELECT MAX(x) FROM t", {}, "minimum or maximum"),
        ("SELECT QUANTILE_CONT(x, 0) FROM t", {}, "minimum or maximum"),
        ("SELECT COUNT(DISTINCT word) FROM t", {}, "distinct values"),
        ("SELECT COUNT(*) FROM t WHERE x > (SELECT AVG(x) FROM t)", {}, "noisy result"),
        ("SELECT many, SUM(COUNT(*)) OVER (ORDER BY many) FROM t GROUP BY many", {}, "more than 2,000"),
        ("SELECT AVG(x) FROM t", {"unit": {"column": "id", "per": "date_trunc('month', day)"}}, "several periods"),
    ],
)
def test_what_has_no_honest_interval_is_refused_before_the_charge(sql, settings, cause):
    data = dataset(panel(), **settings)
    with pytest.raises(InputError, match=cause):
        data.query(sql, 1, interval="population")
    assert not [entry for entry in data.history() if entry["kind"] == "charge"]


def test_each_kind_of_interval_is_its_own_release():
    data, sql = dataset(people(300), contribution={"max_rows": 6}), "SELECT AVG(x) AS mean FROM t"
    table, population = (data.query(sql, 1, interval=kind) for kind in ("table", "population"))
    assert not population.is_repeat
    assert data.query(sql, 1).table.equals(table.table)
    assert data.query(sql, 1, interval="population").table.equals(population.table)
    assert not data.query("SELECT 2 * AVG(x) FROM t", 1, interval="population").is_repeat
    with pytest.raises(InputError, match="--interval"):
        data.query(sql, 1, interval="sample")


def test_a_job_says_which_kind_its_intervals_are(tmp_path, capsys):
    panel().write_parquet(tmp_path / "t.parquet")
    described = {"source": "t.parquet", "name": "t", "unit": "id", "columns": COLUMNS, "budget": BUDGET}
    (tmp_path / "t.yaml").write_text(json.dumps(described | {"contribution": {"max_rows": 6}}))
    job = {"dataset": "t.yaml", "budget": {"epsilon": 5}, "queries": {"lift": MEANS.format("arm")}, "release": POLICY}
    path = tmp_path / "job.yaml"
    path.write_text(json.dumps(job))
    assert command_line("run", path, "--interval", "population", "--out", tmp_path / "out") == 0
    assert "Intervals are for the population" in capsys.readouterr().err
    pages = [page.read_text() for page in (tmp_path / "out").glob("*.html")]
    assert len(pages) == 2
    assert all("and for sampling error" in page for page in pages)
    files = [tmp_path / "out" / f"job_receipt{kind}.json" for kind in ("", ".shareable")]
    receipts = [json.loads(each.read_text())["shareable"]["results"]["lift"] for each in files]
    assert [each.get("details", each)["interval"] for each in receipts] == ["population"] * 2
    path.write_text(json.dumps(job | {"interval": "population"}))
    assert Job.from_yaml(path).run(tmp_path / "again").release.is_repeat
    assert "lift: sampling error" in [each["step"] for each in Job.from_yaml(path).plan().steps]
    assert "lift: sampling error" not in [each["step"] for each in Job.from_yaml(path).plan(interval="table").steps]
