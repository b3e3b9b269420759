"""A small made-up study, and the script that stored it with version 0.1.0.

With that version importable, `python study.py 0.1.0.tar.gz` runs every request once and packs the folder: the inputs,
the ledger, what was written, and the answers. Never rebuild an archive: it stands for files that are in use.
"""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl

import plb_engine as plb

SECRET = "the study's secret"
HOME = "home"
QUERIES = {
    "count": "SELECT COUNT(*) AS n FROM visits",
    "moments": "SELECT ward, SUM(fee) AS total, AVG(fee) AS mean, STDDEV(fee) AS deviation FROM visits GROUP BY ward",
    "filtered": "SELECT COUNT_IF(urgent) AS n FROM visits WHERE day >= DATE '2026-02-01' AND drug LIKE 'a%'",
    "found_bounds": "SELECT AVG(minutes) AS mean FROM visits",
    "open_keys": "SELECT drug, COUNT(DISTINCT person) AS people FROM visits GROUP BY drug ORDER BY people DESC LIMIT 3",
    "distinct": "SELECT COUNT(DISTINCT drug) AS drugs FROM visits",
    "quantiles": "SELECT ward, QUANTILE_CONT(fee, [0.25, 0.75]) AS fees FROM visits GROUP BY ward",
    "margins": "SELECT ward, band, COUNT(*) AS n FROM visits GROUP BY ROLLUP (ward, band)",
    "months": "SELECT date_trunc('month', day) AS month, SUM(fee) / COUNT(*) AS ratio FROM visits GROUP BY 1",
    "window": "SELECT ward, COUNT(*) / SUM(COUNT(*)) OVER () AS share FROM visits GROUP BY ward HAVING COUNT(*) > 10",
    "correlation": "SELECT CORR(fee, age) AS r FROM visits",
    "lookup": "SELECT floor, COUNT(*) AS n FROM visits JOIN wards USING (ward) GROUP BY floor",
    "per_person": "SELECT AVG(n) AS mean FROM (SELECT clamp(COUNT(*), 1, 5) AS n FROM visits GROUP BY person)",
}
JOBS = ("gated", "synthetic", "march")
RECEIPTS = (
    "gated/gated_receipt",
    "march/march_receipt",
    "private/private_predictions_receipt",
    "exact/exact_predictions_receipt",
    "compared/private",
    "compared/exact",
)
"""Those with an export."""


def query(name):
    return plb.Dataset.from_yaml("visits.yaml").query(QUERIES[name], 2, 1e-7)


def count_rows():
    return plb.Dataset.from_yaml("rows.yaml").query("SELECT ward, COUNT(*) AS n FROM visits GROUP BY ward", 1)


def job(name):
    return plb.Job.from_yaml(f"{name}.yaml").run(out=name)


def synthesize():
    return plb.Dataset.from_yaml("rows.yaml").synthesize(2, mechanism="aim", rows=20)


def evaluate(mode):
    return plb.run_evaluation(f"{mode}.yaml", out=mode)


def compare(mode):
    options = {"dataset": "scores.yaml", "epsilon": 3} if mode == "private" else {"resamples": 100, "permutations": 100}
    files = {"report": f"compared/{mode}.md", "json_report": f"compared/{mode}.json"}
    policy = f"{mode}_policy.yaml"
    return plb.compare("a.csv", "b.csv", slice_columns=["ward"], release_policy=policy, **files, **options)


def own_budget():
    return plb.budget(scope="own", epsilon=3, delta=1e-6, accounting="rdp")


def rows_of(table):
    return json.loads(table.write_json())


def _write_tables():
    random, people = np.random.default_rng(1), 400
    person = np.repeat(np.arange(people), random.integers(1, 4, people))
    size = len(person)
    visits = pl.DataFrame(
        {
            "person": person,
            "ward": random.choice(["east", "west"], size),
            "drug": random.choice(["aspirin", "insulin"], size),
            "age": 20 + person % 60,
            "fee": random.gamma(2, 15, size).round(1),
            "minutes": random.integers(5, 60, size),
            "urgent": random.random(size) < 0.3,
            "day": np.datetime64("2026-01-01") + random.integers(0, 90, size),
        }
    )
    visits.write_csv("visits.csv")
    visits.select("ward", "age", "urgent").write_parquet("rows.parquet")
    pl.DataFrame({"ward": ["east", "west"], "floor": ["ground", "first"]}).write_csv("wards.csv")
    for model, blur in (("a", 0.25), ("b", 0.4)):
        score = (0.3 + 0.4 * visits["urgent"].to_numpy() + random.normal(0, blur, size)).clip(0.01, 0.99).round(2)
        scored = visits.select("person", "ward", target=pl.col("urgent").cast(int), prediction=score)
        scored.with_row_index("sample_id").write_csv(f"{model}.csv")


def _policy(name, **more):
    return {"schema_version": "release-policy/v1", "id": name, "enabled": True, "require_privacy_audit": False, **more}


