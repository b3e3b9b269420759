"""Find the columns that hold one value in all of a person's rows, such as sex in a table of visits."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import Floats
from plb_engine.synthesis.binning import Column
from plb_engine.synthesis.synthesizers.columns import Histograms
from plb_engine.tuning import shares

_SLIPS = 0.05
"""A steady column may vary this share as often as unrelated rows would, as it does after a few typing errors."""
_DEVIATIONS = 3
_LEAST_APART, _WELL_APART = 4, 12
"""In deviations, between nobody varying and as many as chance would give."""


def find_steady(
    source: Histograms, columns: Mapping[str, Column], rows_each: Column | None, first: Spend, rest: Spend
) -> tuple[list[bool], Spend]:
    """For each field, whether hardly anyone has two values of it, although unrelated rows would often differ; and
    what is left of `rest`, from which fields that are still in doubt get a second look.

    Claim: this costs `first` and the difference. Why: the second look's fields and share follow from noisy values.
    """
    fields = [pl.col(field) for field in columns]
    noisy, deviation = source.context.varying_people(source.rows, fields).add_noise(first)
    several, varying, deviations = max(noisy[0], deviation), noisy[1:].copy(), np.full(len(fields), deviation)
    in_two, in_all = (np.array([_varying(each, sizes) for each in columns.values()]) for sizes in (None, rows_each))
    is_open = (varying < _DEVIATIONS * deviation) & (several * in_all < _WELL_APART * deviation)

    def noise_with(share: Fraction, count: int) -> float:
        """Beside the fields, a look counts the people with several rows."""
        ratio = rest.share(share / (count + 1)).multiplier / first.share(Fraction(1, len(fields) + 1)).multiplier
        return deviation * ratio

    share = shares.STEADY_SECOND_LOOK
    if rest.amount:
        is_open &= several * in_all > _LEAST_APART * noise_with(share, int(is_open.sum()))
    if rest.amount and (at := np.flatnonzero(is_open).tolist()):
        while several * in_all[at].min() > _WELL_APART * noise_with(share / 2, len(at)):
            share /= 2
        again = source.context.varying_people(source.rows, [fields[each] for each in at])
        second, finer = again.add_noise(rest.share(share))
        weight, rest = deviation**2 / (deviation**2 + finer**2), rest.share(1 - share)
        several += weight * (second[0] - several)
        varying[at] += weight * (second[1:] - varying[at])
        deviations[at] = finer * weight**0.5
    most = np.minimum(np.maximum(_SLIPS * several * in_two, _DEVIATIONS * deviations), several * in_all / 2)
    return list((varying < most) & (several * in_all > _LEAST_APART * deviations)), rest


def _varying(column: Column, rows_each: Column | None) -> float:
    """The chance that a person's rows would differ if they were unrelated, for people with several, or else two."""
    sizes: Floats = np.array([2.0])
    people: Floats = np.ones(1)
    if rows_each and rows_each.counts[:-1][is_several := rows_each.ranges.middles >= 2].any():
        sizes, people = rows_each.ranges.middles[is_several], rows_each.counts[:-1][is_several]
    alike = ((column.counts / column.counts.sum()) ** sizes[:, None]).sum(axis=1)
    return float(1 - np.average(alike, weights=people))
