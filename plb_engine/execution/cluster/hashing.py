"""Workers hash a source's files or rows, so that no one machine reads them all."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plb_engine.execution.cluster.connecting import connected
from plb_engine.execution.cluster.session import Session
from plb_engine.execution.cluster.tasks import Parcel
from plb_engine.execution.placement import Placement

Item = TypeVar("Item")
_TASKS_A_THREAD = 4


def shared_out(task: Callable[[Sequence[Item]], Parcel], items: Sequence[Item], placement: Placement) -> list[Any]:
    """The task's results on shares of the items, in any order."""
    with connected(placement) as client:
        session = Session(client)
        count = _TASKS_A_THREAD * sum(worker["nthreads"] for worker in session.checked_workers(placement))
        shares = (items[start::count] for start in range(min(count, len(items))))
        try:
            futures = (session.run("hash", session.call(task, share)) for share in shares)
            return list(map(session.result, session.finished(futures)))
        finally:
            session.release()
