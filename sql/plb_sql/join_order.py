"""The order of `FROM a, b, c`. Inner joins give the same rows in any order, but some orders pair all with all first."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.relations import Relation

Joining = tuple[Relation, exp.Join]


def is_listed(node: exp.Join) -> bool:
    """After a comma or CROSS JOIN, a table has its conditions in WHERE."""
    return not (node.side or node.args.get("on") or node.args.get("using") or node.method)


def joined_in_best_order(
    first: Relation, others: Sequence[Joining], join: Callable[[Relation, Relation, exp.Join], Relation]
) -> Relation:
    """Each step takes the table that multiplies rows least, by public facts. Ties and columns keep their order."""
    relation, waiting = first, dict(enumerate(others))
    while waiting:
        options: dict[int, Relation] = {}
        refusals = []
        for position, (other, node) in waiting.items():
            try:
                options[position] = join(relation, other, node)
            except SqlError as refusal:
                refusals.append(refusal)
            else:
                if options[position].fan_out.of_lone_row <= relation.fan_out.of_lone_row:
                    break
        if not options:
            raise refusals[0]
        best = min(options, key=lambda position: options[position].fan_out.of_lone_row)
        relation = options[best]
        del waiting[best]
    places = {name.table: place for place, (other, _) in enumerate(others, 1) for name in other.names}
    return replace(relation, names=tuple(sorted(relation.names, key=lambda name: places.get(name.table, 0))))
