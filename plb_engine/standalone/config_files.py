"""Configs as YAML: the class's name under `type`, then each field that differs from its default."""

import dataclasses
import inspect
import io
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from plb_engine.documents import Node, parse_document, read_document
from plb_engine.errors import InputError
from plb_engine.output_files import write_text
from plb_engine.standalone.base import MechanismConfig

# Importing a config's module is what makes its type known.
_BUILT_IN = (
    "plb_engine.models.config",
    "plb_engine.standalone.by_type",
    "plb_engine.standalone.composition",
    "plb_engine.standalone.row_quantiles",
    "plb_engine.standalone.row_thresholds",
    "plb_engine.standalone.row_totals",
    "plb_engine.synthesis.config",
)


def to_yaml(config: MechanismConfig, filepath: str | Path | None = None) -> str:
    """The config as text, which is also written to `filepath` if that is given."""
    if not isinstance(config, MechanismConfig):
        fix = "Pass the config, and calibrate it again after reading it."
        raise InputError(f"A {type(config).__name__} is not a mechanism config.", fix=fix, code="bad-mechanism")
    text = io.StringIO()
    YAML().dump(_plain(config), text)
    if filepath is not None:
        write_text(Path(filepath), text.getvalue())
    return text.getvalue()


def from_yaml(text_or_path: str | Path) -> MechanismConfig:
    """A string is YAML if it has a line break or a colon and a space, and otherwise a path."""
    for module in _BUILT_IN:
        import_module(module)
    if isinstance(text_or_path, str) and ("\n" in text_or_path or ": " in text_or_path):
        return _config(parse_document(text_or_path, "config"))
    return _config(read_document(text_or_path))


def _plain(value: Any) -> Any:
    if isinstance(value, MechanismConfig):
        changed = {f.name: getattr(value, f.name) for f in _fields(value) if getattr(value, f.name) != f.default}
        return {"type": type(value).__name__, **_plain(changed)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _fields(config: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(config) if field.init]


def _config(node: Node) -> MechanismConfig:
    names = [name for name, kind in MechanismConfig.types.items() if not inspect.isabstract(kind)]
    kind = MechanismConfig.types[node.mapping(required=["type"])["type"].choice(names)]
    required = [f.name for f in _fields(kind) if f.default is f.default_factory is dataclasses.MISSING]
    entries = node.mapping([field.name for field in _fields(kind)], required=["type", *required])
    try:
        return kind(**{name: _setting(entry) for name, entry in entries.items() if name != "type"})
    except InputError as error:
        error.place = error.place or node.place
        raise


def _setting(node: Node) -> Any:
    if node.is_list:
        return tuple(map(_setting, node.items()))
    if not node.is_mapping:
        return node.plain()
    entries = node.mapping()
    is_config = "type" in entries and str(entries["type"].value) in MechanismConfig.types
    return _config(node) if is_config else {key: _setting(entry) for key, entry in entries.items()}
