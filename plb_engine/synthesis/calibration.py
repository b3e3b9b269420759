"""Make a child's graphs right for the rows that they are really given. This sees noisy values only.

A graph knows little of how its given columns relate to one another. It takes two of them for separate evidence, and
counts twice what they share; along a sequence, that error grows. So rows are drawn, and the potentials are corrected
until the drawn columns depend on the given ones as the fit says that they should.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plb_engine.execution.grid import Floats
from plb_engine.execution.marginals import count_marginals
from plb_engine.synthesis.cells import Ranges
from plb_engine.synthesis.estimation import GraphicalModel
from plb_engine.synthesis.generation import draw_children, draw_families, row_numbers, rows_a_person
from plb_engine.synthesis.history import LaterRows, corrected
from plb_engine.synthesis.junction_tree import aligned
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.sampling import sample

_ROUNDS, _STEPS, _SCALINGS = 3, 7, 4
_PEOPLE, _MOST_ROWS, _SAMPLE_ROWS = 4_000, 60_000, 10_000
_PRIOR_ROWS, _NEGLIGIBLE = 3.0, 1e-12
"""Cells with few more rows than the first hardly move."""
_MOST_STRETCH = 1.6
_MOST_KEPT = 0.8
_SLIGHT_DRIFT = 0.04
"""A total variation distance. Moving rows between bins blurs exact relations, so less than this is left."""


def calibrated(model: TableModel, earlier: Sequence[TableModel], weight: float) -> TableModel:
    """`weight` is the most that a person's rows weighed together when they were measured."""
    own = set(range(len(model.columns) + len(model.counts)))
    may_overlap = len({at for clique in model.graph.potentials if own & set(clique) for at in clique} - own) > 1
    if not (model.chain or may_overlap):
        return model
    rng, people = np.random.default_rng(0), _people([*earlier, model])
    made = draw_families(earlier, range(people), rng)
    for rounds_left in reversed(range(_ROUNDS)):
        rows = draw_children(model, made, rng)
        person = row_numbers(model, None, {**made, model: rows})
        is_check = model.chain is not None and not rounds_left
        if may_overlap and not is_check:
            codes = _weighed(rows.codes[: len(model.variables), ~rows.is_later], person[~rows.is_later], weight, rng)
            model = replace(model, corrections=_corrections(model.graph, model.corrections, codes, own, (), {}, rng))
        if model.chain and rows.is_later.any():
            codes = _weighed(rows.codes[:, rows.is_later], person[rows.is_later], weight, rng)
            chain = (
                _with_drift(model.chain, model, codes)
                if is_check
                else _with_corrections(model.chain, model, codes, rng)
            )
            model = replace(model, chain=chain)
    return model


def _people(models: Sequence[TableModel]) -> int:
    """Many more than the real ones would only correct errors that noise dwarfs."""
    return min(2 * models[0].rows + 1, _PEOPLE, math.ceil(_MOST_ROWS / rows_a_person(models)))


def _with_corrections(chain: LaterRows, model: TableModel, codes: np.ndarray, rng: np.random.Generator) -> LaterRows:
    drifts = _inherited_drifts(chain, codes)
    corrections = _corrections(chain.graph, chain.corrections, codes, model.drawn_in_later_rows, (), drifts, rng)
    if not (model.order and chain.timing):
        return replace(chain, corrections=corrections)
    # The gap is drawn before all else that is unknown, and is stretched where too many rows fall.
    order = model.position(model.order)
    corrections = _corrections(
        chain.graph, corrections, codes, {len(model.variables)}, {*model.drawn_in_later_rows, order}, drifts, rng
    )
    wanted = chain.graph.marginals[order,] * codes.shape[1]
    crowding = (np.bincount(codes[order], minlength=len(wanted)) + _PRIOR_ROWS) / (wanted + _PRIOR_ROWS)
    stretches = (chain.stretches * np.sqrt(crowding)).clip(1 / _MOST_STRETCH, _MOST_STRETCH)
    # The last bin holds whatever rows the others leave.
    last = model.columns[model.order].bins[-2]
    stretches[last] = stretches[:last].mean() if last else 1
    return replace(chain, corrections=corrections, stretches=stretches)


def _with_drift(chain: LaterRows, model: TableModel, codes: np.ndarray) -> LaterRows:
    """Slight noise in transitions adds up along a sequence, and corrections alone do not always undo it."""
    drifted = {}
    for at in {each.at for each in chain.recalls} & model.drawn_in_later_rows:
        column = model.variables[at].column
        bins = column.size - bool(column.null_share)
        if isinstance(column.cells, Ranges) and bins > 1:
            seen, fitted = np.bincount(codes[at], minlength=bins)[:bins], chain.graph.marginals[at,][:bins]
            shares = (seen + _NEGLIGIBLE) / (seen + _NEGLIGIBLE).sum()
            if np.abs(shares * fitted.sum() - fitted).sum() / 2 > _SLIGHT_DRIFT:
                drifted[at] = shares
    return replace(chain, drifted=drifted)


