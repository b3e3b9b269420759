"""Bugs above the kernel. Each cannot be written, is stopped as it runs, or leaves the guarantee whole."""

import copy
import pickle
from dataclasses import replace
from datetime import date, datetime
from fractions import Fraction
from unittest import mock

import numpy as np
import polars as pl
import pytest

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Family, Spend
from plb_engine.errors import EngineBug
from plb_engine.execution.cells import GridCells, Level, ListedCells, OpenKeys
from plb_engine.execution.design import Design
from plb_engine.execution.grid import ONE
from plb_engine.execution.marginals import ROW, CodedRows
from plb_engine.execution.measures import Group, Measure
from plb_engine.execution.tallies import Tally
from plb_engine.kernel.marginals import Candidate
from plb_engine.kernel.sealed import Sealed
from plb_engine.ledger.ledger import Ledger
from plb_engine.queries.batch import QueryBatch
from plb_engine.runs import plan as planning
from plb_engine.runs.options import RunOptions
from plb_engine.runs.parts import Answer, Step
from plb_engine.runs.releasing import release
from plb_sql.facts import UNIT
from queries.shop import RARE, Shop, one_unit, orders
from replay import check_neighbours

pytestmark = pytest.mark.usefixtures("quick_ledger")

EACH_ROW = pl.lit(True)
TOTAL = "SELECT SUM(amount) FROM shop"


class Feature:
    """A part whose run is `steps(context, rows, spend)`. It publishes whatever that returns."""

    identity, weight = "feature", Fraction(1)
    steps = (Step("feature", Fraction(1), lambda spend: spend.multiplier, has_threshold=True),)

    def __init__(self, spec, take):
        (named,) = QueryBatch.compile(spec, {"q": "SELECT SUM(amount), COUNT(DISTINCT product) FROM shop"}).queries
        self.measured_rows, self.take = [named.query.rows], take
        self.amount = named.query.aggregates[0].arguments[0].expr
        self.product = named.query.aggregates[1].arguments[0].expr

    def run(self, context, spend):
        self.context, self.rows, self.spend = context, self.measured_rows[0], spend
        return {"feature": Answer(details={"shown": np.asarray(self.take(self)).tolist()})}

    def measure(self, group=None, cells=None, levels=None, rows=None):
        cells = cells or GridCells()
        return Measure(rows or self.rows, cells, levels or (Level(cells.size),), (group or Group(EACH_ROW),))

    def noisy(self, measure, max_rows=1):
        return self.context.limited_totals(measure, max_rows)[0].add_noise(self.spend).values


def run(take, shop=None, accounting="basic"):
    spec = (shop or Shop(orders(50))).dataset(accounting).spec
    return release(planning.plan_job(spec, [Feature(spec, take)], 1, 1e-6), RunOptions()).answers["feature"].details


def stopped(message):
    return pytest.raises(EngineBug, match=message)


@pytest.mark.parametrize("accounting", ["basic", "gdp"])
def test_a_planner_that_hands_out_a_thousand_times_the_charge_is_stopped(monkeypatch, accounting):
    real = planning.part_spends
    monkeypatch.setattr(planning, "part_spends", lambda parts, spend: real(parts, spend.share(Fraction(1000))))
    with stopped("more than the release was charged") as failure:
        Shop(orders(50)).dataset(accounting).query(TOTAL, 1, 1e-6)
    assert failure.value.spent


def test_the_noise_and_the_label_follow_the_charge_when_it_differs_from_the_plan():
    real, charged = Ledger.charge, Cost.pure(Fraction(1, 1000))
    shop = Shop(orders(50))
    # `monkeypatch` would be undone after `quick_ledger`, and leave its stand-in for every later test.
    with mock.patch.object(Ledger, "charge", lambda ledger, scope, _, **given: real(ledger, scope, charged, **given)):
        recorded = check_neighbours(lambda each: each.dataset().query(TOTAL, 1, 0), shop, shop.plus(one_unit(9)))
    assert (recorded.charges, recorded.value.privacy.epsilon) == ([charged], pytest.approx(0.001))


@pytest.mark.parametrize(
    "cost",
    [
        Cost(Fraction(1), pure_epsilons=(Fraction(1000),)),
        Cost(Fraction(1), Fraction(1, 10**6), mu_squared=Fraction(1)),
        Cost(Fraction(1), pure_epsilons=(Fraction(1),), threshold_delta=Fraction(1, 2)),
    ],
)
def test_a_cost_that_says_less_than_it_allows_is_stopped_before_the_charge(monkeypatch, cost):
    monkeypatch.setattr(planning, "choose_family", lambda *_: (cost, None))
    with stopped("exceed its stated guarantee") as failure:
        Shop(orders(50)).dataset().query(TOTAL, 1, 1e-6)
    assert not failure.value.spent


