import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "plb", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("plb")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Give each test its own ledger."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PLB_HOME", str(home))
    return home
