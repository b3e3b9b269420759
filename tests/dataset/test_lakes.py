import shutil

import deltalake
import polars as pl
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType

from dataset.tables import read, table
from plb_engine.dataset.formats import lakes
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError
from plb_engine.guidance.drafting import draft_dataset

ROWS = pl.DataFrame(
    {"id": range(6), "site": ["a", "b"] * 3, "order": [{"kg": 1.5}] * 6, "unused": [[1]] * 6}
).to_arrow()
COLUMNS = {"site": {"type": "text"}, "kg": {"type": "float", "from": "order.kg"}}


def delta(folder):
    deltalake.write_deltalake(folder / "t", ROWS, partition_by=["site"])
    return folder / "t", lambda condition: deltalake.DeltaTable(folder / "t").delete(condition)


def iceberg_table(folder):
    catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    made = catalog.create_table("n.t", ROWS.schema)
    made.append(ROWS)
    return made


def iceberg(folder):
    return folder / "n/t", iceberg_table(folder).delete


@pytest.mark.parametrize("make", [delta, iceberg])
def test_deleted_rows_stay_deleted(tmp_path, make, recwarn):
    folder, delete = make(tmp_path)

    def fingerprint():
        return open_source(table(folder, COLUMNS, unit="id")).fingerprint()

    before = fingerprint()
    assert fingerprint() == before
    delete("id < 4")
    assert fingerprint() != before
    recwarn.clear()
    for source in (folder, folder.parent, f"{folder}*"):
        assert sorted(read(source, COLUMNS, unit="id").rows()) == [("a", 1.5, 4), ("b", 1.5, 5)]
    assert not recwarn.list
    file = next(folder.rglob("*.parquet"))
    (tmp_path / "link.parquet").symlink_to(file)
    for source in (folder / "**/*.parquet", file, file.parent, tmp_path / "link.parquet"):
        with pytest.raises(InputError, match="rows that were deleted"):
            read(source, COLUMNS, unit="id")
    assert "order_kg: {type: float, from: order.kg}" in draft_dataset(folder, "id")
    delete("id >= 0")
    assert read(folder, COLUMNS, unit="id").height == 0


@pytest.mark.parametrize("make", [delta, iceberg])
def test_a_lost_file_is_no_gap(tmp_path, make):
    folder, _ = make(tmp_path)
    next(folder.rglob("*.parquet")).unlink()
    with pytest.raises(InputError, match="lacks a file"):
        read(folder, COLUMNS)


def test_iceberg_s_slices_hold_each_row_once(tmp_path, monkeypatch):
    made = iceberg_table(tmp_path)
    for shift in (6, 12):
        made.append(pl.DataFrame(ROWS).with_columns(pl.col("id") + shift).to_arrow())
    monkeypatch.setattr(lakes, "_SLICE_ROWS", 4)
    assert sorted(read(tmp_path / "n/t", {"id": {"type": "int"}})["id"]) == list(range(18))


def test_iceberg_follows_a_renamed_column(tmp_path):
    made = iceberg_table(tmp_path)
    made.update_schema().rename_column("site", "ward").commit()
    made.update_schema().add_column("site", StringType()).commit()
    assert read(tmp_path / "n/t", {"ward": {"type": "text"}, "site": {"type": "text"}}).row(0) == ("a", None)


def test_an_iceberg_folder_that_leaves_doubt_is_refused(tmp_path):
    iceberg_table(tmp_path)
    current = max((tmp_path / "n/t/metadata").glob("*.json"))
    with pytest.raises(InputError, match="moved or copied"):
        read(shutil.copytree(tmp_path / "n/t", tmp_path / "copy"), COLUMNS)
    shutil.copy(current, current.with_name("00001-rival.metadata.json"))
    with pytest.raises(InputError, match="which version"):
        read(tmp_path / "n/t", COLUMNS)
    assert read(current, COLUMNS).height == 6
