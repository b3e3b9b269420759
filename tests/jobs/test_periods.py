"""A period stands alone: in what it reads, what it is charged, and when it repeats."""

import json
from dataclasses import replace
from datetime import date, datetime, timedelta

import duckdb
import polars as pl
import pytest

from jobs.project import BY_SITE, MONTHLY, POLICY, purchases, read
from plb_engine import BudgetExhausted, Dataset, InputError, Job, Ledger
from plb_engine.dataset.catalog import sql_tables
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from plb_sql.compiler import compile_query

MARCH = "day BETWEEN '2026-03-01' AND '2026-03-31'"
APRIL = "date_trunc('month', day) = DATE '2026-04-01'"
COUNT = "SELECT COUNT(*) AS n FROM shop"
MONTH = MONTHLY["per"]
SAME = "a.customer = b.customer AND date_trunc('month', a.day) = date_trunc('month', b.day)"
KEPT_TO = {
    f"{COUNT} WHERE {MARCH}": [3],
    f"{COUNT} WHERE {APRIL} AND amount > 3": [4],
    f"{COUNT} WHERE day >= '2026-02-20' AND day < '2026-05-01'": [2, 3, 4],
    f"{COUNT} WHERE year(day) = 2026 AND EXTRACT(month FROM day) IN (1, 5)": [1, 5],
    f"{COUNT} WHERE day::DATE IN ('2026-01-31', '2026-03-01')": [1, 3],
    f"{COUNT} WHERE NOT (day < '2026-03-01' OR day >= '2026-04-01')": [3],
    f"SELECT AVG(k) AS n FROM (SELECT COUNT(*) AS k FROM shop WHERE {MARCH} GROUP BY customer, {MONTH})": [3],
    f"{COUNT} a WHERE {APRIL} AND EXISTS (SELECT 1 FROM shop b WHERE {SAME})": [4],
    f"SELECT COUNT(*) AS n FROM (SELECT site FROM shop WHERE {APRIL} UNION ALL "
    "SELECT site FROM shop WHERE year(day) = 2026 AND month(day) = 1)": [1, 4],
    COUNT: None,
    f"{COUNT} WHERE day >= '2026-03-01'": None,
    f"{COUNT} WHERE month(day) = 3": None,
    f"{COUNT} WHERE {MARCH} OR amount > 3": None,
    f"{COUNT} a WHERE NOT EXISTS (SELECT 1 FROM shop b WHERE {SAME} AND b.{MARCH})": None,
    f"SELECT COUNT(*) FILTER ({MARCH}) AS n FROM shop": None,
    f"SELECT COUNT(*) AS n FROM (SELECT site FROM shop WHERE {MARCH} UNION ALL SELECT site FROM shop)": None,
    f"{COUNT} a LEFT JOIN (SELECT * FROM shop WHERE {MARCH}) b ON {SAME}": None,
    f"{COUNT} a LEFT JOIN shop b ON {SAME} AND a.{MARCH}": None,
}


def half_year(kind="date", unit=MONTHLY, epsilon=1e9):
    """Each customer shops once, so that no answer depends on keeping periods apart."""
    times = [datetime(2026, 1, 1) + timedelta(hours=7 * step) for step in range(600)]
    rows = purchases().with_columns(customer=pl.int_range(600), day=pl.Series(times))
    rows = rows.cast({"day": pl.Date}) if kind == "date" else rows
    columns = {"site": {"values": ["north", "south", "west"]}, "amount": {"type": "int", "bounds": [0, 50]}}
    columns["day"] = {"type": kind, "bounds": ["2026-01-01", "2026-12-31"]}
    return rows, Dataset(rows, name="shop", unit=unit, budget={"epsilon": epsilon}, columns=columns)


@pytest.mark.parametrize("kind", ["date", "timestamp"])
@pytest.mark.parametrize(("sql", "months"), KEPT_TO.items())
def test_a_query_keeps_to_periods_only_if_duckdb_needs_no_others(sql, months, kind):
    rows, data = half_year(kind)
    assert compile_query(sql, sql_tables(data.spec)).rows.periods == (months and {date(2026, m, 1) for m in months})
    answers = [
        duckdb.connect().register("shop", seen).sql(sql).fetchall()
        for seen in (rows, rows.filter(pl.col("day").dt.month().is_in(months or range(13))))
    ]
    assert answers[0] == answers[1]


def test_a_time_of_day_does_not_rule_a_day_out():
    sql = f"{COUNT} WHERE day > '2026-03-31 22:00' AND day < '2026-04-01 02:00' AND hour(day) > 0"
    assert len(compile_query(sql, sql_tables(half_year("timestamp")[1].spec)).rows.periods) == 2


