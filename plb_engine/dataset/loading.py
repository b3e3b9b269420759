"""A dataset file, or the same settings from Python, becomes a DatasetSpec. No row is read."""

import codecs
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from plb_engine.dataset.column_settings import column_spec
from plb_engine.dataset.constraints import over_one_row
from plb_engine.dataset.expressions import compile_setting, sql_table
from plb_engine.dataset.formats.frames import as_polars
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.periods import period_form
from plb_engine.dataset.spec import CsvOptions, DatabaseTable, DatasetSpec, LifetimeBudget, Origin, TableSpec
from plb_engine.dataset.via import read_via, with_keys
from plb_engine.documents import Node, read_document, suggestion
from plb_sql.facts import Kind

_TABLE_KEYS = ("source", "unit", "columns", "slices", "contribution", "csv", "sheet", "order_by")
_DATASET_KEYS = ("name", "budget", "scope", "ledger", "tables", "constraints", *_TABLE_KEYS)
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " "}


def load_dataset(path: str | Path) -> DatasetSpec:
    """Read and check a dataset file."""
    path = Path(path)
    return replace(_dataset(read_document(path), path.absolute().parent), path=path.absolute())


def build_dataset(settings: Mapping[str, object]) -> DatasetSpec:
    """Check a dataset file's keys given in Python. A `source` may also be a Polars, pandas or Arrow frame."""
    return _dataset(Node.of(settings, "dataset settings"), Path.cwd())


def dataset_at(node: Node, folder: Path) -> DatasetSpec:
    """What a job's or an evaluation's `dataset` names: a file or, from Python, its keys or a Dataset."""
    if node.is_mapping and node.line is None:
        return _dataset(node, Path.cwd())
    if isinstance(spec := getattr(node.value, "spec", None), DatasetSpec):
        return spec
    return load_dataset(folder / Path(node.text()).expanduser())


def _dataset(root: Node, folder: Path) -> DatasetSpec:
    if root.is_mapping and "via" in root.mapping():
        fix = "Put the table that names the person first, and this one under `tables`."
        raise root.mapping()["via"].error("The main table needs a `unit` of its own.", fix)
    keys = root.mapping(_DATASET_KEYS, required=("name", "source", "budget", "columns"))
    main = _table(_name(keys["name"]), root, folder)
    tables = {main.name: main}
    others = _optional_mapping(keys, "tables")
    _check_names([(main.name, keys["name"]), *others.items()])
    for name, node in others.items():
        node.mapping((*_TABLE_KEYS, "public", "via"), required=("source", "columns"))
        tables[name] = _table(name, node, folder)
        _check_same_unit(main, tables[name], node)
    tables = with_keys(tables, {name: node.mapping()["via"] for name, node in others.items() if tables[name].via})
    nodes = {main.name: root, **others}
    tables = {
        name: replace(each, source=_source(nodes[name].mapping()["source"], each)) for name, each in tables.items()
    }
    constraints = keys["constraints"].one_or_more() if "constraints" in keys else []
    private = [sql_table(table) for table in tables.values() if not table.public]
    for constraint in constraints:
        sql, row = over_one_row(constraint.text(), private[0], private, constraint.place)
        if compile_setting(sql, row, constraint.place).facts.kind is not Kind.BOOL:
            raise constraint.must_be("conditions", "Write each as you would after WHERE.")
    return DatasetSpec(
        name=main.name,
        scope=_name(keys["scope"]) if "scope" in keys else main.name,
        budget=_budget(keys["budget"]),
        tables=tables,
        ledger=folder / Path(_name(keys["ledger"])).expanduser() if "ledger" in keys else None,
        constraints=tuple(constraint.text() for constraint in constraints),
    )


def _optional_mapping(keys: Mapping[str, Node], key: str) -> dict[str, Node]:
    return keys[key].mapping() if key in keys and not keys[key].is_null else {}


def _name(node: Node) -> str:
    if not node.text().strip():
        raise node.must_be("a name, not blank")
    return node.text().strip()


def is_reserved(name: str) -> bool:
    return name.startswith("__") or not name.strip() or name == "*" or (name.startswith("^") and name.endswith("$"))


