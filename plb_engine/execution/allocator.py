"""The allocator's settings. They cannot be undone, so only the command and its own workers take them."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_arrays() -> None:
    """Have glibc keep a few freed arrays, at the limits that it would reach by itself if Dask did not fix them low.

    Otherwise each array takes fresh pages, which nearly doubles a worker's time. All threads share one arena, or each
    would keep as much again.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        mallopt(_M_ARENA_MAX, 1)


def dask_setup(worker: object) -> None:
    """Dask calls this in a worker that preloads this module."""
    reuse_freed_arrays()
