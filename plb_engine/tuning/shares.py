"""How each part divides its budget. A wrong share costs accuracy, never privacy: the meter adds them up."""

from fractions import Fraction

from plb_engine.accounting.spend import Family

# Of a job. bench/compare.py and bench/bounds.py measure what these leave for the answers.
HEALTH = Fraction(3, 100)
HEALTH_SECOND_LOOK, HEALTH_FIGURES = Fraction(3, 50), Fraction(1, 25)
"""These are taken only where the first look finds something doubtful, and something clear."""
OVERRUN_REACH, OVERRUN_LOSS = Fraction(2, 25), Fraction(1, 25)
"""Taken only where people are found above a declared `max_rows`, whose loss then outweighs the noise."""
BREADTH_PROBE = Fraction(3, 100)
STRUCTURAL_ZEROS = Fraction(3, 100)
"""Of the queries, to count the units that have a row in a cell which cannot occur."""
UNIT_TOTAL = Fraction(1, 20)
"""At epsilon 1 this gives the gate's count of units a standard deviation of 20 to 30."""

# Of a GROUP BY (bench/compare.py). Sizes are in plain counts' worth.
KEY_SELECTION = Fraction(3, 5)
EARLY_KEY_ROUNDS = {Family.GAUSSIAN: (Fraction(1, 60), Fraction(7, 60)), Family.LAPLACE: (Fraction(1, 10),)}
"""They find the commonest keys cheaply, so that people spend their weight on the others. One that follows an empty
round gets no more than the first."""
KEY_CAP = Fraction(1, 100)
"""Of the last round, to see how many keys people have left."""
KEY_LOAN = Fraction(1, 2)
"""Of a count of people, for the last round where keys are many. Their noisy support then makes up for it."""
VALUE_RANGE_SIZE, GATE_COUNT_SIZE, OCCUPANCY_SIZE = Fraction(1, 2), Fraction(1, 4), Fraction(1, 16)
STAGE_ERROR = Fraction(3, 10)
"""Of a later step's measurements, to take them again on other versions of the noisy results that it uses."""

# Of a count or a sum (bench/bounds.py).
FIRST_LOOK, SECOND_LOOK = Fraction(1, 10), Fraction(1, 5)
"""At the histogram of lengths. The second is taken only if the first is faint, or a check overrules it."""
CHECK, LATER_CHECK = Fraction(7, 50), Fraction(1, 10)
"""Counts of the people above a length. At most three later ones follow, while there is doubt."""
LOSS = {Family.GAUSSIAN: Fraction(1, 50), Family.LAPLACE: Fraction(1, 25)}
"""For what the bound loses, if that is large enough to see."""
LEAST_GATHERING, MOST_GATHERING = Fraction(1, 50), Fraction(3, 10)
"""For each of up to two counts of the people past the bound who gather in some cells, if enough are past it."""
GATHERED = Fraction(1, 2)
"""If they do, to measure each cell again under a bound that few people pass."""
PAST_LIMIT = Fraction(1, 4)
"""Only under a `max_rows` that was found false."""
BALANCE = Fraction(1, 25)
"""Of a total in several tables under Gaussian noise, to see in which of them heavy people are longest."""
LEAST_FOR_JOINT_BOUND = Fraction(1, 4)
"""Of a total in many tables: the part of its budget that the looks and checks are shares of (bench/tables.py)."""
GLIMPSE = Fraction(1, 40)
"""Of one total in tables of very different sizes, to see whether one bound can suit them all."""
CENSUS = Fraction(1, 50)
DISTINCT_PROBES = Fraction(1, 4)

# Of one round of quantiles (bench/intervals.py). Dividing ties comes on top, in every round of halving but the last.
ESTIMATE, RADIUS, TIES = Fraction(3, 4), Fraction(1, 4), Fraction(1, 5)
TAIL_SIZE = Fraction(1, 16)
"""Of the radius, where a quantile lies in a tail."""
GROUP_SIZE, ANCHOR, EXTREME = Fraction(1, 20), Fraction(2, 5), Fraction(11, 20)
ROW_COUNT, KEPT_ROWS = Fraction(1, 5), Fraction(1, 20)

