"""Bugs in the kernel and below it. The replay harness must catch each, and name it."""

import sys
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from plb_engine.accounting.spend import Noise, Spend
from plb_engine.errors import InputError
from plb_engine.execution import measures
from plb_engine.kernel import sealed
from plb_engine.kernel.draws import NOISY_TOTAL, Draws
from plb_engine.kernel.meter import Meter
from plb_engine.noise.source import NoiseSource
from queries.shop import RARE, Shop, one_unit, orders
from replay import PrivacyFault, check_neighbours

pytestmark = pytest.mark.usefixtures("quick_ledger")

SHOP = Shop(orders(400))
WITH_GIANT = SHOP.plus(one_unit(300, amount=[200.0], site=["north"], product=[RARE]))
TOTAL, MEDIAN = "SELECT SUM(amount) FROM shop", "SELECT MEDIAN(amount) FROM shop"
KEYS = "SELECT product FROM shop GROUP BY product"


def check(sql, accounting="basic", epsilon=2, *, then=lambda shop: None):
    def run(shop):
        result = shop.dataset(accounting).query(sql, epsilon, 1e-6)
        return result, then(shop)

    check_neighbours(run, WITH_GIANT, SHOP)


@pytest.fixture
def plant(monkeypatch):
    """Replace a function by `bug(real, *arguments)`."""

    def plant(owner, name, bug):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: bug(real, *arguments))

    return plant


@pytest.fixture(params=["basic", "gdp"])
def accounting(request):
    """For the queries here, one gives Laplace noise and the other Gaussian."""
    return request.param


def caught(message):
    return pytest.raises(PrivacyFault, match=message)


@pytest.mark.parametrize("sql", [TOTAL, MEDIAN, KEYS])
def test_the_engine_passes_with_nothing_planted(sql, accounting):
    check(sql, accounting)


@pytest.mark.parametrize("share", [Fraction(1, 2), Fraction(999, 1000)])
def test_too_little_noise_is_planned(plant, accounting, share):
    plant(Spend, "noise", lambda real, *given: replace(real(*given), scale=int(real(*given).scale * share)))
    with caught("The draws cost"):
        check(TOTAL, accounting)


def test_the_sampler_gets_half_the_planned_scale(plant, accounting):
    plant(Draws, "_add", lambda real, draws, totals, noise: real(draws, totals, replace(noise, scale=noise.scale // 2)))
    with caught("The draws cost"):
        check(TOTAL, accounting)


def test_the_noise_is_drawn_but_not_added(plant):
    plant(Draws, "_add", lambda real, draws, totals, noise: real(draws, totals, noise) * 0 + totals)
    with caught("not the totals plus noise"):
        check(TOTAL)


def test_all_cells_share_one_draw(plant):
    plant(Draws, "_add", lambda real, draws, totals, noise: totals + real(draws, np.zeros(1, np.int64), noise))
    with caught("a draw of its own"):
        check(TOTAL)


def test_people_are_not_bounded(plant, accounting):
    plant(measures, "scale_factors", lambda _, lengths, bound: np.ones(len(lengths)))
    with caught("One unit moved totals"):
        check(TOTAL, accounting)


def test_people_are_bounded_a_thousandth_too_loosely(plant, accounting):
    plant(measures, "scale_factors", lambda real, lengths, bound: real(lengths, bound + bound // 1000))
    with caught("One unit moved totals"):
        check(TOTAL, accounting)


def test_there_is_no_threshold(plant):
    plant(sealed, "threshold_for", lambda *_: -(2**62))
    with caught("one unit alone holds was shown"):
        check(KEYS)


def test_kept_keys_carry_their_exact_totals(plant):
    def exact(real, draws, keys, totals, noise, threshold):
        kept = real(draws, keys.with_columns(exact=totals.astype(float)), totals, noise, threshold)
        return kept.drop(NOISY_TOTAL).rename({"exact": NOISY_TOTAL})

    plant(Draws, "keep", exact)
    with caught("not the noisy ones"):
        check(KEYS)


def test_the_threshold_is_set_for_a_larger_delta(plant, accounting):
    plant(Noise, "cutoff", lambda real, noise, probability: real(noise, probability * 1000))
    with caught("The draws cost delta"):
        check(KEYS, accounting)


def test_withheld_keys_stay_in_the_buffers_of_the_result():
    def common_products(shop):
        names = [RARE] * (RARE in shop.orders["product"]) + ["a common and long name"] * 5000
        return pl.DataFrame({"product": names}).filter(pl.col("product") != RARE)

    with caught("returned value"):
        check(TOTAL, then=common_products)


def test_a_quantile_claims_too_little_sensitivity(plant):
    plant(Meter, "choose", lambda real, meter, c, spend: real(meter, replace(c, sensitivity=c.sensitivity // 2), spend))
    with caught("One unit moved penalties"):
        check(MEDIAN)


def test_a_quantile_is_drawn_too_sharply(monkeypatch, accounting):
    allowed = Spend.choice_epsilon.fget
    monkeypatch.setattr(Spend, "choice_epsilon", property(lambda spend: allowed(spend) * Fraction(101, 100)))
    with caught("The draws cost"):
        check(MEDIAN, accounting)


def test_a_step_is_taken_twice_for_one_charge(plant, accounting):
    plant(Meter, "_use", lambda *_: None)
    plant(Meter, "add_noise", lambda real, *given: real(*given) and real(*given))
    with caught("The draws cost"):
        check(TOTAL, accounting)


def test_noise_is_drawn_outside_the_private_steps():
    with caught("outside a private step"):
        check(TOTAL, then=lambda _: NoiseSource().laplace(1, Fraction(1)))


def test_noise_is_drawn_before_the_charge():
    def run(shop):
        return Draws(NoiseSource()).perturb(np.array([shop.orders.height]), Noise("laplace", 1000, 300))

    with caught("before the charge"):
        check_neighbours(run, WITH_GIANT, SHOP)


def test_a_bound_is_taken_from_exact_totals(plant):
    plant(Meter, "add_noise", lambda real, meter, totals, _, spend: real(meter, totals, int(totals.sum()) + 1, spend))
    with caught("parameters depend on the data"):
        check(TOTAL)


def _refuse(rows):
    if rows == SHOP.orders.height:
        raise InputError("Too few rows.")


@pytest.mark.parametrize(
    ("leak", "message"),
    [
        (lambda rows: warnings.warn(f"{rows} rows", stacklevel=1), "warnings"),
        (lambda rows: print(rows, file=sys.stderr), "standard error"),
        (print, "standard output"),
        (lambda rows: {"rows": rows}, "returned value"),
        (_refuse, "error"),
    ],
)
def test_an_exact_figure_gets_out(leak, message):
    with caught(f"The {message} depends on the data"):
        check(TOTAL, then=lambda shop: leak(shop.orders.height))
