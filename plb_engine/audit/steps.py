"""The three private steps as the audit records them, and what differs in each between two tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Spend
from plb_engine.audit.contrasts import Contrast, LoneKeys, NoisyTotals, SharedKeys, TwoCandidates
from plb_engine.execution.grid import Ints
from plb_engine.kernel.draws import AnyChoices, Choices


@dataclass(frozen=True, eq=False)
class AddNoise:
    totals: Ints
    sensitivity: int
    spend: Spend

    @property
    def public(self) -> object:
        """What must not depend on the table."""
        return "noise", self.totals.shape, self.sensitivity, self.spend

    def against(self, larger: "AddNoise") -> list[Contrast]:
        inputs = np.array([self.totals.ravel(), larger.totals.ravel()])
        return [NoisyTotals(self.spend, self.sensitivity, inputs).most_moved()]


@dataclass(frozen=True, eq=False)
class Keep:
    keys: pl.DataFrame
    totals: Ints
    sensitivity: int
    threshold: int
    spend: Spend

    @property
    def public(self) -> object:
        return "keys", self.keys.schema, self.sensitivity, self.threshold, self.spend

    def against(self, larger: "Keep") -> list[Contrast]:
        both = larger.keys.with_columns(__with=larger.totals).join(
            self.keys.with_columns(__without=self.totals), on=self.keys.columns, how="full", nulls_equal=True
        )
        inputs = both.select("__without", "__with").fill_null(0).to_numpy().T
        is_lone = both["__without"].is_null().to_numpy()
        return [
            SharedKeys(self.spend, self.sensitivity, inputs[:, ~is_lone], self.threshold).most_moved(),
            LoneKeys(self.spend, self.sensitivity, inputs[:, is_lone], self.threshold),
        ]


@dataclass(frozen=True, eq=False)
class Choose:
    choices: Choices
    spend: Spend

    @property
    def public(self) -> object:
        return "choice", self._firsts.tolist(), int(self.choices.lengths.sum()), self.choices.sensitivity, self.spend

    def against(self, larger: "Choose") -> list[Contrast]:
        """Between the ends of runs, neither table's penalty changes."""
        places = np.unique(np.concatenate([self.edges, larger.edges]))[:-1]
        change, starts = larger.penalties_at(places) - self.penalties_at(places), places.searchsorted(self._firsts)
        widths = np.maximum.reduceat(change, starts) - np.minimum.reduceat(change, starts)
        return [TwoCandidates(self.spend, self.choices.sensitivity, np.array([0 * widths, widths])).most_moved()]

    @property
    def edges(self) -> Ints:
        return np.append(0, np.cumsum(self.choices.lengths))

    @property
    def _firsts(self) -> Ints:
        return self.edges[self.choices.starts]

    def penalties_at(self, places: Ints) -> Ints:
        return self.choices.penalties[self.edges.searchsorted(places, side="right") - 1]


def together(choices: AnyChoices) -> Choices:
    """All the pieces as one, in order."""
    positions, pieces = zip(*choices.pieces(), strict=True)
    runs = np.concatenate([np.diff(piece.starts, append=len(piece.lengths)) for piece in pieces])
    owners = np.repeat(np.concatenate(positions), runs)
    order = np.argsort(owners, kind="stable")
    penalties = np.concatenate([piece.penalties for piece in pieces])[order]
    lengths = np.concatenate([piece.lengths for piece in pieces])[order]
    return Choices(penalties, lengths, owners[order].searchsorted(np.arange(choices.count)), choices.sensitivity)


Step = AddNoise | Keep | Choose
