"""Read a prediction table for the exact modes, and refuse by name whatever would be misread."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from plb_engine.dataset.batches import gathered
from plb_engine.dataset.cells.ids import clean_unit
from plb_engine.dataset.cells.numbers import BITS, EITHER_MARK, clean_float, fits_int64
from plb_engine.dataset.cells.text import clean_text, folded, is_blank, only, spelt
from plb_engine.dataset.cleaning import column
from plb_engine.dataset.failures import reading
from plb_engine.dataset.headers import header_key
from plb_engine.dataset.parts import SourcePart
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import ColumnSpec, TableSpec
from plb_engine.dataset.stored import list_columns
from plb_engine.errors import InputError
from plb_engine.evaluation.slice_expressions import columns_mentioned, expression_labels
from plb_engine.evaluation.table_settings import TableSettings, prediction_column
from plb_sql.facts import Facts, Kind

ID, UNIT, SPLIT, TARGET, TARGET_WORD, ROW = "id", "unit", "split", "target", "target_word", "row"
_NO_VALUE = r"(?i)^\s*(?:#?n/?a|<na>|null|\\N)\s*$"
_UNREADABLE = "unreadable "


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """One source's cells under names that say their role. A target is a number, or else a word."""

    place: str
    rows: pl.DataFrame

    def refuse_any(self, is_bad: pl.Expr, name: str, problem: str, fix: str) -> None:
        """The first bad row is given by number, because a cell is private."""
        bad = self.rows.select(pl.col(ROW).filter(is_bad)).to_series()
        if len(bad):
            where = f"{len(bad):,} rows, first in " if len(bad) > 1 else ""
            reason = f"Column `{name}` has {problem} in {where}data row {bad.sort()[0]:,}."
            raise InputError(reason, place=self.place, fix=fix, code="bad-predictions")


def number_column(name: str) -> str:
    return f"number {name}"


def slice_column(name: str) -> str:
    return f"slice {name}"


def read_table(path: str, settings: TableSettings) -> PredictionTable:
    numbers = list(dict.fromkeys([*settings.predictions, *filter(None, [settings.baseline])]))
    stored = list_columns(path, [settings.target, *numbers], settings.csv)
    has_id = settings.requires_id or header_key(settings.sample_id or "") in map(header_key, stored)
    ids = {role: name for role, name in ((ID, has_id and settings.sample_id), (UNIT, settings.unit)) if name}
    mentioned = columns_mentioned(settings.slice_expressions.values(), stored)
    texts = {slice_column(name): name for name in settings.slice_columns}
    texts |= {f"text {name}": name for name in mentioned} | ({SPLIT: settings.split} if settings.split else {})
    names = list(dict.fromkeys([settings.target, *numbers, *ids.values(), *texts.values()]))
    specs = {name: ColumnSpec(name, Facts(Kind.TEXT)) for name in [*names, *settings.metadata]}
    specs |= {name: prediction_column(name) for name in numbers}
    # Rows with no unit are counted and warned of here, where exact counts may be shown.
    spec = TableSpec("", (path,), specs, settings.unit, csv=settings.csv, place=path, expects_missing_ids=True)
    batches, decimal = [], settings.csv.decimal or EITHER_MARK
    for part in open_source(spec).parts:
        with reading(path):
            cells = _cells(part, settings.target, numbers, ids, texts, decimal)
            batches += [rows.select(cells) for rows in gathered(each.collect() for each in part.read(names, {}))]
    rows = pl.concat(batches, how="vertical_relaxed")
    is_filled = pl.any_horizontal(pl.selectors.all().exclude(pl.Boolean).is_not_null())
    table = PredictionTable(path, rows.with_columns(filled=is_filled).with_row_index(ROW, 1))
    for name in numbers:
        fix = 'Correct the cell. If a comma is the decimal mark, say so with `csv: {decimal: ","}` or --decimal.'
        table.refuse_any(pl.col(_UNREADABLE + name), name, "text that is no number", fix)
    rows = table.rows if table.rows["filled"].all() else table.rows.filter("filled")
    known = rows.select(column(f"text {name}").cast(pl.String).alias(name) for name in mentioned)
    labels = [
        expression_labels(name, sql, known, stored, decimal).alias(slice_column(name))
        for name, sql in settings.slice_expressions.items()
    ]
    return PredictionTable(
        path, rows.drop(pl.selectors.boolean() | pl.selectors.starts_with("text ")).with_columns(labels)
    )


def _cells(
    part: SourcePart,
    target: str,
    numbers: Sequence[str],
    ids: dict[str, str],
    texts: dict[str, str],
    decimal: str | None,
) -> list[pl.Expr]:
    def number(name: str) -> pl.Expr:
        return clean_float(column(name), part.dtype(name), decimal)

    def word(name: str) -> pl.Expr:
        """What a cell says, if it is neither a number nor a usual sign for no value."""
        if part.dtype(name).is_numeric():
            return pl.lit(None, pl.String)
        rest = spelt(only(number(name).is_null(), column(name)), part.dtype(name))
        return clean_text(only(~is_blank(rest) & ~rest.str.contains(_NO_VALUE), rest))

    def text(name: str) -> pl.Expr:
        return clean_text(spelt(column(name), part.dtype(name)))

    def identifier(role: str, name: str) -> pl.Expr:
        if fits_int64(part.dtype(name)):
            return column(name).cast(pl.Int64)
        return (
            clean_unit(column(name), part.dtype(name), None if decimal == EITHER_MARK else decimal)
            if role == UNIT
            else _digest(text(name))
        )

    return [
        number(target).alias(TARGET),
        word(target).cast(pl.Categorical).alias(TARGET_WORD),
        *(number(name).alias(number_column(name)) for name in numbers),
        *(word(name).is_not_null().alias(_UNREADABLE + name) for name in numbers),
        *(identifier(role, name).alias(role) for role, name in ids.items()),
        *(text(name).cast(pl.Categorical).alias(role) for role, name in texts.items()),
    ]


def _digest(text: pl.Expr) -> pl.Expr:
    """A whole number itself, or else 127 bits that stand for the id. Long ids would take most of the memory."""
    high, low = (text.hash(seed).cast(pl.Int128) for seed in (1, 2))
    whole = only(text.str.contains("^(?:0|-?[1-9][0-9]{0,18})$"), text).cast(pl.Int128, strict=False)
    return pl.coalesce(whole, only(text.is_not_null(), high * 2**63 + low // 2))


def label_identity(label: pl.Expr) -> pl.Expr:
    """Equal for the spellings that a dataset file's `values` would take for one."""
    return (
        folded(label.cast(pl.String))
        .str.replace(r"^(-?[0-9]+)\.0+$", "${1}")
        .replace({word: str(bit) for word, bit in BITS.items()})
    )


def in_one_spelling(labels: pl.Series) -> pl.Series:
    """Each label as most of its rows spell it."""
    uses = labels.rename("label").drop_nulls().value_counts().with_columns(pl.col("label").cast(pl.String))
    uses = uses.sort("count", "label", descending=[True, False])
    uses = uses.with_columns(usual=pl.col("label").first().over(label_identity(pl.col("label"))))
    if uses["usual"].equals(uses["label"]):
        return labels
    return labels.cast(pl.String).replace(uses["label"], uses["usual"]).cast(pl.Categorical)
