"""The threshold that open keys must pass."""

import numpy as np

from plb_engine.accounting.spend import Spend
from plb_engine.execution.grid import ONE, Ints
from plb_engine.kernel.meter import require


def threshold_for(weights: Ints, spend: Spend) -> int:
    """For people who, with k keys, give each `weights[k - 1]`.

    Claim: showing the keys whose noisy support reaches it, with that noisy support, costs `spend`, its delta included.
    Why: a person's weights have a length of at most ONE, so on keys that others support too, the noise would cover
    showing every noisy total. Each of the k keys that only they support passes with probability at most delta / k.
    """
    cap, norm, noise = len(weights), spend.family.norm, spend.noise(ONE)
    is_falling = weights[0] <= ONE and weights[-1] > 0 and np.all(np.diff(weights) <= 0)
    is_short = is_falling and np.all(weights**norm <= ONE**norm // np.arange(1, cap + 1))
    require(is_short and spend.threshold_delta > 0, "A threshold needs a delta, and weights within one person's")
    # Weights fall and cutoffs rise with the count, so a doubling is covered by its first weight and last cutoff.
    firsts = [1 << doubling for doubling in range(cap.bit_length())]
    return max(int(weights[k - 1]) + noise.cutoff(spend.threshold_delta / min(2 * k - 1, cap)) for k in firsts)
