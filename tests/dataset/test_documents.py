from fractions import Fraction

import pytest

from dataset.tables import write
from plb_engine.documents import MAX_BYTES, Node, read_document
from plb_engine.errors import InputError


def document(folder, text):
    return read_document(write(folder, text, "d.yaml"))


def test_scalars_mean_what_was_typed(tmp_path):
    root = document(
        tmp_path, "\ufeffa: 1e-6\r\nb: NO\r\nc: 007\r\nd: 0.1\r\ne: 1.10\r\nf: 2026-01-01\r\ng: 1_000\r\nh:\r\n"
    )
    keys = root.mapping()
    assert [keys[key].fraction() for key in "ad"] == [Fraction(1, 10**6), Fraction(1, 10)]
    assert (keys["c"].whole(), keys["e"].text(), keys["e"].line) == (7, "1.10", 5)
    assert list(root.plain().values()) == [1e-6, "NO", "007", 0.1, 1.1, "2026-01-01", 1000, None]


def test_python_values_are_checked_alike():
    keys = Node.of({"a": 0.1, "b": Fraction(1, 3), "c": True, "d": float("nan")}, "code").mapping()
    assert (keys["a"].fraction(), keys["b"].fraction()) == (Fraction(1, 10), Fraction(1, 3))
    for key in "cd":
        with pytest.raises(InputError, match=f"`{key}` must be a finite number"):
            keys[key].fraction()


@pytest.mark.parametrize(
    ("text", "accessor"),
    [
        ("yes", "boolean"),
        ("'true'", "boolean"),
        ("1.5", "whole"),
        ("'1'", "whole"),
        (".inf", "fraction"),
        ("a", "items"),
    ],
)
def test_wrong_types_are_refused(tmp_path, text, accessor):
    with pytest.raises(InputError, match=r"d\.yaml:2\n`key` must be"):
        getattr(document(tmp_path, f"\nkey: {text}").mapping()["key"], accessor)()


def test_a_misspelt_key_names_its_line_and_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"(?s)d\.yaml:2.*Did you mean `epsilon`"):
        document(tmp_path, "delta: 0\nepsilom:\n  - 1\n").mapping(["delta"], required=["epsilon"])


def test_anchors_and_merges(tmp_path):
    root = document(tmp_path, "a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\n")
    assert root.plain()["b"] == {"p": 1, "q": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"(?s):3.*already on line 1"),
        (BOMB, "expands to over"),
        ("a: &a [*a]", "no earlier anchor"),
        ("[" * 200, "levels deep"),
        ("#" * (MAX_BYTES + 1), "over the limit"),
        ("a: !!python/object/apply:print [1]", "tags"),
        ("a: 1\n---\na: 2", "more than one document"),
        ("a:\n\tb: 1", "not valid YAML"),
        ("a: \x00", "not valid YAML"),
        ("%YAML 3.0\n---\na: 1", "not valid YAML"),
        ("%YAML 1.7\n---\na: 1", "not valid YAML"),
        ('a: "\\UFFFFFFFF"', "not valid YAML"),
        ("# nothing", "empty"),
        (b"a: \xe9", "not UTF-8"),
    ],
    ids=range(14),
)
def test_bad_documents_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        document(tmp_path, text)
