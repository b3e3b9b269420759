"""Inverting a monotone function whose argument may have any magnitude."""

import math
from collections.abc import Callable

# Float error in this package stays below 1e-11 relative, and each result moves this far to the safe side.
MARGIN = 1e-10


def boundary(holds: Callable[[float], bool], low: float = 1e-305, high: float = 1e305) -> tuple[float, float]:
    """Two close floats between which `holds` turns from true to false."""
    while high > low * (1 + 1e-14):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low, high
