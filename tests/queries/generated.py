"""Hypothesis strategies for whole queries on the generated shop."""

from dataclasses import dataclass

from hypothesis import strategies as st

from queries.shop import MONTH
from sql_strategies import expressions

_PER_PERSON = """(
    SELECT user_id, site, MIN(age) AS age, QUANTILE_DISC(change, 0.5) AS change, AVG(amount) AS amount,
        MEDIAN(score) AS score, BOOL_OR(member) AS member, MAX(product) AS product, MIN(day) AS day,
        MAX(seen) AS seen, MIN(balance) AS balance
    FROM shop GROUP BY user_id, site{period}
)"""
_FOR_ROWS = [
    "shop",
    "shop JOIN sites ON place = site",
    "shop LEFT JOIN sites ON place = site AND age > rate * 20",
    "(SELECT * FROM shop WHERE change <> 1)",
    """(SELECT * FROM shop
        WHERE site IN (SELECT place FROM sites) OR NOT EXISTS (SELECT 1 FROM sites WHERE rate * 40 > age))""",
]
# Ordinary orders never tie in this, so DuckDB has one answer. Those of a hostile unit do.
_IN_TURN = "ORDER BY member DESC, seen, amount, score, age"
_WITHIN_PEOPLE = [
    "(SELECT * FROM shop QUALIFY rank() OVER (PARTITION BY user_id{period} ORDER BY site DESC) <= 2)",
    "(SELECT DISTINCT ON (user_id{period}) * FROM shop {in_turn})",
    """(SELECT * REPLACE (
            lag(amount) OVER (PARTITION BY user_id{period} {in_turn}) AS amount,
            lead(product) OVER (PARTITION BY user_id{period} {in_turn}) AS product,
            AVG(score) OVER (PARTITION BY user_id, site{period}) AS score)
        FROM (SELECT * FROM shop WHERE age > 20))""",
    """(SELECT * REPLACE (
            MAX(amount) OVER (PARTITION BY user_id{period} ORDER BY day RANGE INTERVAL 9 DAY PRECEDING) AS amount,
            AVG(score) OVER (PARTITION BY user_id{period} {in_turn} ROWS 2 PRECEDING) AS score)
        FROM shop)""",
    "(SELECT * FROM shop WHERE hash(user_id) % 3 < 2 AND user_id % 5 <> 1)",
    """(SELECT s.* REPLACE (latest AS amount, best AS product) FROM shop s JOIN (
            SELECT user_id, LAST(amount {in_turn}) AS latest, ARG_MAX(product, seen) AS best{month}
            FROM shop GROUP BY ALL
        ) v ON s.user_id = v.user_id{same_month})""",
    """(SELECT * FROM shop s
        WHERE NOT EXISTS (SELECT 1 FROM visits v WHERE s.user_id = v.user_id{same_period} AND minutes > s.change))""",
]
_FOR_PEOPLE = [
    _PER_PERSON,
    "(SELECT * FROM shop UNION ALL SELECT * FROM shop WHERE member)",
    "(SELECT s.* FROM shop s JOIN visits v ON s.user_id = v.user_id{same_period} AND minutes > 0)",
    """(SELECT s.* REPLACE (minutes AS change)
        FROM shop s LEFT JOIN (SELECT user_id, MAX(minutes) AS minutes{month} FROM visits GROUP BY ALL) v
        ON s.user_id = v.user_id{same_month})""",
]
_MEMBERS = "(SELECT * FROM shop WHERE user_id IN (SELECT user_id FROM visits WHERE minutes > 2))"

PUBLIC_KEYS = ["site", "member", "change % 3", "age // 30", "month(day)", "CASE WHEN amount > 99 THEN 'big' END"]
OPEN_KEYS = ["product", "floor(balance / 100)", "upper(product)"]
# Each has a size of 200 at most.
_NUMBERS = ["amount", "score", "age", "change", "balance", "-amount", "score * change", "member::INT"]

