"""Other dialects, translated into DuckDB's by sqlglot. What it would translate with another meaning is put right."""

import re

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ErrorLevel, SqlglotError, UnsupportedError

from plb_sql.errors import SqlError
from plb_sql.limits import MAX_ADDED_TERMS
from plb_sql.parsing import parse

OURS = "duckdb"
SIGNS = {
    "bigquery": r"`|safe_\w+|countif|date_(trunc|diff|sub|add)\s*\(\s*\w|format_(date|timestamp)|int64|timestamp_\w+",
    "tsql": r"\btop\b|\[\w+]|\biif\b|dateadd|datediff|datename|eomonth|isnull|convert|count_big|\blen\b",
    "snowflake": r"\biff\b|dateadd|datediff|div0|zeroifnull|\bnvl|to_(date|char|varchar|number)|ratio_to_report",
    "spark": r"`|date_format|datediff|add_months|percentile|\bnvl|to_date|try_divide|\btrunc\b|\brlike\b",
    "postgres": r"to_(char|date|number)|~",
}
"""What each dialect's queries tend to hold, and ours do not."""
DIALECTS = (OURS, *sorted(SIGNS))
_SHORT_UNITS = {"mm": "month", "mon": "month", "yy": "year", "yyyy": "year", "dd": "day"}
_PLAIN_DECIMAL = {"postgres": "double", "bigquery": "decimal(38, 9)", "spark": "decimal(10)", "tsql": "decimal(18)"}
_WEEK_FROM_SUNDAY = ("bigquery", "spark", "tsql")


def lookalikes(sql: str) -> list[str]:
    """The dialects that the text shows signs of, likeliest first."""
    signs = {dialect: len(re.findall(pattern, sql, re.IGNORECASE)) for dialect, pattern in SIGNS.items()}
    return sorted(filter(signs.__getitem__, signs), key=lambda dialect: -signs[dialect])


def translated(sql: str, dialect: str, origin: str) -> str:
    from plb_sql import postgres  # sqlglot loads a dialect only when it is used

    is_postgres = dialect == "postgres"
    holder = exp.Paren(this=parse(sql, origin, postgres.PostgreSQL.__name__.lower() if is_postgres else dialect).tree)
    added = 0
    try:
        if is_postgres:
            postgres.keep_fractions(holder.this)
        for node in reversed(list(holder.this.bfs())):
            meaning = postgres.in_our_terms(node) if is_postgres else None
            if (meaning := meaning or _in_our_terms(node, dialect)) is not None:
                added += len(list(meaning.walk())) - len(list(node.walk()))
                node.replace(meaning)
            if added > MAX_ADDED_TERMS:
                reason = f"Translating this from {dialect} adds more than {MAX_ADDED_TERMS:,} terms."
                raise SqlError(reason, fix="Put fewer date functions inside one another.")
        return Dialect.get_or_raise(OURS).generate(holder.this, unsupported_level=ErrorLevel.RAISE, comments=False)
    except SqlError:
        raise
    except (SqlglotError, RecursionError, ValueError, TypeError, LookupError, AttributeError) as error:
        said = str(error).partition("\n")[0] if isinstance(error, UnsupportedError) else "Check its arguments."
        raise SqlError(
            f"This cannot be translated from {dialect}. {said}", fix="Write that part another way."
        ) from None


