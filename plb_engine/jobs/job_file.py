"""The job file, checked in full before any row is read."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from pathlib import Path

from plb_engine.dataset.loading import dataset_at
from plb_engine.dataset.spec import DatasetSpec
from plb_engine.documents import Node, read_settings, read_text
from plb_engine.jobs.parameters import given_parameters, read_parameters
from plb_engine.jobs.periods import given_period, read_period
from plb_engine.queries.batch import ESTIMATES, POSSIBLE
from plb_engine.queries.sampling_plan import INTERVALS, TABLE
from plb_engine.queries.structural_zeros import read_structural_zeros
from plb_engine.release.policy import StatedPolicy, read_policy
from plb_sql.dialects import DIALECTS, OURS

SYNTH = "synth"
"""The key, and the start of the name of each answer and file that it adds."""
MAX_QUERIES, MAX_MODELS = 500, 100

_QUERY_SETTINGS = ("period", "params", "dialect", "estimates", "interval", "structural_zeros")
_FILE_NAME = re.compile(r"[^\W_](?:[\w .+-]{0,58}[\w+-])?")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_WEIGHT_RANGE = (Fraction(1, 10**6), 10**6)


@dataclass(frozen=True)
class JobQuery:
    sql: str
    weight: Fraction = Fraction(1)
    file: Path | None = None


class JobFile:
    def __init__(
        self,
        given: str | Path | Mapping[str, object],
        period: str | date | None = None,
        params: Mapping[str, object] | None = None,
        dialect: str | None = None,
        estimates: str | None = None,
        structural_zeros: Sequence[str] | None = None,
        interval: str | None = None,
    ) -> None:
        """`given` is the file, or its keys. The other arguments override those."""
        self.given, self.given_dialect = given, dialect
        root, self.path = read_settings(given, "job")
        folder = self.path.parent
        if is_evaluation(root):
            raise root.error("This is an evaluation config, not a job.", "Run it with `plb run`.")
        if root.is_mapping and "columns" in root.value:
            raise root.error("This is a dataset file, not a job.", "Name it under `dataset:` in a job file.")
        keys = root.mapping(
            ("queries", "models", SYNTH, *_QUERY_SETTINGS, "release"),
            required=("dataset", "budget"),
        )
        self.spec: DatasetSpec = dataset_at(keys["dataset"], folder)
        self.epsilon, self.delta = _budget(keys["budget"])
        self.synth = keys.get(SYNTH)
        self.queries = _queries(keys["queries"], folder, has_synth=SYNTH in keys) if "queries" in keys else {}
        self.models = _models(keys["models"], self.queries, has_synth=SYNTH in keys) if "models" in keys else {}
        self.given_period, self.given_params = given_period(period, self.spec), given_parameters(params)
        self.period = self.given_period or (read_period(keys["period"], self.spec) if "period" in keys else None)
        self.params = (read_parameters(keys["params"]) if "params" in keys else {}) | self.given_params
        self.dialect = dialect or (keys["dialect"].choice(DIALECTS) if "dialect" in keys else OURS)
        self.given_estimates, self.given_zeros = estimates, structural_zeros
        stated = keys["estimates"].choice(ESTIMATES) if "estimates" in keys else POSSIBLE
        self.estimates = stated if estimates is None else estimates
        stated = keys["interval"].choice(INTERVALS) if "interval" in keys else TABLE
        self.given_interval, self.interval = interval, stated if interval is None else interval
        zeros = Node.of(structural_zeros, "the job", "structural_zeros")
        self.structural_zeros = read_structural_zeros(keys.get("structural_zeros", zeros) if zeros.is_null else zeros)
        self.policy: StatedPolicy = read_policy(keys.get("release"))
        if not self.queries and not self.models and self.synth is None:
            raise root.error("This job asks for nothing.", "Add `queries:`, `models:` or `synth:`.")

    @property
    def files(self) -> list[Path]:
        """The job file and its SQL files."""
        return [self.path, *(query.file for query in self.queries.values() if query.file)]


def is_evaluation(config: Node) -> bool:
    return config.is_mapping and not {"task", "workflow"}.isdisjoint(config.value)


def _budget(node: Node) -> tuple[Fraction, Fraction | None]:
    keys = node.mapping(("delta",), required=("epsilon",))
    if not 0 < keys["epsilon"].fraction() < 1e300:
        raise keys["epsilon"].must_be("above 0 and finite")
    if "delta" in keys and not 0 <= keys["delta"].fraction() < 1:
        raise keys["delta"].must_be("at least 0 and below 1")
    return keys["epsilon"].fraction(), keys["delta"].fraction() if "delta" in keys else None


def _queries(node: Node, folder: Path, *, has_synth: bool) -> dict[str, JobQuery]:
    entries = {} if node.is_null else node.mapping()
    if len(entries) > MAX_QUERIES:
        raise node.error(f"A job holds at most {MAX_QUERIES} queries.", "Use GROUP BY, or split the job.")
    _check_names(entries, has_synth=has_synth)
    return {name: _query(entry, folder) for name, entry in entries.items()}


def _models(node: Node, queries: Collection[str], *, has_synth: bool) -> dict[str, Node]:
    entries = {} if node.is_null else node.mapping()
    if len(entries) > MAX_MODELS:
        raise node.error(f"A job holds at most {MAX_MODELS} models.", "Split the job.")
    _check_names(entries, has_synth=has_synth)
    for name, entry in entries.items():
        if name.casefold() in map(str.casefold, queries):
            raise entry.error(f"A query and a model are both named `{name}`.", "Rename one.")
    return entries


def _check_names(entries: Mapping[str, Node], *, has_synth: bool) -> None:
    """Each name becomes a file name, on file systems that may ignore case."""
    seen: dict[str, str] = {}
    for name, entry in entries.items():
        if not _FILE_NAME.fullmatch(name) or _DEVICE.fullmatch(name):
            fix = "Use up to 60 letters, digits, spaces and `_.+-`, starting with a letter or digit."
            raise entry.error(f"The query name `{name}` is not safe as a file name.", fix)
        if name.casefold().endswith(".shareable"):
            raise entry.error("Only a file that has passed the gate is named `.shareable`.", "Rename the query.")
        if has_synth and name.casefold().startswith(SYNTH):
            raise entry.error(f"Names that start with `{SYNTH}` are kept for the synthetic rows.", "Rename the query.")
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise entry.error(f"The query names `{other}` and `{name}` differ only in case.", "Rename one.")


def _query(node: Node, folder: Path) -> JobQuery:
    if not node.is_mapping:
        return JobQuery(node.text())
    keys = node.mapping(("sql", "file", "weight"))
    if ("sql" in keys) == ("file" in keys):
        raise node.must_be("given as either `sql` or `file`")
    weight = keys["weight"].fraction() if "weight" in keys else Fraction(1)
    if not _WEIGHT_RANGE[0] <= weight <= _WEIGHT_RANGE[1]:
        raise keys["weight"].must_be("between 1e-6 and 1e6")
    if "sql" in keys:
        return JobQuery(keys["sql"].text(), weight)
    file = folder / Path(keys["file"].text()).expanduser()
    return JobQuery(read_text(file), weight, file)
