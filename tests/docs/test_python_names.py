"""A program that follows the manual needs no name but those of `plb_engine` itself."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import plb_engine as plb

ROOT = Path(__file__).parents[2]
FOR_AUDITORS = ("code-map.md", "privacy.md")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CLASSES = {
    name for file in ROOT.glob("plb_engine/**/*.py") for name in re.findall(r"^class (\w+)", file.read_text(), re.M)
}
EXPORTED = set(plb.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_python_name_on_a_page_is_exported(page):
    text = page.read_text()
    imported = re.findall(r"\w+", " ".join(re.findall(r"^from plb_engine import (.*)", text, re.M)))
    assert {*re.findall(r"\bplb\.([A-Za-z]\w+)", text), *imported} <= EXPORTED
    assert not re.findall(r"from plb_engine\.[\w.]+ import", text)
    if page.name not in FOR_AUDITORS:
        # These two are a column and a row of the user's table.
        quoted = set(re.findall(r"`(?:[\w.]+\.)?([A-Z]\w+)[`(.]", text)) - {"Name", "Total"}
        assert quoted & CLASSES <= EXPORTED


def test_each_class_that_a_ledger_or_a_budget_asks_for_is_exported():
    owners = (plb.Ledger, plb.LedgerTarget, plb.PrivacyBudget, plb.DurableBudget, plb.MechanismConfig)
    methods = [each for owner in owners for name, each in inspect.getmembers(owner, callable) if name[0] != "_"]
    asked = [str(each.annotation) for method in methods for each in inspect.signature(method).parameters.values()]
    assert {"Limit", "Cost"} <= set(re.findall(r"\w+", " ".join(asked))) & CLASSES <= EXPORTED


def test_each_error_is_exported():
    assert {
        error.__name__ for error in plb.PlbError.__subclasses__() if error.__module__ == "plb_engine.errors"
    } <= EXPORTED


def test_type_checkers_see_the_names_that_load():
    declared = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(Path(plb.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert declared == {name: getattr(plb, name).__module__ for name in EXPORTED}
