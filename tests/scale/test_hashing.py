"""A large source is hashed while its rows are read, unless a stored release may answer."""

from concurrent.futures import CancelledError

import polars as pl
import pytest
import xxhash

from plb_engine import BudgetExhausted, Dataset, InputError
from plb_engine.dataset.files import file_digest
from plb_engine.execution import hashing
from plb_engine.runs import releasing

COUNT = "SELECT COUNT(*) AS n FROM t"


@pytest.fixture
def source(tmp_path, monkeypatch):
    pl.DataFrame({"x": range(500)}).write_parquet(path := tmp_path / "t.parquet")
    monkeypatch.setattr(hashing, "_WORTH_A_THREAD", 0)
    return path


@pytest.fixture
def events(monkeypatch):
    seen, read, finished = [], releasing.read_rows, hashing.FileDigests.finished
    monkeypatch.setattr(releasing, "read_rows", lambda *given: seen.append("read") or read(*given))
    monkeypatch.setattr(hashing.FileDigests, "finished", lambda self: seen.append("wait") or finished(self))
    return seen


def table(source, name="t"):
    columns = {"x": {"type": "int", "bounds": [0, 500]}}
    return Dataset(str(source), name=name, unit="row", budget={"epsilon": 2}, columns=columns)


def test_a_new_request_does_not_wait_for_the_hash_and_repeats_under_the_same_one(source, events, monkeypatch):
    first = table(source).query(COUNT, 1)
    assert events == ["read", "wait"]
    assert table(source).query(COUNT.replace("AS n", "AS total"), 1).is_repeat
    monkeypatch.setattr(hashing, "_WORTH_A_THREAD", 10**9)
    assert table(source).query(COUNT, 1).table.equals(first.table)
    assert events.count("read") == 1


def test_a_request_that_cannot_be_paid_for_reads_no_rows(source, events):
    with pytest.raises(BudgetExhausted):
        table(source).query(COUNT, 3)
    assert "read" not in events


def test_a_second_scope_on_the_same_rows_is_still_refused(source, tmp_path):
    table(source).query(COUNT, 1)
    (copy := tmp_path / "copy.parquet").write_bytes(source.read_bytes())
    with pytest.raises(InputError, match=r"(?s)add-scope.*Nothing was spent"):
        table(copy, "u").query("SELECT COUNT(*) FROM u", 1)


def test_a_file_of_several_blocks_has_the_hash_of_its_bytes_unless_that_is_given_up(tmp_path):
    (path := tmp_path / "bytes").write_bytes(content := bytes(range(251)) * 10_000)
    assert file_digest(str(path)) == xxhash.xxh3_128_hexdigest(content)
    with pytest.raises(CancelledError):
        file_digest(str(path), lambda: False)
