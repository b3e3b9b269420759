"""The one path to a private release: repeat or check, read, charge, draw, store."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from pathlib import Path
from typing import Any

from msgspec import convert

from plb_engine.accounting.exact import readable
from plb_engine.accounting.filters import Balance
from plb_engine.accounting.report import PrivacyReport
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError, PlbError, RunFailure
from plb_engine.execution.failures import without_cells
from plb_engine.execution.grid import ONE
from plb_engine.execution.process import Terminated, private_polars, unwinding_on_sigterm
from plb_engine.execution.spilling import remove_abandoned
from plb_engine.kernel.charging import UnpaidRows, read_rows
from plb_engine.kernel.checkpoint import Checkpoint
from plb_engine.ledger.ledger import Charge
from plb_engine.ledger.releases import ReleaseRecord
from plb_engine.ledger.scopes import ledger_of, scope_of
from plb_engine.ledger.shared_sources import warn_of_new_budget
from plb_engine.noise.source import NoiseSource, noise_source
from plb_engine.runs.data_warnings import DataWarning
from plb_engine.runs.health import HEALTH
from plb_engine.runs.likeness import asked_of, likeness_of, turn_of
from plb_engine.runs.options import RunOptions
from plb_engine.runs.parts import Answer, Divisible
from plb_engine.runs.period_rows import require_arrived
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.reissuing import reissue
from plb_engine.runs.source_state import SourceState
from plb_engine.runs.stored import StoredRelease

_RESUMABLE = "Run it again with the same --checkpoint to go on at no further cost."
_WEAK_EPSILON = 10
_NAMED_PERIOD = "period"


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
    id: str | None = None
    """Its id in the ledger. A seeded release is not stored, and has none."""

    @property
    def warnings(self) -> list[str]:
        """Those about the whole job; each answer has its own too."""
        epsilon = self.plan.cost.epsilon
        weak = [f"Epsilon {readable(epsilon)} is above {_WEAK_EPSILON}, which protects people little."]
        return [*weak * (epsilon > _WEAK_EPSILON), *self.health.warnings]

    def data_warnings(self, reads: Mapping[str, Collection[str]]) -> list[DataWarning]:
        """Those about these columns. Releases stored by 0.1.0 have none, so their approved exports stay the same."""
        found = convert(self.health.details.get("data_warnings", []), list[DataWarning])
        return [each for each in found if each.concerns(reads)]


def release(
    plan: JobPlan, options: RunOptions, before_charge: Callable[[], None] | None = None, about: Mapping[str, Any] = {}
) -> Release:
    """`before_charge` is called if a charge will be needed, and may refuse by raising. `about` goes on the record."""
    attempt = _Attempt(plan, options, about)
    with attempt.telling_what_was_spent(), unwinding_on_sigterm(), private_polars, ExitStack() as held:
        remove_abandoned()
        state = SourceState(plan.spec, plan.periods, options.placement, held)
        if options.checkpoint is not None:
            job = f"{plan.request} {plan.spec.scope} {plan.cost!r}"
            attempt.checkpoint = Checkpoint(Path(options.checkpoint), plan.spec, job, state.fingerprint, held)
        if attempt.may_repeat:
            held.enter_context(ledger_of(plan.spec).taking_turns(turn_of(plan)))

        def read() -> UnpaidRows:
            if state.has_empty_periods and (period := plan.period) is not None:
                without_cells(lambda: require_arrived(state.sources, period))
            if before_charge is not None and attempt.charge is None:
                before_charge()
            wanted, periods = plan.reading(state.sources), plan.period or plan.kept_to
            reading = read_rows(plan.spec, wanted, periods, options.progress, options.placement)
            return without_cells(lambda: held.enter_context(reading))

        # Rows that are read while their files are hashed come from the disk once.
        early = read() if state.is_being_hashed and attempt.will_pay() else None
        if (repeat := attempt.repeat(state)) is not None:
            return repeat
        rows = early or read()
        made = without_cells(lambda: attempt.run(rows, state))
    if made.scope_created:
        warn_of_new_budget(plan.spec.scope, is_new_ledger=attempt.is_new_ledger)
    return made


class _Attempt:
    """One try at a release, which knows at each moment whether the budget is spent."""

    def __init__(self, plan: JobPlan, options: RunOptions, about: Mapping[str, Any]) -> None:
        self._plan, self._options, self._is_charging = plan, options, False
        self._about = {**about, _NAMED_PERIOD: plan.period_name}
        self._noise = noise_source(options.noise_backend, options.seed)
        self._ledger, self._scope, self._period = ledger_of(plan.spec), scope_of(plan.spec), plan.charged
        self.may_repeat = self._noise.is_private and not options.fresh
        self.is_new_ledger = not self._ledger.exists
        self.checkpoint: Checkpoint | None = None
        self.charge: Charge | None = None
        _require_drawable(plan, self._noise)

    def will_pay(self) -> bool:
        """Whether the job can be paid for, and has no stored answer, whatever its source's fingerprint."""
        plan, asked = self._plan, asked_of(self._plan) if self.may_repeat else None
        return self.checkpoint is None and self._ledger.is_new(
            self._scope, plan.cost, plan.request, self._period, asked
        )

    def repeat(self, state: SourceState) -> Release | None:
        """The stored release, or None if the job is paid for or can be. Otherwise it refuses."""
        plan, checkpoint = self._plan, self.checkpoint
        for part in (part for part in plan.asked if isinstance(part, Divisible)):
            state.require_lookups(part.lookups)
        if checkpoint is not None and checkpoint.charge is not None and not checkpoint.is_used_up:
            self.charge = checkpoint.charge
            return None
        stored = self._ledger.prepare(
            self._scope,
            plan.cost,
            request=plan.request,
            source=state.fingerprint,
            period=self._period,
            likeness=likeness_of(plan, state),
            fresh=not self.may_repeat,
            fingerprints=state.private_fingerprints,
            former_source=state.former_fingerprint,
        )
        if checkpoint is not None and checkpoint.is_used_up:
            if stored is None:
                raise checkpoint.used_up()
            checkpoint.finish()
        if stored is None:
            return None
        record, payload, offered, matched = stored
        is_adopted = record.about is None and bool(plan.periods)  # From version 0.1.0: it must outlast later files too.
        if matched is not None or is_adopted:
            state.require_unchanged(plan.reads)  # It is stored under both fingerprints, which must be of the same rows.
        if matched is not None:
            earlier = StoredRelease.from_bytes(payload, with_measurements=True)
            made = without_cells(lambda: reissue(plan, earlier, offered, matched))
            record = self._store(record.charge, state, payload := made.to_bytes(), made.answers)
        elif is_adopted:
            record = self._store(record.charge, state, payload, None)
        return _release(
            replace(plan, cost=record.cost), record, payload, self._ledger.balance(self._scope, self._period)
        )

    def _store(
        self, charge_id: str, state: SourceState, payload: bytes, answers: Mapping[str, Answer] | None
    ) -> ReleaseRecord:
        """With no `answers`, it will answer only this very request."""
        likeness = likeness_of(self._plan, state)
        kept = {name for name, answer in (answers or {}).items() if answer.measured is not None}
        asks = tuple(ask._replace(is_kept=ask.name in kept) for ask in likeness.asks if answers)
        return self._ledger.store_release(
            charge_id,
            request=self._plan.request,
            source=state.fingerprint,
            payload=payload,
            period=self._period,
            likeness=replace(likeness, asks=asks),
            about=self._about,
        )

    def run(self, rows: UnpaidRows, state: SourceState) -> Release:
        plan, checkpoint, is_resumed = self._plan, self.checkpoint, self.charge is not None
        state.require_unchanged(plan.reads)
        self._is_charging = True
        paid = rows.pay(plan.cost, _label(plan), self._noise, checkpoint)
        self.charge = charge = paid.charge
        answers = plan.run(paid.context)
        if self._options.placement.is_cluster:
            state.require_unchanged(plan.reads)  # A lost worker's shards were read again.
        payload = StoredRelease(answers, paid.privacy, answers[HEALTH].details["noise"]).to_bytes()
        record = self._store(charge.id, state, payload, answers) if self._noise.is_private else None
        if checkpoint is not None:
            checkpoint.finish()
        balance = self._ledger.balance(self._scope, self._period) if is_resumed else charge.balance
        # Reading it back gives fresh buffers, and the very bytes that a repeat will.
        made = _release(plan, record, payload, balance)
        return replace(made, is_repeat=False, scope_created=charge.scope_created)

    @contextmanager
    def telling_what_was_spent(self) -> Iterator[None]:
        try:
            yield
        except PlbError as error:
            error.spent &= self._is_charging  # Storing a reissue may fail too.
            if self.charge is not None:
                error.spent, error.exit_code = True, RunFailure.exit_code
                if self.checkpoint is not None and error.code not in ("checkpoint-diverged", "source-changed"):
                    error.fix = f"{error.fix} {_RESUMABLE}".strip()
            raise
        except (KeyboardInterrupt, Terminated) as stop:
            stop.add_note(self._spending())
            raise

    def _spending(self) -> str:
        if self.charge is not None:
            return "The budget was spent, and is not refunded." + f" {_RESUMABLE}" * (self.checkpoint is not None)
        return "The budget may have been spent: see `plb ledger show`." if self._is_charging else "Nothing was spent."