@pytest.mark.parametrize("column", ["customer", "row"])
def test_each_period_that_is_kept_to_is_charged_and_no_other(column, tmp_path):
    rows, data = half_year(unit=MONTHLY | {"column": column}, epsilon=2e6)

    def ask(where, **options):
        answer = data.query(f"{COUNT} WHERE {where}", 1e6, **options)
        assert answer.table["n"][0] == rows.sql(f"SELECT * FROM self WHERE {where}").height
        return answer

    ask(MARCH)
    both = ask("day BETWEEN '2026-03-05' AND '2026-04-05'", checkpoint=tmp_path)
    assert both.balance.epsilon_remaining == 0
    with pytest.raises(BudgetExhausted, match="2026-02-01, 2026-03-01"):
        ask("day BETWEEN '2026-02-05' AND '2026-03-05'")
    assert data.query(COUNT, 1e6, period=date(2026, 4, 1)).table["n"][0] == (rows["day"].dt.month() == 4).sum()
    assert [data.balance(f"2026-0{month}-01").epsilon_spent / 10**6 for month in (2, 3, 4, 5)] == [0, 2, 2, 0]
    assert [each["period"] for each in data.releases()] == ["2026-03-01", "2026-03-01, 2026-04-01", "2026-04-01"]
    assert Ledger.default().verify()


@pytest.mark.parametrize("how", [{"period": "2026-03-01"}, {"queries": {"spend": f"{COUNT} WHERE {MARCH}"}}])
def test_a_release_outlasts_later_files_and_bounds_but_not_a_change_to_its_rows(shop, how):
    march, april = purchases().partition_by("day")
    (live := shop.folder / "live").mkdir()
    march.write_csv(live / "march.csv")
    shop.write_dataset(unit=MONTHLY, source="live")
    shop.write_job(budget={"epsilon": 20}, **how)
    exported = shop.run() and read(shop.export)["shareable"]
    april.with_columns(customer="id" + pl.col("customer").cast(str)).write_csv(live / "april.csv")
    (live / "march.csv").unlink()
    pl.concat([march.reverse(), april]).write_csv(live / "all.csv")
    shop.dataset.write_text(shop.dataset.read_text().replace("2026-12-31", "2027-12-31"))
    assert shop.run().release.is_repeat and read(shop.export)["shareable"] == exported
    shop.write_job(budget={"epsilon": 20}, release=POLICY | {"enabled": False}, **how)
    march.with_columns(product=pl.lit("a column that no query reads")).write_csv(live / "all.csv")
    assert not shop.run().release.is_repeat
    assert (shop.charges("2026-03-01"), shop.charges("2026-04-01")) == (2, 0)


def test_a_child_s_rows_are_read_charged_and_repeated_in_their_parent_s_period():
    def ask(*more_items):
        items = pl.DataFrame({"sale": [*range(600), *more_items]})
        via = {"column": "sale", "table": "shop", "key": "sale"}
        data = Dataset(
            purchases().with_row_index("sale"),
            name="shop",
            unit=MONTHLY,
            budget={"epsilon": 1e9},
            columns={"day": {"type": "date"}, "sale": {"type": "int"}},
            tables={"items": {"source": items, "via": via, "columns": {}}},
        )
        both = f"SELECT COUNT(*) FROM (SELECT sale FROM shop WHERE {MARCH} UNION ALL SELECT sale FROM items)"
        assert compile_query(both, sql_tables(data.spec)).rows.periods is None
        plan = plan_job(data.spec, [QueryBatch.compile(data.spec, {"n": "SELECT COUNT(*) AS n FROM items"})], 1e6)
        made = release(replace(plan, kept_to=(date(2026, 3, 1),)), RunOptions())  # As if the proof were wrong.
        return made.answers["n"].table["n"][0], made.is_repeat

    assert [ask(), ask(1), ask(0)] == [(300, False), (300, True), (301, False)]


def test_a_stored_type_that_turns_at_time_zone_round_is_part_of_the_request(tmp_path):
    sql = "SELECT COUNT(*) AS n FROM shop WHERE hour(day AT TIME ZONE 'Europe/Paris') = 11"
    settings = {"unit": {"column": "customer", "per": "date_trunc('month', day)"}, "budget": {"epsilon": 1e9}}

    def count(zone):
        day = pl.Series([datetime(2026, 1, 5, 10)]).dt.replace_time_zone(zone)
        pl.DataFrame({"customer": [1], "day": day}).write_parquet(path := tmp_path / "shop.parquet")
        columns = {"day": {"type": "timestamp"}}
        shop = Dataset(str(path), name="shop", columns=columns, contribution={"max_rows": 1}, **settings)
        return shop.query(sql, 1e6, period="2026-01-01").table["n"][0]

    assert [count(None), count("UTC")] == [0, 1]


def test_a_bound_that_cut_the_period_is_part_of_the_request(shop):
    shop.write_dataset(unit=MONTHLY)
    shop.write_job(queries={"days": "SELECT day, COUNT(*) FROM shop GROUP BY day"}, period="2026-03-01", release=None)
    repeats = []
    for last in ("2026-03-05", "2026-03-31", "2028-01-01"):
        columns = {"day": {"type": "date", "bounds": ["2026-01-01", last]}}
        shop.write_dataset(unit=MONTHLY, columns=columns)
        repeats.append(shop.run().release.is_repeat)
    assert repeats == [False, False, True]


