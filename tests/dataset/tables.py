"""Small tables for the dataset tests."""

import polars as pl

from plb_engine.dataset.loading import build_dataset
from plb_engine.dataset.sources import open_source, reading, scan


def table(source, columns, **settings):
    defaults = {"name": "t", "source": source, "unit": "row", "budget": {"epsilon": 1}, "columns": columns}
    return build_dataset(defaults | settings).main


def collect(source, shards=None, columns=None, flags=False, **options):
    columns = source.table.columns if columns is None else columns
    options = {"integer_units": source.integer_units, "flags": flags, **options}
    with reading("test"):
        return pl.concat([rows for s in shards or source.whole() for rows in scan(s, columns, **options)]).collect()


def read(source, columns, **settings):
    return collect(open_source(table(source, columns, **settings)))


def write(folder, content, name="t.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
