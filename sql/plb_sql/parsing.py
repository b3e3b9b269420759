"""SQL text to one sqlglot tree, whose nodes know where they were written."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from plb_sql.errors import SPAN, Excerpt, SqlError, too_deep
from plb_sql.limits import MAX_LENGTH, MAX_NESTING

_OPENING = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSING = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_AFTER_ITEM = {
    *_CLOSING,
    TokenType.COMMA,
    TokenType.FROM,
    TokenType.WHERE,
    TokenType.GROUP_BY,
    TokenType.HAVING,
    TokenType.ORDER_BY,
    TokenType.LIMIT,
    TokenType.OFFSET,
    TokenType.UNION,
}
_GROUPINGS = {TokenType.ROLLUP, TokenType.CUBE, TokenType.GROUPING_SETS}
_SPARE_NODES = 10_000  # sqlglot backtracks, and on some nestings would take exponential time
_TYPESET = re.compile(r"[\u2013\u2014\u2018\u2019\u201c\u201d]")
_SYNTAX_FIX = "Check the spelling, commas and brackets just before this point; the dialect is {}."


@dataclass(frozen=True, eq=False)
class Parsed:
    sql: str
    tokens: list[Token]
    tree: exp.Expr

    def canonical_text(self) -> str:
        """The tokens, one space apart, with keywords and function names in capitals."""
        names = {node.meta.get("start") for node in self.tree.find_all(exp.Identifier)}
        words = ((token, self.sql[token.start : token.end + 1]) for token in self.tokens)
        return " ".join(
            word if token.start in names or word[-1:] in ("'", '"', "$") else token.text.upper()
            for token, word in words
        )

    def written(self, item: exp.Expr) -> str:
        """A SELECT item's own text. sqlglot would respell it, and keeps no position for brackets or keywords."""
        span = item.meta.get(SPAN)
        around = [
            self.sql[start:stop] for start, stop in self._items() if span and start <= span.start <= span.stop <= stop
        ]
        return min(around, key=len) if around else item.sql("duckdb", comments=False)

    def _items(self) -> Iterator[tuple[int, int]]:
        starts: list[int | None] = [None]  # for each open bracket, where its current SELECT item began
        for previous, token in pairwise(self.tokens):
            before, kind = previous.token_type, token.token_type
            if before in _OPENING:
                starts.append(None)
            elif before in _CLOSING and len(starts) > 1:
                starts.pop()
            start = starts[-1]
            quantifier = before in (TokenType.DISTINCT, TokenType.ALL) and start == previous.start
            if before is TokenType.SELECT or quantifier:
                starts[-1] = token.start
            elif start is not None and kind in _AFTER_ITEM and before is not TokenType.DISTINCT:
                yield start, previous.end + 1
                starts[-1] = token.end + 1 if kind is TokenType.COMMA else None
        if starts[-1] is not None:
            yield starts[-1], len(self.sql)


def parse(sql: str, origin: str, dialect: str = "duckdb") -> Parsed:
    """The one statement or expression in the text."""
    whole = Excerpt(origin, sql, 0, len(sql))
    tokens = _tokenize(whole, dialect)
    _check_shape(tokens, whole)
    try:
        with quiet_sqlglot():
            tree = (
                Dialect.get_or_raise(dialect)
                .parser(max_nodes=_SPARE_NODES + 4 * len(tokens))
                .parse(_bracket_keys(_bracket_pivots(tokens)), sql)[0]
            )
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError) or str(error).startswith("Maximum number of AST nodes"):
            raise too_deep(whole) from None
        fix = (
            "Replace its curly quotes and long dashes with plain ones."
            if _TYPESET.search(sql)
            else _SYNTAX_FIX.format(dialect)
        )
        raise SqlError("This is not valid SQL.", fix=fix, place=_failure(error, tokens, whole)) from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError, TokenError):
        tree = None  # sqlglot's function builders fail in these ways on malformed arguments
    if tree is None:
        raise SqlError("This is not valid SQL.", fix="Check each function's arguments.", place=whole.underlined())
    _mark_spans(tree, whole)
    return Parsed(sql, tokens, tree)


