"""Bad options, stopped jobs and failing disks."""

import errno
import os
import signal
import socket
import stat
import subprocess
from pathlib import Path
from unittest import mock

import polars as pl
import pytest
from typer.testing import CliRunner

from plb_cli.app import app
from plb_engine import Dataset, InputError, RunFailure, draft_dataset
from plb_engine.runs.options import RunOptions
from scale.visits import COUNT, charges, dataset, start_script, use_small_pieces, write_tables

WAITS_WHILE_MEASURING = f"""
def wait(stage, done, total):
    if stage == "Measuring":
        print("measuring", flush=True)
        input()
data.query({COUNT!r}, 1, memory="1MB", progress=wait)
"""


@pytest.mark.parametrize(
    "options",
    [
        *({"memory": memory} for memory in ("lots", "4", "-1GB", "1e9GB", "", 0, True, "9" * 400)),
        *({"workers": workers} for workers in (0, -1, 1.5, "2", True, 10**6)),
        *({"scheduler": address} for address in ("", "localhost", "http://localhost:1", "tcp://localhost:port", 7)),
        {"workers": 2, "scheduler": "tcp://127.0.0.1:1"},
        {"client": "tcp://127.0.0.1:1"},
        {"checkpoint": ""},
        {"checkpoint": "folder", "seed": 1},
    ],
    ids=lambda options: str(options)[:40],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        RunOptions(**options)


@pytest.mark.parametrize(
    ("text", "size"), [("1GB", 10**9), ("1.5 gib", 3 * 2**29), ("500M", 5 * 10**8), (10**7, 10**7)]
)
def test_memory_is_read_as_people_write_it(text, size):
    assert RunOptions(memory=text).placement.memory == size


@pytest.mark.parametrize(
    "address", ["tcp://192.0.2.1:8786", "cluster.invalid:8786", "127.0.0.1.invalid:1", "0.0.0.0:1"]
)
def test_plain_tcp_beyond_loopback_must_be_asked_for(address, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(socket, "getaddrinfo")
    with pytest.raises(InputError, match="unencrypted"):
        RunOptions(scheduler=address)
    assert RunOptions(scheduler=address, allow_plain_tcp=True).placement.is_cluster


@pytest.mark.parametrize("address", ["tls://cluster.invalid:8786", "localhost:1", "tcp://[::1]:1", "127.0.0.1:1"])
def test_tls_and_loopback_are_accepted(address):
    assert RunOptions(scheduler=address).placement.is_cluster


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_spilled_rows_are_private_and_do_not_outlive_the_job(files, spill_base, stop):
    data = dataset(files)
    with start_script(WAITS_WHILE_MEASURING, files, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == "measuring\n"
        (folder,) = filter(Path.is_dir, spill_base.iterdir())
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        data.query(COUNT, 0.1)
        assert any(folder.iterdir()), "a living job's folder was removed"
        job.send_signal(stop)
        job.wait()
    assert folder.exists() == (stop == signal.SIGKILL)
    data.query(COUNT, 0.1)
    assert not any(spill_base.iterdir())


def test_a_full_spill_disk_costs_nothing(files, monkeypatch, spill_base):
    def open_on_full_disk(path, mode="r", *args, real=Path.open, **kwargs):
        if path.suffix == ".arrows":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, mode, *args, **kwargs)

    use_small_pieces(monkeypatch, room=0)
    monkeypatch.setattr(Path, "open", open_on_full_disk)
    data = dataset(files)
    with pytest.raises(RunFailure, match=r"(?s)spill folder.*No space.*Nothing was spent"):
        data.query(COUNT, 1)
    assert charges(data) == 0
    assert not any(spill_base.iterdir())


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_source_that_changes_while_it_is_read_costs_nothing(tables, tmp_path, is_lazy):
    def rewrite(stage, done, total):
        write_tables({"visits": tables["visits"].with_columns(amount=pl.col("amount") + 1)}, tmp_path)

    path = write_tables(tables, tmp_path)["visits"]
    data = dataset({"visits": pl.scan_parquet(path) if is_lazy else path})
    with pytest.raises((RunFailure, InputError), match="changed while" if not is_lazy else "changed while|be read"):
        data.query(COUNT, 1, progress=rewrite)
    assert charges(data) == 0


@pytest.mark.parametrize(("stage", "said"), [("Reading", "Nothing was spent"), ("Measuring", "budget was spent")])
def test_an_interrupt_says_whether_budget_was_spent(files, monkeypatch, stage, said):
    def interrupt(now, done, total):
        if now == stage:
            raise KeyboardInterrupt

    data, query = dataset(files), Dataset.query
    monkeypatch.setattr(Dataset, "from_yaml", lambda path: data)
    monkeypatch.setattr(Dataset, "query", lambda *args, **options: query(*args, **{**options, "progress": interrupt}))
    result = CliRunner().invoke(app, ["query", "visits.yaml", COUNT, "--epsilon", "1"])
    assert (result.exit_code, said in result.stderr) == (130, True)
    assert charges(data) == (stage == "Measuring")


def test_noise_that_the_backend_cannot_draw_costs_nothing(files):
    data = dataset(files)
    with pytest.raises(InputError, match="OpenDP"):
        data.query(COUNT, 1e-12, 0, noise_backend="opendp")
    assert charges(data) == 0


def test_polars_neither_reports_nor_spills_during_a_job(files, monkeypatch):
    data, seen = dataset(files), set()
    monkeypatch.setenv("POLARS_OOC_MEMORY_BUDGET_MB", "900")
    names = ("POLARS_QUERY_MONITORING", "POLARS_OOC_MEMORY_BUDGET_MB")
    data.query(COUNT, 1, progress=lambda *_: seen.add(tuple(map(os.environ.get, names))))
    assert seen == {("0", "1000000000")}
    assert os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] == "900"


def test_the_caller_s_default_engine_is_given_no_private_row(tables, files):
    """It could be a remote one, or one that reports its queries."""
    engine, data = mock.Mock(pl.RemoteEngine), dataset(tables)
    with pl.Config(engine_affinity=engine):
        data.query(COUNT, 1)
        data.check()
        draft_dataset(files["visits"])
        assert not engine.method_calls
        pl.LazyFrame().collect()
        engine.collect.assert_called_once()
