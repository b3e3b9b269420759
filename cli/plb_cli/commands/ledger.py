"""`plb ledger`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plb_cli.arguments import AsJson, DatasetFile

if TYPE_CHECKING:
    from plb_engine.jobs.statement import LedgerTarget

_TARGET = typer.Argument(metavar="DATASET", help="A dataset file, or a ledger's path.", show_default=False)
Target = Annotated[Path, _TARGET]
TargetOrOwn = Annotated[Path | None, _TARGET]
ScopeName = Annotated[str | None, typer.Option(metavar="NAME", help="Which scope, in a ledger that has several.")]
Reference = Annotated[str, typer.Option(metavar="TEXT", help="The ticket or minute that approved this.")]
NewLimit = Annotated[str | None, typer.Option(metavar="NUMBER", help="The new lifetime total.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See, check and change budgets.")
    for command in (show, releases, init, verify, add_scope, set_limit, reset, recover):
        group.command()(command)
    app.add_typer(group, name="ledger")


def show(target: TargetOrOwn = None, scope: ScopeName = None, as_json: AsJson = False) -> None:
    """Show what is spent and left, by period, and the history.

    \b
    Example:
      plb ledger show shop.yaml --json
    """
    from plb_cli.terminal import say

    statement = _opened(target).statement(scope)
    print(json.dumps(statement.fields, indent=2) if as_json else statement)
    for warning in statement.fields["warnings"]:
        say(warning, label="Warning")


def releases(dataset: DatasetFile, as_json: AsJson = False) -> None:
    """List the stored releases: who asked for what, its cost, and whether it was exported.

    \b
    Example:
      plb ledger releases shop.yaml --json
    """
    from plb_engine.api import Dataset
    from plb_engine.jobs.statement import releases_as_text

    listed = Dataset.from_yaml(dataset).releases()
    print(json.dumps(listed, indent=2) if as_json else releases_as_text(listed))


def init(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The new ledger.", show_default=False)],
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Let this Unix group use it.")] = None,
) -> None:
    """Make a team's ledger, which dataset files name with `ledger:`.

    \b
    Example:
      plb ledger init team/ledger.duckdb --group analysts
    """
    from plb_engine.ledger.ledger import Ledger

    _tell(f"Made a ledger at {Ledger.create(path, group=group).path}. Name it with `ledger:` in each dataset file.")


def verify(target: TargetOrOwn = None, as_json: AsJson = False) -> None:
    """Check every entry, running total and stored release. Exits 1 if one is wrong.

    \b
    Example:
      plb ledger verify shop.yaml
    """
    ledger = _opened(target).ledger
    entries = ledger.verify()
    if as_json:
        print(json.dumps({"ledger": str(ledger.path), "verified": True, "entries": entries}))
    else:
        _tell(
            f"All {entries:,} entries of {ledger.path} are sound." if entries else f"{ledger.path} is not in use yet."
        )


def add_scope(dataset: DatasetFile, reference: Reference) -> None:
    """Open a second budget on rows that already have one, and record that.

    \b
    Example:
      plb ledger add-scope second_study.yaml --reference BOARD-6
    """
    from plb_engine.api import Dataset

    data = Dataset.from_yaml(dataset)
    data.add_scope(reference=reference)
    _tell(f"Opened the scope {data.spec.scope}. What it spends adds to what other scopes spend on the same people.")


def set_limit(
    target: Target, reference: Reference, epsilon: NewLimit = None, delta: NewLimit = None, scope: ScopeName = None
) -> None:
    """Change a lifetime budget, and keep what is spent. With no numbers, take the dataset file's.

    \b
    Example:
      plb ledger set-limit shop.yaml --epsilon 12 --reference BOARD-7
    """
    limit = _opened(target).set_limit(epsilon, delta, reference=reference, scope=scope)
    _tell(f"The limit is now {limit}. The dataset file's `budget` must say the same.")


def reset(target: Target, reference: Reference, scope: ScopeName = None) -> None:
    """Start a budget's count again. The history stays.

    \b
    Example:
      plb ledger reset shop.yaml --reference BOARD-8
    """
    opened = _opened(target)
    name = opened.scope(scope).name
    opened.ledger.reset(name, reference=reference)
    _tell(f"The scope {name} starts again from zero. What its earlier releases revealed is not undone.")


def recover(target: Target, reference: Reference) -> None:
    """Go on after loss or damage, and record that.

    \b
    Example:
      plb ledger recover team/ledger.duckdb --reference INCIDENT-3
    """
    _opened(target).ledger.recover(reference=reference)
    _tell("The ledger can be used again. Lower each limit by any spending that it has lost.")


def _opened(target: Path | None) -> "LedgerTarget":
    from plb_engine.jobs.statement import LedgerTarget

    return LedgerTarget.at(target)


def _tell(text: str) -> None:
    from plb_engine.plain_text import harmless

    print(harmless(text))
