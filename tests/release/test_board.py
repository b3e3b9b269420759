"""What a review board gets: whole tables, their method, and nothing from which a hidden cell follows."""

import zipfile
from itertools import product

import numpy as np
import polars as pl
import pytest

from jobs.project import BY_SITE, POLICY, Project, purchases, read
from plb_engine.documents import Node
from plb_engine.release.policy import InvalidPolicy, read_policy

NAMED = POLICY | {"include_input_schema": True}


def tables(shop, queries, release=NAMED, **more):
    shop.write_job(queries=queries, release=release, **more)
    assert shop.run().decision.is_allowed
    return {name: pl.read_csv(shop.out / f"{name}.shareable.csv") for name in queries}


def test_csv_and_excel_hold_the_export_s_rows_as_text_and_go_when_it_does(shop):
    texts = ["=1+1", "{=SUM(A1)}", "@x", "http://example.org", "007"]
    shop.write_rows(purchases().with_columns(product=pl.Series(texts * 120), amount=pl.int_range(600) % 2))
    long = "a name that is too long for one sheet"
    sql = "SELECT product, SUM(amount) AS total FROM shop GROUP BY product"
    found = tables(
        shop,
        {"history": sql, long: BY_SITE, f"{long} too": f"{BY_SITE} HAVING n < 0"},
        budget={"epsilon": 1e6, "delta": 1e-6},
    )
    exported, workbook = read(shop.export)["shareable"]["results"], shop.shareable()[-1]
    about, first, second, empty = pl.read_excel(workbook, sheet_id=0, raise_if_empty=False).values()
    assert (first.to_dicts(), empty.height) == (exported["history"]["rows"], 0)
    assert second.to_dicts() == found[long].to_dicts() == exported[long]["rows"]
    assert found["history"]["product"].to_list() == ["007", "'=1+1", "'@x", "http://example.org", "{=SUM(A1)}"]
    assert "values are clamped to 0 to 50" in about["statement"].str.join().item()
    with zipfile.ZipFile(workbook) as archive:
        assert not any(
            tag in archive.read(name) for name in archive.namelist() for tag in (b"<f>", b"<f ", b"<hyperlink")
        )
    shop.write_job(release=POLICY | {"enabled": False})
    shop.run()
    assert not [name for name in shop.outputs() if name.endswith((".shareable.csv", ".xlsx"))]


def test_a_withheld_name_is_in_no_file_name_and_two_jobs_cannot_share_its_stand_in(shop, plb):
    shop.write_job(queries={"by_site": BY_SITE})
    assert shop.shareable("query_1")[0] in shop.run().files
    other = Project(shop.folder, stem="other")
    for name in ("per_site", "x.shareable"):
        other.write_job(queries={name: BY_SITE})
        assert plb("run", other.job).code == 2


def test_the_method_gives_noise_bounds_and_shares(shop):
    shop.write_dataset(contribution={"max_rows": 2})
    queries = {
        "spend": {"sql": "SELECT SUM(amount) AS total, MEDIAN(day) AS middle FROM shop", "weight": 3},
        "n": BY_SITE,
    }
    found = tables(shop, queries, budget={"epsilon": 9, "delta": 0})
    spend, counts = (each["method"] for each in read(shop.export)["shareable"]["results"].values())
    assert (spend["noise"], spend["share_of_budget"]) == (
        "laplace",
        pytest.approx(3 * counts["share_of_budget"], rel=0.01),
    )
    assert 0.6 < spend["share_of_budget"] + counts["share_of_budget"] < 0.95
    total, middle = spend["columns"]
    assert (total["unit_bound"], total["value_bounds"]) == (2, [[0, 50]])
    assert middle["value_bounds"] == [["2026-01-15", "2026-12-31"]]
    assert total["typical_error"] == pytest.approx(
        found["spend"]["total_high"][0] - found["spend"]["total"][0], rel=0.02
    )
    assert "Laplace noise" in shop.page.read_text()


