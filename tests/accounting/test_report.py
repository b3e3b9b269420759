import json
import math
import subprocess
import sys
from fractions import Fraction

import dp_accounting
import pytest

from plb_engine.accounting.cost import REPLACE_ONE, Cost
from plb_engine.accounting.events import (
    GaussianEvent,
    PoissonSampledEvent,
    PureEvent,
    ThresholdEvent,
    UnsupportedEventError,
    ZcdpEvent,
    compose,
    to_dp_accounting,
    with_group_size,
)
from plb_engine.accounting.gaussian import largest_mu_squared
from plb_engine.accounting.report import PrivacyReport
from plb_engine.errors import InputError

GAUSSIAN = GaussianEvent.from_noise_multiplier(2)


def by_second(pairs):
    return {second: first for first, second in pairs}


@pytest.mark.parametrize("event", [GAUSSIAN, dp_accounting.GaussianDpEvent(2.0)])
def test_published_figures_for_noise_multiplier_two(event):
    report = PrivacyReport.from_dp_event(event)
    assert report.epsilon == pytest.approx(2.254, abs=1e-3)
    assert by_second(report.epsilon_deltas)[1e-5] == pytest.approx(1.993, abs=1e-3)
    assert report.gdp_estimate == 0.5
    assert by_second(report.trade_off_curve)[0.1] == pytest.approx(0.217, abs=1e-3)
    assert "59.9%" in report.attacker_gain


@pytest.mark.parametrize(
    "event",
    [
        PureEvent(1),
        compose(*[PureEvent(0.1)] * 40),
        compose(*(PureEvent(0.05 + 0.001 * math.sqrt(k)) for k in range(16))),
        compose(GAUSSIAN, PureEvent(0.3), PureEvent(0.7)),
        PoissonSampledEvent(0.1, GAUSSIAN),
        compose(PoissonSampledEvent(0.1, GAUSSIAN), GAUSSIAN),
    ],
)
def test_profiles_agree_with_dp_accounting(event):
    accountant = dp_accounting.pld.PLDAccountant().compose(to_dp_accounting(event))
    report = PrivacyReport.from_dp_event(event, target_deltas=[1e-8, 1e-5, 1e-2])
    for epsilon, delta in report.epsilon_deltas:
        assert epsilon == pytest.approx(accountant.get_epsilon(delta), abs=4e-3)
    assert report.advantage == pytest.approx(accountant.get_delta(0), abs=1e-3)
    assert all(rate <= hits <= rate + report.advantage + 1e-6 for hits, rate in report.trade_off_curve)


def test_a_pure_step_has_the_curve_of_randomised_response():
    for hits, rate in PrivacyReport.from_cost(Cost(Fraction(1)), unit="row").trade_off_curve:
        assert hits == pytest.approx(min(math.e * rate, 1 - (1 - rate) / math.e), rel=1e-6)


def test_sampling_a_pure_step_keeps_it_pure():
    sampled = PoissonSampledEvent(0.01, PureEvent(1))
    report = PrivacyReport.from_dp_event(compose(sampled, sampled), delta=0)
    assert report.epsilon == pytest.approx(2 * math.log1p(0.01 * math.expm1(1)), rel=1e-6)


def test_a_threshold_uses_up_its_delta():
    report = PrivacyReport.from_dp_event(compose(GAUSSIAN, ThresholdEvent(9e-6)), delta=1e-5)
    assert report.epsilon == pytest.approx(2.254, abs=1e-3)
    assert min(by_second(report.epsilon_deltas)) == 1e-5
    assert by_second(report.trade_off_curve)[1e-9] > 9e-6
    with pytest.raises(InputError, match="no finite epsilon"):
        PrivacyReport.from_dp_event(ThresholdEvent(1e-3))
    assert not dp_accounting.pld.PLDAccountant().supports(to_dp_accounting(ThresholdEvent(1e-3)))


@pytest.mark.parametrize("epsilon", ["1e-9", "1", "1e6", "1e100"])
@pytest.mark.parametrize("delta", ["1e-300", "1e-6"])
@pytest.mark.filterwarnings("error")
def test_reports_are_plain_json_at_every_scale(epsilon, delta):
    epsilon, delta = Fraction(epsilon), Fraction(delta)
    costs = [
        Cost(epsilon, pure_epsilons=(epsilon / 10, epsilon * 9 / 10)),
        Cost(epsilon, delta, mu_squared=largest_mu_squared(epsilon, delta)),
        Cost(epsilon, delta, (epsilon / 2,), largest_mu_squared(epsilon / 2, delta / 2), delta / 2),
    ]
    for cost in costs:
        report = PrivacyReport.from_cost(cost, unit="user_id", notes=["A note."])
        assert (report.epsilon, report.delta) == (float(cost.epsilon), float(cost.delta))
        assert PrivacyReport.from_dict(json.loads(json.dumps(report.as_dict(), allow_nan=False))) == report
        assert ("no real protection" in report.attacker_gain) == (epsilon > 1)