@pytest.mark.parametrize(
    "spends",
    [
        lambda own: [own, own],
        lambda own: [own.share(Fraction(-5)), own.share(Fraction(5))],
        lambda own: [replace(own, threshold_delta=Fraction(1, 2))],
        lambda own: [replace(own, threshold_delta=Fraction(-1))],
        lambda own: [Spend(Family.LAPLACE, own.amount)],
    ],
    ids=["twice", "a refund", "more delta", "a refund of delta", "the other family"],
)
def test_overspending_is_stopped(spends):
    with stopped("more than the release was charged"):
        run(lambda f: [f.context.unit_count(f.rows).add_noise(each) for each in spends(f.spend)], accounting="gdp")


def test_a_gaussian_allowance_cannot_be_converted_again():
    with stopped("family cannot change"):
        run(lambda f: f.context.switch_to_gaussian(Fraction(0)), accounting="gdp")


def _copied_after_use(f):
    both = replace(f.measure(), groups=(Group(EACH_ROW), Group(EACH_ROW)))
    f.context.length_histograms(both)
    return f.noisy(replace(both, groups=both.groups[:1], levels=(Level(1),) * 2))


# No exit takes a sensitivity, so one can be understated only by describing the measure wrongly.
UNDERSTATED = {
    "a measure that was copied after use": _copied_after_use,
    "a ratio that is null for some": lambda f: f.noisy(
        f.measure(Group(EACH_ROW, ratios=(f.amount > 9,), degrees=(1,)))
    ),
    "a limit on rows that is false": lambda f: f.noisy(f.measure(), max_rows=1),
    "a value that was not scaled to its bounds": lambda f: f.noisy(f.measure(Group(f.amount * 1e6))),
    "a value that is not a number": lambda f: f.noisy(f.measure(Group(f.amount * float("nan")))),
    "parts that overlap": lambda f: f.noisy(f.measure(Group(EACH_ROW, EACH_ROW))),
    "ratios out of range": lambda f: f.noisy(f.measure(Group(-f.amount, ratios=(f.amount,), degrees=(2,)))),
    "cells out of range": lambda f: f.noisy(f.measure(cells=GridCells([f.amount.fill_null(0).cast(pl.Int64)], [3]))),
    "the same level many times": lambda f: f.noisy(f.measure(levels=(Level(1),) * 9)),
    "a bound far below people's lengths": lambda f: (
        f.context.bounded_totals(f.measure(), [0], together=False)[0].totals.add_noise(f.spend).values
    ),
    "points out of range": lambda f: (
        f.context.weights(Tally(f.rows, (f.amount.cast(pl.Int64),), points=3), ONE).add_noise(f.spend).values
    ),
    "codes out of range": lambda f: (
        f.context.marginals(CodedRows(f.rows, ROW, [f.amount.cast(pl.Int64)], [3]))
        .totals([(0,)])[0]
        .add_noise(f.spend)
        .values
    ),
    "a copy of a measure with a lower bound": lambda f: _after_a_higher_bound(f).add_noise(f.spend).values,
    "a NumPy bound whose square wraps": lambda f: _count(f, _coded(f, np.int32(ROW))).add_noise(f.spend).values,
    "a cell that is null for one person": lambda f: f.noisy(
        f.measure(cells=GridCells([_unless_giant(f, 1)] * 2, [2, 2]))
    ),
    "a code that is not a number for one person": lambda f: (
        _count(f, CodedRows(f.rows, ROW, [_unless_giant(f, 1.0).fill_null(float("nan"))], [300]))
        .add_noise(f.spend)
        .values
    ),
}


def _coded(f, bound):
    return CodedRows(f.rows, bound, [pl.lit(0)], [1])


def _count(f, coded):
    return f.context.marginals(coded).totals([(0,)])[0]


def _after_a_higher_bound(f):
    _count(f, coded := _coded(f, 1000 * ROW))
    return _count(f, replace(coded, bound=ROW))


def _unless_giant(f, value):
    return pl.when(f.product.ne_missing(RARE)).then(value)


@pytest.mark.parametrize("bug", UNDERSTATED)
@pytest.mark.parametrize(("unit", "accounting"), [("row", "basic"), ("person", "gdp")])
def test_people_are_scaled_to_the_sealed_sensitivity_whatever_the_feature_says(bug, unit, accounting):
    shop, giant = Shop(orders(50), unit), one_unit(1 if unit == "row" else 500, amount=[200.0], product=[RARE])
    check_neighbours(lambda each: run(UNDERSTATED[bug], each, accounting), shop, shop.plus(giant))


def _keys(f):
    return OpenKeys(f.rows, (f.product,))


