"""Record the random steps of a run on one table, and replay them on a neighbour.

    check_neighbours(lambda frame: Dataset(frame, ...).query(sql, 1), frame, frame_without_one_unit)

If the two runs take the same steps, on inputs within the declared sensitivities, and then show the same bytes, all
that they show is post-processing of steps whose cost is known. That cost is worked out again here, from what the
samplers were asked for and with none of the engine's accounting, and compared with the ledger's charge.

A run may return bytes, text, frames, arrays, results, or dataclasses and collections of those; for a command, see
`command_line` and `files_in`. Each run gets a new ledger and the same seed.
"""

import dataclasses
import io
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from plb_engine.errors import PlbError
from plb_engine.kernel import sampled
from plb_engine.kernel.draws import Draws
from plb_engine.ledger.ledger import Ledger
from plb_engine.noise.entropy import Entropy
from plb_engine.noise.source import NoiseSource, OpenDPNoiseSource
from plb_engine.standalone import snapping, sparse_vector
from private_steps import Choose, Keep, Perturb, PrivacyFault, Sample, check_cost, require
from standalone.steps import FirstToReach, SamplePeople, Snap

__all__ = ["PrivacyFault", "Run", "check_neighbours", "command_line", "files_in", "record", "replay"]

_STEPS = [
    (Draws, "perturb", Perturb),
    (Draws, "keep", Keep),
    (Draws, "choose_all", Choose),
    (snapping, "snap", Snap),
    (sparse_vector, "first_to_reach", FirstToReach),
    (sampled, "sample_people", SamplePeople),
]
_SAMPLERS = ("laplace", "gaussian", "choose", "bernoulli", "signed_log_uniform")


@dataclass
class Run:
    """Everything that one run drew, was charged and showed."""

    seed: int
    steps: list = field(default_factory=list)
    callers: list = field(default_factory=list)
    """For each step, the engine's frames above the kernel, innermost first, as (module, line)."""
    losses: list = field(default_factory=list)
    """For each step, what it cost against the latest replay."""
    charges: list = field(default_factory=list)
    stored: list = field(default_factory=list)
    value: object = None
    error: PlbError | None = None
    stdout: str = ""
    stderr: str = ""
    warnings: list = field(default_factory=list)

    def shown(self):
        return {
            "error": self.error and (self.error.exit_code, str(self.error)),
            "charges": self.charges,
            "warnings": self.warnings,
            "standard error": self.stderr,
            "standard output": self.stdout,
            "returned value": _as_bytes(self.value),
            "stored release": self.stored,
        }


def check_neighbours(run, table, neighbour, *, seed=0):
    """Raise PrivacyFault unless `run` treats two tables that differ by one unit as its charge promises."""
    recorded = record(lambda: run(table), seed=seed)
    if recorded.error is not None:
        raise recorded.error
    require(recorded.steps, "The run took no private step.")
    replay(lambda: run(neighbour), recorded)
    return recorded


def record(run, *, seed=0):
    return _Session(Run(seed), None).watch(run)


def replay(run, recorded):
    """Run again with the recorded outputs in place of every draw, and compare the two runs."""
    again = _Session(Run(recorded.seed), recorded).watch(run)
    for (name, ours), theirs in zip(recorded.shown().items(), again.shown().values(), strict=True):
        require(ours == theirs, f"The {name} depends on the data:\n{ours!r:.600}\n{theirs!r:.600}")
    require(len(again.steps) == len(recorded.steps), "The number of private steps depends on the data.")
    recorded.losses = losses = [
        ours.loss_against(theirs) for ours, theirs in zip(recorded.steps, again.steps, strict=True)
    ]
    is_sampled = recorded.steps and isinstance(recorded.steps[0], SamplePeople)
    check_cost(losses, recorded.steps[0].allowances(recorded.charges) if is_sampled else recorded.charges)
    return again


def command_line(*arguments):
    """Run `plb` in this process, and return its exit code."""
    from plb_cli.main import main

    with mock.patch.object(sys, "argv", ["plb", *map(str, arguments)]):
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0
    return 0


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class _Session:
    def __init__(self, run, recorded):
        self.run, self.recorded = run, recorded
        self.noise = NoiseSource(Entropy.seeded(2 * run.seed))
        self.samples = None
        self.faults = []

    def watch(self, run):
        out, err = io.StringIO(), io.StringIO()
        with self._patches(), redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            try:
                self.run.value = run()
            except PlbError as error:
                self.run.error = error
        if self.faults:  # The engine hides the text of whatever is raised after a charge.
            raise PrivacyFault(self.faults[0])
        self.run.stdout, self.run.stderr = out.getvalue(), err.getvalue()
        about_code = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
        self.run.warnings = [str(each.message) for each in seen if not issubclass(each.category, about_code)]
        return self.run

    @contextmanager
    def _patches(self):
        replacements = [
            *((owner, name, self._step(name, kind, getattr(owner, name))) for owner, name, kind in _STEPS),
            *(
                (source, name, self._sampler(name, getattr(NoiseSource, name)))
                for source in (NoiseSource, OpenDPNoiseSource)
                for name in _SAMPLERS
            ),
            (Ledger, "charge", self._charge(Ledger.charge)),
            (Ledger, "store_release", self._store(Ledger.store_release)),
        ]
        with ExitStack() as stack:
            home = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(mock.patch.dict(os.environ, PLB_HOME=home))
            for owner, name, replacement in replacements:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield

    def _step(self, name, kind, real):
        def take(draws, *arguments):
            try:
                require(self.run.charges, "Noise was drawn before the charge.")
                step, position = kind(*arguments), len(self.run.steps)
                self.run.steps.append(step)
                self.run.callers.append(_callers())
                if self.recorded is not None:
                    require(position < len(self.recorded.steps), "The number of private steps depends on the data.")
                    return step.repeat(self.recorded.steps[position])
                self.samples = []
                output = real(draws, *arguments)
                step.note(output, self.samples)
                return output
            except PrivacyFault as fault:
                self.faults.append(f"Step {len(self.run.steps)} ({name}): {fault}")
                raise
            finally:
                self.samples = None

        return take

    def _sampler(self, name, real):
        def sample(_, *arguments):
            drawn = real(self.noise, *arguments)
            if self.samples is not None:
                self.samples.append(Sample(name, arguments, drawn.copy()))
            elif drawn.size:
                self.faults.append(f"The {name} sampler was used outside a private step, so nothing accounts for it.")
            return drawn

        return sample

    def _charge(self, real):
        def charge(*arguments, **keywords):
            made = real(*arguments, **keywords)
            self.run.charges.append(made.cost)
            return made

        return charge

    def _store(self, real):
        def store(*arguments, **keywords):
            self.run.stored.append(keywords["payload"])
            return real(*arguments, **keywords)

        return store


def _callers():
    frames = ((frame.f_globals["__name__"], line) for frame, line in traceback.walk_stack(sys._getframe()))
    return [(name, line) for name, line in frames if name.startswith("plb_engine.") and ".kernel." not in name]


def _as_bytes(value):
    """A comparable form that hides nothing: frames go through IPC, which copies their buffers as they are."""
    if isinstance(value, pl.Series):
        value = value.to_frame()
    if isinstance(value, pl.DataFrame):
        return repr(value.head(30).rows()), value.write_ipc(None).getvalue()
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    if isinstance(value, Mapping):
        return [(key, _as_bytes(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [_as_bytes(each) for each in value]
    if dataclasses.is_dataclass(value):
        return [(each.name, _as_bytes(getattr(value, each.name))) for each in dataclasses.fields(value)]
    return value if isinstance(value, bytes | Fraction) else repr(value)
