"""What a table's `unit.per` says, whatever its slices are called."""

from typing import TYPE_CHECKING

from plb_engine.dataset.spec import TableSpec

if TYPE_CHECKING:
    from sqlglot import exp


def period_tree(table: TableSpec) -> "exp.Expr":
    """`per` with its slices written out, and its columns quoted in lower case."""
    from sqlglot import exp  # Slow to import, and most datasets have no `per`.

    from plb_sql.parsing import parse

    slices = {name.lower(): sql for name, sql in table.slices.items()}

    def written_out(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Column):
            return node
        if (name := node.name.lower()) in slices:
            return exp.Paren(this=parse(slices[name], "").tree.transform(written_out))
        return exp.column(name, quoted=True)

    tree: exp.Expr = parse(str(table.per), "").tree.transform(written_out).unnest()
    return tree


def period_names(table: TableSpec) -> set[str]:
    """The columns and slices that `per` names, itself or through slices, in lower case."""
    if not table.per:
        return set()
    from sqlglot import exp

    from plb_sql.parsing import parse

    slices = {name.lower(): sql for name, sql in table.slices.items()}
    names: set[str] = set()
    unread = [table.per]
    while unread:
        found = {column.name.lower() for column in parse(unread.pop(), "").tree.find_all(exp.Column)} - names
        names |= found
        unread += [slices[name] for name in found if name in slices]
    return names


def period_form(table: TableSpec) -> str | None:
    """The same in one spelling and with its columns blanked, to compare it with another table's."""
    if not table.per:
        return None
    from sqlglot import exp

    from plb_sql.trees import identity

    return identity(
        period_tree(table).transform(lambda node: exp.column("x") if isinstance(node, exp.Column) else node)
    )
