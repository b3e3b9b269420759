"""A regression's totals: moments, gradients and second moments, to which each person adds a bounded integer vector.

Claim: what a person adds depends on that person's rows alone, whatever the order, the block or the threads. Why:
floats meet only in single IEEE operations on one row's values, or in sums of products of whole numbers that stay
below 2**53, which are exact in whatever order BLAS takes them. The link function is read from a table. Each row is
rounded to integers before a person's rows are added, and lengths are measured on those integers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plb_engine.accounting.spend import Norm
from plb_engine.execution.design import Design, PeopleBlock, people_blocks
from plb_engine.execution.grid import ONE, Floats, Ints
from plb_engine.execution.partition import Partition
from plb_engine.execution.vectors import scale, scale_factors

VECTOR = 1 << 22
"""The longest vector of one person, in steps."""
ROOT = 1 << 14
"""The same for vectors whose outer products are totalled. Its square is ONE."""
_REACH = 16
"""Entries are clamped at so many times the bound. The squares of a person's entries then add up within 63 bits."""
CLIP_EDGES: Floats = np.exp2(np.arange(-24, 8) / 2)
"""Upper edges of the bins of people's lengths, as multiples of the clip. A last bin has all who are longer."""
SIZE_EDGES: Floats = np.ldexp(1.0, np.arange(-40, 88))
"""The same for the size of a number, and for a count of rows."""
LINK_STEP = 1 / 256
LINK_POINTS: Floats = np.arange(-40, 40 + LINK_STEP, LINK_STEP, dtype=np.float64)
_SPREAD, _LARGEST_VALUE, _WEIGHTS = 2.0**15, 2.0**27, 25
"""A standardised value has 2**15 steps to its spread. Weights whose sizes add up to 2**25 keep products exact."""


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A model at which to measure. The design's last two columns are its target and its offset."""

    centres: Floats
    spreads: Floats
    coefficients: Floats
    """Of the standardised columns."""
    shift: float
    whitener: Floats
    """As [direction, standardised column]."""
    link: tuple[Floats, Floats] | None
    """The mean and its slope at LINK_POINTS. None is the identity."""
    gradient_clip: float
    curvature_clip: float


def count_sizes(partition: Partition, design: Design) -> Ints:
    """People in the bins of SIZE_EDGES: by their number of rows, and by their largest value in each column.

    Claim: a unit is in one bin of each histogram.
    """
    counts = np.zeros((1 + len(design.columns), len(SIZE_EDGES) + 1), np.int64)
    for block in people_blocks(partition, design):
        starts = np.cumsum(block.counts) - block.counts
        largest = np.fmax.reduce([np.fmax.reduceat(np.abs(piece()), starts, axis=1) for piece in block.pieces])
        counts += [_histogram(sizes, SIZE_EDGES) for sizes in (block.counts, *largest)]
    return counts


@np.errstate(all="ignore")
def total_moments(
    partition: Partition, design: Design, centres: Floats, radii: Floats, squared: Ints, clip: float, norm: Norm
) -> Ints:
    """People's means of (column - centre) / radius, clamped to [-1, 1], and then of the squares of some of them.

    Claim: a unit adds a vector no longer than VECTOR, which stands for `clip`. Why: see `_bounded`.
    """
    total = np.zeros(len(design.columns) + len(squared), np.int64)
    for block in people_blocks(partition, design):
        sums = []
        for piece in block.pieces:
            values = _clamp(_standardise(piece(), centres, radii), 1.0)
            values = np.vstack([values, values[squared] ** 2])
            values *= VECTOR / clip
            sums.append(block.by_person(_whole(values, VECTOR).astype(np.int64)))
        means = _added(sums) if block.counts.max() == 1 else _added(sums) // block.counts
        total += _bounded(means, norm)[0].sum(1)
    return total


