"""Tables of predictions that come as frames. They are read as files are, from copies in a private folder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import polars as pl

from plb_engine.dataset.failures import reading
from plb_engine.dataset.formats.frames import as_polars
from plb_engine.errors import InputError
from plb_engine.execution.spilling import private_spill


@contextmanager
def frames_as_files() -> Iterator[Callable[[object, str], Path]]:
    """Gives the path of a file, or of a frame's copy under a name. The copies last as long as the block."""
    with private_spill() as spill:

        def file_of(table: object, name: str) -> Path:
            if isinstance(table, str | PathLike):
                return Path(table)
            with reading(name):
                frame = (
                    pl.DataFrame(table, strict=False) if isinstance(table, Mapping) else as_polars(table, None, name)
                )
                if frame is None:
                    fix = "Give a path, a Polars, pandas or Arrow frame, or a dict of columns."
                    raise InputError(f"`{name}` is no table.", fix=fix, code="bad-option")
                frame.lazy().sink_parquet(spill.folder / f"{name}.parquet")
            return spill.folder / f"{name}.parquet"

        yield file_of
