"""The one path to a private release: repeat or check, read, charge, draw, store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from plb_engine.accounting.exact import readable
from plb_engine.accounting.filters import Balance
from plb_engine.accounting.report import PrivacyReport
from plb_engine.dataset.files import find_files
from plb_engine.dataset.sources import open_source
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import PlbError, RunFailure
from plb_engine.execution.loading import Reading, load
from plb_engine.jobs.health import HEALTH
from plb_engine.jobs.options import RunOptions
from plb_engine.jobs.plan import JobPlan, ledger_of, scope_of
from plb_engine.jobs.stored import StoredRelease
from plb_engine.mechanisms.curator import Draws
from plb_engine.noise.source import noise_source
from plb_engine.parts import Answer

_WEAK_EPSILON = 10


@dataclass(frozen=True, eq=False)
class Release:
    plan: JobPlan
    answers: dict[str, Answer]
    health: Answer
    privacy: PrivacyReport
    noise: str
    balance: Balance
    is_repeat: bool
    scope_created: bool
    source: str
    """The source's fingerprint. It is not private, and is never exported."""

    @property
    def warnings(self) -> list[str]:
        """Those about the whole job; each answer has its own too."""
        epsilon = self.plan.cost.epsilon
        weak = [f"Epsilon {readable(epsilon)} is above {_WEAK_EPSILON}, which protects people little."]
        return [*weak * (epsilon > _WEAK_EPSILON), *self.health.warnings]


def release(plan: JobPlan, options: RunOptions, before_charge: Callable[[str], None] | None = None) -> Release:
    """`before_charge` is given the source's fingerprint when there is no stored release, and may refuse by raising."""
    draws = Draws(noise_source(options.noise_backend, options.seed))
    ledger, scope, period = ledger_of(plan.spec), scope_of(plan.spec), plan.period_name
    sources = {name: open_source(table) for name, table in plan.spec.tables.items()}
    fingerprint = "+".join(source.fingerprint() for source in sources.values())
    fresh = options.fresh or options.seed is not None
    payload = ledger.prepare(scope, plan.cost, request=plan.request, source=fingerprint, period=period, fresh=fresh)
    if payload is not None:
        return _release(plan, StoredRelease.from_bytes(payload), ledger.balance(scope, period), fingerprint)
    if before_charge is not None:
        before_charge(fingerprint)
    with load(Reading(sources, plan.reads, plan.period), options.progress) as data:
        charge = ledger.charge(scope, plan.cost, label=_label(plan), period=period)
        answers = _after_charge(lambda: plan.run(data, draws))
    stored = StoredRelease(
        answers, plan.privacy if draws.source.is_private else plan.privacy.not_private(), plan.spend.family
    )
    payload = stored.to_bytes()
    if draws.source.is_private:
        ledger.store_release(charge.id, request=plan.request, source=fingerprint, payload=payload)
    # Reading it back gives fresh buffers, and the very bytes that a repeat will.
    made = _release(plan, StoredRelease.from_bytes(payload), charge.balance, fingerprint)
    return replace(made, is_repeat=False, scope_created=charge.scope_created)


@contextmanager
def after_release(*, is_repeat: bool) -> Iterator[None]:
    """Around writing a release out: a failure says that the budget is spent, but that the release is not lost."""
    try:
        yield
    except RunFailure as error:
        error.spent = not is_repeat
        error.fix += " The ledger holds this release, so repeating it costs nothing."
        raise


def input_files(spec: DatasetSpec) -> Iterator[Path]:
    """The files that no output may replace."""
    if spec.path is not None:
        yield spec.path
    for table in spec.tables.values():
        if isinstance(table.source, tuple):
            yield from map(Path, find_files(table.source, table.folder, table.place))


def _after_charge(run: Callable[[], dict[str, Answer]]) -> dict[str, Answer]:
    """Errors from here on say that the budget is gone, and never pass on an engine's text, which may quote cells."""
    try:
        return run()
    except PlbError as error:
        error.spent, error.exit_code = True, RunFailure.exit_code
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The budget was spent, and is not refunded.")
        raise
    except MemoryError:
        failure = RunFailure("The machine ran out of memory.", fix="Set a lower --memory.", spent=True)
    except (Exception, pl.exceptions.PanicException) as error:
        failure = RunFailure(
            f"The run failed ({type(error).__name__}).", fix="Please report this as a bug.", spent=True
        )
    raise failure


def _release(plan: JobPlan, stored: StoredRelease, balance: Balance, fingerprint: str) -> Release:
    answers = dict(stored.answers)
    health = answers.pop(HEALTH)
    return Release(plan, answers, health, stored.privacy, stored.noise, balance, True, False, fingerprint)


def _label(plan: JobPlan) -> str:
    return "; ".join(step.label for part in plan.parts[:-1] for step in part.steps)[:200]
