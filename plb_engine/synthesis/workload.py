"""The marginals that a user cares about, checked against the plan."""

from collections.abc import Sequence
from dataclasses import replace

from plb_engine.documents import Node, suggestion
from plb_engine.errors import InputError
from plb_engine.execution.marginals import Clique
from plb_engine.synthesis.binning import most_bins
from plb_engine.synthesis.estimation import MAX_MODEL_CELLS
from plb_engine.synthesis.junction_tree import model_cells
from plb_engine.synthesis.layout import Stage
from plb_sql.facts import Facts, Kind

MAX_MARGINALS, MAX_WIDTH = 2000, 6
_MOST_WEIGHT = 1000


def with_workload(stages: Sequence[Stage], node: Node) -> list[Stage]:
    """Give each marginal to the first stage that has all its columns, each written as `column` or `table.column`."""
    if not 0 < len(node.items()) <= MAX_MARGINALS:
        raise node.must_be(f"a list of 1 to {MAX_MARGINALS:,} marginals", "Write it as [[age, sex], [age, income]].")
    names = [_positions(stage) for stage in stages]
    workloads: list[dict[Clique, float]] = [{} for _ in stages]
    for marginal, weight in map(_weighted, node.items()):
        if not 0 < len(marginal.items()) <= MAX_WIDTH:
            raise marginal.must_be(f"marginals of 1 to {MAX_WIDTH} columns each")
        for item in marginal.items():
            if not any(item.text().casefold() in known for known in names):
                valid = list(dict.fromkeys(name for stage in stages for name in stage.columns))
                raise item.error(
                    f"`{item.text()}` is not a column that is synthesised.", suggestion(item.text(), valid)
                )
        wanted = [item.text().casefold() for item in marginal.items()]
        at = next((at for at, known in enumerate(names) if all(name in known for name in wanted)), None)
        if at is None:
            raise marginal.error("A marginal spans tables that are not a child and its parent.", "Split it.")
        workloads[at][tuple(sorted({names[at][name] for name in wanted}))] = weight
    return [replace(stage, workload=dict(sorted(own.items()))) for stage, own in zip(stages, workloads, strict=True)]


def check_model_size(stage: Stage) -> None:
    """Refuse a workload that could not be measured whole."""
    sizes = [most_bins(facts) for facts in _facts(stage)]
    if model_cells(sizes, stage.workload) > MAX_MODEL_CELLS:
        raise InputError(
            f"These marginals could need a model past the limit of {MAX_MODEL_CELLS:,} cells.",
            place="workload",
            fix="List fewer or narrower marginals, or use `aim`, which keeps within the limit.",
            code="model-too-large",
        )


def _weighted(node: Node) -> tuple[Node, float]:
    """A list of columns, or `{columns: [...], weight: 3}`."""
    if not node.is_mapping:
        return node, 1.0
    keys = node.mapping((), required=("columns", "weight"))
    if not 1 <= keys["weight"].fraction() * _MOST_WEIGHT <= _MOST_WEIGHT**2:
        raise keys["weight"].must_be("from 0.001 to 1000")
    return keys["columns"], float(keys["weight"].fraction())


def _positions(stage: Stage) -> dict[str, int]:
    """A bare name means the stage's own column before its parent's."""
    named = [(table, name, at) for at, (table, name) in enumerate(stage.fields) if name is not None]
    return {key.casefold(): at for table, name, at in reversed(named) for key in (name, f"{table}.{name}")}


def _facts(stage: Stage) -> list[Facts]:
    counts = [Facts(Kind.INT)] * len(stage.counted)
    return [*stage.columns.values(), *counts, *(_facts(stage.parent) if stage.parent else ())]
