"""Which tables' columns a constraint names, and the same constraint over one joined row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from plb_engine.dataset.expressions import field_name, quoted
from plb_engine.documents import suggestion
from plb_engine.errors import InputError
from plb_sql.facts import Table

if TYPE_CHECKING:
    from sqlglot import exp


def tables_named(sql: str, tables: Sequence[Table], place: str) -> set[str]:
    """`tables` starts with the main one, which a bare name means before any other."""
    return {table.name for _, table, _ in _references(sql, tables, place)}


def over_one_row(sql: str, own: Table, tables: Sequence[Table], place: str) -> tuple[str, Table]:
    """The constraint, and `own` with the other tables' columns that it names, each under its `field_name`."""
    references, columns = _references(sql, tables, place), dict(own.columns)
    if all(table is own for _, table, _ in references):
        return sql, own
    from sqlglot import exp, parse_one

    root = references[0][0].root()
    for node, table, name in references:
        if table is own:
            text = quoted(name)
        elif name in table.slices:
            text, row = over_one_row(table.slices[name], own, [table], place)
            columns |= row.columns
        else:
            text = quoted(field_name(table.name, name))
            columns[field_name(table.name, name)] = table.columns[name]
        new = parse_one(text, dialect="duckdb")
        node.replace(new if isinstance(new, exp.Column) else exp.Paren(this=new))
    return root.this.sql(dialect="duckdb"), replace(own, columns=columns)


def _references(sql: str, tables: Sequence[Table], place: str) -> list[tuple["exp.Column", Table, str]]:
    """Each use of a column or slice, with its table and declared name. Other faults are left to the compiler."""
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError

    try:
        nodes = list(exp.Paren(this=parse_one(sql, dialect="duckdb")).find_all(exp.Column))
    except (SqlglotError, RecursionError):
        return []
    found = []
    for node in nodes:
        among = [table for table in tables if node.table.casefold() in ("", table.name.casefold())]
        declared = [(table, name) for table in among for name in (*table.columns, *table.slices)]
        matches = [(table, name) for table, name in declared if name.casefold() == node.name.casefold()]
        if len(matches) > 1 and matches[0][0] is not tables[0]:
            fix = f"Write it with its table, as in {matches[0][0].name}.{node.name}."
            raise InputError(f"Several tables have a column `{node.name}`.", place=place, fix=fix)
        if not matches and among and among[0] is not tables[0]:
            fix = suggestion(node.name, [name for _, name in declared])
            raise InputError(f"`{among[0].name}` declares no column `{node.name}`.", place=place, fix=fix)
        found += [(node, *match) for match in matches[:1]]
    return found
