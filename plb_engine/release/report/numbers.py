"""Numbers and labels as a reader wants them, and axes with round ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from plb_engine.accounting.exact import at_most

_LONGEST_LABEL = 80
_LARGEST_DRAWN = 1e300
_PREFIXES = ((1e15, ""), (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e4, "k"))


def label(value: object) -> str:
    """A key, as SQL would print it."""
    text = "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def number(value: float | None, places: int | None = None) -> str:
    if value is None:
        return "undefined"
    if places is None:
        places = 0 if isinstance(value, int) else places_for([value], digits=4)
    return f"{value:.4g}" if abs(value) >= 1e15 or places > 8 else f"{value:z,.{places}f}"


def places_for(sizes: Iterable[float], digits: int = 2) -> int:
    """The decimal places that show so many digits of the smallest size."""
    smallest = min((abs(size) for size in sizes if size), default=1)
    return max(0, digits - 1 - math.floor(math.log10(smallest)))


def percent_at_most(share: float) -> str:
    return f"{at_most(Fraction(repr(share)) * 100, 3)}%"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def covering(cls, values: Iterable[float | None]) -> Self:
        known = [value for value in values if value is not None and abs(value) <= _LARGEST_DRAWN] or [0]
        low, high = min(known), max(known)
        span = max(high - low, abs(high) * 1e-6, 1e-12) if high > low else max(abs(high), 1)
        power = 10.0 ** math.floor(math.log10(span / 4))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= 4.5)
        first = math.floor(low / step + 1e-9)
        marks = [step * index for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        return cls(marks[0], marks[-1], [(mark, _tick(mark, step)) for mark in marks])

    def at(self, value: float) -> float:
        """How far along the axis, in percent. Halves keep the differences finite."""
        share = (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return round(100 * min(max(share, 0), 1), 2)

    @property
    def marks(self) -> list[tuple[float, str]]:
        return [(self.at(value), text) for value, text in self.ticks]


def _tick(value: float, step: float) -> str:
    size, prefix = next(((size, prefix) for size, prefix in _PREFIXES if step >= size / 2), (1, ""))
    if value and prefix:
        return f"{value / (1e3 if prefix == 'k' else size):,g}{prefix}"
    return number(value, places_for([step], digits=1)) if value else "0"
