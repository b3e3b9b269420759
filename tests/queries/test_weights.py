"""Survey weights, and bounds that are only outer limits. Runs are seeded, so these cannot fail by chance."""

import duckdb
import numpy as np
import polars as pl
import pytest

import plb_engine as plb
from plb_engine.errors import InputError
from replay import check_neighbours

pytestmark = pytest.mark.usefixtures("quick_ledger")


def households(size=12_000):
    random = np.random.default_rng(3)
    age = pl.Series(random.integers(18, 91, size)).scatter(np.arange(0, size, 10), None)
    pay = random.gamma(2, 900, size)
    columns = {"id": np.arange(size) // 2, "region": np.arange(size) % 4, "w": random.gamma(3, 30, size) + 1}
    return pl.DataFrame({**columns, "pay": pay, "age": age})


ROWS = households()


def survey(rows=ROWS, unit="row", **clip):
    columns = {
        "region": {"type": "int", "bounds": [0, 4]},
        "w": {"type": "float", "bounds": [1, 50_000], **clip},
        "pay": {"type": "float", "bounds": [0, 10**6], **clip},
        "age": {"type": "int", "bounds": [18, 90]},
    }
    return plb.Dataset(rows, name="t", unit=unit, budget={"epsilon": 10**9, "delta": 0.1}, columns=columns)


def by_region(data, aggregate, epsilon, seed=0):
    return data.query(f"SELECT region, {aggregate} AS y FROM t GROUP BY region", epsilon, 1e-6, seed=seed)


def exact(aggregate):
    rows = duckdb.connect().register("t", ROWS).sql(f"SELECT {aggregate} FROM t GROUP BY region ORDER BY region")
    return np.array(rows.fetchall(), float)[:, 0]


@pytest.mark.parametrize(("unit", "clip"), [("row", {}), ("row", {"clip": "auto"}), ("id", {})])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("weighted_avg(age, w)", "weighted_avg(age, w)"),
        ("SUM(age * w) / SUM(w)", "SUM(age * w) / SUM(w)"),  # A row with no age still has its weight.
        (
            "SUM(w * pay) FILTER (age > 40) / NULLIF(SUM(w) FILTER (age > 40), 0)",
            "weighted_avg(IF(age > 40, pay, NULL), w)",
        ),
    ],
)
def test_weighted_means_equal_duckdb_and_are_null_in_an_empty_group(unit, clip, ours, theirs):
    *means, empty = by_region(survey(unit=unit, **clip), ours, 10**7).table["y"]
    assert (means, empty) == (pytest.approx(exact(theirs), rel=1e-3), None)


@pytest.mark.parametrize("unit", ["row", "id"])
def test_weighted_quantiles_equal_numpy_s(unit):
    result = survey(unit=unit).query("SELECT weighted_median(pay, w), weighted_quantile(age, w, 0.2) FROM t", 10**7)
    aged = ROWS.drop_nulls()
    median = np.quantile(ROWS["pay"], 0.5, weights=ROWS["w"], method="inverted_cdf")
    fifth = np.quantile(aged["age"], 0.2, weights=aged["w"], method="inverted_cdf")
    assert result.table.row(0)[::3] == (pytest.approx(median, abs=2), fifth)


def test_a_ratio_of_sums_stays_within_the_bounds_of_its_values_and_points_to_the_cure():
    result = by_region(survey(), "SUM(w * age) / SUM(w)", 0.02)
    assert result.table["y"].is_between(18, 90).all(ignore_nulls=False)
    assert any("`clip: auto`" in note for note in result.notes)


@pytest.mark.parametrize("aggregate", ["SUM(w)", "AVG(pay)", "SUM(w * pay) / SUM(w)"])
def test_a_clip_that_is_chosen_privately_cuts_the_error_and_its_intervals_hold(aggregate):
    truth, errors = exact(aggregate), []
    for data in (survey(), survey(clip="auto")):
        value, low, high = np.array([by_region(data, aggregate, 1, seed).table[:4, 1:] for seed in range(8)], float).T
        errors.append(np.median(np.abs(value.T / truth - 1)))
    assert errors[1] < min(0.02, errors[0] / 8)
    assert np.mean((truth >= low.T) & (truth <= high.T)) >= 0.85


def test_the_result_gives_the_clip_in_the_column_s_units():
    (clip,) = [note for note in by_region(survey(clip="auto"), "SUM(w)", 1).notes if "counts for at most" in note]
    assert 200 <= float(clip.split("at most ")[1].split(" of w")[0]) <= 800


