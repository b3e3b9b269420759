import pytest

from scale.visits import make_tables, write_tables


@pytest.fixture(autouse=True)
def spill_base(tmp_path, monkeypatch):
    """Where this test's jobs spill."""
    folder = tmp_path / "spill"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def tables():
    return make_tables()


@pytest.fixture(scope="session")
def files(tables, tmp_path_factory):
    return write_tables(tables, tmp_path_factory.mktemp("tables"))