@np.errstate(all="ignore")
def total_regression(
    partition: Partition, design: Design, at: Linearisation, norm: Norm, *, curvature: bool, scatter: bool
) -> tuple[Ints, ...]:
    """The whitened gradient, scatter and curvature, and two histograms of lengths. A matrix not asked for is zero.

    With the curvature but no scatter, a person's gradient is scaled down as their curvature was, so that a Newton step
    cannot overshoot.

    Claim: a unit moves the gradient by at most VECTOR, and each matrix by at most ROOT squared, in this norm; and is
    in one bin of each histogram. Why: for the gradient, see `_bounded`. In either norm an outer product's length is
    its vector's length squared. The scatter adds one, of the bounded gradient cut down to ROOT. The curvature adds
    one for each row, and a person's rows are scaled until their squared lengths add up to at most ROOT squared.
    """
    size, weights = len(at.whitener), _exact_weights(np.vstack([at.whitener, at.coefficients]))
    square, bins = (size, size), (2, len(CLIP_EDGES) + 1)
    gradient, scatters, curvatures, lengths = (np.zeros(shape, np.int64) for shape in (size, square, square, bins))
    for block in people_blocks(partition, design):
        sums, squares = [], []
        for piece in block.pieces:
            gradients, roots = _row_terms(piece(), at, weights, curvature=curvature)
            sums.append(block.by_person(gradients))
            if curvature:
                squares.append(block.by_person(_squared_lengths(roots, norm)))
        vectors, length = _bounded(_added(sums), norm)
        lengths[0] += _histogram(length, CLIP_EDGES * VECTOR)
        if scatter:
            coarse = vectors * (ROOT / VECTOR)
            # Rounding to the nearest has no bias, and adds at most MAX_COLUMNS / 2, for which half of ROOT is room.
            scatters += _outer_products(np.where(length <= VECTOR // 2, np.rint(coarse), np.trunc(coarse)))
        if curvature:
            high, low = _added(squares)
            length = _root_above(high * float(ONE) + low)
            lengths[1] += _histogram(length, CLIP_EDGES * ROOT)
            for piece in block.pieces:
                roots = roots if len(block.pieces) == 1 else _row_terms(piece(), at, weights, curvature=True)[1]
                curvatures += _outer_products(_scaled_rows(block, roots, length))
            if not scatter:
                long = np.flatnonzero(length > ROOT)
                vectors[:, long] = scale(vectors[:, long], scale_factors(length[long], ROOT) ** 2)
        gradient += vectors.sum(1)
    return gradient, scatters, curvatures, lengths


def _row_terms(columns: Floats, at: Linearisation, weights: Floats, *, curvature: bool) -> tuple[Ints, Floats]:
    """Each row's gradient, and the vector whose outer product is its curvature, in whole steps as [direction, row]."""
    values, target, offset = columns[:-2], columns[-2], columns[-1]
    projected = weights @ _whole(_standardise(values, at.centres, at.spreads / _SPREAD), _LARGEST_VALUE)
    whitened, predictor = projected[:-1], projected[-1] + at.shift + offset
    if at.link is None:
        mean, slope = predictor, np.ones(1)
    else:
        past_first = _clamp(predictor, LINK_POINTS[-1]) - LINK_POINTS[0]
        point = np.rint(past_first / LINK_STEP).astype(np.int64)
        slope = at.link[1].take(point)
        mean = at.link[0].take(point) + slope * (past_first - point * LINK_STEP)
    gradients = _whole(whitened * ((target - mean) * (VECTOR / at.gradient_clip)), _REACH * VECTOR).astype(np.int64)
    if curvature:
        whitened *= np.sqrt(slope) * (ROOT / at.curvature_clip)
        _whole(whitened, _REACH * ROOT)
    return gradients, whitened


def _exact_weights(weights: Floats) -> Floats:
    """Each row as whole numbers, whose sizes add up to under 2**26, times a power of two."""
    weights = _clamp(weights / _SPREAD, 2.0**200)
    step = np.ldexp(1.0, np.maximum(np.frexp(np.abs(weights).sum(1, keepdims=True))[1], -200) - _WEIGHTS)
    return np.asarray(np.rint(weights / step) * step)


def _bounded(vectors: Ints, norm: Norm) -> tuple[Ints, Ints]:
    """People's vectors, as [entry, person], scaled down in place to VECTOR; and their lengths before that.

    Why no longer: the length is taken exactly and rounded up, and then see `scale_factors`.
    """
    np.clip(vectors, -_REACH * VECTOR, _REACH * VECTOR, out=vectors)
    length = np.abs(vectors).sum(0) if norm is Norm.L1 else _root_above(np.einsum("ij,ij->j", vectors, vectors))
    long = np.flatnonzero(length > VECTOR)
    vectors[:, long] = scale(vectors[:, long], scale_factors(length[long], VECTOR))
    return vectors, length


def _squared_lengths(roots: Floats, norm: Norm) -> Ints:
    """Each row's, as its high and its low 28 bits, whose totals over MAX_ROWS both fit. The float sums are exact."""
    if norm is Norm.L1:
        squares = np.abs(roots).sum(0).astype(np.int64) ** 2
    else:
        squares = np.einsum("ij,ij->j", roots, roots).astype(np.int64)
    return np.array([squares >> 28, squares & (ONE - 1)])


def _scaled_rows(block: PeopleBlock, roots: Floats, length: Ints) -> Floats:
    factors = block.by_row(scale_factors(length, ROOT), roots.shape[1])
    long = np.flatnonzero(factors < 1)
    roots[:, long] = np.trunc(roots[:, long] * factors[long])
    return roots


def _outer_products(vectors: Floats) -> Ints:
    """Exact: entries are whole and at most ROOT, and a block has far fewer than 2**25 of them."""
    return np.asarray(vectors @ vectors.T, np.int64)


def _root_above(squares: Ints | Floats) -> Ints:
    """A whole number above the square root, which a float has to far better than one."""
    return np.sqrt(squares).astype(np.int64) + 2


def _standardise(values: Floats, centres: Floats, spreads: Floats) -> Floats:
    values -= centres[:, None]
    values *= 1 / spreads[:, None]
    return values


def _clamp(values: Floats, limit: float) -> Floats:
    """In place. NaN goes to the lower end."""
    if -limit <= values.min() and values.max() <= limit:  # Looking is quicker than writing.
        return values
    return np.fmin(np.fmax(values, -limit, out=values), limit, out=values)


def _whole(values: Floats, limit: float) -> Floats:
    return np.rint(_clamp(values, limit), out=values)


def _added(pieces: Sequence[Ints]) -> Ints:
    return sum(pieces[1:], pieces[0])


def _histogram(values: np.ndarray, edges: Floats) -> Ints:
    return np.bincount(edges.searchsorted(values), minlength=len(edges) + 1)
