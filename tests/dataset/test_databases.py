import json
import pickle
import socket
import sqlite3
import sys
import traceback
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import adbc_driver_postgresql.dbapi
import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from dataset.postgresql_server import PASSWORD, running_server
from dataset.tables import collect, read, table
from jobs.project import plb
from plb_engine.api import Dataset
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError, PlbError
from plb_sql.compiler import compile_query
from plb_sql.facts import UNIT
from sql.compile_tables import TABLES, exact_answer, make_frames

__all__ = ["plb"]

UUID = "0123abcd-0000-4000-8000-00000000000f"
COLUMNS = {"site": {"type": "text"}, "kg": {"type": "float"}, "day": {"type": "date"}, "ok": {"type": "bool"}}
CREATE = """DROP TABLE IF EXISTS "My ""Visits"; CREATE TABLE "My ""Visits" (
    "ID" UUID, site VARCHAR(9), kg DECIMAL(30, 2), day DATE, ok BOOLEAN, unused INTERVAL)"""
INSERT = f"""INSERT INTO "My ""Visits" VALUES ('{UUID}', 'é', 2.5, '2026-01-05', true, NULL),
    ('{UUID}', NULL, NULL, NULL, NULL, NULL), (NULL, 'x', 1, NULL, NULL, NULL)"""
ROWS = [("é", 2.5, date(2026, 1, 5), True, UUID), (None, None, None, None, UUID)]
NAME = 'My "Visits'


@pytest.fixture(scope="module")
def url():
    with running_server() as address:
        yield address


def execute(database, *statements):
    if database.endswith(".duckdb"):
        connection = duckdb.connect(database)
    elif database.endswith(".db"):
        connection = sqlite3.connect(database, isolation_level=None)
    else:
        connection = adbc_driver_postgresql.dbapi.connect(database, autocommit=True)
    with closing(connection), closing(connection.cursor()) as cursor:
        for statement in ";".join(statements).split(";"):
            cursor.execute(statement)


@pytest.fixture(params=["it's #1?.duckdb", "it's #1?.db", "postgresql"])
def database(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    location = request.getfixturevalue("url") if request.param == "postgresql" else request.param
    execute(location, CREATE, INSERT)
    return location


def dataset(database, name=NAME, columns=COLUMNS):
    return Dataset({"database": database, "table": name}, name="t", unit="id", budget={"epsilon": 9}, columns=columns)


def test_a_table_gives_its_rows_here_and_on_a_worker(database):
    source = open_source(dataset(database).spec.main)
    assert collect(source).rows() == collect(source, pickle.loads(pickle.dumps(source.shards(1)))).rows() == ROWS
    assert PASSWORD.encode() not in pickle.dumps(source.shards(1))
    execute(database, 'DELETE FROM "My ""Visits"')
    assert collect(open_source(dataset(database).spec.main)).height == 0


def test_a_repeat_is_free_until_a_declared_cell_changes(database):
    def is_repeat(*statements):
        execute(database, *statements)
        return dataset(database).query("SELECT COUNT(*) FROM t", 1).is_repeat

    assert not is_repeat("SELECT 1")
    assert is_repeat("CREATE TABLE IF NOT EXISTS other (n INT)", 'UPDATE "My ""Visits" SET kg = kg WHERE kg > 2')
    assert not is_repeat('UPDATE "My ""Visits" SET kg = 3 WHERE kg > 2')


def test_a_table_has_one_budget_though_its_rows_change(database):
    dataset(database).query("SELECT COUNT(*) FROM t", 1)
    execute(database, INSERT)
    renamed = Dataset(
        {"database": database, "table": NAME}, name="u", unit="id", budget={"epsilon": 9}, columns=COLUMNS
    )
    with pytest.raises(InputError, match="already have a budget"):
        renamed.query("SELECT COUNT(*) FROM u", 1)


def test_names_are_looked_up(database):
    assert dataset(database, NAME.upper()).check().tables[0].people == 1
    with pytest.raises(InputError, match="no table"):
        dataset(database, 'x"; DROP TABLE "My ""Visits').check()
    with pytest.raises(InputError, match="Did you mean `site`"):
        dataset(database, columns={"sites": {"type": "text"}}).check()


def test_a_draft_runs_and_holds_no_password(database, plb, monkeypatch):
    assert plb("init", database, "--table", NAME, "--unit", "id", "--out", "d.yaml").code == 0
    assert PASSWORD not in Path("d.yaml").read_text()
    monkeypatch.setenv("DATABASE_URL", database)
    report = json.loads(plb("check", "d.yaml", "--json").out)["tables"]["my_visits"]
    assert (report["rows"], report["people"], set(COLUMNS) <= set(report["columns"])) == (3, 1, True)
    refused = plb("init", database)
    assert (refused.code, "--table" in refused.err, PASSWORD in refused.err) == (2, True, False)


def test_no_sqlite_cell_changes_how_another_is_read(tmp_path):
    path, cells = str(tmp_path / "t.db"), ["9007199254740993", "0.1 + 0.2", "250.0", "'250.0'", "x'ff00'", "NULL"]
    many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 70000) SELECT NULL FROM n"

    def last(values):
        rows = ", ".join(f"({value})" for value in values)
        execute(path, f"DROP TABLE IF EXISTS t; CREATE TABLE t (x); INSERT INTO t {many}; INSERT INTO t VALUES {rows}")
        return read({"database": path, "table": "t"}, {"x": {"type": "text"}})["x"][70_000:].to_list()

    expected = ["9007199254740993", "0.30000000000000004", "250", "250.0", "ff00", None]
    assert last(cells) == [last([cell])[0] for cell in cells] == expected