def test_the_method_gives_the_clip_on_weights_and_pages_tell_a_total_from_no_value(shop, plb):
    row = pl.int_range(4000, eager=True)
    shop.write_rows(pl.DataFrame({"k": (row % 3).replace(2, None), "w": 60 + row % 40}))
    columns = {"k": {"type": "int", "bounds": [0, 1]}, "w": {"type": "int", "bounds": [0, 10**6], "clip": "auto"}}
    shop.write_dataset(unit="row", columns=columns)
    sums = "SELECT k, COUNT(*) AS n, SUM(w) AS total FROM shop GROUP BY ROLLUP (k)"
    shop.write_job(queries={"sums": sums, "means": "SELECT WEIGHTED_AVG(k, w) AS mean FROM shop"}, release=NAMED)
    assert plb("run", shop.job).err.count("They leave out sampling error.") == 1
    sums, means = read(shop.export)["shareable"]["results"].values()
    count, *weighted = sums["method"]["columns"] + means["method"]["columns"]
    assert "unit_clip" not in count and all(99 <= each["unit_clip"] <= 130 for each in weighted)
    assert [each["n"] for each in sums["rows"]] == [1334, 1333, 1333, 4000] and sums["margins"] == {"k": [3]}
    for page in (shop.page.read_text(), shop.report.read_text()):
        assert (page.count(">All</th>"), page.count(">NULL</th>")) == (1, 1)


def test_figures_that_are_too_noisy_are_blank_everywhere(shop):
    sql = "SELECT site, COUNT(*) AS n, SUM(CASE WHEN site = 'north' THEN amount ELSE 0 END) AS x FROM shop GROUP BY 1"
    shop.write_dataset(contribution={"max_rows": 2})
    found = tables(shop, {"spend": sql}, NAMED | {"max_relative_error": "30%"}, budget={"epsilon": 60})["spend"]
    assert found.select(pl.col("n", "x", "x_low").is_null(), "too_noisy").rows()[:2] == [
        (False,) * 4,
        (False, True, True, True),
    ]
    assert pl.read_csv(shop.out / "spend.csv").equals(found)
    assert all("Too noisy" in page.read_text() for page in (shop.page, shop.report))


@pytest.mark.parametrize(("written", "value"), [("30%", 0.3), ("2.5 %", 0.025), (0.3, 0.3), (30, None), ("0%", None)])
def test_a_relative_error_is_a_percentage_or_a_fraction(written, value):
    policy = read_policy(Node.of(POLICY | {"max_relative_error": written}, "policy"))
    assert isinstance(policy, InvalidPolicy) if value is None else policy.max_relative_error == value


@pytest.mark.parametrize(("unit", "delta"), [("customer", 0), ("customer", 1e-6), ("row", 0), ("row", 1e-6)])
def test_an_empty_cell_is_seldom_shown(shop, unit, delta):
    """At 2.5%, over 5% of 3,999 cells would be ten standard deviations."""
    shop.write_rows(pl.DataFrame({"customer": range(3000), "ward": 0}))
    shop.write_dataset(unit=unit, columns={"ward": {"type": "int", "bounds": [0, 3999]}})
    sql = "SELECT ward, COUNT(*) AS n FROM shop GROUP BY ward"
    is_hidden = tables(shop, {"n": sql}, budget={"epsilon": 0.5, "delta": delta})["n"]["suppressed"]
    assert not is_hidden[0] and is_hidden[1:].mean() >= 0.95


def test_no_margin_has_just_one_hidden_member_within_a_table_or_across_tables(shop):
    sizes = np.random.default_rng(3).choice([2, 9, 14, 20, 30], (5, 4), p=[0.12, 0.22, 0.22, 0.22, 0.22])
    cells = [cell for cell in product(range(5), range(4)) for _ in range(sizes[cell])]
    shop.write_rows(pl.DataFrame(cells, ["a", "b"], orient="row"))
    shop.write_dataset(
        unit="row", columns={"a": {"type": "int", "bounds": [0, 4]}, "b": {"type": "int", "bounds": [0, 3]}}
    )

    def count(keys, grouping):
        return f"SELECT {keys}, COUNT(*) AS n FROM shop GROUP BY {grouping}"

    for queries in (
        {"t": count("a, b", "CUBE (a, b)")},
        {"t": count("a, b", "b, a"), "u": count("a", "a"), "v": count("b", "b")},
    ):
        found = pl.concat(tables(shop, queries, NAMED | {"id": f"p{len(queries)}"}).values(), how="diagonal")
        hidden = np.zeros((6, 5), np.bool_)
        for a, b in found.filter(pl.col("n").is_null()).select(pl.col("a", "b").fill_null(-1)).rows():
            hidden[a, b] = True
        assert hidden[:5, :4][sizes < 5].all() and 0 < (sizes < 5).sum() < hidden.sum() < 15
        assert 1 not in [*hidden.sum(axis=0), *hidden.sum(axis=1)]


