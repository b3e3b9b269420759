"""What a compiled query says about itself, and exact aggregates on hostile cells."""

import math
import re
from dataclasses import replace
from fractions import Fraction
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from plb_sql.compiler import compile_expression, compile_query
from plb_sql.facts import OOD, UNIT, Facts, Kind, Table
from plb_sql.query import Function, measured_queries
from sql.compile_tables import PLACE, SITE, SITES, SLICES, TABLES


def compiled(sql):
    return compile_query(sql, TABLES)


def test_reads_only_what_is_used():
    query = compiled(
        "SELECT band, SUM(minutes) FROM (SELECT * FROM shop WHERE big) JOIN visits USING (user_id) GROUP BY 1"
    )
    assert query.rows.reads == {"shop": {"age", "amount"}, "visits": {"minutes"}}
    assert compiled("SELECT COUNT(DISTINCT id) FROM people").rows.reads == {"people": set()}
    assert compile_expression("big_member", TABLES["shop"], origin="slice").columns == {"amount", "member"}


def test_equal_totals_have_equal_identities():
    first = compiled("SELECT big, SUM(age + 1) FROM shop WHERE member AND age > 20 GROUP BY 1")
    second = compiled(
        "select sum(a) from (select *, (S.Age+1) a from shop s) where age>20 and member group by amount>100"
    )
    assert first.rows.identity == second.rows.identity
    assert first.keys[0].identity == second.keys[0].identity
    assert first.aggregates[0].arguments[0].identity == second.aggregates[0].arguments[0].identity


def test_different_rows_have_different_identities():
    sources = [
        "shop",
        "sales",
        "shop WHERE product = 'a'",
        "shop WHERE product = 'A'",
        "shop WHERE age - (1 - 2) > 30",
        "shop WHERE age - 1 - 2 > 30",
        "shop JOIN visits USING (user_id)",
        "shop LEFT JOIN visits USING (user_id)",
        "shop JOIN visits USING (user_id, day)",
        "(SELECT user_id FROM shop GROUP BY user_id)",
        "(SELECT user_id FROM shop GROUP BY user_id, site)",
        "(SELECT SUM(age) FROM shop GROUP BY user_id)",
    ]
    assert len({compiled(f"SELECT COUNT(*) FROM {source}").rows.identity for source in sources}) == len(sources)


def test_text_ignores_only_spacing_comments_and_keyword_case():
    text = compiled("SELECT SUM(age) AS Date FROM shop WHERE product = 'a'").text
    assert text == compiled("select sum( age ) as Date -- total\nfrom shop where product='a';").text
    assert text != compiled("SELECT SUM(age) AS date FROM shop WHERE product = 'a'").text
    assert text != compiled("SELECT SUM(age) AS Date FROM shop WHERE product = 'A'").text


def test_each_aggregate_is_listed_once():
    query = compiled("SELECT COUNT(age), AVG(age) / COUNT(*) FROM shop HAVING COUNT(1) > 5 ORDER BY MEAN(age)")
    present, mean, _ = query.aggregates
    assert [output.aggregates for output in query.outputs] == [(0,), (1, 2)]
    assert present.filter.present == mean.arguments[0].identity


def test_quantile_list_gives_one_output_each():
    query = compiled("SELECT QUANTILE_CONT(age, [0.25, 0.5]) AS q, MEDIAN(age) AS m FROM shop")
    assert [(o.name, o.aggregates) for o in query.outputs] == [("q_0.25", (0,)), ("q_0.5", (1,)), ("m", (1,))]
    assert [aggregate.quantile for aggregate in query.aggregates] == [Fraction(1, 4), Fraction(1, 2)]


def test_names_never_clash_with_each_other_or_with_intervals():
    query = compiled("SELECT COUNT(*) n, SUM(age) N, MIN(age) n_low, site x_high, MAX(age) x FROM shop GROUP BY site")
    assert [output.name for output in query.outputs] == ["n", "N_1", "n_low_1", "x_high", "x_1"]


def test_output_kinds():
    query = compiled("SELECT COUNT(*), SUM(age), MAX(age), MEDIAN(age), SUM(amount), AVG(day), COUNT(*) + 1 FROM shop")
    assert [output.kind for output in query.outputs] == ["int", "int", "int", "float", "float", "date", "float"]


def test_having_sees_counts_as_printed():
    having = compiled("SELECT COUNT(*) FROM shop HAVING COUNT(*) >= 5").having
    assert pl.DataFrame({"aggregate_0": [4.4, 4.9999, None]}).select(having).to_series().to_list() == [
        False,
        True,
        False,
    ]


def test_a_person_over_several_periods_is_not_one_unit():
    functions = [
        compiled(f"SELECT COUNT(DISTINCT user_id) FROM {t}").aggregates[0].function for t in ("shop", "monthly")
    ]
    assert functions == [Function.COUNT_UNITS, Function.COUNT_DISTINCT]


@pytest.mark.parametrize(
    ("source", "max_rows"),
    [
        ("shop", None),
        ("sales JOIN sites ON site = place", 1),
        ("(SELECT DISTINCT user_id FROM shop)", 1),
        ("(SELECT DISTINCT user_id, place FROM visits)", 30),
        ("visits a JOIN visits b USING (user_id)", 900),
        ("visits JOIN tags ON product = 'p' || minutes", 60),
        ("(SELECT id FROM people UNION ALL SELECT user_id FROM visits)", 31),
    ],
)
def test_max_rows(source, max_rows):
    assert compiled(f"SELECT COUNT(*) FROM {source}").rows.max_rows == max_rows


