"""Finding the stored release that answers a request."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.charges import Periods

_KINDS = ("release",)


@dataclass(frozen=True)
class Likeness:
    """How a request is known again when its files have changed around it."""

    marks: tuple[str, ...] = ()
    """Each stands for rows, how they are read, and a budget. They hold fingerprints, so they go only in keys."""
    wording: str = ""
    """What is asked of those rows, with its names and order."""
    names_no_period: bool = False
    """If so, version 0.1.0 stored it as a release of every period, even if it keeps to some."""

    def details(self) -> dict[str, Any]:
        return {"wording": self.wording}


def find_repeat(
    chain: Chain, scope: str, request: str, sources: Iterable[str], period: Periods, likeness: Likeness
) -> Entry | None:
    """The latest release of this very request."""
    periods = (period, None) if likeness.names_no_period else (period,)
    keys = {json.dumps([request, source, each])[:-1] for source in sources for each in periods}
    sought = [*({"key": key} for key in keys), *({"key": mark, "body": likeness.wording} for mark in likeness.marks)]
    found = filter(None, (chain.latest(_KINDS, holding, scope=scope) for holding in sought))
    return max(found, key=lambda entry: entry.position, default=None)
