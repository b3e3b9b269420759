import json

from jobs.project import MONTHLY


def shown(plb, *arguments):
    return json.loads(plb("ledger", "show", *arguments, "--json").out)


def test_show_before_any_charge_makes_no_ledger(shop, plb, private_home):
    statement = shown(plb, shop.dataset)
    assert (statement["epsilon_spent"], statement["epsilon_remaining"], statement["entries"]) == (0, 1e7, 0)
    assert plb("ledger", "verify").code == 0
    assert not list(private_home.iterdir())


def test_show_has_periods_and_history(shop, plb):
    shop.write_dataset(unit=MONTHLY)
    shop.write_job(period="2026-03-01")
    shop.run()
    statement = shown(plb, shop.dataset)
    assert statement["periods"]["2026-03-01"]["epsilon_spent"] == 1e6
    assert [entry["kind"] for entry in statement["history"]] == ["scope", "charge", "release", "approval"]
    assert shown(plb) == statement
    assert "2026-03-01" in plb("ledger", "show", shop.dataset).out


def test_limits_and_resets_need_a_reference_and_stay_in_the_history(shop, plb):
    shop.run()
    assert plb("ledger", "reset", shop.dataset).code == 2
    assert plb("ledger", "set-limit", shop.dataset, "--reference", "A-0").code == 2
    assert plb("ledger", "set-limit", shop.dataset, "--epsilon", "2e7", "--reference", "A-1").code == 0
    statement = shown(plb, shop.dataset)
    assert (statement["epsilon_remaining"], len(statement["warnings"])) == (1.9e7, 1)
    assert plb("run", shop.job).code == 2
    assert plb("ledger", "set-limit", shop.dataset, "--reference", "A-2").code == 0
    assert plb("ledger", "reset", shop.dataset, "--reference", "A-3").code == 0
    statement = shown(plb, shop.dataset)
    assert (statement["epsilon_remaining"], statement["warnings"]) == (1e7, [])
    assert [entry["note"] for entry in statement["history"][-3:]] == ["A-1", "A-2", "A-3"]


def test_a_team_ledger_from_init_to_recovery(shop, plb):
    ledger = shop.folder / "team" / "ledger.duckdb"
    shop.write_dataset(ledger="team/ledger.duckdb")
    assert plb("run", shop.job).code == 2
    assert [plb("ledger", "init", ledger).code for _ in range(2)] == [0, 2]
    older = ledger.read_bytes()
    for scope in ("first", "second"):
        shop.write_dataset(ledger="team/ledger.duckdb", scope=scope)
        assert plb("ledger", "add-scope", shop.dataset, "--reference", "BOARD-6").code == 0
        shop.run()
    assert "first, second" in plb("ledger", "show", ledger).err
    assert shown(plb, ledger, "--scope", "first")["entries"] == 1
    assert plb("ledger", "verify", ledger).code == 0

    ledger.write_bytes(older)
    assert (plb("ledger", "verify", shop.dataset).code, plb("run", shop.job).code) == (1, 4)
    assert not shop.export.exists()
    assert plb("ledger", "recover", ledger, "--reference", "INCIDENT-3").code == 0
    assert plb("ledger", "verify", ledger).code == 0
