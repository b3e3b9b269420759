"""One budget for one set of rows: a new scope is refused on a private source that another scope has drawn on.

A source is known by where it is, which charges record, and by its fingerprint, which releases record. This stops
accidents such as a renamed dataset. It cannot see the same people in another file with other bytes.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import currentframe
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any

from plb_engine.errors import InputError, NewBudgetWarning
from plb_engine.ledger.accounts import Scope
from plb_engine.ledger.chain import Chain


def new_sources(chain: Chain, scope: Scope) -> dict[str, Any]:
    """What an entry adds to its details. A list of sources may be long, so each is recorded once."""
    fields = {"sources": scope.sources}
    if not scope.sources or chain.latest(("scope", "charge"), {"body": json.dumps(fields)[1:-1]}, scope=scope.name):
        return {}
    return fields


def require_first_scope(chain: Chain, scope: Scope, fingerprints: Iterable[str] = ()) -> None:
    """For a scope that the ledger does not hold yet."""
    other = next(_scopes_on_the_same_rows(chain, scope, fingerprints), None)
    if other is not None:
        raise InputError(
            f"These rows already have a budget, in the scope {other!r}. The scope {scope.name!r} would be a second.",
            fix=f"Put `scope: {json.dumps(other, ensure_ascii=False)}` in the dataset file. If the people are others, "
            "or a second budget is approved, run: plb ledger add-scope DATASET --reference TEXT",
            code="second-scope",
        )


def warn_of_new_budget(scope: str | None, *, is_new_ledger: bool) -> None:
    made = [f"the budget scope {scope!r}"] * (scope is not None) + ["a new ledger"] * is_new_ledger
    if made:
        check = "If these people have been queried before, check `name`, `scope`, `ledger` and PLB_HOME."
        callers = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(currentframe()))
        ours = sum(1 for _ in takewhile(("plb_engine", "contextlib").__contains__, callers))
        warnings.warn(f"This opened {' in '.join(made)}. {check}", NewBudgetWarning, stacklevel=ours + 1)


def _scopes_on_the_same_rows(chain: Chain, scope: Scope, fingerprints: Iterable[str]) -> Iterator[str]:
    for fingerprint in fingerprints:
        if entry := chain.latest(("release",), {"key": fingerprint}):
            yield json.loads(entry.scope)
    if scope.sources:
        ours = _identities(scope.sources)
        for entry in chain.entries(("scope", "charge"), {"body": '"sources": '}):
            if not ours.isdisjoint(_identities(entry.details.get("sources", ()))):
                yield json.loads(entry.scope)
        # A scope that version 0.1.0 made has recorded no place.
        names = (json.loads(entry.scope) for entry in chain.entries(("scope",)))
        yield from (name for name in names if name.casefold() == scope.name.casefold())


def _identities(sources: Iterable[str]) -> set[object]:
    """Each place, and the files that are there now: a folder, a glob and a link may all lead to one file."""
    from plb_engine.dataset.files import file_identity, find_files  # Budgets in Python need no readers.

    found: set[object] = set(sources)
    for path in filter(os.path.isabs, sources):
        with suppress(InputError):
            found.update(map(file_identity, find_files([path], Path(), path)))
    return found
