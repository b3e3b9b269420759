"""A small dataset of two tables, and the exact totals that a job on it hands to the noise."""

import json
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import polars as pl

from plb_engine import Dataset
from plb_engine.audit.steps import together
from plb_engine.documents import Node
from plb_engine.execution.loading import load
from plb_engine.execution.sizing import Sizes
from plb_engine.kernel.draws import NOISY_TOTAL, Draws
from plb_engine.kernel.uncharged import uncharged_context
from plb_engine.noise.source import noise_source
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs.options import RunOptions
from plb_engine.runs.plan import plan_job
from plb_engine.runs.source_state import SourceState
from plb_engine.synthesis.part import SynthesisPart

ROWS = 6000
COUNT = "SELECT site, COUNT(*) AS n, SUM(amount) AS total FROM visits GROUP BY site"
OPEN_KEYS = "SELECT product, COUNT(*) AS n FROM visits GROUP BY product"
ON_ONE_TABLE = {
    "rollup": "SELECT site, day, COUNT(*), AVG(amount) FROM visits WHERE amount > 2 GROUP BY ROLLUP (site, day)",
    "keys": OPEN_KEYS,
    "median": "SELECT site, MEDIAN(amount) FROM visits GROUP BY site",
    "unbounded": "SELECT SUM(weight) FROM visits",
}
FIXED = {
    "rollup": ON_ONE_TABLE["rollup"],
    "moments": "SELECT site, STDDEV(amount), CORR(amount, clamp(weight, 0, 99)) FROM visits GROUP BY site",
    "filtered": "SELECT day, SUM(amount) FILTER (WHERE site = 'north') FROM visits GROUP BY day",
    "no column": "SELECT COUNT(*) FROM visits",
}
"""No noise decides what these measure."""
ON_PEOPLE = {
    **ON_ONE_TABLE,
    "distinct": "SELECT COUNT(DISTINCT product), COUNT(DISTINCT person) FROM visits",
    "join": "SELECT tier, SUM(amount) FROM visits JOIN members USING (person) GROUP BY tier",
}


def make_tables():
    """Person 7 has a tenth of all visits."""
    rng = np.random.default_rng(0)
    person = np.where(rng.random(ROWS) < 0.1, 7, rng.integers(0, 900, ROWS))
    visits = {
        "person": person,
        "site": rng.choice(["north", "south", "elsewhere"], ROWS),
        "product": [f"a rather long product name {n}" for n in rng.zipf(1.5, ROWS) % 50],
        "amount": rng.exponential(10, ROWS).round(2),
        "weight": rng.normal(70, 10, ROWS).round(1),
        "day": [date(2026, 1, 30) + timedelta(int(days)) for days in rng.integers(0, 4, ROWS)],
    }
    members = {"person": np.arange(0, 900, 2), "tier": rng.choice(["gold", "plain"], 450)}
    return {"visits": pl.DataFrame(visits), "members": pl.DataFrame(members)}


def write_tables(tables, folder):
    for name, frame in tables.items():
        frame.write_parquet(folder / f"{name}.parquet", row_group_size=700)
    return {name: str(folder / f"{name}.parquet") for name in tables}


def settings(sources, unit="person"):
    columns = {
        "site": {"values": ["north", "south"]},
        "product": {"type": "text"},
        "amount": {"type": "float", "bounds": [0, 40]},
        "weight": {"type": "float"},
        "day": {"type": "date", "bounds": ["2026-01-01", "2026-02-28"]},
    }
    members = {"source": sources.get("members"), "unit": unit, "columns": {"tier": {"values": ["gold", "plain"]}}}
    return {
        "name": "visits",
        "source": sources["visits"],
        "unit": unit,
        "budget": {"epsilon": 5, "delta": 1e-5},
        "columns": columns,
        **({"tables": {"members": members}} if "members" in sources else {}),
    }


def dataset(sources, unit="person"):
    return Dataset(**settings(sources, unit))


def charges(data):
    return sum(entry["kind"] == "charge" for entry in data.history())


def use_small_pieces(monkeypatch, *, rows=400, room=2**40, merged_rows=10**6):
    monkeypatch.setattr(Sizes, "within", lambda *arguments: Sizes(2, rows, room, merged_rows=merged_rows))


class ExactDraws(Draws):
    """Adds no noise, so that two runs take the same steps, and notes every total."""

    def __init__(self):
        super().__init__(noise_source(seed=0))
        self.seen = []

    def perturb(self, totals, noise):
        self.seen.append(totals.tolist())
        return totals.astype(np.float64)

    def keep_all(self, candidates, noise, threshold):
        keys, totals = zip(*candidates, strict=True)
        keys, totals = pl.concat(keys), np.concatenate(totals)
        self.seen.append(dict(zip(keys.rows(), totals.tolist(), strict=True)))
        return keys.with_columns(pl.Series(NOISY_TOTAL, totals, pl.Float64)).filter(totals >= threshold)

    def choose_all(self, pieces, rate):
        choices = together(pieces)
        self.seen.append([choices.penalties.tolist(), choices.lengths.tolist()])
        return super().choose_all(choices, rate)


def plan_of(data, queries, period=None, **options):
    batch = QueryBatch.compile(data.spec, queries, period=period, **options)
    return plan_job(data.spec, [batch], 5, 1e-5, period)


def synthesis_plan(sources):
    described = settings(sources)
    del described["columns"]["product"], described["columns"]["weight"]
    spec = Dataset(**described).spec
    return plan_job(spec, [SynthesisPart.from_settings(spec, Node.of({}, "synthesis"), one_period=False)], 1, 1e-6)


def totals_of(plan, **options):
    draws, run = ExactDraws(), RunOptions(**options)
    with load(plan.reading(SourceState(plan.spec).sources), run.progress, run.placement) as data:
        plan.run(uncharged_context(data, plan.cost, draws))
    return draws.seen


def start_script(code, sources, **popen):
    """Runs `code` in a new process, with the dataset as `data`."""
    head = f"import json, os, plb_engine\ndata = plb_engine.Dataset(**json.loads({json.dumps(settings(sources))!r}))\n"
    return subprocess.Popen([sys.executable, "-c", head + code], text=True, **popen)
