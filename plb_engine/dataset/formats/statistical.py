"""Stata, SPSS and SAS files. The codes that a file itself marks as missing are NULL."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import polars as pl

from plb_engine.dataset.cells.labels import clean_category, is_missing_code
from plb_engine.dataset.cells.numbers import clean_bool
from plb_engine.dataset.cells.shortcuts import apply
from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.failures import optional_module
from plb_engine.dataset.formats.request import ColumnRequest
from plb_engine.dataset.formats.snapshot import SnapshotReader, snapshot
from plb_engine.dataset.spec import ColumnSpec
from plb_sql.facts import OOD, Kind

_FUNCTIONS = {"Stata": "read_dta", "SPSS": "read_sav", "SAS": "read_sas7bdat", "SAS transport": "read_xport"}
STATISTICAL_KINDS = tuple(_FUNCTIONS)
_CHUNK_CELLS = 1_500_000
"""The library holds each cell as a Python object, and may have to pass over all earlier rows to reach a chunk."""


def open_statistical(path: str, kind: str, request: ColumnRequest) -> SnapshotReader:
    read = _reading(path, kind, request.table.csv.encoding)
    _, about = read(metadataonly=True)
    names = request.picked(about.column_names) or about.column_names[:1]
    labels = value_labels(path, kind, request.table.csv.encoding)
    words = {name: _words(labels[name], spec) for name in names if name in labels and (spec := _spec(name, request))}
    singles = [name for name in names if about.readstat_variable_types[name] == "float"]

    def frames() -> Iterator[pl.DataFrame]:
        size = max(_CHUNK_CELLS // len(names), 1)
        for offset in count(0, size):
            rows, _ = read(usecols=names, row_offset=offset, row_limit=size)
            if rows.height or not offset:
                rows = rows.with_columns(rows[name].cast(pl.Float32) for name in singles if rows[name].dtype.is_float())
                yield rows.with_columns(_labelled(rows[name], each) for name, each in words.items() if each)
            if rows.height < size:
                return

    return snapshot(path, about.column_names, frames(), request)


def value_labels(path: str, kind: str, encoding: str | None = None) -> dict[str, dict[str, str]]:
    """For each labelled column, the label of each code as `spelt`. SAS keeps them in a catalog beside the table."""
    _, about = _reading(path, kind, encoding)(metadataonly=True)
    sets = about.value_labels
    catalogs = [os.path.splitext(path)[0] + ".sas7bcat", os.path.join(os.path.dirname(path), "formats.sas7bcat")]
    if kind.startswith("SAS") and (catalog := next(filter(os.path.exists, catalogs), None)):
        sets = (
            optional_module("pyreadstat", "statfiles", path)
            .read_sas7bcat(catalog, output_format="polars")[1]
            .value_labels
        )
    named = {
        column: sets.get(name) or sets.get(name.rstrip("0123456789."))
        for column, name in about.variable_to_label.items()
    }
    return {column: {_code(code): label for code, label in each.items()} for column, each in named.items() if each}


def _reading(path: str, kind: str, encoding: str | None) -> Callable[..., Any]:
    function = getattr(optional_module("pyreadstat", "statfiles", path), _FUNCTIONS[kind])
    return partial(function, path, output_format="polars", encoding=encoding)


def _code(code: object) -> str:
    return str(int(code) if isinstance(code, float) and code.is_integer() else code)


def _spec(stored: str, request: ColumnRequest) -> ColumnSpec | None:
    """Ids keep their codes: two people may have one name."""
    names = [name for name in request.declared_as(stored) if name != request.table.unit]
    return next((request.table.columns[name] for name in names if name in request.table.columns), None)


def _words(labels: Mapping[str, str], spec: ColumnSpec) -> dict[str, str]:
    """The codes that are read as their labels. The dataset file and a code's own label decide, and no row does."""
    codes, words, text = pl.Series(list(labels)), pl.Series(list(labels.values())), pl.String()
    is_used = pl.Series([spec.facts.kind is Kind.TEXT] * len(codes))
    if spec.facts.kind is Kind.BOOL:
        is_used = apply(lambda cell: clean_bool(cell, text, None), words).is_not_null()
    elif spec.facts.kind is Kind.CATEGORY and len(spec.numbers) < len(spec.facts.labels):
        is_used = apply(lambda cell: clean_category(cell, text, spec, None), codes).eq_missing(OOD)
    code_is_missing, word_is_missing = (
        apply(lambda cell: is_missing_code(cell, text, spec.missing, None), each) for each in (codes, words)
    )
    is_used = (is_used | word_is_missing) & ~code_is_missing
    return dict(zip(codes.filter(is_used), words.filter(is_used), strict=True))


def _labelled(codes: pl.Series, words: Mapping[str, str]) -> pl.Series:
    return apply(lambda code: spelt(code, codes.dtype).replace(words), codes).alias(codes.name)
