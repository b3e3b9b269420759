"""Compare two models' prediction tables, write the local reports, and put the artifact to the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from plb_engine.dataset.loading import dataset_at
from plb_engine.dataset.spec import CsvOptions, DatasetSpec
from plb_engine.documents import Node
from plb_engine.errors import InputError
from plb_engine.evaluation.config import PrivateMode
from plb_engine.evaluation.findings import EXACT_MECHANISM, Json
from plb_engine.evaluation.given_frames import frames_as_files
from plb_engine.evaluation.loading import load_pair
from plb_engine.evaluation.outcome import Outcome
from plb_engine.evaluation.paired import Question, compare_exactly
from plb_engine.evaluation.resampling import Bootstrap
from plb_engine.evaluation.room import require_room_for
from plb_engine.evaluation.summary import as_markdown
from plb_engine.evaluation.table_settings import TableSettings
from plb_engine.evaluation.tasks import Task
from plb_engine.execution.process import private_polars
from plb_engine.ledger.ledger import Ledger
from plb_engine.output_files import write_text
from plb_engine.release import receipts
from plb_engine.release.formats.common import ReleaseEvidence
from plb_engine.release.formats.evaluation_receipt import COMPARISON_SCHEMA, ComparisonContext
from plb_engine.release.policy import StatedPolicy, load_policy
from plb_engine.release.publishing import History, publish, release_files, replacing_export, report_path, withdraw
from plb_engine.runs.inputs import check_outputs
from plb_engine.runs.options import RunArguments, RunOptions


@private_polars
def compare(
    a: object,
    b: object,
    *,
    target: str = "target",
    prediction_columns: Sequence[str] = ("prediction",),
    task_type: str | None = None,
    class_labels: Sequence[str] = (),
    sample_id_column: str = "sample_id",
    unit: str | None = None,
    slice_columns: Sequence[str] = (),
    slices: Mapping[str, str] | None = None,
    decimal: str | None = None,
    metric: str | None = None,
    confidence_level: float = 0.95,
    resamples: int = 1000,
    permutations: int = 1000,
    resampling_seed: int = 13,
    min_samples: int = 20,
    practical_threshold: float = 0.0,
    noninferiority_margin: float | None = None,
    min_slice_size: int = 5,
    include_slice_uncertainty: bool = False,
    model_a_name: str | None = None,
    model_b_name: str | None = None,
    dataset: object = None,
    epsilon: float | str | None = None,
    delta: float | str | None = None,
    release_policy: str | Path | Mapping[str, object] | None = None,
    signing_secret: str | None = None,
    report: str | Path = "reports/model_comparison.md",
    json_report: str | Path = "reports/model_comparison.json",
    **options: Unpack[RunArguments],
) -> Outcome:
    """The options of `plb compare`. With `dataset` and `epsilon` it is private, and `options` apply.

    `a` and `b` are files or frames. `dataset` and `release_policy` are files or their keys, or a Dataset.
    """
    table = TableSettings(
        target,
        tuple(prediction_columns),
        None if task_type is None else Task(Node.of(task_type, "", "task type").choice(tuple(Task))),
        tuple(map(str, class_labels)),
        sample_id_column,
        requires_id=True,
        unit=unit,
        slice_columns=tuple(slice_columns),
        slice_expressions=slices or {},
        csv=CsvOptions(decimal=decimal and Node.of(decimal, "", "decimal").choice((".", ","))),
    )
    bootstrap = Bootstrap(confidence_level, resamples, resampling_seed, min_samples)
    margins = practical_threshold, noninferiority_margin
    question = Question(metric, bootstrap, permutations, *margins, min_slice_size, include_slice_uncertainty)
    if (dataset is None) != (epsilon is None) or (delta is not None and dataset is None):
        raise InputError("A private comparison needs both --dataset and --epsilon.", fix="Give both, or neither.")
    mode = None if dataset is None or epsilon is None else PrivateMode(_spec(dataset), epsilon, delta)
    secret, outputs = receipts.signing_secret(signing_secret), (Path(report), Path(json_report))
    with frames_as_files() as file_of:
        tables = file_of(a, "a"), file_of(b, "b")
        names = model_a_name or tables[0].stem, model_b_name or tables[1].stem
        comparison = _Comparison(tables, names, table, question, mode, *outputs, secret)
        return comparison.run(release_policy, RunOptions(**options))


def _spec(dataset: object) -> DatasetSpec:
    return dataset_at(Node.of(str(dataset) if isinstance(dataset, Path) else dataset, "", "dataset"), Path())


@dataclass(frozen=True, eq=False)
class _Comparison:
    tables: tuple[Path, Path]
    names: tuple[str, str]
    settings: TableSettings
    question: Question
    mode: PrivateMode | None
    markdown: Path
    artifact: Path
    secret: str | None

    @property
    def _page(self) -> Path:
        return report_path(self.artifact)

    @property
    def _files(self) -> list[Path]:
        return [self.markdown, *release_files(self.artifact, self._page)]

    def run(self, policy_file: str | Path | Mapping[str, object] | None, options: RunOptions) -> Outcome:
        spec = self.mode.dataset if self.mode else None
        policy_files = [Path(policy_file)] if isinstance(policy_file, str | Path) else []
        check_outputs(self._files, spec, policy_files, self.tables)
        if spec is not None and self.mode is not None:
            with replacing_export(self.artifact, self._page, spec.path, policy_files):
                return self._privately(spec, self.mode, load_policy(policy_file), options)
        withdraw(self.artifact, self._page)
        policy = load_policy(policy_file)
        require_room_for(self.tables, self.settings, [self.question.metric], options.placement.memory)
        found = compare_exactly(load_pair(str(self.tables[0]), str(self.tables[1]), self.settings), self.question)
        found["privacy"] = {"mechanism": EXACT_MECHANISM}
        return self._published(found, policy, History(Ledger.default()), [], [])

    def _privately(self, spec: DatasetSpec, mode: PrivateMode, policy: StatedPolicy, options: RunOptions) -> Outcome:
        # An exact comparison needs none of the engine, which is slow to import.
        from plb_engine.evaluation.private import answers, paired, releasing
        from plb_engine.runs.releasing import after_release

        plan, sql = paired.plan_comparison(
            spec, self.tables, self.settings, self.question, mode, options.placement.memory
        )
        made = releasing.release_unless_doomed(plan, options, policy, self.artifact, has_audit=False)
        found = paired.private_comparison(made, sql, self.settings, self.question)
        remarks = answers.release_notes(made), answers.release_warnings(made)
        with after_release(is_repeat=made.is_repeat):
            return self._published(found, policy, releasing.history_of(spec, made.id), *remarks)

    def _published(
        self, found: Json, policy: StatedPolicy, history: History, notes: list[str], warnings: list[str]
    ) -> Outcome:
        paths: dict[str, str | None] = {"model_a": str(self.tables[0]), "model_b": str(self.tables[1])}
        local = ComparisonContext(paths=paths, release_evidence=ReleaseEvidence({}), notes=notes, warnings=warnings)
        receipt = receipts.local_receipt(receipts.COMPARISON, self._described(found), local, secret=self.secret)
        write_text(self.markdown, as_markdown(receipt))
        decision = publish(receipt, policy, self.artifact, history, secret=self.secret, report=self._page)
        return Outcome(receipt, decision, [file for file in self._files if file.exists()])

    def _described(self, found: Json) -> Json:
        return {
            "comparison_schema": COMPARISON_SCHEMA,
            "sample_id_column": self.settings.sample_id,
            "target_column": self.settings.target,
            "alignment": {"method": "sample_id", "status": "matched_rows_only" if self.mode else "exact_match"},
            **found,
            **{key: {"name": name, **found[key]} for key, name in zip(("model_a", "model_b"), self.names, strict=True)},
        }
