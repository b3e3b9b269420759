"""Kinds of fault that other private query engines have shipped, each with an input that exposes it."""

import itertools
import math
import pickle
import shutil
from datetime import datetime
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl
import pytest

from plb_engine import BudgetExhausted, Dataset, InputError, RunFailure, budget, mechanism
from plb_engine.accounting.spend import Family, Noise
from plb_engine.execution.grid import ONE
from plb_engine.kernel.draws import Draws
from plb_engine.noise.source import noise_source
from private_steps import Keep
from replay import check_neighbours, command_line, files_in, record

BUDGET = {"epsilon": 1e7, "delta": 1e-3}
RARE = "a rare and rather long key"


def number(low, high, kind="float"):
    return {"type": kind, "bounds": [low, high]}


def table(rows, columns, unit="row", **settings):
    return Dataset(pl.DataFrame(rows), name="t", unit=unit, columns=columns, **{"budget": BUDGET, **settings})


def recorded(dataset, sql, epsilon=1, delta=0):
    run = record(lambda: dataset.query(sql, epsilon, delta))
    assert run.error is None
    return run


def before_noise(dataset, sql):
    """The totals of a query's last step, in rows."""
    return (recorded(dataset, sql).steps[-1].totals / ONE).ravel().tolist()


def nearly_exact(dataset, sql):
    return dataset.query(sql, 1e6, seed=0).table.select(pl.exclude("^.*_(low|high)$")).rows()


def replayed(sql, rows, more, columns, unit="row", epsilon=1, **settings):
    """Check a table against itself with more rows in front."""
    rows = pl.DataFrame(rows)
    neighbour = pl.concat([pl.DataFrame(more, schema=rows.schema), rows])
    return check_neighbours(lambda t: table(t, columns, unit, **settings).query(sql, epsilon), neighbour, rows)


def test_empty_cells_get_independent_noise():
    run = recorded(table({"k": [1]}, {"k": number(1, 600, "int")}), "SELECT k, COUNT(*) FROM t GROUP BY k")
    noise = run.steps[-1].output.ravel()[1:600] / ONE
    assert len(set(noise)) > 590
    assert 0.6 < noise.var() / (2 / 0.97**2) < 1.6


@pytest.mark.parametrize("key", ["k * 0", "k // 30"])
def test_a_bound_holds_after_the_key_is_rewritten(key):
    sql = f"SELECT {key}, SUM(n) FROM (SELECT k, COUNT(*) AS n FROM t GROUP BY u, k) GROUP BY 1"
    rows, giant = {"u": range(1, 101), "k": range(100)}, {"u": [0] * 100, "k": range(100)}
    replayed(sql, rows, giant, {"k": number(0, 99, "int")}, "u", budget=BUDGET | {"accounting": "gdp"})


def test_one_row_does_not_renumber_the_buckets_of_others():
    sql = "SELECT width_bucket(x, 0, 3, 3) AS b, SUM(width_bucket(x, 0, 3, 3)) FROM t GROUP BY b"
    replayed(sql, {"x": [0.5] * 100}, {"x": [2.0]}, {"x": number(0, 3)})


def test_no_count_is_free():
    dataset = table({"n": [5, 5, 5], "m": [0, 3, 3]}, {"n": number(0, 9, "int"), "m": number(0, 9, "int")})
    run = recorded(dataset, "SELECT COUNT(n % m) FROM t")
    assert run.steps[-1].totals.sum() == 2 * ONE != run.steps[-1].output.sum()
    assert run.charges[0].epsilon == 1


def test_nan_as_a_fill_value_does_not_erase_a_total():
    dataset = table({"x": [1.0] * 99 + [None]}, {"x": number(0, 1)})
    ((total,),) = nearly_exact(dataset, "SELECT SUM(COALESCE(x, 0.0 / 0.0)) FROM t")
    assert 98.99 < total < 100.01


def test_a_choice_is_drawn_by_the_mechanism_whose_price_it_pays():
    """Permute-and-flip would give the second score of [1, -1] a share of 0.184, which this price does not cover."""
    choose, trials = mechanism(type="exponential", sensitivity=1, epsilon=1), 200_000
    account = budget(scope="choices", epsilon=20, delta=1e-6, accounting="rdp")
    rho = account.limit.price(choose.cost).amount
    shares = []
    for scores in ([0, 0], [1, -1]):
        (step,) = record(partial(account.consume, choose, scores)).steps
        penalties, starts = np.tile(step.penalties, trials), np.arange(trials) * 2
        drawn = noise_source(seed=0).choose(penalties, np.ones_like(penalties), starts, step.rate)
        weights = np.exp(-float(step.rate) * step.penalties)
        shares.append(weights / weights.sum())
        assert drawn.mean() == pytest.approx(shares[-1][1], abs=0.006)
    assert shares[1][1] == pytest.approx(1 / (1 + math.e), abs=0.001)
    for (p, q), alpha in itertools.product(itertools.permutations(shares), [1.001, 1.5, 2, 10]):
        assert math.log((p**alpha * q ** (1 - alpha)).sum()) / (alpha - 1) <= alpha * rho


