"""The shape of an entry in the allow-list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.expressions.term import Term
from plb_sql.facts import Kind

Visit = Callable[[exp.Expr], Term]


@dataclass(frozen=True)
class ScalarFunction:
    """Built from its translated arguments. `slots` names them in the sqlglot node; `flags` may be set and ignored."""

    build: Callable[..., Term]
    slots: str = "this expression expressions"
    flags: str = ""


@dataclass(frozen=True)
class Form:
    """Syntax that reads its own node, in which only `slots` may be set."""

    build: Callable[[Any, Visit], Term]
    slots: str = "this expression"


Rules = dict[type[exp.Expr] | str, ScalarFunction | Form]
"""By node type, or by lower-case name for functions that sqlglot does not know."""


def check_slots(node: exp.Expr, allowed: str) -> None:
    """Refuse any argument or modifier that a rule would otherwise ignore."""
    for slot, value in node.args.items():
        if value and slot not in allowed.split():
            raise SqlError(f"The {slot.replace('_', ' ')} part is not supported here.", fix="Leave it out.", node=node)


def constant_text(term: Term, role: str) -> str:
    if term.kind is not Kind.TEXT or term.constant is None:
        raise SqlError(f"The {role} must be constant text.", fix="Write it in single quotes.")
    return str(term.constant)


def constant_int(term: Term, role: str, limit: int = 10**9) -> int:
    if term.kind is not Kind.INT or term.constant is None or abs(term.constant) > limit:
        raise SqlError(f"The {role} must be a constant whole number.", fix=f"Write one from {-limit:,} to {limit:,}.")
    return int(term.constant)
