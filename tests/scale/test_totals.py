"""Totals before noise do not depend on where, or in what pieces, the rows are worked on."""

import polars as pl
import pytest

from plb_engine import Dataset
from plb_engine.execution import buckets, pieces
from plb_engine.execution.footprint import Footprint
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.narrowing import compacted
from plb_engine.execution.sizing import Sizes
from plb_engine.execution.stretches import Stretches
from plb_engine.runs.options import no_progress
from plb_engine.runs.source_state import SourceState
from plb_sql.facts import UNIT
from scale.visits import (
    ON_ONE_TABLE,
    ON_PEOPLE,
    ROWS,
    dataset,
    plan_of,
    totals_of,
    use_small_pieces,
)

X = {"x": {"type": "int"}}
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


@pytest.mark.parametrize("most_buckets", [32, 2], ids=["one split", "two splits"])
def test_keys_and_values_that_outgrow_memory_give_the_same_totals(files, monkeypatch, spill_base, most_buckets):
    queries = {
        "keys": "SELECT product, site, COUNT(*) FROM visits GROUP BY ALL",
        "values": "SELECT site, COUNT(DISTINCT product), COUNT(DISTINCT weight) FROM visits GROUP BY ROLLUP (site)",
        "median": ON_PEOPLE["median"],
    }
    plan, spilled = plan_of(dataset(files), queries), set()
    expected = totals_of(plan)
    use_small_pieces(monkeypatch, rows=900, merged_rows=20)
    monkeypatch.setattr(pieces, "_BUCKETS", most_buckets)
    assert totals_of(plan, progress=lambda *_: spilled.update(spill_base.iterdir())) == expected
    assert spilled
    assert not any(spill_base.iterdir())


def test_row_order_files_and_the_type_of_ids_do_not_matter(tables, files, expected, monkeypatch, tmp_path):
    shuffled = tables["visits"].sample(fraction=1, shuffle=True, seed=1)
    shuffled[:10].write_parquet(tmp_path / "a.parquet")
    shuffled[10:2000].select(shuffled.columns[::-1]).cast({"person": pl.Float64}).write_parquet(tmp_path / "b.parquet")
    shuffled[2000:].write_csv(tmp_path / "c.csv")
    use_small_pieces(monkeypatch, rows=900, room=0)
    sources = {**files, "visits": [str(tmp_path / name) for name in ("a.parquet", "b.parquet", "c.csv")]}
    assert totals_of(plan_of(dataset(sources), ON_PEOPLE)) == expected


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_are_cut_between_rows(tmp_path, end):
    rows = pl.DataFrame({"person": range(9000), "product": "é" * 400})
    (tmp_path / "visits.jsonl").write_bytes(rows.write_ndjson().replace("\n", end).encode())
    columns = {"product": {"type": "text"}}
    data = Dataset(str(tmp_path / "visits.jsonl"), name="t", unit="person", budget={"epsilon": 1}, columns=columns)
    wanted = Reading(SourceState(data.spec).sources, {"t": frozenset()})
    shards = wanted.shards(100)
    read = pl.concat(rows for shard in shards for _, rows in wanted.scanner.batches(shard, 100))
    assert len(shards) == (1 if end == "\r" else 4)
    assert read.to_series().cast(pl.Int64).to_list() == list(range(9000))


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


ORDERS = {
    "sorted": lambda ids: ids,
    "sorted in halves": lambda ids: ids[::2] + ids[1::2],
    "halves swapped": lambda ids: ids[1000:] + ids[:1000],
    "one stray at the end": lambda ids: [*ids, ids[50]],
    "one stray in a shard": lambda ids: [*ids[:1500], ids[50], *ids[1500:-1]],
    "a shard of one stray": lambda ids: ids + [ids[50]] * 200,
    "sorted as written": lambda ids: sorted([*ids, *(f" {each}" for each in ids[::10])]),
}


