"""Made-up panels for the tests of regression."""

import numpy as np
import polars as pl

from plb_engine import Dataset

BUDGET = {"epsilon": 10**9, "delta": 0.1}
COLUMNS = {
    "age": {"type": "float", "bounds": [0, 120]},
    "dose": {"type": "float"},
    "site": {"values": ["north", "south", "east"]},
    "smoker": {"type": "bool"},
    "days": {"type": "int", "bounds": [1, 400]},
    "cost": {"type": "float", "bounds": [-1000, 5000]},
    "ill": {"type": "bool"},
    "visits": {"type": "int", "bounds": [0, 300]},
    "note": {"type": "text"},
}


def panel(people, seed=0, most_rows=3):
    """The cost is 100 + 2 age + 5 dose + 20 in the south. A person's errors are alike, and smoking does nothing."""
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(1, people + 1), random.integers(1, most_rows + 1, people))
    rows, own = len(person), random.normal(size=(3, people))[:, person - 1]
    age, dose = 50 + 10 * own[0], 0.5 * own[0] + random.normal(size=rows)
    site, days = random.choice(COLUMNS["site"]["values"], rows, p=[0.5, 0.3, 0.2]), random.integers(30, 365, rows)
    risk = 0.4 * own[0] + 0.3 * dose + 0.5 * (site == "south") + 0.3 * own[1]
    return pl.DataFrame(
        {
            "id": person,
            "age": age,
            "dose": dose,
            "site": site,
            "smoker": own[2] > 0,
            "days": days,
            "cost": 100 + 2 * age + 5 * dose + 20 * (site == "south") + 15 * own[1] + random.normal(0, 10, rows),
            "ill": random.logistic(size=rows) < risk - 1,
            "visits": random.poisson(days / 100 * np.exp(risk)),
            "note": "seen",
        }
    )


def dataset(frame, **settings):
    return Dataset(frame, **{"name": "t", "unit": "id", "columns": COLUMNS, "budget": BUDGET} | settings)
