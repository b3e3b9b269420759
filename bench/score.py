"""Errors of released tables against the exact answer, pooled over repeats."""

import polars as pl
from peers.workloads import KEYS, Workload

LARGEST_CELLS = 20
HEADINGS = ("Keys", "RMSE", "Intervals hold", f"In the {LARGEST_CELLS} largest")


def score(workload: Workload, truth: pl.DataFrame, releases: list[pl.DataFrame]) -> tuple[str, ...]:
    """One text for each of HEADINGS, with a figure for each aggregate. Only released keys that exist are scored."""
    keys, names = list(workload.keys), list(workload.aggregates)
    released = pl.concat(releases, how="vertical_relaxed").cast({key: truth.schema[key] for key in keys})
    largest = pl.col(names[0]).rank("ordinal", descending=True) <= LARGEST_CELLS
    cells = released.join(truth.select(*keys, pl.col(names).name.suffix("_true"), largest=largest), on=keys)
    key_count = f"{cells.height / len(releases):,.0f}"
    if cells.is_empty() or names[0] not in released.columns:
        return key_count, "", "", ""
    rmse = " / ".join(_figure(cells.select(_rmse(name)).item()) for name in names)
    if f"{names[0]}_low" not in released.columns:
        return key_count, rmse, "", ""
    # Only a count says which cells are large.
    has_count = workload is KEYS or "n" in names
    return key_count, rmse, _coverage(cells, names), _coverage(cells.filter("largest"), names) if has_count else ""


def _rmse(name: str) -> pl.Expr:
    """NaN if any cell has no estimate, so that leaving out hard cells cannot lower the error."""
    error = pl.col(name).cast(pl.Float64) - pl.col(f"{name}_true").cast(pl.Float64)
    return error.fill_null(float("nan")).pow(2).mean().sqrt()


def _coverage(cells: pl.DataFrame, names: list[str]) -> str:
    held = (pl.col(f"{name}_true").is_between(f"{name}_low", f"{name}_high").fill_null(False) for name in names)
    return " / ".join(f"{share:.0%}" for share in cells.select(held).mean().fill_null(0).row(0))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
