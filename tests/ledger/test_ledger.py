import stat
from dataclasses import replace
from fractions import Fraction

import pytest

from plb_engine.accounting.cost import REPLACE_ONE, Cost
from plb_engine.accounting.filters import Limit
from plb_engine.errors import BudgetExhausted, EngineBug, InputError
from plb_engine.ledger.approvals import ExportContent
from plb_engine.ledger.ledger import Ledger, Scope

SHOP = Scope("shop", "user_id", Limit("0.3"))
TENTH = Cost(Fraction(1, 10))


@pytest.fixture
def ledger():
    return Ledger.default()


def kinds(ledger):
    return [entry["kind"] for entry in ledger.history(SHOP)]


def test_three_tenths_fit_exactly_and_a_refusal_is_recorded(ledger):
    assert [ledger.charge(SHOP, TENTH, label="q").scope_created for _ in range(3)] == [True, False, False]
    with pytest.raises(BudgetExhausted, match=r"costs epsilon 1e-17 .* left is epsilon 0 "):
        ledger.charge(SHOP, Cost(Fraction("1e-17")), label="q")
    assert ledger.balance(SHOP).as_dict() == {
        "epsilon_spent": 0.3,
        "epsilon_remaining": 0,
        "delta_spent": 0,
        "delta_remaining": 0,
        "entries": 3,
    }
    assert kinds(ledger) == ["scope", "charge", "charge", "charge", "refusal"]
    assert ledger.verify() == 6


def test_reads_make_nothing(ledger, private_home):
    assert ledger.balance(SHOP).epsilon_remaining == Fraction("0.3")
    assert ledger.runs_that_fit(SHOP, TENTH) == 3
    assert ledger.prepare(SHOP, TENTH, request="r", source="s") is None
    assert (
        ledger.approve_export("p", ExportContent("d"), scope="", period=None, review_reference=None, dry_run=True)
        == "first"
    )
    assert (ledger.history(SHOP), ledger.periods(SHOP), ledger.verify()) == ([], {}, 0)
    assert not list(private_home.iterdir())


def test_a_refusal_does_not_fix_a_scope(ledger):
    with pytest.raises(BudgetExhausted):
        ledger.prepare(SHOP, Cost(Fraction(1)), request="r", source="s")
    assert ledger.scope("shop") is None


def test_a_repeat_is_free_even_when_nothing_is_left(ledger):
    for payload in (b"old", b"\0new", b"\0newest"):
        ledger.store_release(ledger.charge(SHOP, TENTH, label="q").id, request="r", source="s", payload=payload)
    assert ledger.prepare(SHOP, TENTH, request="r", source="s")[1] == b"\0newest"
    for change in ({"fresh": True}, {"source": "changed"}, {"request": "other"}, {"period": "May"}):
        with pytest.raises(BudgetExhausted):
            ledger.prepare(SHOP, TENTH, **{"request": "r", "source": "s", **change})
    assert ledger.prepare(replace(SHOP, name="other"), TENTH, request="r", source="s") is None


def test_a_release_needs_its_charge(ledger):
    charge = ledger.charge(SHOP, TENTH, label="q")
    with pytest.raises(EngineBug):
        ledger.store_release(charge.id + "0", request="r", source="s", payload=b"")


def test_a_charge_is_found_only_in_its_own_scope_and_count(ledger):
    charge = ledger.charge(SHOP, TENTH, label="q [mark]")
    assert ledger.find_charge(SHOP, "[mark]") == replace(charge, scope_created=False)
    assert ledger.find_charge(replace(SHOP, name="other"), "[mark]") is None
    assert ledger.find_charge(SHOP, "[other mark]") is None
    ledger.reset("shop", reference="new cohort")
    assert ledger.find_charge(SHOP, "[mark]") is None


