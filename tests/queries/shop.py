"""A generated shop: a table of orders with the columns of `sql_strategies`, one of visits, and a lookup of sites."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

from plb_engine import Dataset
from plb_engine.ledger.accounts import Account
from plb_engine.ledger.charges import Charge
from plb_engine.ledger.ledger import Ledger
from plb_sql.facts import Kind
from sql_strategies import FACTS, HOSTILE

MONTH = "date_trunc('month', day)"
UNITS = {
    "row": {"unit": "row"},
    "person": {"unit": "user_id"},
    "limited": {"unit": "user_id", "contribution": {"max_rows": 4}},
    "month": {"unit": {"column": "user_id", "per": MONTH}},
}
COLUMNS = {
    name: {"values": list(facts.values)}
    if facts.values
    else {"type": str(facts.kind), **({"bounds": list(facts.bounds)} if facts.bounds else {})}
    for name, facts in FACTS.items()
} | {"balance": {"type": "float"}}
SCHEMA = {
    "user_id": pl.Int64,
    **{name: pl.String if facts.values else facts.dtype for name, facts in FACTS.items()},
    "balance": pl.Float64,
}
SITES = pl.DataFrame({"place": ["north", "south", "south"], "region": ["up", "down", "coast"], "rate": [1.5, 2.0, 0.5]})
RARE = "a product that only one person bought"
_VISIT_COLUMNS = {"day": COLUMNS["day"], "minutes": {"type": "int", "bounds": [-5, 7]}}
_SITE_COLUMNS = {"place": {"type": "text"}, "region": {"type": "text"}, "rate": {"type": "float"}}


@dataclass(frozen=True)
class Shop:
    orders: pl.DataFrame
    unit: str = "person"

    @property
    def visits(self):
        """A row for each order with an odd age, so that adding a unit's orders adds that unit's visits alone."""
        return self.orders.filter(pl.col("age") % 2 == 1).select("user_id", "day", minutes="change")

    @property
    def sites(self):
        return SITES.head(2) if self.unit == "row" else SITES

    def dataset(self, accounting="basic"):
        return Dataset(
            self.orders,
            name="shop",
            columns=COLUMNS,
            budget={"epsilon": 10**12, "delta": 1e-3, "accounting": accounting},
            tables={
                "visits": {"source": self.visits, "columns": _VISIT_COLUMNS, **UNITS[self.unit]},
                "sites": {"source": self.sites, "columns": _SITE_COLUMNS, "public": True},
            },
            **UNITS[self.unit],
        )

    def plus(self, rows):
        """With more orders, put first so that they move every other row."""
        return Shop(pl.concat([rows, self.orders]), self.unit)


def orders(people, seed=0, *, most_rows=4, nulls=0.1):
    """People numbered from 1, each with up to `most_rows` orders within the declared bounds."""
    random = np.random.default_rng(seed)
    ids = random.permutation(np.repeat(np.arange(1, people + 1), random.integers(1, most_rows + 1, people)))
    columns = {name: _cells(facts, random, len(ids)) for name, facts in FACTS.items()}
    columns["balance"] = pl.Series(random.integers(-400, 1600, len(ids)) / 8)
    blanked = {
        name: cells.scatter(np.flatnonzero(random.random(len(ids)) < nulls), None) for name, cells in columns.items()
    }
    return pl.DataFrame({"user_id": ids, **blanked}).cast(SCHEMA)


def _cells(facts, random, size):
    if facts.bounds is None:
        pool = facts.values or ([True, False] if facts.kind is Kind.BOOL else ["ab", "a b", "Ab1 é", "b7"])
        return pl.Series(list(pool)).gather(random.integers(len(pool), size=size))
    if facts.kind is Kind.FLOAT:
        return pl.Series(random.integers(*(int(8 * end) for end in facts.bounds), size, endpoint=True) / 8)
    low, high = pl.Series(facts.bounds).to_physical()
    return pl.Series(random.integers(low, high, size, endpoint=True)).cast(facts.dtype)


def one_unit(rows, user_id=0, **cells):
    """Orders of one person on one day. Each keyword gives a column's cells, which repeat as needed."""
    plain = orders(1, nulls=0).row(0, named=True) | {"user_id": user_id, "age": 31}
    columns = {name: cells.get(name, [value]) for name, value in plain.items()}
    return pl.DataFrame({name: (pool * rows)[:rows] for name, pool in columns.items()}, schema=SCHEMA)


_STORED = HOSTILE | {
    Kind.FLOAT: [*HOSTILE[Kind.FLOAT], float("nan")],
    Kind.CATEGORY: [*HOSTILE[Kind.CATEGORY], RARE, " NORTH"],
    Kind.TEXT: [RARE, *HOSTILE[Kind.TEXT]],
}


@st.composite
def hostile_units(draw, unit, user_id=0):
    """All the orders of one unit: perhaps a giant, with extreme cells, every public key, or many keys of its own."""
    rows = 1 if unit == "row" else draw(st.sampled_from([1, 5, 300, 3000]))
    spread, cells = orders(rows, seed=1, nulls=0), {}
    for name, facts in (FACTS | {"balance": FACTS["amount"]}).items():
        extremes = st.sampled_from([*(facts.bounds or ()), *_STORED[facts.kind], None])
        cells[name] = draw(st.just(spread[name].head(rows).to_list()) | st.lists(extremes, min_size=1, max_size=2))
    if draw(st.booleans()):
        cells["product"] = [f"{RARE} {number}" for number in range(rows)]
    if unit == "month":
        cells["day"] = cells["day"][:1]
    return one_unit(rows, user_id, **cells)


@pytest.fixture
def quick_ledger():
    """Grant every charge and store nothing. Opening a real ledger would take most of a generated example's time."""

    def charge(_, scope, cost, *, label, period=None):

        return Charge("", False, Account(scope).balance, cost, period)

    with mock.patch.multiple(Ledger, charge=charge, prepare=mock.Mock(return_value=None), store_release=mock.Mock()):
        yield
