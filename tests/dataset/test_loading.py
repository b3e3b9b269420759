import re
from datetime import date, datetime
from fractions import Fraction
from pathlib import Path

import pytest

from dataset.tables import write
from plb_engine.dataset.catalog import sql_tables
from plb_engine.dataset.loading import load_dataset
from plb_engine.errors import InputError

SETTINGS = {
    "name": "shop",
    "source": "absent/*.parquet",
    "unit": "user_id",
    "budget": "{epsilon: 0.3, delta: 1e-5}",
    "columns": "{age: {type: int}, day: {type: date, bounds: [2026-01-01, 2026-12-31]}}",
}
MONTHLY = """{column: user_id, per: "date_trunc('month', day)"}"""


def load(folder, **changes):
    lines = [f"{key}: {value}\n" for key, value in (SETTINGS | changes).items() if value]
    return load_dataset(write(folder, "".join(lines), "d.yaml"))


def test_a_file_loads_without_its_source(tmp_path):
    spec = load(tmp_path, ledger="team/ledger.duckdb", contribution="{max_rows: 24}", constraints="[age > 3]")
    assert (spec.scope, spec.budget.epsilon, spec.budget.delta) == ("shop", Fraction(3, 10), Fraction(1, 100_000))
    assert (spec.ledger, spec.main.max_rows, spec.constraints) == (tmp_path / "team/ledger.duckdb", 24, ("age > 3",))
    assert spec.main.columns["day"].facts.bounds == (date(2026, 1, 1), date(2026, 12, 31))


def test_the_manual_s_example_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs/dataset-file.md").read_text(encoding="utf-8")
    spec = load_dataset(write(tmp_path, re.search(r"(?s)```yaml\n(.*?)```", page)[1], "d.yaml"))
    assert list(spec.main.slices) == ["age_band"]


def test_values_are_distinct_and_as_typed(tmp_path):
    write(tmp_path, "\ufeff010\r\n020\r\n\r\n", "codes.txt")
    spec = load(tmp_path, columns="{a: {values: [NO, NO, null, 9, 9.0, 007, true]}, b: {values: {file: codes.txt}}}")
    assert [column.facts.values for column in spec.main.columns.values()] == [("NO", 9, "007", "true"), ("010", "020")]


def test_a_timestamp_bound_covers_its_whole_day(tmp_path):
    spec = load(tmp_path, columns="{t: {type: timestamp, bounds: ['2026-01-01T02:00:00+02:00', 2026-01-31]}}")
    assert spec.main.columns["t"].facts.bounds == (datetime(2026, 1, 1), datetime(2026, 1, 31, 23, 59, 59, 999999))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unit": None}, "who is protected"),
        ({"unit": "row", "contribution": "{max_rows: 5}"}, "single rows"),
        ({"unit": "{column: user_id, per: nope}"}, "nope"),
        ({"budget": "{epsilon: 0}"}, "above 0"),
        ({"budget": "{epsilon: 1, delta: 1}"}, "below 1"),
        ({"budget": "{epsilon: 1, accounting: gdp}"}, "needs a delta"),
        ({"columns": "{a: {type: int, bounds: [5, 1]}}"}, "low bound above"),
        ({"columns": "{a: {type: int, bounds: [0, 1.5]}}"}, "whole number"),
        ({"columns": "{a: {type: float, bounds: [0, 1e999]}}"}, "between"),
        ({"columns": "{a: {type: float, bounds: [0]}}"}, r"\[low, high\]"),
        ({"columns": "{a: {type: text, bounds: [0, 1]}}"}, "takes no `bounds`"),
        ({"columns": "{a: {values: [1, 2], bounds: [0, 1]}}"}, "takes no `bounds`"),
        ({"columns": "{a: {type: date, bounds: [2026-02-30, 2026-03-01]}}"}, "real dates"),
        ({"columns": "{a: {type: date, format: dd/mm/yyyy}}"}, "does not describe a date"),
        ({"columns": "{a: {type: date, format: '%d/%M/%Y'}}"}, "does not describe a date"),
        ({"columns": "{a: {type: date, format: '%Q'}}"}, "does not describe a date"),
        ({"columns": "{a: {type: flaot}}"}, "Did you mean `float`"),
        ({"columns": "{a: {type: int, bound: [0, 1]}}"}, "Did you mean `bounds`"),
        ({"columns": "{a: {values: []}}"}, "at least one"),
        ({"columns": "{a: {values: [<OOD>]}}"}, "reserved"),
        ({"columns": "{__a: {type: int}}"}, "reserved"),
        ({"slices": "{AGE: age + 1}"}, "already taken"),
        ({"slices": "{old: agee > 60}"}, r"(?s)d\.yaml:6.*agee"),
        ({"slices": "{a: b, b: a}"}, r"d\.yaml:6"),
        ({"constraints": "[age + 1]"}, "conditions"),
        ({"csv": "{encoding: rot13}"}, "name of an encoding"),
        ({"tables": "{more: {source: x.csv, unit: row, columns: {a: {type: int}}}}"}, "different units"),
        ({"unit": MONTHLY, "tables": "{more: {source: x.csv, unit: id, columns: {}}}"}, "different units"),
        ({"tables": "{more: {source: x.csv, unit: id, public: true, columns: {}}}"}, "public table"),
    ],
)
def test_mistakes_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **changes)


def test_identity_follows_only_what_affects_answers(tmp_path):
    identity = load(tmp_path).identity()
    assert load(tmp_path, source="other.csv", budget="{epsilon: 9}", ledger="x.duckdb").identity() == identity
    changes = [{"unit": "row"}, {"unit": MONTHLY}, {"csv": "{decimal: ','}"}, {"slices": "{old: age > 60}"}]
    assert len({identity, *(load(tmp_path, **change).identity() for change in changes)}) == 5


def test_the_catalog_reads_only_public_tables(tmp_path):
    write(tmp_path, "Age,band\n 7.0,child\n", "ages.csv")
    lookup = "{ages: {source: ages.csv, public: true, columns: {age: {type: int}, band: {type: text}}}}"
    spec = load(tmp_path, unit=MONTHLY, tables=lookup)
    assert sql_tables(spec)["ages"].opened().public_rows.rows() == [(7, "child")]
    assert sql_tables(spec)["shop"].per == "date_trunc('month', day)"
    assert sql_tables(spec, period=date(2026, 1, 1))["shop"].per is None
