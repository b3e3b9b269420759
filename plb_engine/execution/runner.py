"""What mechanisms see of the data: a function's results on every partition, added up."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from plb_engine.execution.partition import Partition

T = TypeVar("T")
P = ParamSpec("P")


class Data(Protocol):
    def total(self, task: Callable[Concatenate[Partition, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a deterministic, picklable task on each partition, and `merge` the results."""
        ...
