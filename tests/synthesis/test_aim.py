"""What AIM adds to a graph: raked pairs, edges and empty cells; and its settings."""

import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plb_engine as plb
from plb_engine.execution.marginals import count_marginals
from plb_engine.synthesis import raked_model
from plb_engine.synthesis.estimation import GraphicalModel, NoisyMarginal
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.raked_model import RakedModel, completed
from plb_engine.synthesis.sampling import sample
from plb_engine.synthesis.synthesizers import aim
from replay import check_neighbours, command_line
from synthesis.samples import BUDGET, dataset, distance

RNG, ROWS = np.random.default_rng(0), 20_000
HIDDEN = RNG.normal(size=ROWS)
TANGLED = pl.DataFrame({name: np.digitize(HIDDEN + RNG.normal(size=ROWS), [-1, 0, 1]) for name in "abcde"})
LEVELS = {name: {"values": [0, 1, 2, 3]} for name in TANGLED.columns}
AGE = RNG.integers(0, 90, ROWS)
TOWN = pl.DataFrame({"age": AGE, "married": (AGE >= 17) & (RNG.random(ROWS) < 0.6), "own": RNG.random(ROWS) < 0.5})
FACTS = {"age": {"type": "int", "bounds": [0, 99]}, "married": {"type": "bool"}, "own": {"type": "bool"}}


def relations(made):
    return [each.clique for each in made.models[0].measurements if len(each.clique) > 1]


@pytest.mark.parametrize("rows", [0, 500, 10_000, 30_000])
def test_raking_finds_the_joint_table_that_has_the_measured_pairs(rows):
    logs = np.random.default_rng(1).normal(0, 0.5, (3, 3, 3))
    joint = np.exp(logs[0][:, :, None] + logs[1][:, None, :] + logs[2][None, :, :])
    joint /= joint.sum()
    cliques = [*itertools.combinations(range(3), 1), *itertools.combinations(range(3), 2)]
    counts = [joint.sum(tuple({0, 1, 2} - set(clique))).ravel() * 10_000 for clique in cliques]
    measured = [NoisyMarginal(clique, own, np.ones(len(own))) for clique, own in zip(cliques, counts, strict=True)]
    model = completed(GraphicalModel([3] * 3, {m.clique: np.log(m.counts) for m in measured[:3]}), measured)
    drawn = np.zeros((3, 3, 3))
    np.add.at(drawn, tuple(sample(model, rows, np.random.default_rng(2))), 1)
    assert drawn.sum() == rows and np.abs(drawn - joint * rows).max() <= 2 + rows / 200
    np.testing.assert_allclose(model.marginals[0, 1], counts[3] / 10_000, atol=1e-3)


def test_a_large_draw_is_not_thrown_by_cells_that_the_first_pool_lacked(monkeypatch):
    monkeypatch.setattr(raked_model, "_POOL_ROWS", (4000, 4000))
    rng, sizes = np.random.default_rng(0), [20] * 6
    real = list(np.minimum(rng.geometric(0.3, (6, 1500)) - 1, 19))
    cliques = [*itertools.combinations(range(6), 1), *itertools.combinations(range(6), 2)]
    exact = zip(cliques, count_marginals(real, sizes, cliques), strict=True)
    measured = [NoisyMarginal(clique, 1000.0 * own, np.ones(len(own))) for clique, own in exact]
    model = completed(GraphicalModel(sizes, {m.clique: np.log(m.counts + 1) for m in measured[:6]}), measured)
    drawn = count_marginals(list(sample(model, 30_000, rng)), sizes, cliques)
    assert max(np.abs(own / 30_000 - m.counts / 1.5e6).sum() / 2 for own, m in zip(drawn, measured, strict=True)) < 0.04


def test_pairs_that_the_model_has_no_room_for_are_kept_all_the_same(tmp_path):
    made = dataset(TANGLED, LEVELS).synthesize(20, 1e-6, max_model_cells=100, max_rounds=4)
    graph = made.models[0].graph
    assert isinstance(graph, RakedModel) and model_cells(graph.sizes, graph.potentials) <= 100
    assert len(relations(made)) <= 10 + 4
    assert max(distance(TANGLED, made.table, list(pair)) for pair in itertools.combinations("abcde", 2)) < 0.015
    assert made.quality["distance"].max() < 0.015
    made.save(tmp_path / "model.json")
    assert_frame_equal(plb.Synthetic.load(tmp_path / "model.json").table, made.table)