def _check_names(named: Iterable[tuple[str, Node]]) -> None:
    """SQL and headers ignore case, so names must differ by more than that."""
    seen: dict[str, str] = {}
    for name, node in named:
        if is_reserved(name):
            reason = f"`{name}` is reserved: it is blank, starts with two underscores or reads as a pattern of columns."
            raise node.error(reason, "Rename it.")
        if header_key(name) in seen:
            raise node.error(f"The name `{name}` is already taken by `{seen[header_key(name)]}`.", "Rename one.")
        seen[header_key(name)] = name


def _budget(node: Node) -> LifetimeBudget:
    keys = node.mapping(("delta", "accounting"), required=("epsilon",))
    epsilon = keys["epsilon"].fraction()
    delta = keys["delta"].fraction() if "delta" in keys else Fraction(0)
    accounting = keys["accounting"].choice(("basic", "rdp", "gdp")) if "accounting" in keys else "basic"
    if not 0 < epsilon < 1e300:
        raise keys["epsilon"].must_be("above 0 and finite")
    if not 0 <= delta < 1:
        raise keys["delta"].must_be("at least 0 and below 1", "Keep it well under one over the number of people.")
    if accounting != "basic" and not delta:
        raise node.error(f"`{accounting}` accounting needs a delta above 0.", "Add, for example, `delta: 1e-6`.")
    return LifetimeBudget(epsilon, delta, accounting)


def _table(name: str, node: Node, folder: Path) -> TableSpec:
    keys = node.mapping()
    columns, slices = keys["columns"].mapping(), _optional_mapping(keys, "slices")
    _check_names([*columns.items(), *slices.items()])
    public = "public" in keys and keys["public"].boolean()
    if public and (private := [keys[key] for key in ("unit", "contribution", "via") if key in keys]):
        raise private[0].error(f"A public table takes no `{private[0].key}`.", "Remove it, or remove `public`.")
    via = read_via(keys["via"]) if "via" in keys else None
    if via and "unit" in keys:
        raise keys["unit"].error("With `via`, a row has the unit and period of its parent row.", "Remove `unit`.")
    unit, per = (None, None) if public or via else _unit(node, columns, slices)
    table = TableSpec(
        name=name,
        source=(),
        columns={column: column_spec(column, entry, folder) for column, entry in columns.items()},
        unit=unit,
        per=per.text() if per else None,
        public=public,
        max_rows=_max_rows(keys["contribution"], via.column if via else unit) if "contribution" in keys else None,
        slices={label: sql.text() for label, sql in slices.items()},
        csv=csv_options(keys["csv"]) if "csv" in keys else CsvOptions(),
        sheet=keys["sheet"].text() if "sheet" in keys else None,
        folder=folder,
        place=keys["source"].place,
        expects_missing_ids=bool(unit) and _expects_missing_ids(keys["unit"]),
        via=via,
    )
    if not table.stored_columns and not via:
        raise keys["columns"].must_be("a mapping of at least one column")
    for sql in slices.values():
        compile_setting(sql.text(), sql_table(table), sql.place)
    deciding = compile_setting(per.text(), sql_table(table), per.place).columns if per else ()
    specs = {name: replace(spec, decides_period=name in deciding) for name, spec in table.columns.items()}
    return replace(table, columns=specs, order_by=_order_by(keys["order_by"], table) if "order_by" in keys else None)


def _order_by(node: Node, table: TableSpec) -> str:
    if not table.has_people:
        raise node.error("`order_by` orders a person's rows, and this table names no person.", "Remove it.")
    name = next((name for name in table.columns if header_key(name) == header_key(node.text())), None)
    if name is None:
        raise node.error(f"`{node.text()}` is not a declared column.", suggestion(node.text(), list(table.columns)))
    if name == table.unit or table.columns[name].facts.kind in (Kind.TEXT, Kind.BOOL):
        raise node.must_be("a date, a timestamp, a number or a column with `values`, and not the unit")
    return name


def _source(node: Node, table: TableSpec) -> Origin:
    wanted = [stored for name in table.stored_columns for stored in table.names_of(name)]
    texts = [
        stored
        for name, spec in table.columns.items()
        if spec.facts.kind is Kind.TEXT
        for stored in table.names_of(name)
    ]
    if (frame := as_polars(node.value, wanted, node.place, texts)) is not None:
        return frame
    if node.is_mapping and {"database", "table"} & set(node.mapping()):
        keys = node.mapping((), required=("database", "table"))
        return DatabaseTable(_name(keys["database"]), _name(keys["table"]))
    if node.is_mapping or not node.one_or_more():
        raise node.must_be("a file, a glob, a folder, a list of them, {database: D, table: T} or, from Python, a frame")
    locations = tuple(_name(item) for item in node.one_or_more())
    if any(map(is_database_url, locations)):
        raise node.error("A database needs the name of a table.", "Write `source: {database: URL, table: NAME}`.")
    return locations


