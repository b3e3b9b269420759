"""A fault at each write, and kills. Set PLB_THOROUGH=1 to kill at every rename."""

import errno
import itertools
import os
import subprocess
import sys

import pytest

from jobs.project import Project, purchases, read
from plb_engine.errors import RunFailure
from plb_engine.ledger.ledger import Ledger

KILLED_AT = range(1, 15) if os.environ.get("PLB_THOROUGH") else (4, 9, 14)
KILLED_RUN = """
import itertools, os, signal, sys
from plb_engine.jobs.job import Job

job, renames = Job.from_yaml(sys.argv[1]), itertools.count(1)

def kill(event, arguments):
    if event == "os.rename" and next(renames) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
job.run()
"""


def failing_once(function, position):
    calls = itertools.count(1)

    def call(*arguments, **options):
        if next(calls) == position:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*arguments, **options)

    return call


def test_a_fault_at_each_write_leaves_no_export_and_a_sound_ledger(tmp_path, monkeypatch):
    for position in itertools.count(1):
        monkeypatch.setenv("PLB_HOME", str(tmp_path / f"home{position}"))
        shop = Project(tmp_path / str(position))
        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", failing_once(os.replace, position))
                shop.run()
            break
        except RunFailure as error:
            is_spent = error.spent
        local = sorted([shop.receipt.name, "spend.csv"])
        assert shop.outputs() in ([], sorted([*local, shop.audit.name]))
        if shop.outputs():
            assert read(shop.audit)["reason_codes"] == ["release_storage_or_lock_failed"]
        Ledger.default().verify()
        assert shop.charges() == is_spent
    assert position > 10


def test_a_failed_run_keeps_the_earlier_results_whole(shop, monkeypatch):
    shop.write_job(release=None)
    shop.run()
    before = {path: path.read_bytes() for path in (shop.receipt, shop.out / "spend.csv")}
    shop.write_rows(purchases(400))
    replace = os.replace

    def refuse_the_new_table(source, target):
        if target == shop.out / "spend.csv" and source.name == "spend.csv":
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(RunFailure, match="repeating it costs nothing"):
        patch.setattr(os, "replace", refuse_the_new_table)
        shop.run()
    assert {path: path.read_bytes() for path in before} == before
    assert not shop.report.exists()
    assert shop.run().release.is_repeat


@pytest.mark.parametrize("rename", KILLED_AT)
def test_a_kill_leaves_no_result_without_its_charge(shop, rename):
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, shop.job, str(rename)]).returncode < 0
    Ledger.default().verify()
    assert shop.charges() == 1 or not any(path.is_file() for path in shop.out.rglob("*"))
    assert not shop.export.exists()
    assert shop.run().decision.is_allowed
