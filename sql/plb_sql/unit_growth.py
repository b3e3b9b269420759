"""How many bytes a query can make of one unit. With limits on each row alone, one with many rows could fill memory.

Claim: either the query makes at most ORDINARY_BYTES of each row that it reads, or it makes at most MAX_BYTES_PER_UNIT
of a unit, beyond that much for each row read and PLAIN_ROW_BYTES for each of the MAX_JOINED_ROWS that a join may add.
Why: a unit's rows at any step are at most those read, plus those that joins added. Each scan and join that could pass
the ordinary growth has an equal share of the bytes, and leaves out a unit that would pass it, before making its rows.
A join of one row for each unit needs no share, as `require_room` has bounded it.
The shares follow from public facts, and a unit's own rows alone decide whether it is left out.
Checked by: tests/sql/test_unit_growth.py.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from plb_sql.limits import (
    MAX_BYTES_PER_UNIT,
    MAX_FAN_OUT,
    MAX_JOINED_ROWS,
    ORDINARY_BYTES,
    ORDINARY_FAN_OUT,
    ORDINARY_TEXT_BYTES,
    PLAIN_ROW_BYTES,
)
from plb_sql.relations import Relation
from plb_sql.row_width import row_size
from plb_sql.steps import Join, RowSource, inputs_of, private_scans, rebuilt

_NOTE = (
    "This query can multiply a unit's rows or text many times over. To bound memory, it leaves out any unit {}. "
    "The intervals do not allow for that, and nothing says whether there was one."
)
_GROWN = "to which a join would add over {:,} rows"
_FANNED_OUT = f"whose rows would multiply over {MAX_FAN_OUT:,} times"


def within_unit_limit(relation: Relation, trees: Sequence[exp.Expr]) -> tuple[Relation, tuple[str, ...]]:
    """The relation with the limits that it needs, and a note if they are tighter than every private join's."""
    row_bytes, longest_text = row_size(trees)

    def is_ordinary(copies: int) -> bool:
        is_small = copies <= ORDINARY_FAN_OUT and copies * row_bytes <= ORDINARY_BYTES
        return is_small and longest_text <= ORDINARY_TEXT_BYTES

    unit, scans = relation.carried, private_scans(relation.build)
    if not unit or is_ordinary(max(relation.fan_out.peak, len(scans))):
        return relation, ()
    joins = _multiplying_joins(relation.build)
    capped: list[RowSource] = [*joins, *(() if is_ordinary(len(scans)) else scans)]
    most = min(MAX_BYTES_PER_UNIT // max(len(capped) * (row_bytes - PLAIN_ROW_BYTES), 1) or 1, MAX_JOINED_ROWS)
    at_fan_out = relation.fan_out.peak >= MAX_FAN_OUT
    if not capped or (most == MAX_JOINED_ROWS and all(join.shared for join in joins)):
        return relation, (_NOTE.format(f"{_GROWN.format(most)}, or {_FANNED_OUT}"),) * (at_fan_out and bool(joins))
    reasons = [f"that has over {most:,} rows in a table"] * (len(capped) > len(joins))
    reasons += [_GROWN.format(most)] * bool(joins)
    reasons += [_FANNED_OUT] * at_fan_out
    build = _limited(relation.build, capped, unit, most)
    identity = f"limited({relation.identity},{most},{len(capped)})"
    return replace(relation, build=build, identity=identity), (_NOTE.format(", or ".join(reasons)),)


def _multiplying_joins(step: RowSource) -> list[Join]:
    inner = [join for each in inputs_of(step).values() for join in _multiplying_joins(each)]
    return [*inner, step] if isinstance(step, Join) and step.multiplies else inner


def _limited(step: RowSource, capped: Sequence[RowSource], unit: tuple[str, ...], most: int) -> RowSource:
    inputs = {name: _limited(each, capped, unit, most) for name, each in inputs_of(step).items()}
    limits = {"limited": unit, "max_unit_rows": most} if step in capped else {}
    return rebuilt(step, {**inputs, **limits})