def _write_settings():
    ward, age = {"values": ["east", "west"]}, {"type": "int", "bounds": [0, 100]}
    day = {"type": "date", "bounds": ["2026-01-01", "2026-03-31"]}
    fee, urgent = {"type": "float", "bounds": [0, 200]}, {"type": "bool"}
    unbounded = {"drug": {"type": "text"}, "minutes": {"type": "int"}}
    visits = {"name": "visits", "source": "visits.csv", "unit": "person", "budget": {"epsilon": 100, "delta": 1e-4}}
    budget, by_ward = {"epsilon": 3, "delta": 1e-6}, {"ward": ["east", "west"]}
    scores = {"target_column": "target", "prediction_column": "prediction", "slice_columns": ["ward"]}
    wards = {"source": "wards.csv", "public": True, "columns": {"ward": ward, "floor": {"type": "text"}}}
    files = {
        "visits": visits
        | {
            "columns": {"ward": ward, "age": age, "fee": fee, "urgent": urgent, "day": day, **unbounded},
            "slices": {"band": "CASE WHEN age < 50 THEN 'younger' WHEN age >= 50 THEN 'older' END"},
            "tables": {"wards": wards},
        },
        "people": visits | {"columns": {"ward": ward, "age": age, "urgent": urgent}},
        "rows": visits
        | {
            "source": "rows.parquet",
            "scope": "rows",
            "unit": "row",
            "budget": {"epsilon": 10, "delta": 1e-5, "accounting": "gdp"},
            "columns": {"ward": ward, "age": age, "urgent": urgent},
        },
        "monthly": visits
        | {
            "scope": "monthly",
            "unit": {"column": "person", "per": "period"},
            "columns": {"ward": ward, "day": day},
            "slices": {"period": "date_trunc('month', day)"},
        },
        "scores": visits | {"source": "a.csv", "columns": {"ward": ward, "target": {"values": [0, 1]}}},
        "gated": {
            "dataset": "visits.yaml",
            "budget": budget,
            "queries": {"margins": QUERIES["margins"], "top": {"sql": QUERIES["open_keys"], "weight": 2}},
            "release": _policy("gated", include_input_schema=True),
        },
        "synthetic": {
            "dataset": "people.yaml",
            "budget": budget,
            "queries": {"n": QUERIES["count"]},
            "synth": {"mechanism": "mst", "rows": 20},
        },
        "march": {
            "dataset": "monthly.yaml",
            "budget": budget,
            "period": "2026-03-01",
            "queries": {"n": QUERIES["count"]},
            "release": _policy("march"),
        },
        "private": {
            "task": "predictions",
            "input": scores,
            "privacy": {"mode": "dp", "dataset": "scores.yaml", "epsilon": 3},
            "release": _policy("private", slices=by_ward),
        },
        "exact": {
            "task": "predictions",
            "input": scores | {"path": "a.csv"},
            "uncertainty": {"enabled": True, "resamples": 100, "include_slices": True},
            "release": _policy("exact", slices=by_ward, include_input_schema=True),
        },
        "private_policy": _policy("compared-privately", slices=by_ward),
        "exact_policy": _policy("compared-exactly", slices=by_ward, include_input_schema=True),
    }
    for name, settings in files.items():
        Path(f"{name}.yaml").write_text(json.dumps(settings))


def _run_everything():
    answers = {name: json.loads(query(name).to_json()) for name in QUERIES}
    answers["rows"] = json.loads(count_rows().to_json())
    for name in JOBS:
        job(name)
    for mode in ("private", "exact"):
        evaluate(mode)
        compare(mode)
    synthetic = synthesize()
    synthetic.save("model.json")
    own_budget().spend(label="made elsewhere", epsilon=0.25)
    answers |= {"synthetic": rows_of(synthetic.table), "entries": plb.Ledger.default().verify()}
    answers["statements"] = {
        scope: plb.LedgerTarget.at(None).statement(scope).fields | {"ledger": None}
        for scope in plb.Ledger.default().scopes()
    }
    Path("answers.json").write_text(json.dumps(answers))


def _drop_the_folder_s_name():
    """Local receipts hold absolute paths. They become relative, and are sealed again by the same version."""
    from plb_engine.release.receipts import sealed

    for path in Path().glob("*/*"):
        if path.suffix in (".html", ".md", ".jsonl") or path.stem.endswith(("_eval", "_manifest")):
            path.unlink()
        elif path.suffix == ".json" and os.getcwd() in (text := path.read_text()):
            path.write_text(json.dumps(sealed(json.loads(text.replace(os.getcwd() + os.sep, "")), SECRET)))


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tarfile.open(sys.argv[1], "x:gz") as archive, tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"PLB_HOME": HOME, "PLB_SIGNING_SECRET": SECRET}
        _write_tables()
        _write_settings()
        _run_everything()
        _drop_the_folder_s_name()
        archive.add(".", filter=_without_owner)
