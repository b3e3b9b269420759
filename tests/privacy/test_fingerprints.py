"""A hash of the data would let its reader test guesses at one person's row, so it stays in the ledger."""

import pickle

import pytest

from jobs.project import Project
from plb_engine import LedgerTarget
from plb_engine.runs.source_state import SourceState


@pytest.mark.parametrize("is_resumable", [False, True])
def test_nothing_that_a_job_writes_returns_or_lists_holds_the_fingerprint(tmp_path, private_home, is_resumable):
    shop = Project(tmp_path)
    done = shop.run(checkpoint=tmp_path / "checkpoint" if is_resumable else None)
    fingerprint = SourceState(done.release.plan.spec).fingerprint.encode()
    assert fingerprint in (private_home / "ledger.duckdb").read_bytes()
    target = LedgerTarget.at(shop.dataset)
    returned = [done.receipt, done.results, vars(done.release) | {"plan": None}]
    listed = [target.statement().fields, target.ledger.history(target.scope()), list(private_home.rglob("*"))]
    assert shop.export in done.files
    for content in (pickle.dumps(returned), repr(listed).encode(), *(path.read_bytes() for path in done.files)):
        assert fingerprint not in content
