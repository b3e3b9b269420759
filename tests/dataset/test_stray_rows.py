import gzip

import pytest

from dataset.tables import read, write
from plb_engine.api import Dataset
from plb_engine.documents import read_document
from plb_engine.errors import InputError

COLUMNS = {"site": {"type": "text"}, "kg": {"type": "float"}}
HEADER, ROWS = "id,site,kg\n", "1,north,2.5\n2,south,3\n3,south,4\n"


@pytest.mark.parametrize(
    ("text", "unit", "cause"),
    [
        (ROWS + "Total,,9.5\n", "id", "totals"),
        (ROWS + ",GRAND TOTAL:,9.5\nSource: survey,,\n", "row", "totals"),
        (",,(kg)\n" + ROWS, "row", "units of measure"),
        ("no.,name,kg\n" + ROWS, "id", "units of measure"),
        ("1,a,$2\n2,b,3 kg\n", "id", "currency signs"),
    ],
)
def test_rows_that_are_nobody_are_refused(tmp_path, text, unit, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path, HEADER + text), COLUMNS, unit=unit)


@pytest.mark.parametrize(
    ("text", "unit", "kept"),
    [
        (",,kg\n" + ROWS + ",Total,9.5\n", "id", 3),
        (ROWS + "4,Total,1\n", "id", 4),
        (",Total,1\n" + ROWS + ",Total,1\n", "row", 5),
        ("0,north,heavy\n" + ROWS, "row", 4),
    ],
)
def test_rows_that_are_left_out_or_may_be_real_refuse_nothing(tmp_path, text, unit, kept):
    assert read(write(tmp_path, HEADER + text), COLUMNS, unit=unit).height == kept


LONG = HEADER + ROWS * 10_000
LONG_JSON = '{"id": 1, "site": "north", "kg": 2.5}\n' * 10_000


@pytest.mark.parametrize(
    ("name", "content", "csv"),
    [
        ("t.csv.gz", gzip.compress(f"{LONG}Total,,9.5\n,,\n".encode()), {}),
        ("t.csv", f"{LONG}TOTAL,,9.5\nSource: café,,\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("t.csv", f"{LONG}Total,,9.5".encode(), {}),
        ("t.csv", f'{LONG}4,5" disk,1\nTotal,,9.5\n'.encode(), {}),
        ("t.jsonl", (LONG_JSON + '{"id": "Total", "kg": 9.5}\n').encode(), {}),
    ],
    ids=["packed", "encoded", "no-line-end", "stray-quote", "json-lines"],
)
def test_totals_beyond_the_sample_are_refused_before_any_spend(tmp_path, name, content, csv):
    (tmp_path / name).write_bytes(content)
    data = Dataset(str(tmp_path / name), name="t", unit="id", budget={"epsilon": 1}, columns=COLUMNS, csv=csv)
    with pytest.raises(InputError, match="row of totals"):
        data.query("SELECT COUNT(*) FROM t", 1)
    assert data.balance().entries == 0
    assert "row of totals" in repr(data.check())


def test_a_packed_file_may_end_with_a_real_total(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(f"{LONG}4,Total,1\n".encode()))
    assert read(tmp_path / "t.csv.gz", COLUMNS, unit="id").height == 30_001


@pytest.mark.parametrize(("name", "text"), [("t.csv", "site,kg\r\nn,2\r\n"), ("t.jsonl", '{"site":"n","kg":2}\n')])
def test_a_code_fence_is_no_row(tmp_path, name, text):
    assert read(write(tmp_path, f"```text\n{text}```", name), COLUMNS).rows() == [("n", 2)]


def test_a_code_fence_is_no_yaml(tmp_path):
    assert read_document(write(tmp_path, "```yaml\na: 1\n```\n", "d.yaml")).plain() == {"a": 1}


def test_full_width_letters_match_a_category(tmp_path):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "North")
    assert read(write(tmp_path, f"site\n{wide}\n"), {"site": {"values": ["north"]}}).item() == "north"
