"""Draw coded rows from a graphical model. This randomness protects nothing: the model is already private."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import cell_count, flat_cells
from plb_engine.synthesis.estimation import GraphicalModel
from plb_engine.synthesis.junction_tree import TreeNode, aligned

_WORKING_CELLS = 2_000_000
_MOST_COMBINATIONS = 2**54
_GROUP = -1
"""Names the axis that runs over distinct combinations of the given columns."""


def sample(
    model: GraphicalModel, rows: int, rng: np.random.Generator, given: Mapping[int, np.ndarray] | None = None
) -> np.ndarray:
    """Codes as [column, row], conditional on each row's codes in the `given` columns."""
    if not given and (adjusted := model.adjusted_rows(rows, rng)) is not None:
        return adjusted
    codes = np.zeros((len(model.sizes), rows), np.uint8)
    for column, values in (given or {}).items():
        codes[column] = values
    known = frozenset(given or ())
    for chosen, group in _groups(model, codes, given or ()):
        some = codes[:, chosen]
        _fill(model, some, known, group, rng)
        codes[:, chosen] = some
    return codes


def sample_one(
    model: GraphicalModel, column: int, times: int, rng: np.random.Generator, given: Mapping[int, np.ndarray]
) -> np.ndarray:
    """One column's codes as [time, row]. Only the nodes that lead to it are drawn, and evidence is weighed once."""
    codes, known = np.zeros((len(model.sizes), len(next(iter(given.values())))), np.uint8), frozenset(given)
    for other, values in given.items():
        codes[other] = values
    needed, path = {column}, list[TreeNode]()
    for node in reversed(model.tree.nodes):
        if needed.intersection(node.new):
            needed |= set(node.shared) - known
            path.insert(0, node)
    drawn = np.empty((times, codes.shape[1]), np.uint8)
    for chosen, group in _groups(model, codes, given):
        some = np.tile(codes[:, chosen], times)
        _fill(model, some, known, np.tile(group, times), rng, path)
        drawn[:, chosen] = some[column].reshape(times, -1)
    return drawn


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


def _groups(
    model: GraphicalModel, codes: np.ndarray, given: Collection[int]
) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """As many rows at a time as fit in memory, numbered by their combination of the known codes that matter."""
    group, count, known = np.zeros(codes.shape[1], np.int64), 1, frozenset(given)
    linked = {column for clique in model.potentials if not known.issuperset(clique) for column in clique}
    for column in filter(linked.__contains__, given):
        if count > _MOST_COMBINATIONS:
            group, count = np.unique(group, return_inverse=True)[1], len(group)
        group, count = group * model.sizes[column] + codes[column], count * model.sizes[column]
    group = np.unique(group, return_inverse=True)[1] if count > 1 else group
    at_once = max(_WORKING_CELLS // sum(cell_count(model.sizes, set(n.columns) - known) for n in model.tree.nodes), 1)
    if (count := group.max(initial=0) + 1) <= at_once:
        yield slice(None), group
        return
    for first in range(0, count, at_once):
        chosen = np.flatnonzero((group >= first) & (group < first + at_once))
        yield chosen, group[chosen] - first


def _fill(
    model: GraphicalModel,
    codes: np.ndarray,
    known: frozenset[int],
    group: np.ndarray,
    rng: np.random.Generator,
    nodes: Sequence[TreeNode] = (),
) -> None:
    if not len(group):
        return
    one_of_each = np.empty(group.max() + 1, np.intp)
    one_of_each[group] = np.arange(len(group))
    tables = _given_evidence(model, codes[:, one_of_each], known)
    for node in nodes or model.tree.nodes:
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
        if not (shared or new):
            continue
        seen = [column for column in node.columns if column in known]
        table = model.conditional(node, (*seen, *shared, *new))
        cells = flat_cells(list(evidence), model.sizes, seen, evidence.shape[1])
        table = table.reshape(-1, *table.shape[len(seen) :]).take(cells, axis=0)
        for child in node.children if known else ():
            below, _ = _unknown(child, known)
            if not below:
                continue  # Its message would be the same for every option.
            message = np.einsum("ijk->ij", tables[child].reshape(len(table), cell_count(model.sizes, below), -1))
            message = (message / message.max(axis=1, keepdims=True)).reshape(tables[child].shape[: len(below) + 1])
            table *= aligned(message, [_GROUP, *below], [_GROUP, *shared, *new])
            np.maximum(table, 1e-200, out=table)
        tables[node] = table
    return tables


def _unknown(node: TreeNode, known: frozenset[int]) -> tuple[list[int], list[int]]:
    return [c for c in node.shared if c not in known], [c for c in node.new if c not in known]
