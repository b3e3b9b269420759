"""The exact modes and comparisons hold their tables in memory, so a ceiling is kept by refusing what would pass it.

The sizes are as measured on three million rows, with the copies that sorting, pairing and resampling make.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from plb_engine.dataset.stored import list_columns, sampled_files
from plb_engine.evaluation.resampling import threads_for
from plb_engine.evaluation.slice_expressions import columns_mentioned
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.execution.sizing import frame_bytes, require_room

_BYTES_A_CELL, _BYTES_A_PAIRED_ROW = 26, 40
_BYTES_A_RESAMPLED_ROW, _BYTES_A_RANKED_ROW = 20, 60
"""For each thread. Spearman's ranks take the second, and as much again for all threads."""
_COPIES_TO_TYPE, _COPIES_TO_PAIR = 5, 2.4
"""Of the cells that a slice's expression reads, and of those that a private comparison does."""
_FIX = "Raise --memory, or use fewer rows. A private evaluation of one model spills, and needs no more."


def require_room_for(
    tables: Sequence[Path], settings: TableSettings, metrics: Collection[str | None], memory: int | None
) -> None:
    if memory is None:
        return
    others = [settings.sample_id, settings.unit, settings.split, settings.baseline, *settings.slice_names]
    row_bytes = len([settings.target, *settings.predictions, *filter(None, others)]) * _BYTES_A_CELL
    row_bytes += _BYTES_A_PAIRED_ROW * (len(tables) > 1)
    needed = 0
    for table in tables:
        stored = list_columns(table, [settings.target, *settings.predictions], settings.csv)
        rows, cells = _size(table, columns_mentioned(settings.slice_expressions.values(), stored), settings)
        threads = threads_for(rows)
        working = (threads + 1) * _BYTES_A_RANKED_ROW if "spearman" in metrics else threads * _BYTES_A_RESAMPLED_ROW
        needed += rows * (row_bytes + working) + _COPIES_TO_TYPE * cells
    require_room(needed, memory, "Holding the predictions", _FIX)


def require_room_to_pair(columns: Iterable[tuple[Path, Sequence[str]]], settings: TableSettings, memory: int) -> None:
    """For a private comparison, which holds these columns of each table as they are stored."""
    sizes = (_size(table, names, settings) for table, names in columns)
    needed = sum(rows * _BYTES_A_PAIRED_ROW + int(_COPIES_TO_PAIR * cells) for rows, cells in sizes)
    require_room(needed, memory, "Pairing the predictions", _FIX)


def _size(table: Path, names: Sequence[str], settings: TableSettings) -> tuple[int, int]:
    """About how many rows it has, and how many bytes in these columns."""
    files = list(sampled_files(table, names, [settings.target, *settings.predictions], settings.csv))
    return sum(rows for rows, _ in files), sum(rows * frame_bytes(some) // max(some.height, 1) for rows, some in files)