def _inherited_drifts(chain: LaterRows, codes: np.ndarray) -> dict[int, Floats]:
    """For each recalled variable, how many times its fitted shares a right model would draw after these rows.

    Rows that have drifted pass some of that on. To correct that part too would overshoot once they drift no more, and
    by more each round where rows follow one another closely.
    """
    graph, drifts = chain.graph, {}
    pairs = [(each.at, position) for position, each in enumerate(chain.recalls, len(codes) - len(chain.recalls))]
    for at in {at for at, _ in pairs}:
        fitted = [graph.marginals[pair] for pair in pairs if pair[0] == at and pair in graph.marginals]
        closest = max((_greatest_correlation(each.reshape(graph.sizes[at], -1)) for each in fitted), default=0.0)
        seen = np.bincount(codes[at], minlength=graph.sizes[at])
        drifts[at] = ((seen + _PRIOR_ROWS) / (graph.marginals[at,] * seen.sum() + _PRIOR_ROWS)) ** min(
            closest, _MOST_KEPT
        )
    return drifts


def _greatest_correlation(shares: Floats) -> float:
    """Between any scores for the rows and for the columns of a table."""
    scaled = shares / np.sqrt(np.outer(shares.sum(axis=1), shares.sum(axis=0)) + _NEGLIGIBLE)
    return float(np.linalg.svd(scaled, compute_uv=False)[1:].max(initial=0))


def _weighed(codes: np.ndarray, person: np.ndarray, weight: float, rng: np.random.Generator) -> np.ndarray:
    """A sample in which people count as they did in the measurements."""
    weights = np.minimum(weight / np.bincount(person)[person], 1)
    return (
        codes[:, rng.choice(len(person), min(len(person), _SAMPLE_ROWS), p=weights / weights.sum())]
        if len(person)
        else codes
    )


def _corrections(
    graph: GraphicalModel,
    so_far: Floats | None,
    codes: np.ndarray,
    drawn: Collection[int],
    unknown: Collection[int],
    drifts: Mapping[int, Floats],
    rng: np.random.Generator,
) -> Floats:
    """Iterative scaling of the cliques that have a `drawn` variable and no `unknown` one, given the other codes."""
    cliques = [each for each in graph.potentials if set(each).intersection(drawn) and set(each).isdisjoint(unknown)]
    cliques = [each for each in cliques if not any(set(each) < set(other) for other in cliques)]
    given = {at: each for at, each in enumerate(codes) if at not in drawn and at not in unknown}
    # Cliques that share a variable push it the same way, so each takes a part of the step.
    uses = np.bincount([at for clique in cliques for at in clique], minlength=1)
    best = trial = np.zeros(len(graph.vector)) if so_far is None else so_far
    least, direction, rate = math.inf, np.zeros(len(best)), 1.0
    for _ in range(_STEPS if cliques and codes.size else 0):
        rows, miss, step = list(sample(corrected(graph, trial), codes.shape[1], rng, given)), 0.0, np.zeros(len(best))
        for clique, seen in zip(cliques, count_marginals(rows, graph.sizes, cliques), strict=True):
            shape, axes = [graph.sizes[at] for at in clique], tuple(i for i, at in enumerate(clique) if at in drawn)
            fitted = graph.marginals[clique].reshape(shape)
            for at in drifts.keys() & drawn & set(clique):
                fitted = fitted * aligned(drifts[at], [at], clique)
            wanted = _wanted(fitted, seen.reshape(shape), axes).ravel()
            ratios = np.log((wanted + _PRIOR_ROWS) / (seen + _PRIOR_ROWS))
            graph.by_clique(step)[clique] += ratios / max(uses[clique[axis]] for axis in axes)
            miss += (wanted - seen) @ ratios
        # Columns that go together also push one another, so a step may overshoot.
        best, least, direction, rate = (trial, miss, step, rate) if miss < least else (best, least, direction, rate / 3)
        trial = best + rate * direction
    return best


def _wanted(fitted: Floats, seen: np.ndarray, drawn: tuple[int, ...]) -> Floats:
    """Rows with the fit's odds ratios and its shares along the `drawn` axes, and the given codes that were seen."""
    given, wanted = tuple({*range(seen.ndim)} - {*drawn}), fitted.astype(np.float64) + _NEGLIGIBLE
    shares = wanted.sum(given, keepdims=True)
    for _ in range(_SCALINGS):
        wanted = wanted * (shares / wanted.sum(given, keepdims=True))
        wanted = wanted * ((seen.sum(drawn, keepdims=True) + _NEGLIGIBLE) / wanted.sum(drawn, keepdims=True))
    return wanted
