"""A ledger that cannot be trusted refuses to charge, and says how to go on."""

import errno
import json
import resource
import shutil
import tarfile
from dataclasses import astuple, replace
from fractions import Fraction
from pathlib import Path

import duckdb
import pytest

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Limit
from plb_engine.errors import InputError, RunFailure, VerificationFailed
from plb_engine.ledger.chain import Entry
from plb_engine.ledger.files import LedgerFiles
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
    "middle row gone": (lambda files: run_sql(files, "DELETE FROM entries WHERE position = 3"), "ledger-corrupt", 0),
    "edited": (lambda files: run_sql(files, "UPDATE entries SET body = replace(body, '2', '0')"), "ledger-corrupt", 0),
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


def test_another_ledger_cannot_stand_in(ledger, tmp_path):
    other = Ledger.create(tmp_path / "other.duckdb")
    with other.held():
        for _ in range(6):
            other.charge(SHOP, Cost(Fraction(1, 100)), label="q")
    other.path.replace(ledger.path)
    with pytest.raises(RunFailure, match="rolled back or replaced"):
        ledger.balance(SHOP)


def test_a_lost_log_is_noticed(ledger, tmp_path):
    with ledger.held():
        ledger.charge(SHOP, ONE, label="q")
        shutil.copytree(ledger.path.parent, tmp_path / "crashed")
        shutil.copytree(ledger.path.parent, tmp_path / "no log", ignore=shutil.ignore_patterns("*.wal"))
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
    assert ledger.prepare(SHOP, ONE, request="r", source="s") == b"answer"


def test_a_ledger_of_format_1_still_opens(tmp_path):
    """The archive holds every kind of entry. Never rebuild it: it stands for ledgers that are in use."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    ledger, scope = Ledger.at(tmp_path / "ledger.duckdb"), Scope("shop", "user_id", Limit(2, 1e-6))
    assert ledger.verify() == 11
    assert ledger.prepare(scope, ONE, request="r", source="s") == b"answer"
    assert ledger.approve_export("p", "d", scope="shop", period=None, review_reference=None) == "reproduced"
    assert ledger.charge(scope, ONE, label="q", period="2026-03-01").balance.epsilon_spent == Fraction("1.3")
