"""One virtual environment for each peer, because their pinned versions conflict."""

import subprocess
import sys
from pathlib import Path

PEERS_FOLDER = Path(__file__).resolve().parent / "peers"
WORK_FOLDER = Path(__file__).resolve().parent / ".work"


def peer_python(peer: str) -> Path:
    """The interpreter that has this peer, installed on first use and again whenever its pins change."""
    pins = PEERS_FOLDER / f"{peer}.txt"
    home = WORK_FOLDER / "envs" / peer
    python, installed = home / "bin" / "python", home / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {peer} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", pins], check=True)
        installed.write_text(pins.read_text())
    return python
