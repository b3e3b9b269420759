"""A released model as a JSON file. Its digest rules out accidents, but not forgery."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from plb_engine.documents import read_text
from plb_engine.errors import InputError
from plb_engine.output_files import write_text

T = TypeVar("T")
_MAX_BYTES = 1 << 30


def save_model(path: Path, format: str, fields: Mapping[str, object]) -> None:
    saved = {"format": format, **fields}
    write_text(path, json.dumps({**saved, "sha256": _digest(saved)}) + "\n")


def load_model(path: str | Path, format: str, build: Callable[[dict[str, Any]], T]) -> T:
    text = read_text(path, _MAX_BYTES)
    try:
        saved = json.loads(text)
        if saved.pop("sha256") == _digest(saved) and saved.pop("format") == format:
            return build(saved)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, pl.exceptions.PolarsError):
        pass
    raise InputError(f"This is not a whole {format} file.", place=str(path), fix="Save the model again.")


def _digest(saved: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(saved).encode()).hexdigest()