def is_database_url(location: str) -> bool:
    return bool(re.match(r"(?i)(?:jdbc:)?(?:postgres(?:ql)?|mysql|mariadb|mssql|sqlite|duckdb)(?:\+\w+)?://", location))


def _unit(table: Node, columns: Iterable[str], slices: Iterable[str]) -> tuple[str | None, Node | None]:
    node = table.mapping().get("unit")
    if node is None or node.is_null:
        fix = "Add `unit: COLUMN` with the column that names a person, or `unit: row` if each person has one row."
        raise (node or table).error("`unit` must say who is protected.", fix)
    if not node.is_mapping and _name(node) == "row":
        return None, None
    keys = node.mapping(("per", "missing"), required=("column",)) if node.is_mapping else {"column": node}
    name = _name(keys["column"])
    if name == "row" and "per" in keys:
        return None, keys["per"]
    if name.startswith("__") or header_key(name) in map(header_key, slices):
        raise node.must_be("a column of the source, not a slice or a reserved name")
    return next((column for column in columns if header_key(column) == header_key(name)), name), keys.get("per")


def _expects_missing_ids(unit: Node) -> bool:
    choice = unit.mapping().get("missing") if unit.is_mapping else None
    return choice is not None and choice.choice(("refuse", "skip")) == "skip"


def _max_rows(node: Node, unit: str | None) -> int | None:
    limit = node.mapping((), required=("max_rows",))["max_rows"].whole(minimum=1)
    if limit > 2**31:
        raise node.error("`max_rows` is over the limit of 2,147,483,648.", "Remove it for an automatic bound.")
    if unit is None and limit > 1:
        fix = "Set `unit` to the column that names a person, or remove `contribution`."
        raise node.error("`unit: row` protects single rows, so it cannot cover a person with several.", fix)
    return limit if unit else None


def _check_same_unit(main: TableSpec, other: TableSpec, node: Node) -> None:
    if not (other.public or other.via) and (bool(other.unit), period_form(other)) != (
        bool(main.unit),
        period_form(main),
    ):
        fix = "Give every private table a unit column, or none; and the same `per`, but for its column, or none."
        raise node.error(f"`{other.name}` and `{main.name}` share a budget but protect different units.", fix)


def csv_options(node: Node) -> CsvOptions:
    keys = node.mapping(("separator", "decimal", "encoding", "header", "multiline", "escape", "bad_rows", "short_rows"))
    return CsvOptions(
        separator=_separator(keys["separator"]) if "separator" in keys else None,
        decimal=keys["decimal"].choice((".", ",")) if "decimal" in keys else None,
        encoding=_encoding(keys["encoding"]) if "encoding" in keys else None,
        header=_header(keys["header"]) if "header" in keys else True,
        multiline=keys["multiline"].boolean() if "multiline" in keys else None,
        escape=keys["escape"].choice(("\\", '"')) if "escape" in keys else None,
        skips_bad_rows="bad_rows" in keys and keys["bad_rows"].choice(("refuse", "skip")) == "skip",
        pads_short_rows="short_rows" in keys and keys["short_rows"].choice(("refuse", "pad")) == "pad",
    )


def _separator(node: Node) -> str:
    separator = _SEPARATOR_NAMES.get(node.text(), node.text())
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n':
        raise node.must_be("one punctuation mark", 'Write it in quotes, as in ";", or write tab.')
    return separator


def _encoding(node: Node) -> str:
    try:
        return codecs.lookup(io.TextIOWrapper(io.BytesIO(), node.text()).encoding).name
    except (LookupError, ValueError):
        raise node.must_be("the name of an encoding", "Common ones are utf-8, cp1252 and utf-16.") from None


def _header(node: Node) -> bool | int | tuple[str, ...]:
    if node.is_list:
        return tuple(name.text() for name in node.items())
    return node.whole(minimum=1) if node.is_number else node.boolean()
