"""Real schedulers and workers, all on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from datetime import date

import polars as pl
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client
from distributed.protocol import deserialize_bytes, serialize_bytes

from evaluation.prediction_tables import evaluate, private, table
from plb_engine import InputError, RunFailure
from plb_engine.execution import hashing
from plb_engine.execution.cluster import running, session, tasks
from plb_engine.execution.loading import Reading, load
from plb_engine.execution.placement import Placement
from plb_engine.kernel import charging
from plb_engine.queries import composites
from plb_engine.queries.estimates import Estimate
from plb_engine.runs import releasing
from plb_engine.runs.options import RunOptions
from plb_engine.runs.source_state import SourceState
from scale import linked
from scale.visits import (
    COUNT,
    FIXED,
    ON_ONE_TABLE,
    ON_PEOPLE,
    ExactDraws,
    charges,
    dataset,
    plan_of,
    start_script,
    synthesis_plan,
    totals_of,
    use_small_pieces,
    write_tables,
)

ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster:
    """`dask scheduler` and `dask worker`, each with its own folder, and all writing to one log."""

    def __init__(self, folder):
        self.folder, self.log, self.workers = folder, folder / "log", []
        found = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={found}")
        while not (found.exists() and found.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(found.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def _start(self, role, *options):
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "dask", role, *ON_LOOPBACK, *options]
            environment = {**os.environ, "TMPDIR": str(self.folder)}
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env=environment)

    def grow_to(self, count):
        for _ in range(count - len(self.workers)):
            self.workers.append(self._start("worker", self.address, "--no-nanny", "--nthreads=1"))
        self.client.wait_for_workers(count, timeout=60)

    def kill_a_worker(self):
        """The one that holds the most."""
        held, pids = self.client.has_what(), self.client.run(os.getpid)
        pid = pids[max(held, key=lambda worker: len(held[worker]))]
        (worker,) = (each for each in self.workers if each.pid == pid)
        self.workers.remove(worker)
        worker.kill()
        worker.wait()

    def close(self):
        self.client.close(timeout=1)
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.grow_to(max(len(shared_cluster.workers), 1))
    return shared_cluster


def test_foreign_keys_lead_to_the_same_people(cluster, tmp_path, monkeypatch):
    tables, queries = linked.make_tables(), {name: linked.QUERIES[name] for name in ("chain", "two steps")}
    plan = plan_of(linked.dataset(write_tables(tables, tmp_path)), queries)
    whole = totals_of(plan)
    use_small_pieces(monkeypatch, rows=700)
    assert totals_of(plan, client=cluster.client) == whole
    data = linked.dataset(write_tables({**tables, "lines": tables["lines"].vstack(tables["lines"].head(1))}, tmp_path))
    with pytest.raises(InputError, match="more than one row"):
        data.query("SELECT COUNT(*) FROM orders", 1, client=cluster.client)
    assert charges(data) == 0


def test_a_killed_worker_changes_no_total_and_costs_no_budget(cluster, files, monkeypatch):
    cluster.grow_to(2)
    data, draws, passes = dataset(files), ExactDraws(), []
    plan = plan_of(data, ON_PEOPLE)
    expected = totals_of(plan)

    def kill_during_the_third_pass(stage, done, total):
        if (stage, done) == ("Measuring", 1):
            passes.append(total)
            if len(passes) == 3:
                cluster.kill_a_worker()

    use_small_pieces(monkeypatch, rows=400, merged_rows=30)
    monkeypatch.setattr(running, "MOST_WAYS", 3)
    monkeypatch.setattr(charging, "Draws", lambda source: draws)
    releasing.release(plan, RunOptions(scheduler=cluster.address, progress=kill_during_the_third_pass))
    assert draws.seen == expected
    assert (len(cluster.workers), charges(data), passes[0]) == (1, 1, 9)


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3), slice(0)], ids=["all", "some", "none"])
def test_every_cleaned_type_survives_a_spill_or_a_transfer(rows):
    columns = {
        "bool": pl.Series([True, False, None]),
        "int": pl.Series([-(2**63), 2**63 - 1, None]),
        "float": pl.Series([float("inf"), -0.0, None]),
        "text": pl.Series(["", "é\0" * 20, None]),
        "category": pl.Series(["b", "a", None], dtype=pl.Enum(["unused", "b", "a"])),
        "date": pl.Series([-(2**31), 2**31 - 1, None]).cast(pl.Date),
        "timestamp": pl.Series([-(2**62), 2**62, None]).cast(pl.Datetime("us")),
    }
    frame = pl.DataFrame(columns)[rows]
    piece, block = deserialize_bytes(serialize_bytes(tasks.Parcel((frame, tasks.Block([{"t": frame}])), 0))).value
    for received in (piece, block.partitions()[0].tables["t"].frame):
        assert received.schema == frame.schema
        assert received.equals(frame)


@pytest.mark.parametrize(("queries", "unused"), [(ON_ONE_TABLE, "split"), (FIXED, "arrange")], ids=["kept", "streamed"])
def test_rows_as_units_are_not_shuffled(cluster, tables, monkeypatch, queries, unused):
    plan = plan_of(dataset(tables, "row"), queries)
    expected = totals_of(plan)
    use_small_pieces(monkeypatch, rows=700)
    monkeypatch.delattr(tasks, unused)
    assert totals_of(plan, client=cluster.client) == expected


@pytest.mark.parametrize("unit", ["person", "row"])
def test_sampling_errors_have_the_same_totals_everywhere(cluster, files, monkeypatch, unit):
    sql = "SELECT MEDIAN(amount) - (SELECT AVG(amount) FROM visits WHERE site = 'north') FROM visits"
    plan = plan_of(dataset(files, unit), {"gap": sql}, interval="population")
    monkeypatch.setattr(composites, "redrawn", lambda _, value, __: Estimate(value, value, value))  # It is slow.
    expected = totals_of(plan)
    use_small_pieces(monkeypatch, rows=2500, room=0)
    assert totals_of(plan, client=cluster.client) == totals_of(plan) == expected


def test_synthesis_has_the_same_marginals_everywhere(cluster, files, monkeypatch):
    plan = synthesis_plan(files)
    expected = totals_of(plan)
    use_small_pieces(monkeypatch, rows=2500, room=0)
    assert totals_of(plan, client=cluster.client) == totals_of(plan) == expected


def test_private_evaluation_has_the_same_totals_everywhere(cluster, tmp_path, monkeypatch):
    def totals(**options):
        draws = ExactDraws()
        monkeypatch.setattr(charging, "Draws", lambda source: draws)
        privacy = private(tmp_path, "classification", 1)
        evaluate(tmp_path, table("classification", 3000, people=1000), {"seed": 0, **options}, privacy=privacy)
        return draws.seen

    expected = totals()
    use_small_pieces(monkeypatch, rows=1000, room=0)
    assert totals(client=cluster.client) == totals() == expected != []


@pytest.mark.parametrize("kind", [ValueError, pl.exceptions.PanicException])
def test_a_failing_task_neither_hangs_nor_shows_a_cell(cluster, files, kind):
    def quote_a_cell(partition, is_panic=kind is not ValueError):
        raise (pl.exceptions.PanicException if is_panic else ValueError)(partition.tables["visits"].frame["product"][0])

    options = RunOptions(client=cluster.client)
    wanted = Reading(SourceState(dataset(files).spec).sources, {"visits": {"product"}})
    with load(wanted, options.progress, options.placement) as data, pytest.raises(RunFailure) as failure:
        data.total(quote_a_cell)
    assert kind.__name__ in str(failure.value)
    assert (failure.value.__context__, failure.value.__cause__) == (None, None)
    assert "Compute Failed" in cluster.log.read_text()
    assert "long product" not in str(failure.value) + cluster.log.read_text()


@pytest.mark.parametrize("joined_late", [False, True])
def test_other_versions_on_a_worker_cost_nothing(cluster, files, monkeypatch, joined_late):
    answers = iter([tasks.versions()] * joined_late)
    monkeypatch.setattr(tasks, "versions", lambda: next(answers, "Polars 0.1"))
    data = dataset(files)
    with pytest.raises(RunFailure, match=r"(?s)Polars 0\.1.*Nothing was spent"):
        data.query(COUNT, 1, client=cluster.client)
    assert charges(data) == 0


def test_a_worker_with_another_copy_of_a_file_costs_nothing(cluster, files, monkeypatch):
    monkeypatch.setattr(running, "file_sizes", lambda shards: {files["visits"]: 1})
    with pytest.raises(RunFailure, match=r"(?s)lacks this file.*Nothing was spent"):
        dataset(files).query(COUNT, 1, client=cluster.client)


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_unreadable_shard_costs_nothing(cluster, tables, tmp_path, is_remote):
    path = tmp_path / "visits.parquet"
    tables["visits"].write_parquet(path, row_group_size=500)
    start = pq.read_metadata(path).row_group(6).column(0).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 200)
    with pytest.raises(InputError, match=r"(?s)cannot be read.*Nothing was spent"):
        dataset({"visits": str(path)}).query(COUNT, 1, client=cluster.client if is_remote else None)


def test_workers_hash_a_large_source_to_the_same_fingerprint(cluster, files, monkeypatch):
    data = dataset(files)
    first = data.query(COUNT, 1)
    monkeypatch.setattr(hashing, "_WORTH_A_CLUSTER", 0)
    monkeypatch.setattr("plb_engine.dataset.files.xxhash", None)
    again = data.query(COUNT, 1, client=cluster.client)
    assert again.is_repeat
    assert again.table.equals(first.table)


def test_workers_hash_a_period_s_rows_to_the_same_fingerprint(cluster, files, monkeypatch):
    spec = dataset({"visits": files["visits"]}, {"column": "person", "per": "date_trunc('month', day)"}).spec
    here = SourceState(spec, [date(2026, 2, 1)])
    monkeypatch.setattr(hashing, "_WORTH_A_CLUSTER", 0)
    monkeypatch.setattr(hashing, "hash_shard", None)
    there = SourceState(spec, [date(2026, 2, 1)], Placement(client=cluster.client))
    assert there.period_fingerprint == here.period_fingerprint
    assert not there.has_empty_periods


def test_a_slow_task_is_not_taken_for_a_stall(cluster, files, monkeypatch):
    def sleep(partition):
        time.sleep(3.2)
        return 1

    options = RunOptions(client=cluster.client)
    wanted = Reading(SourceState(dataset(files).spec).sources, {"visits": {"site"}})
    with load(wanted, options.progress, options.placement) as data:
        monkeypatch.setattr(session, "PATIENCE_SECONDS", 2.5)
        assert data.total(sleep) == 1


def test_a_job_leaves_no_rows_on_the_workers(cluster, files):
    dataset(files).query(COUNT, 1, client=cluster.client)
    deadline = time.monotonic() + 30
    while any(cluster.client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_losing_every_worker_or_the_scheduler_gives_one_error(files, monkeypatch, tmp_path):
    def when_measuring(act):
        def progress(stage, done, total):
            if (stage, done) == ("Arranging", total):
                act()

        return progress

    cluster, data = Cluster(tmp_path), dataset(files)
    try:
        with monkeypatch.context() as patch, pytest.raises(RunFailure, match=r"(?s)No worker.*Nothing was spent"):
            patch.setattr(session, "PATIENCE_SECONDS", 0.5)
            data.query(COUNT, 1, scheduler=cluster.address)
        cluster.grow_to(1)
        with pytest.raises(RunFailure, match=r"(?s)scheduler was lost.*budget was spent"):
            data.query(COUNT, 1, scheduler=cluster.address, progress=when_measuring(cluster.scheduler.kill))
    finally:
        cluster.close()


def test_a_local_cluster_is_closed_to_others_and_leaves_nothing(files, spill_base):
    me, ports = psutil.Process(), {}
    others, listening_before = set(me.children(recursive=True)), {each.laddr for each in me.net_connections()}

    def look_around(stage, done, total):
        if stage == "Reading":
            for process in {me, *me.children(recursive=True)} - others:
                for each in process.net_connections():
                    if each.status == psutil.CONN_LISTEN and each.laddr not in listening_before:
                        ports[each.laddr] = (process, page_status(each.laddr))

    plan = plan_of(dataset(files), {"count": COUNT})
    assert totals_of(plan, workers=1, progress=look_around) == totals_of(plan)
    assert {address.ip for address in ports} == {"127.0.0.1"}
    assert {status for _, status in ports.values()} == {404, "refused"}
    assert not any(spill_base.iterdir())
    workers = {process for process, _ in ports.values()} - {me}
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, timeout=5)[1])


def test_stuck_workers_end_with_their_killed_driver(files):
    code = f"data.query({COUNT!r}, 1, workers=1, progress=lambda *_: (print('running', flush=True), input()))"
    with start_script(code, files, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == "running\n"
        (guard,) = psutil.Process(job.pid).children()
        (worker,) = guard.children()
        worker.send_signal(signal.SIGSTOP)
        job.kill()
    worker.wait(30)


def page_status(address):
    """The cluster's own ports speak TLS, and so drop a plain request."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://{address.ip}:{address.port}/health", timeout=10).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return "refused"
