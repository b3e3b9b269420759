"""The package's own names, with budgets."""

import math
import re
from pathlib import Path

import polars as pl
import pytest

import plb_engine as plb


@pytest.mark.parametrize("page", ["mechanisms.md", "privacy.md"])
def test_the_examples_in_the_docs_run(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_refusals_cost_nothing():
    account = plb.budget(scope="people", epsilon=1, unit="id")
    with pytest.raises(plb.InputError, match="finite"):
        account.consume(plb.mechanism("discrete_laplace", sensitivity=1, epsilon=1), math.nan)
    with pytest.raises(plb.InputError, match="protects the unit"):
        account.consume(plb.calibrate(plb.CountConfig(unit="row"), epsilon=1), pl.DataFrame({"id": [1, 1]}))
    assert account.spent()["epsilon"] == 0