def test_tenths_of_a_budget_fit_exactly():
    dataset = table({"x": [1]}, {"x": number(0, 1)}, budget={"epsilon": 0.3})
    for _ in range(3):
        dataset.query("SELECT AVG(x), VAR_POP(x), MEDIAN(x) FROM t", 0.1, fresh=True)
    with pytest.raises(BudgetExhausted):
        dataset.query("SELECT COUNT(*) FROM t", 1e-17)


def test_a_heavy_person_cannot_displace_the_distinct_values_of_others():
    others, heavy = {"u": range(1, 101), "x": range(100)}, {"u": [0] * 100, "x": range(100)}
    sql, columns = "SELECT COUNT(DISTINCT x) FROM t", {"x": {"type": "int"}}
    run = replayed(sql, others, heavy, columns, "u", contribution={"max_rows": 1})
    assert run.steps[-1].totals.sum() == 100 * ONE


def test_finding_bounds_allows_for_people_with_many_rows():
    rows, giant = {"u": range(1, 201), "x": [3.0] * 200}, {"u": [0] * 50, "x": [1e6] * 50}
    replayed("SELECT SUM(x) FROM t", rows, giant, {"x": {"type": "float"}}, "u")


def test_mirrored_bounds_get_the_same_noise():
    up, down = (
        recorded(table({"x": [0.0]}, {"x": number(*bounds)}), "SELECT SUM(x) AS s FROM t")
        for bounds in ([0, 100], [-100, 0])
    )
    assert up.steps[-1].noise == down.steps[-1].noise
    assert all(run.value.table["s_high"][0] - run.value.table["s_low"][0] > 300 for run in (up, down))


@pytest.mark.parametrize("column", [{"type": "float"}, number(0, 0), number(5, 5)])
def test_a_constant_column_is_still_noised(column):
    run = replayed("SELECT SUM(x), AVG(x) FROM t", {"x": [0.0] * 300}, {"x": [5.0]}, {"x": column})
    assert all(np.all(step.output != step.totals) for step in run.steps)


def test_bounds_in_the_wrong_order_are_refused():
    with pytest.raises(InputError):
        table({"x": [1]}, {"x": number(0, 1)}).query("SELECT SUM(clamp(x, 1, 0)) FROM t", 1)


@pytest.mark.parametrize("high", [3, 1])
def test_half_a_whole_range_is_not_rounded_down(high):
    for value in (0, high):
        replayed("SELECT AVG(x) FROM t", {"x": [1] * 5}, {"x": [value]}, {"x": number(0, high, "int")})


def test_the_final_expression_is_clamped():
    sql, columns = "SELECT SUM(clamp(CASE WHEN u = 7 THEN x * 1e9 ELSE 0 END, 0, 10)) FROM t", {"x": number(0, 10)}
    run = replayed(sql, {"u": [1, 2], "x": [5.0, 5.0]}, {"u": [7], "x": [5.0]}, columns, "u", 1e6)
    assert run.value.table.row(0)[0] == pytest.approx(10, abs=0.01)


def test_people_are_bounded_one_by_one():
    rows = {"u": [1] * 7 + [2] * 7, "k": ([0] * 3 + [1] * 4) * 2}
    dataset = table(rows, {"k": number(0, 1, "int")}, "u", contribution={"max_rows": 7})
    assert before_noise(dataset, "SELECT k, COUNT(*) FROM t GROUP BY k") == [6, 8, 0]


def test_a_failed_query_stays_charged(monkeypatch):
    dataset = table({"x": [1]}, {"x": number(0, 1)})
    monkeypatch.setattr(Draws, "perturb", lambda _, totals, noise: int(RARE))
    with pytest.raises(RunFailure, match="The budget was spent") as failure:
        dataset.query("SELECT COUNT(*) FROM t", 1)
    assert dataset.balance().epsilon_spent == 1
    assert RARE not in f"{failure.value} {failure.value.__context__} {failure.value.__cause__}"


def _project(folder, csv):
    folder.mkdir(exist_ok=True)
    (folder / "t.csv").write_text(csv)
    (folder / "t.yaml").write_text(
        "{name: t, source: t.csv, unit: row, budget: {epsilon: 10, delta: 1e-5}, slices: {big: x > 1},"
        " columns: {x: {type: int, bounds: [0, 5]}, k: {type: text}}}"
    )
    return folder / "t.yaml"