def test_duckdb_s_own_types(tmp_path):
    cells = "170141183460469231731687303715884105727 AS id, {'n': 7} AS o, TIMESTAMPTZ '2026-01-05 01:00:00+02' AS t"
    execute(
        path := str(tmp_path / "t.duckdb"), f"CREATE SCHEMA s; CREATE VIEW s.v AS SELECT {cells}, 'a'::ENUM('a') AS e"
    )
    columns = {"n": {"type": "int", "from": "o.n"}, "t": {"type": "timestamp"}, "e": {"values": ["a"]}}
    rows = read({"database": path, "table": "s.v"}, columns, unit="id").rows()
    assert rows == [(7, datetime(2026, 1, 4, 23), "a", str(2**127 - 1))]


def test_a_duckdb_file_that_this_process_has_open(tmp_path):
    with duckdb.connect(path := str(tmp_path / "t.duckdb")) as notebook:
        notebook.execute("CREATE TABLE t AS SELECT 7 AS n")
        before = notebook.sql("FROM duckdb_settings()").fetchall()
        assert read({"database": path, "table": "t"}, {"n": {"type": "int"}}).item() == 7
        assert notebook.sql("FROM duckdb_settings()").fetchall() == before


def test_postgresql_s_own_types(url):
    execute(url, "CREATE TYPE mood AS ENUM ('ok')", "CREATE DOMAIN age AS INT")
    cells = {
        "a": ("'ok'::mood", "text", "ok"),
        "b": ("7::age", "int", 7),
        "c": ("2.5::money", "float", 2.5),
        "d": ("'infinity'::timestamp", "timestamp", None),
        "e": ("'2026-01-05 01:00+02'::timestamptz", "timestamp", datetime(2026, 1, 4, 23)),
        "f": ("'NaN'::numeric", "float", None),
        "g": ("0.7::real", "float", 0.7),
        "h": ("'ab'::char(5)", "text", "ab"),
        "i": ("1.50::numeric(60, 20)", "text", "1.5"),
    }
    execute(url, f"CREATE VIEW odd AS SELECT ARRAY[1] AS z, {', '.join(f'{c[0]} AS {n}' for n, c in cells.items())}")
    source = {"database": url, "table": "public.odd"}
    assert read(source, {name: {"type": each[1]} for name, each in cells.items()}).row(0) == tuple(
        each[2] for each in cells.values()
    )
    with pytest.raises(InputError, match="not read"):
        read(source, {"z": {"type": "text"}})


KEYS = [
    "to_char(day, 'FMDay, FMDD Month YYYY DY mon')",
    """to_char(day, 'IYYY-"W"IW "Q"Q D WW HH12 am')""",
    "to_date(to_char(day, 'DD Mon YYYY'), 'DD Mon YYYY')",
    "extract(day FROM day::timestamp - timestamp '2025-12-01 12:00') / 8",
    "extract(year FROM age(day, date '1990-01-31')) * 12 + extract(month FROM age(day, date '1990-01-31'))",
    "coalesce(extract(month FROM day), 0) / 4 + age / 10",
    "(day + (age || ' days')::interval + make_interval(months => 1))::date",
    "round((amount / 7)::numeric, 5)",
]
STATEMENTS = [
    *(f"SELECT {key} AS k, COUNT(*) AS n FROM shop GROUP BY 1" for key in KEYS),
    "SELECT member, 100 * COUNT(*) / SUM(COUNT(*)) OVER () AS share FROM shop GROUP BY 1",
    "WITH a AS (SELECT COUNT(*) AS n FROM shop GROUP BY user_id), b AS (SELECT * FROM a) "
    "SELECT SUM(least(n, 50)) / COUNT(*) AS mean FROM b",
    "SELECT SUM(age) / COUNT(*) AS mean FROM shop",
]


