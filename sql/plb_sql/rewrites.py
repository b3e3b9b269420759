"""Shorthand and synonyms, written out before a statement is read."""

from sqlglot import exp

from plb_sql.errors import SqlError


def simplified(statement: exp.Expr) -> exp.Expr:
    statement = statement.copy()
    for select in list(statement.find_all(exp.Select)):
        _write_out_windows(select)
    return statement


def _write_out_windows(select: exp.Select) -> None:
    """`OVER w`, with `WINDOW w AS (...)`."""
    defined: dict[str, exp.Window] = {}
    named = list(select.args.get("windows") or ())
    select.set("windows", None)
    used = [window for window in select.find_all(exp.Window) if window.parent_select is select]
    for window in (*named, *used):
        if base := window.args.get("alias"):
            if base.name.lower() not in defined:
                raise SqlError(f"No window is called {base.name}.", fix="Define it with WINDOW.", node=base)
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or defined[base.name.lower()].copy().args.get(part))
            window.set("alias", None)
        if any(window is each for each in named):
            defined[window.name.lower()] = window
