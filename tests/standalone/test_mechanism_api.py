"""`mechanism(...)` and budgets, as a user calls them."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

from plb_engine.errors import BudgetExhausted, InputError
from plb_engine.ledger.budgets import PrivacyBudget, budget
from plb_engine.standalone.by_type import mechanism

SETTINGS = {
    "laplace": {"bound": 1000},
    "gaussian": {"delta": 1e-6},
    "discrete_laplace": {},
    "exponential": {},
    "top_k": {"k": 2},
    "sparse_vector": {"threshold": 5},
}


def make(kind, **changes):
    return mechanism(kind, **{"sensitivity": 1, "epsilon": 0.5, **SETTINGS[kind], **changes})


def test_a_count_under_each_kind_of_budget():
    gaussian = mechanism(type="gaussian", sensitivity=1, epsilon=0.5, delta=1e-6)
    out = budget(scope="tenant-acme:daily", epsilon=3, delta=1e-6, accounting="rdp").consume(gaussian, 1200)
    assert type(out["value"]) is int and abs(out["value"] - 1200) < 60
    assert out["cost"] == {"epsilon": 0.5, "delta": 1e-6} and 2.3 < out["remaining"]["epsilon"] < 3
    account, laplace = PrivacyBudget(1), mechanism(type="laplace", sensitivity=1, epsilon=0.5, bound=1000)
    assert all(abs(account.consume(laplace, 500)["value"] - 500) < 50 for _ in range(2))
    with pytest.raises(BudgetExhausted):
        account.consume(laplace, 500)


@pytest.mark.parametrize(("accounting", "fit"), [("basic", 1), ("rdp", 22), ("gdp", 25)])
def test_how_many_gaussian_releases_fit(accounting, fit):
    account = PrivacyBudget(3, 1e-6, accounting=accounting)
    for _ in range(fit):
        account.consume(make("gaussian"), 0)
    with pytest.raises(BudgetExhausted):
        account.consume(make("gaussian"), 0)


@pytest.mark.parametrize("kind", SETTINGS)
def test_every_mechanism_reports_its_guarantee(kind):
    report = make(kind).privacy
    assert (report.epsilon, report.delta) == (0.5, SETTINGS[kind].get("delta", 0))
    assert report.dp_event == make(kind).dp_event


@pytest.mark.parametrize(
    ("kind", "changes", "code"),
    [
        *(("gaussian", {"sensitivity": bad}, "bad-sensitivity") for bad in (None, 0, -1, math.nan, math.inf, 1e-200)),
        *(("laplace", {"epsilon": bad}, "bad-epsilon") for bad in (None, 0, math.nan, math.inf, True, 1e-30)),
        *(("gaussian", {"delta": bad}, "bad-delta") for bad in (None, 0, 1, math.nan)),
        *(("laplace", {"bound": bad}, "bad-bound") for bad in (None, 0, math.inf, 2, 2.0**48)),
        ("discrete_laplace", {"bound": 5}, "bad-bound"),
        ("top_k", {"k": 1.5}, "bad-k"),
        ("exponential", {"monotonic": "no"}, "bad-monotonic"),
        ("sparse_vector", {"threshold": math.nan}, "bad-threshold"),
    ],
)
def test_bad_settings_have_codes(kind, changes, code):
    with pytest.raises(InputError) as refusal:
        make(kind, **changes)
    assert refusal.value.code == code


@pytest.mark.parametrize("kind", [None, "gauss", ["laplace"]])
def test_unknown_types(kind):
    with pytest.raises(InputError) as refusal:
        mechanism(kind, sensitivity=1, epsilon=1)
    assert refusal.value.code == "bad-mechanism"


@pytest.mark.parametrize("kind", SETTINGS)
def test_bad_values_are_refused_before_the_call_that_is_charged(kind):
    masked = np.ma.array([77, 1], mask=[0, 1])
    lists = ([77, bad] for bad in (math.nan, -math.inf, None, "1", [1], 1e200, 10**400, 1j, Decimal("NaN")))
    series = pl.Series([77, None]), pl.Series([77], dtype=pl.Int128)
    for value in (math.nan, None, "77", {77: 1}, masked, *series, *lists):
        with pytest.raises(InputError) as refusal:
            make(kind).prepare(value)
        assert refusal.value.code == "bad-value" and "77" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["laplace", "gaussian", "discrete_laplace"])
def test_shapes_and_containers(kind):
    precise = make(kind, epsilon=1e7)
    for value in (7, 7.0, np.int8(7), np.float32(7), Decimal(7), Fraction(7)):
        assert precise(value) == pytest.approx(7, abs=1e-4) and type(precise(value)) is type(precise(7))
    for value in ([1, 2], (1, Decimal(2)), pl.Series([1, 2]), pd.Series([1.0, 2.0]), [[1], [2]], []):
        assert precise(value).shape == np.shape(value)
        np.testing.assert_allclose(precise(value), np.array(value, float), atol=1e-4)


@pytest.mark.parametrize("kind", ["gaussian", "discrete_laplace"])
@pytest.mark.parametrize("epsilon", [1e-18, 1e-3, 30, 1e6, 1e300])
@pytest.mark.parametrize(("sensitivity", "value"), [(1e-90, 0), (0.01, 0.495), (3, 10**13), (1e90, -1e150)])
def test_any_epsilon_and_sensitivity(kind, epsilon, sensitivity, value):
    made = make(kind, epsilon=epsilon, sensitivity=sensitivity)
    assert abs(made(value) - value) <= 20 * made.deviation + abs(value) * 1e-15 + (sensitivity >= 1)


@pytest.mark.parametrize(("kind", "deviation"), [("gaussian", 8.0576), ("discrete_laplace", 2 * math.sqrt(2))])
@pytest.mark.parametrize("sensitivity", [0.01, 100])
def test_each_coordinate_gets_unbiased_noise_of_the_least_size(kind, deviation, sensitivity):
    errors = (make(kind, sensitivity=sensitivity)(np.full(100_000, 0.495)) - 0.495) / sensitivity / deviation
    assert abs(errors.mean()) < 0.02 and errors.std() == pytest.approx(1, abs=0.025)


def test_selection_finds_clear_winners():
    scores = [3, 1e15, -4, 9.5, 9]
    assert make("exponential", epsilon=1e6)(scores) == 1
    assert make("top_k", epsilon=1e6, k=4)(scores) == [1, 3, 4, 0]
    assert make("sparse_vector", epsilon=1e6, k=2)(scores) == [1, 3]
    assert make("sparse_vector", epsilon=1e6, threshold=1e20)(scores) == []
    with pytest.raises(InputError, match="length 6"):
        make("top_k", k=6)(scores)