def test_a_copy_or_a_slice_has_no_budget_of_its_own(tmp_path):
    Dataset.from_yaml(_project(tmp_path / "first", "x,k\n1,a\n")).query("SELECT COUNT(*) FROM t", 6)
    copy = Dataset.from_yaml(shutil.copytree(tmp_path / "first", tmp_path / "copy") / "t.yaml")
    with pytest.raises(BudgetExhausted):
        copy.query("SELECT COUNT(*) FROM t WHERE big", 6)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
def test_an_unreadable_cell_and_a_rare_key_change_nothing_that_a_command_shows(tmp_path, suffix):
    def run(first_rows):
        dataset = _project(tmp_path, "x,k\n" + first_rows + "1,a common and long key\n2,another common key\n" * 99)
        sql, out = "SELECT k, SUM(x) FROM t GROUP BY k", tmp_path / "out"
        return command_line("query", dataset, sql, "--epsilon", 5, "--out", out / f"t.{suffix}"), files_in(out)

    code, files = check_neighbours(run, f"n/a,{RARE}\n", "").value
    assert (code, list(files)) == (0, [f"t.{suffix}"])


def test_a_withheld_key_is_in_no_byte_of_a_release():
    keys = [RARE, *["a common and long key", "another common key"] * 99]
    run = recorded(table({"k": keys}, {"k": {"type": "text"}}), "SELECT k, COUNT(*) FROM t GROUP BY k", 5, 1e-6)
    everything = pickle.dumps(run.value) + run.value.table.write_ipc(None).getvalue() + run.stored[0]
    assert b"another common key" in everything
    assert b"rather long" not in everything


@pytest.mark.parametrize("key", ["x", "x * -1", "round(x)", "CAST(x AS VARCHAR)"])
def test_one_row_cannot_choose_how_zero_is_spelt(key):
    sql = f"SELECT {key} FROM t GROUP BY 1"
    assert (
        replayed(sql, {"x": [0.0] * 50}, {"x": [-0.0]}, {"x": {"type": "float"}}, epsilon=1e6).value.table.height == 1
    )


def test_one_row_cannot_choose_how_a_category_is_spelt():
    sql, columns = "SELECT k, COUNT(*) FROM t GROUP BY k", {"k": {"values": ["North"]}}
    result = replayed(sql, {"k": ["north"] * 50}, {"k": [" NORTH"]}, columns).value
    assert result.table["k"].to_list() == ["North"]


def test_a_withheld_number_is_in_no_byte_of_a_release():
    rare, common = 0x1122334455667788, 0x0102030405060708
    dataset = table({"k": [rare, *[common, None] * 99]}, {"k": {"type": "int"}})
    run = recorded(dataset, "SELECT CASE WHEN k < 1e18 THEN k END, COUNT(*) FROM t GROUP BY 1", 5, 1e-6)
    everything = pickle.dumps(run.value) + run.value.table.write_ipc(None).getvalue() + run.stored[0]
    assert common.to_bytes(8, "little") in everything
    assert rare.to_bytes(8, "little") not in everything


def test_the_codes_of_a_categorical_source_do_not_reach_a_release():
    def run(first):
        keys = pl.Series([*first, *["b", "a"] * 99], dtype=pl.Categorical(pl.Categories.random()))
        return table({"k": keys}, {"k": {"type": "text"}}).query("SELECT k, COUNT(*) FROM t GROUP BY k", 5)

    keys = check_neighbours(run, [RARE], []).value.table["k"]
    assert (keys.dtype, keys.to_list()) == (pl.String, ["a", "b"])


def test_the_cost_of_means_and_variances_over_private_keys_is_what_was_drawn():
    rows, giant = {"u": range(1, 301), "k": ["a"] * 300, "x": [0.5] * 300}, {"u": [0], "k": [RARE], "x": [1.0]}
    sql = "SELECT k, AVG(x), VAR_SAMP(x), COUNT(*) FROM t GROUP BY k"
    replayed(sql, rows, giant, {"k": {"type": "text"}, "x": number(0, 1)}, "u", 1e3)


def test_an_extreme_value_raises_nothing():
    rows = pl.DataFrame({"at": [datetime(2024, 1, 1)] * 3, "x": [1.0] * 3})
    extreme = pl.DataFrame({"at": pl.Series([9 * 10**18]).cast(pl.Datetime("us")), "x": [-1e300]})
    sql = "SELECT strftime(date_trunc('day', t.at), '%Y-%m-%d'), VAR_POP(x), MAX(t.at), SUM(exp(-x)) FROM t GROUP BY 1"
    replayed(sql, rows, extreme, {"at": {"type": "timestamp"}, "x": {"type": "float"}}, epsilon=1e6)


def test_the_domain_is_not_read_from_the_data():
    columns = {"age": number(18, 20, "int"), "k": {"values": ["a"]}}
    sql, rows = "SELECT age, k, COUNT(*) FROM t GROUP BY ALL", {"age": [19] * 9, "k": ["a"] * 9}
    result = replayed(sql, rows, {"age": [999], "k": [RARE]}, columns).value
    assert result.table.select("age", "k").rows() == [(18, "a"), (19, "a"), (20, "a")]


