"""Threads, forks and streams: a process answers or says why it cannot. Each script ends itself if it hangs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scale.visits import COUNT, charges, dataset, settings, start_script

PICKLES_BESIDE_A_BUSY_POOL = """
import faulthandler, pickle, threading, time
import polars as pl
from plb_engine.execution.cluster.session import Session
from plb_engine.execution.cluster.tasks import Block, Parcel
from plb_engine.execution.spilled_partition import Spilled
from plb_engine.execution.partition import Partition
from plb_engine.execution.spilling import private_spill

frame, inside = pl.concat([pl.DataFrame({"a": range(1000), "text": "x" * 20})] * 2), threading.Event()

def needs_the_gil(column):
    inside.set()
    time.sleep(0.1)
    return column

def shelve(partition):
    partition.remember("slot", 0, lambda: frame)
    partition.shelve("slot")

query = frame.lazy().select(pl.col("a").map_batches(needs_the_gil, pl.Int64), pl.col("text").str.len_bytes())
with private_spill() as spill:
    spilled = Spilled(Partition({"t": frame}), frame.height, spill.new_file(), spill.new_file())
    for work in (
        lambda: pickle.dumps(Parcel((frame, Block([{"t": frame}])), 0), 5),
        lambda: Session(None).call(print, frame, frame.lazy(), frame["text"]),
        lambda: spilled.run(shelve),
    ):
        faulthandler.dump_traceback_later(30, exit=True)
        inside.clear()
        busy = threading.Thread(target=query.collect, kwargs={"engine": "in-memory"})
        busy.start()
        inside.wait()
        work()
        busy.join()
"""

FORKS = """
import signal, polars as pl
from plb_engine import forking
{before}
if not os.fork():
    signal.alarm(30)
    forking._SILENT_SECONDS = {patience}
    try:
        print(data.query({sql!r}, 1).table.height, flush=True)
    except plb_engine.PlbError as error:
        print(error.code, error.spent, flush=True)
    os._exit(0)
os.wait()
"""

SORTS_PAST_POLARS_BUDGET = """
import contextlib, os, sys, threading
import numpy as np, polars as pl
from plb_engine.execution.process import private_polars

rows = pl.LazyFrame({"a": np.random.default_rng(0).integers(0, 10**9, 1_000_000)}).with_columns(b=pl.col("a") + 1)
for setting in (private_polars, contextlib.nullcontext()):
    with setting:
        rows.sort("a").group_by("b").len().collect(engine="streaming")
    print(any(folders or files for _, folders, files in os.walk(os.environ["POLARS_OOC_SPILL_DIR"])))
"""


def test_frames_are_pickled_while_polars_only_thread_waits_for_the_interpreter():
    environment = {**os.environ, "POLARS_MAX_THREADS": "1"}
    subprocess.run([sys.executable, "-c", PICKLES_BESIDE_A_BUSY_POOL], env=environment, check=True)


@pytest.mark.parametrize(
    ("before", "patience", "said", "charged"),
    [
        ("", 3, "3", 1),
        ("data.query('SELECT COUNT(*) FROM visits', 1)", 60, "forked False", 1),
        ("pl.LazyFrame({'a': [1, 2]}).group_by('a').len().collect()", 0.3, "forked False", 0),
    ],
    ids=["before any work", "after a query", "after the caller's own work"],
)
def test_a_forked_child_answers_or_spends_nothing(files, before, patience, said, charged):
    code = FORKS.format(before=before, patience=patience, sql=COUNT)
    assert start_script(code, files, stdout=subprocess.PIPE).communicate()[0].strip() == said
    assert charges(dataset(files)) == charged


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_disk_under_standard_output_loses_no_release(files, tmp_path, options):
    (tmp_path / "visits.yaml").write_text(json.dumps(settings(files)))
    command = [Path(sys.executable).with_name("plb"), "query", tmp_path / "visits.yaml", COUNT, "--epsilon=1", *options]
    with open("/dev/full", "w") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, "No space" in ended.stderr, "Traceback" in ended.stderr) == (4, True, False)
    assert dataset(files).query(COUNT, 1).is_repeat


def test_polars_spills_nothing_where_it_otherwise_would(tmp_path):
    """The setting that stops it is not documented, so this checks both that it works and that it is needed."""
    limits = {"POLARS_OOC_SPILL_DIR": str(tmp_path / "polars"), "POLARS_OOC_MEMORY_BUDGET_MB": "1"}
    command = [sys.executable, "-c", SORTS_PAST_POLARS_BUDGET]
    assert subprocess.check_output(command, env=os.environ | limits, text=True).split() == ["False", "True"]
