"""A table's name is looked up in the database's own list, and never pasted into SQL."""

from collections.abc import Iterable

from plb_engine.dataset.expressions import quoted
from plb_engine.documents import suggestion
from plb_engine.errors import InputError


def find_table(name: str, listed: Iterable[tuple[str, str, bool]], place: str) -> str:
    """The table in SQL. `listed` has each one's schema, its name, and whether it is found without the schema."""
    tables = {}
    for schema, table, is_visible in listed:
        for label in [table] * is_visible + [f"{schema}.{table}"]:
            tables[label] = f"{quoted(schema)}.{quoted(table)}"
    found = (
        [tables[name]] if name in tables else [sql for label, sql in tables.items() if label.lower() == name.lower()]
    )
    if len(found) != 1:
        fix = suggestion(name, list(tables)[:50]) if tables else "Check `database`: it has no table that can be read."
        raise InputError(f"The database has no table `{name}`.", place=place, fix=fix)
    return found[0]
