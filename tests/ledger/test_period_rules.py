"""A scope is bound to what its `per` means."""

from datetime import date

import polars as pl
import pytest

import plb_engine as plb
from jobs.project import Project

MONTH, QUARTER = "date_trunc('month', day)", "date_trunc('quarter', day)"
DAY = {"type": "date", "bounds": ["2026-01-01", "2026-12-31"]}
ROWS = pl.DataFrame({"id": [1], "other": [2], "day": [date(2026, 3, 9)], "paid": [date(2026, 4, 1)]})


def table(per="period", slices=None, day=DAY, unit="id"):
    columns = {"day": day, "paid": DAY}
    return {
        "source": ROWS,
        "unit": {"column": unit, "per": per},
        "columns": columns,
        "slices": slices or {"period": MONTH},
    }


def charge(main, name="t", **children):
    dataset = plb.Dataset(name=name, scope="people", budget={"epsilon": 10}, tables=children, **main)
    return dataset.query(f"SELECT COUNT(*) FROM {name}", 1, fresh=True).balance.entries


@pytest.mark.parametrize(
    "edited",
    [
        table(slices={"period": QUARTER}),
        table(slices={"period": "date_trunc('month', paid)"}),
        table(slices={"period": "date_trunc('month', later)", "later": "day + 10"}),
        table(day=DAY | {"format": "%d/%m/%Y"}),
        table(day=DAY | {"missing": ["2026-03-09"]}),
        table(day=DAY | {"type": "timestamp"}),
        table(unit="other"),
    ],
)
def test_another_meaning_under_the_same_text_is_refused(edited):
    charge(table())
    with pytest.raises(plb.InputError, match="scope 'people'") as refusal:
        charge(edited)
    assert (refusal.value.code, refusal.value.spent) == ("scope-mismatch", False)
    assert charge(table()) == 2


@pytest.mark.parametrize(
    "edited",
    [
        table(MONTH),
        table("""DATE_TRUNC( 'MONTH', ("Day") ) -- by month"""),
        table("renamed", {"renamed": "date_trunc('month', same)", "same": "day", "unused": QUARTER}),
        table(day={"type": "date", "bounds": ["2026-01-01", "2027-12-31"]}),
    ],
)
def test_the_same_meaning_under_another_text_shares_the_budget(edited):
    charge(table())
    assert charge(edited, name="renamed") == 2
    assert plb.Ledger.default().verify()


def test_a_slice_keeps_its_brackets():
    charge(table("twice", {"twice": "2 * part", "part": "month(day) // 2"}))
    with pytest.raises(plb.InputError, match="protects each id per"):
        charge(table("2 * month(day) // 2"))


def test_a_table_that_is_added_later_is_bound_too():
    charge(table())
    charge(table(), child=table())
    charge(table())
    with pytest.raises(plb.InputError, match="paid"):
        charge(table(), child=table(slices={"period": "date_trunc('month', paid)"}))


def test_the_statement_warns_of_a_changed_meaning(tmp_path):
    shop, unit = Project(tmp_path), {"column": "customer", "per": "period"}
    shop.write_dataset(unit=unit, slices={"period": MONTH})
    shop.run()
    for changes, is_refused in [({"unit": unit | {"per": MONTH}}, False), ({"slices": {"period": QUARTER}}, True)]:
        shop.write_dataset(**{"unit": unit} | changes)
        assert bool(plb.LedgerTarget.at(shop.dataset).statement().fields["warnings"]) == is_refused
