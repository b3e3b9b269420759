"""What a budget needs to know about a mechanism."""

from abc import ABC, abstractmethod
from typing import Any

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE, Cost
from plb_engine.accounting.events import Event, event_of


class Mechanism(ABC):
    """A calibrated mechanism. Everything that one call returns is covered by `cost`."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @property
    def dp_event(self) -> Event:
        """Override this where the cost says less than is known, as under sampling."""
        return event_of(self.cost)

    @property
    def adjacency(self) -> str:
        return ADD_OR_REMOVE_ONE

    @abstractmethod
    def __call__(self, value: Any) -> Any: ...
