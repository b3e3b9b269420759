"""A stopped job resumes with one charge, and each of its steps is drawn once."""

import shutil
import signal

import pytest

from plb_engine import InputError, Ledger, RunFailure
from plb_engine.kernel import checkpoint
from plb_engine.kernel.draws import Draws
from plb_engine.runs.options import RunOptions
from plb_engine.runs.releasing import release
from scale.visits import COUNT, OPEN_KEYS, charges, dataset, start_script, synthesis_plan, write_tables

EVERY_KIND_OF_DRAW = "SELECT product, COUNT(*) AS n, MEDIAN(amount) AS median FROM visits GROUP BY product"


class CountedDraws:
    """Notes each fresh draw, and stops the job instead of making draw number `stop_at`."""

    def __init__(self, monkeypatch):
        self.made, self.stop_at = [], None
        for kind in ("perturb", "keep", "choose"):
            monkeypatch.setattr(Draws, kind, self._counting(kind, getattr(Draws, kind)))

    def _counting(self, kind, real):
        def draw(*arguments):
            if len(self.made) == self.stop_at:
                raise KeyboardInterrupt
            self.made.append((kind, real(*arguments)))
            return self.made[-1][1]

        return draw


@pytest.fixture
def draws(monkeypatch):
    return CountedDraws(monkeypatch)


@pytest.fixture
def data(files):
    return dataset(files)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


def stop_at(draws, number, data, folder, sql=OPEN_KEYS):
    draws.stop_at = number
    with pytest.raises(KeyboardInterrupt, match="same --checkpoint"):
        data.query(sql, 5, checkpoint=folder)
    draws.stop_at = None


@pytest.mark.parametrize("unit", ["person", "row"])
def test_a_job_stopped_before_every_draw_still_draws_each_once(files, draws, folder, unit):
    data = dataset(files, unit)
    for attempt in range(50):
        draws.stop_at = attempt
        try:
            result = data.query(EVERY_KIND_OF_DRAW, 5, checkpoint=folder)  # The whole budget.
        except KeyboardInterrupt:
            assert len(draws.made) == attempt
        else:
            break
    kept = [output["key_0"] for kind, output in draws.made if kind == "keep"]
    assert result.table["product"].to_list() == sorted(key for keys in kept for key in keys) != []
    assert (len(draws.made), charges(data), result.is_repeat) == (attempt, 1, False)
    assert [path.name for path in folder.iterdir()] == ["checkpoint.lock"]
    assert data.query(EVERY_KIND_OF_DRAW, 5, checkpoint=folder).is_repeat


def test_synthesis_resumes_in_the_middle_of_its_rounds(files, draws, folder):
    plan, options = synthesis_plan(files), RunOptions(checkpoint=folder)
    draws.stop_at = 20
    with pytest.raises(KeyboardInterrupt):
        release(plan, options)
    assert "choose" in dict(draws.made)
    draws.stop_at = None
    assert release(plan, options).balance.epsilon_spent == 1


def test_a_kill_just_after_the_charge_is_not_charged_again(files, data, folder):
    script = f"""
charge = plb_engine.Ledger.charge
plb_engine.Ledger.charge = lambda *args, **kwargs: (charge(*args, **kwargs), os.kill(os.getpid(), 9))
data.query({COUNT!r}, 5, checkpoint={str(folder)!r})
"""
    assert start_script(script, files).wait() == -signal.SIGKILL
    assert charges(data) == 1
    assert data.query(COUNT, 5, checkpoint=folder).table.height >= 2
    assert charges(data) == 1
    assert Ledger.default().verify()


def test_a_draw_that_never_reached_the_folder_is_not_drawn_again(data, draws, folder):
    stop_at(draws, 2, data, folder)
    (folder / "checkpoint-draw-2").unlink()
    stop_at(draws, 2, data, folder)
    assert (folder / "checkpoint-draw-2").exists()


@pytest.mark.parametrize("damage", ["roll back", "alter"])
def test_an_older_or_altered_checkpoint_is_refused(data, draws, folder, tmp_path, damage):
    stop_at(draws, 1, data, folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    stop_at(draws, 3, data, folder)
    if damage == "alter":
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        (copy / "checkpoint-draw-1").write_bytes(b"other")
    with pytest.raises(InputError, match="damaged, or older"):
        data.query(OPEN_KEYS, 5, checkpoint=copy)
    assert (len(draws.made), charges(data)) == (3, 1)


def test_a_copy_of_a_finished_job_draws_nothing(data, draws, folder, tmp_path):
    draws.stop_at = 1
    with pytest.raises(KeyboardInterrupt):
        data.query(COUNT, 1, checkpoint=folder)
    draws.stop_at = None
    copy = shutil.copytree(folder, tmp_path / "copy")
    first, made = data.query(COUNT, 1, checkpoint=folder), len(draws.made)
    with pytest.raises(InputError, match="finished from a copy"):
        data.query(COUNT, 1, checkpoint=copy, fresh=True)
    assert data.query(COUNT, 1, checkpoint=copy).table.equals(first.table)
    assert (len(draws.made), charges(data)) == (made, 1)


def test_a_running_checkpoint_and_its_copies_are_locked(data, folder, tmp_path):
    refused = []

    def intrude(stage, done, total):
        if stage == "Measuring" and not refused:
            for other in (folder, shutil.copytree(folder, tmp_path / "copy")):
                with pytest.raises(InputError) as refusal:
                    data.query(COUNT, 1, checkpoint=other)
                refused.append(refusal.value.code)

    data.query(COUNT, 1, checkpoint=folder, progress=intrude)
    assert (refused, charges(data)) == (["checkpoint-busy"] * 2, 1)


def test_another_plan_source_or_ledger_is_refused(tables, draws, folder, tmp_path, monkeypatch):
    data = dataset(write_tables(tables, tmp_path))
    stop_at(draws, 1, data, folder)
    with pytest.raises(InputError, match="another query"):
        data.query(COUNT, 5, checkpoint=folder)
    write_tables({"visits": tables["visits"][1:]}, tmp_path)
    with pytest.raises(InputError, match="source has changed"):
        data.query(OPEN_KEYS, 5, checkpoint=folder)
    assert (len(draws.made), charges(data)) == (1, 1)
    monkeypatch.setenv("PLB_HOME", str(tmp_path / "another"))
    with pytest.raises(InputError, match="no charge"):
        data.query(OPEN_KEYS, 5, checkpoint=folder)


def test_a_draw_is_replayed_only_for_the_totals_that_it_was_made_for(data, draws, folder, monkeypatch):
    stop_at(draws, 2, data, folder)
    replay = checkpoint.Checkpoint.replay
    monkeypatch.setattr(checkpoint.Checkpoint, "replay", lambda self: (replay(self), replay(self))[1])
    with pytest.raises(RunFailure, match="retrace"):
        data.query(OPEN_KEYS, 5, checkpoint=folder)


def test_a_folder_that_cannot_be_made_costs_nothing(data, folder):
    folder.write_text("a file")
    with pytest.raises(InputError, match="checkpoint cannot be used"):
        data.query(COUNT, 1, checkpoint=folder)
    assert charges(data) == 0