def _in_our_terms(node: exp.Expr, dialect: str) -> exp.Expr | None:
    if isinstance(node, exp.Parameter) or (isinstance(node, exp.Column) and node.name.startswith("$")):
        return exp.Placeholder(this=node.name.removeprefix("$"))
    if isinstance(node, exp.Div) and node.args.get("typed"):  # Like //, it drops the remainder of whole numbers alone.
        return exp.IntDiv(this=node.this, expression=node.expression)
    if isinstance(node, exp.Avg) and dialect == "tsql" and not isinstance(node.parent, exp.Window):
        return exp.paren(exp.IntDiv(this=exp.Sum(this=node.this), expression=exp.Count(this=node.this.copy())))
    if isinstance(node, exp.Add) and dialect == "tsql" and any(map(_is_text, node.iter_expressions())):
        return exp.DPipe(this=node.this, expression=node.expression)
    if isinstance(node, exp.ToChar) and re.search("YY|MM|MON|DD|HH", node.text("format"), re.IGNORECASE):
        form = Dialect.get_or_raise(dialect).format_time(node.args["format"])
        return _formatted(exp.TimeToStr(this=node.this, format=form), dialect)
    if isinstance(node, exp.TimeToStr):
        return _formatted(node, dialect)
    if kind := _shifted_as(node, dialect):
        slot = "timestamp" if isinstance(node, exp.ConvertTimezone) else "this"
        node.set(slot, exp.Cast(this=node.args[slot], to=exp.DataType.build(kind)))
    if isinstance(node, exp.Cast):
        _keep_digits(node, dialect)
    if isinstance(node, exp.WithinGroup) and isinstance(node.this, exp.PercentileCont | exp.PercentileDisc | exp.Mode):
        name = node.this.sql_name()  # As it stands, it would be written with its argument twice, or not at all.
        node.set("this", exp.Anonymous(this=name, expressions=list(node.this.iter_expressions())))
    if isinstance(node, exp.Window) and node.this.name.lower() == "ratio_to_report":
        (part,), whole = node.this.expressions, node.copy()
        whole.set("this", exp.Sum(this=part.copy()))
        return exp.paren(exp.paren(part) / exp.func("nullif", whole, exp.Literal.number(0)))
    if isinstance(node, exp.DateTrunc) and (unit := _SHORT_UNITS.get(node.text("unit").lower())):
        return exp.TimestampTrunc(this=node.this, unit=exp.var(unit))
    if isinstance(node, exp.Bracket) and isinstance(listed := node.this, exp.ApproxQuantiles):
        level = (int(node.expressions[0].name) - (node.args.get("offset") or 0)) / max(int(listed.expression.name), 1)
        return exp.Quantile(this=listed.this, quantile=exp.Literal.number(level))
    return _counted_from_sunday(node, dialect)


def _shifted_as(node: exp.Expr, dialect: str) -> str | None:
    """These functions shift one way, whatever the type of their argument."""
    if isinstance(node, exp.FromTimeZone) or node.args.get("source_tz"):
        return "timestamp"
    is_shift = isinstance(node, exp.AtTimeZone | exp.ConvertTimezone | exp.TimestampTrunc)
    has_zone = node.args.get("zone") or node.args.get("target_tz")
    return "timestamptz" if is_shift and has_zone and dialect in ("bigquery", "snowflake", "spark") else None


def _formatted(node: exp.TimeToStr, dialect: str) -> exp.Expr:
    """sqlglot would print a field that it does not know as its letters, and drop a time zone."""
    unknown = re.sub(r"%-?\w(strict)?|T", "", node.text("format"))
    if dialect in ("snowflake", "spark", "tsql") and re.search("[A-Za-z'\"]", unknown):
        reason = f"This date format cannot be translated from {dialect}."
        raise SqlError(reason, fix="Keep to years, months, days and times, and join other text to it.", node=node)
    if zone := node.args.pop("zone", None):
        node.set("this", exp.AtTimeZone(this=exp.Cast(this=node.this, to=exp.DataType.build("timestamptz")), zone=zone))
    return node


def _keep_digits(cast: exp.Cast, dialect: str) -> None:
    """DuckDB keeps three places in a DECIMAL of no size, and rounds to a whole number where others cut."""
    if cast.to.is_type("decimal") and not cast.to.expressions and dialect in _PLAIN_DECIMAL:
        cast.set("to", exp.DataType.build(_PLAIN_DECIMAL[dialect]))
    elif cast.to.is_type(*exp.DataType.INTEGER_TYPES) and not cast.to.is_type("bit") and dialect in ("spark", "tsql"):
        # A double reads text too, but would lose the last digits of a BIGINT.
        number = cast.this if cast.to.is_type("bigint") else type(cast)(this=cast.this, to=exp.DataType.build("double"))
        cast.set("this", exp.Anonymous(this="trunc", expressions=[number]))


def _is_text(node: exp.Expr) -> bool:
    return node.is_string or isinstance(node, exp.DPipe)


def _counted_from_sunday(node: exp.Expr, dialect: str) -> exp.Expr | None:
    part = node.text("this").lower() if isinstance(node, exp.Extract) else node.key
    moment = node.expression if isinstance(node, exp.Extract) else node.this
    if (
        dialect in _WEEK_FROM_SUNDAY
        and part in ("dayofweek", "weekday", "dw", "dow")
        and (dialect, part) != ("spark", "weekday")
    ):
        return exp.paren(exp.Extract(this=exp.var("DOW"), expression=moment) + 1)
    if dialect in ("bigquery", "tsql") and part == "week":
        sundays = exp.cast(exp.TimeToStr(this=moment, format=exp.Literal.string("%U")), "int")
        if dialect == "tsql":
            raise SqlError("The number of a week depends on the server's settings.", fix="Use ISO_WEEK.", node=node)
        return sundays
    return None