def test_labels_say_what_is_and_is_not_protected():
    report = PrivacyReport.from_cost(Cost(Fraction(1, 10)), unit="row", adjacency=REPLACE_ONE)
    assert "epsilon 0.1," in str(report)
    assert "which of two values" in str(report)
    assert "Differentially private" not in str(report.not_private())


def test_groups_scale_mu_and_epsilon():
    lifted = with_group_size(compose(GAUSSIAN, PureEvent(0.1)), 4)
    assert lifted == compose(GaussianEvent.from_noise_multiplier(0.5), PureEvent(0.4))


@pytest.mark.parametrize("event", [ThresholdEvent(1e-6), PoissonSampledEvent(0.5, GAUSSIAN)])
def test_groups_are_refused_where_scaling_is_unsound(event):
    with pytest.raises(UnsupportedEventError):
        with_group_size(compose(GAUSSIAN, event), 2)


def test_charging_and_reporting_load_no_heavy_library():
    script = """
import sys
from fractions import Fraction
from plb_engine.accounting.cost import Cost
from plb_engine.accounting.report import PrivacyReport
from plb_engine.ledger.budgets import budget
assert "duckdb" not in sys.modules
cost = Cost(Fraction(1), Fraction(1, 10**6), (Fraction(1, 10),), Fraction(1, 100))
PrivacyReport.from_cost(cost, unit="row")
budget(scope="s", epsilon=5, delta=1e-5, accounting="gdp").charge(cost, label="q")
assert not {"scipy", "dp_accounting", "pandas", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_groups_of_dp_accounting_events():
    gaussians = dp_accounting.SelfComposedDpEvent(dp_accounting.GaussianDpEvent(4.0), 4)
    lifted = with_group_size(dp_accounting.ComposedDpEvent([dp_accounting.LaplaceDpEvent(10.0), gaussians]), 2)
    assert lifted == compose(PureEvent(0.2), GaussianEvent(1))
    assert PrivacyReport.from_dp_event(lifted).dp_event == lifted
    with pytest.raises(UnsupportedEventError):
        with_group_size(dp_accounting.PoissonSampledDpEvent(0.1, gaussians), 2)


def test_rho_grows_as_the_square_of_a_group():
    lifted = with_group_size(dp_accounting.ZCDpEvent(0.125), 2)
    assert lifted == with_group_size(ZcdpEvent(0.125), 2) == ZcdpEvent(0.5)
    same_divergences = dp_accounting.rdp.RdpAccountant().compose(dp_accounting.GaussianDpEvent(1.0))
    assert PrivacyReport.from_dp_event(lifted).epsilon == pytest.approx(same_divergences.get_epsilon(1e-6), rel=1e-6)
    with pytest.raises(UnsupportedEventError):
        with_group_size(dp_accounting.ZCDpEvent(0.125, xi=1), 2)


@pytest.mark.parametrize(
    "event",
    [
        compose(),
        PureEvent(1e6),
        compose(GAUSSIAN, PureEvent(0.3), ThresholdEvent(1e-7)),
        compose(ZcdpEvent(0.1), PureEvent(0.3), GAUSSIAN),
        PoissonSampledEvent(0.1, PureEvent(2)),
        PoissonSampledEvent(0.1, compose(GAUSSIAN, ThresholdEvent(5e-6))),
        PoissonSampledEvent(0.5, PoissonSampledEvent(0.5, ZcdpEvent(1))),
        compose(PoissonSampledEvent(0.1, compose(GAUSSIAN, PureEvent(1), ThresholdEvent(5e-6))), PureEvent(0.1)),
    ],
)
def test_every_event_comes_back_from_dp_accounting(event):
    asked = {"target_deltas": [1e-3], "target_false_positive_rates": []}
    ours, back = (PrivacyReport.from_dp_event(each, **asked) for each in (event, to_dp_accounting(event)))
    assert (back.epsilon, back.advantage) == pytest.approx((ours.epsilon, ours.advantage), rel=1e-5)


def test_a_threshold_on_a_sample_fails_only_for_those_in_it():
    sampled = PoissonSampledEvent(0.1, compose(GAUSSIAN, ThresholdEvent(9e-5)))
    accountant = dp_accounting.pld.PLDAccountant().compose(to_dp_accounting(PoissonSampledEvent(0.1, GAUSSIAN)))
    report = PrivacyReport.from_dp_event(sampled, delta=1e-5)
    assert report.epsilon == pytest.approx(accountant.get_epsilon(1e-6), abs=1e-3)
