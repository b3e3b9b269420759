"""Workers hash a source's files, so that no one machine reads them all."""

from collections.abc import Sequence

from plb_engine.execution.cluster import tasks
from plb_engine.execution.cluster.connecting import connected
from plb_engine.execution.cluster.session import Session
from plb_engine.execution.placement import Placement

_TASKS_A_THREAD = 4


def digests_on_cluster(sizes: Sequence[tuple[str, int]], placement: Placement) -> dict[str, str]:
    """`sizes` has each file's path, and its bytes as the driver sees them."""
    with connected(placement) as client:
        session = Session(client)
        count = _TASKS_A_THREAD * sum(worker["nthreads"] for worker in session.checked_workers(placement))
        shares = (dict(sizes[start::count]) for start in range(min(count, len(sizes))))
        futures = (session.run("hash", session.call(tasks.digests, share)) for share in shares)
        try:
            return {path: digest for done in session.finished(futures) for path, digest in session.result(done).items()}
        finally:
            session.release()
