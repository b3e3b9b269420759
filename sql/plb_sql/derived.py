"""SQL that reads no private row: it is over noisy results, lookup tables and constants, and DuckDB runs it as written.

Only what must be known beforehand is worked out here: which columns are noisy, and how many rows can match a key.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Self

import polars as pl
from sqlglot import exp

from plb_sql.absent_groups import ids_refusal, minds_empty_groups, with_row_count
from plb_sql.calls import is_aggregate, is_windowed
from plb_sql.errors import SqlError, blaming
from plb_sql.expressions.time_zones import state_zones
from plb_sql.expressions.trial import made_up_frames
from plb_sql.facts import Facts, Kind, LateRows, Table
from plb_sql.query import PLACE, Composite, Query, aggregate_column, grouping_column, key_column
from plb_sql.sandbox import sandbox, total_sql

_STAND_IN_ROWS = 1_000
_MAY_BE_NEGATIVE = (exp.Sub, exp.Neg, exp.Ln, exp.Log, exp.Anonymous, exp.Corr, exp.CovarPop, exp.CovarSamp)


@dataclass(frozen=True, eq=False)
class Derived:
    """A query for DuckDB. Names of columns are in lower case."""

    tree: exp.Expr
    parts: Mapping[str, Query] = field(default_factory=dict)
    """The noisy tables that it reads."""
    lookups: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    exact: frozenset[str] = frozenset()
    """The columns whose values noise does not decide. It may still decide which rows there are."""
    known: Mapping[str, Facts] = field(default_factory=dict)
    """What the types of some columns do not say."""
    rows: LateRows = field(default_factory=LateRows)
    has_noisy_rows: bool = False
    counts_groups: bool = False
    """Whether it aggregates the groups of a noisy table."""
    open_ids: Mapping[str, str] = field(default_factory=dict)
    """The ids that its rows are groups of, if most may have been withheld; each with its name here, if it has one."""
    traced: tuple[str, exp.Select] | None = None
    """If each row shows one cell of a part, that part's name and the query with the cell's PLACE as a last column."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def sql(self) -> str:
        return total_sql(self.tree)

    @cached_property
    def columns(self) -> dict[str, Facts]:
        stand_ins = {name: _stand_in(query) for name, query in self.parts.items()}
        with blaming(self.tree), sandbox({**self.lookups, **stand_ins}) as box:
            types = box.rows(self.sql, limit=0).schema
        return {name: self.known.get(name.lower(), _of_type(dtype)) for name, dtype in types.items()}

    @property
    def has_keys_alone(self) -> bool:
        return bool(self.parts) and not any(query.aggregates for query in self.parts.values())

    def composite(self) -> Composite:
        exact = frozenset(name for name in self.columns if name.lower() in self.exact)
        part, tree = self.traced or (None, self.tree)
        uncut = tree.copy()
        if not uncut.args.get("offset"):
            uncut.set("limit", None)
        is_shuffled = isinstance(uncut, exp.Pivot) or any(map(uncut.args.get, ("group", "joins", "distinct")))
        minds = minds_empty_groups(self.tree)
        parts = {name: with_row_count(query) if minds else query for name, query in self.parts.items()}
        return Composite(
            parts=parts,
            lookups=self.lookups,
            sql=total_sql(tree),
            traced=part,
            uncut_sql=total_sql(uncut),
            columns=self.columns,
            exact=exact,
            needs_sorting=(is_shuffled or bool(uncut.find(exp.Window))) and not self.tree.args.get("order"),
            may_be_negative=self.tree.find(*_MAY_BE_NEGATIVE) is not None,
            counts_groups=self.counts_groups,
            minds_rare_groups=self.counts_groups and minds,
            has_noisy_rows=self.has_noisy_rows,
        )

    def table(self) -> Table:
        """As a lookup table. If it rests on noise, its rows come only once that is drawn."""
        if not self.parts:
            with blaming(self.tree), sandbox(self.lookups) as box:
                rows = box.rows(self.sql)
            return Table(name_for(self.tree), {each.name: _of_type(each.dtype) for each in rows}, public_rows=rows)
        empty = pl.DataFrame(schema={name: facts.dtype for name, facts in self.columns.items()})
        return Table(name_for(self.tree), self.columns, public_rows=empty, late=self.rows)

    def renamed(self, names: list[str]) -> "Derived":
        """With the column list of `AS name (a, b)`."""
        if not names:
            return self
        alias = exp.TableAlias(this=exp.to_identifier("__renamed"), columns=[exp.to_identifier(n, True) for n in names])
        tree = exp.select("*").from_(exp.Subquery(this=self.tree.copy(), alias=alias))
        old = [name.lower() for name in self.columns]
        new = dict(zip(old, [*map(str.lower, names), *old[len(names) :]], strict=False))
        exact = frozenset(new[name] for name in self.exact if name in new)
        known = {new[name]: facts for name, facts in self.known.items() if name in new}
        ids = {column: new.get(name, "") for column, name in self.open_ids.items()}
        return replace(
            self, tree=tree, exact=exact, known=known, traced=None, rows=self.rows.renamed(new), open_ids=ids
        )


