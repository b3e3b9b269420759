"""The exact modes and comparisons hold their tables in memory, so a ceiling is kept by refusing what would pass it."""

from collections.abc import Iterable
from pathlib import Path

from plb_engine.dataset.stored import count_rows
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.execution.sizing import require_room

_BYTES_A_CELL = 26
"""As measured on three million rows, with the copies that sorting and resampling make."""


def require_room_for(tables: Iterable[Path], settings: TableSettings, memory: int | None) -> None:
    if memory is None:
        return
    needed = [settings.target, *settings.predictions]
    others = [settings.sample_id, settings.unit, settings.split, settings.baseline, *settings.slice_names]
    cells = sum(count_rows(table, needed, settings.csv) for table in tables) * len([*needed, *filter(None, others)])
    fix = "Raise --memory, or use fewer rows. A private evaluation of one model spills, and needs no more."
    require_room(cells * _BYTES_A_CELL, memory, "Holding the predictions", fix)
