"""Model the rows of a sequence after its first, each given the ones before."""

from dataclasses import replace
from fractions import Fraction

from plb_engine.accounting.spend import Spend
from plb_engine.execution.marginals import ROW, Clique
from plb_engine.execution.sequences import Sequences, usual_field
from plb_engine.synthesis.cells import Cells
from plb_engine.synthesis.history import LEVEL_RANGE, PACES, Chain, Recall, Timing, same_bins, trace_of
from plb_engine.synthesis.model import TableModel
from plb_engine.synthesis.synthesizers.anchors import Scale
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.synthesis.synthesizers.graphs import GraphFitter
from plb_engine.synthesis.synthesizers.marginals import Goal, Synthesizer
from plb_engine.tuning import shares


def fit_chain(
    source: Histograms,
    sequences: Sequences,
    model: TableModel,
    synthesizer: Synthesizer,
    goal: Goal,
    spend: Spend,
    total: float,
) -> Chain:
    """`total` is about the weight of the later rows.

    Claim: this costs at most `spend`. Why: each step takes a share of it, the shares add up to one, and every code
    and bin follows from public or noisy values.
    """
    own = len(model.columns) + len(model.counts)
    marginals = spend.share(Fraction(1, 4 * (own + 1)))
    scale = Scale(total, marginals.noise(source.bound).deviation / ROW)
    left, timing = 1 - shares.RECALL_BINS, None
    if line := model.timeline:
        left -= shares.TIMING
        later = replace(source, rows=sequences.later_rows({})).of({"gap": line.gap, "pace": line.pace})
        timing = Timing(
            *later.columns({"gap": line.gaps, "pace": PACES}, spend.share(shares.TIMING / 2), *scale).values()
        )
    variables = model.later_variables(timing)
    gap, pace = len(model.variables), len(model.variables) + 1
    settled = [*model.shared, *([model.order] if timing and model.order else [])]
    drawn = [at for at, name in enumerate(model.columns) if name not in settled] + [gap] * bool(timing)

    traces = {at: trace_of(variables[at]) for at in drawn if variables[at].column.size > 1}
    source = replace(source, rows=sequences.later_rows(traces))
    domains: dict[str, Cells] = {usual_field(at): LEVEL_RANGE for at, each in traces.items() if each.scores}
    levels = source.columns(domains, spend.share(shares.RECALL_BINS / max(len(domains), 1)), *scale)
    codes = {at: same_bins(variables[at].column, has_null=at == gap) for at in traces}
    recalls = [Recall(at, False, codes[at]) for at in traces if model.order]
    recalls += [Recall(at, True, levels.get(usual_field(at), codes[at])) for at in traces]

    links: list[Clique] = [(gap, pace)] * bool(timing)
    links += [(each.at, position) for position, each in enumerate(recalls, len(variables))]
    variables = model.later_variables(timing, recalls)
    given = frozenset(range(len(variables))) - {*drawn, *range(len(model.columns), own)}
    allowed = model.constraints.allowed_cells(model.columns, model.offsets.keys() - {model.order})
    fitter = GraphFitter(source, variables, synthesizer, replace(goal, given=given), allowed, links, True)
    fitted = fitter.fit(spend.share(left * shares.CHAIN_COLUMNS), spend.share(left * (1 - shares.CHAIN_COLUMNS)))
    return Chain(timing, recalls, fitted.model, fitted.measurements)
