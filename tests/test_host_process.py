"""The library leaves its host process as it found it. Each case needs a process that no other test has touched."""

import subprocess
import sys

import pytest

HOST = """
import ctypes, gc, logging, os, signal, sys, warnings
import numpy, opendp.mod, polars as pl, ruamel.yaml, scipy.special, sqlglot
import plb_engine as plb

def settings():
    loggers = [logging.getLogger(name) for name in (None, "sqlglot")]
    return [
        dict(os.environ), list(warnings.filters), list(map(signal.getsignal, signal.valid_signals())),
        [(each.level, list(each.handlers), list(each.filters)) for each in loggers],
        pl.Config.state(), numpy.geterr(), set(opendp.mod.GLOBAL_FEATURES),
        sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold(), os.getcwd(),
    ]

asked = []
ctypes.CDLL.mallopt = lambda *setting: asked.append(setting)
opendp.mod.enable_features(*sys.argv[1:])
pl.Config.set_tbl_rows(3).set_engine_affinity("streaming")
os.environ["POLARS_OOC_MEMORY_BUDGET_MB"] = "900"
before = settings()

rows, columns = pl.DataFrame({"x": [1, 2]}), {"x": {"type": "int", "bounds": [0, 9]}}
table = plb.Dataset(rows, name="t", unit="row", budget={"epsilon": 2}, columns=columns)
table.query("SELECT AVG(x) FROM t", 1, noise_backend="opendp", fresh=True)
table.synthesize(1, mechanism="independent")
table.check()
plb.OpenDPBoundedMean("mean", 0, 9, 2, 1).release([1, 2])
try:
    table.query("SELECT COUNT(*) FROM t", 1)
except plb.BudgetExhausted:
    assert settings() == before and not asked
    print("unchanged")
"""
COMMAND = """
import ctypes, sys
from plb_cli.main import main

ctypes.CDLL.mallopt = lambda *setting: print("tuned")
sys.argv = ["plb", "--help"]
main()
"""


def output(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("features", [(), ("contrib",)])
def test_the_library_changes_no_setting_of_its_host(features):
    assert output(HOST, *features) == "unchanged\n"


@pytest.mark.skipif(sys.platform != "linux", reason="The settings are glibc's.")
def test_the_command_tunes_its_own_allocator():
    assert output(COMMAND).startswith("tuned")
