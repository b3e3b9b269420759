"""Read the sources once, into partitions that each hold whole people, here or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from plb_engine.errors import InputError
from plb_engine.execution.grid import MAX_ROWS
from plb_engine.execution.local import load_locally
from plb_engine.execution.placement import HERE, Placement
from plb_engine.execution.runner import Data, Progress
from plb_engine.execution.scanning import Reading
from plb_engine.execution.sizing import default_memory, require_room

__all__ = ["Reading", "load"]


@contextmanager
def load(wanted: Reading, progress: Progress, placement: Placement = HERE) -> Iterator[Data]:
    """Every row has been read when this yields, so a source or a cluster that fails does so before any charge."""
    if wanted.rows > MAX_ROWS:
        raise InputError(f"The source has more than the limit of {MAX_ROWS:,} rows.", code="too-many-rows")
    fix = "Group into fewer cells, ask for less in one job, or allow more memory."
    require_room(wanted.footprint.bytes, placement.memory, "Holding this job's cells", fix)
    if placement.is_cluster:
        from plb_engine.execution.cluster.running import load_on_cluster

        loading = load_on_cluster(wanted, placement, progress)
    else:
        memory, held = placement.memory or default_memory(), sum(each.held_bytes for each in wanted.sources.values())
        loading = load_locally(wanted, max(memory - held, memory // 2), progress)
    with loading as data:
        yield data
