"""PostgreSQL's date templates, intervals and arithmetic, where sqlglot would change their meaning or lose them."""

import re
from collections.abc import Iterator
from functools import reduce
from typing import cast

from sqlglot import exp, parse_one
from sqlglot.dialects.postgres import Postgres
from sqlglot.optimizer.scope import Scope, traverse_scope

from plb_sql.errors import SqlError


class PostgreSQL(Postgres):
    """Leaves templates as they were written. sqlglot reads `Day` as the field D and two letters."""

    TIME_MAPPING: dict[str, str] = {}  # noqa: RUF012


_OF_DAY = {"YYYY": "%Y", "YY": "%y", "IYYY": "%G", "IW": "%V", "ID": "%u", "MM": "%m", "DDD": "%j", "DD": "%d"}
_NUMBERS = _OF_DAY | {"HH24": "%H", "HH12": "%I", "HH": "%I", "MI": "%M", "SS": "%S"}
_NAMES = {"MONTH": "%B", "MON": "%b", "DAY": "%A", "DY": "%a", "AM": "%p", "PM": "%p"}
_COUNTED = {"Q": "quarter(x)", "D": "dayofweek(x) + 1", "WW": "(dayofyear(x) + 6) // 7", "W": "(day(x) + 6) // 7"}
_FIELDS = sorted([*_NUMBERS, *_NAMES, *_COUNTED, "SSSS", "IDDD"], key=len, reverse=True)
_PIECE = re.compile(rf'"([^"\\]*)"|([^a-z"\\]+)|(FM)?({"|".join(_FIELDS)}|.)', re.IGNORECASE | re.DOTALL)
_LONGEST_NAME = 9
_MAX_TEMPLATE = 60
_OF_AGE = {"year": "// 12", "month": "% 12"}
_INTO_MONTH = "date_diff('microsecond', date_trunc('month', {0}), {0})"
_X, _Y, _CROSSED = _INTO_MONTH.format("x"), _INTO_MONTH.format("y"), "date_diff('month', y, x)"
_MONTHS_OF_AGE = f"{_CROSSED} - ({_CROSSED} > 0 AND {_X} < {_Y})::INT + ({_CROSSED} < 0 AND {_X} > {_Y})::INT"
"""Unlike date_sub, age does not count 31 January to 28 February as a month."""
_NUMERIC = (exp.Extract, exp.Floor, exp.Ceil, exp.Round, exp.Trunc, exp.Sign)
_WRAPPERS = (exp.Alias, exp.Paren, exp.Subquery, exp.Window, exp.Filter, exp.Neg, exp.Abs, exp.Nullif)
_PASSED_ON: dict[type[exp.Expr], tuple[str, ...]] = {
    **dict.fromkeys((*_WRAPPERS, exp.Sum, exp.Min, exp.Max, exp.Lag, exp.Lead, exp.FirstValue), ("this",)),
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod), ("this", "expression")),
    **dict.fromkeys((exp.Coalesce, exp.Greatest, exp.Least, exp.Select), ("this", "expressions")),
    **dict.fromkeys((exp.Case, exp.If), ("ifs", "true", "default")),
}
"""The arguments whose type a result takes."""


def in_our_terms(node: exp.Expr) -> exp.Expr | None:
    if isinstance(node, exp.TimeToStr):
        return _formatted(node)
    if isinstance(node, exp.StrToDate | exp.StrToTime):
        node.set("format", exp.Literal.string("".join(map(_read_as, _pieces(node)))))
    if isinstance(node, exp.StrToTime):
        return exp.Cast(this=node.copy(), to=exp.DataType.build("timestamptz"))
    if isinstance(node, exp.Extract):
        return _part_of_interval(node.name.lower(), node.expression.unnest())
    if isinstance(node, exp.Cast) and node.to.is_type("interval"):
        return _interval(node.this.unnest())
    if isinstance(node, exp.MakeInterval) and len(given := [each for each in node.args.items() if each[1]]) == 1:
        [(unit, count)] = given
        if isinstance(count, exp.Kwarg):
            unit, count = count.name, count.expression
        return exp.Interval(this=exp.paren(count), unit=exp.var(unit))
    return None


def _pieces(node: exp.Expr) -> list[re.Match[str]]:
    template = node.args.get("format")
    if template is None or not template.is_string or len(template.name) > _MAX_TEMPLATE:
        reason = f"A template is a constant of up to {_MAX_TEMPLATE} characters."
        raise SqlError(reason, fix="Write it like 'YYYY-MM-DD'.", node=node)
    pieces = list(_PIECE.finditer(template.name))
    fields = [piece[4].upper() for piece in pieces if piece[4]]
    if not fields or not set(fields) <= {*_NUMBERS, *_NAMES, *_COUNTED}:
        fix = f"Use {', '.join([*_NUMBERS, *_NAMES, *_COUNTED])} and FM, with other letters in double quotes."
        raise SqlError(f"The template {template.name!r} is not supported.", fix=fix, node=node)
    return pieces


