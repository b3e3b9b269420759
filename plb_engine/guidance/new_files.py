"""Drafts and rehearsals replace no file."""

import os
from pathlib import Path

from plb_engine.errors import InputError


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError("This file exists, and is left as it is.", place=str(path), fix="Choose another --out.")
