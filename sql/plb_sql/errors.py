"""Refusals, with the offending SQL underlined."""

from sqlglot import exp


class SqlError(ValueError):
    """SQL that is malformed, or off the allow-list. `node` is the part to underline."""

    def __init__(self, reason: str, *, fix: str = "", node: exp.Expr | None = None, place: str = "") -> None:
        super().__init__(reason)
        self.reason, self.fix, self.node, self.place = reason, fix, node, place
