"""The limit on text that SQL lengthens.

Claim: no text is longer than both MAX_TEXT_BYTES and the longest cell or constant that it was made from.
Why: each function that can lengthen text is built here, or has a constant width below the limit. A row whose result
would be too long gets NULL, before more than a few times its operands' bytes are made. The row alone decides.
Checked by: tests/sql/test_growth.py.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from plb_sql.limits import MAX_TEXT_BYTES

_CASE_GROWTH = 3  # the most by which a change of case multiplies a letter's bytes
_FEW_PARTS = 3  # quicker to join first, and then drop what is too long


def byte_length(x: pl.Expr) -> pl.Expr:
    return x.str.len_bytes().cast(pl.Int64)


def joined(*texts: pl.Expr, separator: str, skip_nulls: bool) -> pl.Expr:
    gap = len(separator.encode())
    lengths = [byte_length(text) for text in texts]
    total = pl.sum_horizontal([length + gap for length in lengths] if gap else lengths) - gap
    fits = total <= pl.max_horizontal(MAX_TEXT_BYTES, *lengths)
    parts = texts if len(texts) <= _FEW_PARTS else [pl.when(fits).then(text) for text in texts]
    return pl.when(fits).then(pl.concat_str(parts, separator=separator, ignore_nulls=skip_nulls))


def recased(change: Callable[[pl.Expr], pl.Expr], x: pl.Expr) -> pl.Expr:
    return change(_if_it_fits(x, MAX_TEXT_BYTES // _CASE_GROWTH, lambda long: byte_length(change(long))))


def replaced(x: pl.Expr, before: str, after: str) -> pl.Expr:
    old, new = len(before.encode()), len(after.encode())

    def length(long: pl.Expr) -> pl.Expr:
        return byte_length(long) + long.str.count_matches(before, literal=True).cast(pl.Int64) * (new - old)

    kept = x if new <= old else _if_it_fits(x, MAX_TEXT_BYTES * old // new, length)
    return kept.str.replace_many([before], [after])


def substituted(substitute: Callable[[pl.Expr, str], pl.Expr], x: pl.Expr, pieces: Sequence[str | int]) -> pl.Expr:
    """`substitute` replaces matches as a regex does. The replacement's pieces are texts and the numbers of groups."""
    added = sum(len(piece.encode()) for piece in pieces if isinstance(piece, str))
    groups = Counter(piece for piece in pieces if isinstance(piece, int))
    new = "".join(piece.replace("$", "$$") if isinstance(piece, str) else f"${{{piece}}}" for piece in pieces)
    if not added and groups.total() <= 1:
        return substitute(x, new)

    def length(long: pl.Expr) -> pl.Expr:
        """The length is linear in the pieces, and no one byte or group can much more than double it."""
        unmatched = byte_length(substitute(long, ""))
        counts = {"a": added, **{f"${{{group}}}": count for group, count in groups.items()}}
        gains = ((byte_length(substitute(long, piece)) - unmatched) * count for piece, count in counts.items())
        return sum(gains, unmatched)

    # A text of n bytes has n + 1 matches at most.
    return substitute(_if_it_fits(x, (MAX_TEXT_BYTES - added) // (1 + added + groups.total()), length), new)


def _if_it_fits(x: pl.Expr, safe: int, length: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Only a text of more than `safe` bytes has its result's `length` worked out."""
    size = byte_length(x)
    is_long = size > safe
    fits = length(pl.when(is_long).then(x)) <= size.clip(lower_bound=MAX_TEXT_BYTES)
    return pl.when(is_long).then(pl.when(fits).then(x)).otherwise(x)
