"""Totals before noise do not depend on where, or in what pieces, the rows are worked on."""

from datetime import date

import polars as pl
import pytest

from plb_engine.dataset import pruning
from plb_engine.execution import buckets
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.sizing import Sizes
from plb_engine.jobs.options import no_progress
from plb_engine.jobs.source_state import SourceState
from scale.visits import (
    COUNT,
    ON_ONE_TABLE,
    ON_PEOPLE,
    ROWS,
    dataset,
    plan_of,
    totals_of,
    use_small_pieces,
    write_tables,
)

MONTHLY = {"column": "person", "per": "date_trunc('month', day)"}


@pytest.fixture(scope="module")
def expected(files):
    return totals_of(plan_of(dataset(files), ON_PEOPLE))


@pytest.mark.parametrize("room", [2**40, 200_000, 0], ids=["in memory", "overflowing", "spilled"])
@pytest.mark.parametrize("most_buckets", [256, 2], ids=["one split", "two splits"])
def test_any_pieces_give_the_same_totals(files, expected, monkeypatch, spill_base, room, most_buckets):
    use_small_pieces(monkeypatch, rows=900, room=room)
    monkeypatch.setattr(buckets, "_MOST_BUCKETS", most_buckets)
    spilled = set()
    totals = totals_of(plan_of(dataset(files), ON_PEOPLE), progress=lambda *_: spilled.update(spill_base.iterdir()))
    assert totals == expected
    assert bool(spilled) == (room < 2**40)
    assert not any(spill_base.iterdir())


def test_row_order_files_and_the_type_of_ids_do_not_matter(tables, files, expected, monkeypatch, tmp_path):
    shuffled = tables["visits"].sample(fraction=1, shuffle=True, seed=1)
    shuffled[:10].write_parquet(tmp_path / "a.parquet")
    shuffled[10:2000].select(shuffled.columns[::-1]).cast({"person": pl.Float64}).write_parquet(tmp_path / "b.parquet")
    shuffled[2000:].write_csv(tmp_path / "c.csv")
    use_small_pieces(monkeypatch, rows=900, room=0)
    sources = {**files, "visits": [str(tmp_path / name) for name in ("a.parquet", "b.parquet", "c.csv")]}
    assert totals_of(plan_of(dataset(sources), ON_PEOPLE)) == expected


def test_a_lazy_frame_is_read_in_batches(tables, expected, monkeypatch):
    use_small_pieces(monkeypatch, rows=700, room=0)
    assert totals_of(plan_of(dataset({name: rows.lazy() for name, rows in tables.items()}), ON_PEOPLE)) == expected


@pytest.mark.parametrize("queries", [ON_ONE_TABLE, {"no column": "SELECT COUNT(*) FROM visits"}])
def test_rows_as_units_spill_alike(files, monkeypatch, queries):
    plan = plan_of(dataset(files, "row"), queries)
    whole = totals_of(plan)
    use_small_pieces(monkeypatch, rows=700, room=0)
    monkeypatch.setattr(buckets, "_MOST_BUCKETS", 2)
    assert totals_of(plan) == whole


def people_and_rows(partition):
    people = partition.tables["visits"]
    return people.count, people.frame.height


@pytest.mark.parametrize("rows", [0, ROWS])
def test_each_person_is_in_one_partition(tables, monkeypatch, rows):
    use_small_pieces(monkeypatch, rows=100, room=0)
    monkeypatch.setattr(buckets, "_MOST_BUCKETS", 4)
    visits = tables["visits"].head(rows)
    with load(
        Reading(SourceState(dataset({"visits": visits}).spec).sources, {"visits": {"site"}}), no_progress
    ) as data:
        assert data.total(people_and_rows) == (visits["person"].n_unique(), rows)


@pytest.mark.parametrize(("period", "files_read"), [(date(2026, 2, 1), 2), (date(2025, 1, 1), 0)])
def test_a_period_skips_other_hive_folders(tables, tmp_path, period, files_read):
    tables["visits"].write_parquet(tmp_path / "whole.parquet")
    for (day,), rows in tables["visits"].partition_by("day", as_dict=True, include_key=False).items():
        rows.write_parquet(tmp_path / "hive" / f"day={day}" / "0.parquet", mkdir=True)
    whole, hive = (
        plan_of(dataset({"visits": str(tmp_path / name)}, MONTHLY), {"count": COUNT}, period)
        for name in ("whole.parquet", "hive")
    )
    shards = Reading(SourceState(hive.spec).sources, hive.reads, period).shards(ROWS)
    assert sum(len(shard.parts) for shard in shards) == files_read
    assert totals_of(hive) == totals_of(whole)


@pytest.mark.parametrize(
    ("per", "is_pruned"),
    [(MONTHLY["per"], True), ("date_trunc('month', coalesce(day, DATE '2026-02-05'))", False)],
)
def test_a_period_reaches_the_parquet_reader(tables, tmp_path, monkeypatch, per, is_pruned):
    odd_days = pl.Series("day", [None, -(10**8), 10**8] * 20, pl.Int32).cast(pl.Date)
    visits = pl.concat([tables["visits"].sort("day"), tables["visits"].head(60).with_columns(odd_days)])
    data = dataset(write_tables({"visits": visits}, tmp_path), {"column": "person", "per": per})
    plan = plan_of(data, {"count": COUNT}, date(2026, 2, 1))
    whole = totals_of(plan)
    monkeypatch.setattr(pruning, "_WORTH_A_SEARCH", 0)
    shards = Reading(SourceState(data.spec).sources, plan.reads, plan.period).shards(1000)
    read = sum(part.reader.frame.collect().height for shard in shards for part in shard.parts)
    assert read == ((tables["visits"]["day"].dt.month() == 2).sum() if is_pruned else visits.height)
    use_small_pieces(monkeypatch)
    assert totals_of(plan) == whole


@pytest.mark.parametrize("row_bytes", [8, 100, 1000])
def test_many_cores_do_not_outgrow_the_ceiling(row_bytes):
    sizes = Sizes.within(10**9, row_bytes, threads=128)
    assert sizes.threads * sizes.shard_rows * row_bytes * 2 + sizes.room < 10**9
