import json

import polars as pl
import pytest

from jobs.project import BY_SITE, POLICY, Project, purchases, read
from plb_engine.release.gate import judge
from plb_engine.release.policy import Policy
from plb_engine.release.receipts import sealed

WITH_NAMES = POLICY | {"include_input_schema": True}


def exported(shop, name="spend"):
    shop.run()
    return read(shop.export)["shareable"]["results"][name]


def test_a_small_cell_is_blanked_also_as_a_margin(shop):
    sql = "SELECT site, month(day) AS m, COUNT(*) AS n FROM shop WHERE day < '2026-04-01' GROUP BY ROLLUP (site, m)"
    shop.write_job(queries={"spend": sql}, release=WITH_NAMES)
    rows = {(row["site"], row["m"]): row for row in exported(shop)["rows"]}
    for month in (3, None):
        assert rows["west", month] == {"site": "west", "m": month, "suppressed": True} | dict.fromkeys(
            ("n", "n_low", "n_high")
        )
    assert (rows[None, None]["n"], rows[None, None]["suppressed"]) == (300, False)


def test_the_csv_is_blanked_like_the_export_while_the_policy_is_enabled(shop):
    sql = "SELECT product, COUNT(*) AS suppressed FROM shop GROUP BY ALL"
    settings = {"queries": {"spend": BY_SITE, "sold": sql}, "budget": {"epsilon": 1e6, "delta": 1e-6}}
    shop.write_job(**settings)
    assert 6 in shop.run().results["spend"].table["n"]
    spend, sold = (pl.read_csv(shop.out / f"{name}.csv") for name in ("spend", "sold"))
    assert spend["site", "n", "suppressed"].rows() == [
        ("north", 198, False),
        ("south", 396, False),
        ("west", None, True),
    ]
    assert sold["product", "suppressed", "suppressed_"].rows() == [(None, None, True), ("bread", 594, False)]

    shop.write_job(**settings, release=POLICY | {"enabled": False})
    assert shop.run().release.is_repeat
    assert pl.read_csv(shop.out / "spend.csv")["n"].to_list() == [198, 396, 6]


def test_cell_size_counts_people_not_rows(shop):
    assert [row["n"] for row in exported(shop)["rows"]] == [198, 396, None]
    assert read(shop.receipt)["shareable"]["results"]["spend"]["suppressed_cells"] == 1


def test_no_marker_and_no_rare_key_reaches_an_export(tmp_path):
    shop = Project(tmp_path / "marker folder", stem="marker_job")
    rows = purchases().with_columns(pl.col("amount") * 2)
    shop.write_rows(rows.rename(lambda name: f"marker_{name}"))
    columns = {f"marker_{name}": column for name, column in read(shop.dataset)["columns"].items()}
    shop.write_dataset(
        name="marker_table",
        scope="marker_scope",
        unit={"column": "marker_customer", "per": "date_trunc('month', marker_day)"},
        columns=columns,
        slices={"marker_slice": "marker_amount > 9"},
    )
    queries = {
        "by_marker_product": "SELECT marker_product, COUNT(*) FROM marker_table GROUP BY ALL -- marker",
        "sums": "SELECT marker_slice, SUM(marker_amount), AVG(marker_amount) AS mean_marker_amount, "
        "COUNT(*) FILTER (marker_product <> 'marker literal') FROM marker_table GROUP BY ALL",
    }
    policy = POLICY | {"reviewed_repeat": True, "review_reference": "marker-review"}
    shop.write_job(queries=queries, release=policy, period="2026-03-01", budget={"epsilon": 1e6, "delta": 1e-6})
    result = shop.run()
    assert "a rare product name" in result.results["by_marker_product"].table["marker_product"]
    assert "marker_amount" in str(result.release.warnings)
    for text in (shop.export.read_text(), shop.page.read_text()):
        assert "bread" in text
        for secret in ("marker", "rare product", "SELECT", result.receipt["receipt_id"]):
            assert secret not in text
    assert "rare product" not in shop.report.read_text()


@pytest.mark.parametrize(("policy", "subject"), [(WITH_NAMES, "shop.amount"), (POLICY, "an input column")])
def test_a_warning_goes_with_each_table_that_it_concerns(shop, policy, subject):
    shop.write_rows(purchases().with_columns(pl.col("amount") * 2))
    queries = {"spend": BY_SITE, "mean": "SELECT AVG(amount) AS x FROM shop"}
    shop.write_job(queries=queries, release=policy)
    (warning,) = exported(shop, "mean")["warnings"]
    assert warning.startswith(f"About 48% of {subject} lay beyond its bounds")
    assert shop.page.read_text().count(warning) == 1
    assert "warnings" not in exported(shop)


def test_an_export_tells_of_bounds_that_were_not_found(shop):
    shop.write_dataset(columns={"amount": {"type": "float"}})
    shop.write_job(queries={"spend": "SELECT SUM(amount) AS x FROM shop WHERE amount < 0"})
    assert "too few values to find bounds for a number" in exported(shop)["warnings"][0]


def test_fields_added_to_a_receipt_do_not_reach_an_export(shop):
    def planted(value, path):
        if not isinstance(value, dict):
            return [planted(each, path) for each in value] if isinstance(value, list) else value
        extra = {} if path[-1] == "results" else {"plugin": "marker", "notes": ["marker"]}
        return {key: planted(each, (*path, key)) for key, each in value.items()} | extra

    receipt = sealed(planted(shop.run().receipt, ("",)))
    decision, shareable = judge(receipt, Policy("study", enabled=True, require_privacy_audit=False))
    assert decision.is_allowed
    assert "marker" not in json.dumps(shareable)


def test_input_names_need_the_policy_and_sql_never_shows(shop):
    sql = 'SELECT site, SUM(amount), COUNT(*) AS suppressed, AVG(amount) AS "*" FROM shop GROUP BY site'
    shop.write_job(queries={"by_site": sql, "spend": BY_SITE}, release=WITH_NAMES)
    assert exported(shop, "by_site")["columns"][::3] == ["site", "value_1_high", "value_2_high", "value_3_high"]
    shop.write_job(queries={"by_site": sql, "spend": BY_SITE}, release=POLICY | {"id": "other"})
    assert exported(shop)["columns"] == ["key_1", "n", "n_low", "n_high"]
    assert list(read(shop.export)["shareable"]["results"]) == ["query_1", "spend"]


def test_a_column_named_like_a_pattern_is_blanked(shop):
    shop.write_job(queries={"spend": 'SELECT site, AVG(amount) AS "^n.*$" FROM shop GROUP BY site'})
    assert [row["value_1"] is None for row in exported(shop)["rows"]] == [False, False, True]


def test_an_empty_table_is_exported(shop):
    shop.write_job(queries={"spend": f"{BY_SITE} HAVING n > 1e9"})
    assert exported(shop)["rows"] == []
