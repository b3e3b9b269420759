"""Model the rows of a sequence after its first, each given the ones before."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.marginals import ROW, Clique
from plb_engine.execution.sequences import Sequences, usual_field
from plb_engine.synthesis.cells import Cells, Labels
from plb_engine.synthesis.history import LEVEL_RANGE, PACES, LaterRows, Recall, Timeline, Timing, same_bins, trace_of
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.synthesizers.anchors import Scale
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.graphs import GraphFitter
from plb_engine.synthesis.synthesizers.marginals import Goal, Synthesizer
from plb_engine.tuning import shares
from plb_sql.facts import Facts, Kind


def fit_chain(
    source: Histograms,
    sequences: Sequences,
    model: TableModel,
    synthesizer: Synthesizer,
    goal: Goal,
    spend: Spend,
    total: float,
    related: Collection[int],
) -> LaterRows:
    """`total` is about the weight of the later rows. Only the `related` columns are recalled.

    Claim: this costs at most `spend`. Why: each step takes a share of it, the shares add up to one, and every code
    and bin follows from public or noisy values.
    """
    own = len(model.columns) + len(model.counts)
    marginals = spend.share(Fraction(1, 4 * (own + 1)))
    scale = Scale(total, marginals.noise(source.bound).deviation / ROW)
    left, timing = 1 - shares.RECALL_BINS, None
    if line := model.timeline:
        left -= shares.TIMING
        timing = _timing(replace(source, rows=sequences.later_rows({})), line, spend.share(shares.TIMING), scale)
    variables = model.later_variables(timing)
    gap, pace = len(model.variables), len(model.variables) + 1
    drawn = {*model.drawn_in_later_rows, *([gap] if timing else [])}

    recalled = [at if at in drawn else gap for at in sorted(related)]
    traces = {at: trace_of(variables[at]) for at in recalled if variables[at].column.size > 1}
    if gap in traces:
        traces[gap] = replace(traces[gap], code=pl.when(variables[gap].value.is_not_null()).then(traces[gap].code))
    source = replace(source, rows=sequences.later_rows(traces))
    domains: dict[str, Cells] = {usual_field(at): LEVEL_RANGE for at, each in traces.items() if each.scores}
    levels = source.columns(domains, spend.share(shares.RECALL_BINS / max(len(domains), 1)), *scale)
    codes = {at: same_bins(variables[at].column, has_null=at == gap) for at in traces}
    recalls = [Recall(at, False, codes[at]) for at in traces if model.order]
    recalls += [Recall(at, True, levels.get(usual_field(at), codes[at])) for at in traces]

    links: list[Clique] = [(gap, pace)] * bool(timing)
    links += [(each.at, position) for position, each in enumerate(recalls, len(variables))]
    variables = model.later_variables(timing, recalls)
    given = frozenset(range(len(variables))) - drawn
    allowed = model.constraints.allowed_cells(model.columns, model.offsets.keys() - {model.order})
    fitter = GraphFitter(source, variables, synthesizer, replace(goal, given=given, is_chain=True), allowed, links)
    fitted = fitter.fit(spend.share(left * shares.CHAIN_COLUMNS), spend.share(left * (1 - shares.CHAIN_COLUMNS)))
    stretches = np.ones(line.column.size if line else 0)
    return LaterRows(timing, recalls, fitted.model, fitted.measurements, stretches)


def _timing(source: Histograms, line: Timeline, spend: Spend, scale: Scale) -> Timing:
    """Claim: this costs `spend`."""
    source = source.of({"gap": line.gap, "pace": line.pace, "lasts": line.lasts})
    domains: dict[str, Cells] = {"gap": line.gaps, "pace": PACES, "lasts": Labels(Facts(Kind.BOOL))}
    gap, pace, lasts = (
        source.columns({name: cells}, spend.share(share), *scale)[name]
        for (name, cells), share in zip(domains.items(), shares.GAP_PACE_AND_END, strict=True)
    )
    return Timing(gap, pace, float(lasts.counts[1] / (lasts.counts[:2].sum() + scale.deviation)))
