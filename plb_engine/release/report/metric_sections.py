"""Metrics' names, and the sections for a calibration curve and for the gaps between a slice's labels."""

from collections.abc import Sequence

from plb_engine.release.receipts import Receipt
from plb_engine.release.report.charts import cells, dots, trace
from plb_engine.release.report.content import Lines, Panels, Section, ShownValue
from plb_engine.release.report.numbers import Axis, label, number
from plb_engine.release.report.shown_tables import Cell, ShownTable

_METRICS = {
    "auroc": "AUROC",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "macro_auroc_ovr": "Macro AUROC",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "false_positive_rate": "False-positive rate",
    "brier": "Brier score",
}
IN_TARGET_UNITS = ("mae", "rmse")
_RATIO = "selection_ratio"
_CRITERIA = {
    "selection_rate": " (demographic parity)",
    "recall": " (equal opportunity)",
    "precision": " (predictive parity)",
    _RATIO: " (lowest over highest)",
}
_GAPS = (
    "A gap is the highest label's figure less the lowest's. Chance alone makes one, so it shows a difference only if "
    "its interval leaves out 0, or a ratio's 1. These intervals allow for sampling error, and for every pair of labels."
)
_CALIBRATION = "A calibrated model's forecasts come true as often as it says."


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " ").capitalize())


def gaps_section(column: str, gaps: Receipt, notes: Sequence[str]) -> Section:
    title = f"Gaps by {label(column)}"
    if not gaps:
        return Section(title, "There are none: fewer than two labels have an interval.", notes=notes)
    shown = {metric: ShownValue(gap["estimate"], gap["lower"], gap["upper"]) for metric, gap in gaps.items()}
    printed = {metric: cells([gap])[0] for metric, gap in shown.items()}
    rows = [
        (
            Cell(metric_name(metric) + _CRITERIA.get(metric, "")),
            Cell(label(gap["highest"])),
            Cell(label(gap["lowest"])),
            printed[metric],
        )
        for metric, gap in gaps.items()
    ]
    scores = [metric for metric in gaps if metric not in (*IN_TARGET_UNITS, _RATIO)]
    charts = [
        dots(name, list(map(metric_name, own)), [shown[each] for each in own], shown=[printed[each] for each in own])
        for name, own in (("Gaps in errors", [each for each in gaps if each in IN_TARGET_UNITS]), ("Gaps", scores))
        if own
    ]
    most = max(gap["left_out"] for gap in gaps.values())
    left_out = f"Labels with too few rows for an interval are in no gap, and may differ more: up to {most:,} here."
    table = ShownTable(("metric", "highest", "lowest", "gap"), rows, keys=3)
    return Section(title, _GAPS, charts=charts, table=table, left_out=[left_out] * bool(most), notes=notes)


def calibration_section(bins: Sequence[Receipt], notes: Sequence[str]) -> Section:
    observed, axis = (
        [ShownValue(*map(each.get, ("observed", "lower", "upper"))) for each in bins],
        Axis.covering([0, 1]),
    )
    series = [
        trace(
            "this model", [(each["mean_score"], rate) for each, rate in zip(bins, observed, strict=True)], axis, axis
        ),
        trace("calibrated", [(end, ShownValue(end)) for end in (0, 1)], axis, axis)._replace(points=[]),
    ]
    rows = [
        (
            Cell(f"{each['from']:g} to {each['to']:g}"),
            Cell(f"{each['share']:.1%}"),
            Cell(number(each["mean_score"], 3)),
            rate,
        )
        for each, rate in zip(bins, cells(observed), strict=True)
    ]
    plot = Lines("", series, "forecast", axis.marks, axis.marks, "Lines")
    table = ShownTable(("forecast", "of the rows", "mean forecast", "came true"), rows)
    return Section("Calibration", _CALIBRATION, charts=[Panels("Came true", [plot])], table=table, notes=notes)