REFUSED = {
    "depend on other rows": lambda f: f.noisy(f.measure(Group(f.amount / f.amount.max()))),
    "do not say whose they are": lambda f: f.noisy(
        f.measure(rows=replace(f.rows, build=lambda frames: f.rows.build(frames).drop(UNIT), max_rows=1))
    ),
    "level does not fit": lambda f: f.measure(levels=(Level(1, np.array([1])), Level(1))),
    "listed twice": lambda f: ListedCells(_keys(f), pl.DataFrame({"key_0": [RARE, RARE]})),
    "weights within one person's": lambda f: f.context.key_support(_keys(f), None, np.array([ONE, ONE])).keep(f.spend),
    "no bound in that norm": lambda f: f.context.bounded_totals(f.measure(), [50], together=False)[0].totals.summed(),
    "add up to more than one": lambda f: f.context.breadth_counts([(f.rows, GridCells(), Fraction(1))] * 2, 1),
    "shares or weight": lambda f: f.context.marginals(CodedRows(f.rows, ROW, [pl.lit(0)], [1])).scores(
        [Candidate((0,), np.ones(1), 0, -5)], 10
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_measure_whose_sensitivity_would_not_hold_is_stopped(message):
    with stopped(message):
        run(REFUSED[message], accounting="gdp")


def _all_sealed(f):
    context, tally = f.context, Tally(f.rows, (pl.lit(0),), points=2)
    ranks = context.ranks(tally, [Level(1)], ONE)
    windows, marginals = ranks.windows(*ranks.ends), context.marginals(CodedRows(f.rows, ROW, [pl.lit(0)], [1]))
    scores = marginals.scores([Candidate((0,), np.ones(1), 0)], 10)
    keys = context.key_support(_keys(f), None, np.array([ONE]))
    totals = [context.unit_count(f.rows), context.row_histogram(tally)]
    totals.append(context.design(Design(f.rows, [f.amount], [((0, None),)])))
    return [context, *totals, keys, ranks, windows, marginals, scores, scores.highest([0])]


def test_no_exact_value_can_be_read():
    seen = {}

    def look(f):
        for each in _all_sealed(f):
            for read in (int, float, len, iter, vars, pickle.dumps, copy.deepcopy, lambda x: x + 0, lambda x: x[0]):
                with pytest.raises(TypeError):
                    read(each)
            public = {name: getattr(each, name) for name in dir(each) if not name.startswith("_")}
            seen[type(each)] = {name: repr(value) for name, value in public.items() if not callable(value)}
        return repr(list(seen.values()))

    shop = Shop(orders(50))
    assert run(look, shop) == run(look, shop.plus(orders(500, seed=1)))
    assert {each.__name__ for each in set(Sealed.__subclasses__()) - set(seen)} == {"UnpaidRows"}


MISDESCRIBED = {
    "a limit of less than one row": lambda f: f.noisy(f.measure(), max_rows=0.5),
    "a bound between grid steps": lambda f: _count(f, _coded(f, 0.3 * ROW)),
    "a degree above two": lambda f: f.noisy(f.measure(Group(EACH_ROW, ratios=(f.amount,), degrees=(3,)))),
    "a degree with no ratio": lambda f: f.context.bounded_totals(
        f.measure(Group(EACH_ROW, degrees=(1,))), [50], together=True
    ),
    "a tally with no points": lambda f: f.context.weights(Tally(f.rows, (pl.lit(0),), pl.lit(False)), ONE),
    "a key found twice": lambda f: f.context.key_support(
        _keys(f), pl.DataFrame({"key_0": ["ab"] * 2}), np.array([ONE])
    ),
    "a number of rows that is no number": lambda f: f.context.marginals(_coded(f, ROW)).scores(
        [Candidate((0,), np.ones(1), 0)], float("nan")
    ),
}


@pytest.mark.parametrize("bug", MISDESCRIBED)
def test_an_argument_that_a_claim_does_not_cover_is_stopped(bug):
    with pytest.raises(EngineBug):
        run(lambda f: MISDESCRIBED[bug](f) is None, Shop(orders(50), "row"), "gdp")


def test_a_share_that_is_a_float_is_still_counted():
    def spend_a_little(f):
        before = f.context.remaining.amount
        f.context.unit_count(f.rows).add_noise(f.spend.share(2.0**-60))
        return 0 < before - f.context.remaining.amount < 2.0**-59

    assert run(spend_a_little)["shown"]


def test_a_key_does_not_show_the_sign_of_one_persons_zero():
    def keys(f):
        zero = pl.when(f.product == RARE).then(-0.0).otherwise(0.0)
        found = f.context.key_support(OpenKeys(f.rows, (zero,)), None, np.array([ONE])).keep(f.spend)
        return np.signbit(found.keys.to_numpy())

    assert run(keys, Shop(orders(500)).plus(one_unit(1, product=[RARE])))["shown"] == [[False]]


def test_an_expression_cannot_see_a_persons_number_which_depends_on_who_else_is_there():
    sampled, shop = Group(pl.struct(pl.all()).hash() % 2 == 0), Shop(orders(500))
    check_neighbours(lambda each: run(lambda f: f.noisy(f.measure(sampled)), each), shop, shop.plus(one_unit(1)))


@pytest.mark.parametrize(("unit", "period"), [("person", date(2024, 1, 1)), ("month", datetime(2024, 1, 1))])
def test_a_period_cannot_name_a_fresh_budget_for_the_same_rows(unit, period):
    spec = Shop(orders(50), unit).dataset().spec
    plan = planning.plan_job(spec, [QueryBatch.compile(spec, {"q": TOTAL})], 1, 0, period)
    with stopped("period") as failure:
        release(plan, RunOptions())
    assert not failure.value.spent
