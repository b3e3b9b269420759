"""A private evaluation as one part of a job: SQL for counts and means, and histograms for the other metrics."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from plb_engine.accounting.spend import Family, Spend
from plb_engine.dataset.cells.text import spelt
from plb_engine.dataset.expressions import quoted
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError
from plb_engine.evaluation.attacks import LEAST_PROBABILITY
from plb_engine.evaluation.calibration import BINS, EDGES
from plb_engine.evaluation.metrics import CONFUSED, RANKED
from plb_engine.evaluation.predictions import NO_LABEL
from plb_engine.evaluation.private.histogram_metrics import attack_findings, calibration_curve, histogram_metric
from plb_engine.evaluation.private.model_sql import MEAN_METRICS, ModelSql
from plb_engine.evaluation.private.source import declared_name
from plb_engine.evaluation.slice_expressions import constant_slice
from plb_engine.evaluation.tasks import CALIBRATION, POSITIVE_FROM, Task
from plb_engine.execution.cells import GridCells
from plb_engine.execution.grid import Floats, bin_among
from plb_engine.kernel.context import Context
from plb_engine.mechanisms.breadth_probe import Grouping
from plb_engine.mechanisms.score_histograms import Axis, Counter, Histogram, Score, locate_scores
from plb_engine.mechanisms.totals import NoisyGroup
from plb_engine.queries.batch import INTERVAL_NOTES, QueryBatch
from plb_engine.queries.estimates import Estimate
from plb_engine.queries.sampling_plan import TABLE
from plb_engine.runs.parts import Answer, Step
from plb_engine.tuning import shares
from plb_sql.query import Query, Rows

EVALUATION = "evaluation"
MAX_PRIVATE_LABELS = 500
_PROBED_BINS = 64
_STEPS = {"confusion": CONFUSED, "ranking": RANKED, "brier": ("brier",), "calibration": (CALIBRATION,)}
"""Each kind of histogram, and the metrics that it gives."""


@dataclass(frozen=True, eq=False)
class _View:
    """All the rows, or their division by one slice."""

    query: str
    column: str | None
    axis: Axis
    labels: Sequence[str]
    share: Fraction


_ForView = Callable[[_View], list[Histogram]]
_Key = tuple[str, int, str]
"""A step, a model and a view's query."""


