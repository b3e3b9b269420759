"""The ledger and the scope that a dataset is charged to."""

import hashlib
import json
import os
from collections.abc import Iterator

from plb_engine.accounting.filters import Limit
from plb_engine.dataset.databases.opening import address_of
from plb_engine.dataset.files import is_url
from plb_engine.dataset.periods import period_tree
from plb_engine.dataset.spec import ColumnSpec, DatabaseTable, DatasetSpec, TableSpec
from plb_engine.ledger.ledger import Ledger, Scope
from plb_engine.ledger.period_rules import MAIN_TABLE, PeriodRule
from plb_sql.facts import Kind


def scope_of(spec: DatasetSpec) -> Scope:
    main, budget = spec.main, spec.budget
    unit = f"{_unit(main)} per {main.per}" if main.per else main.unit or "row"
    rules = {
        MAIN_TABLE if table is main else name: _period_rule(table) for name, table in spec.tables.items() if table.per
    }
    sources = tuple(place for table in spec.tables.values() if not table.public for place in _places(table))
    limit = Limit(budget.epsilon, budget.delta, budget.accounting)
    return Scope(spec.scope, unit, limit, period_rules=rules, sources=sources)


def ledger_of(spec: DatasetSpec) -> Ledger:
    return Ledger.default() if spec.ledger is None else Ledger.at(spec.ledger)


def _unit(table: TableSpec) -> str:
    """Under `per`. Version 0.1.0 took `row` there for a column, and a scope of such people must not pass for rows'."""
    return table.unit or "single row"


def _places(table: TableSpec) -> Iterator[str]:
    """A frame has none. A URL is hashed, since it may hold a password."""
    if isinstance(table.source, DatabaseTable):
        yield hashlib.sha256(address_of(table.source, table.folder).encode(errors="replace")).hexdigest()
    for location in table.source if isinstance(table.source, tuple) else ():
        if is_url(location):
            yield hashlib.sha256(location.partition("?")[0].encode(errors="replace")).hexdigest()
        else:
            yield os.path.realpath(table.folder / os.path.expanduser(location))


def _period_rule(table: TableSpec) -> PeriodRule:
    from sqlglot import exp  # Slow to import, and most datasets have no `per`.

    tree = period_tree(table)
    sql, read = tree.sql("duckdb", comments=False), {column.name for column in tree.find_all(exp.Column)}
    columns = {name.lower(): _reading(each, table) for name, each in table.columns.items() if name.lower() in read}
    return PeriodRule(_unit(table), sql, json.dumps(columns, sort_keys=True))


def _reading(column: ColumnSpec, table: TableSpec) -> dict[str, object]:
    """Bounds are left out: a period is worked out from the unclamped value, so they may grow with the years."""
    is_number = column.facts.kind in (Kind.INT, Kind.FLOAT)
    declared = {
        "type": column.facts.kind.value,
        "values": sorted(column.facts.labels),
        "numbers": sorted(label for _, label in column.numbers),
        "missing": sorted(column.missing, key=repr),
        "format": column.format,
        "from": column.identity().get("from"),
        "decimal": table.csv.decimal if is_number else None,
    }
    return {key: value for key, value in declared.items() if value}
