"""Finding the stored release that answers a request: the same one, or one that measured all that it asks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from plb_engine.ledger.chain import Chain, Entry
from plb_engine.ledger.charges import Periods
from plb_engine.ledger.releases import ReleaseRecord, record_of

_KINDS = ("release",)


class Ask(NamedTuple):
    """One table of a request, or all its other parts together."""

    name: str
    text: str
    """Equal for those whose answers are the same but for their name."""
    measure: str
    """Equal for those whose answers follow from the same noisy measurements."""
    weight: Fraction
    counts_units: bool = False
    is_kept: bool = True
    """Whether the release holds those measurements, and not only the answer."""

    def answers(self, wanted: "Ask") -> bool:
        is_same = self.text == wanted.text or (self.is_kept and self.measure == wanted.measure)
        return is_same and self.counts_units >= wanted.counts_units


@dataclass(frozen=True)
class Likeness:
    """How a request is known again in other words, or when its files have changed around it."""

    marks: tuple[str, ...] = ()
    """Each stands for rows, how they are read, and a budget. They hold fingerprints, so they go only in keys."""
    wording: str = ""
    """What is asked of those rows, with its names and order."""
    names_no_period: bool = False
    """If so, version 0.1.0 stored it as a release of every period, even if it keeps to some."""
    asks: tuple[Ask, ...] = ()

    def details(self) -> dict[str, Any]:
        return {"wording": self.wording, "asks": [{**ask._asdict(), "weight": str(ask.weight)} for ask in self.asks]}


class Repeat(NamedTuple):
    record: ReleaseRecord
    payload: bytes
    offered: tuple[Ask, ...] = ()
    matched: Mapping[str, Ask] | None = None
    """None for the very same request. Otherwise, by the name of each ask, the offered one that answers it."""


def find_repeat(
    chain: Chain, scope: str, request: str, sources: Iterable[str], period: Periods, likeness: Likeness
) -> Repeat | None:
    """The latest of this very request; or else of just these measurements; or else of these and more."""
    periods = (period, None) if likeness.names_no_period else (period,)
    keys = {json.dumps([request, source, each])[:-1] for source in sources for each in periods}
    sought = [*({"key": key} for key in keys), *({"key": mark, "body": likeness.wording} for mark in likeness.marks)]
    if same := [entry for holding in sought if (entry := chain.latest(_KINDS, holding, scope=scope))]:
        return _repeat(chain, max(same, key=lambda entry: entry.position))
    wanted, found = likeness.asks, []
    names = (wanted[0].text, wanted[0].measure) if wanted else ()
    for holding in ({"key": mark, "body": name} for mark in likeness.marks for name in names):
        for entry in chain.entries(_KINDS, holding, scope=scope):
            offered = tuple(Ask(**each | {"weight": Fraction(each["weight"])}) for each in entry.details["asks"])
            if matched := _matched(wanted, offered):
                is_all = {ask.measure for ask in offered if ask.weight} <= {ask.measure for ask in matched.values()}
                found.append(((is_all, entry.position), entry, offered, matched))
    if not found:
        return None
    _, entry, offered, matched = max(found, key=lambda each: each[0])
    return _repeat(chain, entry)._replace(offered=offered, matched=matched)


def may_repeat(chain: Chain, scope: str, request: str, likeness: Likeness) -> bool:
    """False if `find_repeat` would find nothing, whatever the source."""
    names = [likeness.wording, *(name for ask in likeness.asks[:1] for name in (ask.text, ask.measure))]
    sought = [{"key": json.dumps(request)}, *({"body": name} for name in names)]
    return any(chain.latest(_KINDS, holding, scope=scope) for holding in sought)


def _matched(wanted: Sequence[Ask], offered: Sequence[Ask]) -> dict[str, Ask] | None:
    """The weights must be in the same proportions: whoever changes one wants the budget divided anew."""
    first = wanted[0]
    for scale in dict.fromkeys(each.weight / first.weight for each in offered if each.answers(first)):
        matched = {}
        for ask in wanted:
            fitting = (each for each in offered if each.answers(ask) and each.weight == scale * ask.weight)
            if (best := min(fitting, key=lambda each: each.text != ask.text, default=None)) is None:
                break
            matched[ask.name] = best
        else:
            return matched
    return None


def _repeat(chain: Chain, entry: Entry) -> Repeat:
    return Repeat(record_of(chain, entry), chain.files.require_release(entry.details["sha256"]))
