"""Pickling that cannot deadlock.

Polars pickles a DataFrame on its thread pool while it holds the GIL. A thread of that pool needs the GIL to free a
buffer that Python owns, such as a NumPy array's, and then both wait for ever. Writing Arrow releases the GIL.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import polars as pl


def read_in_place(stream: object) -> pl.DataFrame:
    """A frame that points into an Arrow stream's buffer, which Polars' own reader would copy."""
    import pyarrow as pa

    return pl.DataFrame(pa.ipc.open_stream(stream).read_all())


def as_arrow(frame: pl.DataFrame) -> tuple[Any, ...]:
    return read_in_place, (pickle.PickleBuffer(frame.write_ipc_stream(None).getvalue()),)


class FramePickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return as_arrow(value) if isinstance(value, pl.DataFrame) else NotImplemented


def pickled(value: object, keep_apart: Callable[[pickle.PickleBuffer], None]) -> bytes:
    """The buffers of frames and arrays are not copied in: `pickle.loads` takes them as `buffers`."""
    stream = io.BytesIO()
    FramePickler(stream, 5, buffer_callback=keep_apart).dump(value)
    return stream.getvalue()
