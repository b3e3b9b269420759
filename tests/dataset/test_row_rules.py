"""A line that is not a row of the table is refused by its number, and never shifts into one."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset.tables import collect, read, table, write
from plb_engine.api import Dataset
from plb_engine.dataset.formats import delimited, streams
from plb_engine.dataset.sources import open_source
from plb_engine.errors import InputError

COLUMNS = {"id": {"type": "int"}, "note": {"type": "text"}, "kg": {"type": "float"}}
HEADER, ROW = "id,note,kg\n", "1,fine,2.5\n"
BAD = {
    "an unquoted comma": ("2,SECRET, 12,3\n", "has 4 fields"),
    "an unquoted comma before an empty cell": ("2,SECRET, 12,\n", "has 4 fields"),
    "a long row beside a short one": ("2,SECRET,a,3\n3,4\n", "has 4 fields"),
    "a broken line": ("2,SECRET\nmore,3\n", "has 2 fields"),
    "a quoted long row": ('2,"SECRET, a",3,4\n', "has 4 fields"),
    "a long row with a stray quote": ('2,5" SECRET,3,4\n', "has 4 fields"),
    "a long row of two lines": ('2,"SECRET\nb",3,4\n', "has 4 fields"),
    "the header": (HEADER, "another header"),
    "the header of a joined file": ('\ufeff"KG","Note","ID"\r\n', "another header"),
    "an escaped quote": ('2,"SECRET \\"no\\", again",3\n', "backslash"),
    "an escaped quote that shifts nothing": ('2,"SECRET \\"no\\"",3\n', "backslash"),
    "an escaped separator": ("2,SECRET\\, a,3\n", "backslash"),
}


@pytest.mark.parametrize("above", [0, 40_000])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_row_is_refused_by_its_line_whatever_is_read(tmp_path, name, above):
    line, message = BAD[name]
    path = write(tmp_path, "Title\n" + HEADER + ROW * above + line + ROW * (above + 5))
    with pytest.raises(InputError, match=message) as refusal:
        collect(open_source(table(path, COLUMNS)), columns=[])
    assert refusal.value.place == f"{path}:{above + 3}"
    assert "SECRET" not in str(refusal.value)


def test_the_line_is_the_file_s_in_a_shard_or_an_archive(tmp_path):
    text = HEADER + ROW * 500_000 + "2,a,b,3\n" + ROW * 50_000
    for path in (write(tmp_path, text), write(tmp_path, gzip.compress(text.encode(), 1), "t.csv.gz")):
        source = open_source(table(path, COLUMNS))
        with pytest.raises(InputError, match=":500002\n"):
            collect(source, source.shards(100_000)[-1:])


def test_a_cell_under_no_name_is_refused(tmp_path):
    with pytest.raises(InputError, match=":3\n"):
        read(write(tmp_path, "id,note,kg,\n1,a,2,\n2,b,c,3\n3,d,4,\n"), COLUMNS)


@pytest.mark.parametrize("stray", ["", '5,5" disk,1\n'])
def test_rows_of_the_wrong_width_are_left_out_or_padded_on_request(tmp_path, stray):
    path = write(tmp_path, HEADER + ROW * 3 + "2,a,b,3\n3,a,b,\n4,short\n" + stray)

    def ids(**options):
        return read(path, COLUMNS, csv=options)["id"].to_list()[3 : -1 if stray else None]

    assert (ids(bad_rows="skip"), ids(bad_rows="skip", short_rows="pad")) == ([], [4])
    with pytest.raises(InputError, match="has 4 fields"):
        ids(short_rows="pad")


def test_skipping_never_leaves_out_most_rows(tmp_path):
    with pytest.raises(InputError, match="Most rows"):
        read(write(tmp_path, HEADER + "1,a,2,5\n" * 9), COLUMNS, csv={"bad_rows": "skip"})


def test_rows_that_only_look_odd_are_read(tmp_path):
    text = 'id,note,kg\n1,note,2\n2,"C:\\dir\\",3\n3,"id,note,kg",4\n'
    assert read(write(tmp_path, text), COLUMNS)["note"].to_list() == ["note", "C:\\dir\\", "id,note,kg"]
    stray = write(tmp_path, HEADER + '1,5\\" disk,2\n')
    assert read(stray, COLUMNS, csv={"escape": '"'})["note"].item() == '5\\" disk'


@settings(max_examples=25)
@given(
    st.lists(st.text('a",\n\\é', max_size=5), min_size=1, max_size=30), st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONE])
)
def test_backslash_escapes_give_the_written_cells(tmp_path_factory, notes, quoting):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", escapechar="\\", doublequote=False, quoting=quoting)
    writer.writerows([COLUMNS, *([i, note, 1] for i, note in enumerate(notes))])
    source = open_source(table(write(tmp_path_factory.mktemp("e"), text.getvalue()), COLUMNS, csv={"escape": "\\"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", 13)
        patch.setattr(delimited, "MAX_LINE_BYTES", 40)
        assert collect(source).rows() == [(i, note.strip() or None, 1) for i, note in enumerate(notes)]


def test_no_filter_hides_a_bad_row_and_a_check_counts_them(tmp_path):
    write(tmp_path, HEADER + ROW, "m=1/t.csv")
    write(tmp_path, HEADER + ROW * 40_000 + "2,a,b,3\n" * 2, "m=2/t.csv")
    data = Dataset(tmp_path, name="t", unit="id", budget={"epsilon": 1}, columns=COLUMNS | {"m": {"type": "int"}})
    with pytest.raises(InputError, match=":40002"):
        data.query("SELECT COUNT(*) FROM t WHERE m = 1", 1)
    [found] = data.check().tables
    assert (data.balance().entries, found.rows, found.rows_of_wrong_width) == (0, 40_001, 2)
    assert ":40002" in found.refusals[0]