@contextmanager
def quiet_sqlglot() -> Iterator[None]:
    """sqlglot logs SQL that it does not understand, raw; a refusal says it better."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("sqlglot")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def _tokenize(whole: Excerpt, dialect: str) -> list[Token]:
    if len(whole.text) > MAX_LENGTH:
        raise SqlError(
            f"The SQL is longer than {MAX_LENGTH:,} characters.",
            fix="Put long lists in a public lookup table, and join it.",
            place=whole.underlined(),
        )
    try:
        whole.text.encode()
        tokens = Dialect.get_or_raise(dialect).tokenize(whole.text)
    except UnicodeError:
        raise SqlError("The SQL is not valid Unicode.", fix="Save it as UTF-8.", place=whole.underlined()) from None
    except TokenError:
        raise SqlError("A quote or comment is never closed.", fix="Close it.", place=whole.underlined()) from None
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise SqlError("There is no SQL here.", fix="Write a query or an expression.", place=whole.underlined())
    return tokens


def _bracket_keys(tokens: list[Token]) -> list[Token]:
    """DuckDB takes conditions, such as `age > 30`, as keys of ROLLUP and its kin; sqlglot only does in brackets."""
    opens, closes = set(), set()
    for start, token in enumerate(tokens[:-1]):
        if token.token_type in _GROUPINGS and tokens[start + 1].token_type is TokenType.L_PAREN:
            for *key, end in _listed(tokens, start + 2):
                # A key that is one bracket, or a nested grouping, is read rightly as it stands.
                if len(key) > 1 and tokens[key[0]].token_type not in _GROUPINGS:
                    opens.add(key[0])
                    closes.add(end)
    marked = []
    for position, token in enumerate(tokens):
        brackets = [(TokenType.R_PAREN, ")")] * (position in closes) + [(TokenType.L_PAREN, "(")] * (position in opens)
        marked += [*(Token(*each, token.line, token.col, token.start, token.end) for each in brackets), token]
    return marked


def _bracket_pivots(tokens: list[Token]) -> list[Token]:
    """DuckDB takes ORDER BY and LIMIT after `PIVOT t ON x`; sqlglot only does after a SELECT from it."""
    for start in reversed(range(len(tokens))):
        token = tokens[start]
        if token.token_type not in (TokenType.PIVOT, TokenType.UNPIVOT):
            continue
        closed = [*tokens, Token(TokenType.R_PAREN, ")")]
        own = {closed[place].token_type: place for item in _listed(closed, start) for place in item}
        end = min((own[kind] for kind in (TokenType.ORDER_BY, TokenType.LIMIT) if kind in own), default=None)
        if end is not None and TokenType.ON in own and TokenType.JOIN not in own:
            words = [TokenType.SELECT, TokenType.STAR, TokenType.FROM, TokenType.L_PAREN, TokenType.R_PAREN]
            *before, after = (Token(kind, "", token.line, token.col, token.start, token.end) for kind in words)
            tokens = [*tokens[:start], *before, *tokens[start:end], after, *tokens[end:]]
    return tokens


def _listed(tokens: list[Token], start: int) -> Iterator[list[int]]:
    """For each item of the list that starts here, the positions of its outermost tokens and then of what ends it."""
    depth, item = 0, []
    for position in range(start, len(tokens)):
        kind = tokens[position].token_type
        if depth == 0:
            item.append(position)
            if kind is TokenType.COMMA or kind in _CLOSING:
                yield item
                item = []
        depth += (kind in _OPENING) - (kind in _CLOSING)
        if depth < 0:
            return


def _check_shape(tokens: list[Token], whole: Excerpt) -> None:
    depth = 0
    for token in tokens:
        depth = max(0, depth + (token.token_type in _OPENING) - (token.token_type in _CLOSING))
        if depth > MAX_NESTING:
            raise SqlError(
                f"Brackets and CASE are nested more than {MAX_NESTING} deep.",
                fix="Flatten the expression; one CASE can have many WHEN branches.",
                place=_at(token, whole),
            )
        if token.token_type is TokenType.SEMICOLON:
            raise SqlError(
                "There is more than one statement.",
                fix="Give one query at a time, or list several in a job file.",
                place=_at(token, whole),
            )


def _at(token: Token, whole: Excerpt) -> str:
    return whole._replace(start=token.start, stop=token.end + 1).underlined()


def _failure(error: ParseError, tokens: list[Token], whole: Excerpt) -> str:
    places = {(detail["line"], detail["col"]) for detail in error.errors}
    return _at(next((token for token in tokens if (token.line, token.col) in places), tokens[-1]), whole)


def _mark_spans(tree: exp.Expr, whole: Excerpt) -> None:
    """Only names and literals come with a position; every other node spans its children."""
    for node in reversed(list(tree.bfs())):
        ends = [child.meta[SPAN][2:] for child in node.iter_expressions() if SPAN in child.meta]
        if node.meta.get("start") is not None:
            ends.append((node.meta["start"], node.meta["end"] + 1))
        if ends:
            start, stop = min(start for start, _ in ends), max(stop for _, stop in ends)
            if isinstance(node, exp.Func) and whole.text.count("(", start, stop) > whole.text.count(")", start, stop):
                stop = whole.text.find(")", stop) + 1 or stop
            node.meta[SPAN] = whole._replace(start=start, stop=stop)