def name_for(tree: exp.Expr) -> str:
    return "__" + sha256(tree.sql("duckdb").encode()).hexdigest()[:16]


def _of_type(dtype: pl.DataType) -> Facts:
    return next(facts for kind in Kind if kind is not Kind.CATEGORY and (facts := Facts(kind)).dtype == dtype)


def _stand_in(query: Query) -> pl.DataFrame:
    """A noisy table with its public keys, for a PIVOT to name its columns by."""
    keys = [
        made_up_frames({"key": key.facts})[1].collect().to_series() if key.public is None else key.public.head(-1)
        for key in query.keys
    ]
    places = pl.int_range(min(max([1, *map(len, keys)]), _STAND_IN_ROWS), eager=True)
    cells = pl.DataFrame({PLACE: places}).with_columns(
        *(
            (key if len(key) else key.clear(1)).gather(places % max(len(key), 1)).alias(key_column(i))
            for i, key in enumerate(keys)
        ),
        *(pl.lit(0, pl.Int64).alias(grouping_column(i)) for i in range(len(keys))),
        *(pl.lit(1.0).alias(aggregate_column(i)) for i in range(len(query.aggregates))),
    )
    return query.noisy_table(cells)


def nested_queries(node: exp.Expr) -> Iterator[exp.Expr]:
    """The outermost queries inside a node, without the brackets around them."""

    def is_query(part: exp.Expr) -> bool:
        is_whole = isinstance(part, exp.Select | exp.SetOperation) or (isinstance(part, exp.Pivot) and bool(part.this))
        return is_whole and part is not node

    return filter(is_query, node.dfs(prune=is_query))


def from_sources(node: exp.Expr) -> list[exp.Expr]:
    """The tables, subqueries and lists of values in a FROM, with bracketed joins opened."""
    first = node.args["from_"].this if node.args.get("from_") else node.this if isinstance(node, exp.Pivot) else None
    written = [first, *(join.this for join in node.args.get("joins") or ())] if first else []
    return [each for source in written for each in _opened(source)]


def _opened(source: exp.Expr) -> list[exp.Expr]:
    joined = [each for join in source.args.get("joins") or () for each in _opened(join.this)]
    return [*(_opened(source.this) if is_bracketed_join(source) else [source]), *joined]


def is_bracketed_join(source: exp.Expr) -> bool:
    if not isinstance(source, exp.Subquery):
        return False
    inner = source.this
    return isinstance(inner, exp.Table) or (isinstance(inner, exp.Subquery) and bool(inner.args.get("joins")))


def query_in(source: exp.Expr) -> exp.Expr | None:
    while isinstance(source, exp.Subquery | exp.Lateral):
        source = source.this
    return source if isinstance(source, exp.Select | exp.SetOperation | exp.Pivot) else None


_READ = "derived"
"""The key in a node's `meta` under which a query that has been read keeps its `Derived`."""


def over_results(
    node: exp.Expr, read: Callable[[exp.Expr], Derived], lookup: Callable[[exp.Table], tuple[str, pl.DataFrame]]
) -> Derived:
    """A SELECT, set operation or PIVOT whose FROM has no private rows. `read` gives each query inside it."""
    tree, lookups = node.copy(), {}
    inner = []
    for query in list(nested_queries(tree)):
        inner.append(read(query))
        written, is_side = inner[-1].tree.copy(), isinstance(query.parent, exp.SetOperation)
        written.meta[_READ] = inner[-1]
        query.replace(exp.Subquery(this=written) if is_side else written)
    for source in from_sources(tree):
        if isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
            name, lookups[name] = lookup(source)
            source.set("alias", source.args.get("alias") or exp.TableAlias(this=source.this.copy()))
            source.set("this", exp.to_identifier(name, quoted=True))
        elif not (query_in(source) or isinstance(source, exp.Values | exp.Unnest | exp.Lateral) or _is_series(source)):
            fix = "Declare it under `tables` in the dataset file."
            raise SqlError("Only declared tables can be read, not files or functions.", fix=fix, node=source)
    derived = Derived(
        tree,
        {name: query for each in inner for name, query in each.parts.items()},
        lookups | {name: rows for each in inner for name, rows in each.lookups.items()},
        has_noisy_rows=any(each.has_noisy_rows for each in inner),
        counts_groups=any(each.counts_groups for each in inner),
    )
    if derived.parts or derived.lookups:  # These reach DuckDB without their zones.
        state_zones(tree, lambda _: frozenset({None}))
    if not derived.parts:
        return derived
    return (
        _of_set_operation(derived, *inner[:2])
        if isinstance(tree, exp.SetOperation)
        else _VisibleColumns(derived).described()
    )


