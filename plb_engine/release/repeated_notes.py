"""Tables that are fitted together have the same notes, which a reader need see only once."""

from collections.abc import Iterable, Iterator, Sequence


def said_once(results: Iterable[tuple[str, Sequence[str]]]) -> Iterator[Sequence[str]]:
    """Each named result's notes, or a pointer to the first that has the very same ones."""
    firsts: dict[tuple[str, ...], str] = {}
    for name, notes in results:
        first = firsts.setdefault(tuple(notes), name)
        yield [f"The notes on {first} apply here too."] if first != name and len(notes) > 1 else notes


def with_their_tables(results: Iterable[tuple[str, Sequence[str]]]) -> dict[str, list[str]]:
    """Each note, with the names of all the results that have it."""
    tables: dict[str, list[str]] = {}
    for name, notes in results:
        for note in notes:
            tables.setdefault(note, []).append(name)
    return tables
