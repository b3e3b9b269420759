"""Races and kills, with real processes. Set PLB_THOROUGH=1 for 16 racers and 200 kills."""

import multiprocessing
import os
import random
import subprocess
import sys
import time

import pytest

from plb_engine.accounting.filters import Limit
from plb_engine.ledger.budgets import budget
from plb_engine.ledger.ledger import Ledger, Scope

RACERS, KILLS = (16, 200) if os.environ.get("PLB_THOROUGH") else (4, 8)

WORKER = """
import sys
from fractions import Fraction
import duckdb, filelock
from plb_engine.accounting.cost import Cost
from plb_engine.accounting.filters import Limit
from plb_engine.errors import BudgetExhausted
from plb_engine.ledger.ledger import Ledger, Scope

ledger, scope = Ledger(sys.argv[1]), Scope("shop", "row", Limit(sys.argv[2]))
print("ready", flush=True)
input()
try:
    while True:
        charge = ledger.charge(scope, Cost(Fraction(1)), label="q")
        print(charge.id, flush=True)
        ledger.store_release(charge.id, request=charge.id, source="s", payload=charge.id.encode())
except BudgetExhausted:
    pass
"""


def start_together(count, path, epsilon):
    command = [sys.executable, "-c", WORKER, str(path), str(epsilon)]
    workers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(count)
    ]
    for worker in workers:
        assert worker.stdout.readline().strip() == b"ready"
    for worker in workers:
        worker.stdin.write(b"\n")
    return workers


def test_racing_processes_are_granted_exactly_the_budget(tmp_path):
    path, epsilon = tmp_path / "ledger.duckdb", 3 * RACERS + 2
    workers = start_together(RACERS, path, epsilon)
    granted = [charge for worker in workers for charge in worker.communicate()[0].split()]
    assert [worker.returncode for worker in workers] == [0] * RACERS
    assert len(granted) == len(set(granted)) == epsilon
    assert Ledger.at(path).verify() == 2 + 2 * epsilon + RACERS


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_processes_forked_after_a_charge_share_the_budget():
    account = budget(scope="shop", epsilon=4)
    account.spend(label="q", epsilon=1)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=account.spend, kwargs={"label": "q", "epsilon": 1}, daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert sorted(worker.exitcode for worker in workers) == [0, 0, 0, 1]
    assert account.remaining()["epsilon"] == 0


def test_a_kill_loses_no_charge_and_raises_no_alarm(tmp_path):
    scope, moments = Scope("shop", "row", Limit(10**6)), random.Random(1)
    for attempt in range(KILLS):
        # Each ledger is killed while it is new, and once more after that.
        ledger = Ledger(tmp_path / f"{attempt // 2}.duckdb")
        before = ledger.balance(scope).entries
        [worker] = start_together(1, ledger.path, 10**6)
        time.sleep(moments.uniform(0, 0.25 if attempt % 2 else 0.08))
        worker.kill()
        granted = worker.communicate()[0].decode().split()
        assert worker.returncode < 0
        ledger.verify()
        recorded = {str(entry["position"]) for entry in ledger.history(scope) if entry["kind"] == "charge"}
        assert {charge.partition("-")[0] for charge in granted} <= recorded
        assert ledger.balance(scope).entries - before - len(granted) in (0, 1)
