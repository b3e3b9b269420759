"""What a format's adapter is asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from plb_engine.dataset.formats.spool import Spool
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.spec import TableSpec


@dataclass(frozen=True, eq=False)
class ColumnRequest:
    table: TableSpec
    columns: Collection[str]
    """The declared names. With none, as for a draft, the first rows of every column are wanted."""
    files: int = 1
    spool: Spool = field(default_factory=Spool)

    @property
    def names(self) -> list[str]:
        """Every name that the source may give them."""
        return list(dict.fromkeys(name for column in self.columns for name in self.table.names_of(column)))

    def declared_as(self, stored: str) -> list[str]:
        """The wanted columns that a stored name answers to."""
        return self._by_key.get(header_key(stored), [])

    def picked(self, stored: Sequence[str]) -> list[str]:
        """The stored columns that are wanted, or hold a field that is."""
        keys = {key[:end] for key in self._by_key for end in range(len(key) + 1) if key[end : end + 1] in ("", ".")}
        return [name for name in stored if not self.columns or header_key(name) in keys]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for column in self.columns:
            for name in self.table.names_of(column):
                found.setdefault(header_key(name), []).append(column)
        return found
