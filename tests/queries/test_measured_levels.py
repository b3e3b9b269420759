"""Which grouping sets are measured, beside a slow and plain search."""

import itertools
import math
from types import SimpleNamespace

import pytest

from plb_engine.queries.margins import levels_worth_measuring


def plain_search(sets, sizes, norm):
    def error(measured):
        precisions = (
            sum(size / sizes[other] for other in measured if set(own) <= set(sets[other]))
            for own, size in zip(sets, sizes, strict=True)
        )
        return len(measured) ** (1 / norm) * sum(each**-0.5 for each in precisions)

    measured = [len(sets) - 1]
    for _ in sets:
        measured = min([measured, *([*measured, new] for new in range(len(sets)) if new not in measured)], key=error)
    return sorted(measured)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("shape", [(), (40,), (2, 3), (3, 50, 700), (2, 5, 11, 90)])
def test_a_cube_measures_the_levels_that_lower_its_error(shape, norm):
    keys = range(len(shape))
    sets = [own for count in range(len(shape) + 1) for own in itertools.combinations(keys, count)]
    sizes = [math.prod(shape[key] for key in own) for own in sets]
    levels = [SimpleNamespace(size=size) for size in sizes]
    layout = SimpleNamespace(keys=keys, sets=sets, levels=levels, finest=[len(sets) - 1])
    assert levels_worth_measuring(layout, norm) == plain_search(sets, sizes, norm)
