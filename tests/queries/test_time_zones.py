"""AT TIME ZONE shifts as in DuckDB, where the direction depends on the stored type."""

from datetime import datetime

import duckdb
import polars as pl
import pytest

import plb_engine as plb

pytestmark = pytest.mark.usefixtures("quick_ledger")

PLAIN = pl.Series([datetime(2026, 1, 5, 10), datetime(2026, 7, 5, 23)] * 20)
ROWS = pl.DataFrame({"id": range(40), "plain": PLAIN, "zoned": PLAIN.dt.replace_time_zone("Asia/Tokyo")})
MOMENT = {"type": "timestamp", "bounds": ["2026-01-01", "2026-12-31"]}
HOURS = "SELECT hour({} AT TIME ZONE 'Europe/Paris') AS h, COUNT(*) AS n FROM {} GROUP BY 1 HAVING n > 5 ORDER BY 1"


def answer(source, sql, **settings):
    columns = dict.fromkeys(("plain", "zoned"), MOMENT | settings)
    data = plb.Dataset(source, name="t", unit="id", budget={"epsilon": 1e9, "delta": 0.1}, columns=columns)
    return data.query(sql, 1e6, seed=0).table.select("h", "n").rows()


def exact(sql):
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'").register("t", ROWS.to_arrow())
        return database.sql(sql).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        HOURS.format("plain", "t"),
        HOURS.format("zoned", "t"),
        HOURS.format("date_trunc('hour', at_first)", "(SELECT MIN(zoned) AS at_first FROM t GROUP BY id)"),
        HOURS.format("x", "(SELECT first_value(zoned) OVER (PARTITION BY id ORDER BY plain) AS x FROM t)"),
    ],
)
def test_the_stored_type_gives_the_direction(sql, tmp_path):
    ROWS.write_parquet(tmp_path / "t.parquet")
    assert answer(str(tmp_path / "t.parquet"), sql) == exact(sql)


def test_text_needs_a_format_or_a_cast(tmp_path):
    ROWS.with_columns(pl.col("zoned").dt.epoch("s")).write_csv(source := tmp_path / "t.csv")
    sql = HOURS.format("zoned", "t")
    with pytest.raises(plb.InputError, match="x::TIMESTAMPTZ AT TIME ZONE 'Europe/Paris'"):
        answer(str(source), sql)
    assert answer(str(source), sql, format="unix") == exact(sql)


def test_whether_a_file_has_a_row_does_not_decide_a_refusal(tmp_path):
    """With no value in it, a column from Stata or pandas is of type Null."""
    ROWS.write_parquet(tmp_path / "a.parquet")
    ROWS.head(1).with_columns(zoned=None).write_parquet(tmp_path / "b.parquet")
    sql = HOURS.format("zoned", "t")
    assert answer(str(tmp_path / "*.parquet"), sql) == exact(sql)


def test_a_noisy_table_has_lost_its_zones():
    hourly = "(SELECT date_trunc('hour', zoned) AS x, COUNT(*) FROM t GROUP BY 1)"
    with pytest.raises(plb.InputError, match="TIMESTAMPTZ"):
        answer(ROWS, HOURS.format("x", hourly))


def test_only_an_uncast_column_needs_the_source_to_rehearse(tmp_path):
    columns = {"zoned": {"type": "timestamp", "bounds": ["2026-01-01", "2026-12-31"]}}
    data = plb.Dataset(str(tmp_path / "absent.parquet"), name="t", unit="row", columns=columns, budget={"epsilon": 1})
    with pytest.raises(plb.InputError, match=r"(?s)how `zoned` is stored.*no data file.*Cast it"):
        data.rehearse(HOURS.format("zoned", "t"), rows=10)
    assert data.rehearse(HOURS.format("zoned::TIMESTAMPTZ", "t"), rows=10).table.columns[1] == "h"
