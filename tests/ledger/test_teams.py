"""One ledger used by real Unix users: child processes that drop to ids which no account has."""

import json
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from jobs.project import BY_SITE, Project
from plb_engine import InputError, Ledger

ANA, BEN, OUTSIDER, TEAM = 61_001, 61_002, 61_003, 61_000
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="Only root can become other users.")

# It first asks as root, of a ledger of its own: other users may be unable to read the interpreter's modules.
USER = """
import json, os, sys
import plb_engine as plb

def ask(dataset, epsilon, **options):
    return plb.Dataset.from_yaml(dataset).query(sys.argv[1], epsilon, **options)

warm_up, user, *groups = sys.argv[2:]
for _ in range(2):
    ask(warm_up, 1, checkpoint=f"{warm_up}.{user}")
os.setgroups(list(map(int, groups))), os.setgid(int(user)), os.setuid(int(user)), os.umask(0o077)
for line in sys.stdin:
    dataset, epsilon, options = json.loads(line)
    try:
        print(json.dumps(ask(dataset, epsilon, **options).is_repeat), flush=True)
    except plb.PlbError as error:
        print(json.dumps(error.code or str(error)), flush=True)
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Whether a user's query was a repeat, or else its error's code."""
    warm_up = Project(tmp_path_factory.mktemp("warm"))
    warm_up.write_dataset(ledger=str(Ledger.create(warm_up.folder / "ledger.duckdb").path))
    users = {
        user: subprocess.Popen(
            [sys.executable, "-c", USER, BY_SITE, warm_up.dataset, *map(str, (user, *groups))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for user, groups in ((ANA, [TEAM]), (BEN, [TEAM]), (OUTSIDER, []))
    }

    def ask(user, shop, epsilon, **options):
        print(json.dumps([str(shop.dataset), epsilon, options]), file=users[user].stdin, flush=True)
        return json.loads(users[user].stdout.readline())

    yield ask
    for process in users.values():
        process.communicate()


@pytest.fixture
def shop():
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.write_dataset(ledger="team/ledger.duckdb")
        for path in (project.folder, *project.folder.iterdir()):
            path.chmod(0o777)
        yield project


@as_root
@pytest.mark.parametrize("is_made_for_them", [True, False])
def test_members_take_turns_and_repeat_each_others_releases(shop, ask, is_made_for_them):
    ledger = Ledger.create(shop.folder / "team/ledger.duckdb", group=TEAM if is_made_for_them else None)
    if not is_made_for_them:
        subprocess.run(["chgrp", "-R", str(TEAM), ledger.path.parent], check=True)
        subprocess.run(["chmod", "-R", "g+rwX", ledger.path.parent], check=True)
    for epsilon, (first, second) in enumerate([(ANA, BEN), (BEN, ANA)], 1):
        assert ask(first, shop, epsilon, checkpoint=str(shop.folder / f"checkpoint{first}")) is False
        assert ask(second, shop, epsilon) is True
    assert ask(OUTSIDER, shop, 1) == "ledger-unavailable"
    shop.run()
    assert (ask(ANA, shop, 3), ask(BEN, shop, 3), shop.charges()) == (False, True, 4)
    assert ledger.verify()
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in ledger.path.parent.rglob("*"))


@as_root
def test_root_does_not_lock_a_user_out_of_their_own_ledger(shop, ask):
    folder = Ledger.create(shop.folder / "team/ledger.duckdb").path.parent
    for path in (folder, *folder.iterdir()):
        os.chown(path, ANA, ANA)
    shop.run()
    assert (ask(ANA, shop, 1), ask(BEN, shop, 1)) == (False, "ledger-unavailable")


@as_root
def test_a_team_s_ledger_is_still_theirs_after_recovery(shop, ask):
    ledger = Ledger.create(shop.folder / "team/ledger.duckdb", group=TEAM)
    ledger.path.unlink()
    ledger.recover(reference="INCIDENT-1")
    assert (ask(ANA, shop, 1), ask(BEN, shop, 1)) == (False, True)


@pytest.mark.skipif(os.name != "posix", reason="It needs Unix groups.")
def test_an_unknown_group_or_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o700)
    for group, reason in (("no such group", "no group"), (os.getegid(), "could not replace")):
        with pytest.raises(InputError, match=reason):
            Ledger.create(tmp_path / "ledger.duckdb", group=group)
    assert ([path.name for path in tmp_path.iterdir()], stat.S_IMODE(tmp_path.stat().st_mode)) == (["notes.txt"], 0o700)
