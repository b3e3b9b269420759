"""Coefficients and intervals, against statsmodels, scikit-learn and populations whose coefficients are known."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from models.studies import COLUMNS, dataset, panel

ROWS = panel(1500)
FAMILIES = {"linear": sm.families.Gaussian, "logistic": sm.families.Binomial, "poisson": sm.families.Poisson}


def widths(model):
    return dict(zip(model.table["term"], model.table["estimate_high"] - model.table["estimate_low"], strict=True))


@pytest.mark.parametrize(("delta", "accounting"), [(0, "basic"), (1e-6, "gdp")])
@pytest.mark.parametrize(("family", "target"), [("linear", "cost"), ("logistic", "ill"), ("poisson", "visits")])
def test_with_no_noise_they_are_those_of_statsmodels_clustered_by_person(family, target, delta, accounting):
    south, east, has_offset = ROWS["site"] == "south", ROWS["site"] == "east", family == "poisson"
    x = np.column_stack(
        [np.ones(len(ROWS)), ROWS["age"], south, east, ROWS["dose"], ROWS["age"] * south, ROWS["age"] * east]
    )
    offset = np.log(ROWS["days"].to_numpy()) * has_offset
    exact = sm.GLM(ROWS[target].to_numpy() * 1.0, x, FAMILIES[family](), offset=offset)
    exact = exact.fit(cov_type="cluster", cov_kwds={"groups": ROWS["id"].to_numpy()})
    data = dataset(ROWS, budget={"epsilon": 10**7, "delta": 0.1, "accounting": accounting})
    formula = f"{target} ~ age * site + dose" + " + offset(log(days))" * has_offset
    model = data.fit(formula, 10**6, delta, family=family, seed=1)
    assert model.table["term"].to_list()[:5] == ["Intercept", "age", "site[T.south]", "site[T.east]", "dose"]
    assert np.all(np.abs(model.table["estimate"].to_numpy() - exact.params) < 0.02 * exact.bse)
    assert np.array([*widths(model).values()]) / 3.92 == pytest.approx(exact.bse, rel=0.01)
    assert model.predict(ROWS).to_numpy() == pytest.approx(exact.fittedvalues, rel=0.01)


def test_without_an_intercept_each_level_gets_its_mean():
    model = dataset(ROWS).fit("cost ~ 0 + site", 10**6, seed=1)
    means = [ROWS.filter(site=site)["cost"].mean() for site in COLUMNS["site"]["values"]]
    assert model.table["estimate"].to_list() == pytest.approx(means, rel=1e-4)


@pytest.mark.parametrize("people", [4000, 25_000])
def test_intervals_hold_the_populations_coefficients(people):
    truth, held = np.array([100, 2, 5, 20, 0, 0]), []
    for seed in range(8):
        table = dataset(panel(people, seed)).fit("cost ~ age + dose + site + smoker", 2, 1e-6, seed=seed).table
        low, high = table["estimate_low"].to_numpy(), table["estimate_high"].to_numpy()
        held.append((low <= truth) & (truth <= high))
    assert np.mean(held) >= 0.85
    assert low[1] > 1.5  # And they say something.


def test_predictions_rank_about_as_well_as_the_exact_fit():
    train, test = panel(6000, 1), panel(6000, 2)
    model = dataset(train).fit("ill ~ age + dose + site", 1, 1e-6, family="logistic", seed=1)
    x, test_x = (each.select("age", "dose", pl.col("site") == "south").to_numpy() for each in (train, test))
    exact = LogisticRegression().fit(x, train["ill"]).predict_proba(test_x)[:, 1]
    assert roc_auc_score(test["ill"], model.predict(test)) > roc_auc_score(test["ill"], exact) - 0.005


@pytest.mark.parametrize("epsilon", [20, 10**6])
def test_collinear_terms_get_wide_intervals_and_the_others_do_not(epsilon):
    model = dataset(ROWS).fit("cost ~ age + I(2 * age) + site", epsilon, 1e-6, seed=1)
    assert widths(model)["age"] > 20
    assert widths(model)["site[T.south]"] < 20
    assert "does not settle age, I(2 * age)" in " ".join(model.warnings)


@pytest.mark.parametrize("epsilon", [1, 10**6])
def test_separated_data_gets_wide_intervals(epsilon):
    model = dataset(ROWS.with_columns(ill="smoker")).fit("ill ~ smoker + age", epsilon, 1e-6, family="logistic", seed=1)
    assert widths(model)["smoker"] > 10
    assert roc_auc_score(ROWS["smoker"], model.predict(ROWS)) > 0.99


@pytest.mark.parametrize(
    ("formula", "family", "term"),
    [
        ("I(ill OR smoker) ~ smoker + age", "logistic", "smoker"),
        ("I(age > 50) ~ smoker + age", "logistic", "age"),
        ("I(CASE WHEN smoker THEN 0 ELSE visits END) ~ smoker + age", "poisson", "smoker"),
    ],
)
def test_a_coefficient_that_is_still_running_away_has_no_near_end(formula, family, term):
    model = dataset(panel(10_000)).fit(formula, 3, 1e-6, family=family, seed=1)
    assert widths(model)[term] > 2 * abs(model.table.filter(term=term)["estimate"].item())
    assert term in " ".join(model.warnings)


@pytest.mark.parametrize("epsilon", [1e-3, 1, 10**6])
@pytest.mark.parametrize("rows", [ROWS.head(2), ROWS.head(50).with_columns(age=pl.lit(None, pl.Float64))], ids=len)
@pytest.mark.parametrize(("family", "target"), [("linear", "cost"), ("logistic", "ill"), ("poisson", "visits")])
def test_too_few_people_get_wide_intervals(family, target, rows, epsilon):
    model = dataset(rows).fit(f"{target} ~ age + site", epsilon, 1e-6, family=family, seed=1)
    assert model.table["estimate"].is_finite().all()
    assert widths(model)["site[T.east]"] > 5


def test_a_rate_of_rare_events_is_not_taken_for_a_heavy_tail():
    random = np.random.default_rng(0)
    age, days = random.normal(50, 15, 15_000).clip(0, 120), random.integers(1, 400, 15_000)
    visits = random.poisson(days / 200 * np.exp(0.07 * (age - 50) - 3))
    frame = pl.DataFrame({"id": np.arange(15_000), "age": age, "days": days, "visits": visits})
    data = dataset(frame, columns={name: COLUMNS[name] for name in ("age", "days", "visits")})
    _, _, low, high = data.fit("visits ~ age + offset(log(days))", 1, 1e-6, family="poisson", seed=0).table.row(1)
    exact_width = 3.92 / 15 / np.sqrt(visits.sum())
    assert low < 0.07 < high < low + 2.9 * exact_width


@pytest.mark.parametrize("is_rare", [True, False])
def test_on_a_small_budget_a_rare_outcome_is_predicted_about_as_often_as_it_happens(is_rare):
    rows = panel(12_000, most_rows=1).with_columns(ill=(pl.col("ill") & (pl.col("id") % 4 == 0)) == is_rare)
    fits = (
        dataset(rows).fit("ill ~ age + site", 0.12 + seed / 1e4, 1e-6, family="logistic", seed=seed)
        for seed in range(5)
    )
    assert np.mean([each.predict(rows).mean() for each in fits]) == pytest.approx(rows["ill"].mean(), abs=0.015)
