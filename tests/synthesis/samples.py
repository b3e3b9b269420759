"""Made-up tables with known relations."""

import itertools
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

import plb_engine as plb

BUDGET = {"epsilon": 1e9, "delta": 0.5}
CLINIC = {
    "site": {"values": ["north", "south", "east"]},
    "age": {"type": "int", "bounds": [0, 100]},
    "status": {"values": ["single", "married"]},
    "cost": {"type": "float", "bounds": [0, 1e6]},
    "member": {"type": "bool"},
    "day": {"type": "date", "bounds": [date(2026, 1, 1), date(2026, 12, 31)]},
    "seen": {"type": "timestamp"},
    "drug": {"type": "text"},
    "balance": {"type": "float"},
    "ward": {"values": [10, 20, 30]},
}
MECHANISMS = {"independent": {}, "mst": {}, "aim": {}, "direct": {"workload": [["site", "member"], ["age", "status"]]}}


def dataset(frame, columns, **settings):
    return plb.Dataset(frame, **{"name": "clinic", "unit": "row", "budget": BUDGET, "columns": columns, **settings})


def clinic(rows, seed=0):
    rng = np.random.default_rng(seed)
    site, age = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), rng.integers(0, 90, rows)
    return pl.DataFrame(
        {
            "site": np.array(CLINIC["site"]["values"])[site],
            "age": age,
            "status": pl.Series(rng.choice(["single", "married"], rows)).scatter(np.flatnonzero(age < 15), None),
            "cost": pl.Series(rng.lognormal(4, 1, rows) * (rng.random(rows) < 0.7)).scatter(range(rows // 10), None),
            "member": rng.random(rows) < np.where(site == 0, 0.9, 0.1),
            "day": np.datetime64("2026-01-01") + rng.integers(0, 200, rows),
            "seen": [datetime(2025, 3, 1) + timedelta(minutes=int(m)) for m in rng.integers(0, 40_000, rows)],
            "drug": [f"rare {i}" if i % 5 == 0 else ("aspirin", "=cmd()")[i % 2] for i in range(rows)],
            "balance": rng.normal(-300, 50, rows),
            "ward": rng.choice([10, 20, 30], rows),
        },
        schema_overrides={"seen": pl.Datetime("us"), "drug": pl.String, "status": pl.String},
    )


def families(people, seed=0):
    """Older people have more visits, and each site has its own usual kind of visit."""
    rng = np.random.default_rng(seed)
    parents = clinic(people, seed).select("site", "age").with_row_index("person")
    visits = parents[np.repeat(np.arange(people), rng.poisson(np.where(parents["age"] < 45, 1, 5)))]
    is_usual = rng.random(len(visits)) < 0.9
    kind = np.where((visits["site"] == "north").to_numpy() == is_usual, "dental", "eye")
    return parents, visits.select("person", kind=pl.Series(kind), fee=pl.Series(rng.uniform(0, 50, len(visits))))


def linked(parents, visits, **settings):
    columns = {"kind": {"values": ["dental", "eye"]}, "fee": {"type": "float", "bounds": [0, 50]}}
    tables = {"visits": {"source": visits, "unit": "person", "columns": columns}}
    return dataset(parents, {name: CLINIC[name] for name in ("site", "age")}, unit="person", tables=tables, **settings)


def distance(real, synthetic, columns):
    """The total variation distance of a marginal."""
    ours, theirs = (
        {row[:-1]: row[-1] / len(frame) for row in frame.group_by(columns).len().rows()} for frame in (real, synthetic)
    )
    return sum(abs(ours.get(key, 0) - theirs.get(key, 0)) for key in set(itertools.chain(ours, theirs))) / 2
