"""A local receipt in words and tables, for the terminal and as Markdown."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from plb_engine.evaluation.table_settings import label_key
from plb_engine.evaluation.tasks import Task
from plb_engine.plain_text import format_table, harmless
from plb_engine.release.receipts import COMPARISON, Receipt

_Block = str | pl.DataFrame
_TERMINAL_ROWS = 60
_GUARANTEES = {
    "none": "These are exact aggregates, with no privacy guarantee.",
    "heuristic_no_dp_guarantee": "The overall metrics have heuristic noise, with no privacy guarantee. "
    "Slices are exact, and stay local.",
    "formal_dp": "These results are differentially private. Counts are noisy counts of units.",
}
_INTERVALS = {
    "percentile_bootstrap": "sampling error, by percentile bootstrap",
    "paired_percentile_bootstrap": "sampling error, by paired percentile bootstrap",
    "noise_and_bounding": "noise and bounding, not for sampling error",
    "noise_bounding_and_sampling": "noise, bounding and, cautiously, sampling error",
}


def as_text(receipt: Receipt) -> str:
    blocks = _blocks(receipt)
    return harmless("\n\n".join(b if isinstance(b, str) else format_table(b, _TERMINAL_ROWS) for b in blocks))


def as_markdown(receipt: Receipt) -> str:
    blocks = [_escaped(each) if isinstance(each, str) else _markdown_table(each) for each in _blocks(receipt)]
    return "# " + "\n\n".join([*blocks, "This report is local. It has not passed the release gate."]) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~]|(?<!\w)_", r"\\\g<0>", " ".join(harmless(text).splitlines()))


def _markdown_table(table: pl.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.width, *table.cast(pl.String).fill_null("").rows()]
    return "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows)


def _table(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    table = pl.DataFrame(rows, infer_schema_length=None)
    return table.with_columns(pl.selectors.float().round_sig_figs(5))


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def _blocks(receipt: Receipt) -> Iterator[_Block]:
    found, local = receipt["shareable"], receipt["local"]
    yield from _comparison(found) if receipt["schema_version"] == COMPARISON else _evaluation(found, local)
    for name, gate in local["release_evidence"]["gates"].items():
        if gate["violations"]:
            yield f"The {name} gate failed: {', '.join(gate['violations'])}."
    guarantee = _GUARANTEES.get(found["privacy"]["mechanism"]["guarantee_level"], "A seeded result is not private.")
    yield "\n".join([guarantee, *local["notes"]])


def _positive_class(task: str, labels: Sequence[str]) -> Iterator[str]:
    """Of `case` and `control`, sorted order takes the second, which its user may not expect."""
    if task == Task.BINARY and label_key(labels[1]) != 1.0:
        yield f"Scores are read as the probability of {labels[1]}. To change that, list the class labels with it first."


def _evaluation(found: Receipt, local: Receipt) -> Iterator[_Block]:
    evaluation = found["evaluation"]
    yield f"{found['run']['project']}: {evaluation['task_type']}, n = {evaluation['sample_counts']['n_samples']:,}"
    yield from _positive_class(evaluation["task_type"], evaluation["input_schema"]["class_labels"])
    uncertainty = evaluation["uncertainty"] or {}
    is_perturbed = found["privacy"]["mechanism"]["mode"] == "metric_perturbation"
    intervals, baseline = {} if is_perturbed else uncertainty.get("metrics"), local.get("baseline_metrics")
    rows = _metric_rows(evaluation["metrics"], intervals)
    yield _table([row | ({"baseline": baseline[row["metric"]]} if baseline else {}) for row in rows])
    if intervals:
        yield _interval_note(uncertainty)
    if curve := evaluation.get("calibration"):
        yield "Calibration"
        yield _table(curve)
    for column, cells in evaluation["slices"].items():
        yield f"By {column}"
        yield _slice_table(cells)
        if "gaps" in evaluation:
            yield from _gaps(column, evaluation["gaps"][column])
    if audit := found["privacy"]["audits"]["membership_inference"]:
        yield _audit(audit)


def _metric_rows(metrics: Receipt, intervals: Receipt | None) -> list[dict[str, Any]]:
    return [
        {"metric": name, "value": value}
        | ({"low": intervals[name]["lower"], "high": intervals[name]["upper"]} if intervals else {})
        for name, value in metrics.items()
    ]


def _slice_table(cells: Receipt) -> pl.DataFrame:
    """A row for each label or, where there are intervals, for each label and metric."""
    has_intervals, rows = any(cell["uncertainty"] for cell in cells.values()), []
    for label, cell in cells.items():
        long = _metric_rows(cell["metrics"], (cell["uncertainty"] or {}).get("metrics")) if has_intervals else []
        rows += [{"label": label, "n": cell["n"], **row} for row in long or [cell["metrics"]]]
    return _table(rows)


def _gaps(column: str, gaps: Receipt) -> Iterator[_Block]:
    if not gaps:
        yield f"There are no gaps by {column}: fewer than two labels have an interval."
        return
    yield f"Gaps by {column}: the highest less the lowest, with intervals that allow for sampling error"
    names = {"estimate": "gap", "lower": "low", "upper": "high"}
    yield _table([{"metric": metric, **gap} for metric, gap in gaps.items()]).rename(names)


def _interval_note(interval: Receipt) -> str:
    return f"The {interval['confidence_level'] * 100:g}% intervals allow for {_INTERVALS[interval['method']]}."


def _audit(audit: Receipt) -> str:
    lines = [f"Membership attack (an empirical audit, not a guarantee): risk {audit.get('risk_level')}."]
    if audit["baseline"]:
        accuracy, lower, upper = (_number(audit[f"held_out_accuracy{end}"]) for end in ("", "_lower", "_upper"))
        lines += [
            f"Advantage {_number(audit['member_advantage'])}, where chance reaches "
            f"{_number(audit['chance_advantage'])}; AUC {_number(audit['attack_auc'])}.",
            f"Held-out accuracy {accuracy} ({lower} to {upper}), where guessing gives 0.5.",
        ]
    return "\n".join(lines)


def _comparison(found: Receipt) -> Iterator[_Block]:
    a, b, interval, decision = (found[key] for key in ("model_a", "model_b", "paired_interval", "decision"))
    yield f"A ({a['name']}) against B ({b['name']}): {found['task_type']}, n = {found['n_samples']:,}"
    yield from _positive_class(found["task_type"], found["class_labels"])
    yield _table([{"metric": name, "A": value, "B": b["metrics"][name]} for name, value in a["metrics"].items()])
    lines = [
        f"Improvement of A over B in {found['metric']}: {_number(found['improvement_a_over_b'])} "
        f"({_number(interval['lower'])} to {_number(interval['upper'])}).",
        _interval_note(interval),
        f"Decision: {decision['confidence_interval']}; by the point estimate, {decision['point_estimate']}.",
    ]
    if decision["noninferiority"]:
        lines.append(f"Non-inferiority: {decision['noninferiority']['status']}.")
    if (p_value := found["randomization_test"]["p_value"]) is not None:
        lines.append(f"Randomisation test: p = {_number(p_value)}.")
    yield "\n".join(lines)
    for column, cells in found["slices"].items():
        yield f"By {column}"
        yield _table([{"label": label, **_compared_row(cell)} for label, cell in cells.items()])


def _compared_row(cell: Receipt) -> dict[str, Any]:
    row = {name: cell.get(name) for name in ("n", "metric_a", "metric_b", "winner", "improvement")}
    interval = cell.get("paired_interval")
    return row | ({"low": interval["lower"], "high": interval["upper"]} if interval else {})
