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
YEAR, STAGES = CLINIC["day"], ["intake", "dose", "rest"]
LAB = {
    "day": {"type": "int", "bounds": [0, 99]},
    "test": {"values": ["low", "high", "rare"]},
    "value": {"type": "float", "bounds": [0, 400]},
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


def treatments(sizes):
    """An intake, then a dose a week after each row that is none, and a rest two days after each dose."""
    rng, person = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    step = np.arange(len(person)) - (np.cumsum(sizes) - sizes)[person]
    number = rng.integers(0, 300, len(sizes))[person] + step // 2 * 9 + step % 2 * 7
    stage = np.array(STAGES)[np.where(step, 2 - step % 2, 0)]
    weight = rng.normal(75, 12, len(sizes))[person] + rng.normal(0, 2, len(person))
    day = np.datetime64("2026-01-01") + number
    frame = pl.DataFrame({"person": person, "stage": stage, "weight": weight, "number": number, "day": day})
    return frame.with_columns(
        moment=pl.col("day").cast(pl.Datetime("us")) + pl.duration(minutes=pl.col("person") % 900)
    )


def hospital_frames(people):
    """People, their stays, the stays' doses, and tests. The frail have severe stays and a high pulse."""
    rng, each = np.random.default_rng(0), np.arange(people)
    joined, is_frail = np.datetime64("2026-01-01") + rng.integers(0, 300, people), rng.random(people) < 0.4
    stayed, tested = (each.repeat(rng.integers(1, 4, people)) for _ in range(2))
    admitted, stay = joined[stayed] + rng.integers(0, 40, len(stayed)), np.arange(len(stayed))
    dosed = stay.repeat(rng.integers(0, 4, len(stay)))
    return (
        pl.DataFrame({"person": each, "joined": joined}),
        pl.DataFrame({"person": stayed, "stay": stay, "admitted": admitted, "is_severe": is_frail[stayed]}),
        pl.DataFrame({"stay": dosed, "given": admitted[dosed] + rng.integers(1, 3, len(dosed))}),
        pl.DataFrame({"person": tested, "pulse": rng.normal(70 + 30 * is_frail[tested], 6)}),
    )


def hospital(frames, **settings):
    people, stays, doses, tests = frames
    via = {"column": "stay", "table": "stays", "key": "stay"}
    tables = {
        "stays": {"source": stays, "unit": "person", "columns": {"admitted": YEAR, "is_severe": {"type": "bool"}}},
        "doses": {"source": doses, "via": via, "columns": {"given": YEAR}},
        "tests": {"source": tests, "unit": "person", "columns": {"pulse": {"type": "float", "bounds": [0, 200]}}},
    }
    return dataset(people, {"joined": YEAR}, unit="person", tables=tables, **settings)


def distance(real, synthetic, columns):
    """The total variation distance of a marginal."""
    ours, theirs = (
        {row[:-1]: row[-1] / len(frame) for row in frame.group_by(columns).len().rows()} for frame in (real, synthetic)
    )
    return sum(abs(ours.get(key, 0) - theirs.get(key, 0)) for key in set(itertools.chain(ours, theirs))) / 2


def lab_results(people, rows_each):
    """Every other person has one rare test, whose values are far below the common ones'."""
    rng, row = np.random.default_rng(0), np.arange(people * rows_each)
    test = np.where(row % (2 * rows_each), rng.integers(2, size=len(row)), 2)
    value, day = (
        rng.normal(np.array([50, 130, 3])[test], np.array([12, 20, 0.5])[test]),
        rng.integers(99, size=len(row)),
    )
    names = np.array(LAB["test"]["values"])
    return pl.DataFrame({"person": row // rows_each, "day": day, "test": names[test], "value": value})
