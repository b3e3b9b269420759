"""A commented dataset file to review. It takes names and types from the source, and no value or extreme."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from plb_engine.dataset.files import is_url
from plb_engine.dataset.formats.frames import as_polars
from plb_engine.dataset.headers import header_key, match_columns
from plb_engine.dataset.loading import is_database_url, is_reserved
from plb_engine.dataset.spec import CsvOptions, DatabaseTable, TableSpec
from plb_engine.documents import as_yaml
from plb_engine.errors import InputError
from plb_engine.execution.process import private_polars
from plb_engine.guidance.new_files import refuse_existing
from plb_engine.guidance.sniffing import ColumnGuess, sniff
from plb_engine.output_files import check_writable, write_text
from plb_sql.compiler import compile_query
from plb_sql.errors import SqlError
from plb_sql.facts import Kind, Table

_PREFACE = """\
# A draft: confirm `unit` and `budget`, review the types, then run `plb check` on this file.
# Everything here is treated as public. Take bounds and values from what you know of the subject, never from the data.
"""
_NO_SOURCE = "# source: FILE   # save the frame and name it here, or give it to `Dataset` with these settings"
_MAYBE_PRIVATE = "Copied from the file's value labels, and possibly private: they may have been made from its rows"
_UNIT = "# Who is protected: the column that names a person, or `row` if each person has exactly one row."
_BUDGET = """\
# The total that all releases may ever spend. A smaller epsilon protects people more. The first release fixes it.
# Keep delta well under one over the number of people.
budget: {epsilon: 10, delta: 1e-5}
"""
_COLUMNS = """\
# Delete the columns that you do not need, above all names and other identifiers.
# An `int` drops fractions: write `float` if a column can have any. For better answers:
#   give numbers and dates their bounds, as in {type: int, bounds: [LOW, HIGH]}; finding them privately costs budget;
#   list a category's values, as in {values: [FIRST, SECOND]}; rare values of a `text` column are withheld;
#   list any codes for no answer, as in {type: int, missing: [CODE]}."""


@private_polars
def draft_dataset(
    source: object,
    unit: str | None = None,
    *,
    out: str | Path | None = None,
    table: str | None = None,
    labels: bool = False,
    from_dpsynth: str | Path | None = None,
) -> str:
    """The draft's text, also written to `out` if that is a new file. Without `unit`, it runs only once one is added.

    `source` is a path, a frame or, with `table`, a database. `labels` copies a statistical file's value labels, which
    may be private. `from_dpsynth` is a DPSynth domain file to convert, in place of looking at the source.
    """
    if out is not None:
        refuse_existing(Path(out))
        check_writable(Path(out))
    if isinstance(source, Mapping) and set(source) == {"database", "table"}:
        source, table = source["database"], source["table"]
    location = _seen_from(out, str(source)) if isinstance(source, str | Path) else None
    if table is None and is_database_url(location or ""):
        raise InputError("A database needs the name of a table.", fix="Add --table NAME.")
    if from_dpsynth is not None:
        from plb_engine.synthesis.dpsynth_domain import dataset_text

        text = dataset_text(Path(from_dpsynth), source=None if table else location)
        if unit is not None:
            text = text.replace("\nunit: row ", f"\nunit: {as_yaml(unit)} ", 1)
    elif source is None:
        raise InputError("There is nothing to draft from.", fix="Name a data file, or give --from-dpsynth.")
    else:
        text = _drafted(_table(source, table), location, unit, labels)
    if out is not None:
        write_text(Path(out), text)
    return text


def _seen_from(out: str | Path | None, source: str) -> str:
    """`source` is relative to the dataset file."""
    if out is None or is_url(source) or source.startswith("$") or os.path.isabs(os.path.expanduser(source)):
        return source
    return os.path.relpath(source, Path(out).parent.resolve())


def _table(source: object, table: str | None) -> TableSpec:
    """Anything but a path may hold rows, so it is never turned into text."""
    if isinstance(source, str | Path) and table is not None:
        name = _table_name(str(table).rpartition(".")[2])
        return TableSpec(name, DatabaseTable(str(source), str(table)), {}, place="the database")
    if isinstance(source, str | Path):
        return TableSpec(_table_name(str(source)), (str(source),), {}, place=str(source))
    if (frame := as_polars(source, None, "the frame")) is None:
        raise InputError("The source must be a path, or a Polars, pandas or Arrow frame.")
    return TableSpec("data", frame, {}, place="the frame")


