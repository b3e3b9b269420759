import subprocess
import sys

from plb_engine.execution.cluster import guard

WORKER = """
import pathlib, sys, time
first = pathlib.Path(sys.argv[1])
if first.exists():
    print("started again", flush=True)
    time.sleep(600)
first.touch()
"""


def test_a_worker_that_dies_as_it_starts_is_started_again_and_ends_with_its_driver(tmp_path):
    command = [sys.executable, guard.__file__, "1", sys.executable, "-c", WORKER, tmp_path / "first"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as guarding:
        assert guarding.stdout.readline() == "started again\n"
        assert guarding.communicate(".", timeout=60) == ("", None)
