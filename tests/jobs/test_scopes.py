"""Rows that have a budget do not get another by accident."""

import shutil
import warnings

import pytest

import plb_engine
from jobs.project import purchases, read
from plb_engine import Dataset, InputError, Ledger, NewBudgetWarning

COLUMNS = {"site": {"values": ["north", "south", "west"]}}


def dataset(source, name, **more):
    return Dataset(source, **{"name": name, "unit": "customer", "budget": {"epsilon": 9}, "columns": COLUMNS} | more)


def count(source, name, **more):
    return dataset(source, name, **more).query(f"SELECT COUNT(*) FROM {name}", 1)


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "live").mkdir()
    purchases(50).write_csv("live/march.csv")
    count("live", "shop")
    return tmp_path / "live"


@pytest.mark.parametrize("source", ["live", "./live/", "live/*.csv", "live/april.csv", "link.csv", "."])
def test_a_new_name_is_refused_by_any_path_to_the_files_though_they_have_changed(live, source):
    purchases(60).write_csv(live / "march.csv")
    purchases(70).write_csv(live / "april.csv")
    (live.parent / "link.csv").symlink_to(live / "march.csv")
    with pytest.raises(InputError, match="in the scope 'shop'") as refusal:
        count(source, "store")
    assert (refusal.value.code, Ledger.default().scopes()) == ("second-scope", ["shop"])
    assert count(source, "store", scope="shop").balance.epsilon_spent == 2


def test_a_copy_a_frame_a_second_table_and_another_case_are_refused(live):
    shutil.copy(live / "march.csv", "copy.csv")
    count(purchases(80), "frame")
    beside = {"tables": {"old": {"source": "live", "unit": "customer", "columns": COLUMNS}}}
    for source, name, more in [
        ("copy.csv", "copy", {}),
        (purchases(80).reverse(), "again", {}),
        (purchases(81), "wider", beside),
        ("copy.csv", "SHOP", {}),
    ]:
        with pytest.raises(InputError, match="already have a budget"):
            count(source, name, **more)


def test_other_rows_and_a_shared_lookup_table_get_their_own_scope(live):
    purchases(5).write_csv("sites.csv")
    lookup = {"tables": {"sites": {"source": "sites.csv", "public": True, "columns": COLUMNS}}}
    assert [count(purchases(n), f"t{n}", **lookup).new_scope for n in (60, 70)] == ["t60", "t70"]


def test_the_charge_checks_again_in_case_another_scope_came_first(tmp_path):
    purchases().write_csv(path := tmp_path / "shop.csv")
    rivals = ["rival"]

    def overtake(*_):
        while rivals:
            count(str(path), rivals.pop())

    with pytest.raises(InputError, match="'rival'"):
        dataset(str(path), "shop").query("SELECT COUNT(*) FROM shop", 1, progress=overtake)


def test_a_second_scope_goes_on_the_record(shop, plb):
    shop.run()
    shop.write_dataset(scope="second")
    refused = plb("run", shop.job)
    assert (refused.code, "plb ledger add-scope" in refused.err) == (2, True)
    assert plb("ledger", "add-scope", shop.dataset, "--reference", " ").code == 2
    assert [plb("ledger", "add-scope", shop.dataset, "--reference", "BOARD-6").code for _ in range(2)] == [0, 2]
    assert shop.run().decision.is_allowed
    assert "BOARD-6" in plb("ledger", "show", shop.dataset).out
    assert read(shop.receipt)["local"]["budget"]["scope"] == "second"
    assert Ledger.default().verify()


def test_python_warns_once_of_each_new_scope_and_ledger():
    with pytest.warns(NewBudgetWarning, match="scope 'shop' in a new ledger") as warned:
        count(purchases(), "shop")
    assert warned[0].filename == __file__
    with pytest.warns(NewBudgetWarning, match=r"scope 'own'\. "):
        plb_engine.budget(scope="own", epsilon=1).spend(label="q", epsilon=0.5)
    with warnings.catch_warnings(action="error", category=NewBudgetWarning):
        count(purchases(9), "shop")
        plb_engine.budget(scope="own", epsilon=1).spend(label="q", epsilon=0.5)