def test_postgresql_s_dialect_means_what_it_does_on_a_server(url):
    frames = make_frames()
    rows = frames["shop"].select("amount", "day", "member", pl.col("age").cast(pl.Int32), user_id=UNIT)
    with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("shop", rows.to_arrow(), temporary=True)
        for sql in STATEMENTS:
            ours = exact_answer(compile_query(sql, TABLES, dialect="postgres"), frames)
            theirs = pl.DataFrame(cursor.execute(sql).fetchall(), ours.columns, orient="row").cast(ours.schema)
            assert_frame_equal(ours, theirs, check_row_order=False)


def test_postgresql_is_only_read(url):
    execute(url, "CREATE SEQUENCE counter", "CREATE VIEW writes AS SELECT nextval('counter') AS n")
    with pytest.raises(PlbError):
        read({"database": url, "table": "writes"}, {"n": {"type": "int"}})


def test_no_file_of_a_job_holds_the_password(url, plb, tmp_path, private_home):
    execute(url, CREATE, INSERT)
    settings = {
        "name": "t",
        "source": {"database": url, "table": NAME},
        "unit": "id",
        "columns": {"ok": {"type": "bool"}},
    }
    (tmp_path / "d.yaml").write_text(json.dumps(settings | {"budget": {"epsilon": 9, "delta": 1e-5}}))
    job = {"dataset": "d.yaml", "budget": {"epsilon": 1}, "queries": {"n": "SELECT COUNT(*) AS n FROM t"}}
    (tmp_path / "j.yaml").write_text(json.dumps(job))
    out = tmp_path / "out"
    runs = [plb("run", tmp_path / "j.yaml", "--out", out)]
    runs.append(plb("synth", tmp_path / "d.yaml", "--epsilon", 1, "--out", out / "s.csv", "--model", out / "m.json"))
    assert [(run.code, PASSWORD in run.out + run.err) for run in runs] == [(0, False)] * 2
    written = [path for folder in (out, private_home) for path in folder.rglob("*") if path.is_file()]
    assert len(written) > 4
    assert not [path for path in written if PASSWORD.encode() in path.read_bytes()]
    assert PASSWORD not in repr(dataset(url).spec)


def test_failures_spend_nothing_and_show_no_password(url):
    drop = "CASE WHEN n = 200000 THEN pg_terminate_backend(pg_backend_pid()) END"
    execute(url, f"CREATE VIEW drops AS SELECT n AS id, {drop} AS ok FROM generate_series(1, 400000) n")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        closed = f"postgresql://owner:{PASSWORD}@127.0.0.1:{unanswered.getsockname()[1]}/postgres"
        for location, code, message in [
            (url, 4, "connection to PostgreSQL was lost"),
            (closed, 4, "cannot be reached"),
            (url.replace(PASSWORD, PASSWORD + "x"), 2, "refused the user or the password"),
            (url.replace(PASSWORD, PASSWORD + "%zz"), 2, "not valid"),
            (url + "x", 2, "no such database"),
            (url.replace("postgresql", "mysql"), 2, "not a DuckDB or SQLite file"),
        ]:
            data = dataset(location, "drops", {"ok": {"type": "bool"}})
            with pytest.raises(PlbError, match=message) as failure:
                data.query("SELECT COUNT(*) FROM t", 1)
            assert (failure.value.exit_code, failure.value.spent, data.balance().entries) == (code, False, 0)
            assert PASSWORD not in "".join(traceback.format_exception(failure.value))
    with pytest.raises(InputError, match="name of a table") as failure:
        table(url, COLUMNS)
    assert PASSWORD not in str(failure.value)


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("NO_SUCH_URL", raising=False)
    with pytest.raises(InputError, match="NO_SUCH_URL is not set"):
        dataset("$NO_SUCH_URL").check()
    with pytest.raises(InputError, match="not a DuckDB or SQLite file"):
        dataset(str(tmp_path / "absent.db")).check()
    execute(path := str(tmp_path / "t.db"), CREATE)
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(InputError, match=r"plb-engine\[databases\]"):
        dataset(path).check()