@pytest.mark.parametrize("room", [0, 2**40])
@pytest.mark.parametrize("order", ORDERS)
def test_only_a_table_in_order_skips_the_shuffle(monkeypatch, order, room):
    """Shards have 200 rows. Most are cut within a person, and one person fills several."""
    ids = ORDERS[order](sorted(f"p{min(number // 7, 200):03}" for number in range(2000)))
    use_small_pieces(monkeypatch, rows=100, room=room)
    split, hashed = buckets.Buckets._split, []
    monkeypatch.setattr(buckets.Buckets, "_split", lambda own, rows: hashed.append(len(rows)) or split(own, rows))
    data = Dataset(pl.DataFrame({"id": ids, "x": 1}), name="visits", unit="id", budget={"epsilon": 1}, columns=X)
    with load(Reading(SourceState(data.spec).sources, {"visits": {"x"}}), no_progress) as rows:
        assert rows.total(people_and_rows) == (201, len(ids))
    assert (sum(hashed) < len(ids)) == (order in ("sorted", "halves swapped"))


def test_a_frame_that_only_says_that_it_is_sorted_is_shuffled():
    stretches = Stretches(4, 0, 100)
    for ids in ([1, 2, 9, 3, 4], [7, 8, 9, 10]):
        stretches.add([("t", pl.DataFrame({UNIT: ids}).set_sorted(UNIT))])
    stretches.settle()
    assert sum(any(9 in rows[UNIT].to_list() for _, rows in bucket.held) for bucket in stretches.buckets) == 1


@pytest.mark.parametrize("room", [0, 2**40])
def test_sorted_tables_give_the_same_totals(tables, expected, monkeypatch, room):
    """The two tables' ranges overlap, and one table's do not."""
    in_order = dataset({name: rows.sort("person") for name, rows in tables.items()})
    alone = totals_of(plan_of(dataset(tables), ON_ONE_TABLE))
    use_small_pieces(monkeypatch, rows=700, room=room)
    assert totals_of(plan_of(in_order, ON_PEOPLE)) == expected
    assert totals_of(plan_of(in_order, ON_ONE_TABLE)) == alone


@pytest.mark.parametrize("row_bytes", [8, 100, 1000])
def test_many_cores_do_not_outgrow_the_ceiling(row_bytes):
    sizes = Sizes.within(10**9, row_bytes, threads=128, footprint=Footprint())
    assert sizes.threads * sizes.shard_rows * row_bytes * 2 + sizes.room < 10**9


@pytest.mark.parametrize("long", ["id", "note"])
def test_shards_of_long_text_fit_the_ceiling(long):
    rows = pl.DataFrame({"id": ["a", "b"], "note": ["c", "d"]}).with_columns(pl.col(long).str.pad_start(5000, "x"))
    data = Dataset(rows, name="t", unit="id", budget={"epsilon": 1}, columns={"note": {"type": "text"}})
    sizes = Reading(SourceState(data.spec).sources, {"t": {"note"}}).sizes(4 * 10**8, threads=3)
    assert sizes.threads * sizes.shard_rows * 5000 * 4 < 10**8


def test_a_filtered_shard_lets_go_of_the_text_that_it_dropped():
    rows = pl.select(note=pl.int_range(1000).cast(pl.String).str.pad_start(100, "x"))
    kept = compacted(rows.filter(pl.col("note").str.ends_with("77")))
    [cells] = kept.to_arrow(compat_level=pl.CompatLevel.newest())["note"].chunks
    assert kept["note"].str.len_bytes().to_list() == [100] * 10
    assert sum(buffer.size for buffer in cells.buffers() if buffer) < 2000


@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.parametrize("room", [0, 2**40])
def test_integers_are_held_narrow_and_never_wrap(monkeypatch, unit, room):
    """Each shard needs a wider type than the last."""
    numbers = pl.Series([None, -100, 100, 30_000, 2**31 - 1, 2**40]).repeat_by(200).explode()
    rows = pl.DataFrame({"n": numbers}).with_columns(person=pl.int_range(pl.len()) % 300)
    data = Dataset(rows, name="t", unit=unit, budget={"epsilon": 1e9}, columns={"n": {"type": "int"}})
    use_small_pieces(monkeypatch, rows=100, room=room)
    counts = [f"SELECT COUNT_IF(n + n > n) FROM {source}" for source in ("t", "t WHERE n * 2 > 0")]
    assert [data.query(sql, 1e6).table.item(0, 0) for sql in counts] == [800, 800]
