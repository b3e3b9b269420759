"""A comparison of two models. A receipt and its export have the same shape, so one reading serves both."""

from collections.abc import Iterator
from dataclasses import replace

from plb_engine.release.receipts import Receipt
from plb_engine.release.report.charts import cells, dots
from plb_engine.release.report.content import Body, Section, ShownValue
from plb_engine.release.report.evaluation_body import WITHHELD, interval_reading, slice_section, study_of
from plb_engine.release.report.metric_sections import metric_name
from plb_engine.release.report.numbers import label, number
from plb_engine.release.report.shown_tables import Cell, ShownTable

_VERDICTS = {
    "a_exceeds_threshold": "Model A is better on {metric}: the whole interval favours it{by}.",
    "b_exceeds_threshold": "Model B is better on {metric}: the whole interval favours it{by}.",
    "inconclusive": "This does not show which model is better on {metric}: the interval does not favour either{by}.",
    "insufficient_evidence": "There is too little evidence to say which model is better on {metric}.",
}
_NONINFERIORITY = {
    "a_noninferior": "A is no worse than B by more than {margin:g}.",
    "noninferiority_not_established": "A may be worse than B by more than {margin:g}.",
    "insufficient_evidence": "Whether A is worse than B by more than {margin:g} is not known.",
}
_NOISY = "Each model's own figures include noise too, so judge the two by the improvement's interval."
_MOST_NAMED = 10
_GAIN = "Improvement of A over B"


def comparison_body(receipt: Receipt, export: Receipt | None = None) -> Body:
    """Given a local receipt's `export`, this also tells which slices were withheld from it."""
    found = receipt["shareable"]
    mode, interval = found["privacy"]["mechanism"]["mode"], found["paired_interval"]
    sections = [_overall(found, mode)]
    for column, labels in found["slices"].items():
        is_withheld = export is not None and column not in export["shareable"]["slices"]
        section = slice_section(column, labels, list(map(_slice, labels.values())), [_GAIN], mode, are_differences=True)
        sections.append(replace(section, lead=_winners(labels), notes=[WITHHELD] * is_withheld))
    reading = ["A positive improvement favours A.", interval_reading(interval), *[_NOISY] * (mode == "dp")]
    return Body("Model comparison", " ".join(reading), sections)


def _gain(value: float | None, interval: Receipt | None) -> ShownValue:
    return ShownValue(value, *((interval["lower"], interval["upper"]) if interval else ()))


def _slice(cell: Receipt) -> dict[str, ShownValue]:
    if cell["status"] != "evaluated":
        return {}
    gain = _gain(cell["improvement"], cell.get("paired_interval"))
    return {"A": ShownValue(cell["metric_a"]), "B": ShownValue(cell["metric_b"]), _GAIN: gain}


def _winners(labels: Receipt) -> str:
    won = {model: [label(name) for name, cell in labels.items() if _has_won(model, cell)] for model in "ab"}
    named = [
        f"{model.upper()} is better in {', '.join(own) if len(own) <= _MOST_NAMED else f'{len(own):,} labels'}."
        for model, own in won.items()
        if own
    ]
    return " ".join(named) or "No label has an interval that favours either model."


def _has_won(model: str, cell: Receipt) -> bool:
    """A receipt from version 0.1.0 names the model that is ahead, whatever its interval."""
    interval = cell.get("paired_interval", {})
    return (
        cell.get("winner") == model
        and interval.get("status") == "evaluated"
        and interval["lower"] * interval["upper"] > 0
    )


def _overall(found: Receipt, mode: str) -> Section:
    a, b, metric = found["model_a"], found["model_b"], metric_name(found["metric"])
    gain = _gain(found["improvement_a_over_b"], found["paired_interval"])
    scores = cells([ShownValue(model["selected_metric"]) for model in (a, b)])
    figures = [(f"{metric} of A ({label(a['name'])})", scores[0]), (f"{metric} of B ({label(b['name'])})", scores[1])]
    figures.append((_GAIN, cells([gain])[0]))
    if (p_value := found["randomization_test"]["p_value"]) is not None:
        figures.append(("Randomisation test: p", Cell(number(p_value))))
    rows = [
        (Cell(metric_name(name)), *cells([ShownValue(value), ShownValue(b["metrics"][name])]))
        for name, value in a["metrics"].items()
    ]
    return Section(
        "Overall",
        " ".join([*_verdicts(found["decision"], metric), study_of(found["task_type"], found, mode)]),
        figures,
        charts=[dots(_GAIN, [metric], [gain])],
        table=ShownTable(("metric", "A", "B"), rows) if len(rows) > 1 else None,
        warnings=found.get("warnings", ()),
    )


def _verdicts(decision: Receipt, metric: str) -> Iterator[str]:
    threshold = decision["practical_threshold"]
    yield _VERDICTS[decision["confidence_interval"]].format(
        metric=metric, by=f" by at least {threshold:g}" * bool(threshold)
    )
    if margin := decision["noninferiority"]:
        yield _NONINFERIORITY[margin["status"]].format(margin=margin["margin"])
