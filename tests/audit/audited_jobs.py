"""Jobs that between them take every kind of private step. Their sources do not exist."""

import json

MONTH = "date_trunc('month', day)"
UNITS = {
    "row": {"unit": "row"},
    "person": {"unit": "user"},
    "limited": {"unit": "user", "contribution": {"max_rows": 3}},
    "month": {"unit": {"column": "user", "per": MONTH}},
}
COLUMNS = {
    "site": {"values": ["north", "south", "east"]},
    "product": {"type": "text"},
    "amount": {"type": "float", "bounds": [-20, 200]},
    "balance": {"type": "float"},
    "returned": {"values": [0, 1]},
    "day": {"type": "date", "bounds": ["2025-01-01", "2025-12-31"]},
}
VISITS = {"day": COLUMNS["day"], "minutes": {"type": "int", "bounds": [0, 90]}}
QUERIES = {
    "total": "SELECT SUM(amount) FROM shop",
    "keys": "SELECT product, COUNT(*) FROM shop GROUP BY product",
    "median": "SELECT site, MEDIAN(amount) FROM shop GROUP BY site",
    "moments": "SELECT site, AVG(amount), STDDEV(amount) FROM shop GROUP BY ROLLUP(site)",
    "spread": "SELECT site, month(day), COUNT(*) FROM shop GROUP BY ALL",
    "unbounded": "SELECT AVG(balance), MAX(balance) FROM shop",
    "distinct": "SELECT site, COUNT(DISTINCT product) FROM shop GROUP BY site",
    "filtered": "SELECT COUNT(*) FROM shop WHERE product = 'tea' AND balance = 512",
}
JOINED = "SELECT site, SUM(minutes) FROM shop JOIN visits USING (user) GROUP BY site"


def write_dataset(folder, unit="person", accounting="basic", *, has_visits=False):
    budget = {"epsilon": 100, "delta": 1e-5, "accounting": accounting}
    dataset = {"name": "shop", "source": "absent.csv", "budget": budget, "columns": COLUMNS, **UNITS[unit]}
    if has_visits:
        dataset["tables"] = {"visits": {"source": "absent too.csv", "columns": VISITS, **UNITS[unit]}}
    (folder / "dataset.yaml").write_text(json.dumps(dataset))


def write_job(folder, *names, unit="person", accounting="basic", epsilon=1, has_visits=False, **settings):
    """For one total, `basic` gives Laplace noise and `gdp` Gaussian."""
    write_dataset(folder, unit, accounting, has_visits=has_visits)
    queries = {name: QUERIES[name] for name in names} | ({"joined": JOINED} if has_visits else {})
    job = {"dataset": "dataset.yaml", "budget": {"epsilon": epsilon, "delta": 1e-6}, "queries": queries, **settings}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def write_evaluation(folder, target, unit="person", accounting="basic", mode="dp"):
    write_dataset(folder, unit, accounting)
    table = {"target_column": target, "prediction_column": "score", "slice_columns": ["site"], "split_column": "part"}
    privacy = {"mode": mode} | ({"dataset": "dataset.yaml", "epsilon": 2, "delta": 1e-6} if mode == "dp" else {})
    config = {"task": "predictions", "input": {"path": "absent.csv", **table}, "privacy": privacy}
    (folder / "evaluation.yaml").write_text(json.dumps(config))
    return folder / "evaluation.yaml"
