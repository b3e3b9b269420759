"""`plb synth`, a job's `synth` key and the Python calls."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plb_engine as plb
from plb_engine.errors import InputError
from plb_engine.standalone.base import calibrate
from plb_engine.standalone.config_files import from_yaml, to_yaml
from plb_engine.synthesis.config import SynthesisConfig
from plb_engine.synthesis.dpsynth_domain import dataset_text
from plb_engine.synthesis.generation import _BATCH_ROWS
from plb_engine.synthesis.result import Synthetic
from replay import command_line
from synthesis.samples import BUDGET, CLINIC, clinic, dataset, distance, families, linked

REAL = clinic(4000)


@pytest.fixture
def described(tmp_path):
    REAL.write_parquet(tmp_path / "clinic.parquet")
    columns = {name: CLINIC[name] for name in ("site", "member", "drug", "age")}
    settings = {"name": "clinic", "source": "clinic.parquet", "unit": "row", "budget": BUDGET, "columns": columns}
    (tmp_path / "clinic.yaml").write_text(json.dumps(settings))
    return tmp_path / "clinic.yaml"


def test_repeats_and_more_rows_cost_nothing(described, tmp_path, capsys):
    def synth(name, *more):
        assert command_line("synth", described, "--epsilon", 5, "--out", tmp_path / name, *more) == 0
        return tmp_path / name

    first = synth("first.csv")
    assert synth("again.csv").read_bytes() == first.read_bytes()
    assert "'=cmd()" in pl.read_csv(first)["drug"]
    assert pl.read_csv(synth("folder", "--rows", 0) / "clinic.csv").shape == (0, 4)
    assert pl.read_csv(synth("more.csv", "--rows", _BATCH_ROWS + 5)).height == _BATCH_ROWS + 5
    more = pl.read_parquet(synth("more.parquet", "--rows", _BATCH_ROWS + 5, "--quality", "--compare"))
    real = plb.Dataset.from_yaml(described)
    assert_frame_equal(more, real.synthesize(5).sample(_BATCH_ROWS + 5))
    assert real.balance().epsilon_spent == 5
    assert "exact, local only" in capsys.readouterr().out


def test_the_command_writes_a_report_and_rows_that_read_back_as_they_were_drawn(tmp_path):
    labels = ["+/-", "-", "=1+1", "'@home", "<b>"]
    pl.DataFrame({"@sign": labels * 400, "note": labels * 400}).write_parquet(tmp_path / "real.parquet")
    columns = {"@sign": {"values": labels}, "note": {"type": "text"}}
    settings = {"name": "signs", "unit": "row", "budget": BUDGET, "columns": columns}
    (tmp_path / "signs.yaml").write_text(json.dumps({**settings, "source": "real.parquet"}))
    options = "--epsilon", 9, "--delta", 1e-6, "--mechanism", "mst", "--out", tmp_path / "rows.csv"
    assert command_line("synth", tmp_path / "signs.yaml", *options) == 0
    page = (tmp_path / "rows_report.html").read_text()
    assert all(
        text in page for text in ("signs", "Synthetic rows", " measurements</small>", "@sign, note", "The budget")
    )
    assert not pl.read_csv(tmp_path / "rows.csv")["note"].str.contains("^[=+@-]").any()
    drawn = plb.Dataset.from_yaml(tmp_path / "signs.yaml").synthesize(9, 1e-6, mechanism="mst")
    assert set(drawn.table["note"]) == set(labels)
    read_back = plb.Dataset(tmp_path / "rows.csv", **settings)
    assert drawn.compare_locally(read_back)["distance"].to_list() == [0, 0, 0]


def test_a_job_writes_rows_under_its_one_charge(described, tmp_path):
    job = {"dataset": "clinic.yaml", "budget": {"epsilon": 2}, "queries": {"n": "SELECT COUNT(*) FROM clinic"}}
    (tmp_path / "job.yaml").write_text(json.dumps({**job, "synth": {"mechanism": "mst", "weight": 3, "rows": 70}}))
    assert command_line("run", tmp_path / "job.yaml") == 0
    assert pl.read_csv(tmp_path / "reports" / "synth.csv").shape == (70, 4)
    assert plb.Dataset.from_yaml(described).balance().epsilon_spent == 2


def test_a_saved_model_gives_the_same_rows(tmp_path):
    real = dataset(REAL, CLINIC, constraints=["is_adult OR status IS NULL"], slices={"is_adult": "age >= 15"})
    result = real.synthesize(5, 1e-6, mechanism="mst", model=tmp_path / "model.json")
    loaded = Synthetic.load(tmp_path / "model.json")
    assert_frame_equal(loaded.table, result.table)
    assert_frame_equal(loaded.quality, result.quality)
    assert loaded.privacy.as_dict() == result.privacy.as_dict()
    assert not loaded.sample(100, seed=1).equals(loaded.sample(100))
    (tmp_path / "cut.json").write_text((tmp_path / "model.json").read_text().replace('"bins"', '"other"'))
    with pytest.raises(InputError, match="not a whole"):
        Synthetic.load(tmp_path / "cut.json")


def test_linked_tables_go_to_a_folder(tmp_path):
    real = linked(*families(500))
    with pytest.raises(InputError, match="Give a folder"):
        real.synthesize(1, out=tmp_path / "one.csv")
    result = real.synthesize(5, mechanism="direct", workload=[["clinic.site", "kind"]], out=tmp_path / "out")
    assert {path.name: pl.read_csv(path).height for path in result.files} == {
        f"{name}.csv": table.height for name, table in result.tables.items()
    }
    assert "kind, clinic.site" in result.quality["columns"]


def test_reports_agree_with_distances_worked_out_apart():
    real = dataset(REAL, {name: CLINIC[name] for name in ("site", "member", "age")})
    result = real.synthesize(1, 1e-6, mechanism="independent", seed=1)
    exact = dict(result.compare_locally(real).select("columns", "distance").rows())
    assert exact["site, member"] == pytest.approx(distance(REAL, result.table, ["site", "member"]))
    quality = real.synthesize(1, 1e-6, mechanism="mst", seed=1).quality
    assert 0 < quality["distance"].sum() < 1.5 * quality["noise"].sum()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"mechanism": "aims"}, "Did you mean `aim`"),
        ({"rows": -1}, "at least 0"),
        ({"rows": 10**12}, "at most"),
        ({"workload": [["site", "agee"]]}, "Did you mean `age`"),
        ({"workload": ["site"]}, "must be a list"),
        ({"workload": [[]]}, "1 to 6 columns"),
        ({"mechanism": "mst", "workload": [["site"]]}, "takes no"),
        ({"mechanism": "direct"}, "needs a `workload`"),
        ({"mechanism": "direct", "workload": [["age", "cost", "day", "seen", "drug"]]}, "past the limit"),
        ({"out": "rows.xlsx"}, "not a format"),
        ({"out": "rows.csv", "seed": 1}, "not private"),
        ({"delta": 0}, "needs a delta"),
    ],
    ids=str,
)
def test_bad_requests_are_refused_before_the_charge(settings, reason):
    real = dataset(REAL, CLINIC)
    with pytest.raises(InputError, match=reason):
        real.synthesize(1, **settings)
    assert not real.history()


DOMAIN = """
type: Schema
attributes:
  site: {type: CategoricalAttribute, possible_values: [north, south, east, "it's: 007"]}
  ward: {possible_values: [10, 20, 30]}
  member: {possible_values: [false, true]}
  age: {min_value: 0.0, max_value: 99.0, dtype: int, clip_to_range: true}
  cost: {min_value: 0, max_value: 1.5e3}
  drug: {}
  story: {max_tokens: 20}
