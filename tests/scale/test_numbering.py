"""Rows share a number exactly if they are equal, even when their hashes collide."""

import numpy as np
import polars as pl
import pytest

from plb_engine.execution.numbering import equal_rows

DRAWS = np.random.default_rng(0).integers(0, 40, (2, 500))
EXTREMES = np.array([-(2**63), 2**63 - 1, 0, -1])


@pytest.mark.parametrize("collide", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        pl.DataFrame({"a": DRAWS[0] - 20, "b": pl.Series(DRAWS[1] % 3, dtype=pl.UInt32)}),
        pl.DataFrame({"a": DRAWS[0] + (2**63 - 40), "b": DRAWS[1] % 3 + -(2**63)}),
        pl.DataFrame({"a": EXTREMES[DRAWS[0] % 4]}),
        pl.DataFrame({"a": [None if n < 5 else "x" * n for n in DRAWS[0]], "b": DRAWS[1] % 2 / 2}),
        pl.DataFrame(schema={"a": pl.String}),
    ],
)
def test_numbers_tell_rows_apart(monkeypatch, rows, collide):
    if collide:
        monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda rows: pl.zeros(rows.height, pl.UInt64, eager=True))
    groups = equal_rows(rows)
    distinct = rows[groups.examples].rows()
    assert len(distinct) == len(set(rows.rows()))
    assert [distinct[number] for number in groups.numbers] == rows.rows()
