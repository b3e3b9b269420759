"""`release-policy/v1`, strictly checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plb_engine.documents import Node, read_settings
from plb_engine.errors import InputError

POLICY_SCHEMA = "release-policy/v1"

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}")
_SWITCHES = ("enabled", "require_privacy_audit", "include_input_schema", "reviewed_repeat")
_MINIMUMS = ("min_samples", "min_cell_size")
_KEYS = (*_SWITCHES, *_MINIMUMS, "max_relative_error", "review_reference", "public_benchmark", "slices")
_BENCHMARK_KEYS = ("id", "version", "suite", "domain", "protocol")
_PROTOCOL = "prediction-table/v1"


@dataclass(frozen=True)
class Policy:
    id: str
    enabled: bool = False
    min_samples: int = 20
    min_cell_size: int = 5
    require_privacy_audit: bool = True
    include_input_schema: bool = False
    reviewed_repeat: bool = False
    review_reference: str | None = None
    public_benchmark: Mapping[str, str] = field(default_factory=dict)
    slices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Columns with their public labels. Exact results can leave for only one."""
    max_relative_error: float | None = None
    """As a fraction of the value."""

    @classmethod
    def from_node(cls, node: Node) -> "Policy":
        keys = node.mapping(_KEYS, required=("schema_version", "id"))
        keys["schema_version"].choice((POLICY_SCHEMA,))
        settings: dict[str, Any] = {key: keys[key].boolean() for key in _SWITCHES if key in keys}
        settings |= {key: keys[key].whole(minimum=2) for key in _MINIMUMS if key in keys}
        readers = {"id": _token, "review_reference": _token, "public_benchmark": _benchmark, "slices": _partition}
        settings |= {key: read(keys[key]) for key, read in readers.items() if key in keys}
        if "max_relative_error" in keys:
            settings["max_relative_error"] = _percentage(keys["max_relative_error"])
        policy = cls(**settings)
        if policy.reviewed_repeat and policy.review_reference is None:
            fix = "Add `review_reference:` with the ticket or minute that approved the change."
            raise keys["reviewed_repeat"].error("`reviewed_repeat` needs a `review_reference`.", fix)
        return policy

    @property
    def review(self) -> str | None:
        """The reference that may approve one change of content."""
        return self.review_reference if self.reviewed_repeat else None


@dataclass(frozen=True)
class InvalidPolicy:
    problem: str
    """The place, reason and fix."""


StatedPolicy = Policy | InvalidPolicy | None
"""What a user wrote. The gate has a decision for each."""


def read_policy(node: Node | None) -> StatedPolicy:
    if node is None or node.is_null:
        return None
    try:
        return Policy.from_node(node)
    except InputError as error:
        return InvalidPolicy(error_text(error))


def load_policy(path: str | Path | Mapping[str, object] | None) -> StatedPolicy:
    """A policy file, or the `release` section of a config. A file that cannot be read raises an InputError."""
    if path is None:
        return None
    root, _ = read_settings(path, "policy")
    is_config = root.is_mapping and "release" in root.value and "schema_version" not in root.value
    return read_policy(root.value["release"] if is_config else root)


def error_text(error: InputError) -> str:
    return " ".join(part for part in (error.place and f"{error.place}:", error.reason, error.fix) if part)


def _token(node: Node) -> str:
    if isinstance(node.value, bool) or not _TOKEN.fullmatch(node.text()):
        raise node.must_be("a token", "Use up to 128 letters, digits and `_.@+-`, starting with a letter or digit.")
    return node.text()


def _percentage(node: Node) -> float:
    """A bare 30 could mean 30% or 30 times, so a number is a fraction of at most 1."""
    if node.is_number and 0 < node.fraction() <= 1:
        return float(node.fraction())
    match = re.fullmatch(r"(\d{1,6}(?:\.\d{1,6})?) ?%", node.text(), re.ASCII)
    if match is None or not float(match[1]):
        raise node.must_be("a percentage above 0", "Write it as 30%.")
    return float(f"{match[1]}e-2")


def _benchmark(node: Node) -> dict[str, str]:
    return {
        key: _PROTOCOL if (key, value.value) == ("protocol", _PROTOCOL) else _token(value)
        for key, value in node.mapping(_BENCHMARK_KEYS).items()
    }


def _partition(node: Node) -> dict[str, tuple[str, ...]]:
    partition = {}
    for column, listed in node.mapping().items():
        labels = tuple(map(_token, listed.items()))
        if not labels or len(set(labels)) < len(labels):
            raise listed.must_be("a list of different labels, with at least one")
        partition[_token(Node(column, listed.origin, listed.line, node.key))] = labels
    return partition