def _is_series(source: exp.Expr) -> bool:
    call = source.this if isinstance(source, exp.Table) else None
    return isinstance(call, exp.GenerateSeries | exp.Unnest | exp.Explode) and not call.find(exp.Table)


def keys_alone_refusal(node: exp.Expr) -> SqlError:
    return SqlError(
        "A list of keys alone has every public key and no rare open one, so it does not show which keys occur.",
        fix="Use COUNT(DISTINCT x), or choose the keys with GROUP BY x HAVING COUNT(*) > a number.",
        node=node,
    )


def _is_exact(derived: Derived, name: str) -> bool:
    return not derived.parts or name.lower() in derived.exact


def _of_set_operation(derived: Derived, first: Derived, second: Derived) -> Derived:
    if not isinstance(derived.tree, exp.Union) and (first.has_keys_alone or second.has_keys_alone):
        raise keys_alone_refusal(derived.tree)
    others = first.columns if derived.tree.args.get("by_name") else second.columns
    exact = (
        a.lower() for a, b in zip(first.columns, others, strict=False) if _is_exact(first, a) and _is_exact(second, b)
    )
    is_cut = bool(derived.tree.args.get("limit")) or not isinstance(derived.tree, exp.Union)
    return replace(derived, exact=frozenset(exact), has_noisy_rows=derived.has_noisy_rows or is_cut)


