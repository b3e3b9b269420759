"""Draws that are on disk before they are used, and are replayed instead of drawn when a job resumes."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Protocol

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Noise
from plb_engine.errors import RunFailure
from plb_engine.execution.grid import Floats, Ints, run_numbers
from plb_engine.kernel.draws import NOISY_TOTAL, AnyChoices, Candidates, Draws
from plb_engine.noise.source import NoiseSource


class Record(Protocol):
    def replay(self) -> bytes | None:
        """The next draw of the earlier attempts, or None after their last."""

    def append(self, draw: bytes) -> None: ...


class RecordedDraws(Draws):
    """Claim: all attempts together reveal what one run does. Why: each call is drawn once, and a replayed output
    answers only the very call that it was drawn for, so the meter sees the same steps as in an unbroken run.
    """

    def __init__(self, source: NoiseSource, record: Record) -> None:
        super().__init__(source)
        self._record, self._fresh = record, Draws(source)

    def perturb(self, totals: Ints, noise: Noise) -> Floats:
        noisy = self._once(("perturb", noise), [totals], lambda: self._fresh.perturb(totals, noise).tobytes())
        return np.frombuffer(noisy, np.float64).reshape(totals.shape).copy()

    def keep_all(self, candidates: Candidates, noise: Noise, threshold: int) -> pl.DataFrame:
        def draw() -> bytes:
            buffer = io.BytesIO()
            self._fresh.keep_all(candidates, noise, threshold).write_parquet(buffer)
            return buffer.getvalue()

        inputs = [_in_any_order([totals] for _, totals in candidates)]
        kept = self._once(("keep", NOISY_TOTAL, noise, threshold), inputs, draw)
        return pl.read_parquet(kept).cast(next(iter(candidates))[0].schema)

    def choose_all(self, choices: AnyChoices, rate: Fraction) -> Ints:
        def runs() -> Iterator[list[Ints]]:
            for positions, piece in choices.pieces():
                choice = run_numbers(np.append(piece.starts, len(piece.lengths)))
                yield [positions[choice], np.arange(len(choice)) - piece.starts[choice], piece.penalties, piece.lengths]

        inputs = [_in_any_order(runs())]
        chosen = self._once(("choose", rate), inputs, lambda: self._fresh.choose_all(choices, rate).tobytes())
        return np.frombuffer(chosen, np.int64).copy()

    def _once(self, parameters: object, inputs: list[Ints], draw: Callable[[], bytes]) -> bytes:
        digest = hashlib.sha256(repr((parameters, [np.shape(each) for each in inputs])).encode())
        for each in inputs:
            digest.update(np.ascontiguousarray(each, np.int64).tobytes())
        call = digest.digest()
        recorded = self._record.replay()
        if recorded is None:
            recorded = call + draw()
            self._record.append(recorded)
        if not recorded.startswith(call):
            raise RunFailure(
                "The job did not retrace the steps in its checkpoint.",
                fix="Resume with the libraries that began it, or delete the checkpoint and pay again.",
                code="checkpoint-diverged",
            )
        return recorded[len(call) :]


def _in_any_order(pieces: Iterable[list[Ints]]) -> Ints:
    """A digest of rows that come in no fixed order or pieces: a sum of hashes depends on neither."""
    sums = [pl.DataFrame(columns, orient="col").hash_rows().to_numpy().view(np.int64).sum() for columns in pieces]
    return np.array([np.sum(sums, dtype=np.int64)])
