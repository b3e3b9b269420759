"""Every operation is tried by itself on made-up rows, while the SQL is compiled.

Polars skips a branch that no row takes, and some of its kernels fail on an empty frame alone. So an operation that
always fails would test for one person: `CASE WHEN id = 7 THEN <it> END`.

Claim: an operation that fails whatever its cells hold, or for the number of rows, is refused on public facts alone.
Why: its operands here are plain made-up columns, so no filter or branch stands before it. Failures that need a certain
cell are not found this way; each rule is total against those.
Checked by: tests/sql/test_trial.py.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, datetime
from typing import Literal

import polars as pl
from sqlglot import exp

from plb_sql.errors import SqlError
from plb_sql.facts import OOD, Facts, Kind, Scalar

_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_ENGINES: tuple[Literal["in-memory", "streaming"], ...] = ("in-memory", "streaming")
_CELLS: dict[Kind, tuple[Scalar, Scalar]] = {
    Kind.BOOL: (True, False),
    Kind.INT: (1, -2),
    Kind.FLOAT: (1.5, -2.0),
    Kind.DATE: (date(2000, 1, 31), date(1960, 6, 1)),
    Kind.TIMESTAMP: (datetime(2000, 1, 31, 9, 30), datetime(1960, 6, 1)),
    Kind.TEXT: ("a 1", "2000-01-31"),
}


class _Trial:
    def __init__(self) -> None:
        self.columns: dict[Facts, str] = {}
        self.operations: list[pl.Expr] = []
        self.nodes: list[exp.Expr] = []
        """Where each of the first operations was written."""

    def run(self) -> None:
        frames = made_up_frames({name: facts for facts, name in self.columns.items()})

        def fail(operations: Sequence[pl.Expr]) -> bool:
            named = {f"result_{position}": operation for position, operation in enumerate(operations)}
            plans = [frame.with_columns(**named) for frame in frames]
            try:
                for engine in _ENGINES:
                    pl.collect_all(plans, engine=engine, optimizations=pl.QueryOptFlags.none())
            except _FAILURES:
                return True
            return False

        require_row_by_row(self.operations, frames[0])
        if self.operations and fail(self.operations):
            placed = zip(self.nodes, self.operations, strict=False)
            raise _refusal(next((node for node, operation in placed if fail([operation])), None))


_TRIAL: ContextVar[_Trial | None] = ContextVar("trial", default=None)


@contextmanager
def trying_operations() -> Iterator[None]:
    """Refuse the SQL that is compiled within, if Polars fails on it or on any one of its operations."""
    trial = _Trial()
    token = _TRIAL.set(trial)
    try:
        yield
        trial.run()
    except _FAILURES:
        raise _refusal(None) from None
    finally:
        _TRIAL.reset(token)


def try_later(build: Callable[..., pl.Expr], operands: Iterable[Facts]) -> None:
    """All operations are tried together at the end, which is far quicker than one by one."""
    if trial := _TRIAL.get():
        types = (facts if facts.kind is Kind.CATEGORY else Facts(facts.kind) for facts in operands)
        names = [trial.columns.setdefault(facts, f"made_up_{len(trial.columns)}") for facts in types]
        trial.operations.append(build(*map(pl.col, names)))


def written_at(node: exp.Expr) -> None:
    """The place of the operations that have none yet."""
    if trial := _TRIAL.get():
        trial.nodes += [node] * (len(trial.operations) - len(trial.nodes))


def require_row_by_row(exprs: Iterable[pl.Expr], frame: pl.LazyFrame) -> None:
    schema = frame.collect_schema()
    if not all(expr.meta.is_row_separable(schema=schema) for expr in exprs):
        raise SqlError("This cannot be shown to depend on one row alone.", fix="Write it another way.")


def made_up_frames(columns: Mapping[str, Facts]) -> list[pl.LazyFrame]:
    """Frames of no row, one row, one row of NULLs, and several rows."""
    rows = pl.DataFrame([pl.Series(name, _cells(facts), facts.dtype) for name, facts in columns.items()])
    return [part.lazy() for part in (rows.clear(), rows.head(1), rows.tail(1), rows)]


def _cells(facts: Facts) -> list[Scalar | None]:
    first, second = (str((facts.values or [OOD])[0]), OOD) if facts.kind is Kind.CATEGORY else _CELLS[facts.kind]
    return [first, first, second, None]


def _refusal(node: exp.Expr | None) -> SqlError:
    return SqlError(
        "This cannot be worked out, even on made-up rows.",
        fix="Check its patterns, formats and other constants, or write it another way.",
        node=node,
    )
