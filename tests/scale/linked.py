"""Customers, their orders, the orders' lines and the lines' returns, which reach the customer in up to three steps."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from plb_engine import Dataset

MONTH = {"column": "customer", "per": "date_trunc('month', day)"}
QUERIES = {
    "child alone": "SELECT COUNT(*), SUM(quantity) FROM lines WHERE quantity > 1",
    "two steps": "SELECT reason, COUNT(*) FROM returns GROUP BY reason ORDER BY reason",
    "chain": """SELECT month(day), SUM(quantity) FROM returns, lines, orders
        WHERE returns.line = lines.line AND lines.number = orders.number GROUP BY 1 ORDER BY 1""",
    "outer": "SELECT COUNT(*), COUNT(quantity) FROM orders LEFT JOIN lines USING (number)",
    "by key": "SELECT COUNT(*), AVG(n) FROM (SELECT clamp(COUNT(*), 0, 30) AS n FROM lines GROUP BY number)",
    "in": "SELECT COUNT(*) FROM orders WHERE number NOT IN (SELECT number FROM lines WHERE quantity = 5)",
    "siblings": """SELECT COUNT(*) FROM lines a
        WHERE EXISTS (SELECT 1 FROM lines b WHERE a.number = b.number AND b.quantity > a.quantity)""",
    "window": """SELECT COUNT(*)
        FROM (SELECT 1 FROM lines QUALIFY rank() OVER (PARTITION BY number ORDER BY quantity) = 1)""",
}


def make_tables(people=150, first=0):
    rng = np.random.default_rng(first)
    orders, lines = 4 * people, 10 * people
    days = [date(2026, 1, 1) + timedelta(int(day)) for day in rng.integers(0, 59, orders)]
    names = pl.Series([f"line {first + line}" for line in range(lines)])
    return {
        "orders": pl.DataFrame(
            {
                "customer": first + rng.integers(0, people, orders),
                "number": first + rng.permutation(orders),
                "day": days,
            }
        ),
        "lines": pl.DataFrame(
            {"number": first + rng.integers(0, orders, lines), "line": names, "quantity": rng.integers(1, 6, lines)}
        ),
        "returns": pl.DataFrame(
            {"line": names.gather(rng.integers(0, lines, orders)), "reason": rng.choice(["broken", "late"], orders)}
        ),
    }


def settings(sources, unit="customer"):
    return {
        "name": "orders",
        "source": sources["orders"],
        "unit": unit,
        "budget": {"epsilon": 1e9, "delta": 1e-2},
        "columns": {"number": {"type": "int"}, "day": {"type": "date", "bounds": ["2026-01-01", "2026-02-28"]}},
        "tables": {
            "returns": {
                "source": sources["returns"],
                "via": {"column": "line", "table": "lines", "key": "line"},
                "columns": {"reason": {"values": ["broken", "late"]}},
            },
            "lines": {
                "source": sources["lines"],
                "via": {"column": "number", "table": "orders", "key": "number"},
                "columns": {"quantity": {"type": "int", "bounds": [1, 5]}},
            },
        },
    }


def dataset(sources, unit="customer"):
    return Dataset(**settings(sources, unit))
