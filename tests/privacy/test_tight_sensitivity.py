"""A harness that never moves a step cannot catch its sensitivity being too low. So every step is moved all the way."""

import ast
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import plb_engine
from plb_engine import Dataset
from plb_engine.kernel import rank_windows
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.releasing import release
from plb_engine.runs.result import Result
from replay import check_neighbours

pytestmark = pytest.mark.usefixtures("quick_ledger")

PACKAGE = Path(plb_engine.__file__).parent
COLUMNS = {
    "k": {"type": "int", "bounds": [0, 3]},
    "wide": {"type": "int", "bounds": [0, 299]},
    "x": {"type": "float", "bounds": [0, 100]},
    "free": {"type": "float"},
    "word": {"type": "text"},
}


def crowd(sizes):
    random, ids = np.random.default_rng(0), np.repeat(np.arange(1, len(sizes) + 1), sizes)
    k, x = random.integers(4, size=len(ids)), random.uniform(30, 70, len(ids))
    words = random.integers(9, size=len(ids)).astype(str)
    return pl.DataFrame(
        {"id": ids, "k": k, "wide": random.integers(300, size=len(ids)), "x": x, "free": x, "word": words}
    )


def giant(rows=2048, **cells):
    """One person, at the end of every range unless a column's cells are given."""
    plain = {"id": 0, "k": 0, "wide": 0, "x": 0.0, "free": 5.0, "word": "0"} | cells
    return pl.DataFrame({name: np.resize(pool, rows) for name, pool in plain.items()})


def query(sql, epsilon=1, **options):
    return lambda data, delta: data.query(sql, epsilon, delta, **options).table


def tables(aggregates):
    return query(f"SELECT k, wide % 2 AS odd, {aggregates} FROM t GROUP BY GROUPING SETS ((k), (odd), ())")


def two_queries(one, other):
    def ask(data, delta):
        plan = plan_job(data.spec, [QueryBatch.compile(data.spec, {"one": one, "other": other})], 1, delta)
        return Result.of(release(plan, RunOptions(), about={}), "one").table

    return ask


def synthesis(mechanism):
    return lambda data, delta: data.synthesize(5, delta, mechanism=mechanism).privacy


def regression(epsilon):
    return lambda data, delta: data.fit("free ~ x", epsilon, delta).table


