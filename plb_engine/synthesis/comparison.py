"""An exact comparison of synthetic tables with the real ones. It is local only: nothing here is private."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from plb_engine.dataset.sources import open_source, reading, scan
from plb_engine.dataset.spec import DatasetSpec, TableSpec
from plb_engine.errors import InputError
from plb_engine.execution.process import private_polars
from plb_engine.synthesis.cells import has_ranges
from plb_sql.facts import Facts

LABEL = "exact, local only"
_SCHEMA = {"table": str, "columns": str, "degree": int, "distance": float, "unseen": float, "guarantee": str}
_BINS = 10


@private_polars
def compare_locally(spec: DatasetSpec, tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """For each column and pair: the total variation distance, and the share of synthetic rows unlike any real one.

    Numbers and dates are cut at the real table's deciles.
    """
    if any(
        name not in spec.tables or set(spec.tables[name].columns) - set(each.columns) for name, each in tables.items()
    ):
        raise InputError("These synthetic tables were not made from this dataset.", fix="Pass the one that they were.")
    rows = [(name, *row, LABEL) for name, frame in tables.items() for row in _distances(spec.tables[name], frame)]
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(pl.col("distance", "unseen").round(6))


def _distances(table: TableSpec, synthetic: pl.DataFrame) -> Iterator[tuple[str, int, float, float]]:
    names, source = [name for name in table.columns if name != table.unit], open_source(table)
    with reading(table.place):
        shards = source.whole()
        frames = [each for shard in shards for each in scan(shard, names, integer_units=False, flags=False)]
        real = pl.concat(frames).collect()
    codes = {name: _codes(real[name], synthetic[name], table.columns[name].facts) for name in names}
    for columns in (each for degree in (1, 2) for each in itertools.combinations(names, degree)):
        cell = np.ravel_multi_index([codes[name] for name in columns], [codes[n].max(initial=0) + 1 for n in columns])
        held, cell = np.unique(cell, return_inverse=True)
        ours, theirs = (
            np.bincount(part, minlength=len(held)) / max(len(part), 1) for part in np.split(cell, [len(real)])
        )
        yield ", ".join(columns), len(columns), np.abs(ours - theirs).sum() / 2, theirs[ours == 0].sum()


def _codes(real: pl.Series, synthetic: pl.Series, facts: Facts) -> np.ndarray:
    """The real rows' codes and then the synthetic rows', with 0 for NULL."""
    if not has_ranges(facts):
        return pl.concat([real.cast(pl.String), synthetic.cast(pl.String)]).rank("dense").fill_null(0).to_numpy()
    both = pl.concat([real.clip(*facts.bounds) if facts.bounds else real, synthetic]).to_physical()
    known = both.head(len(real)).drop_nulls().sort()
    cuts = known.gather(np.arange(1, _BINS) * len(known) // _BINS) if len(known) else known
    return np.where(both.is_null(), 0, cuts.search_sorted(both, side="left").to_numpy() + 1)
