"""Each way to a free answer: none draws again, none is about other rows, and none depends on one person."""

import threading
from datetime import date
from unittest import mock

import polars as pl
import pytest

from jobs.project import BY_SITE, MONTHLY, POLICY, Project, purchases, read
from plb_engine import Dataset, RunFailure
from plb_engine.queries import kept_tabulation
from plb_engine.runs import source_state
from replay import check_neighbours, record

COLUMNS = {
    "site": {"values": ["north", "south", "west"]},
    "product": {"type": "text"},
    "amount": {"type": "float"},
    "day": {"type": "date", "bounds": ["2026-01-01", "2026-12-31"]},
}
MARCH = "day BETWEEN '2026-03-01' AND '2026-03-31'"
TOTAL = "SELECT SUM(amount) AS total FROM shop"
SAME_MEASUREMENTS = [
    (BY_SITE, "select s.site as place, count(1) k from shop s group by 1 having k > 9 order by k desc limit 1"),
    (
        "SELECT site, month(day) m, COUNT(*) n, AVG(amount) a FROM shop GROUP BY CUBE (site, m) LIMIT 1",
        "SELECT AVG(amount) * COUNT(*), SUM(COUNT(*)) OVER (), month(day) m, site FROM shop GROUP BY CUBE (m, site)",
    ),
    (
        f"SELECT product, site, MEDIAN(amount), MIN(day) FROM shop WHERE {MARCH} AND amount > 1 GROUP BY ALL",
        f"SELECT site, MIN(day), product, -MEDIAN(amount) FROM shop WHERE amount > 1 AND {MARCH} GROUP BY ALL",
    ),
]


def shop_of(rows, unit="customer", **more):
    settings = {"budget": {"epsilon": 1e9, "delta": 0.1}, "columns": COLUMNS} | more
    return Dataset(rows, name="shop", unit=unit, **settings)


def ask(data, sql, epsilon=9, **options):
    return data.query(sql, epsilon, 1e-6, **options)


@pytest.mark.parametrize(("first", "second"), SAME_MEASUREMENTS)
def test_other_words_give_what_they_would_have_got_first_and_draw_nothing(first, second):
    """Both runs get the same noise, so only storing and restoring could make them differ."""
    data = shop_of(purchases())
    job = record(lambda: (ask(data, first), ask(data, second), ask(data, first + " ")))
    (paid, free, again), alone = job.value, record(lambda: ask(data, first))
    assert (free.is_repeat, free.privacy, again.to_json()) == (True, paid.privacy, paid.to_json())
    assert (len(job.steps), job.charges) == (len(alone.steps), alone.charges)
    with_aliases = record(lambda: (ask(data, second), ask(data, second.replace("shop", "Shop")))).value
    drawn, restored = (each.table for each in with_aliases)
    ends = pl.selectors.ends_with("_low", "_high")
    if " OVER " in second:  # The fit that ties cells together is not kept, so these intervals allow for more.
        (low, high), (lower, higher) = (each.select(ends).get_columns()[2:] for each in (drawn, restored))
        assert (higher - lower >= high - low).all()
        drawn, restored = drawn.drop(ends), restored.drop(ends)
    assert with_aliases[1].is_repeat and drawn.rows() == restored.rows()
    assert (with_aliases[0].notes, with_aliases[0].details) == (with_aliases[1].notes, with_aliases[1].details)


def test_keys_in_another_order_keep_their_own_numbers():
    data = shop_of(purchases())
    for keys in (["site", "day"], ["product", "site"]):
        first, second = (
            ask(data, f"SELECT {names}, COUNT(*) AS n FROM shop GROUP BY {names}").table
            for names in (", ".join(keys), ", ".join(keys[::-1]))
        )
        assert first.sort(keys).equals(second.select(first.columns).sort(keys))


@pytest.mark.parametrize(("first", "second"), SAME_MEASUREMENTS)
def test_a_release_and_its_free_answers_replay_on_a_neighbour(first, second):
    def run(rows):
        data = shop_of(rows, MONTHLY)
        return ask(data, first), ask(data, second)

    rows = purchases()
    _, free = check_neighbours(run, rows, rows.filter(pl.int_range(pl.len()) != 20)).value
    assert free.is_repeat


