"""Write a made-up event log with the skew of real ones.

People's activity is log-normal and most of their events are at a home site. Sites and products follow Zipf's law.
Amounts are log-normal and rise with age.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from peers.workloads import MONTHS, SITES

PRODUCTS = 200_000
MEAN_AGE = 44
SHARE_AT_HOME = 0.8
SHARE_PER_GIANT = 0.02
ROWS_PER_BATCH = 1_000_000
ROWS_PER_ROW_GROUP = 500_000


@dataclass(frozen=True)
class Shape:
    rows: int
    ids: str = "int"
    one_row_each: bool = False
    giants: int = 0
    sort: bool = False
    seed: int = 0


def write_events(shape: Shape, path: Path) -> None:
    """Write CSV or Parquet, by the path's ending. The file appears only once it is whole."""
    events = pl.concat(_batches(shape))
    if shape.sort:
        events = events.sort("user_id")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    if path.suffix == ".csv":
        events.write_csv(partial)
    else:
        events.write_parquet(partial, compression="snappy", row_group_size=ROWS_PER_ROW_GROUP, use_pyarrow=True)
    partial.replace(path)


def _batches(shape: Shape) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(shape.seed)
    people = shape.rows if shape.one_row_each else max(shape.rows // 10, 1)
    ids = _ids(rng, people, shape.ids)
    homes = _sites(rng, people)
    ages = rng.normal(MEAN_AGE, 17, people).clip(18, 95).astype(np.int32)
    owners = np.arange(people) if shape.one_row_each else _owners(rng, people, shape)
    for start in range(0, shape.rows, ROWS_PER_BATCH):
        owner = owners[start : start + ROWS_PER_BATCH]
        size = len(owner)
        site = np.where(rng.random(size) < SHARE_AT_HOME, homes[owner], _sites(rng, size))
        product = pl.Series(_zipf(rng, PRODUCTS, 1.05, size))
        yield pl.DataFrame(
            {
                "user_id": ids.gather(owner),
                "site": pl.Series(SITES).gather(site),
                "month": rng.choice(np.array(MONTHS, dtype=np.int32), size),
                "age": ages[owner],
                "product": "sku-" + product.cast(pl.String).str.zfill(6),
                "amount": rng.lognormal(3 + (ages[owner] - MEAN_AGE) / 100, 0.9).round(2),
            }
        )


def _owners(rng: np.random.Generator, people: int, shape: Shape) -> NDArray[np.int64]:
    """The person behind each row, in random order."""
    activity = rng.lognormal(0, 1, people)
    shares = activity / activity.sum() * (1 - shape.giants * SHARE_PER_GIANT)
    shares[: shape.giants] += SHARE_PER_GIANT
    return rng.permutation(np.repeat(np.arange(people), rng.multinomial(shape.rows, shares / shares.sum())))


def _ids(rng: np.random.Generator, people: int, kind: str) -> pl.Series:
    if kind == "uuid":
        digits = pl.Series(np.frombuffer(rng.bytes(16 * people).hex().encode(), dtype="S32")).cast(pl.String)
        return digits.str.replace("(.{8})(.{4})(.{4})(.{4})(.{12})", "$1-$2-$3-$4-$5")
    # Sparse, so that no engine can use an id as an array index.
    numbers = pl.Series(10**7 + rng.choice(8_000 * people, people, replace=False))
    return "user-" + numbers.cast(pl.String) if kind == "text" else numbers


def _sites(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
    return _zipf(rng, len(SITES), 0.8, size)


def _zipf(rng: np.random.Generator, choices: int, exponent: float, size: int) -> NDArray[np.int64]:
    weights = np.arange(1, choices + 1) ** -exponent
    return rng.choice(choices, size, p=weights / weights.sum())


def count(text: str) -> int:
    """A positive whole number on the command line, which may be written as 1e7."""
    number = int(float(text))
    if number < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=count)
    parser.add_argument("out", type=Path, help="a .parquet or .csv file")
    parser.add_argument("--ids", choices=["int", "text", "uuid"], default="int")
    parser.add_argument("--sort", action="store_true", help="keep each person's rows together")
    parser.add_argument("--seed", type=int, default=0)
    activity = parser.add_mutually_exclusive_group()
    activity.add_argument("--one-row-each", action="store_true", help="as many people as rows")
    activity.add_argument(
        "--giants", type=int, default=0, choices=range(50), metavar="N", help="N people each own 2%% of the rows"
    )
    options = vars(parser.parse_args())
    out = options.pop("out")
    write_events(Shape(**options), out)


if __name__ == "__main__":
    main()
