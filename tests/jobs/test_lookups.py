"""A job that is kept in memory while its lookup table changes."""

import polars as pl

import plb_engine as plb


def test_it_answers_from_the_table_as_it_is_now_and_stores_that_answer(tmp_path):
    rows, places = pl.DataFrame({"site": ["a"] * 90 + ["b"] * 10}), tmp_path / "places.csv"
    lookup = {"source": str(places), "public": True, "columns": {"place": {"type": "text"}, "region": {"type": "text"}}}
    settings = {"name": "t", "unit": "row", "budget": {"epsilon": 1e5}, "columns": {"site": {"values": ["a", "b"]}}}
    data = plb.Dataset(rows, **settings, tables={"places": lookup})
    sql = "SELECT COUNT(*) AS n FROM t JOIN places ON place = site WHERE region = 'north'"
    given = {"dataset": data, "budget": {"epsilon": 1e4}, "queries": {"q": sql}}

    def answer(job):
        result = job.run(tmp_path / "out").results["q"]
        return result.table["n"].item(), result.is_repeat

    places.write_text("place,region\na,north\nb,south\n")
    kept = plb.Job(given)
    assert answer(kept) == (90, False)
    places.write_text("place,region\na,south\nb,north\n")
    assert answer(kept) == (10, False)
    assert answer(plb.Job(given)) == (10, True)
