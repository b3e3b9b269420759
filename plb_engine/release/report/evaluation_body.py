"""An evaluation's results. A receipt and its export have the same shape, so one reading serves both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from plb_engine.release.receipts import Receipt
from plb_engine.release.report.charts import cells, dots
from plb_engine.release.report.content import Body, Cell, Dots, Section, ShownTable, ShownValue
from plb_engine.release.report.numbers import label, number

_MOST_LABELS = 30
_METRICS = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "auroc": "AUROC",
    "log_loss": "Log loss",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "macro_auroc_ovr": "Macro AUROC",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "spearman": "Spearman",
}
_IN_TARGET_UNITS = ("mae", "rmse")
_TASKS = {"classification": "Binary classification", "multiclass": "Multiclass classification"}
_COUNTS = {"n_samples": "rows", "n_units": "units", "n_clients": "sites"}
_INTERVALS = {
    "percentile_bootstrap": "sampling error, by percentile bootstrap",
    "noise_and_bounding": "the noise and for limiting each unit's contribution, but not for sampling error",
}
_PERTURBED = "The overall metrics have noise added, and are shown without intervals."
_WITHHELD = (
    "Withheld from the export. A slice leaves only if the policy lists it and the metrics are not perturbed; an exact "
    "one must also have just the listed labels, none of them small."
)
_AUDIT = (
    "An attack tried to tell the model's training rows from others. This is an empirical audit of the model, not a "
    "guarantee: a stronger attack may do better."
)


def evaluation_body(receipt: Receipt, export: Receipt | None = None) -> Body:
    """Given a local receipt's `export`, this also tells which slices were withheld from it."""
    found, local = receipt["shareable"], receipt.get("local", {})
    evaluation, privacy = found["evaluation"], found["privacy"]
    mode = privacy["mechanism"]["mode"]
    is_perturbed = mode == "metric_perturbation"
    overall = _estimates(evaluation, has_intervals=not is_perturbed)
    first = Section("Overall", _lead(evaluation, mode), _figures(overall), list(_charts(overall)))
    sections = [replace(first, notes=_baseline(local), warnings=found.get("warnings", ()))]
    for column, labels in evaluation["slices"].items():
        is_withheld = export is not None and column not in export["shareable"]["evaluation"]["slices"]
        sections.append(replace(_slices(column, labels, overall, mode), notes=[_WITHHELD] * is_withheld))
    if audit := privacy["audits"].get("membership_inference"):
        sections.append(_audit(audit))
    reading = _PERTURBED if is_perturbed else _reading(evaluation["uncertainty"] or {})
    return Body("Model evaluation", reading, sections)


def _name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def _estimates(cell: Receipt, *, has_intervals: bool = True) -> dict[str, ShownValue]:
    intervals = (cell.get("uncertainty") or {}).get("metrics", {}) if has_intervals else {}
    return {
        name: ShownValue(value, *map(intervals.get(name, {}).get, ("lower", "upper")))
        for name, value in cell.get("metrics", {}).items()
    }


def _figures(estimates: Mapping[str, ShownValue]) -> list[tuple[str, Cell]]:
    return [(_name(metric), cells([estimate])[0]) for metric, estimate in estimates.items()]


def _charts(estimates: Mapping[str, ShownValue]) -> Iterator[Dots]:
    """Errors have the target's units, so they get an axis of their own."""
    for title, is_error in (("Errors", True), ("Scores", False)):
        if metrics := [metric for metric in estimates if (metric in _IN_TARGET_UNITS) == is_error]:
            yield dots(title, list(map(_name, metrics)), [estimates[metric] for metric in metrics])


def _reading(uncertainty: Receipt) -> str:
    if uncertainty.get("status") != "evaluated":
        return "No intervals were estimated, so these figures do not show their sampling error."
    return f"The {uncertainty['confidence_level'] * 100:g}% intervals allow for {_INTERVALS[uncertainty['method']]}."


def _lead(evaluation: Receipt, mode: str) -> str:
    task, counts = evaluation["task_type"], evaluation["sample_counts"]
    sizes = ", ".join(f"{number(counts[key])} {name}" for key, name in _COUNTS.items() if counts.get(key))
    size = f"about {number(counts['n_samples'])} units, by a noisy count" if mode == "dp" else sizes
    return f"{_TASKS.get(task, task.capitalize())}, on {size}."


def _baseline(local: Receipt) -> list[str]:
    scores = [f"{_name(metric)} {number(value)}" for metric, value in (local.get("baseline_metrics") or {}).items()]
    return [f"The baseline scores {', '.join(scores)}."] * bool(scores)


def _slices(column: str, labels: Receipt, overall: Mapping[str, ShownValue], mode: str) -> Section:
    shown = dict(islice(labels.items(), _MOST_LABELS))
    names, rows = list(map(label, shown)), list(map(_estimates, shown.values()))
    columns: dict[str, Sequence[ShownValue | None]] = {
        _name(metric): [row.get(metric, ShownValue(None)) if row else None for row in rows] for metric in overall
    }
    sizes = cells([ShownValue(cell["n"]) if row else None for cell, row in zip(shown.values(), rows, strict=True)])
    table = ShownTable(
        [label(column), "noisy units" if mode == "dp" else "rows", *columns],
        list(zip(map(Cell, names), sizes, *map(cells, columns.values()), strict=True)),
        caption=f"The first {len(shown)} of {len(labels):,} labels." * (len(shown) < len(labels)),
    )
    # Without intervals, a fitted axis would make chance differences look large.
    is_fitted = any(table.has_intervals)
    charts = [dots(name, names, estimates, from_zero=not is_fitted) for name, estimates in columns.items() if any(rows)]
    small = sum(not cell.get("metrics") for cell in labels.values())
    return Section(
        f"By {label(column)}",
        "These figures are exact: the noise is on the overall metrics only." * (mode == "metric_perturbation"),
        charts=charts,
        chart_note="Axes fit the values, and need not start at zero." if is_fitted else "These have no intervals.",
        table=table,
        left_out=[f"Suppressed: {small:,} of {len(labels):,} labels, for being too small."] * bool(small),
    )


def _audit(audit: Receipt) -> Section:
    return Section("Membership audit", _AUDIT, list(_audit_figures(audit)))


def _audit_figures(audit: Receipt) -> Iterator[tuple[str, Cell]]:
    """Only the built-in attack's other fields are known."""
    yield "Risk found", Cell(label(audit.get("risk_level")))
    if audit["baseline"]:
        chance = f"by chance: {number(audit['chance_advantage'], 3)}"
        yield "Advantage", Cell(number(audit["member_advantage"], 3), chance)
        yield "Attack AUC", Cell(number(audit["attack_auc"], 3), "by guessing: 0.5")
        held_out = ShownValue(*(audit[f"held_out_accuracy{end}"] for end in ("", "_lower", "_upper")))
        yield "Held-out accuracy", cells([held_out])[0]
