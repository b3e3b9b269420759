import pytest

from plb_engine.noise import exponential
from plb_engine.noise.source import noise_source


@pytest.fixture
def source():
    return noise_source(seed=1)


@pytest.fixture
def without_shortcut(monkeypatch):
    """Makes the float intervals too wide to decide anything, so that every draw is settled exactly."""
    monkeypatch.setattr(exponential, "MARGIN", 1e9)
