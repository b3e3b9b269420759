"""The same behaviour in memory and in the ledger."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import pytest

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE, REPLACE_ONE, Cost
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.accounting.mechanism import Mechanism
from plb_engine.errors import BudgetExhausted, InputError
from plb_engine.ledger.budgets import PrivacyBudget, budget

HALF, MILLIONTH = Fraction(1, 2), Fraction(1, 10**6)
GAUSSIAN = Cost(HALF, MILLIONTH, mu_squared=largest_mu_squared(HALF, MILLIONTH))


@dataclass(frozen=True)
class Calling(Mechanism):
    """Calls its value, so that a test can see when and whether it ran."""

    cost: Cost = Cost(HALF)  # noqa: RUF009
    adjacency: str = ADD_OR_REMOVE_ONE

    def __call__(self, value):
        return value()


@pytest.fixture(params=["memory", "ledger"])
def make(request):
    def make(epsilon, delta=0, accounting="basic"):
        if request.param == "memory":
            return PrivacyBudget(epsilon, delta, accounting=accounting)
        return budget(scope="tenant", epsilon=epsilon, delta=delta, accounting=accounting)

    return make


def fail():
    raise InputError("Sampling failed.")


def test_the_charge_comes_first_and_stays(make):
    account = make(1)
    half = {"epsilon": 0.5, "delta": 0}
    expected = {"value": half, "cost": half, "remaining": half, "privacy": Calling().privacy}
    assert account.consume(Calling(), account.spent) == expected
    with pytest.raises(InputError, match="The budget was spent"):
        account.consume(Calling(), fail)
    with pytest.raises(BudgetExhausted):
        account.consume(Calling(), pytest.fail)
    account.reset()
    assert (account.remaining(), account.as_dict()["spends"]) == ({"epsilon": 1, "delta": 0}, [])


def test_spends_are_exact_and_listed(make):
    account = make(0.3, 1e-6)
    account.spend(label="a", epsilon=0.1)
    account.spend(label="b", epsilon=0.2, delta=1e-6)
    statement = account.as_dict()
    assert statement == {
        "composition": "sequential_sum",
        "accounting": "basic",
        "epsilon_limit": 0.3,
        "epsilon_spent": 0.3,
        "epsilon_remaining": 0,
        "delta_limit": 1e-6,
        "delta_spent": 1e-6,
        "delta_remaining": 0,
        "entries": 2,
        "spends": [{"label": "a", "epsilon": 0.1, "delta": 0}, {"label": "b", "epsilon": 0.2, "delta": 1e-6}],
    }
    assert PrivacyBudget(0.3, 1e-6, statement["spends"]).as_dict() == statement


def test_bad_requests_spend_nothing(make):
    account = make(5)
    account.consume(Calling(adjacency=REPLACE_ONE), int)
    for mechanism, code in ((int, "bad-mechanism"), (Calling(GAUSSIAN), "bad-delta"), (Calling(), "scope-mismatch")):
        with pytest.raises(InputError) as refusal:
            account.consume(mechanism, pytest.fail)
        assert refusal.value.code == code
    with pytest.raises(InputError):
        account.spend(label="refund", epsilon=-1)
    assert account.spent()["epsilon"] == 0.5


def test_threads_are_granted_exactly_what_gdp_allows(make):
    account = make(3, 1e-6, "gdp")

    def attempt(_):
        try:
            return account.consume(Calling(GAUSSIAN), lambda: 1)["value"]
        except BudgetExhausted:
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(attempt, range(28))) == 25
    assert 2.9 < account.spent()["epsilon"] <= 3


def test_budgets_with_one_scope_share_it_and_must_agree():
    budget(scope="tenant", epsilon=1).spend(label="a", epsilon=0.75)
    assert budget(scope="tenant", epsilon=1).remaining()["epsilon"] == 0.25
    with pytest.raises(InputError, match="set-limit"):
        budget(scope="tenant", epsilon=2)


@pytest.mark.parametrize("audit", [True, False])
def test_without_audit_only_refusals_stay_out_of_the_history(audit):
    account = budget(scope="tenant", epsilon=1, audit=audit)
    account.spend(label="a", epsilon=0.75)
    with pytest.raises(BudgetExhausted):
        account.spend(label="b", epsilon=0.75)
    history = account.ledger.history(account.ledger.scope("tenant"))
    assert [entry["kind"] for entry in history] == ["scope", "charge", *["refusal"] * audit]
