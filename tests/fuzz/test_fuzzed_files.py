"""Each damaged file gives a result or a refusal that spends nothing, and never a traceback."""

import json
from pathlib import Path

import polars as pl
import pytest

import plb_engine as plb
from fuzz.mutations import damaged, mutated, result_or_refusal, rounds
from jobs.project import POLICY, purchases
from plb_engine.release.receipts import sealed
from plb_engine.synthesis.dpsynth_domain import dataset_text

COLUMNS = {
    "site": {"values": ["north", "south"], "missing": ["west"]},
    "product": {"type": "text"},
    "amount": {"type": "float", "bounds": [0, 50], "missing": [49]},
    "day": {"type": "date", "bounds": ["2026-01-15", "2026-12-31"], "format": "%Y-%m-%d"},
    "label": {"type": "int", "bounds": [0, 1]},
}
DATASET = {
    "name": "shop",
    "scope": "people",
    "source": ["shop.csv"],
    "unit": "customer",
    "budget": {"epsilon": 1e9, "delta": 0.1, "accounting": "basic"},
    "contribution": {"max_rows": 2},
    "csv": {"separator": ",", "decimal": ".", "encoding": "utf-8", "header": True},
    "columns": COLUMNS,
    "slices": {"big": "amount > 20"},
    "constraints": ["amount >= 1 OR site = 'north'"],
    "tables": {"sites": {"source": "shop.csv", "public": True, "columns": {"site": {"type": "text"}}}},
}
QUERY = "SELECT site, big, AVG(amount) AS mean, MAX(day) AS last FROM shop GROUP BY ALL"
JOB = {
    "dataset": "dataset.yaml",
    "budget": {"epsilon": 5, "delta": 1e-6},
    "queries": {"spend": QUERY, "top": {"file": "top.sql", "weight": 2}},
    "synth": {"mechanism": "direct", "weight": 3, "rows": 5, "format": "csv", "workload": [["site", "label"]]},
    "release": {**POLICY, "min_samples": 20, "min_cell_size": 5, "reviewed_repeat": True, "review_reference": "r1"},
}
INPUT = {
    "path": "shop.csv",
    "target_column": "label",
    "prediction_column": "score",
    "task_type": "classification",
    "class_labels": [0, 1],
    "slice_columns": ["site"],
    "slices": {"dear": "amount > 30"},
    "min_slice_size": 2,
    "split_column": "split",
}
EVALUATION = {
    "task": "predictions",
    "project": "trial",
    "input": {**INPUT, "unit_column": "customer"},
    "evaluation": {"metrics": ["auroc", "f1", "log_loss"], "primary_metric": "f1"},
    "uncertainty": {"enabled": True, "confidence_level": 0.9, "resamples": 100, "seed": 1, "min_samples": 20},
    "privacy": {"mode": "metric_perturbation", "epsilon": 8, "sensitivity": 1, "risk_policy": {"max_level": "high"}},
    "benchmark": {"id": "b", "version": "1"},
    "report": {"json": "r.json", "markdown": "r.md", "manifest": "m.json", "signing_secret": "s"},
    "audit": {"path": "audit.jsonl"},
    "release": {**POLICY, "slices": {"site": ["north", "south"]}, "public_benchmark": {"id": "b"}},
}
PRIVATE_EVALUATION = {
    **{key: EVALUATION[key] for key in ("task", "evaluation", "release")},
    "input": INPUT,
    "privacy": {"mode": "dp", "dataset": "dataset.yaml", "epsilon": 20, "delta": 1e-6},
}
CONFIGS = [
    {"type": "LaplaceConfig", "sensitivity": 1, "bound": 100},
    {"type": "TopKConfig", "sensitivity": 1, "k": 2, "monotonic": True},
    {"type": "SparseVectorConfig", "sensitivity": 1, "threshold": 2, "k": 2},
    {"type": "SumConfig", "unit": "customer", "noise": "gaussian", "column": "amount", "lower": 0, "upper": 9},
    {"type": "HistogramConfig", "unit": "row", "column": "site", "values": ["north", 1]},
    {
        "type": "SynthesisConfig",
        "unit": "customer",
        "columns": {name: COLUMNS[name] for name in ("site", "label")},
        "mechanism": "direct",
        "workload": [["site", "label"]],
        "constraints": ["label >= 0"],
    },
]
DOMAIN = {
    "age": {"type": "NumericalAttribute", "min_value": 0, "max_value": 9, "dtype": "int", "clip_to_range": True},
    "sex": {"type": "CategoricalAttribute", "possible_values": ["f", "m"], "out_of_domain_index": 0},
}
ROWS = purchases(100).with_columns(
    label=pl.col("customer") % 2,
    score=pl.col("amount") / 50,
    split=pl.when(pl.col("customer") % 3 == 0).then(pl.lit("train")).otherwise(pl.lit("test")),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.write_csv("shop.csv")
    written("dataset.yaml", json.dumps(DATASET))
    written("top.sql", "SELECT product, COUNT(*) AS n FROM shop GROUP BY 1")


@pytest.fixture
def attempt(tmp_path_factory, monkeypatch):
    """Runs an action on a new ledger."""

    def run(action):
        monkeypatch.setenv("PLB_HOME", str(tmp_path_factory.mktemp("home")))
        with result_or_refusal():
            action()

    return run


def written(name, text):
    Path(name).write_text(text)
    print(text[:2000])
    return name


def ask():
    return plb.Dataset.from_yaml("fuzzed.yaml").query(QUERY, 1)


def synthesize():
    return plb.Dataset.from_yaml("fuzzed.yaml").synthesize(1, mechanism="mst", rows=20).tables


def run_job():
    return plb.Job.from_yaml("fuzzed.yaml").run()


def evaluate():
    return plb.run_evaluation("fuzzed.yaml")


def convert():
    return dataset_text(Path("fuzzed.yaml"), source="shop.csv")


FILES = {
    "dataset, queried": (DATASET, ask, 30),
    "dataset, synthesised": (DATASET, synthesize, 20),
    "job": (JOB, run_job, 15),
    "evaluation": (EVALUATION, evaluate, 30),
    "private evaluation": (PRIVATE_EVALUATION, evaluate, 15),
    "domain": (DOMAIN, convert, 30),
}


@pytest.mark.parametrize("kind", FILES)
def test_settings_files(kind, attempt):
    document, action, usual = FILES[kind]
    written("fuzzed.yaml", json.dumps(document))
    action()
    for rng in rounds(usual):
        written("fuzzed.yaml", damaged(document, rng))
        attempt(action)


@pytest.mark.parametrize("kind", ["job", "evaluation", "private evaluation"])
def test_receipts_and_policies(kind):
    document, action, _ = FILES[kind]
    written("fuzzed.yaml", json.dumps(document))
    action()
    (path,) = Path().rglob("*_receipt.json")
    receipt = json.loads(path.read_text())
    assert plb.release_check(path, "fuzzed.yaml").is_allowed
    for rng in rounds(60):
        # A receipt with a fresh digest gets past the first check.
        written(
            "receipt.json", json.dumps(sealed(mutated(receipt, rng))) if rng.random() < 0.8 else damaged(receipt, rng)
        )
        written("policy.yaml", damaged(document["release"], rng))
        for check in (
            lambda: plb.verify_receipt("receipt.json", "s"),
            lambda: json.dumps(plb.release_check("receipt.json", "fuzzed.yaml").as_dict()),
            lambda: json.dumps(plb.release_check(path, "policy.yaml").as_dict()),
        ):
            with result_or_refusal():
                check()


def test_saved_models():
    plb.Dataset.from_yaml("dataset.yaml").synthesize(100, mechanism="mst", model="model.json")
    saved = json.loads(Path("model.json").read_text())
    whole = plb.Synthetic.load("model.json")
    for rng in rounds(60):
        with result_or_refusal():
            loaded = plb.Synthetic.load(written("fuzzed.json", damaged(saved, rng)))
            assert loaded.table.equals(whole.table)
            assert repr(loaded) == repr(whole)


def test_mechanism_configs():
    for rng in rounds(100):
        text = damaged(rng.choice(CONFIGS), rng)
        print(text)
        with result_or_refusal():
            config = plb.from_yaml(text + "\n")
            mechanism = plb.calibrate(config, epsilon=1, delta=1e-6)
            assert plb.from_yaml(plb.to_yaml(config)) == config
            mechanism(ROWS if config.enforces_people else [1, 2, 3])