class _VisibleColumns:
    """One SELECT or PIVOT. A name that cannot be traced counts as noisy."""

    def __init__(self, derived: Derived) -> None:
        self._derived, self._tree = derived, derived.tree
        self._sources = {each.alias_or_name.lower() or str(id(each)): each for each in from_sources(self._tree)}
        self._results: dict[str, Derived] = {}
        for alias, source in self._sources.items():
            if (query := query_in(source)) and query.meta[_READ].parts:
                self._results[alias] = query.meta[_READ].renamed(source.alias_column_names)
        self._noisy_aliases: set[str] = set()
        self._has_noisy_rows = derived.has_noisy_rows
        self._may_lose_rows = any(
            query.may_have_empty_groups or any(key.public is None for key in query.keys)
            for query in derived.parts.values()
        )

    def described(self) -> Derived:
        tree, derived = self._tree, self._derived
        is_aggregated = isinstance(tree, exp.Pivot) or bool(tree.args.get("group")) or self._has(tree, is_aggregate)
        if is_aggregated and any(each.has_keys_alone for each in self._results.values()) and len(self._sources) == 1:
            raise keys_alone_refusal(tree)
        derived = replace(derived, counts_groups=derived.counts_groups or (is_aggregated and bool(self._results)))
        if isinstance(tree, exp.Pivot):
            return replace(derived, exact=frozenset(filter(self._is_exact_name, map(str.lower, derived.columns))))
        early = [tree.args.get(name) for name in ("where", "group")] + (tree.args.get("joins") or [])
        self._has_noisy_rows |= any(self._is_noisy(clause) for clause in early if clause)
        exact, passed = set[str](), dict[str, str]()
        for item in tree.expressions:
            name, body = item.output_name.lower(), item.unalias()
            if item.is_star:
                passed |= self._starred(body, exact)
            elif self._is_noisy(body):
                self._noisy_aliases.add(name)
            else:
                exact.add(name)
                passed |= {body.name.lower(): name} if isinstance(body, exp.Column) else {}
        late = [tree.args.get(name) for name in ("having", "qualify")]
        is_chosen = bool(tree.args.get("limit")) or any(self._is_noisy(clause) for clause in late if clause)
        facts = {name: each for result in self._results.values() for name, each in result.known.items()}
        return replace(
            derived,
            exact=frozenset(exact - self._noisy_aliases),
            known={new: facts[old] for old, new in passed.items() if old in facts and len(self._sources) == 1},
            rows=self._rows(passed, is_aggregated=is_aggregated),
            open_ids=self._open_ids(passed, is_aggregated=is_aggregated),
            has_noisy_rows=self._has_noisy_rows or is_chosen,
            traced=None if is_aggregated or tree.args.get("distinct") or tree.find(exp.Explode) else self._traced(),
        )

    def _open_ids(self, passed: Mapping[str, str], *, is_aggregated: bool) -> dict[str, str]:
        """Only a plain total may be taken over them: it is said to cover the groups that are shown."""
        tree = self._tree
        ids = {
            column: passed.get(name, "") for each in self._results.values() for column, name in each.open_ids.items()
        }
        items = [item.unalias() for item in tree.expressions]
        is_total = all(isinstance(item, exp.Sum) and isinstance(item.this, exp.Column) for item in items)
        lost = sorted(column for column, name in ids.items() if not name)
        if is_aggregated and lost and not is_total:
            raise ids_refusal(lost[0], tree)
        return {} if tree.args.get("limit") or (is_aggregated and lost) else ids

    def _traced(self) -> tuple[str, exp.Select] | None:
        inner = next(iter(self._results.values())).traced if len(self._sources) == len(self._results) == 1 else None
        tree = self._tree.copy()
        if inner is None or not isinstance(tree, exp.Select) or tree.find(exp.Pivot, exp.Columns):
            return None
        (source,) = from_sources(tree)
        source.set("this", inner[1].copy())
        for star in (item.find(exp.Star) for item in tree.expressions if item.is_star):
            assert star is not None
            star.append("except_", exp.column(PLACE))
        return inner[0], tree.select(PLACE)

    def _starred(self, star: exp.Expr, exact: set[str]) -> dict[str, str]:
        replaced = {each.alias.lower() for each in star.find_all(exp.Alias)}
        self._noisy_aliases |= replaced
        bare = replace(self._derived, tree=exp.select(star.copy()))
        for clause in ("from_", "joins"):
            bare.tree.set(clause, self._tree.copy().args.get(clause))
        names = [name.lower() for name in bare.columns if name.lower() not in replaced]
        exact.update(name for name in names if self._is_exact_name(name, star.text("table")))
        return dict(zip(names, names, strict=True))

    def _rows(self, passed: Mapping[str, str], *, is_aggregated: bool) -> LateRows:
        tree = self._tree
        limit = tree.args["limit"].expression if tree.args.get("limit") else None
        most = int(limit.name) if limit is not None and limit.is_int else None
        if tree.find(exp.Explode, exp.Unnest):
            return LateRows(most=most)
        if not self._sources or (is_aggregated and not tree.args.get("group")):
            return LateRows(frozenset(), 1)
        rows = LateRows()
        if len(self._sources) == len(self._results) == 1 and not tree.find(exp.Pivot):
            rows = next(iter(self._results.values())).rows
        if group := tree.args.get("group"):
            items = [item for item in tree.expressions if not self._has(item, is_aggregate)]
            is_plain = len(items) >= len(group.expressions) and not group.find(exp.Rollup, exp.Cube, exp.GroupingSets)
            keys = frozenset(item.output_name.lower() for item in items)
            rows = LateRows(keys, rows.most) if is_plain else LateRows()
        else:
            rows = rows.renamed(passed)
        return replace(rows, most=min(filter(None, (rows.most, most)), default=None))

    def _has(self, node: exp.Expr, test: Callable[[exp.Expr], bool]) -> bool:
        return any(map(test, node.walk(prune=lambda part: _READ in part.meta and part is not node)))

    def _is_noisy(self, node: exp.Expr) -> bool:
        def is_noisy(part: exp.Expr) -> bool:
            if _READ in part.meta:
                return bool(part.meta[_READ].parts) and not isinstance(part.parent and part.parent.parent, exp.Join)
            if isinstance(part, exp.Column):
                name = part.name.lower()
                return name in self._noisy_aliases or not (
                    self._is_exact_name(name, part.table) or self._is_alias(name)
                )
            return isinstance(part, exp.Columns) or (
                (self._has_noisy_rows and isinstance(part, exp.AggFunc | exp.Window))
                or (self._may_lose_rows and isinstance(part, exp.AggFunc) and not is_windowed(part))
            )

        return self._has(node, is_noisy)

    def _is_alias(self, name: str) -> bool:
        """Of an item, and no source's column."""
        is_item = any(item.alias.lower() == name for item in self._tree.expressions)
        return is_item and not any(name in _names(each) for each in self._results.values())

    def _is_exact_name(self, name: str, table: str = "") -> bool:
        results = [each for alias, each in self._results.items() if table.lower() in ("", alias)]
        found = [name in each.exact for each in results if name in _names(each)]
        is_pivoted = isinstance(self._tree, exp.Pivot) or any(
            each.args.get("pivots") for each in self._sources.values()
        )
        return all(found) if found else not is_pivoted and len(results) < (1 if table else len(self._sources))


def _names(derived: Derived) -> list[str]:
    return [name.lower() for name in derived.columns]