COUNTS = ["COUNT(*)", "COUNT({x})", "COUNT(product)", "COUNT(DISTINCT product)", "COUNT(DISTINCT change)"]
SUMS = ["SUM({x})", "AVG({x})"]
SPREADS = ["VAR_POP({x})", "VAR_SAMP({x})", "STDDEV_POP({x})", "STDDEV_SAMP({x})"]
PAIRS = [f"{name}({{x}}, {{y}})" for name in ("COVAR_POP", "COVAR_SAMP", "CORR", "REGR_SLOPE", "REGR_INTERCEPT")]
RANKS = ["MEDIAN({x})", "QUANTILE_CONT({x}, 0.3)", "QUANTILE_DISC({x}, 0.75)", "MIN({x})", "MAX({x})"]


@dataclass(frozen=True)
class Select:
    source: str
    where: str
    keys: list[str]
    grouping: str
    """Empty for a plain GROUP BY."""
    aggregates: list[str]

    def sql(self, *more):
        """The keys are k0, k1..., their GROUPING flags g0, g1..., and the aggregates a0, a1..."""
        flags = [f"GROUPING({key})" for key in self.keys] if self.grouping else []
        named = {"k": self.keys, "g": flags, "a": self.aggregates}
        items = [f"{item} AS {letter}{i}" for letter, each in named.items() for i, item in enumerate(each)]
        keys = self.grouping.format(*self.keys, all=", ".join(self.keys)) or ", ".join(self.keys)
        group_by = f" GROUP BY {keys}" if keys else ""
        return f"SELECT {', '.join([*items, *more])} FROM {self.source} WHERE {self.where}{group_by}"

    @property
    def has_only_listed_keys(self):
        return set(self.keys) <= set(PUBLIC_KEYS)


def within_people(unit):
    """Sources with windows, picks and EXISTS."""
    return _filled(_WITHIN_PEOPLE, unit)


def sources(unit):
    if unit == "row":
        return st.sampled_from(_FOR_ROWS)
    options = [*_FOR_ROWS, *_filled(_FOR_PEOPLE, unit), *within_people(unit), *[_MEMBERS] * (unit != "month")]
    return st.just("shop") | st.sampled_from(options)


def _filled(templates, unit):
    parts = {
        "period": f", {MONTH}",
        "month": f", {MONTH} AS month",
        "same_period": " AND date_trunc('month', s.day) = date_trunc('month', v.day)",
        "same_month": " AND date_trunc('month', s.day) = month",
    }
    filled = parts if unit == "month" else dict.fromkeys(parts, "")
    return [template.format(**filled, in_turn=_IN_TURN) for template in templates]


@st.composite
def aggregates(draw, unit, *, wild):
    """With `wild`, an argument may be any expression, however large."""
    free = expressions("int", 1) | expressions("float", 1)
    numbers = st.sampled_from(_NUMBERS) | (free if wild else free.map("clamp({}, -50, 200)".format))
    counts = [*COUNTS, *["COUNT(DISTINCT user_id)"] * (unit != "row")]
    template = draw(st.one_of(*map(st.sampled_from, (counts, SUMS, SPREADS, PAIRS, RANKS))))
    call = template.format(x=draw(numbers), y=draw(numbers))
    return call + draw(st.sampled_from(["", "", " FILTER (WHERE {})"])).format(draw(expressions("bool", 1)))


@st.composite
def selects(draw, unit, *, wild=False):
    any_key = expressions(None, 1).filter(lambda key: any(name in key for name in ("change", "product", "member")))
    options = st.sampled_from(PUBLIC_KEYS) | st.sampled_from(OPEN_KEYS)
    keys = draw(st.lists(options, max_size=2, unique=True) | st.lists(any_key, min_size=1, max_size=1))
    groupings = ["", "", "ROLLUP ({all})", "CUBE ({all})", "GROUPING SETS (({0}), ({1}))"][: 1 + 2 * len(keys)]
    return Select(
        draw(sources(unit)),
        draw(st.just("TRUE") | expressions("bool", 1)),
        keys,
        draw(st.sampled_from(groupings)),
        draw(st.lists(aggregates(unit, wild=wild), min_size=0 if keys else 1, max_size=3)),
    )