def test_a_period_that_has_not_arrived_costs_nothing_but_a_quiet_one_is_answered(shop, plb):
    shop.write_dataset(unit=MONTHLY)
    shop.write_job(period="2026-03-01", release=None)
    for command in (["run", shop.job], ["query", shop.dataset, COUNT, "--epsilon", 1]):
        early = plb(*command, "--period", "2026-05-01")
        assert (early.code, "no row in the period" in early.err, shop.charges()) == (2, True, 0)
    assert Job.from_yaml(shop.job).run(period="2026-02-01").results["spend"].table["n"].sum() == 0


def test_a_period_has_not_arrived_while_a_busy_table_lags_or_for_a_date_to_come():
    days = [date(2026, 3, day) for day in range(1, 13) for _ in range(30)]
    orders = pl.DataFrame({"customer": range(361), "number": range(361), "day": [*days, date(9999, 12, 31)]})
    via = {"via": {"column": "number", "table": "shop", "key": "number"}, "columns": {"number": {"type": "int"}}}

    def count(period, lines):
        tables = {"lines": {"source": lines, **via}, "refunds": {"source": orders.head(3), **via}}
        settings = {"unit": {"column": "customer", "per": "day"}, "budget": {"epsilon": 1e9}, "tables": tables}
        shop = Dataset(orders, name="shop", columns={"day": {"type": "date"}}, **settings)
        return shop.query("SELECT COUNT(*) AS n FROM lines", 1e6, period=period).table["n"][0]

    for days_loaded in (11, 5):
        with pytest.raises(InputError, match="`lines` was busy"):
            count("2026-03-12", orders.head(30 * days_loaded))
    assert count("2026-03-05", orders.head(30 * 4)) == 0  # It has ended.
    with pytest.raises(InputError, match="source has no row"):
        count("2026-03-13", orders)
    assert count("2026-03-04", orders) == 30


def test_a_scope_of_people_in_a_column_named_row_does_not_become_one_of_rows():
    rows = purchases().rename({"customer": "row"})
    settings = {"name": "shop", "budget": {"epsilon": 9}, "columns": {"day": {"type": "date"}}}
    Dataset(rows, unit=MONTHLY | {"column": "ROW"}, **settings).query(COUNT, 1)
    with pytest.raises(InputError, match="single row"):
        Dataset(rows, unit=MONTHLY | {"column": "row"}, **settings).query(COUNT, 1)


def test_parameters_are_values_and_never_sql(shop, plb):
    sql = f"{COUNT} WHERE day < $since + INTERVAL 1 MONTH AND amount > $least AND site <> $site LIMIT $rows"
    shop.write_job(queries={"n": sql}, params={"least": -0.5, "site": "west", "rows": 1}, release=None)

    def count(*params):
        ran = plb("run", shop.job, *(word for each in params for word in ("--param", each)))
        return pl.read_csv(shop.out / "n.csv")["n"][0] if ran.code == 0 else ran.code

    assert [count("since=2026-03-01"), count("since=2026-04-01", "least=24")] == [297, 300]
    assert count("since=2026-04-01", "site=x' OR site = 'north") in (600, 2)
    assert [count(), count("since"), count("since=2026-03-01", "leest=3")] == [2, 2, 2]
    assert Job.from_yaml(shop.job).run(params={"since": date(2026, 3, 1)}).release.is_repeat
    assert Dataset.from_yaml(shop.dataset).releases()[0]["params"]["since"] == "2026-03-01"


def test_json_is_one_object_however_the_command_ends(shop, plb):
    def ended(*words):
        ran = plb(*words, "--json")
        outcome = json.loads(ran.out)
        assert (outcome["exit_code"], outcome["ok"]) == (ran.code, not ran.code)
        return ran.code, outcome["spent"], outcome["error"] and outcome["error"]["code"]

    assert [ended("run", shop.job) for _ in range(2)] == [(0, True, None), (0, False, None)]
    assert ended("run", shop.job, "--fresh") == (1, False, "changed_repeated_release_requires_review")
    assert ended("run", shop.job, "--no-such-option") == (2, False, "bad-option")
    shop.write_job(queries={"spend": BY_SITE}, release=POLICY | {"min_samples": 999})
    assert ended("run", shop.job) == (1, False, None)
    shop.write_dataset(columns={"site": {"values": ["north", "south", "west"]}})
    synth = ("synth", shop.dataset, "--out", shop.folder / "rows.csv", "--mechanism", "independent", "--quality")
    assert [ended(*synth, "--epsilon", e) for e in (1, 1e8)] == [(0, True, None), (3, False, "budget-exhausted")]


def test_a_job_that_needs_one_period_may_get_it_when_it_runs(tmp_path):
    _, shop = half_year(epsilon=1)
    sql = "SELECT COUNT(*) AS n FROM (SELECT customer FROM shop GROUP BY customer)"
    job = Job({"dataset": shop, "budget": {"epsilon": 1}, "queries": {"people": sql}})
    with pytest.raises(InputError, match="across periods"):
        job.run(tmp_path)
    job.run(tmp_path, period="2026-03-01")
    with pytest.raises(BudgetExhausted, match="every period"):
        shop.query(COUNT, 1)
