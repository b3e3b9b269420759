"""A formula's text as a target, terms and an offset. It is only parsed, and knows nothing of any table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from plb_engine.dataset.expressions import quoted
from plb_engine.errors import InputError

MAX_TERMS = 1000
_MAX_LENGTH, _MAX_DEPTH, _MAX_FACTORS = 100_000, 20, 6
_QUOTED = r'`[^`]+`|"[^"]+"'
_TOKEN = re.compile(rf"{_QUOTED}|'[^']*'|\w[\w.]*|\S")
_EXAMPLE = 'Write it as "y ~ age + sex + age:sex", with `backticks` around a name that has spaces or signs.'


@dataclass(frozen=True)
class Factor:
    label: str
    sql: str
    is_category: bool = False
    """Whether C() asks for a level for each value."""


Interaction = tuple[Factor, ...]


@dataclass(frozen=True)
class Formula:
    target: Factor
    terms: Sequence[Interaction]
    """Main effects come first."""
    has_intercept: bool
    offset: Factor | None


def bad_formula(reason: str, fix: str = _EXAMPLE) -> InputError:
    return InputError(reason, fix=fix, code="bad-formula")


def too_many_terms() -> InputError:
    reason = f"A model has at most {MAX_TERMS:,} terms, counting each level of a category."
    return bad_formula(reason, "Use fewer interactions, or a slice with fewer levels.")


def parse_formula(text: str, everything: Sequence[str]) -> Formula:
    """A dot stands for the columns in `everything`, less the target."""
    if len(text) > _MAX_LENGTH:
        raise bad_formula(f"A formula has at most {_MAX_LENGTH:,} characters.")
    return _FormulaReader(text, everything).formula()


class _FormulaReader:
    def __init__(self, text: str, everything: Sequence[str]) -> None:
        self._text, self._tokens, self._at = text, list(_TOKEN.finditer(text)), 0
        self._everything = [Factor(name, quoted(name)) for name in everything]
        self._dotted = {name.casefold() for name in everything if "." in name}
        self._has_intercept = True
        self._offsets: list[Factor] = []

    def formula(self) -> Formula:
        target = self._factor()
        self._expect("~")
        self._everything = [each for each in self._everything if each.sql.casefold() != target.sql.casefold()]
        terms = sorted(self._sum(0), key=len)
        self._expect("")
        if len(self._offsets) > 1:
            raise bad_formula("A formula has one offset at most.", "Add them inside it: offset(a + b).")
        if not (terms or self._has_intercept):
            raise bad_formula("This formula has no term.")
        return Formula(target, terms, self._has_intercept, next(iter(self._offsets), None))

    def _sum(self, depth: int) -> list[Interaction]:
        terms: list[Interaction] = []
        sign = self._accept("-") or "+"
        while sign:
            if not depth and (number := self._accept("0", "1")):
                self._has_intercept = (number == "1") == (sign == "+")
            elif not depth and sign == "+" and (self._peek(), self._peek(1)) == ("offset", "("):
                self._at += 1
                inner = self._arguments()
                self._offsets.append(Factor(f"offset({inner})", self._as_sql(inner)))
            elif sign == "+":
                terms += self._crossed(depth)
            else:
                gone = set(map(frozenset, self._crossed(depth)))
                terms = [term for term in terms if frozenset(term) not in gone]
            terms = _distinct(terms) if len(terms) > MAX_TERMS else terms
            sign = self._accept("+", "-")
        return _distinct(terms)

    def _crossed(self, depth: int) -> list[Interaction]:
        terms = self._interacting(depth)
        while self._accept("*"):
            others = self._interacting(depth)
            terms = _distinct([*terms, *others, *_products(terms, others)])
        return terms

    def _interacting(self, depth: int) -> list[Interaction]:
        terms = self._atom(depth)
        while self._accept(":"):
            terms = _products(terms, self._atom(depth))
        return terms

    def _atom(self, depth: int) -> list[Interaction]:
        if self._accept("."):
            return _distinct([(each,) for each in self._everything])
        if depth < _MAX_DEPTH and self._accept("("):
            terms = self._sum(depth + 1)
            self._expect(")")
            return terms
        return [(self._factor(),)]

    def _factor(self) -> Factor:
        word = self._peek()
        if re.fullmatch(_QUOTED, word):
            self._at += 1
            return Factor(word[1:-1], quoted(word[1:-1]))
        if not re.match(r"[^\W\d]", word):
            raise self._unexpected("a column's name")
        self._at += 1
        if self._peek() != "(":
            return Factor(word, quoted(word))
        inner = self._arguments()
        if word in ("C", "I"):
            return Factor(f"{word}({inner})", self._as_sql(inner), word == "C")
        return Factor(f"{word}({inner})", self._as_sql(f"{word}({inner})"))

    def _arguments(self) -> str:
        start, depth = self._tokens[self._at].end(), 0
        while word := self._peek():
            depth += (word == "(") - (word == ")")
            self._at += 1
            if not depth:
                return self._text[start : self._tokens[self._at - 1].start()].strip()
        raise self._unexpected("`)`")

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    def _accept(self, *words: str) -> str:
        word = self._peek()
        self._at += word in words
        return word if word in words else ""

    def _expect(self, word: str) -> None:
        if self._peek() != word:
            raise self._unexpected(f"`{word}`" if word else "`+`")
        self._at += 1

    def _unexpected(self, wanted: str) -> InputError:
        where = f"at character {self._tokens[self._at].start() + 1}" if self._peek() else "at its end"
        return bad_formula(f"The formula needs {wanted} {where}.")

    def _as_sql(self, text: str) -> str:
        """In a formula `log` is the natural logarithm, where SQL's has base 10, and a name may hold a dot, as in R."""

        def respelt(token: re.Match[str]) -> str:
            if token[0].startswith("`") and len(token[0]) > 1:
                return quoted(token[0][1:-1])
            if token[0].casefold() in self._dotted:
                return quoted(token[0])
            is_log = token[0].lower() in ("log", "np.log") and text[token.end() :].lstrip().startswith("(")
            return "ln" if is_log else token[0]

        return _TOKEN.sub(respelt, text)


def _products(left: Sequence[Interaction], right: Sequence[Interaction]) -> list[Interaction]:
    if len(left) * len(right) > 4 * MAX_TERMS:
        raise too_many_terms()
    terms = _distinct([tuple(dict.fromkeys(a + b)) for a in left for b in right])
    if max(map(len, terms), default=0) > _MAX_FACTORS:
        raise bad_formula(f"An interaction has at most {_MAX_FACTORS} columns.", "Use fewer.")
    return terms


def _distinct(terms: Sequence[Interaction]) -> list[Interaction]:
    first: dict[frozenset[Factor], Interaction] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    if len(first) > MAX_TERMS:
        raise too_many_terms()
    return list(first.values())
