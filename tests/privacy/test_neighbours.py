"""Every mechanism of a query, replayed on tables that differ by one hostile unit."""

from dataclasses import replace
from datetime import date
from unittest import mock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plb_engine.queries.batch import QueryBatch
from plb_engine.queries.estimates import Estimate
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from queries.generated import selects, within_people
from queries.shop import COLUMNS, RARE, UNITS, Shop, hostile_units, one_unit, orders
from queries.test_noisy_sql import STATEMENTS
from replay import check_neighbours

pytestmark = pytest.mark.usefixtures("quick_ledger")

# Basic accounting with no delta forces Laplace noise, and gdp accounting forces Gaussian.
LAPLACE, GAUSSIAN, EITHER = (0, "basic"), (1e-6, "gdp"), (1e-6, "basic")
MECHANISMS = {
    "totals": "SELECT site, COUNT(*), SUM(score), AVG(amount), STDDEV(age) FROM shop GROUP BY site",
    "weights": """SELECT site, SUM(age * amount) / SUM(age), weighted_avg(score, amount), weighted_median(score, age),
        weighted_quantile(amount, balance, 0.9) FROM shop GROUP BY site""",
    "products": "SELECT CORR(amount, score), SUM(amount * age) / SUM(age) FROM shop",
    "value bounds": "SELECT member, AVG(balance), MEDIAN(balance) FROM shop GROUP BY member",
    "open keys": "SELECT product, member, COUNT(*) FROM shop GROUP BY ALL ORDER BY 3 DESC LIMIT 5",
    "quantiles": "SELECT site, QUANTILE_CONT(amount, [0.1, 0.5]), MIN(age), MAX(age) FROM shop GROUP BY site",
    "distinct": "SELECT site, COUNT(DISTINCT product) FROM shop GROUP BY ROLLUP (site)",
    "margins": "SELECT site, member, SUM(amount), MEDIAN(age) FROM shop GROUP BY CUBE (site, member)",
    "tables": """SELECT site, age // 10 AS decade, age, member, score > 0 AS gain, COUNT(*), AVG(amount), SUM(score),
        MAX(age) FROM shop GROUP BY GROUPING SETS ((site, decade), (age, member), (site, gain), (member, gain))""",
    "lookup": "SELECT region, SUM(amount * rate) FROM shop JOIN sites ON place = site GROUP BY region",
    "stages": """SELECT site, COUNT(*) FROM shop
        JOIN (SELECT site, AVG(amount) AS mean FROM shop GROUP BY 1) USING (site)
        WHERE amount > mean GROUP BY site""",
    "windows": """SELECT dayname(day), isodow(day), COUNT(*) / (SELECT COUNT(*) FROM shop WHERE age > 30)
        FROM shop WHERE age > 30 GROUP BY ALL QUALIFY rank() OVER (ORDER BY SUM(amount)) < 5""",
}
GIANT = {
    "amount": [float("inf")],
    "score": [-1e300, float("nan"), 4.0],
    "balance": [1e18, -1e-5],
    "age": [2**63 - 1],
    "site": ["north", "south", "north", RARE, None],
    "product": ["ab", *(f"{RARE} {number}" for number in range(150))],
}