# Of intervals for the population (bench/population.py). Sizes are beside the budget of a statement's estimates.
SPREAD_SIZE, QUANTILE_ENDS_SIZE = Fraction(1, 4), Fraction(1, 2)
FEW_PEOPLE = Fraction(1, 10)
"""Of the spread, where noise is slight enough to show that a cell has few people."""
SIDES = Fraction(1, 3)
"""Of a quantile's ends, to count the rows below it, at it and above it."""

# Of a table's synthesis (bench/synthesis.py).
TABLE_TOTAL = Fraction(1, 200)
STEADY_COLUMNS = {Family.GAUSSIAN: Fraction(1, 50), Family.LAPLACE: Fraction(1, 20)}
STEADY_SECOND_LOOK = Fraction(1, 4)
"""The most that columns still in doubt take from a table's marginals."""
KEYS_WEIGHT, RANGES_WEIGHT = Fraction(3, 5), Fraction(3, 10)
"""What finding every column's keys, or bounds, would get, if all the rest got 1."""
SURVEY, DECIMALS = Fraction(1, 5), Fraction(1, 20)
AIM_CHOICE = {Family.GAUSSIAN: Fraction(1, 5), Family.LAPLACE: Fraction(1, 3)}
COLUMNS_OF_SEQUENCES = Fraction(1, 2)
"""Of what columns get in other tables, since first and later rows measure their bins again."""
DEPENDENCE = Fraction(1, 20)
FIRST_ROWS = (Fraction(1, 5), Fraction(4, 5))
"""The least and the most of a sequence's relations for its first rows, which get about their share of the rows."""
TIMING, RECALL_BINS = Fraction(3, 20), Fraction(1, 25)
"""Of the later rows, for the histograms of gaps and paces, and of levels."""
GAP_PACE_AND_END = (Fraction(13, 20), Fraction(1, 4), Fraction(1, 10))
FIRST_COLUMNS, CHAIN_COLUMNS = Fraction(2, 5), Fraction(1, 8)
MOST_FOR_LINKS = Fraction(3, 5)
RARE_LABELS, RARE_STRETCHES = Fraction(1, 10), Fraction(1, 25)
"""For the rows that have a rare label: their pairs of bins, and where their values start and stop."""
MST_CHOICE = Fraction(1, 4)
AIM_PAIRS, AIM_TREE = Fraction(2, 5), Fraction(1, 2)
"""For every pair of columns; or in a wide table, for a first tree."""
EDGES, EDGE_CHOICE = Fraction(1, 12), Fraction(1, 4)
"""The most that finding edges takes from a table's marginals, and the part of that which chooses where to look."""

# Of a private evaluation (bench/evaluation.py).
EVALUATION_SIZES = {"units": 1, "mean": 3, "confusion": 2, "ranking": 6, "calibration": 4, "brier": 2, "attack": 4}
"""An area rests on many cells, and a count of units only feeds thresholds."""
FINDING_SCORES = Fraction(3, 20)

# Of a regression (bench/models.py).
MODEL_PEOPLE, MODEL_SIZES = Fraction(1, 100), Fraction(1, 20)
MODEL_MOMENTS, MODEL_ZOOM = Fraction(1, 20), Fraction(1, 50)
NEWTON_STEPS, LEAST_NEWTON_STEP, MOST_NEWTON_STEP = Fraction(2, 5), Fraction(1, 100), Fraction(3, 50)
"""All Newton steps together, and one. What they leave goes to the last step."""
LEAST_DESCENT, MOST_DESCENT = Fraction(1, 10), Fraction(14, 25)
MODEL_LEVEL, LEVEL_CURVATURE = (Fraction(1, 100), Fraction(2, 25)), Fraction(1, 6)
"""After a descent with rare events, the least and the most for the intercept; and of that, for its curvature."""
DESCENT_CURVATURE = Fraction(3, 10)
"""On top of a descent, and in proportion to it, to whiten its directions."""
STEP_LENGTHS = Fraction(1, 10)
"""Of a step of either kind, to set the next one's clip."""
LEAST_LAST_STEP = Fraction(1, 12)
LAST_LENGTHS, LAST_CHECK = Fraction(1, 10), Fraction(1, 30)
LEAST_CURVATURE, MOST_CURVATURE, LAST_SCATTER = Fraction(3, 20), Fraction(9, 20), Fraction(2, 25)
"""These five are of what is left for the last step, on which intervals rest."""
