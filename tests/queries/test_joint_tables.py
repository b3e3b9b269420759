"""A job's tables over the same rows agree, and their intervals are those of the fit."""

import itertools
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pytest

from plb_engine import Dataset
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError
from plb_engine.execution.loading import load
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import noise_source
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.plan import plan_job

SIZES = {"area": 24, "sex": 2, "age": 18, "trade": 9}
UNITS = {"row": {"unit": "row"}, "person": {"unit": "id"}, "limited": {"unit": "id", "contribution": {"max_rows": 2}}}
PLACES = pl.DataFrame({"code": range(24)}).with_columns(
    county=pl.col("code") ** 2 // 70, state=pl.col("code") ** 2 // 210
)


def whole(low, high):
    return {"type": "int", "bounds": [low, high]}


def census(size=8000):
    random = np.random.default_rng(0)
    keys = {name: np.minimum(random.geometric(min(4 / n, 0.5), size) - 1, n - 1) for name, n in SIZES.items()}
    pay = pl.Series(random.uniform(0, 100, size)).scatter(np.arange(0, size, 9), None)
    return pl.DataFrame({"id": np.arange(size) // 2, **keys, "pay": pay, "gain": random.uniform(-5, 9, size)})


def draws(queries, unit="row", rows=None, epsilon=1, delta=1e-6, runs=1, accounting="basic", **options):
    """Each run's answers, as a list."""
    columns = {name: whole(0, size - 1) for name, size in SIZES.items()}
    columns |= {"pay": {"type": "float", "bounds": [0, 100]}, "gain": {"type": "float"}}
    places = {"source": PLACES, "public": True, "columns": dict.fromkeys(PLACES.columns, whole(0, 23))}
    spec = Dataset(
        census() if rows is None else rows,
        name="t",
        columns=columns,
        slices={"stage": "CASE WHEN age < 3 THEN 'child' ELSE 'adult' END"},
        tables={"places": places},
        budget={"epsilon": 10**9, "delta": 0.01, "accounting": accounting},
        **UNITS[unit],
    ).spec
    batch = QueryBatch.compile(spec, {str(at): sql for at, sql in enumerate(queries)}, **options)
    plan = plan_job(spec, [batch], epsilon, delta)
    with load(plan.reading({"t": open_source(spec.main)}), lambda *_: None) as data:
        runs = [plan.run(uncharged_context(data, plan.cost, Draws(noise_source(seed=seed)))) for seed in range(runs)]
    return [[answers[str(at)] for at in range(len(queries))] for answers in runs]


def tables(queries, *args, **options):
    return [answer.table for answer in draws(queries, *args, **options)[0]]


def by(keys, outputs="COUNT(*) AS n", source="t"):
    return f"SELECT {', '.join([*keys, outputs])} FROM {source}" + " GROUP BY ALL" * bool(keys)


def beside_truth(sql, table, rows):
    """The exact answer, for each row of the table. An empty cell has a count of 0."""
    exact = duckdb.sql(sql.replace("FROM t", "FROM rows")).pl()
    keys = [name for name in exact.columns if f"{name}_low" not in table.columns]
    joined = (
        table.join(exact, keys, "left", suffix="_true", nulls_equal=True)
        if keys
        else table.join(exact, how="cross", suffix="_true")
    )
    return joined.with_columns(pl.col("^(n|total)_true$").fill_null(0))


def gap(one, other, keys, name="n"):
    first, second = (each.group_by(keys).agg(pl.col(name).sum()).sort(keys) for each in (one, other))
    assert first.select(keys).equals(second.select(keys))
    return (first[name] - second[name]).abs().max()


SETS = [keys for size in range(4) for keys in itertools.combinations(SIZES, size)]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("delta", [0, 1e-6])
def test_sparse_tables_agree_and_do_not_swell(unit, delta):
    answers = tables([by(keys) for keys in SETS], unit, epsilon=1 if delta else 2, delta=delta)
    (total,) = {table["n"].sum() for table in answers}
    assert abs(total - 8000) < 200
    assert min(table["n"].min() for table in answers) == 0
    for (keys, one), (others, other) in itertools.combinations(zip(SETS, answers, strict=True), 2):
        if shared := [key for key in keys if key in others]:
            cells = max(one.height, other.height) / np.prod([SIZES[key] for key in shared])
            assert gap(one, other, shared) <= 2 + 2 * cells**0.5


MIXED = [
    by(["sex"]),
    by(["sex", "trade"], "COUNT(*) AS n, SUM(pay) AS total, AVG(pay) AS mean, COUNT(pay) AS paid"),
    by(["age"], "SUM(pay) AS total, SUM(gain) AS gained"),
    by(["trade"], "COUNT(pay) AS paid, SUM(gain) AS gained"),
    by([], "COUNT(*) AS n, AVG(gain) AS mean, STDDEV(pay) AS spread, CORR(pay, age) AS r"),
]


@pytest.mark.parametrize("unit", UNITS)
def test_counts_and_sums_agree_whatever_else_each_table_asks(unit):
    answers = tables(MIXED, unit, epsilon=8)
    for name in ("n", "total", "paid", "gained"):
        totals = [table[name].sum() for table in answers if name in table.columns]
        assert len(totals) > 1
        assert totals == pytest.approx([totals[0]] * len(totals), rel=1e-12)
    large = answers[1].filter(pl.col("paid") > 300)
    assert (large["total"] / large["paid"]).to_list() == pytest.approx(large["mean"].to_list(), rel=0.01)


@pytest.mark.parametrize("unit", UNITS)
def test_with_next_to_no_noise_the_answers_are_exact(unit):
    rows = census().with_columns(sex=pl.when(pl.col("id") > 2).then("sex"))
    for sql, table in zip(MIXED, tables(MIXED, unit, rows, epsilon=10**6), strict=True):
        joined = beside_truth(sql, table, rows)
        assert joined.height == len(duckdb.sql(sql.replace("FROM t", "FROM rows")).fetchall())
        for name in (name.removesuffix("_low") for name in table.columns if name.endswith("_low")):
            known = joined.drop_nulls(f"{name}_true")
            assert known[name].to_list() == pytest.approx(known[f"{name}_true"].to_list(), rel=1e-3, abs=0.02)


@pytest.mark.parametrize("unit", ["row", "person"])
def test_intervals_hold_and_are_no_wider_than_those_of_tables_apart(unit):
    rows, queries = census(), [*MIXED[:2], by(["trade"], "COUNT(*) AS n, AVG(pay) AS mean"), by(["sex", "age"])]
    runs = draws(queries, unit, rows, runs=12, accounting="gdp")
    for at, name in [(0, "n"), (1, "n"), (1, "total"), (1, "mean"), (2, "n"), (2, "mean"), (3, "n")]:
        cells = pl.concat(beside_truth(queries[at], run[at].table, rows) for run in runs)
        assert cells[f"{name}_true"].is_between(cells[f"{name}_low"], cells[f"{name}_high"]).mean() > 0.83
    apart = [sql.replace("FROM t", f"FROM t WHERE age <> {50 + at}") for at, sql in enumerate(queries)]
    together, alone = (
        np.array([(table["n_high"] - table["n"]).median() for table in each])
        for each in ([answer.table for answer in runs[0]], tables(apart, unit, rows, accounting="gdp"))
    )
    # People have one bound for all the tables, which may suit one of them less than its own would.
    assert np.all(together <= alone) if unit == "row" else np.prod(together / alone) < 1


def test_tables_of_unlike_size_agree_under_bounds_of_their_own():
    random = np.random.default_rng(1)
    ids = np.repeat(np.arange(4000), random.poisson(5 * random.lognormal(0, 1, 4000)))
    rows, queries = census(len(ids)).with_columns(id=ids), [by(["area", "age", "sex"]), by(["sex"])]
    for fine, coarse in draws(queries, "person", rows, runs=2):
        assert fine.details["bounding"][0]["bound"] * 2 < coarse.details["bounding"][0]["bound"]
        assert gap(fine.table, coarse.table, ["sex"]) <= 25
        assert fine.table["n"].sum() == coarse.table["n"].sum() == pytest.approx(len(ids), rel=0.1)
        cells = beside_truth(queries[0], fine.table, rows)
        assert cells["n_true"].is_between(cells["n_low"], cells["n_high"]).mean() > 0.9


def test_a_window_adds_up_the_fitted_errors():
    """The grand total is known far better than a sum of independent cells would be."""
    window = "SELECT area, COUNT(*) AS n, SUM(COUNT(*)) OVER () AS everyone FROM t GROUP BY area"
    cells, total = tables([window, by([])], accounting="gdp")
    assert cells["everyone"][0] == total["n"][0]
    width = cells["everyone_high"][0] - cells["everyone_low"][0]
    assert 0.9 < width / (total["n_high"][0] - total["n_low"][0]) < 2


def test_weight_says_which_table_matters_most():
    def reaches(weights):
        queries = [by(["sex", "trade"]), by(["sex", "age"])]
        return [(t["n_high"] - t["n"]).median() for t in tables(queries, accounting="gdp", weights=weights)]

    even, uneven = reaches({}), reaches({"0": Fraction(9)})
    assert uneven[0] < 0.85 * even[0] < even[1] < uneven[1] / 1.5


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("source", "levels"),
    [
        ("t", ["area", "area // 4", "area // 12"]),
        ("t JOIN places ON area = code", ["area", "county", "state"]),
        ("t LEFT JOIN places ON area = code", ["code", "county", "state"]),
    ],
)
def test_hierarchies_add_up(unit, source, levels):
    answers = tables([by([f"{key} AS k"], source=source) for key in levels], unit)
    nesting = duckdb.sql(f"SELECT {', '.join(levels)} FROM (SELECT *, code AS area FROM PLACES)").pl()
    for fine, coarse in [(0, 1), (1, 2)]:
        parents = nesting.select(k=pl.nth(fine), parent=pl.nth(coarse)).unique()
        assert gap(answers[fine].join(parents, "k"), answers[coarse].rename({"k": "parent"}), ["parent"]) == 0


def test_cells_beyond_their_bounds_are_not_forced_into_a_hierarchy():
    rows = census().with_columns(age=pl.when(pl.col("id") < 500).then(pl.lit(-1)).otherwise("age"))
    _, stages = tables([by(["age"]), by(["stage"])], rows=rows)
    assert abs(stages.filter(stage="child")["n"][0] - rows.filter(pl.col("age") < 3).height) < 40


def test_a_grand_total_has_one_interval_as_a_margin_and_by_itself():
    rows = census().with_columns(id=pl.col("id") // (1 + 40 * (pl.col("id") < 400)))
    whole, margins = tables([by([]), "SELECT sex, COUNT(*) AS n FROM t GROUP BY ROLLUP (sex)"], "person", rows)
    assert whole.row(0) == pytest.approx(margins.row(-1)[1:], abs=2)


def test_a_grand_total_of_no_rows_is_shown():
    (table,) = tables(["SELECT sex, COUNT(*) AS n FROM t WHERE sex > 5 GROUP BY ROLLUP (sex)"], epsilon=10**6)
    assert table.rows() == [(None, 0, 0, 0)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_margins_over_open_keys_may_have_no_cell():
    (table,) = tables(["SELECT gain, sex, COUNT(*) AS n FROM t GROUP BY ROLLUP (gain, sex)"], rows=census(20))
    assert table["gain"].is_null().all()


def test_grouping_sets_build_no_cross():
    sets = ", ".join(f"(area * 18 + age + {at})" for at in range(4))
    (table,) = tables([f"SELECT COUNT(*) AS n, MEDIAN(pay) AS m FROM t GROUP BY GROUPING SETS ({sets}, ())"], delta=0)
    assert table.height == 4 * 24 * 18 + 1
    assert table["n"].sum() == 5 * table["n"].max()


@pytest.mark.parametrize("unit", UNITS)
def test_pooled_laplace_steps_fit_their_price_under_rdp(unit):
    assert len({table["n"].sum() for table in tables(MIXED, unit, delta=0, accounting="rdp") if "n" in table}) == 1


@pytest.mark.parametrize("queries", [[by(["area", "age", "trade"])], [by(["area", "age", "trade"]), by(["sex"])]])
def test_unbiased_counts_may_be_negative_and_add_up_to_the_truth(queries):
    table = tables(queries, estimates="unbiased", epsilon=0.5)[0]
    assert table["n"].min() < 0
    assert abs(table["n"].sum() - 8000) < (1500 if len(queries) == 1 else 100)


RULE = "age < 3 AND trade > 0"


@pytest.mark.parametrize("unit", UNITS)
def test_structural_zeros_are_exact_and_their_rows_are_left_out(unit):
    queries = [by(["age", "trade"], "COUNT(*) AS n, AVG(pay) AS mean"), by(["stage", "trade"]), by(["sex"])]
    (answers,) = draws(queries, unit, epsilon=4, structural_zeros=[RULE])
    ages, stages, sexes = (answer.table for answer in answers)
    assert ages.sql(f"SELECT n, n_low, n_high, mean FROM self WHERE {RULE}").rows() == [(0, 0, 0, None)] * 24
    assert stages.filter(pl.col("trade") > 0, stage="child").select("^n.*$").rows() == [(0, 0, 0)] * 8
    assert ages["n"].sum() == stages["n"].sum() == sexes["n"].sum()
    assert abs(sexes["n"].sum() - census().sql(f"SELECT * FROM self WHERE NOT ({RULE})").height) < 100
    assert all("left out" in answer.warnings[0] for answer in answers)


def test_structural_zeros_that_hold_raise_no_warning():
    rows = census().sql(f"SELECT * FROM self WHERE NOT ({RULE})")
    ((answer,),) = draws([by(["age", "trade"])], rows=rows, structural_zeros=[RULE])
    assert not answer.warnings
    assert answer.table.sql(f"SELECT MAX(n_high) FROM self WHERE {RULE}").item() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"estimates": "raw"},
        *({"structural_zeros": [rule]} for rule in ("age", "height > 2", "COUNT(*) > 1", "1) OR (1")),
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        draws([by(["sex"])], **options)
