"""The plan that `plb run` would follow for a file, and the values that it looks for. No private source is opened."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sqlglot import exp

from plb_engine.audit.canaries import Hints
from plb_engine.documents import read_document
from plb_engine.errors import InputError
from plb_engine.jobs.job import Job
from plb_engine.jobs.job_file import is_evaluation
from plb_engine.runs.plan import JobPlan
from plb_sql.parsing import parse

_PROBABILITIES = ("0", "0.1", "0.4", "0.7", "1")


def plan_of(path: str | Path) -> tuple[JobPlan, Hints]:
    if is_evaluation(read_document(path)):
        return _of_evaluation(path)
    job = Job.from_yaml(path)
    slices = [sql for table in job.file.spec.tables.values() for sql in table.slices.values()]
    return job.job_plan, _compared_values([*(query.sql for query in job.file.queries.values()), *slices])


def _compared_values(texts: Iterable[str]) -> Hints:
    hints: dict[str, list[str]] = defaultdict(list)
    for sql in texts:
        for test in parse(sql, "").tree.find_all(exp.Predicate):
            for column in test.find_all(exp.Column):
                hints[column.name.lower()] += [literal.name for literal in test.find_all(exp.Literal)]
    return hints


def _of_evaluation(path: str | Path) -> tuple[JobPlan, Hints]:
    from plb_engine.evaluation.config import PrivateMode, load_config
    from plb_engine.evaluation.private.releasing import plan_evaluation
    from plb_engine.evaluation.table_settings import MEMBERS, NON_MEMBERS

    config = load_config(path)
    if not isinstance(config.privacy, PrivateMode):
        reason = "This evaluation claims no differential privacy, so there is nothing to audit."
        raise InputError(reason, place=str(path), fix="Audit one with `privacy: {mode: dp}`.", code="bad-option")
    plan, sql = plan_evaluation(replace(config, source=None), config.privacy.dataset)
    hints: dict[str, tuple[str, ...]] = {config.table.target.lower(): tuple(sql.labels)}
    hints |= {name.lower(): _PROBABILITIES for name in config.table.predictions}
    if config.table.split is not None:
        hints[config.table.split.lower()] = (MEMBERS[0], NON_MEMBERS[0])
    return plan, hints