EVEN, HEAVY = crowd([3] * 400), crowd(np.random.default_rng(1).poisson(np.geomspace(1, 60, 6000)) + 1)
LOW, HIGH, OWN_WORDS = giant(), giant(x=100.0), giant(word=[f"own {number}" for number in range(3000)])
# Three columns agree. A giant in which two of them differ raises the error of one pair, and lowers that of another.
ALIKE = EVEN.with_columns(k=pl.col("k") % 2, wide=pl.col("k") % 2, x=pl.col("k") % 2 * 1.0)
PAIRS = {"columns": {name: {"values": [0, 1]} for name in ("k", "wide", "x")}}
JUST_BELOW = giant(x=EVEN["x"].quantile(0.49))
SOME_CLAMPED = crowd([1] * 600).with_columns(x=pl.when(pl.col("id") <= 300).then(999.0).otherwise("x"))
GATHERED = crowd([2] * 3000 + [40] * 200).with_columns(wide=pl.col("wide") * (pl.col("id") <= 3000))
NEARLY_CONSTANT = EVEN.with_columns(k=(pl.col("id") % 20 == 0).cast(pl.Int64))
K_AND_X = {"columns": {name: COLUMNS[name] for name in "kx"}}
STAGED = "SELECT COUNT(*) FROM t JOIN (SELECT word, AVG(x) AS mean FROM t GROUP BY word) USING (word) WHERE x > mean"
CASES = [
    (two_queries("SELECT wide, COUNT(*) FROM t GROUP BY wide", "SELECT COUNT(*) FROM t"), HEAVY, [LOW], {}),
    (query("SELECT COUNT(*) FROM t GROUP BY GROUPING SETS ((wide), (wide, k))", 3), GATHERED, [LOW], {}),
    (query("SELECT wide, COUNT(*) FROM t GROUP BY wide"), GATHERED, [LOW], {}),
    (query("SELECT MEDIAN(x), COUNT(*) FROM t", 9), EVEN, [LOW], {"contribution": {"max_rows": 2}}),
    (query("SELECT SUM(x), SUM(k) FROM t", 9), SOME_CLAMPED, [giant(x=999.0), giant(x=999.0, k=9)], {}),
    (query("SELECT k, SUM(x), AVG(free) FROM t GROUP BY k"), EVEN, [HIGH], {}),
    (query("SELECT COUNT(*) FROM t"), crowd([2] * 900 + [*range(20, 80)]), [LOW], {}),
    (query("SELECT weighted_median(k, x) FROM t", 3), EVEN, [HIGH], {"contribution": {"max_rows": 3}}),
    (query("SELECT CORR(x, k) FROM t"), EVEN, [giant(x=100.0, k=3)], {}),
    (query("SELECT wide, COUNT(*) FROM t GROUP BY wide"), HEAVY, [LOW], {}),
    (query("SELECT k, SUM(x) FROM t GROUP BY k"), EVEN, [HIGH], {"contribution": {"max_rows": 3}}),
    (tables("COUNT(*), SUM(x)"), HEAVY, [HIGH, giant(x=100.0, k=[0, 1, 2], wide=[0, 1])], {}),
    (tables("STDDEV(x), STDDEV(k), STDDEV(wide), CORR(x, k)"), EVEN, [giant(x=100.0, k=3, wide=299)], {}),
    (tables("AVG(x)"), EVEN, [LOW, HIGH], {}),
    (tables("COUNT(*), AVG(x)"), EVEN, [HIGH], {"contribution": {"max_rows": 3}}),
    (query(STAGED, 30), EVEN, [giant(x=100.0, word=["0", "own"])], {}),
    (query("SELECT word FROM t GROUP BY word"), EVEN, [giant(word="own")], {}),
    (query("SELECT COUNT(DISTINCT word) FROM t"), EVEN, [OWN_WORDS, giant(word="own")], {}),
    (query("SELECT QUANTILE_CONT(x, [0.1, 0.5, 0.7]) FROM t", 3), EVEN, [LOW, HIGH], {"contribution": {"max_rows": 3}}),
    (query("SELECT MIN(x), MAX(x) FROM t", 9), EVEN, [LOW, HIGH], {"contribution": {"max_rows": 3}}),
    (query("SELECT MEDIAN(x) FROM t", 10**7), EVEN, [LOW], {"contribution": {"max_rows": 3}}),
    (
        query("SELECT MEDIAN(x) FROM t", 99, interval="population"),
        EVEN,
        [JUST_BELOW],
        {"contribution": {"max_rows": 3}},
    ),
    (synthesis("mst"), EVEN, [giant(k=[0, 1], x=[0.0, 100.0]), LOW], K_AND_X),
    (synthesis("mst"), NEARLY_CONSTANT, [giant(k=[0, 1], x=[0.0, 100.0])], K_AND_X),
    (synthesis("mst"), ALIKE, [giant(x=1.0)], PAIRS),
    (synthesis("aim"), ALIKE, [giant(x=1.0)], PAIRS),
    (regression(1), EVEN, [giant(x=100.0, free=1e6)], {}),
    (regression(3000), EVEN, [giant(x=100.0, free=1e6), giant(1, x=50.0, free=1e6)], {}),
]


def exits():
    """Each place above the kernel that takes a private step of a job, with the lines of its call."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        if module.split(".")[1] not in ("kernel", "noise", "audit", "standalone"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                name = getattr(getattr(node, "func", None), "attr", None)
                if name in ("add_noise", "keep", "choose"):
                    yield module, range(node.lineno, node.end_lineno + 1)


@pytest.mark.parametrize("accounting", ["basic", "gdp"])
def test_every_call_path_is_moved_as_far_as_its_sensitivity(monkeypatch, accounting):
    monkeypatch.setattr(rank_windows, "_CAP", 10**9)  # It only makes far candidates cheap to list.
    reached = defaultdict(float)
    for ask, rows, giants, settings in CASES:
        budget = {"epsilon": 10**9, "delta": 0.1, "accounting": accounting}
        described = {"name": "t", "unit": "id", "columns": COLUMNS, "budget": budget} | settings
        for one in giants:
            run = check_neighbours(
                lambda frame, ask=ask, described=described: ask(Dataset(frame, **described), 1e-6),
                rows,
                pl.concat([one, rows]),
            )
            for callers, loss in zip(run.callers, run.losses, strict=True):
                path = tuple(each for each in callers[:2] if each[0] == callers[0][0])
                reached[path] = max(reached[path], loss.reach)
    assert {path: reach for path, reach in reached.items() if reach < 0.99} == {}
    missed = [(name, lines) for name, lines in exits() if not any(n == name and at in lines for (n, at), *_ in reached)]
    assert [each for each in missed if accounting == "basic" or not each[0].endswith("breadth_probe")] == []