def test_inner_aggregates_keep_the_bounds_that_follow():
    inner = "SELECT COUNT(*) n, SUM(minutes) s, AVG(minutes) m FROM visits GROUP BY user_id"
    query = compiled(f"SELECT SUM(n), SUM(s), SUM(m) FROM ({inner})")
    assert [aggregate.arguments[0].bounds for aggregate in query.aggregates] == [(1, 30), (0, 1800), (0, 60)]
    unlimited = compiled("SELECT SUM(n) FROM (SELECT COUNT(*) n FROM shop GROUP BY user_id)")
    assert unlimited.aggregates[0].arguments[0].bounds is None


def test_a_false_row_limit_sends_the_count_to_the_null_group():
    query = compiled("SELECT n, COUNT(*) FROM (SELECT COUNT(*) n FROM visits GROUP BY user_id) GROUP BY n")
    rows = query.rows.build({"visits": pl.LazyFrame({UNIT: [1] * 31})})
    assert query.keys[0].public[rows.select(query.keys[0].index).collect().item()] is None


def test_lookup_tables_give_public_keys_and_bounds():
    query = compiled("SELECT region, SUM(amount * rate) FROM shop JOIN sites ON site = place GROUP BY region")
    assert query.keys[0].public.to_list() == ["cold", "warm", None]
    assert query.aggregates[0].arguments[0].bounds == (0, 400)


def test_values_outside_their_categories_match_nothing():
    lookup = SITES.with_columns(place=pl.Series(["north", OOD, None], dtype=PLACE.dtype))
    tables = {**TABLES, "sites": replace(TABLES["sites"], public_rows=lookup)}
    query = compile_query("SELECT COUNT(*) FROM sales JOIN sites ON site = place", tables)
    sales = pl.LazyFrame({"site": pl.Series(["north", OOD, None], dtype=SITE.dtype)})
    assert query.rows.build({"sales": sales}).collect()["site"].to_list() == ["north"]


def per_person(aggregate, cells, facts):
    table = Table("t", {"x": facts}, unit="id")
    query = compile_query(f"SELECT SUM(y) FROM (SELECT {aggregate} AS y FROM t GROUP BY id)", {"t": table})
    frame = pl.DataFrame({"x": pl.Series(cells, dtype=facts.dtype)}).with_columns(pl.lit(1).alias(UNIT))
    rows = query.rows.build({"t": pl.concat(frame.iter_slices(997), rechunk=False).lazy()})
    return rows.select(query.aggregates[0].arguments[0].expr).collect().item()


def test_inner_sums_are_exact_clamped_and_never_wrap():
    assert {per_person("SUM(x)", cells, Facts(Kind.FLOAT)) for cells in permutations([1e16, 1.0, -1e16])} == {1.0}
    assert per_person("SUM(x)", [2**62] * 4, Facts(Kind.INT)) == 2.0**63
    assert per_person("SUM(x)", [-5.0, 3.0, math.inf], Facts(Kind.FLOAT, (0.0, 10.0))) == 13


@pytest.mark.parametrize(
    "aggregate", ["SUM(x)", "AVG(x)", "MIN(x)", "MEDIAN(x)", "QUANTILE_DISC(x, 0.5)", "STDDEV(x)", "REGR_SLOPE(x, -x)"]
)
def test_inner_aggregates_ignore_order_and_survive_hostile_cells(aggregate):
    rng = np.random.default_rng(0)
    spread = (rng.normal(size=5_000) * 10.0 ** rng.integers(-9, 12, 5_000)).tolist()
    for cells in (spread, [0.0, -0.0], [math.inf, -math.inf], [1e308, 1e308, -1e308, 5e-324, None], [None]):
        answers = {repr(per_person(aggregate, order, Facts(Kind.FLOAT))) for order in (cells, cells[::-1])}
        assert len(answers) == 1
        assert answers != {"nan"}


def test_the_reference_page_examples_compile():
    page = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    shop = replace(TABLES["shop"], slices={"age_band": SLICES["band"]})
    examples = re.findall(r"```sql\n(.*?)```", page, flags=re.DOTALL)
    assert examples
    for sql in examples:
        parts = measured_queries(compile_query(sql, {**TABLES, "shop": shop})).values()
        assert all(key.public is not None for part in parts for key in part.keys)


def test_inner_aggregates_are_the_same_alone_and_among_others():
    """Polars takes other paths for a single group, which must not change even the last bit."""
    calls = ["SUM(x)", "AVG(x)", "QUANTILE_CONT(x, 0.3)", "STDDEV(x)", "VAR_POP(x)", "CORR(x, x * x)"]
    calls += ["REGR_SLOPE(x * x, x)", "REGR_INTERCEPT(x * x, x)", "AVG(CAST(x AS INT) + DATE '2026-01-01')"]
    table = Table("t", {"x": Facts(Kind.FLOAT)}, unit="id")
    query = compile_query(f"SELECT COUNT(*) FROM (SELECT {', '.join(calls)} FROM t GROUP BY id)", {"t": table})
    rng = np.random.default_rng(1)
    frame = pl.DataFrame({UNIT: rng.integers(0, 40, 400), "x": rng.random(400) * 100})
    alone = [query.rows.build({"t": rows.lazy()}).collect() for rows in frame.partition_by(UNIT)]
    assert pl.concat(alone).sort(UNIT).equals(query.rows.build({"t": frame.lazy()}).collect().sort(UNIT))