class PrivateEvaluation:
    """Its answer's table has a row for each slice label, model and metric, with the noisy count of units."""

    weight = Fraction(1)

    def __init__(self, spec: DatasetSpec, sql: ModelSql, metrics: Sequence[str], slices: Sequence[str]) -> None:
        if "spearman" in metrics:
            raise InputError("`spearman` has no private form.", fix="Use mae, rmse or r2.")
        self._spec, self._sql, self._metrics = spec, sql, metrics
        self._slices = {name: quoted(declared_name(spec.main, name)) for name in slices}
        self._means = [(model, name) for model in range(len(sql.models)) for name in metrics if name in MEAN_METRICS]
        self._values = self._row_values()
        self._views = self._plan_views()
        queries = {view.query: self._counts_and_means(view) for view in self._views}
        self._batch = QueryBatch.compile(spec, queries, {view.query: view.share for view in self._views})
        size_of = shares.EVALUATION_SIZES
        sizes = {
            "counts and means": size_of["units"] + size_of["mean"] * len(self._means),
            **{step: size_of[step] * len(sql.models) for step, own in _STEPS.items() if set(own) & set(metrics)},
            "attack": size_of["attack"] * (sql.is_member is not None),
        }
        self._shares = {name: Fraction(size, sum(sizes.values())) for name, size in sizes.items() if size}

    @property
    def identity(self) -> str:
        return json.dumps([EVALUATION, self._batch.identity, self._values.text, self._metrics, list(self._slices)])

    @property
    def measured_rows(self) -> list[Rows]:
        return [*self._batch.measured_rows, self._values.rows]

    @property
    def steps(self) -> list[Step]:
        (_, of_batch), *others = self._shares.items()
        steps = [replace(step, share=step.share * of_batch) for step in self._batch.steps]
        return steps + [
            Step(f"{EVALUATION}: {name}", share, lambda spend: spend.multiplier, grouping=self._grouping(name))
            for name, share in others
        ]

    def _grouping(self, step: str) -> Grouping | None:
        """Public cells like a ranking's, over which a probe can tell people's breadth."""
        if step != "ranking" or self._values.rows.max_rows is not None:
            return None
        score = (self._scores(0)[0].fill_null(0).clip(0, 1) * (_PROBED_BINS - 1)).cast(pl.Int64, strict=False)
        indexes = [self._value("target").eq_missing(0).cast(pl.Int64), score]
        return Grouping(self._values.rows, GridCells(indexes, [2, _PROBED_BINS]))

    def run(self, context: Context, spend: Spend) -> dict[str, Answer]:
        spends = {name: spend.share(share) for name, share in self._shares.items()}
        answers = self._batch.run(context, spends.pop("counts and means"))
        counter = Counter(context, self._values.rows)
        attack, thresholds = self._losses(counter, spends.pop("attack")) if "attack" in spends else (None, None)
        asked = self._histograms(counter, spends)
        everything = [*(each for own in asked.values() for each in own), *filter(None, [attack])]
        filled = iter(counter.fill(everything) if everything else ())
        noisy = {key: [next(filled) for _ in own] for key, own in asked.items()}
        tables = [self._table(view, answers[view.query], noisy, spend.family) for view in self._views]
        details: dict[str, Any] = {}
        if "calibration" in spends:
            details["calibration"] = calibration_curve(noisy["calibration", 0, EVALUATION][0], spend.family)
        if thresholds is not None:
            found = attack_findings(next(filled), thresholds, tables[0]["units"][0])
            details["attack"] = {
                k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in found.items()
            }
        notes = dict.fromkeys(note for answer in answers.values() for note in answer.notes)
        notes.pop(INTERVAL_NOTES[TABLE], None)  # Gaps and comparisons add sampling error, and each says what it covers.
        warnings = dict.fromkeys(warning for answer in answers.values() for warning in answer.warnings)
        return {EVALUATION: Answer(pl.concat(tables), list(notes), list(warnings), details)}

    def _compile(self, name: str, outputs: Sequence[str]) -> Query:
        return QueryBatch.compile(self._spec, {name: self._select(outputs)}).queries[0].query

    def _select(self, outputs: Sequence[str]) -> str:
        table = quoted(self._spec.name)
        return f"SELECT {', '.join(outputs)} FROM {table} WHERE {self._sql.is_complete} GROUP BY ALL"

    def _row_values(self) -> Query:
        """A query that is never run. Its rows, and its aggregates' arguments, are what the histograms count."""
        sql = self._sql
        values = {f"p{m}_{c}": each for m, model in enumerate(sql.models) for c, each in enumerate(model)}
        values |= {"target": sql.target} | (
            {"member": sql.is_member, "loss": sql.shortfall(0)} if sql.is_member else {}
        )
        counted = [f"COUNT({name}) AS slice_{position}" for position, name in enumerate(self._slices.values())]
        return self._compile(EVALUATION, [*(f"SUM({text}) AS {name}" for name, text in values.items()), *counted])

    def _value(self, name: str) -> pl.Expr:
        output = next(output for output in self._values.outputs if output.name == name)
        return self._values.aggregates[output.aggregates[0]].arguments[0].expr

    def _plan_views(self) -> list[_View]:
        """The slices together get as much budget as the whole table does."""
        views = [_View(EVALUATION, None, (pl.lit(0), 1), [""], Fraction(1, 2 if self._slices else 1))]
        for name, sql in self._slices.items():
            key = next(iter(self._compile(f"slice {name}", [sql, "COUNT(*)"]).keys), None)
            if key is None:
                raise constant_slice(name)
            if key.public is None or key.index is None or len(key.public) > MAX_PRIVATE_LABELS:
                fix = "Declare its `values` or narrow `bounds`, or slice by a CASE expression."
                raise InputError(f"The slice `{name}` needs public labels, at most {MAX_PRIVATE_LABELS}.", fix=fix)
            axis, share = (key.index, len(key.public)), Fraction(1, 2 * len(self._slices))
            views.append(_View(f"slice {name}", name, axis, _spelt(key.public), share))
        return views

    def _counts_and_means(self, view: _View) -> str:
        unit = self._spec.main.unit
        key = [] if view.column is None else [f"{self._slices[view.column]} AS __label"]
        means = [
            f"{self._sql.mean(metric, model)} AS {self._mean_name(model, metric)}" for model, metric in self._means
        ]
        return self._select([*key, f"COUNT({f'DISTINCT {quoted(unit)}' if unit else '*'}) AS units", *means])

    def _mean_name(self, model: int, metric: str) -> str:
        return metric if len(self._sql.models) == 1 else f"{metric}_{'ab'[model]}"

    def _scores(self, model: int) -> list[pl.Expr]:
        return [self._value(f"p{model}_{column}") for column in range(len(self._sql.models[model]))]

    def _histograms(self, counter: Counter, spends: Mapping[str, Spend]) -> dict[_Key, list[Histogram]]:
        makers: dict[str, Callable[[Sequence[pl.Expr], Spend], _ForView]] = {
            "confusion": self._confusion,
            "ranking": partial(self._ranking, counter),
            "brier": self._squared_errors,
            "calibration": self._forecasts,
        }
        models = len(self._sql.models)
        asked: dict[_Key, list[Histogram]] = {}
        for (step, spend), model in product(spends.items(), range(models)):
            for_view = makers[step](self._scores(model), spend.share(Fraction(1, models)))
            asked |= {(step, model, view.query): for_view(view) for view in self._views}
        return asked

    def _confusion(self, scores: Sequence[pl.Expr], spend: Spend) -> _ForView:
        guess = scores[0] >= POSITIVE_FROM if len(scores) == 1 else _first_greatest(scores)
        axes = [(each.cast(pl.Int64).fill_null(0), len(self._sql.labels)) for each in (self._value("target"), guess)]
        return lambda view: [Histogram.of_rows([view.axis, *axes], pl.lit(True), spend.share(view.share))]

    def _ranking(self, counter: Counter, values: Sequence[pl.Expr], spend: Spend) -> _ForView:
        each_class, labels = spend.share(Fraction(1, len(values))), enumerate(values, len(values) == 1)
        scores = [Score(value, self._value("target") == label, _probability) for label, value in labels]
        located = [locate_scores(counter, score, each_class.share(shares.FINDING_SCORES)) for score in scores]

        def for_view(view: _View) -> list[Histogram]:
            own = each_class.share((1 - shares.FINDING_SCORES) * view.share)
            return [
                Histogram.of_rows([view.axis, *score.axes(each.edges_for(own, view.axis[1]))], score.is_known, own)
                for score, each in zip(scores, located, strict=True)
            ]

        return for_view

    def _squared_errors(self, scores: Sequence[pl.Expr], spend: Spend) -> _ForView:
        loss = (self._value("target") - scores[0].clip(0, 1)).pow(2).fill_null(0.0)
        return lambda view: [Histogram.of_fractions([view.axis], loss, spend.share(view.share))]

    def _forecasts(self, scores: Sequence[pl.Expr], spend: Spend) -> _ForView:
        """The probabilities of the second class, or of the likeliest, by outcome and bin."""
        came_true = self._value("target") == (1 if len(scores) == 1 else _first_greatest(scores))
        score = pl.max_horizontal(scores).fill_null(0.0).clip(0, 1)
        bins = bin_among(score, pl.Series(EDGES[1:-1]), right_closed=True)
        axes = [(came_true.fill_null(False).cast(pl.Int64), 2), (bins.cast(pl.Int64), BINS)]
        return lambda view: [Histogram.of_fractions([view.axis, *axes], score, spend.share(view.share))]

    def _losses(self, counter: Counter, spend: Spend) -> tuple[Histogram, Floats]:
        """Members' and others' losses for the attack, and each bin's upper edge."""
        is_regression = self._sql.task is Task.REGRESSION
        score = Score(self._value("loss"), self._value("member") == 1, np.exp if is_regression else _probability)
        own = spend.share(1 - shares.FINDING_SCORES)
        edges = locate_scores(counter, score, spend.share(shares.FINDING_SCORES)).edges_for(own, 1)
        upper = score.from_log_scale(edges[1:])
        thresholds = upper if is_regression else -np.log(np.maximum(1 - upper, LEAST_PROBABILITY))
        return Histogram.of_rows(score.axes(edges), score.is_known, own), thresholds

    def _table(
        self, view: _View, answer: Answer, noisy: Mapping[_Key, list[NoisyGroup]], family: Family
    ) -> pl.DataFrame:
        """For the labels that the query shows: the declared ones, and NULL or OOD if they stand clear of zero."""
        found = {
            (model, metric): histogram_metric(metric, own, view.axis[1], family)
            for (step, model, query), own in noisy.items()
            for metric in self._metrics
            if query == view.query and metric in _STEPS[step]
        }
        shown = answer.table
        labels = view.labels if view.column is None else _spelt(shown["__label"])
        positions = np.array([view.labels.index(label) for label in labels], np.int64)
        estimates = {name: each.estimate.at(positions) for name, each in found.items()}
        for model, metric in self._means:
            value, low, high = (shown[self._mean_name(model, metric) + end].to_numpy() for end in ("", "_low", "_high"))
            estimates[model, metric] = _finished(metric, Estimate(value, low, high))
        cells = pl.DataFrame({"label": labels, "units": shown["units"]}, {"label": pl.String, "units": pl.Int64})
        return pl.concat(
            cells.with_columns(
                slice=pl.lit(view.column, pl.String),
                model=model,
                metric=pl.lit(metric),
                share=found[model, metric].share[positions] if (model, metric) in found else 1.0,
                **{end: getattr(estimates[model, metric], end) for end in ("value", "low", "high")},
            )
            for model in range(len(self._sql.models))
            for metric in self._metrics
        )


def _finished(metric: str, estimate: Estimate) -> Estimate:
    """RMSE is measured as its square, whose interval stays sound near zero. A value with no bound on it is withheld."""
    is_known = np.isfinite(estimate.low) & np.isfinite(estimate.high)
    if metric == "log_loss":
        is_known &= (estimate.low > 0) | (estimate.high < -math.log(LEAST_PROBABILITY))
    estimate = replace(estimate, value=np.where(is_known, estimate.value, np.nan))
    if metric == "rmse":
        return estimate.within(0, np.inf).through(np.sqrt)
    return estimate.within(-np.inf, 1) if metric == "r2" else estimate


def _first_greatest(scores: Sequence[pl.Expr]) -> pl.Expr:
    greatest = pl.max_horizontal(scores)
    return pl.coalesce(pl.when(score == greatest).then(position) for position, score in enumerate(scores))


def _probability(log_odds: Floats) -> Floats:
    probability: Floats = 1 / (1 + np.exp(-log_odds))
    return probability


def _spelt(values: pl.Series) -> list[str]:
    return pl.select(spelt(pl.lit(values), values.dtype).fill_null(NO_LABEL)).to_series().to_list()