def test_a_structural_zero_is_shown_and_protects_nothing(shop):
    sizes = {(0, 0): 20, (0, 1): 30, (1, 0): 3, (1, 1): 40, (1, 2): 50}
    shop.write_rows(pl.DataFrame([cell for cell, size in sizes.items() for _ in range(size)], ["a", "b"], orient="row"))
    columns = {"a": {"type": "int", "bounds": [0, 1]}, "b": {"type": "int", "bounds": [0, 3]}}
    shop.write_dataset(unit="row", columns=columns)
    sql = "SELECT a, b, COUNT(*) AS {} FROM shop GROUP BY GROUPING SETS ((a, b), (a))"
    for name in "nm":  # The second is a free repeat.
        zeros = ["b = 3", "a = 0 AND b = 2"]
        found = tables(shop, {"t": sql.format(name)}, NAMED | {"id": name}, structural_zeros=zeros)["t"]
        assert found[name].to_list() == [20, 30, 0, 0, 50, None, None, 50, 0, 93]
    assert read(shop.receipt)["local"]["budget"]["is_repeat"]


@pytest.mark.parametrize("state", ["county // 3", "CASE WHEN county < 3 THEN 'hill' ELSE 'coast' END"])
def test_a_hidden_county_does_not_follow_from_a_table_of_states(shop, state):
    shop.write_rows(pl.DataFrame({"county": np.repeat(range(6), [10, 20, 3, 40, 50, 8])}))
    shop.write_dataset(unit="row", columns={"county": {"type": "int", "bounds": [0, 5]}})
    sql = "SELECT {} AS place, COUNT(*) AS n FROM shop GROUP BY 1"
    found = tables(shop, {"counties": sql.format("county"), "states": sql.format(state)})
    assert found["counties"]["n"].to_list() == [None, 20, None, 40, 50, 8]
    assert sorted(found["states"]["n"]) == [33, 98]


def test_a_free_answer_to_part_of_a_job_hides_what_the_whole_did(shop):
    sizes = {(0, 0): 20, (0, 1): 3, (1, 0): 40, (1, 1): 50, (2, 0): 60, (2, 1): 70, (3, 0): 80, (3, 1): 90}
    shop.write_rows(pl.DataFrame([cell for cell, size in sizes.items() for _ in range(size)], ["a", "b"], orient="row"))
    shop.write_dataset(
        unit="row", columns={"a": {"type": "int", "bounds": [0, 3]}, "b": {"type": "int", "bounds": [0, 1]}}
    )
    sql = "SELECT {0}, COUNT(*) AS {1} FROM shop GROUP BY {0}"
    margin = {"margin": sql.format("a", "n")}
    tables(shop, margin | {"cells": sql.format("a, b", "n"), "coarse": sql.format("a // 2", "n")})
    found = tables(shop, margin | {"cells": sql.format("a, b", "m")}, NAMED | {"id": "part"})
    assert read(shop.receipt)["local"]["budget"]["is_repeat"]
    assert found["cells"]["m"].to_list() == [None, None, 40, 50, 60, 70, 80, 90]


def test_a_window_is_blank_where_it_draws_on_a_hidden_cell(shop):
    shop.write_rows(pl.DataFrame({"k": np.repeat(range(5), [10, 20, 3, 40, 50])}))
    shop.write_dataset(unit="row", columns={"k": {"type": "int", "bounds": [0, 4]}})
    windows = {
        "LAG(n, 1, 0) OVER (ORDER BY k)": [0, 10, None, 40],
        "n - LEAD(n) OVER (ORDER BY k)": [-10, None, -10, None],
        "SUM(n) OVER (ORDER BY k)": [10, 30, None, None],
        "MAX(n) OVER (ORDER BY k ROWS 1 PRECEDING)": [10, 20, 40, 50],
        "n / SUM(n) OVER (PARTITION BY k < 3)": [None, None, 0.44, 0.56],
        "RANK() OVER (ORDER BY n)": [2, 3, 4, 5],
    }
    items = ", ".join(f"round({sql}, 2) AS w{at}" for at, sql in enumerate(windows))
    found = tables(
        shop, {"t": f"SELECT k, COUNT(*) AS n, {items} FROM shop GROUP BY k QUALIFY RANK() OVER (ORDER BY n) > 1"}
    )["t"]
    assert [found[f"w{at}"].to_list() for at in range(len(windows))] == list(windows.values())
    assert found["w0_high"].is_null().to_list() == [False, False, True, False]


@pytest.mark.parametrize(("least", "is_said"), [(5, True), (2, False)])
def test_the_gate_says_when_synthetic_rows_show_what_a_table_hides(shop, plb, least, is_said):
    shop.write_dataset(columns={"site": {"values": ["north", "south", "west"]}})
    shop.write_job(synth={"mechanism": "independent"}, release=POLICY | {"min_cell_size": least})
    for text in (plb("run", shop.job).err, read(shop.audit)["explanation"]):
        assert ("these tables hide: spend" in text) == is_said
