"""Slices written in SQL, for tables that have no dataset file. Column types come from the cells, so this is local."""

import re
from collections.abc import Iterable

import polars as pl

from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.cleaning import parsed
from plb_engine.dataset.expressions import compile_setting
from plb_engine.dataset.spec import ColumnSpec
from plb_engine.errors import InputError
from plb_engine.evaluation.predictions import require_few_labels
from plb_sql.facts import Facts, Kind, Table

_BYTES_A_BATCH = 1 << 24
_NO_VALUE = r"(?i)^(?:#?n/?a|<na>|nan|null)$"


def columns_mentioned(expressions: Iterable[str], stored: Iterable[str]) -> list[str]:
    text = " ".join(expressions)
    return [name for name in stored if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)]


def constant_slice(name: str) -> InputError:
    return InputError(f"The slice `{name}` is the same for every row.", fix="Make it depend on a column.")


def expression_labels(
    name: str, sql: str, cells: pl.DataFrame, stored: Iterable[str], decimal: str | None
) -> pl.Series:
    """`cells` has the columns that are mentioned. The other stored ones serve only to suggest a misspelt name."""
    from plb_sql.compiler import made_of_a_row  # Slow to import, and most evaluations hold no SQL.

    typed = [_typed(each, decimal) for each in cells]
    facts = dict.fromkeys(stored, Facts(Kind.TEXT)) | {values.name: Facts(kind) for values, kind in typed}
    table = Table("predictions", facts)
    value = compile_setting(sql, table, f"slice {name}")
    if not value.columns:
        raise constant_slice(name)
    rows = pl.DataFrame([values for values, _ in typed])
    label, batches = spelt(value.expr, value.facts.dtype).cast(pl.Categorical), []
    seen = pl.Series(dtype=pl.Categorical)
    # SQL limits what is made of one row, so a few rows at a time make little.
    for batch in rows.iter_slices(max(_BYTES_A_BATCH // made_of_a_row([sql], table)[0], 1)):
        batches.append(batch.with_columns(__label=label)["__label"])
        seen = seen.append(batches[-1]).unique()
        require_few_labels(name, len(seen))
    return pl.concat([seen.clear(), *batches])


def _typed(cells: pl.Series, decimal: str | None) -> tuple[pl.Series, Kind]:
    """The first kind that reads every filled cell."""

    def read(text: pl.Series, kind: Kind) -> pl.Series:
        spec = ColumnSpec(text.name, Facts(kind))
        return text.to_frame().select(parsed(spec, pl.String(), decimal).alias(text.name)).to_series()

    distinct = cells.drop_nulls().unique()
    distinct = distinct.filter(~distinct.str.contains(_NO_VALUE))
    kinds = [Kind.FLOAT, Kind.TIMESTAMP]
    if distinct.str.contains(r"(?i)^(?:true|false)$").all():
        kinds.insert(0, Kind.BOOL)
    if distinct.str.contains(r"^[+-]?[0-9]{1,18}$").all():
        kinds.insert(0, Kind.INT)
    kind = next((kind for kind in kinds if not read(distinct, kind).null_count()), Kind.TEXT)
    return read(cells, kind), kind
