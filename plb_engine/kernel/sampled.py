"""A context on a secret Poisson sample of the people in tables that the caller holds."""

from collections.abc import Mapping
from fractions import Fraction

import polars as pl

from plb_engine.accounting.cost import Cost
from plb_engine.accounting.sampling import before_sampling
from plb_engine.accounting.spend import Spend
from plb_engine.execution.people import PERSON, People, numbered
from plb_engine.execution.runner import OnePartition
from plb_engine.kernel.context import Context
from plb_engine.kernel.draws import Draws
from plb_engine.kernel.meter import Meter, require
from plb_sql.facts import PERIOD, UNIT

_TABLE, _ROW = "__table", "__row"


def sampled_context(
    tables: Mapping[str, pl.DataFrame], cost: Cost, rate: Fraction, on_sample: Cost, draws: Draws
) -> Context:
    """Claim: all that comes out of it, which costs `on_sample` on any sample, costs `cost` on the whole tables.

    Why: each person is drawn independently, here and anew, with all their rows in every table. The sample and its size
    are behind the context, and one meter covers every step on it, so the run earns the credit for sampling once.
    Sampling lowers neither mu nor rho in general, so `cost` may name no mechanism: the filters get its stated pair.
    """
    epsilon, delta = before_sampling(cost.epsilon, cost.delta, rate)
    is_covered = on_sample.epsilon <= epsilon and on_sample.delta <= delta
    require(is_covered and cost == Cost.stated(cost.epsilon, cost.delta), "A sample was given too much credit")
    owners = pl.concat(
        frame.with_row_index(_ROW).select(_ROW, *_ids(frame)).with_columns(pl.lit(name).alias(_TABLE))
        for name, frame in tables.items()
    )
    kept = sample_people(draws, numbered(owners), rate)
    sample = {
        name: frame[kept.filter(pl.col(_TABLE) == name)[_ROW]].drop(PERSON, strict=False)
        for name, frame in tables.items()
    }
    return Context(OnePartition(sample), Meter(draws, Spend.covered_by(on_sample), on_sample.rho), float(rate))


def sample_people(draws: Draws, people: People, rate: Fraction) -> pl.DataFrame:
    """Each person's rows, all or none. The system's entropy decides, so there is no key to keep or to lose."""
    return people.frame.filter(draws.source.bernoulli(people.count, rate)[people.of_rows()])


def _ids(frame: pl.DataFrame) -> list[str]:
    return [name for name in (UNIT, PERIOD) if name in frame.columns]
