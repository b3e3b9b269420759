"""The quick readings of dates, numbers and ids agree with the thorough ones."""

import itertools
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from plb_engine.dataset.cells import dates
from plb_engine.dataset.cells.ids import (
    _already_canonical,
    _digits,
    _no_number,
    _plain_number,
    canonical_id,
    clean_unit,
)
from plb_engine.dataset.cells.labels import is_missing_code
from plb_engine.dataset.cells.numbers import clean_float, clean_int, float_of_text, whole_of_text
from plb_engine.dataset.cells.shortcuts import apply

DAYS = ["2024-02-29", "2023-02-29", "1000-01-01", "2999-12-31", "9999-12-31", "2024-13-01", "2024-00-10", "x"]
CLOCKS = ["", "T00:00", " 23:59:59", "T24:00:00", " 07:08:60", " 07:08:09.5", "T07:08:09.0000019", " 07:08:59.9999999"]
ZONES = ["", "Z", " UTC", "+01", "-0330", " +14:00", "+01:", "+25", "é", "e400", ":"]
CELLS = pl.Series([None, *map("".join, itertools.product(DAYS, CLOCKS, ZONES))])
PIECES = [
    "",
    "0",
    "7",
    "000",
    "9007199254740993",
    ".",
    ",",
    ".0",
    " ",
    "-",
    "+",
    "e+05",
    "NaN",
    "a",
    "e\u0301",
    "N",
    "#",
    "!",
]
PIECES += ["0" * 31, "0123abcd-0000-0000-0000-00000000000"]
TEXTS = pl.Series([None, *map("".join, itertools.product(PIECES, repeat=3))])


@pytest.mark.parametrize("mark", [None, ".", ","])
def test_plain_ids_and_numbers_are_read_as_any_other(mark):
    def read(clean, *more):
        return apply(lambda text: clean(text, pl.String(), *more, mark), TEXTS)

    ids, floats, wholes = (
        apply(lambda text, slow=slow: slow(text, mark), TEXTS) for slow in (canonical_id, float_of_text, whole_of_text)
    )
    assert read(clean_unit).equals(ids)
    for quick in (_plain_number, _already_canonical, _digits, _no_number):
        assert (apply(quick, TEXTS) == ids).all() and not apply(quick, TEXTS).filter(ids.is_null()).count()
    assert read(clean_float).equals(floats)
    assert read(clean_int).filter(wholes.is_not_null()).equals(wholes.drop_nulls())
    is_word = TEXTS.str.strip_chars().eq_missing("7.0")
    assert read(is_missing_code, [0, 7000, "7.0"]).equals(floats.is_in([0.0, 7000.0]).fill_null(False) | is_word)


def test_iso_spellings_are_read_as_any_other():
    thorough = apply(lambda text: dates._thorough(text, None), CELLS)
    assert apply(dates._iso, CELLS).count() > 80
    assert apply(lambda text: dates.clean_timestamp(text, pl.String(), None, None), CELLS).equals(thorough)
    assert apply(lambda text: dates.clean_date(text, pl.String(), None, None, local=False), CELLS).equals(
        thorough.dt.date()
    )
    local = apply(lambda text: dates._thorough(text, None, local=True), CELLS)
    assert apply(lambda text: dates.clean_date(text, pl.String(), None, None), CELLS).equals(local.dt.date())


@pytest.mark.parametrize(("precision", "scale"), [(10, 2), (15, 7), (15, 15), (18, 3)])
def test_a_decimal_is_the_float_of_its_digits(precision, scale):
    values = [Decimal(int(n)).scaleb(-scale) for n in np.random.default_rng(0).integers(10**precision, size=2000)]
    cells = pl.Series(values, dtype=pl.Decimal(precision, scale))
    for count in (1, len(values)):
        read = apply(lambda cell: clean_float(cell, cells.dtype, None), cells.head(count))
        assert read.to_list() == list(map(float, values[:count]))