@pytest.mark.parametrize("unit", ["row", "id"])
def test_one_unit_at_the_outer_limits_moves_no_step_past_its_charge(unit):
    giant = pl.DataFrame({"id": [-1], "region": [0], "w": [1e9], "pay": [1e9], "age": [90]})
    sql = "SELECT region, COUNT(*), AVG(pay), weighted_avg(pay, w), weighted_median(pay, w) FROM t GROUP BY region"
    rows = ROWS.head(2000)
    larger = pl.concat([rows, *[giant] * (1 if unit == "row" else 50)])
    check_neighbours(lambda each: survey(each, unit, clip="auto").query(sql, 3, 1e-6), rows, larger)


def test_a_check_points_to_the_columns_whose_bounds_are_loose():
    assert [line[:4] for line in repr(survey().check()).splitlines() if "clip: auto" in line] == ["w: 9", "pay:"]
    assert "clip" not in repr(survey(clip="auto").check())


@pytest.mark.parametrize("column", [{"type": "float"}, {"type": "text"}, {"type": "int", "bounds": [0, 1], "clip": 5}])
def test_a_clip_needs_a_bounded_number(column):
    with pytest.raises(InputError, match="clip"):
        plb.Dataset(ROWS, name="t", unit="row", budget={"epsilon": 1}, columns={"w": {"clip": "auto"} | column})


@pytest.mark.parametrize(
    "sql",
    ["SELECT weighted_avg(pay) FROM t", "SELECT AVG(m) FROM (SELECT weighted_avg(pay, w) AS m FROM t GROUP BY id)"],
)
def test_a_misused_weighted_aggregate_says_what_to_write(sql):
    with pytest.raises(InputError, match="Write"):
        survey(unit="id").query(sql, 1)


def test_a_plan_that_is_told_a_column_s_size_forecasts_its_error(tmp_path):
    columns = {"w": {"type": "float", "bounds": [1, 50_000]}}
    dataset = {"name": "t", "source": "t.csv", "unit": "row", "budget": {"epsilon": 9}, "columns": columns}
    (tmp_path / "t.yaml").write_text(repr(dataset))
    job = {"dataset": "t.yaml", "budget": {"epsilon": 1}, "queries": {"q": "SELECT SUM(w) AS y FROM t"}}
    (tmp_path / "job.yaml").write_text(repr(job))
    plan = plb.Job.from_yaml(tmp_path / "job.yaml").plan(10_000)
    (error,) = plan.assuming(typical={"W": 100}).as_dict()["expected_errors"]
    assert error["relative_margin"] == pytest.approx(3 * 50_000 / (10_000 * 100), rel=0.2)
    with pytest.raises(InputError, match="--typical"):
        plan.assuming(typical={"x": 1}).as_dict()


def test_a_plan_for_a_clip_follows_the_spread_of_the_weights(tmp_path):
    columns = {"region": {"type": "int", "bounds": [0, 39]}, "w": {"type": "float", "bounds": [0, 1e6], "clip": "auto"}}
    dataset = {"name": "t", "source": "t.csv", "unit": "row", "budget": {"epsilon": 99}, "columns": columns}
    (tmp_path / "t.yaml").write_text(repr(dataset))
    sql = "SELECT region, SUM(w) AS y FROM t GROUP BY region"
    (tmp_path / "job.yaml").write_text(repr({"dataset": "t.yaml", "budget": {"epsilon": 1}, "queries": {"q": sql}}))
    rows = ROWS.select("w", region=pl.int_range(pl.len()) % 40)
    rows.write_csv(tmp_path / "t.csv")
    truth, data = rows.group_by("region").sum().sort("region")["w"], plb.Dataset.from_yaml(tmp_path / "t.yaml")
    seen = np.quantile([(data.query(sql, 1, seed=seed).table["y"][:40] - truth).abs() for seed in range(5)], 0.95)
    plan = plb.Job.from_yaml(tmp_path / "job.yaml").plan(rows.height)
    (told,), (guessed,) = (plan.assuming(typical=each).forecast.errors for each in ({"w": "91 +- 52"}, None))
    assert told.least_margin == told.margin == pytest.approx(seen, rel=0.4)
    assert guessed.least_relative_margin < seen / truth.median() < guessed.relative_margin
