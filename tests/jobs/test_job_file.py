import pytest

from jobs.project import BY_SITE, MONTHLY, purchases
from plb_engine.errors import InputError
from plb_engine.jobs.job import Job


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quries": {}}, "Did you mean `queries`"),
        ({"queries": None}, "asks for nothing"),
        ({"budget": None}, "lacks the key `budget`"),
        ({"budget": {"epsilon": 0}}, "above 0"),
        ({"budget": {"epsilon": 1, "delta": 1}}, "below 1"),
        ({"dataset": "absent.yaml"}, "cannot be read"),
        ({"queries": {"a": {"sql": BY_SITE, "weight": 0}}}, "between"),
        ({"queries": {"a": {"sql": BY_SITE, "file": "a.sql"}}}, "either `sql` or `file`"),
        ({"queries": {"a": {"file": "absent.sql"}}}, "cannot be read"),
        ({"queries": {"a": BY_SITE, "A": BY_SITE}}, "differ only in case"),
        ({"queries": {"synth_a": BY_SITE}, "synth": {}}, "kept for the synthetic rows"),
        ({"queries": {"rows": "SELECT site FROM shop"}}, "(?s)job.yaml.*rows.*individual rows"),
        ({"period": "2026-03-01"}, "needs a dataset with `unit.per`"),
        ({"task": "predictions"}, "evaluation config"),
    ],
)
def test_a_bad_job_is_refused(shop, changes, message):
    shop.write_job(**changes)
    with pytest.raises(InputError, match=message):
        Job.from_yaml(shop.job)


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", "", ".hidden", "NUL", "a.", "a\n", "__health", "x" * 61])
def test_a_query_name_must_be_safe_as_a_file_name(shop, name):
    shop.write_job(queries={name: BY_SITE})
    with pytest.raises(InputError, match="not safe as a file name"):
        Job.from_yaml(shop.job)


@pytest.mark.parametrize(
    ("per", "period", "message"),
    [
        (MONTHLY["per"], "2026-03-09", "nearest is 2026-03-01"),
        (MONTHLY["per"], "2027-03-01", "nearest is 2026-12-01"),
        (MONTHLY["per"], "0001-01-01", "not a value"),
        (MONTHLY["per"], "2026-03", "must be a date"),
        ("date_trunc('week', day)", "2026-03-01", "nearest is 2026-03-02"),
        ("month(day)", "2026-03-01", "is a date"),
    ],
)
def test_a_period_must_be_a_value_of_per(shop, per, period, message):
    shop.write_dataset(unit={**MONTHLY, "per": per})
    shop.write_job(period=period)
    with pytest.raises(InputError, match=message):
        Job.from_yaml(shop.job)


@pytest.mark.parametrize(
    ("per", "period"),
    [(MONTHLY["per"], "2026-01-01"), ("day", "2026-12-31"), ("date_trunc('month', day - 5)", "2026-03-01")],
)
def test_a_value_of_per_is_accepted(shop, per, period):
    shop.write_dataset(unit={**MONTHLY, "per": per})
    shop.write_job(period=period)
    assert Job.from_yaml(shop.job).plan().as_dict()["period"] == period


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("spend.csv", ".", "overwrite an input"),
        ("data", "data/reports", "read this output as data"),
        ("data/*.csv", "data", "read this output as data"),
        ("spend.csv", "spend.csv", "cannot be written"),
    ],
)
def test_outputs_are_checked_before_any_spend(shop, source, out, message):
    (shop.folder / "data").mkdir()
    for name in ("spend.csv", "data/rows.csv"):
        purchases().write_csv(shop.folder / name)
    shop.write_dataset(source=source)
    with pytest.raises(InputError, match=message):
        shop.run(out=shop.folder / out)
    assert shop.charges() == 0
    assert (shop.folder / "spend.csv").read_text() == purchases().write_csv()
