import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset.tables import read, write
from plb_engine.dataset.formats import streams
from plb_engine.errors import InputError

TEXT = {"type": "text"}
NUMBERS = ["250.0", "2.50", "1e3", "-0.0", "NaN", "-Infinity", "1e999", "007", "9" * 50, '"a: NaN"', "[NaN, 1.0]"]


def test_no_number_changes_the_spelling_of_another(tmp_path):
    def codes(numbers):
        lines = "".join(f'{{"code": {number}, "other": {number}}}\n' for number in numbers)
        return read(write(tmp_path, lines, "t.jsonl"), {"code": TEXT})["code"].to_list()

    assert codes(NUMBERS) == [codes([number])[0] for number in NUMBERS]
    assert codes(NUMBERS)[:5] == ["250", "2.5", "1000", "-0", None]


def test_no_word_changes_the_spelling_of_a_pandas_column():
    for cells in ([250.0, 2.5], [True, False]):
        alone, mixed = (read(pd.DataFrame({"code": each}), {"code": TEXT}) for each in (cells, [*cells, "x"]))
        assert mixed.head(2).equals(alone)


def test_keys_match_in_any_case_and_spacing(tmp_path):
    keys = ["net_pay", "NET_PAY", "Net Pay", "net-pay", " net_pay", "net_pay ", "net_paY", "netpay", "net_pay2"]
    rows = [{key: 1, "Größe" if i % 2 else "größe": 2} for i, key in enumerate(keys)] + [{"NET_PAY": 5, "net_pay": 6}]
    for escaped in (True, False):
        path = write(tmp_path, "\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows), "t.jsonl")
        found = read(path, {"net_pay": {"type": "int"}, "größe": {"type": "int"}})
        assert found.rows() == [(1, 2)] * 7 + [(None, 2)] * 2 + [(6, None)]


@settings(max_examples=20)
@given(st.lists(st.text('a"\\{}[],\né', min_size=1, max_size=5), min_size=1, max_size=9), st.sampled_from([None, 1]))
def test_an_array_is_read_in_pieces(tmp_path_factory, notes, indent):
    rows = [{"x": [{}], "order": {"note": note}} for note in notes] + [{"order": 5}, {"Order": {"NOTE": "z"}}]
    path = write(tmp_path_factory.mktemp("j"), json.dumps(rows, indent=indent, ensure_ascii=False), "t.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", 7)
        found = read(path, {"order.note": TEXT}).to_series().to_list()
    assert found == [*(note.strip() or None for note in notes), None, "z"]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('{"a": 1}\n' * 40_000 + '{"a": SECRET}\n', ":40001"),
        ('{"a": 1}\n' * 40_000 + "\n5\n", ":40002"),
        ('[{"a": 1}, {"a": 2}', ", record 3"),
        ('[{"a": 1}, {"a": "SECRET', ", record 2"),
        ('[{"a": 1}, null, {"a": 2}]', ", record 2"),
        ("[[1], [2]]", ", record 1"),
    ],
    ids=range(6),
)
def test_what_is_no_object_is_refused_by_its_place(tmp_path, text, place):
    with pytest.raises(InputError, match="not a JSON object") as refusal:
        read(path := write(tmp_path, text, "t.json"), {"a": TEXT})
    assert refusal.value.place == f"{path}{place}"
    assert "SECRET" not in str(refusal.value)
