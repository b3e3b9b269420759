import pytest

from plb_engine.documents import Node
from plb_engine.release.policy import InvalidPolicy, Policy, read_policy

LEAST = {"schema_version": "release-policy/v1", "id": "study"}


def policy(**changes):
    return read_policy(Node.of(LEAST | changes, "policy"))


def test_the_defaults_release_nothing():
    assert policy() == Policy("study", False, 20, 5, True, False, False, None, {}, {})


def test_every_key_is_read():
    read = policy(
        reviewed_repeat=True,
        review_reference="BOARD-7",
        public_benchmark={"id": "b", "protocol": "prediction-table/v1"},
        slices={"site": ["a", "b"]},
    )
    assert (read.review, read.slices, read.public_benchmark["id"]) == ("BOARD-7", {"site": ("a", "b")}, "b")
    assert policy(review_reference="BOARD-7").review is None


@pytest.mark.parametrize(
    "changes",
    [
        {"schema_version": "release-policy/v2"},
        {"id": "../study"},
        {"id": "study\n"},
        {"id": True},
        {"id": "x" * 129},
        {"enabled": "true"},
        {"enabled": 1},
        {"min_samples": 1},
        {"min_samples": True},
        {"min_cell_size": 2.5},
        {"min_cell_size": "5"},
        {"reviewed_repeat": True},
        {"include_design_audit": True},
        {"public_benchmark": {"owner": "a"}},
        {"public_benchmark": {"id": "prediction-table/v1"}},
        {"slices": {"site": ["a"], "sex": []}},
        {"slices": {"site": []}},
        {"slices": {"site": ["a", "a"]}},
        {"slices": {"site": ["a b"]}},
    ],
)
def test_an_invalid_policy_names_its_key(changes):
    read = policy(**changes)
    assert isinstance(read, InvalidPolicy)
    assert next(iter(changes)) in read.problem
