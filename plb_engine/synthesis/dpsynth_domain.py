"""Convert a DPSynth domain file to a dataset file."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from plb_engine.dataset.expressions import quoted
from plb_engine.documents import Node, read_document

_KINDS = {
    "CategoricalAttribute": "possible_values",
    "NumericalAttribute": "min_value",
    "FreeFormTextAttribute": "max_tokens",
    "OpenSetCategoricalAttribute": "default_value",
}
"""Each type of attribute, and the key that gives it away when `type` is left out."""


def dataset_text(domain_path: Path, *, source: str | None) -> str:
    """A dataset file to review. Like DPSynth, it protects single rows."""
    root = read_document(domain_path)
    keys = root.mapping()
    is_schema = "type" in keys and keys["type"].value == "Schema"
    attributes = root.mapping(("type", "constraints"), required=("attributes",))["attributes"] if is_schema else root
    columns = {name: _column(attribute) for name, attribute in attributes.mapping().items()}
    if not any(columns.values()):
        raise attributes.error("This domain has no column that a table can hold.", "Give a DPSynth domain file.")
    constraints = keys["constraints"].items() if is_schema and "constraints" in keys else []
    lines = [
        f"name: {_quoted(Path(source or domain_path).name.partition('.')[0].strip('*') or 'data')}",
        f"source: {_quoted(source)}" if source else "source: data.csv   # Set this to your table.",
        "unit: row   # If a person can have several rows, name the column that identifies them.",
        "budget: {epsilon: 10, delta: 1e-5}   # The lifetime total.",
        "columns:",
        *(
            f"  {_quoted(name)}: {column}" if column else f"  # {_quoted(name)} is free-form text, and is left out."
            for name, column in columns.items()
        ),
        *(["constraints:"] if constraints else []),
        *(f"  - {_quoted(_condition(constraint))}" for constraint in constraints),
    ]
    return "\n".join(lines) + "\n"


def _column(attribute: Node) -> str | None:
    keys = {} if attribute.is_null else attribute.mapping()
    guess = next((kind for kind, key in _KINDS.items() if key in keys), "OpenSetCategoricalAttribute")
    match keys["type"].choice(_KINDS) if "type" in keys else guess:
        case "CategoricalAttribute":
            values = attribute.mapping(None, required=("possible_values",))["possible_values"].items()
            if values and all(isinstance(value.value, bool) for value in values):
                return "{type: bool}"
            return f"{{values: [{', '.join(v.text() if v.is_number else _quoted(v.text()) for v in values)}]}}"
        case "NumericalAttribute":
            return _number(attribute.mapping(None, required=("min_value", "max_value")))
        case "OpenSetCategoricalAttribute":
            return "{type: text}"
    return None


def _number(keys: Mapping[str, Node]) -> str:
    low, high = keys["min_value"].fraction(), keys["max_value"].fraction()
    if "dtype" in keys and keys["dtype"].choice(("int", "float")) == "int":
        return f"{{type: int, bounds: [{math.ceil(low)}, {math.floor(high)}]}}"
    return f"{{type: float, bounds: [{keys['min_value'].text()}, {keys['max_value'].text()}]}}"


def _condition(constraint: Node) -> str:
    keys = constraint.mapping(None, required=("attribute_names",))
    names = [quoted(name.text()) for name in keys["attribute_names"].items()]
    stated = {key: node for key, node in keys.items() if not node.is_null}
    if "functional_dependency" in stated and len(names) == 2:
        pairs = stated["functional_dependency"].mapping().items()
        cases = (
            f"WHEN CAST({names[0]} AS TEXT) = {_text(fine)} THEN {names[1]} = {_literal(to)}" for fine, to in pairs
        )
        return f"CASE {' '.join(cases)} END"
    for key, prefix in (("possible_combinations", ""), ("impossible_combinations", "NOT ")):
        if key in stated:
            return f"{prefix}({' OR '.join(_equal(names, each) for each in stated[key].items()) or 'FALSE'})"
    fix = "Give `possible_combinations`, `impossible_combinations`, or `functional_dependency` between two columns."
    raise constraint.error("This constraint states no rule.", fix)


def _equal(names: list[str], combination: Node) -> str:
    if len(combination.items()) != len(names):
        raise combination.must_be("lists with one value for each attribute")
    values = map(_literal, combination.items())
    return "(" + " AND ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True)) + ")"


def _literal(value: Node) -> str:
    return value.text() if value.is_number or isinstance(value.value, bool) else _text(value.text())


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
