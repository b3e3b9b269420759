"""A real PostgreSQL server on 127.0.0.1, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "Tr0ub4dor"


def programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        missing = pytest.fail if os.environ.get("PLB_TEST_REQUIRE_POSTGRESQL") else pytest.skip
        missing("PostgreSQL is not installed, so reading from it is not tested.")
    return Path(found).resolve().parent


@contextmanager
def running_server():
    """Yields its URL. PostgreSQL refuses to run as root."""
    folder, user = programs(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:

        def run(program, *arguments):
            subprocess.run(
                [folder / program, "-D", "data", *arguments], cwd=home, user=user, check=True, stdout=subprocess.DEVNULL
            )

        Path(home, "password").write_text(PASSWORD)
        for path in (home, Path(home, "password")) if user else ():
            shutil.chown(path, user)
        run(
            "initdb",
            "-U",
            "owner",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--locale=C",
            "-E",
            "UTF8",
        )
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F -c timezone=Asia/Tokyo")
        try:
            yield f"postgresql://owner:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
