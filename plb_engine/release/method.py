"""An exported table's method in words."""

from plb_engine.release.formats.job import ExportedColumn, ExportedTable


def method_sentences(table: ExportedTable) -> list[str]:
    if not (method := table.method):
        return []
    whole = f"It has {method.noise.title()} noise, and {method.share_of_budget * 100:.3g}% of the release's budget."
    return [whole, *(f"{each.column}: {'; '.join(facts)}." for each in method.columns if (facts := _facts(each)))]


def _facts(column: ExportedColumn) -> list[str]:
    ranges = " and ".join(" to ".join(map(_number, ends)) for ends in column.value_bounds)
    rows = "one row's worth" if column.unit_bound == 1 else f"{_number(column.unit_bound or 0)} rows' worth"
    return [
        *[f"its interval typically reaches {_number(column.typical_error or 0)}"] * (column.typical_error is not None),
        *[f"a unit adds at most {rows}"] * (column.unit_bound is not None),
        *[f"a unit's value or weight counts for at most {_number(column.unit_clip or 0)}"] * bool(column.unit_clip),
        *[f"values are clamped to {ranges}"] * bool(ranges),
    ]


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.10g}"
