"""An evaluation config, checked. No row is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from plb_engine.dataset.loading import csv_options, dataset_at
from plb_engine.dataset.spec import CsvOptions, DatasetSpec
from plb_engine.documents import Node, read_settings
from plb_engine.errors import InputError
from plb_engine.evaluation.attacks import LOSS_THRESHOLD, RISK_LEVELS, find_attack
from plb_engine.evaluation.gates import AggregatePolicy, RiskPolicy
from plb_engine.evaluation.resampling import MAX_RESAMPLES, Bootstrap
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.evaluation.tasks import ALL_METRICS, Task
from plb_engine.release.policy import StatedPolicy, read_policy
from plb_engine.standalone.metric_perturbation import Perturbation

Keys = Mapping[str, Node]

_MULTI_SITE = ("multi-site", "federated")
_TASKS = ("predictions", "tabular", *_MULTI_SITE)
_SECTIONS = {
    "input": (
        *("path", "client_dir", "target_column", "prediction_column", "prediction_columns", "task_type"),
        *("class_labels", "sample_id_column", "require_sample_id", "metadata_columns", "slice_columns", "slices"),
        *("min_slice_size", "split_column", "baseline_prediction_column", "unit_column", "csv"),
    ),
    "evaluation": ("metrics", "primary_metric", "gaps"),
    "uncertainty": ("enabled", "method", "confidence_level", "resamples", "seed", "min_samples", "include_slices"),
    "privacy": (
        *("mode", "epsilon", "delta", "dataset", "sensitivity", "seed"),
        *("attack", "risk_policy", "aggregate_policy"),
    ),
    "benchmark": ("id", "version", "suite", "domain", "protocol"),
    "report": ("json", "markdown", "manifest", "signing_secret"),
    "audit": ("path",),
}
_BOTH_WAYS = (
    "For differential privacy, give `dataset` and `epsilon`, and remove `sensitivity` and `seed`. "
    "For heuristic noise with no guarantee, write `mode: metric_perturbation`."
)


@dataclass(frozen=True)
class PrivateMode:
    dataset: DatasetSpec
    epsilon: Fraction | str | float
    delta: Fraction | str | float | None = None


@dataclass(frozen=True)
class Outputs:
    json: Path
    markdown: Path
    manifest: Path
    log: Path

    @property
    def receipt(self) -> Path:
        return self.manifest.with_name(f"{self.manifest.stem.removesuffix('_manifest')}_receipt.json")

    @property
    def files(self) -> list[Path]:
        """All but those that the gate writes."""
        return [self.json, self.markdown, self.manifest, self.log, self.receipt.with_suffix(".md")]


@dataclass(frozen=True, eq=False)
class Config:
    path: Path
    project: str
    task: str
    source: Path | None
    """A table, or a folder with one for each site. A private evaluation may leave it to the dataset file."""
    table: TableSettings
    min_slice_size: int
    metrics: tuple[str, ...]
    primary_metric: str | None
    has_gaps: bool
    bootstrap: Bootstrap | None
    bootstraps_slices: bool
    privacy: PrivateMode | Perturbation | None
    attack: str
    risk_policy: RiskPolicy
    aggregate_policy: AggregatePolicy | None
    benchmark: Mapping[str, str | None]
    outputs: Outputs
    signing_secret: str | None
    policy: StatedPolicy
    snapshot: Mapping[str, Any]

    @property
    def is_multi_site(self) -> bool:
        return self.task in _MULTI_SITE

    @property
    def report(self) -> Path:
        return self.outputs.receipt.with_name(f"{self.path.stem}_report.html")


def load_config(written: str | Path | Mapping[str, object], out: Path | None = None) -> Config:
    root, path = read_settings(written, "evaluation")
    top = root.mapping(("project", "task", "workflow", "release", *_SECTIONS), required=("input",))
    task = (top.get("task") or top.get("workflow") or root.mapping(required=("task",))["task"]).choice(_TASKS)
    sections = {name: _filled(top.get(name), keys) for name, keys in _SECTIONS.items()}
    given, privacy, chosen = sections["input"], sections["privacy"], sections["evaluation"]
    project, mode = _text(top, "project") or path.stem, _mode(privacy, path.parent)
    if isinstance(mode, PrivateMode):
        _check_private(task, top, sections)
    has_gaps = _switch(chosen, "gaps")
    if has_gaps and not (task in _MULTI_SITE or _listed(given, "slice_columns") or "slices" in given):
        raise chosen["gaps"].error("Gaps are between a slice's labels, and there is no slice.", "Add `slice_columns`.")
    defaults = {"id": None, "version": "local", "suite": task, "domain": "scientific-ai", "protocol": None}
    return Config(
        path=path,
        project=project,
        task=task,
        source=_source(top["input"], given, task, path.parent, is_optional=isinstance(mode, PrivateMode)),
        table=_table(top["input"], given),
        min_slice_size=given["min_slice_size"].whole(minimum=1) if "min_slice_size" in given else 2,
        metrics=tuple(each.choice(ALL_METRICS) for each in _listed(chosen, "metrics")),
        primary_metric=chosen["primary_metric"].choice(ALL_METRICS) if "primary_metric" in chosen else None,
        has_gaps=has_gaps,
        bootstrap=_bootstrap(sections["uncertainty"], is_needed=has_gaps),
        bootstraps_slices=has_gaps or _switch(sections["uncertainty"], "include_slices"),
        privacy=mode,
        attack=_attack(privacy),
        risk_policy=_risk_policy(privacy.get("risk_policy")),
        aggregate_policy=_aggregate_policy(privacy.get("aggregate_policy"), task),
        benchmark=defaults | {key: node.text() for key, node in sections["benchmark"].items()},
        outputs=_outputs({**sections["report"], **sections["audit"]}, project, task, path.parent, out),
        signing_secret=_text(sections["report"], "signing_secret"),
        policy=read_policy(top.get("release")),
        snapshot={
            name: {key: _recorded(node) for key, node in keys.items() if key != "signing_secret"}
            for name, keys in sections.items()
        },
    )


def _recorded(node: Node) -> Any:
    """A dataset that is given in Python may hold its rows, which no receipt may."""
    return "(given in Python)" if node.key == "privacy.dataset" and not isinstance(node.value, str) else node.plain()


def _filled(node: Node | None, allowed: tuple[str, ...]) -> dict[str, Node]:
    """A key with no value counts as absent."""
    keys = {} if node is None or node.is_null else node.mapping(allowed)
    return {key: value for key, value in keys.items() if not value.is_null}


def _text(keys: Keys, key: str) -> str | None:
    return keys[key].text() if key in keys and not keys[key].is_null else None


def _listed(keys: Keys, key: str) -> list[Node]:
    return keys[key].one_or_more() if key in keys else []


def _texts(keys: Keys, key: str) -> tuple[str, ...]:
    return tuple(each.text() for each in _listed(keys, key))


def _switch(keys: Keys, key: str) -> bool:
    return key in keys and keys[key].boolean()


def _source(node: Node, keys: Keys, task: str, folder: Path, *, is_optional: bool) -> Path | None:
    key, other = ("client_dir", "path") if task in _MULTI_SITE else ("path", "client_dir")
    if other in keys:
        raise keys[other].error(f"A {task} task takes `{key}`, not `{other}`.", "Change `task`, or this key.")
    if key in keys:
        written = Path(keys[key].text()).expanduser()
        return written if written.exists() and not (folder / written).exists() else folder / written
    if not is_optional:
        raise node.error(f"`input` lacks the key `{key}`.", f"Add `{key}:`.")
    return None


def _table(node: Node, keys: Keys) -> TableSettings:
    target = node.mapping(required=("target_column",))["target_column"].text()
    if ("prediction_column" in keys) == ("prediction_columns" in keys):
        raise node.error("`input` needs either `prediction_column` or `prediction_columns`.", "Give exactly one.")
    expressions = keys["slices"].mapping() if "slices" in keys else {}
    try:
        return TableSettings(
            target=target,
            predictions=_texts(keys, "prediction_column") or _texts(keys, "prediction_columns"),
            task=Task(keys["task_type"].choice(tuple(Task))) if "task_type" in keys else None,
            labels=_texts(keys, "class_labels"),
            sample_id=_text(node.mapping(), "sample_id_column") if "sample_id_column" in node.value else "sample_id",
            requires_id=_switch(keys, "require_sample_id"),
            unit=_text(keys, "unit_column"),
            split=_text(keys, "split_column"),
            baseline=_text(keys, "baseline_prediction_column"),
            metadata=_texts(keys, "metadata_columns"),
            slice_columns=_texts(keys, "slice_columns"),
            slice_expressions={name: sql.text() for name, sql in expressions.items()},
            csv=csv_options(keys["csv"]) if "csv" in keys else CsvOptions(),
        )
    except InputError as error:
        error.place = error.place or node.place
        raise


def _bootstrap(keys: Keys, *, is_needed: bool) -> Bootstrap | None:
    if "method" in keys:
        keys["method"].choice(("percentile_bootstrap",))
    least = {"resamples": 100, "seed": 0, "min_samples": 2}
    settings: dict[str, Any] = {key: keys[key].whole(minimum) for key, minimum in least.items() if key in keys}
    if settings.get("resamples", 0) > MAX_RESAMPLES:
        raise keys["resamples"].must_be(f"at most {MAX_RESAMPLES:,}")
    if level := keys.get("confidence_level"):
        if not 0 < level.fraction() < 1:
            raise level.must_be("above 0 and below 1")
        settings["confidence_level"] = float(level.fraction())
    return Bootstrap(**settings) if _switch(keys, "enabled") or is_needed else None


def _mode(keys: Keys, folder: Path) -> PrivateMode | Perturbation | None:
    mode = keys["mode"].choice(("none", "metric_perturbation", "dp")) if "mode" in keys else "none"
    if mode == "dp":
        for key in ("sensitivity", "seed"):
            if key in keys:
                raise keys[key].error(f"`mode: dp` is real differential privacy, and takes no `{key}`.", _BOTH_WAYS)
        if "dataset" not in keys or "epsilon" not in keys:
            raise keys["mode"].error("`mode: dp` needs `dataset` and `epsilon`.", _BOTH_WAYS)
        delta = keys["delta"].fraction() if "delta" in keys else None
        return PrivateMode(dataset_at(keys["dataset"], folder), keys["epsilon"].fraction(), delta)
    for key in ("dataset", "delta"):
        if key in keys:
            raise keys[key].error(f"Mode `{mode}` is not private, and takes no `{key}`.", "Write `mode: dp`.")
    if mode == "none":
        return None
    numbers = {key: keys[key] for key in ("epsilon", "sensitivity") if key in keys}
    for node in numbers.values():
        if not 1e-100 < node.fraction() < 1e100:
            raise node.must_be("above 0 and finite")
    seed = keys["seed"].whole(minimum=0) if "seed" in keys else None
    return Perturbation(**{key: float(node.fraction()) for key, node in numbers.items()}, seed=seed)


def _check_private(task: str, top: Keys, sections: Mapping[str, Keys]) -> None:
    """Refuse what a private evaluation would otherwise ignore."""
    if task in _MULTI_SITE:
        fix = "Use `task: predictions`, with the folder as `path` and the site as a slice."
        raise top["privacy"].error("`mode: dp` does not run the multi-site task.", fix)
    keys = {**sections["input"], **sections["privacy"]}
    fixes = {
        "aggregate_policy": "Use the release policy's `min_samples`, which is judged on a noisy count.",
        "baseline_prediction_column": "Use `plb compare` with --dataset.",
        "unit_column": "The dataset file gives the unit.",
        "csv": "Put it in the dataset file.",
    }
    for key, fix in fixes.items():
        if key in keys:
            raise keys[key].error(f"`mode: dp` takes no `{key}`.", fix)
    if _attack(keys) != LOSS_THRESHOLD:
        raise keys["attack"].error("Under `mode: dp` only the built-in attack can run.", "Remove `attack`.")
    if (level := sections["uncertainty"].get("confidence_level")) and level.fraction() != Fraction(95, 100):
        raise level.must_be("0.95 under `mode: dp`")


def _attack(keys: Keys) -> str:
    name = _text(keys, "attack") or LOSS_THRESHOLD
    find_attack(name)
    return name


def _risk_policy(node: Node | None) -> RiskPolicy:
    keys = _filled(node, ("max_level", "max_member_advantage", "max_attack_auc", "require_attack"))
    limits = {key: keys[key] for key in ("max_member_advantage", "max_attack_auc") if key in keys}
    for limit in limits.values():
        if not 0 <= limit.fraction() <= 1:
            raise limit.must_be("from 0 to 1")
    return RiskPolicy(
        max_level=keys["max_level"].choice(RISK_LEVELS) if "max_level" in keys else RiskPolicy.max_level,
        require_attack=_switch(keys, "require_attack"),
        **{key: float(limit.fraction()) for key, limit in limits.items()},
    )


def _aggregate_policy(node: Node | None, task: str) -> AggregatePolicy | None:
    keys = _filled(node, ("min_clients", "min_total_samples", "min_client_samples"))
    if not keys and task not in _MULTI_SITE:
        return None
    return AggregatePolicy(**{key: least.whole(minimum=1) for key, least in keys.items()})


def _outputs(keys: Keys, project: str, task: str, folder: Path, out: Path | None) -> Outputs:
    stem = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", project)[:150]

    def path(key: str, default: str) -> Path:
        written = Path(_text(keys, key) or f"reports/{stem}_{default}").expanduser()
        return folder / written if out is None or written.is_absolute() else Path(out) / written.name

    return Outputs(
        path("json", "prediction_eval.json"),
        path("markdown", "prediction_eval.md"),
        path("manifest", f"{task}_manifest.json"),
        path("path", "audit.jsonl"),
    )
