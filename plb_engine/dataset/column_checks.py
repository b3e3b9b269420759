"""Whether some cells of a number, date or boolean column can be read as declared, and if not, the fix."""

import polars as pl

from plb_engine.dataset.cells.numbers import grouped_pattern
from plb_engine.dataset.cells.text import is_blank, spelt
from plb_engine.dataset.cleaning import column, parsed, without_codes
from plb_engine.dataset.date_checks import century_problem
from plb_engine.dataset.spec import ColumnSpec
from plb_sql.facts import Kind

_USUAL_BLANKS = r"(?i)^(?:#?n/?a|<na>|nat|null|none|\\N|[-.?]|#name\?|#[a-z/0]+!)$"
_SPACES = "\\s'\N{RIGHT SINGLE QUOTATION MARK}"
_COMMA_THOUSANDS = grouped_pattern("," + _SPACES, ".")
_POINT_THOUSANDS = grouped_pattern("." + _SPACES, ",")
DAY_AND_MONTH = r"^[0-9]{1,2}([-/. ])[0-9]{1,2}[-/. ]([0-9]{4}|[0-9]{2})\b"
_NUMBER_WITH_A_SIGN = r"^-?\p{Sc}\s*-?[0-9][0-9.,]*$|^-?[0-9][0-9.,]*\s*(?:[\p{Sc}%]|\p{L}{1,5})$"
_SAY_COMMA = '`csv: {decimal: ","}`'
_SAY_POINT = '`csv: {decimal: "."}`'


def filled_cells(rows: pl.DataFrame, spec: ColumnSpec, decimal: str | None) -> pl.DataFrame:
    """The `text` of each cell that says something, its `value`, and whether it is `readable`."""
    rows = rows[spec.name].to_frame()
    dtype, text = rows.schema[spec.name], pl.col("text")
    rows = rows.select(without_codes(spec, dtype, decimal)) if spec.missing else rows
    cells = rows.select(
        text=spelt(column(spec.name), dtype).str.strip_chars(), value=parsed(spec, dtype, decimal)
    ).with_columns(readable=pl.col("value").is_not_null())
    return cells.filter(~is_blank(text), ~text.str.contains(_USUAL_BLANKS))


def column_problem(spec: ColumnSpec, cells: pl.DataFrame, decimal: str | None) -> tuple[str, str] | None:
    """Why some `filled_cells` would be misread, and the fix."""
    kind, text = spec.facts.kind, cells["text"]
    unread = text.filter(~cells["readable"])
    problem = None
    if spec.takes_either_mark and decimal is None and (text.str.contains(",[^.]*$") & cells["readable"]).any():
        if text.str.contains(r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$").any():
            problem = "has decimal commas, and numbers that could be thousands", f"Add {_SAY_COMMA}."
    elif kind in (Kind.INT, Kind.FLOAT):
        problem = _number_marks(text, kind) if decimal is None else _other_decimal(text, unread, decimal)
    elif kind in (Kind.DATE, Kind.TIMESTAMP):
        problem = _date_spelling(text, unread, spec.format) or century_problem(spec, text)
    if problem is None and 2 * len(unread) > len(text):
        advice = "Correct its `type` or `format`" if kind in (Kind.DATE, Kind.TIMESTAMP) else "Correct its `type`"
        if kind in (Kind.INT, Kind.FLOAT) and 2 * len(_matching(unread, _NUMBER_WITH_A_SIGN)) > len(text):
            return "has units or currency signs beside its numbers", "Export it again with plain numbers."
        problem = f"is mostly not readable as {kind}", f"{advice}, or list the codes for no value under `missing`."
    return problem


def _matching(text: pl.Series, pattern: str) -> pl.Series:
    return text.filter(text.str.contains(pattern))


def _is_habit(spelling: pl.Series, rivals: pl.Series, text: pl.Series) -> bool:
    """Whether a spelling is the file's own: it is used by most cells, or for several values and more than its rival."""
    return 2 * len(spelling) > len(text) or (spelling.n_unique() > 1 and len(spelling) > len(rivals))


def _number_marks(text: pl.Series, kind: Kind) -> tuple[str, str] | None:
    grouped = _matching(text, _COMMA_THOUSANDS)
    commas = _matching(text, rf"^[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?$|^[+-]?[0-9.{_SPACES}]+,[0-9]+$")
    points = _matching(text, r"^[+-]?[0-9]*\.[0-9]+$")
    point_grouped = _matching(text, grouped_pattern(".", ","))
    large = _matching(text, r"^[+-]?[0-9]{4,}(?:\.[0-9]*)?$")
    if _is_habit(commas.filter(~commas.str.contains(_COMMA_THOUSANDS)), points, text):
        return "has decimal commas", f"Add {_SAY_COMMA} to the dataset file."
    if _is_habit(grouped, large, text):
        fix = f"Add {_SAY_POINT} to the dataset file if 1,234 is over a thousand, or {_SAY_COMMA} if it is not."
        return "has thousands marks or decimal commas", fix
    # Among whole numbers, 1.234 is more likely a thousand and more than a fraction.
    fractions = points.filter(~points.str.contains(_POINT_THOUSANDS))
    all_small_are_whole = fractions.is_empty() and (kind is Kind.INT or len(point_grouped) < len(text) / 2)
    if all_small_are_whole and _is_habit(point_grouped.filter(~point_grouped.str.ends_with(".000")), large, text):
        fix = f"Add {_SAY_COMMA} to the dataset file if 1.234 is over a thousand, or {_SAY_POINT} if it is not."
        return "may have points as thousands marks", fix
    return None


def _other_decimal(text: pl.Series, unread: pl.Series, decimal: str) -> tuple[str, str] | None:
    other = "," if decimal == "." else "."
    rivals = _matching(text, rf"[{decimal}][0-9]*$")
    contrary = _matching(text, rf"^[+-]?[0-9.,{_SPACES}]*[{other}](?:[0-9]{{1,2}}|[0-9]{{4,}})$")
    if _is_habit(contrary, rivals, text):
        return "does not use the declared decimal mark", f"Change it to {_SAY_POINT if other == '.' else _SAY_COMMA}."
    return None


def _date_spelling(text: pl.Series, unread: pl.Series, pattern: str | None) -> tuple[str, str] | None:
    """Excel converts only the dates that it can read, so even a fifth in another spelling is refused."""

    def is_common(cells: pl.Series) -> bool:
        return 2 * len(cells) > len(text) or (cells.n_unique() > 1 and 5 * len(cells) > len(text))

    if is_common(cells := _matching(unread, DAY_AND_MONTH)):
        mark, year = (cells.str.extract(DAY_AND_MONTH, group).mode().sort()[0] for group in (1, 2))
        end = f"{mark}%{'Y' if len(year) == 4 else 'y'}"
        fix = f"Add `format: '%d{mark}%m{end}'` to it for day first, or `format: '%m{mark}%d{end}'` for month first."
        return (
            "has dates that do not fit its `format`" if pattern else "has dates with the day or the month first"
        ), fix
    if is_common(_matching(unread, r"^[0-9]+(?:[.,][0-9]+)?$")):
        fix = "Add `format: excel` to it for a spreadsheet's days, `format: unix` for seconds, or `format: unix_ms`."
        return "has serial numbers in place of dates", fix
    return None