def test_a_charge_to_all_periods_counts_against_past_and_future_ones(ledger):
    for period in ("March", "March", "April", None):
        ledger.charge(SHOP, TENTH, label="q", period=period)
    fits = {period: ledger.runs_that_fit(SHOP, TENTH, period) for period in ("March", "April", "May", None)}
    assert fits == {"March": 0, "April": 1, "May": 2, None: 0}
    assert {period: balance.entries for period, balance in ledger.periods(SHOP).items()} == {"April": 2, "March": 3}
    with pytest.raises(BudgetExhausted):
        ledger.charge(SHOP, TENTH, label="q")
    ledger.reset("shop", reference="new cohort")
    assert (ledger.runs_that_fit(SHOP, TENTH, "March"), ledger.periods(SHOP)) == (3, {})
    ledger.charge(SHOP, TENTH, label="q", period="March")
    ledger.verify()


@pytest.mark.parametrize("change", [{"unit": "row"}, {"limit": Limit(9)}, {"adjacency": REPLACE_ONE}])
def test_a_scope_is_fixed_once_made(ledger, change):
    ledger.charge(SHOP, TENTH, label="q")
    with pytest.raises(InputError, match="scope 'shop'"):
        ledger.charge(replace(SHOP, **change), TENTH, label="q")
    assert ledger.balance(SHOP).entries == 1


def test_a_new_limit_keeps_the_spend_and_needs_a_reference(ledger):
    ledger.charge(SHOP, TENTH, label="q")
    for name, limit, reference in (
        ("shop", Limit(1), " "),
        ("shpo", Limit(1), "r"),
        ("shop", Limit(1, 0.1, "gdp"), "r"),
    ):
        with pytest.raises(InputError):
            ledger.set_limit(name, limit, reference=reference)
    ledger.set_limit("shop", Limit("0.05"), reference="minute 7")
    lowered = replace(SHOP, limit=Limit("0.05"))
    assert (ledger.balance(lowered).epsilon_spent, ledger.balance(lowered).epsilon_remaining) == (TENTH.epsilon, 0)
    assert ledger.runs_that_fit(lowered, TENTH) == 0
    assert ledger.history(lowered)[-1]["reference"] == "minute 7"
    ledger.verify()


def test_one_reference_approves_one_change(ledger):
    def approve(digest, reference=None, period=None, policy="study", **options):
        return ledger.approve_export(
            policy, ExportContent(digest), scope="", period=period, review_reference=reference, **options
        )

    assert [approve("a"), approve("a", "r1"), approve("b")] == ["first", "reproduced", "needs_review"]
    assert [approve("b", "r1", dry_run=True), approve("c", "r1")] == ["reviewed", "reviewed"]
    assert [approve("b", "r1"), approve("a"), approve("c")] == ["needs_review", "reproduced", "reproduced"]
    assert [approve("d", period="May"), approve("e", "r1", period="May")] == ["first", "needs_review"]
    assert approve("f", policy="another") == "first"


def test_text_stays_text(ledger):
    text = "x'); DROP TABLE entries; --\\' \0 é \ud800 \"?"
    scope = replace(SHOP, name=text, unit=text)
    charge = ledger.charge(scope, TENTH, label=text, period=text)
    ledger.store_release(charge.id, request=text, source=text, period=text, payload=b"kept")
    assert ledger.prepare(scope, TENTH, request=text, source=text, period=text)[1] == b"kept"
    assert ledger.history(scope)[1]["label"] == text


def test_files_are_for_their_owner_alone(ledger, private_home):
    ledger.store_release(ledger.charge(SHOP, TENTH, label="q").id, request="r", source="s", payload=b"x")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in private_home.rglob("*")}
    assert set(modes.values()) == {0o600, 0o700}


def test_a_named_ledger_must_be_made_first_and_only_once(tmp_path):
    path = tmp_path / "the team's [café] folder" / "ledger.duckdb"
    with pytest.raises(InputError, match="plb ledger init"):
        Ledger.at(path)
    Ledger.create(path).charge(SHOP, TENTH, label="q")
    for taken in (path, tmp_path, tmp_path / "ledger.csv"):
        with pytest.raises(InputError):
            Ledger.create(taken)
    (tmp_path / "link").symlink_to(path)
    assert Ledger.at(tmp_path / "link").balance(SHOP).entries == 1
