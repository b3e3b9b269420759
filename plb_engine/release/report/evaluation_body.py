"""An evaluation's results. A receipt and its export have the same shape, so one reading serves both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from plb_engine.release.receipts import Receipt
from plb_engine.release.report.charts import cells, dots
from plb_engine.release.report.content import Body, Dots, Section, ShownValue
from plb_engine.release.report.metric_sections import IN_TARGET_UNITS, calibration_section, gaps_section, metric_name
from plb_engine.release.report.numbers import label, number
from plb_engine.release.report.shown_tables import Cell, ShownTable

_MOST_LABELS, _MOST_DRAWN = 2000, 10
_TASKS = {"classification": "Binary classification", "multiclass": "Multiclass classification"}
_COUNTS = {"n_samples": "rows", "n_units": "units", "n_clients": "sites"}
_INTERVALS = {
    "percentile_bootstrap": "sampling error, by percentile bootstrap",
    "noise_and_bounding": "the noise and for limiting each unit's contribution, but not for sampling error",
    "paired_percentile_bootstrap": "sampling error, by paired percentile bootstrap",
    "noise_bounding_and_sampling": "the noise, limits on each unit's contribution and, cautiously, sampling error",
}
_PERTURBED = "The overall metrics have noise added, and are shown without intervals."
WITHHELD = (
    "Withheld from the export. A slice leaves only if the policy lists it and the metrics are not perturbed; an exact "
    "one must also have just the listed labels, none of them small."
)
_CURVE_WITHHELD = "Withheld from the export. Only a private curve leaves, and only its bins that are not small."
_UNDEFINED = "A figure is undefined where noise swamps it so fully that nothing can be said."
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
    lead = study_of(evaluation["task_type"], evaluation["sample_counts"], mode)
    first = Section("Overall", lead, _figures(overall, mode), list(_charts(overall, mode)))
    sections = [replace(first, notes=_baseline(local), warnings=found.get("warnings", ()))]
    if curve := evaluation.get("calibration"):
        is_withheld = export is not None and "calibration" not in export["shareable"]["evaluation"]
        sections.append(calibration_section(curve, [_CURVE_WITHHELD] * is_withheld))
    for column, labels in evaluation["slices"].items():
        is_withheld = export is not None and column not in export["shareable"]["evaluation"]["slices"]
        section = slice_section(column, labels, list(map(_estimates, labels.values())), list(overall), mode)
        sections.append(replace(section, notes=[WITHHELD] * is_withheld))
        if "gaps" in evaluation:
            sections.append(gaps_section(column, evaluation["gaps"][column], [WITHHELD] * is_withheld))
    if audit := privacy["audits"].get("membership_inference"):
        sections.append(_audit(audit))
    reading = _PERTURBED if is_perturbed else interval_reading(evaluation["uncertainty"] or {})
    return Body("Model evaluation", reading, sections)


def _estimates(cell: Receipt, *, has_intervals: bool = True) -> dict[str, ShownValue]:
    intervals = (cell.get("uncertainty") or {}).get("metrics", {}) if has_intervals else {}
    return {
        name: ShownValue(value, *map(intervals.get(name, {}).get, ("lower", "upper")))
        for name, value in cell.get("metrics", {}).items()
    }


def _figures(estimates: Mapping[str, ShownValue], mode: str) -> list[tuple[str, Cell]]:
    return [
        (metric_name(metric), cells([estimate], is_noisy=mode == "dp")[0]) for metric, estimate in estimates.items()
    ]


def _charts(estimates: Mapping[str, ShownValue], mode: str) -> Iterator[Dots]:
    """Errors have the target's units, so they get an axis of their own."""
    for title, is_error in (("Errors", True), ("Scores", False)):
        if metrics := [metric for metric in estimates if (metric in IN_TARGET_UNITS) == is_error]:
            yield dots(
                title, list(map(metric_name, metrics)), [estimates[metric] for metric in metrics], is_noisy=mode == "dp"
            )


def interval_reading(uncertainty: Receipt) -> str:
    if uncertainty.get("status") != "evaluated":
        return "No intervals were estimated, so these figures do not show their sampling error."
    return f"The {uncertainty['confidence_level'] * 100:g}% intervals allow for {_INTERVALS[uncertainty['method']]}."


def study_of(task: str, counts: Receipt, mode: str) -> str:
    sizes = ", ".join(f"{number(counts[key])} {name}" for key, name in _COUNTS.items() if counts.get(key))
    size = f"about {number(counts['n_samples'])} units, by a noisy count" if mode == "dp" else sizes
    return f"{_TASKS.get(task, task.capitalize())}, on {size}."


def _baseline(local: Receipt) -> list[str]:
    scores = [
        f"{metric_name(metric)} {number(value)}" for metric, value in (local.get("baseline_metrics") or {}).items()
    ]
    return [f"The baseline scores {', '.join(scores)}."] * bool(scores)


def slice_section(
    column: str,
    labels: Receipt,
    figures: Sequence[Mapping[str, ShownValue]],
    charted: Sequence[str],
    mode: str,
    *,
    are_differences: bool = False,
) -> Section:
    """`figures` has each label's, or none if it is suppressed.

    A difference is judged against zero, not against its own size: its axis includes zero, and it is never marked.
    """
    shown, rows = dict(islice(labels.items(), _MOST_LABELS)), figures[:_MOST_LABELS]
    names = list(map(label, shown))
    columns = {
        metric: [row.get(metric, ShownValue(None)) if row else None for row in rows]
        for metric in dict.fromkeys(metric for row in rows for metric in row)
    }
    printed = {
        metric: cells(values, is_noisy=mode == "dp" and not are_differences) for metric, values in columns.items()
    }
    sizes = [cell["n"] if row else None for cell, row in zip(shown.values(), rows, strict=True)]
    omitted = len(labels) - len(shown)
    table = ShownTable(
        [label(column), "noisy units" if mode == "dp" else "rows", *map(metric_name, columns)],
        list(
            zip(
                map(Cell, names),
                cells([n if n is None else ShownValue(n) for n in sizes]),
                *printed.values(),
                strict=True,
            )
        ),
        caption=f"This page holds the first {len(shown):,} of {len(labels):,} labels. All are in its JSON file."
        * bool(omitted),
        omitted=omitted,
    )
    drawn = list(range(len(rows)))
    if table.is_folded:
        drawn = sorted(drawn, key=lambda at: -(sizes[at] or 0))[:_MOST_DRAWN]
    # Without intervals, a fitted axis would make chance differences look large.
    has_intervals = any(table.has_intervals)
    is_fitted = has_intervals and not are_differences
    charts = [
        dots(
            f"{metric_name(metric)} by {label(column)}",
            [names[at] for at in drawn],
            [columns[metric][at] for at in drawn],
            from_zero=not is_fitted,
            shown=[printed[metric][at] for at in drawn],
        )
        for metric in charted
        if metric in columns
    ]
    remarks = [f"Drawn: the {len(drawn)} largest groups."] * table.is_folded
    remarks += ["Axes fit the values, and need not start at zero."] * is_fitted
    remarks += ["These have no intervals."] * (not has_intervals)
    small = sum(not row for row in figures)
    left_out = [f"Suppressed: {small:,} of {len(labels):,} labels, for being too small."] * bool(small)
    if mode == "dp" and any(each.value is None for row in rows for each in row.values()):
        left_out.append(_UNDEFINED)
    return Section(
        f"By {label(column)}",
        "These figures are exact: the noise is on the overall metrics only." * (mode == "metric_perturbation"),
        charts=charts,
        chart_note=" ".join(remarks),
        table=table,
        left_out=left_out,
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
