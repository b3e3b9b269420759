"""Fixed-size means, under replace-one neighbours."""

import json
import math

import numpy as np
import pytest

from plb_engine.errors import BudgetExhausted, InputError
from plb_engine.ledger.budgets import PrivacyBudget, budget
from plb_engine.standalone.bounded_mean import BoundedMeanQuery, release_bounded_mean, release_bounded_means
from plb_engine.standalone.by_type import mechanism
from plb_engine.standalone.opendp_mean import OpenDPBoundedMean
from replay import check_neighbours

VALUES = [0.1, 0.5, 1.2]
QUERY = BoundedMeanQuery("score", VALUES, 0, 1)
OTHER = BoundedMeanQuery("age", [20, 30], 18, 90)


def test_the_release_holds_public_facts_and_a_noisy_value():
    release = release_bounded_mean(QUERY, epsilon=0.5)
    fields = json.loads(json.dumps(release.as_dict()))
    assert fields.pop("privacy")["neighboring_relation"] == "fixed_size_replace_one"
    assert fields == {
        "name": "score",
        "value": release["value"],
        "lower": 0,
        "upper": 1,
        "n": 3,
        "sensitivity": pytest.approx(1 / 3),
        "epsilon": 0.5,
        "delta": 0,
        "noise_scale": pytest.approx(2 / 3),
        "adjacency": "fixed_size_replace_one",
        "guarantee": "pure_epsilon_dp_mathematical_model",
    }
    assert "1.2" not in repr(QUERY)
    assert release_bounded_mean(QUERY, epsilon=1e6).value == pytest.approx(1.6 / 3, abs=1e-5)


@pytest.mark.parametrize("values", [[10, 10, 10], [1e16, 1, -1e16], [1e99]])
def test_replacing_one_value_by_the_other_extreme(values):
    def run(values):
        queries = [BoundedMeanQuery("a", values, -10, 10), BoundedMeanQuery("b", values, 0.1, 0.3)]
        account = budget(scope="test", epsilon=9)
        one = release_bounded_mean(queries[0], epsilon=0.3, budget=account)
        return one, release_bounded_means(queries, epsilon_total=1, weights=[1, 2], budget=account)

    check_neighbours(run, values, [-1e99, *values[1:]])


def test_weights_split_the_total_exactly():
    for weights in ([1, 2], {"age": 2, "score": 1}):
        out = release_bounded_means([QUERY, OTHER], epsilon_total=0.3, weights=weights)
        assert [each["epsilon"] for each in out["releases"]] == [0.1, 0.2]
        assert (out["budget"]["epsilon_remaining"], out["privacy"]["epsilon"]) == (0, 0.3)


def test_a_seed_is_labelled_and_gives_each_mean_its_own_noise():
    twins = [QUERY, BoundedMeanQuery("twin", VALUES, 0, 1)]
    out = release_bounded_means(twins, epsilon_total=1, seed=3)
    assert out == release_bounded_means(twins, epsilon_total=1, seed=3)
    assert out["releases"][0]["value"] != out["releases"][1]["value"]
    assert {part["guarantee"] for part in (out, out["privacy"], *out["releases"])} == {"none_deterministic_test_seed"}


@pytest.mark.parametrize("make", [lambda: PrivacyBudget(9), lambda: budget(scope="test", epsilon=9)])
def test_replace_one_never_shares_a_budget_with_add_or_remove(make):
    account = make()
    account.consume(mechanism("discrete_laplace", sensitivity=1, epsilon=1), 0)
    with pytest.raises(InputError, match="adjacency"):
        release_bounded_mean(QUERY, epsilon=1, budget=account)
    with pytest.raises(InputError, match="adjacency"):
        OpenDPBoundedMean("score", 0, 1, 3, 1).release(VALUES, budget=account)


def test_values_cannot_change_after_their_check():
    with pytest.raises(ValueError, match="read-only"):
        QUERY.values[0] = math.nan


def test_bad_requests_spend_nothing():
    account, opendp = PrivacyBudget(1), OpenDPBoundedMean("score", 0, 1, 3, 0.5)
    for request in (
        lambda: BoundedMeanQuery("a", [], 0, 1),
        lambda: BoundedMeanQuery("a", [math.nan], 0, 1),
        lambda: BoundedMeanQuery("a", [1], 1, 1),
        lambda: BoundedMeanQuery(" ", [1], 0, 1),
        lambda: release_bounded_mean(QUERY, epsilon=math.inf, budget=account),
        lambda: release_bounded_mean(QUERY, epsilon=1, seed="x", budget=account),
        lambda: release_bounded_means([QUERY, QUERY], epsilon_total=1, budget=account),
        lambda: release_bounded_means([QUERY, OTHER], epsilon_total=1, weights=[1], budget=account),
        lambda: release_bounded_means([QUERY, OTHER], epsilon_total=1, weights=[1, 0], budget=account),
        lambda: release_bounded_means([QUERY], epsilon_total=1, weights=1, budget=account),
        lambda: release_bounded_means(QUERY, epsilon_total=1, budget=account),
        lambda: OpenDPBoundedMean("a", 0, 1, 10**6 + 1, 1),
        lambda: opendp.release([1, 2], budget=account),
        lambda: opendp.release([1, 2, math.inf], budget=account),
    ):
        with pytest.raises(InputError):
            request()
    with pytest.raises(BudgetExhausted):
        release_bounded_means([QUERY, OTHER], epsilon_total=1.5, budget=account)
    assert account.spent()["epsilon"] == 0


@pytest.mark.parametrize("size", [1, 3, 10**6])
@pytest.mark.parametrize("epsilon", [1e-9, 0.1, 1e6])
def test_opendp_proves_the_epsilon_for_one_replacement(size, epsilon):
    query = OpenDPBoundedMean("score", -10, 10, size, epsilon)
    assert 0.999 * epsilon < query.measurement.map(2) <= epsilon


def test_opendp_release():
    account = PrivacyBudget(epsilon_limit=1e6)
    query = OpenDPBoundedMean(name="score", lower=0.0, upper=1.0, public_size=3, epsilon=1e6)
    fields = query.release(np.array(VALUES), budget=account).as_dict()
    assert fields["value"] == pytest.approx(1.6 / 3, abs=1e-5) and fields["sensitivity_bound"] >= 1 / 3
    assert (fields["schema_version"], fields["public_size"]) == ("opendp-bounded-mean/v1", 3)
    assert account.as_dict()["spends"] == [{"label": "score", "epsilon": 1e6, "delta": 0}]