def asking(sql, epsilon, noise, **options):
    delta, accounting = noise
    return lambda shop: shop.dataset(accounting).query(sql, epsilon, delta, **options)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize(
    ("unit", "epsilon", "noise"),
    [
        ("row", 1, GAUSSIAN),
        ("row", 1e6, LAPLACE),
        ("person", 3, LAPLACE),
        ("person", 1e6, GAUSSIAN),
        ("limited", 3, GAUSSIAN),
        ("month", 0.1, LAPLACE),
    ],
    ids=str,
)
def test_a_giant_moves_no_mechanism_past_its_charge(mechanism, unit, epsilon, noise):
    shop = Shop(orders(600), unit)
    noise = EITHER if mechanism == "open keys" and noise is LAPLACE else noise
    giant = one_unit(1 if unit == "row" else 2000, **GIANT)
    check_neighbours(asking(MECHANISMS[mechanism], epsilon, noise), shop.plus(giant), shop)


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT site, SUM(amount) / COUNT(*), STDDEV(score), weighted_median(age, amount)
        FROM shop GROUP BY ROLLUP (site)""",
        """SELECT site, AVG(amount) FILTER (age > 30) - AVG(amount) FILTER (age > 20),
        SUM(amount) / (SELECT AVG(minutes) FROM visits WHERE minutes > 0) FROM shop GROUP BY site""",
    ],
    ids=["cells", "across"],
)
@pytest.mark.parametrize(("unit", "epsilon", "noise"), [("row", 1e6, LAPLACE), ("person", 300, GAUSSIAN)], ids=str)
def test_a_giant_moves_no_sampling_error_past_its_charge(sql, unit, epsilon, noise):
    shop, giant = Shop(orders(200), unit), one_unit(1 if unit == "row" else 2000, **GIANT)
    with mock.patch("plb_engine.queries.composites.redrawn", lambda _, value, __: Estimate(value, value, value)):
        check_neighbours(asking(sql, epsilon, noise, interval="population"), shop.plus(giant), shop)


@pytest.mark.parametrize(
    ("unit", "epsilon", "noise"), [("row", 20, EITHER), ("person", 100, GAUSSIAN), ("limited", 100, EITHER)], ids=str
)
def test_a_giant_moves_no_second_measurement_of_a_later_step_past_its_charge(unit, epsilon, noise):
    sql = """SELECT site, SUM(amount), COUNT(DISTINCT user_id) FILTER (age > 30), MEDIAN(age) FROM shop
        JOIN (SELECT member::TEXT || age % 1 AS kind, AVG(amount) AS mean, AVG(age) AS old FROM shop GROUP BY 1)
        ON kind = member::TEXT || age % 1 WHERE amount > mean OR age > old GROUP BY site"""
    shop, giant = Shop(orders(600, nulls=0), unit), one_unit(1 if unit == "row" else 300, age=[90], member=[True])
    run = check_neighbours(
        asking(sql.replace("user_id", "product") if unit == "row" else sql, epsilon, noise), shop.plus(giant), shop
    )
    assert sum(any(name.endswith("stage_error") for name, _ in callers) for callers in run.callers) > 12


@pytest.mark.parametrize("sql", STATEMENTS)
def test_a_giant_moves_no_part_of_a_statement_past_its_charge(sql):
    """Intervals are left out, as they are slow and are made of the same noisy values."""
    shop = Shop(orders(200))
    with mock.patch("plb_engine.queries.composites.redrawn", lambda _, value, __: Estimate(value, value, value)):
        check_neighbours(asking(sql, 30, EITHER), shop.plus(one_unit(150, **GIANT)), shop)


@pytest.mark.parametrize(
    ("unit", "source"), [(unit, source) for unit in ("limited", "month") for source in within_people(unit)]
)
def test_windows_picks_and_exists_keep_a_giant_to_itself(unit, source):
    """By month, the giant is a person who has other months too."""
    shop = Shop(pl.concat([orders(100), orders(9).with_columns(user_id=pl.lit(-1, pl.Int64))]), unit)
    giant = one_unit(300, -1 if unit == "month" else 0, day=[date(2024, 6, 1)], **GIANT)
    sql = f"SELECT site, COUNT(*), SUM(amount), AVG(score), COUNT(DISTINCT product) FROM {source} GROUP BY site"
    check_neighbours(asking(sql, 1e6, LAPLACE), shop.plus(giant), shop)


def test_a_false_claim_that_ids_are_one_person_s_lets_no_giant_out():
    sql = """SELECT COUNT(*), AVG(clamp(n, 0, 9)) FROM shop JOIN (SELECT product, COUNT(*) AS n FROM shop GROUP BY 1)
        USING (product) WHERE product IN (SELECT product FROM shop WHERE age > 30)"""
    shop = Shop(orders(100))
    with mock.patch.dict(COLUMNS, product={"type": "text", "within_unit": True}):
        check_neighbours(asking(sql, 1e6, LAPLACE), shop.plus(one_unit(300, product=["ab", "b7"])), shop)


@st.composite
def neighbours(draw):
    unit = draw(st.sampled_from(list(UNITS)))
    shop = Shop(orders(draw(st.sampled_from([200, 30, 1, 0])), draw(st.integers(0, 9))), unit)
    if draw(st.booleans()):
        shop = shop.plus(draw(hostile_units(unit, user_id=-1)).head(300))
    pair = [shop, shop.plus(draw(hostile_units(unit)).head(600))]
    return draw(st.permutations(pair)), draw(selects(unit, wild=True))


@settings(max_examples=40)
@given(neighbours(), st.sampled_from([0.05, 2, 50, 1e6]), st.sampled_from([EITHER, GAUSSIAN]))
def test_generated_queries_on_generated_neighbours(case, epsilon, noise):
    shops, select = case
    check_neighbours(asking(select.sql(), epsilon, noise), *shops)


@pytest.mark.parametrize("noise", [LAPLACE, GAUSSIAN])
def test_a_measured_loss_is_paid_for(noise):
    heavy = pl.concat([orders(3000), orders(1500, seed=1, most_rows=100).with_columns(-pl.col("user_id"))])
    sql = "SELECT age, change, COUNT(*) FROM shop GROUP BY ALL"
    run = check_neighbours(asking(sql, 0.5, noise), Shop(heavy).plus(one_unit(5000)), Shop(heavy))
    assert len({line for (module, line), *_ in run.callers if module.endswith("mechanisms.totals")}) == 2


def test_a_warning_about_a_dirty_column_follows_from_noisy_values():
    dirty = Shop(orders(2000).with_columns(pl.col("amount") * 2))
    odd_one = one_unit(500, amount=[1e9], site=[RARE], age=[-1])
    run = check_neighbours(asking(MECHANISMS["totals"], 5, LAPLACE), dirty, dirty.plus(odd_one))
    assert any("shop.amount lay beyond its bounds" in warning for warning in run.value.warnings)


@pytest.mark.parametrize("noise", [EITHER, GAUSSIAN])
def test_one_more_month_of_a_person_is_one_unit(noise):
    shop = Shop(pl.concat([orders(100), one_unit(40, day=[date(2024, 1, 5), date(2024, 3, 1)])]), "month")
    february = one_unit(90, day=[date(2024, 2, 1), date(2024, 2, 29)], amount=[200.0])
    sql = """SELECT COUNT(DISTINCT user_id), AVG(total), MAX(total)
        FROM (SELECT user_id, SUM(amount) AS total FROM shop GROUP BY user_id, date_trunc('month', day))"""
    check_neighbours(asking(sql, 1e6, noise), shop, shop.plus(february))


def test_the_keys_that_others_support_stay_the_same_when_they_hold_too_many():
    crowd = [one_unit(400, user_id=i, product=[str(n) for n in range(400)], member=[True, False]) for i in range(1, 30)]
    shop = Shop(pl.concat(crowd))
    blank = one_unit(3, product=[None, RARE], member=[None], balance=[None, -0.0])
    sql = "SELECT product, member, floor(balance) FROM shop GROUP BY ALL"
    check_neighbours(asking(sql, 1, GAUSSIAN), shop, shop.plus(blank))


@pytest.mark.parametrize("noise", [EITHER, GAUSSIAN])
def test_a_job_of_several_queries_fits_one_charge(noise):
    queries = MECHANISMS | {"more keys": "SELECT floor(balance / 100), COUNT(DISTINCT user_id) FROM shop GROUP BY 1"}

    def run(shop):
        spec = shop.dataset(noise[1]).spec
        plan = plan_job(spec, [QueryBatch.compile(spec, queries, counts_units=True)], 20, noise[0])
        return replace(release(plan, RunOptions()), plan=None, id=None)

    shop = Shop(orders(600))
    check_neighbours(run, shop, shop.plus(one_unit(2000, **GIANT)))