constraints:
  - {attribute_names: [site, ward], functional_dependency: {north: 10, south: 20, east: 20}}
  - {attribute_names: [site, member], impossible_combinations: [[east, true], ["it's: 007", false]]}
"""


def test_a_dpsynth_domain_becomes_a_dataset_file_that_runs(described, tmp_path):
    (tmp_path / "domain.yaml").write_text(DOMAIN)
    described.write_text(dataset_text(tmp_path / "domain.yaml", source="clinic.parquet"))
    real = plb.Dataset.from_yaml(described)
    kinds = [column.facts.kind for column in real.spec.main.columns.values()]
    assert kinds == ["category", "category", "bool", "int", "float", "text"]
    assert real.spec.main.columns["cost"].facts.bounds == (0, 1500)
    table = real.synthesize(5, mechanism="mst", seed=1).table
    assert set(table.filter(pl.col("site") == "north")["ward"]) == {10}
    assert table.filter(pl.col("site") == "east", "member").is_empty()


@pytest.mark.parametrize("text", ["[1]", "a: {type: Unknown}", "a: {min_value: 1}", "a: {max_tokens: 3}"])
def test_a_bad_dpsynth_domain_is_refused_with_its_line(tmp_path, text):
    (tmp_path / "domain.yaml").write_text(text)
    with pytest.raises(InputError, match=r"domain\.yaml:1"):
        dataset_text(tmp_path / "domain.yaml", source=None)


def test_a_config_is_calibrated_and_then_run_on_a_frame():
    config = SynthesisConfig(
        columns={name: CLINIC[name] for name in ("site", "member")}, unit="person", mechanism="mst"
    )
    assert from_yaml(to_yaml(config)).unit == "person"
    mechanism = calibrate(config, epsilon=5, delta=1e-6, group_size=2)
    table = mechanism(REAL.with_columns(person=pl.int_range(pl.len()) // 2)).table
    assert mechanism.privacy.unit == "person"
    assert mechanism.cost.epsilon == 5
    assert distance(REAL, table, ["site", "member"]) < 0.1


@pytest.mark.parametrize("placement", [{"memory": "1MB"}, {"workers": 1}], ids=str)
def test_rows_do_not_depend_on_where_the_totals_are_made(tmp_path, placement):
    parents, visits = families(12_000)
    parents.write_parquet(tmp_path / "parents.parquet")
    visits.write_parquet(tmp_path / "visits.parquet")
    real = linked(tmp_path / "parents.parquet", tmp_path / "visits.parquet")
    here, there = (real.synthesize(1, 1e-6, mechanism="mst", seed=1, **each).tables for each in ({}, placement))
    for name, table in here.items():
        assert_frame_equal(table, there[name])


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_rows_do_not_depend_on_the_number_of_threads(monkeypatch, rows):
    visits = REAL.select("age", person=pl.row_index().sqrt().cast(pl.Int64) * 50 + pl.row_index() % 29)
    real = plb.Dataset(visits, name="visits", unit="person", budget=BUDGET, columns={"age": CLINIC["age"]})
    made = real.synthesize(5, mechanism="independent")
    monkeypatch.setattr("plb_engine.synthesis.generation._BATCH_ROWS", 200)
    drawn = []
    for threads in (1, 4):
        monkeypatch.setattr(pl, "thread_pool_size", lambda threads=threads: threads)
        drawn.append(made.sample(rows))
    assert_frame_equal(*drawn)
    assert drawn[0].height == rows and drawn[0]["person"].is_sorted()
