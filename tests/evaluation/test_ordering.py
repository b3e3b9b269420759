import numpy as np
import polars as pl
import pytest

from plb_engine.dataset.pairing import may_repeat
from plb_engine.evaluation.ordering import dense_ranks, sorted_rows


@pytest.mark.parametrize("values", [[0.0], [-1e100, -0.0, 0, 5e-324, 1, 1 + 2**-52, 1e100], np.arange(9999) / 7])
def test_rows_are_sorted_as_polars_sorts_them(values):
    random = np.random.default_rng(0)
    keys = pl.DataFrame({"first": random.choice(values, 5000), "second": random.random(5000)})
    assert keys[sorted_rows(keys, keys["first"].to_numpy())].equals(keys.sort("first", "second"))


@pytest.mark.parametrize("ids", [[10, -3, 9, 10], [2**63 - 1, -(2**63), 0, 2**63 - 1], ["b", "10", "9", "b"]])
def test_ranks_do_not_depend_on_how_whole_numbers_are_stored(ids):
    ids = pl.Series(ids)
    assert dense_ranks(ids).tolist() == dense_ranks(ids.cast(pl.String)).tolist() == [2, 0, 1, 2]


def test_only_whole_rows_repeat():
    keys = pl.DataFrame({"id": [1, 1, 2, 1], "person": ["a", "b", "a", "a"]})
    assert may_repeat(keys) and not may_repeat(keys.head(3))
