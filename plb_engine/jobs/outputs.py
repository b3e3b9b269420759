"""Where a job's files go. They are checked before any spend, and put in place together."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from plb_engine.errors import InputError, RunFailure
from plb_engine.jobs.job_file import JobFile
from plb_engine.release.publishing import release_files
from plb_engine.runs.inputs import check_outputs

if TYPE_CHECKING:
    from plb_engine.synthesis.part import SynthesisPart


class JobOutputs:
    """Making one checks every path. A seeded job gets no tables: a CSV file cannot say that it is not private."""

    def __init__(
        self, job: JobFile, out: str | Path | None, synthesis: "SynthesisPart | None", *, is_private: bool
    ) -> None:
        self.synthesis = synthesis if is_private else None
        self.folder = job.path.parent / "reports" if out is None else Path(out)
        self.tables = {name: self.folder / f"{name}.csv" for name in job.queries if is_private}
        self.receipt = self.folder / f"{job.path.stem}_receipt.json"
        self.report = self.folder / f"{job.path.stem}_report.html"
        self.results = [*self.tables.values(), *(self.synthesis.paths(self.folder).values() if self.synthesis else ())]
        check_outputs([*self.results, *release_files(self.receipt, self.report)], job.spec, job.files)
        _try_writing(self.folder)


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
