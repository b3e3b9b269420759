"""The `via` setting, which leads a table to the person through another table's key."""

from collections.abc import Mapping
from dataclasses import replace

from plb_engine.dataset.headers import header_key
from plb_engine.dataset.spec import ColumnSpec, TableSpec, Via
from plb_engine.documents import Node
from plb_sql.facts import Facts, Kind

_KEY_KINDS = (Kind.INT, Kind.TEXT)


def read_via(node: Node) -> Via:
    keys = node.mapping((), required=("column", "table", "key"))
    return Via(*(keys[name].text().strip() for name in ("column", "table", "key")))


def with_keys(tables: Mapping[str, TableSpec], nodes: Mapping[str, Node]) -> dict[str, TableSpec]:
    """Check each `via`, whose node is given by its table's name, and declare the key columns that are not."""
    tables = dict(tables)
    for name, node in nodes.items():
        child, via = tables[name], tables[name].via
        assert via is not None
        parent = next((each for each in tables.values() if header_key(each.name) == header_key(via.table)), None)
        if parent is None or not parent.has_people:
            fix = "Name a private table that has a `via`, or a column for its `unit`."
            raise node.error(f"`{via.table}` is no table of this file that leads to a person.", fix)
        tables[name] = replace(
            child, via=Via(_spelt(child, via.column, node), parent.name, _spelt(parent, via.key, node))
        )
    for name, node in nodes.items():
        _require_person(tables, name, node)
    for name in nodes:
        _declare_keys(tables, name, nodes)
    return tables


def _spelt(table: TableSpec, name: str, node: Node) -> str:
    if not name or name.startswith("__") or header_key(name) in map(header_key, table.slices):
        raise node.must_be("about columns of the source, not slices or reserved names")
    return next((column for column in table.stored_columns if header_key(column) == header_key(name)), name)


def _require_person(tables: Mapping[str, TableSpec], name: str, node: Node) -> None:
    for _ in tables:
        if (via := tables[name].via) is None:
            return
        name = via.table
    raise node.error("`via` goes round in a circle, and reaches no person.", "Give one of these tables a `unit`.")


def _declare_keys(tables: dict[str, TableSpec], name: str, nodes: Mapping[str, Node]) -> None:
    """Both sides must be cleaned alike. A side that is not declared takes the other's type, or else is text."""
    via = tables[name].via
    assert via is not None
    family = key_family(tables, name, via.column)
    sides = [
        side
        for table in tables.values()
        if table.via and key_family(tables, table.name, table.via.column) == family
        for side in ((table.name, table.via.column), (table.via.table, table.via.key))
    ]
    kinds = {tables[table].columns[key].facts.kind for table, key in sides if key in tables[table].columns}
    if len(kinds) > 1 or not kinds.issubset(_KEY_KINDS):
        reason = f"`{name}.{via.column}` and `{via.table}.{via.key}` cannot be matched as they are declared."
        raise nodes[name].error(reason, "Give both `type: int`, or both `type: text`.")
    facts = Facts(next(iter(kinds), Kind.TEXT))
    for table, key in sides:
        if key not in tables[table].columns:
            tables[table] = replace(tables[table], columns={**tables[table].columns, key: ColumnSpec(key, facts)})


def key_family(tables: Mapping[str, TableSpec], table: str, column: str) -> tuple[str, str]:
    """The table and column that a column refers to in the end."""
    via = tables[table].via
    return key_family(tables, via.table, via.key) if via and via.column == column else (table, column)


def ancestry(tables: Mapping[str, TableSpec], name: str) -> list[TableSpec]:
    """From the table that names the person down to this one."""
    table = tables[name]
    return [*ancestry(tables, table.via.table), table] if table.via else [table]


def parent_keys(tables: Mapping[str, TableSpec], name: str) -> frozenset[str]:
    """The columns of a table that others refer to. No value of one is on two rows, or a run is refused."""
    return frozenset(table.via.key for table in tables.values() if table.via and table.via.table == name)


def linked_tables(tables: Mapping[str, TableSpec]) -> set[str]:
    """Those with `via`, and their parents. Every run opens them, whatever it asks."""
    return {name for table in tables.values() if table.via for name in (table.name, table.via.table)}


def whose_rows(tables: Mapping[str, TableSpec]) -> list[str]:
    """Where there are several private tables, a sentence on what the unit is in each."""
    owners = [
        f"{name}, that of the row where {via.table}.{via.key} = {via.column}"
        if (via := table.via)
        else f"{name}, {table.unit or 'row'}"
        for name, table in tables.items()
        if not table.public
    ]
    return [f"The unit of each table: {'; '.join(owners)}."] * (len(owners) > 1)