def test_a_period_s_release_is_the_same_whatever_the_other_periods_hold(tmp_path):
    """With the same noise, in the gate's counts and the warnings too. Nothing was charged to April."""

    def run(rows):
        shop = Project(tmp_path)
        shop.write_rows(rows)
        shop.write_dataset(unit=MONTHLY)
        shop.write_job(budget={"epsilon": 9}, queries={"n": f"{TOTAL} WHERE {MARCH} AND site = 'north'"})
        done = shop.run()
        return done.results["n"].to_json(), done.receipt["shareable"]["units"], shop.charges("2026-04-01")

    march, april = purchases().partition_by("day")
    dirty = april.with_columns(site=pl.lit("nowhere"), amount=pl.lit(999, pl.Int64))
    alone, beside = (record(lambda rows=rows: run(rows)) for rows in (march, pl.concat([march, dirty])))
    assert (alone.value, alone.stored, alone.value[2]) == (beside.value, beside.stored, 0)


def test_whatever_changes_the_rows_the_measure_or_the_budget_is_charged():
    rows, north = purchases(), f"{TOTAL} WHERE {MARCH} AND site = 'north'"
    lookup = pl.DataFrame({"site": ["north"], "size": [1]})

    def data(rows=rows, lookup=lookup, **more):
        sites = {"source": lookup, "public": True, "columns": {"site": COLUMNS["site"], "size": {"type": "int"}}}
        return shop_of(rows, MONTHLY, **{"tables": {"sites": sites}, "slices": {"big": "amount > 9"}} | more)

    def without(site, day):
        return rows.filter(
            pl.int_range(pl.len()) != rows.select(((pl.col("site") == site) & (pl.col("day") == day)).arg_max()).item()
        )

    ask(data(), north)
    respelt = north.replace(" AS total", "")
    assert ask(data(without("north", date(2026, 4, 2))), respelt).is_repeat
    changes = [
        ask(data(without("south", date(2026, 3, 9))), respelt),  # WHERE does not keep this row.
        ask(data(lookup=lookup.with_columns(size=2)), respelt),
        ask(data(slices={"big": "amount > 8"}), respelt),
        ask(data(columns=COLUMNS | {"amount": {"type": "float", "bounds": [0, 9]}}), respelt),
        ask(data(), respelt, 8),
        ask(data(), respelt, period="2026-03-01"),
        ask(data(), respelt.replace("north", "south")),
        ask(data(), respelt.replace("-03-", "-05-")),
        ask(data(), respelt.replace("SUM", "AVG")),
        ask(data(), respelt.replace(" FROM", ", COUNT(*) FROM")),
        ask(data(), f"{respelt} GROUP BY site"),
        ask(data(), respelt, fresh=True),
    ]
    assert [each.is_repeat for each in changes] == [False] * len(changes)


@pytest.mark.parametrize("most_kept", [0, 1000])
def test_a_job_with_tables_struck_or_renamed_keeps_its_numbers_and_its_whole_cost(tmp_path, most_kept):
    shop = Project(tmp_path)
    shop.write_dataset(columns={name: COLUMNS[name] for name in ("site", "day")})
    days = "SELECT month(day) AS m, COUNT(*) AS n FROM shop GROUP BY m"

    def run(queries, **more):
        shop.write_job(budget={"epsilon": 30, "delta": 1e-6}, queries=queries, **more)
        with mock.patch.object(kept_tabulation, "MAX_KEPT_VALUES", most_kept):
            return shop.run()

    synth = {"mechanism": "independent"}
    run({"spend": BY_SITE, "days": {"sql": days, "weight": 2}}, synth=synth)
    exported, rows = read(shop.export)["shareable"], (shop.out / "synth.csv").read_text()
    assert run({"spend": BY_SITE}, synth=synth).decision.is_allowed and (shop.out / "synth.csv").read_text() == rows
    struck = run({"Table 1": days})
    assert read(shop.export)["shareable"]["results"] == {"Table 1": exported["results"]["days"]}
    assert read(shop.export)["shareable"]["privacy"] == exported["privacy"]
    assert (list(struck.release.answers), "shared with other tables" in struck.results["Table 1"].notes[-1]) == (
        ["Table 1", "(release gate)"],
        True,
    )
    [release] = Dataset.from_yaml(shop.dataset).releases()
    assert [list(each["queries"]) for each in release["reissues"]] == [["spend"], ["Table 1"]]
    local = {"release": POLICY | {"enabled": False}}
    assert run({"top": f"{days} ORDER BY n LIMIT 1"}, **local).release.is_repeat == bool(most_kept)
    assert not run({"spend": BY_SITE, "days": days}, **local).release.is_repeat
    assert run({"Table 1": days}).results["Table 1"].table.equals(struck.results["Table 1"].table)