def _require_drawable(plan: JobPlan, noise: NoiseSource) -> None:
    """Draw nothing, at the largest scale that is known beforehand. Bounds that are found privately may raise it."""
    noise.laplace(0, Fraction(max(spend.noise(ONE).scale for _, spend in plan.spends())))


@contextmanager
def after_release(*, is_repeat: bool) -> Iterator[None]:
    """Around writing a release out: a failure says that the budget is spent, but that the release is not lost."""
    try:
        yield
    except (InputError, RunFailure) as error:
        error.exit_code = RunFailure.exit_code
        error.spent = not is_repeat
        error.fix += " The ledger holds this release, so repeating it costs nothing."
        raise
    except KeyboardInterrupt as stop:
        stop.add_note("Nothing was spent." if is_repeat else "The budget was spent. Repeating the job costs nothing.")
        raise


def stored_release(spec: DatasetSpec, record: ReleaseRecord, payload: bytes, balance: Balance) -> Release:
    """A release from its record alone. Its plan has no parts."""
    names = (record.period,) if isinstance(record.period, str) else record.period or ()
    periods, cost = tuple(map(date.fromisoformat, names)), record.cost
    is_named = periods and (record.about or {}).get(_NAMED_PERIOD, True)
    plan = JobPlan(spec, (), cost, (cost.epsilon, cost.delta), periods[0] if is_named else None, None, periods or None)
    return _release(plan, record, payload, balance)


def _release(plan: JobPlan, record: ReleaseRecord | None, payload: bytes, balance: Balance) -> Release:
    stored = StoredRelease.from_bytes(payload)
    answers = dict(stored.answers)
    health = answers.pop(HEALTH)
    return Release(
        plan, answers, health, stored.privacy, stored.noise, balance, True, False, record.id if record else None
    )


def _label(plan: JobPlan) -> str:
    return "; ".join(step.label for part in plan.parts[:-1] for step in part.steps)[:200]