@pytest.mark.parametrize("mechanism", ["aim", "mst"])
def test_no_child_is_married_though_nobody_said_so(mechanism):
    made = dataset(TOWN, FACTS).synthesize(3, 1e-6, mechanism=mechanism, seed=0).table
    assert made.filter(pl.col("age") < 17, "married").height <= 2
    assert made.filter(pl.col("age").is_between(17, 19))["married"].mean() > 0.4


@pytest.mark.parametrize(("delta", "accounting"), [(0, "basic"), (1e-6, "gdp")])
def test_edges_and_raked_pairs_replay(delta, accounting):
    def run(frame):
        budget = {**BUDGET, "epsilon": 100, "accounting": accounting}
        made = dataset(frame, FACTS, budget=budget).synthesize(20, delta, max_model_cells=60, max_rounds=2)
        assert isinstance(made.models[0].graph, RakedModel)
        return made.table, made.quality

    recorded = check_neighbours(
        run, pl.concat([TOWN[:3000], TOWN[:1].with_columns(age=3, married=True).cast(TOWN.schema)]), TOWN[:3000]
    )
    assert any(module.endswith(".edges") for callers in recorded.callers for module, _ in callers)


def test_a_wide_table_starts_from_a_tree_and_replays(monkeypatch):
    monkeypatch.setattr(aim, "_WIDE", 5)
    flips = np.random.default_rng(0).random((3000, 6)) < 0.1
    chain = pl.DataFrame(np.logical_xor.accumulate(flips, axis=1))
    columns = {name: {"type": "bool"} for name in chain.columns}
    made = check_neighbours(lambda frame: dataset(frame, columns).synthesize(8, 1e-6).quality, chain, chain[1:]).value
    assert {f"{a}, {b}" for a, b in itertools.pairwise(chain.columns)} <= set(made["columns"])


def test_weights_steer_the_choice_and_the_noise():
    real, workload = dataset(TANGLED, LEVELS), [["a", "b"], {"columns": ["c", "d"], "weight": 100}]
    assert relations(real.synthesize(5, 1e-6, workload=workload, max_rounds=1)) == [(2, 3)]
    light, heavy = real.synthesize(5, 1e-6, mechanism="direct", workload=workload).models[0].measurements[-2:]
    assert light.deviations[0] >= 9.9 * heavy.deviations[0]


def test_settings_are_part_of_the_request(tmp_path):
    TANGLED.write_csv(tmp_path / "rows.csv")
    columns = "{a: {values: [0, 1, 2, 3]}, b: {values: [0, 1, 2, 3]}}"
    file = tmp_path / "data.yaml"
    file.write_text(f"{{name: t, source: rows.csv, unit: row, budget: {{epsilon: 9}}, columns: {columns}}}")
    options = ["--marginal", "a,b=2", "--max-rounds", 3, "--max-model-cells", 99]
    assert command_line("synth", file, "--epsilon", 1, "--out", tmp_path / "out.csv", *options) == 0
    same = {"workload": [{"columns": ["a", "b"], "weight": 2}], "max_rounds": 3, "max_model_cells": 99}
    changes = [{}, {"max_rounds": 2}, {"max_model_cells": 98}, {"workload": [["a", "b"]]}]
    repeats = [plb.Dataset.from_yaml(file).synthesize(1, **same | change).is_repeat for change in changes]
    assert repeats == [True, False, False, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_rounds": 0}, "max_rounds"),
        ({"max_model_cells": 10**9}, "at most 2,000,000"),
        ({"max_rounds": 5, "mechanism": "mst"}, "takes no `max_rounds`"),
        ({"workload": [{"columns": ["a"], "weight": 0}]}, "from 0.001 to 1000"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(plb.InputError, match=message):
        dataset(TANGLED, LEVELS).synthesize(1, **settings)
