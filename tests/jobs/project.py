"""A small shop with a job file, and the command line run in this process."""

import json
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from plb_cli.main import main
from plb_engine.api import Dataset
from plb_engine.jobs.job import Job

POLICY = {"schema_version": "release-policy/v1", "id": "shop-2026", "enabled": True, "require_privacy_audit": False}
BY_SITE = "SELECT site, COUNT(*) AS n FROM shop GROUP BY site"
MONTHLY = {"column": "customer", "per": "date_trunc('month', day)"}
EXACT = {"epsilon": 1e6}


def purchases(people=300):
    """Two rows a person, in March and April. Only three people shop in the west."""
    person = pl.int_range(2 * people, eager=True) // 2
    return pl.DataFrame({"customer": person}).with_columns(
        site=pl.when(pl.col("customer") < 3)
        .then(pl.lit("west"))
        .when(pl.col("customer") % 3 == 0)
        .then(pl.lit("north"))
        .otherwise(pl.lit("south")),
        product=pl.when(pl.col("customer") < 3).then(pl.lit("a rare product name")).otherwise(pl.lit("bread")),
        amount=pl.col("customer") % 50,
        day=pl.Series([date(2026, 3, 9), date(2026, 4, 2)] * people),
    )


@dataclass
class Project:
    folder: Path
    stem: str = "job"

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.dataset, self.job = self.folder / "dataset.yaml", self.folder / f"{self.stem}.yaml"
        self.out = self.folder / "reports"
        self.receipt = self.out / f"{self.stem}_receipt.json"
        self.export = self.out / f"{self.stem}_receipt.shareable.json"
        self.audit = self.out / f"{self.stem}_receipt.shareable.release-audit.json"
        self.report, self.page = self.out / f"{self.stem}_report.html", self.export.with_suffix(".html")
        self.write_rows(purchases())
        self.write_dataset()
        self.write_job()

    def write_rows(self, rows):
        rows.write_parquet(self.folder / "shop.parquet")

    def write_dataset(self, **changes):
        columns = {
            "site": {"values": ["north", "south", "west"]},
            "product": {"type": "text"},
            "amount": {"type": "float", "bounds": [0, 50]},
            "day": {"type": "date", "bounds": ["2026-01-15", "2026-12-31"]},
        }
        settings = {"name": "shop", "source": "shop.parquet", "unit": "customer", "columns": columns}
        self.dataset.write_text(json.dumps({**settings, "budget": {"epsilon": 1e7, "delta": 1e-5}, **changes}))

    def write_job(self, **changes):
        """A key set to None is left out."""
        settings = {"dataset": "dataset.yaml", "budget": EXACT, "queries": {"spend": BY_SITE}, "release": POLICY}
        self.job.write_text(json.dumps({k: v for k, v in (settings | changes).items() if v is not None}, indent=1))

    def run(self, **options):
        return Job.from_yaml(self.job).run(**options)

    def shareable(self, *queries):
        return [*(self.out / f"{name}.shareable.csv" for name in queries), self.export.with_suffix(".xlsx")]

    def charges(self, period=None):
        return Dataset.from_yaml(self.dataset).balance(period).entries

    def outputs(self):
        return sorted(path.name for path in self.out.glob("*"))


def read(path):
    return json.loads(path.read_text())


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def plb(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["plb", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shop(tmp_path):
    return Project(tmp_path)
