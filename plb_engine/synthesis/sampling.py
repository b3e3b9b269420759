"""Draw coded rows from a graphical model. This randomness protects nothing: the model is already private."""

from collections.abc import Mapping

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import cell_count, flat_cells
from plb_engine.synthesis.estimation import GraphicalModel
from plb_engine.synthesis.junction_tree import TreeNode, aligned

_WORKING_CELLS = 2_000_000
_GROUP = -1
"""Names the axis that runs over distinct combinations of the given columns."""


def sample(
    model: GraphicalModel, rows: int, rng: np.random.Generator, given: Mapping[int, np.ndarray] | None = None
) -> np.ndarray:
    """Codes as [column, row], conditional on each row's codes in the `given` columns."""
    if not given and (adjusted := model.adjusted_rows(rows, rng)) is not None:
        return adjusted
    codes = np.zeros((len(model.sizes), rows), np.uint8)
    known, group = frozenset(given or ()), np.zeros(rows, np.intp)
    if not given:
        _fill(model, codes, known, group, rng)
        return codes
    linked = {column for clique in model.potentials if set(clique) - known for column in clique}
    for column, values in given.items():
        codes[column] = values
        if column in linked:
            group = np.unique(group * model.sizes[column] + values, return_inverse=True)[1]
    at_once = max(_WORKING_CELLS // sum(cell_count(model.sizes, set(n.columns) - known) for n in model.tree.nodes), 1)
    for first in range(0, group.max(initial=0) + 1, at_once):
        chosen = np.flatnonzero((group >= first) & (group < first + at_once))
        some = codes[:, chosen]
        _fill(model, some, known, group[chosen] - first, rng)
        codes[:, chosen] = some
    return codes


def draw(weights: Floats, context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, an option in proportion to `weights[context]`.

    Each option gets its expected number of a context's rows, rounded at random, so little sampling error is added.
    """
    rows = np.bincount(context, minlength=len(weights))
    running = np.cumsum(weights[rows > 0], axis=1)
    rows = rows[rows > 0, None]
    ends = np.minimum(running / running[:, -1:] * rows + rng.random(rows.shape), rows).astype(np.intp)
    options = np.tile(np.arange(weights.shape[1], dtype=np.int32), len(rows))
    order = rng.permutation(len(context))
    if len(rows) > 1:
        order = order[np.argsort(context.astype(np.min_scalar_type(len(weights)))[order], kind="stable")]
    drawn = np.empty(len(context), np.int32)
    drawn[order] = np.repeat(options, np.diff(ends, prepend=0).ravel())
    return drawn


def _fill(
    model: GraphicalModel, codes: np.ndarray, known: frozenset[int], group: np.ndarray, rng: np.random.Generator
) -> None:
    if not len(group):
        return
    one_of_each = np.empty(group.max() + 1, np.intp)
    one_of_each[group] = np.arange(len(group))
    tables = _given_evidence(model, codes[:, one_of_each], known)
    for node in model.tree.nodes:
        shared, new = _unknown(node, known)
        if new:
            contexts = cell_count(model.sizes, shared)
            context = flat_cells(list(codes), model.sizes, shared, len(group)) + group * contexts
            drawn = draw(tables[node].reshape(len(one_of_each) * contexts, -1), context, rng)
            for column in reversed(new):
                drawn, codes[column] = np.divmod(drawn, model.sizes[column])


def _given_evidence(model: GraphicalModel, evidence: np.ndarray, known: frozenset[int]) -> dict[TreeNode, Floats]:
    """Each node's weights as [group, unknown shared columns..., unknown new columns...], given all that is known."""
    tables: dict[TreeNode, Floats] = {}
    for node in reversed(model.tree.nodes):
        shared, new = _unknown(node, known)
        seen = [column for column in node.columns if column in known]
        table = model.conditionals[node].reshape([model.sizes[column] for column in node.columns])
        table = aligned(table, node.columns, [*seen, *shared, *new])
        cells = flat_cells(list(evidence), model.sizes, seen, evidence.shape[1])
        table = table.reshape(-1, *table.shape[len(seen) :])[cells]
        for child in node.children if known else ():
            below, _ = _unknown(child, known)
            message = tables[child].reshape(len(table), cell_count(model.sizes, below), -1).sum(axis=2)
            message = (message / message.max(axis=1, keepdims=True)).reshape(tables[child].shape[: len(below) + 1])
            table = np.maximum(table * aligned(message, [_GROUP, *below], [_GROUP, *shared, *new]), 1e-200)
        tables[node] = table
    return tables


def _unknown(node: TreeNode, known: frozenset[int]) -> tuple[list[int], list[int]]:
    return [c for c in node.shared if c not in known], [c for c in node.new if c not in known]