def test_sums_neither_round_by_order_nor_wrap():
    columns, sql = {"x": number(-1e16, 1e16)}, "SELECT SUM(x) FROM t"
    orders = itertools.permutations([1e16, 1e9, -1e16])
    assert len({tuple(before_noise(table({"x": list(order)}, columns), sql)) for order in orders}) == 1
    huge = table({"x": [2**62, 2**62, 2**62]}, {"x": number(0, 2**62, "int")})
    assert nearly_exact(huge, "SELECT SUM(x * 1.0), SUM(x) > 0 FROM t") == [
        (pytest.approx(3 * 2.0**62, rel=1e-4), True)
    ]


def test_noisy_sums_lie_on_one_grid_whatever_the_truth():
    for truth in (0.0, 1 / 3):
        output = recorded(table({"x": [truth]}, {"x": number(0, 1)}), "SELECT SUM(x) FROM t").steps[-1].output
        assert np.array_equal(output, output.round())


def test_repeated_public_keys_make_one_cell():
    lookup = {"source": pl.DataFrame({"id": [1, 2, 3], "k": ["a", "a", None]}), "public": True}
    tables = {"names": lookup | {"columns": {"id": {"type": "int"}, "k": {"type": "text"}}}}
    dataset = table({"id": [1, 3]}, {"id": {"type": "int"}}, tables=tables)
    assert before_noise(dataset, "SELECT k, COUNT(*) FROM t JOIN names USING (id) GROUP BY k") == [1, 1]


@pytest.mark.parametrize("unit", ["row", "u"])
def test_an_empty_table_takes_the_usual_path(unit):
    empty = pl.DataFrame(schema={"u": pl.Int64, "k": pl.String})
    sql, columns = "SELECT k, COUNT(*) FROM t GROUP BY k", {"k": {"values": ["a", "b"]}}
    replayed(sql, empty, {"u": [1], "k": [None]}, columns, unit)
    run = recorded(table(empty, columns, unit), sql)
    assert run.value.table["k"].to_list() == ["a", "b"]
    assert not any(step.totals.any() for step in run.steps)
    assert run.charges[0].epsilon == Fraction(1)


@pytest.mark.parametrize("limit", [{}, {"contribution": {"max_rows": 1}}])
def test_a_lookup_that_repeats_a_key_cannot_multiply_a_person_past_the_bound(limit):
    lookup = {"source": pl.DataFrame({"id": [1] * 100 + [2]}), "public": True, "columns": {"id": {"type": "int"}}}
    sql, rows = "SELECT COUNT(*) FROM t JOIN many USING (id)", {"u": range(1, 101), "id": [2] * 100}
    replayed(sql, rows, {"u": [0, 0], "id": [1, 1]}, {"id": {"type": "int"}}, "u", tables={"many": lookup}, **limit)


def test_rows_with_no_id_add_nothing():
    dataset = table({"u": [1] + [None] * 1000}, {"u": {"type": "int"}}, "u", contribution={"max_rows": 5})
    assert before_noise(dataset, "SELECT COUNT(*) FROM t") == [1]


def test_having_and_limit_see_noisy_values():
    sql = "SELECT k FROM t GROUP BY k HAVING COUNT(*) > 0 ORDER BY SUM(k) DESC LIMIT 40"
    run = replayed(sql, {"k": [1]}, {"k": [12]}, {"k": number(1, 12, "int")})
    assert run.value.table.height > 2


def test_the_exact_discrete_tail_is_what_the_harness_holds_thresholds_to():
    """Under discrete Laplace noise of scale 1, a key with one supporter reaches 5 with probability 0.01339."""
    for family, dispersion, expected in [
        (Family.LAPLACE, 1, 0.01339),
        (Family.GAUSSIAN, 9, sum(math.exp(-k * k / 18) for k in range(4, 50)) / math.sqrt(18 * math.pi)),
    ]:
        alone, none = (Keep(pl.DataFrame({"k": range(n)}), np.ones(n, int), Noise(family, 1, 1), 5) for n in (1, 0))
        alone.dispersion = Fraction(dispersion)
        assert alone.loss_against(none).threshold_delta == pytest.approx(expected, abs=1e-5)


def test_tables_that_share_a_budget_cannot_protect_different_periods():
    rows, columns = pl.DataFrame({"u": [1], "day": [datetime(2024, 1, 1)]}), {"day": {"type": "date"}}
    daily = {"source": rows, "columns": columns, "unit": {"column": "u", "per": "day"}}
    with pytest.raises(InputError, match="different"):
        table(rows, columns, {"column": "u", "per": "date_trunc('month', day)"}, tables={"daily": daily})
