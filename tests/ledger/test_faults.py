"""A ledger that cannot be trusted refuses to charge, and says how to go on."""

import errno
import itertools
import json
import os
import resource
import shutil
import signal
import stat
import sys
import tarfile
from dataclasses import astuple, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from unittest import mock

import duckdb
import pytest

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Limit
from plb_engine.errors import InputError, RunFailure, VerificationFailed
from plb_engine.ledger.approvals import ExportContent
from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.connections import explained
from plb_engine.ledger.files import UNFINISHED, LedgerFiles
from plb_engine.ledger.ledger import Ledger, Scope

SHOP = Scope("shop", "row", Limit(10))
ONE = Cost(Fraction(1))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Two charges and a release, beside a copy from before the second charge."""
    ledger = Ledger.create(tmp_path_factory.mktemp("template") / "ledger.duckdb")
    ledger.store_release(ledger.charge(SHOP, ONE, label="a").id, request="r", source="s", payload=b"answer")
    shutil.copy(ledger.path, ledger.path.with_name("older"))
    ledger.charge(SHOP, ONE, label="b")
    return ledger.path.parent


@pytest.fixture
def ledger(template, private_home):
    shutil.copytree(template, private_home, dirs_exist_ok=True)
    return Ledger.default()


@pytest.fixture
def files(ledger):
    return LedgerFiles(ledger.path)


def run_sql(files, sql, parameters=None):
    with duckdb.connect(files.database) as connection:
        return connection.execute(sql, parameters).fetchall()


def flip_bits(files):
    content = bytearray(files.database.read_bytes())
    content[13000::4096] = bytes(byte ^ 1 for byte in content[13000::4096])
    files.database.write_bytes(content)


# The harm, its code, and the spend that recovery keeps.
HARMS = {
    "deleted": (lambda files: files.database.unlink(), "ledger-missing", 0),
    "emptied": (lambda files: files.database.write_bytes(b""), "ledger-corrupt", 0),
    "truncated": (lambda files: files.database.write_bytes(files.database.read_bytes()[:20000]), "ledger-corrupt", 0),
    "flipped": (flip_bits, "ledger-corrupt", 0),
    "rolled back": (lambda files: files.database.with_name("older").replace(files.database), "ledger-rolled-back", 1),
    "head lost": (lambda files: files.head.unlink(), "ledger-head-missing", 2),
    "head garbled": (lambda files: files.head.write_bytes(b"\xff["), "ledger-head-missing", 2),
    "head zeroed": (lambda files: files.write_head(replace(files.read_head(), position=0)), "ledger-rolled-back", 2),
    "last row gone": (lambda files: run_sql(files, "DELETE FROM entries WHERE position = 5"), "ledger-rolled-back", 1),
    "middle row gone": (lambda files: run_sql(files, "DELETE FROM entries WHERE position = 3"), "ledger-corrupt", 2),
    "edited": (lambda files: run_sql(files, "UPDATE entries SET body = replace(body, '2', '0')"), "ledger-corrupt", 1),
}


@pytest.mark.parametrize(("harm", "code", "kept"), HARMS.values(), ids=HARMS)
def test_a_harmed_ledger_fails_closed_until_it_is_recovered(ledger, files, harm, code, kept):
    harm(files)
    for use in (lambda: ledger.charge(SHOP, ONE, label="q"), lambda: Ledger.at(ledger.path).balance(SHOP)):
        with pytest.raises(RunFailure, match="plb ledger recover") as failure:
            use()
        assert (failure.value.code, failure.value.spent) == (code, False)
    with pytest.raises(VerificationFailed):
        ledger.verify()
    ledger.recover(reference="incident 12")
    assert ledger.charge(SHOP, ONE, label="q").balance.epsilon_spent == kept + 1
    assert run_sql(files, "SELECT count(*) FROM entries WHERE body LIKE '%incident 12%'") == [(1,)]
    assert bool(list(ledger.path.parent.glob("*.damaged-*"))) == (code == "ledger-corrupt")


def test_recovery_refills_no_budget_that_the_damaged_ledger_still_shows(ledger, files):
    months = Scope("months", "user_id per month", Limit(20, 1e-6, "gdp"))
    approve = partial(ledger.approve_export, "study", scope="shop", period=None, review_reference=None)
    ledger.charge(months, ONE, label="q", period="January")
    ledger.reset("months", reference="new cohort")
    for period in ("March", None, "March", "April"):
        ledger.charge(months, Cost(Fraction(1, 4)), label="q", period=period)
    approve(ExportContent("first content"))

    def spent():
        periods = [ledger.balance(months, period) for period in ("January", "March", "April", None)]
        return [(each.epsilon_spent, each.delta_spent) for each in (*periods, ledger.balance(SHOP))]

    before = spent()
    run_sql(files, "UPDATE entries SET body = '{}' WHERE position IN (2, 3, 9)")
    ledger.recover(reference="incident 12")
    assert (spent(), ledger.scope("months"), approve(ExportContent("other content"))) == (
        before,
        months,
        "needs_review",
    )
    ledger.verify()


def test_a_period_whose_entries_are_lost_still_limits_charges_to_all_periods(ledger, files):
    ledger.charge(SHOP, Cost(Fraction(8)), label="lost", period="March")
    ledger.charge(SHOP, ONE, label="q", period="April")
    run_sql(files, "DELETE FROM entries WHERE body LIKE '%lost%'")
    ledger.recover(reference="incident 12")
    assert [ledger.balance(SHOP, period).epsilon_spent for period in (None, "April", "May")] == [10, 3, 2]
    ledger.verify()


def test_a_corrupt_log_loses_only_its_own_entries(ledger, tmp_path, monkeypatch):
    def then_crash(files, head, write_head=LedgerFiles.write_head):
        write_head(files, head)
        shutil.copytree(ledger.path.parent, tmp_path / "crashed")

    with monkeypatch.context() as patch:
        patch.setattr(LedgerFiles, "write_head", then_crash)
        ledger.charge(SHOP, ONE, label="in the log")
    crashed = Ledger.at(tmp_path / "crashed" / "ledger.duckdb")
    log = LedgerFiles(crashed.path).log
    log.write_bytes(log.read_bytes().replace(b"in the log", b"in the fog"))
    with pytest.raises(RunFailure, match="corrupt"):
        crashed.balance(SHOP)
    crashed.recover(reference="incident 12")
    assert crashed.balance(SHOP).epsilon_spent == 2


@pytest.mark.parametrize("renames", range(2))
def test_a_recovery_that_is_cut_short_refills_nothing(ledger, files, monkeypatch, renames):
    def replace_or_stop(path, target, countdown=itertools.count(renames, -1)):  # noqa: B008
        if not next(countdown):
            raise KeyboardInterrupt
        os.replace(path, target)

    run_sql(files, "DELETE FROM entries WHERE position = 3")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_stop)
        ledger.recover(reference="incident 12")
    with pytest.raises(RunFailure):
        ledger.charge(SHOP, ONE, label="q")
    ledger.recover(reference="incident 12")
    assert ledger.balance(SHOP).epsilon_spent == 2


def test_a_ledger_put_where_a_first_run_was_killed_is_not_overwritten(ledger, files):
    files.write_head(UNFINISHED)
    assert ledger.charge(SHOP, ONE, label="q").balance.entries == 3


@pytest.mark.parametrize("opening", ["connect", "attach"])
def test_a_ledger_that_a_notebook_has_open_is_busy_and_not_damaged(ledger, opening):
    with duckdb.connect(ledger.path if opening == "connect" else ":memory:") as notebook:
        if opening == "attach":
            notebook.execute(f"ATTACH '{ledger.path}' (READ_ONLY)")
        for use in (lambda: ledger.charge(SHOP, ONE, label="q"), lambda: ledger.recover(reference="r")):
            with pytest.raises(RunFailure, match="in use"):
                use()
    assert ledger.balance(SHOP).entries == 2


@pytest.mark.parametrize(
    "error",
    [
        duckdb.IOException(f'IO Error: Cannot open file "ledger.duckdb": {os.strerror(errno.EMFILE)}'),
        duckdb.OutOfMemoryException("Out of Memory Error: failed to allocate data"),
    ],
)
def test_a_passing_fault_is_not_taken_for_damage(ledger, error):
    with mock.patch.object(Chain, "load_tip", side_effect=error), pytest.raises(RunFailure, match="could not be used"):
        ledger.recover(reference="r")
    assert ledger.verify() == 5


def test_an_interrupt_inside_duckdb_is_an_interrupt(files):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), explained(files), duckdb.connect() as connection:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        for _ in range(100):  # Short queries, so that a signal which DuckDB misses is seen when one ends.
            connection.execute("SELECT sum(hash(range)) FROM range(500_000_000)").fetchall()
    signal.signal(signal.SIGALRM, previous)


def test_a_folder_that_cannot_be_searched_is_not_an_unspent_budget(ledger):
    hidden = Ledger(ledger.path / "ledger.duckdb")
    for use in (lambda: hidden.balance(SHOP), hidden.verify):
        with pytest.raises(RunFailure, match="could not be used"):
            use()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names themselves.")
@pytest.mark.parametrize("name", ["a\\b.duckdb", "a?b.duckdb", "\udcff.duckdb"])
def test_a_path_that_duckdb_would_misread_is_refused(tmp_path, name):
    (tmp_path / "a").mkdir()
    with pytest.raises(RunFailure, match="cannot use this path"):
        Ledger.create(tmp_path / name)
    assert not list((tmp_path / "a").iterdir())


def test_another_ledger_cannot_stand_in(ledger, tmp_path):
    other = Ledger.create(tmp_path / "other.duckdb")
    for _ in range(6):
        other.charge(SHOP, Cost(Fraction(1, 100)), label="q")
    other.path.replace(ledger.path)
    with pytest.raises(RunFailure, match="rolled back or replaced"):
        ledger.balance(SHOP)


def test_a_lost_log_is_noticed(ledger, tmp_path, monkeypatch):
    def then_crash(files, head, write_head=LedgerFiles.write_head):
        write_head(files, head)
        assert stat.S_IMODE(files.log.stat().st_mode) == 0o600
        shutil.copytree(ledger.path.parent, tmp_path / "crashed")
        shutil.copytree(ledger.path.parent, tmp_path / "no log", ignore=shutil.ignore_patterns("*.wal"))

    monkeypatch.setattr(LedgerFiles, "write_head", then_crash)
    ledger.charge(SHOP, ONE, label="q")
    assert not LedgerFiles(ledger.path).log.exists()
    assert Ledger.at(tmp_path / "crashed" / "ledger.duckdb").balance(SHOP).entries == 3
    with pytest.raises(RunFailure, match="rolled back"):
        Ledger.at(tmp_path / "no log" / "ledger.duckdb").balance(SHOP)


@pytest.mark.parametrize(("position", "complaint"), [(3, "totals in entry 3"), (4, "Entry 5 .* does not follow")])
def test_verification_finds_an_old_entry_that_was_hashed_again(ledger, files, position, complaint):
    entry = Entry(*run_sql(files, f"DELETE FROM entries WHERE position = {position} RETURNING *")[0])
    forged = replace(entry, body=json.dumps({**entry.details, "price": ["0", "0"]})).sealed()
    run_sql(files, f"INSERT INTO entries VALUES ({', '.join('?' * 9)})", astuple(forged))
    with pytest.raises(VerificationFailed, match=complaint):
        ledger.verify()


def test_an_altered_release_is_never_returned(ledger, files):
    next(files.releases.iterdir()).write_bytes(b"forged")
    with pytest.raises(RunFailure, match="--fresh"):
        ledger.prepare(SHOP, ONE, request="r", source="s")
    with pytest.raises(VerificationFailed):
        ledger.verify()
    assert ledger.prepare(SHOP, ONE, request="r", source="s", fresh=True) is None


@pytest.mark.parametrize("where", ["head", "table"])
def test_a_newer_format_is_left_alone(ledger, files, where):
    if where == "head":
        files.write_head(replace(files.read_head(), format=2))
    else:
        run_sql(files, "UPDATE entries SET format = 2 WHERE position = 5")
    for use in (lambda: ledger.charge(SHOP, ONE, label="q"), lambda: ledger.recover(reference="r")):
        with pytest.raises(RunFailure, match="Upgrade plb-engine"):
            use()


@pytest.mark.parametrize("name", ["data.csv", "data.parquet", "notes"])
def test_a_file_that_is_no_ledger_is_not_touched(tmp_path, name):
    path = tmp_path / name
    path.write_text("a,b\n1,2\n")
    with pytest.raises(RunFailure):
        Ledger.at(path).charge(SHOP, ONE, label="q")
    with pytest.raises(InputError):
        Ledger.at(path).recover(reference="r")
    assert path.read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("room", [0, 300, 2000, 13000])
def test_with_no_room_to_write_a_charge_is_whole_or_absent(ledger, tmp_path, is_new, room):
    ledger = Ledger(tmp_path / "new.duckdb") if is_new else ledger
    before, limits = ledger.balance(SHOP).entries, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        spent = bool(ledger.charge(SHOP, ONE, label="q"))
    except RunFailure as failure:
        assert failure.code == "ledger-unavailable"
        spent = failure.spent
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert room > 300 or not spent
    assert ledger.charge(SHOP, ONE, label="q").balance.entries == before + spent + 1
    ledger.verify()


def test_a_failure_after_the_commit_says_that_budget_was_spent(ledger, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    charge = ledger.charge(SHOP, ONE, label="q")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(RunFailure, match=r"(?s)free space.*was spent, and is not refunded"):
        ledger.charge(SHOP, ONE, label="q")
    with pytest.raises(RunFailure, match="was spent, and is not refunded"):
        ledger.store_release(charge.id, request="r", source="s", payload=b"new")
    assert ledger.balance(SHOP).entries == 4
    assert ledger.prepare(SHOP, ONE, request="r", source="s")[1] == b"answer"


def test_a_ledger_of_format_1_still_opens(tmp_path):
    """The archive holds every kind of entry. Never rebuild it: it stands for ledgers that are in use."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    ledger, scope = Ledger.at(tmp_path / "ledger.duckdb"), Scope("shop", "user_id", Limit(2, 1e-6))
    assert ledger.verify() == 11
    assert ledger.prepare(scope, ONE, request="r", source="s")[1] == b"answer"
    assert (
        ledger.approve_export("p", ExportContent("d"), scope="shop", period=None, review_reference=None) == "reproduced"
    )
    assert ledger.charge(scope, ONE, label="q", period="2026-03-01").balance.epsilon_spent == Fraction("1.3")
