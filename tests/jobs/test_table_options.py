"""`estimates` and `structural_zeros`, from a job file, the command and Python."""

import pytest

from jobs.project import MONTHLY
from plb_engine import Dataset, Job

QUERIES = {"sites": "SELECT site, COUNT(*) AS n FROM shop GROUP BY site", "all": "SELECT COUNT(*) AS n FROM shop"}
BUDGET = {"epsilon": 5, "delta": 1e-6}


def test_only_options_that_differ_from_the_default_make_a_new_release(shop, plb):
    shop.write_job(queries=QUERIES, budget=BUDGET, release=None)
    first = shop.run().release.id
    shop.write_job(queries=QUERIES, budget=BUDGET, release=None, estimates="possible", structural_zeros=[])
    assert shop.run().release.id == first
    assert plb("run", shop.job, "--estimates", "unbiased").code == 0
    unbiased = Job.from_yaml(shop.job).run(estimates="unbiased").release
    assert (unbiased.is_repeat, unbiased.id != first) == (True, True)


def test_a_job_s_structural_zeros(shop):
    shop.write_job(queries=QUERIES, budget=BUDGET, structural_zeros=["site = 'north'"])
    sites, whole = (result.table for result in shop.run().results.values())
    assert sites.filter(site="north").row(0) == ("north", 0, 0, 0)
    assert sites["n"].sum() == whole["n"][0] > 0


def test_the_check_of_structural_zeros_charges_no_further_period(shop):
    shop.write_dataset(unit=MONTHLY)
    march = "SELECT COUNT(*) FROM shop WHERE day BETWEEN '2026-03-01' AND '2026-03-31'"
    shop.write_job(queries={"march": march}, budget=BUDGET, structural_zeros=["site = 'north'"])
    shop.run()
    assert (shop.charges("2026-03-01"), shop.charges("2026-04-01")) == (1, 0)


def test_a_renamed_output_keeps_the_warning(shop):
    data, options = Dataset.from_yaml(shop.dataset), {"structural_zeros": ["site = 'north'"]}
    first = data.query(QUERIES["sites"], 50, 1e-6, **options)
    again = data.query(QUERIES["sites"].replace("AS n", "AS rows"), 50, 1e-6, **options)
    assert again.is_repeat
    assert any("left out" in each for each in first.warnings)
    assert again.warnings == first.warnings


@pytest.mark.parametrize(
    "settings", [{"estimates": "raw"}, {"structural_zeros": ["height > 2"]}, {"structural_zeros": [{}]}]
)
def test_a_bad_option_is_refused_for_free(shop, plb, settings):
    shop.write_job(**settings)
    outcome = plb("run", shop.job)
    assert outcome.code == 2
    assert "Nothing was spent" in outcome.err
