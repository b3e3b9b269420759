import pytest

from plb_engine.audit import auditing
from plb_engine.noise.source import noise_source


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    """Which steps a canary moves depends on earlier draws. No seed is needed to avoid false alarms."""
    monkeypatch.setattr(auditing, "NoiseSource", lambda: noise_source(seed=0))
