"""Filters and periods reach the reader, and change no total."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from plb_engine import Dataset
from plb_engine.dataset.pruning import is_ruled_out
from plb_engine.runs import plan as planning
from plb_engine.runs.source_state import SourceState
from plb_sql import steps
from scale.visits import COUNT, ROWS, dataset, plan_of, totals_of, use_small_pieces, write_tables

MONTHLY = {"column": "person", "per": "date_trunc('month', day)"}
FEBRUARY = "day >= DATE '2026-02-01'"
BY_PERSON = "SELECT person, COUNT(*) AS n FROM visits {} GROUP BY person"


def reading(plan):
    return plan.reading(SourceState(plan.spec).sources)


def write_hive(rows, folder, suffix="parquet"):
    for (day,), part in rows.partition_by("day", as_dict=True, include_key=False).items():
        (folder / f"day={day}").mkdir(parents=True)
        getattr(part, f"write_{suffix}")(folder / f"day={day}" / f"0.{suffix}")
    return str(folder)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("filters", "period", "files_read"),
    [
        ([FEBRUARY], None, 2),
        ([f"{FEBRUARY} AND amount > 3"], None, 2),
        ([f"{FEBRUARY} OR amount > 3"], None, 4),
        (["day(day) = 31", FEBRUARY], None, 3),
        ([FEBRUARY, "true"], None, 4),
        (["year(day) = 2020"], None, 0),
        (["true"], date(2026, 2, 1), 2),
        (["day(day) > 1"], date(2026, 2, 1), 1),
        (["true"], date(2025, 1, 1), 0),
    ],
)
def test_other_hive_folders_are_skipped(tables, tmp_path, suffix, filters, period, files_read):
    queries = {f"q{i}": f"SELECT COUNT(*), SUM(amount) FROM visits WHERE {test}" for i, test in enumerate(filters)}
    whole, hive = (
        plan_of(dataset({"visits": source}, MONTHLY if period else "person"), queries, period)
        for source in (tables["visits"], write_hive(tables["visits"], tmp_path / "hive", suffix))
    )
    assert sum(len(shard.parts) for shard in reading(hive).shards(ROWS)) == files_read
    assert totals_of(hive) == totals_of(whole)


@pytest.mark.parametrize(
    ("unit", "sql", "period"),
    [("person", f"SELECT SUM(amount) FROM visits WHERE {FEBRUARY}", None), (MONTHLY, COUNT, date(2026, 2, 1))],
)
def test_shards_with_no_wanted_row_are_skipped(tables, tmp_path, monkeypatch, unit, sql, period):
    visits = tables["visits"].sort("day")
    plan = plan_of(dataset(write_tables({"visits": visits}, tmp_path), unit), {"q": sql}, period)
    whole, wanted = totals_of(plan), reading(plan)
    expected = [rows["day"].max().month == 1 for rows in visits.iter_slices(1000)]
    assert any(expected)
    assert [is_ruled_out(shard, wanted.selections["visits"]) for shard in wanted.shards(1000)] == expected
    use_small_pieces(monkeypatch)
    assert totals_of(plan) == whole


@pytest.mark.parametrize(
    ("sql", "filtered"),
    [
        (f"SELECT COUNT(*) FROM visits JOIN members USING (person) WHERE {FEBRUARY} AND tier = 'gold'", [True, True]),
        ("SELECT COUNT(*) FROM visits LEFT JOIN members USING (person) WHERE tier IS NULL", [False, False]),
        (f"SELECT COUNT(*) FROM members RIGHT JOIN visits USING (person) WHERE {FEBRUARY}", [False, True]),
        (f"SELECT SUM(n) FROM ({BY_PERSON.format(f'WHERE {FEBRUARY}')}) WHERE n > 2", [True]),
        (f"SELECT SUM(n) FROM visits JOIN ({BY_PERSON.format('')}) USING (person) WHERE {FEBRUARY}", [False]),
        ("SELECT COUNT(*) FROM visits a JOIN visits b USING (person) WHERE a.amount > 9 AND b.amount < 1", [True]),
        ("SELECT COUNT(*) FROM visits a JOIN visits b USING (person) WHERE a.amount > b.amount + 30", [False]),
        (
            f"SELECT COUNT(*) FROM members WHERE person NOT IN (SELECT person FROM visits WHERE {FEBRUARY})",
            [False, True],
        ),
        (
            f"WITH v AS (SELECT * FROM visits) SELECT COUNT(*) FROM v a JOIN v b USING (person) WHERE a.{FEBRUARY}",
            [False],
        ),
    ],
)
def test_filters_pass_only_the_joins_that_allow_it(tables, monkeypatch, sql, filtered):
    plan = plan_of(dataset(tables), {"q": sql})
    selections = reading(plan).selections
    assert [bool(selections[table].tests) for table in sorted(selections)] == filtered
    plan = replace(plan, parts=plan.parts[:-1])  # The check for dirty columns sees only the rows that are read.
    totals = totals_of(plan)
    monkeypatch.setattr(planning, "joint_selections", lambda *arguments: {})
    assert totals_of(plan) == totals


def test_the_limit_on_a_join_counts_the_same_rows_whatever_else_is_read(tables, monkeypatch):
    monkeypatch.setattr(steps, "MAX_JOINED_ROWS", 1000)
    tables = tables | {"members": pl.DataFrame({"person": [7] * 5, "tier": "gold"})}
    plan = plan_of(dataset(tables), {"q": "SELECT COUNT(*) FROM visits JOIN members USING (person) WHERE amount > 20"})
    plan = replace(plan, parts=plan.parts[:-1])
    totals = totals_of(plan)
    monkeypatch.setattr(planning, "joint_selections", lambda *arguments: {})
    assert totals_of(plan) == totals


def test_a_filtered_column_may_be_named_like_a_python_argument():
    rows, columns = pl.DataFrame({"self": [True, True, False]}), {"self": {"type": "bool"}}
    data = Dataset(rows, name="t", unit="row", budget={"epsilon": 1e6}, columns=columns)
    assert data.query("SELECT COUNT(*) FROM t WHERE self", 1e6, seed=0).table.item(0, 0) == 2


@pytest.mark.parametrize(("test", "column"), [("site = 'north'", "site"), ("amount > 5", "amount")])
def test_a_filter_hides_no_misread_cell(tables, test, column):
    amounts = pl.when(pl.col("weight") > 75).then(pl.lit("unknown")).otherwise(pl.col("amount").cast(pl.String))
    data = dataset({"visits": tables["visits"].with_columns(amount=amounts)}, "row")
    warning, *_ = data.query(f"SELECT COUNT(*) FROM visits WHERE {test}", 5).warnings
    assert f"visits.{column}, in the rows that WHERE does not rule out," in warning
    assert "beyond its bounds" not in warning