def _read_as(piece: re.Match[str]) -> str:
    """In the notation of strftime. A field that it lacks becomes one that is refused."""
    if not piece[4]:
        return (piece[1] or piece[2] or "").replace("%", "%%")
    return (_NUMBERS | _NAMES).get(piece[4].upper(), "%Q")


def _formatted(node: exp.TimeToStr) -> exp.Expr:
    parts: list[str | exp.Expr] = []
    for piece in _pieces(node):
        part = _written_as(piece, node.this)
        if parts and isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    texts = [_strftime(node.this, part) if isinstance(part, str) else part for part in parts]
    return exp.paren(reduce(lambda a, b: exp.DPipe(this=a, expression=b), texts)) if texts[1:] else texts[0]


def _strftime(moment: exp.Expr, form: str) -> exp.Expr:
    return exp.TimeToStr(this=moment.copy(), format=exp.Literal.string(form))


def _written_as(piece: re.Match[str], moment: exp.Expr) -> str | exp.Expr:
    """A format for strftime where there is one, and otherwise an expression."""
    form, is_padded, word = _read_as(piece), not piece[3], piece[4] or ""
    field = word.upper()
    if field in _COUNTED:
        text: exp.Expr = exp.cast(_filled(_COUNTED[field], x=moment), "text")
        return _call("lpad", text, 2, "0") if field == "WW" and is_padded else text
    if field in _NUMBERS and not is_padded:
        return exp.cast(exp.cast(_strftime(moment, form), "int"), "text") if form[1] in "YyGVu" else f"%-{form[1]}"
    if field not in _NAMES:
        return form
    text = plain = _strftime(moment, form)
    if word.islower() or (word[:2].isupper() and form != "%p"):
        text = _call("lower" if word.islower() else "upper", text)
    if is_padded and field in ("MONTH", "DAY"):
        text = _call("rpad", text, _LONGEST_NAME, " ")
    return form if text is plain else text


def _filled(sql: str, **values: exp.Expr) -> exp.Expr:
    tree = parse_one(sql, "duckdb")
    for column in list(tree.find_all(exp.Column)):
        column.replace(values[column.name].copy())
    return tree


def _call(name: str, *arguments: exp.Expr | str | int) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[exp.convert(each) for each in arguments])


def keep_fractions(tree: exp.Expr) -> None:
    """`/` drops the remainder of integers alone, and some values that are whole are `numeric` to PostgreSQL."""
    sources = {id(column): scope for scope in traverse_scope(tree) for column in scope.columns}

    def values(start: exp.Expr) -> Iterator[exp.Expr]:
        """The parts that give it its type, each once."""
        pending, seen = [start], set[int]()
        while pending:
            if id(node := pending.pop()) in seen:
                continue
            seen.add(id(node))
            yield node
            if isinstance(node, exp.Column) and id(node) in sources:
                pending += _definitions(sources[id(node)], node.table, node.name)
            pending += (each for each in node.iter_expressions() if each.arg_key in _PASSED_ON.get(type(node), ()))

    def is_numeric(node: exp.Expr) -> bool:
        if isinstance(node, exp.Sum):
            return any(isinstance(each, exp.Count | exp.Sum) or each.is_type("bigint") for each in values(node.this))
        return isinstance(node, _NUMERIC)

    for division in tree.find_all(exp.Div):
        if any(map(is_numeric, values(division))):
            division.set("typed", False)


def _definitions(scope: Scope, table: str, name: str) -> list[exp.Expr]:
    """What a column is in the subqueries that it may come from."""
    found, pending = [], [(scope, table)]
    for outer, qualifier in pending:
        for alias, (_, source) in outer.selected_sources.items():
            if isinstance(source, Scope) and qualifier.lower() in ("", alias.lower()):
                items = cast(exp.Query, source.expression).selects
                found += [item for item in items if item.output_name.lower() == name.lower()]
                pending += {(source, item.text("table")) for item in items if item.is_star}.difference(pending)
    return found


def _part_of_interval(part: str, interval: exp.Expr) -> exp.Expr | None:
    """The days of `a - b`, and the years and months of `age(a, b)`."""
    if part == "day" and isinstance(interval, exp.Sub) and not _may_be_shift(interval.expression):
        return _call("date_sub", "day", interval.expression, interval.this)
    if part in _OF_AGE and interval.name.lower() == "age" and len(interval.expressions) == 2:
        return _filled(f"(({_MONTHS_OF_AGE}) {_OF_AGE[part]})", x=interval.expressions[0], y=interval.expressions[1])
    return None


def _may_be_shift(taken: exp.Expr) -> bool:
    return bool(taken.find(exp.Interval, exp.Placeholder)) or taken.is_number


def _interval(text: exp.Expr) -> exp.Expr | None:
    """`'7 days'::interval` and `(n || ' days')::interval`."""
    if text.is_string:
        return exp.Interval(this=text)
    if isinstance(text, exp.DPipe) and text.expression.is_string and text.expression.name.strip().isalpha():
        return exp.Interval(this=exp.paren(text.this), unit=exp.var(text.expression.name.strip()))
    return None