def _drafted(table: TableSpec, location: str | None, unit: str | None, copies_labels: bool) -> str:
    csv, columns = sniff(table)
    names = [name for name, _ in columns]
    unit_column = None if unit in (None, "row") else names[match_columns([str(unit)], names, table.place)[str(unit)]]
    lines = list(
        _column_lines([(name, guess) for name, guess in columns if name and name != unit_column], copies_labels)
    )
    is_empty = all(line.startswith("  #") for line in lines)
    return "\n".join(
        [
            _PREFACE,
            f"name: {as_yaml(table.name)}   # the table's name in SQL, and its budget's name in the ledger",
            _source_line(table, location),
            *_csv_lines(csv),
            "",
            _UNIT,
            f"unit: {as_yaml(unit_column or unit)}" if unit else f"unit:{_likely_units(names)}",
            "",
            _BUDGET,
            _COLUMNS,
            "columns: {}" if is_empty else "columns:",
            *lines,
            "",
        ]
    )


def _source_line(table: TableSpec, location: str | None) -> str:
    """A URL may hold a password, and a dataset file is public."""
    if location is None:
        return _NO_SOURCE
    if not isinstance(table.source, DatabaseTable):
        return f"source: {as_yaml(location)}   # relative to this file"
    database, note = ("$DATABASE_URL", "set that variable to the URL") if is_url(location) else (location, "read only")
    return f"source: {{database: {as_yaml(database)}, table: {as_yaml(table.source.table)}}}   # {note}"


def _table_name(source: str) -> str:
    """A name that SQL takes without quotes."""
    stems = (re.sub(r"\W+", "_", part.partition(".")[0]).strip("_").lower() for part in reversed(Path(source).parts))
    name = next(filter(None, stems), "data")
    try:
        compile_query(f"SELECT COUNT(*) FROM {name}", {name: Table(name, {})})
    except SqlError:
        return f"table_{name}"
    return name


def _likely_units(names: Sequence[str]) -> str:
    likely = [name for name in names if re.search(r"(^|_)(id|person|user|patient|customer)(_|$)", header_key(name))]
    return f"   # perhaps {' or '.join(map(as_yaml, likely[:3]))}" if likely else ""


def _csv_lines(csv: CsvOptions) -> Iterator[str]:
    stated = {"encoding": csv.encoding, "decimal": csv.decimal, "separator": csv.separator, "escape": csv.escape}
    settings = [f"{key}: {as_yaml(value)}" for key, value in stated.items() if value]
    if isinstance(csv.header, tuple):
        yield "# The first line looks like a row. If it holds the names, remove `header` and use them under `columns`."
        settings.append(f"header: [{', '.join(csv.header)}]")
    if settings:
        yield f"csv: {{{', '.join(settings)}}}   # guessed from the file: confirm it"


def _column_lines(columns: Sequence[tuple[str, ColumnGuess]], copies_labels: bool) -> Iterator[str]:
    uses = Counter(header_key(name) for name, _ in columns)
    for name, guess in columns:
        settings = f"type: {guess.kind}" + (f", format: '{guess.format}'" if guess.format else "")
        if guess.labels and guess.kind is Kind.TEXT and copies_labels:
            settings = f"values: [{', '.join(map(as_yaml, dict.fromkeys(guess.labels.values())))}]"
        declared = name
        if guess.is_field and header_key(flat := name.replace(".", "_")) not in uses:
            declared, settings = flat, f"{settings}, from: {as_yaml(name)}"
        line = f"{as_yaml(declared)}: {{{settings}}}{_label_note(guess, copies_labels)}"
        if guess.kind is None:
            yield f"  # {as_yaml(name)} is stored as a type that is not read."
        elif uses[header_key(name)] > 1 or is_reserved(name):
            yield f"  # {as_yaml(name)} must be renamed in the source: its name is repeated or reserved."
        elif guess.doubt:
            yield f"  # {guess.doubt}. Then remove the # below.\n  # {line}"
        else:
            yield f"  {line}"


def _label_note(guess: ColumnGuess, copies_labels: bool) -> str:
    if not guess.labels:
        return ""
    if guess.kind is Kind.TEXT:
        return f"   # {_MAYBE_PRIVATE}" if copies_labels else "   # read as its value labels; --labels would list them"
    codes = ", ".join(f"{as_yaml(code)} = {as_yaml(label)}" for code, label in guess.labels.items())
    return (
        "   # some codes have labels: list any for no answer under `missing`"
        + f". {_MAYBE_PRIVATE}: {codes}" * copies_labels
    )
