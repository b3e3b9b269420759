"""`$name` in SQL. A value goes into the parsed tree as one constant, so it cannot change the statement."""

from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal

from sqlglot import exp

from plb_sql.errors import SPAN, SqlError

Parameter = bool | int | Decimal | str | date | datetime


class MissingParameter(SqlError):
    """The value, or the one period that the query needs, may still be given when the job is run."""


def bind_parameters(tree: exp.Expr, values: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Change the tree in place, and return the values that it used."""
    used = {}
    for node in list(tree.find_all(exp.Placeholder)):
        if node.name not in values:
            fix = "Write it as $name, and give --param name=VALUE, or `params` in the job file."
            raise MissingParameter(f"The parameter ${node.name} has no value.", fix=fix, node=node)
        used[node.name] = values[node.name]
        constant = _constant(values[node.name])
        if SPAN in node.meta:
            constant.meta[SPAN] = node.meta[SPAN]
        # A bare number would be a column's position there.
        node.replace(exp.Paren(this=constant) if isinstance(node.parent, exp.Group | exp.Ordered) else constant)
    return used


def _constant(value: Parameter) -> exp.Expr:
    if isinstance(value, bool):
        return exp.Boolean(this=value)
    if isinstance(value, int | Decimal):
        size = exp.Literal(this=str(value).removeprefix("-"), is_string=False)
        return exp.Paren(this=exp.Neg(this=size)) if value < 0 else size
    text = exp.Literal.string(str(value))
    if isinstance(value, str):
        return text
    return exp.Cast(this=text, to=exp.DataType.build("timestamp" if isinstance(value, datetime) else "date"))
