"""The other door: a context on rows that the caller made up, or holds already. No ledger is charged."""

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.spend import Spend
from plb_engine.execution.runner import Data
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter


def uncharged_context(data: Data, cost: Cost, draws: Draws) -> Context:
    return Context(data, Meter(draws, Spend.covered_by(cost), cost.rho))
