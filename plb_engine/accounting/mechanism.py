"""What a budget needs to know about a mechanism."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from plb_engine.accounting.cost import ADD_OR_REMOVE_ONE, Cost
from plb_engine.accounting.events import Event, event_of
from plb_engine.accounting.report import PrivacyReport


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

    @property
    def unit(self) -> str | None:
        """Whom it protects. None if that is whoever the caller's sensitivity was worked out for."""
        return None

    @cached_property
    def privacy(self) -> PrivacyReport:
        unit = self.unit or "as the stated sensitivity defines it"
        return PrivacyReport.from_cost(self.cost, unit=unit, adjacency=self.adjacency, event=self.dp_event)

    def prepare(self, value: Any) -> Callable[[], Any]:
        """Refuse a bad value before anything is charged, and return the call to make after the charge."""
        return partial(self, value)

    @abstractmethod
    def __call__(self, value: Any) -> Any: ...