def test_a_free_answer_is_not_tied_to_rows_that_changed_between_the_two_fingerprints(tmp_path):
    purchases().write_csv(path := tmp_path / "shop.csv")
    data, hashed = shop_of(str(path), MONTHLY), source_state.period_rows
    ask(data, f"{TOTAL} WHERE {MARCH}")

    def after_a_correction(*arguments):
        path.write_text(path.read_text().replace("north", "south"))
        return hashed(*arguments)

    respelt = f"{TOTAL} WHERE {MARCH} LIMIT 1"
    with mock.patch.object(source_state, "period_rows", after_a_correction), pytest.raises(RunFailure, match="changed"):
        ask(data, respelt)
    assert not ask(data, respelt).is_repeat


def test_a_table_written_in_the_sql_or_a_noisy_stage_is_part_of_what_is_measured():
    data = shop_of(purchases())
    listed = "SELECT COUNT(*) FROM shop JOIN (VALUES ('{}')) AS kept (site) USING (site)"
    staged = "SELECT COUNT(*) FROM shop WHERE amount > (SELECT {}(amount) FROM shop)"
    asked = [listed.format("north"), listed.format("south"), staged.format("AVG"), staged.format("MEDIAN")]
    assert [ask(data, sql).is_repeat for sql in (*asked, f"{asked[0]} LIMIT 1")] == [False] * 4 + [True]


@pytest.mark.parametrize("few", ["SELECT COUNT(*) FROM returns", f"{TOTAL} WHERE {MARCH}"])
def test_a_table_alone_does_not_pass_the_gate_on_the_units_of_other_tables_or_periods(tmp_path, few):
    shop, rows = Project(tmp_path), purchases()
    shop.write_rows(rows.filter((pl.col("customer") < 3) | (pl.col("day").dt.month() == 4)))
    rows.head(6).gather_every(2).write_parquet(tmp_path / "returns.parquet")
    returns = {"source": "returns.parquet", "unit": MONTHLY, "columns": {"day": COLUMNS["day"]}}
    shop.write_dataset(unit=MONTHLY, tables={"returns": returns})
    shop.write_job(queries={"april": f"{TOTAL} WHERE day BETWEEN '2026-04-01' AND '2026-04-30'", "few": few})
    assert shop.run().decision.is_allowed
    shop.write_job(queries={"few": few}, release=POLICY | {"id": "another"})
    alone = shop.run()
    assert (alone.receipt["shareable"]["units"], alone.decision.is_allowed) == (3, False)


def test_twins_wait_for_each_other_and_share_one_charge():
    data, results = shop_of(purchases()), []
    twin = threading.Thread(target=lambda: results.append(ask(data, BY_SITE.lower())))

    def while_reading(*_):
        if twin.ident is None:
            twin.start()
            twin.join(1)  # It would finish first, were it not waiting.

    first = ask(data, BY_SITE, progress=while_reading)
    twin.join()
    assert (first.is_repeat, results[0].is_repeat, data.balance().entries) == (False, True, 1)
    assert results[0].table.equals(first.table)
