"""Rules of the source that import-linter and ruff cannot state."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NODES = {
    path.relative_to(ROOT).as_posix(): list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    for package in ("plb_engine", "sql", "cli")
    for path in (ROOT / package).rglob("*.py")
}


def callers_of(name):
    return {
        path
        for path, nodes in NODES.items()
        for node in nodes
        if isinstance(node, ast.Call) and name in (getattr(node.func, "id", None), getattr(node.func, "attr", None))
    }


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("Cost", ("plb_engine/accounting/cost.py", "plb_engine/ledger/accounts.py")),  # The second reads one back.
        ("charge", ("plb_engine/kernel/charging.py", "plb_engine/ledger/", "plb_engine/standalone/")),
        ("Meter", ("plb_engine/kernel/", "plb_engine/audit/", "plb_engine/standalone/")),
        ("Rows", ("sql/", "plb_engine/execution/")),
        ("SealedTotals", ("plb_engine/kernel/",)),
    ],
)
def test_only_trusted_code_makes_it(name, places):
    assert callers_of(name)
    assert [path for path in callers_of(name) if not path.startswith(places)] == []


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for path, nodes in NODES.items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
