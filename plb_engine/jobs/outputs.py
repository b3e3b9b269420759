"""Where a job's files go. They are checked before any spend, and put in place together."""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from msgspec import MsgspecError, Struct
from msgspec.json import decode

from plb_engine.dataset.spec import DatasetSpec
from plb_engine.errors import InputError, RunFailure
from plb_engine.jobs.job_file import SYNTH
from plb_engine.jobs.outline import JobOutline
from plb_engine.release.export_job import exported_names
from plb_engine.release.policy import Policy, StatedPolicy
from plb_engine.release.publishing import exported_tables, release_files, table_paths
from plb_engine.runs.inputs import check_outputs

_RECEIPT = "_receipt.json"
JOB_FROM_HERE = "job_from_here"
"""Among a receipt's paths: the job file from the receipt's folder, which holds when the two are moved together."""


class _ListedFiles(Struct):
    paths: dict[str, str | None]
    files: list[str]


class _OtherReceipt(Struct):
    local: _ListedFiles


class JobOutputs:
    """Making one checks every path. A seeded job gets no tables: a CSV file cannot say that it is not private."""

    def __init__(
        self,
        spec: DatasetSpec,
        outline: JobOutline,
        folder: Path,
        inputs: Sequence[Path],
        policy: StatedPolicy,
        *,
        struck: Collection[str] = (),
        is_private: bool = True,
    ) -> None:
        self.outline, self.folder = outline, folder
        self.queries = [name for name in outline.queries if name not in struck]
        self.has_synthesis = outline.synthesis is not None and SYNTH not in struck
        self.tables = {name: folder / f"{name}.csv" for name in self.queries if is_private}
        self.models = {name: folder / f"{name}.model.json" for name in outline.models if name in self.tables}
        self.synthetic: dict[str, Path] = {}
        if outline.synthesis and self.has_synthesis and is_private:
            from plb_engine.synthesis.part import synthetic_paths

            self.synthetic = synthetic_paths(outline.synthesis.tables, folder, outline.synthesis.suffix)
        self.receipt = folder / f"{outline.name}{_RECEIPT}"
        self.report = folder / f"{outline.name}_report.html"
        self.results = [*self.tables.values(), *self.models.values(), *self.synthetic.values()]
        names = exported_names(self.queries, outline.input_names, policy) if isinstance(policy, Policy) else ()
        self._exported = table_paths(self.receipt, names)
        check_outputs([*self.results, *self._exported, *release_files(self.receipt, self.report)], spec, inputs)
        _try_writing(folder)
        self.require_own()

    @property
    def job_from_here(self) -> str:
        with suppress(ValueError):  # It is on another drive.
            return os.path.relpath(self.outline.job, self.folder.resolve()) if self.outline.job else ""
        return str(self.outline.job)

    def require_own(self) -> None:
        """Refuse to replace a file that another job's receipt in this folder lists."""
        ours = {path.name.casefold() for path in (*self.results, *self._exported, self.receipt)}
        for receipt in filter(Path.is_file, self.folder.glob(f"*{_RECEIPT}")):
            for name in self._files_of_another(receipt):
                if name.casefold() in ours and (self.folder / name).exists():
                    raise InputError(
                        f"Another job wrote this file, as {receipt.name} says.",
                        place=str(self.folder / name),
                        fix="Choose another --out, or rename the query. To replace that job, delete its receipt.",
                        code="output-taken",
                    )

    def _files_of_another(self, receipt: Path) -> list[str]:
        try:
            claim = decode(receipt.read_bytes(), type=_OtherReceipt).local
        except (MsgspecError, OSError, RecursionError):
            return []
        if receipt.name == self.receipt.name:
            job = self.folder / (claim.paths.get(JOB_FROM_HERE) or "")
            if self.outline.job is None or not job.is_file() or job.resolve() == Path(self.outline.job).resolve():
                return []
        return [receipt.name, *(file.name for file in (*map(PurePath, claim.files), *exported_tables(receipt)))]


def _try_writing(folder: Path) -> None:
    """Permissions do not tell of a full disk or of a file system that takes no files."""
    try:
        with tempfile.TemporaryFile(dir=next(filter(Path.exists, (folder, *folder.absolute().parents)))) as file:
            file.write(b"\0")
    except OSError as error:
        reason = f"Files cannot be written here ({error.strerror})."
        raise InputError(reason, place=str(folder), fix="Make room or choose another --out.") from None


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the block ends well."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=folder) as name:
            new, old = Path(name, "new"), Path(name, "old")
            new.mkdir()
            old.mkdir()
            yield new
            _move_all(new, folder, old)
    except OSError as error:
        fix = "Make room or choose another folder, then run it again."
        raise RunFailure(f"The results could not be written ({error.strerror}).", place=str(folder), fix=fix) from None


def _move_all(new: Path, folder: Path, old: Path) -> None:
    """If one move fails, the earlier run's files are put back."""
    with ExitStack() as undo:
        for position, file in enumerate(sorted(new.iterdir())):
            target = folder / file.name
            if target.exists():
                undo.callback(target.replace(old / str(position)).replace, target)
            undo.callback(file.replace(target).unlink)
        undo.pop_all()
