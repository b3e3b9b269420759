"""Where a job's files go. They are checked before any spend, and put in place together."""

import glob
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from plb_engine.dataset.files import is_url
from plb_engine.dataset.spec import TableSpec
from plb_engine.errors import InputError, RunFailure
from plb_engine.jobs.job_file import JobFile
from plb_engine.jobs.releasing import input_files
from plb_engine.output_files import check_writable
from plb_engine.release.publishing import release_files

_LONGEST_NAME = 255


class JobOutputs:
    """Making one checks every path."""

    def __init__(self, job: JobFile, out: str | Path | None) -> None:
        self.folder = job.path.parent / "reports" if out is None else Path(out)
        self.tables = {name: self.folder / f"{name}.csv" for name in job.queries}
        self.receipt = self.folder / f"{job.path.stem}_receipt.json"
        self._sources, self._inputs = job.spec.tables.values(), [*job.files, *input_files(job.spec)]
        self.check([*self.tables.values(), *release_files(self.receipt)])

    def check(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if any(len(part.encode(errors="replace")) > _LONGEST_NAME for part in path.parts):
                raise InputError("This file name is too long.", place=str(path), fix="Shorten it.")
            check_writable(path, self._inputs)
            if path.suffix != ".json" and any(_would_read(table, path.resolve()) for table in self._sources):
                fix = "Choose an --out that `source` does not cover."
                raise InputError("The next run would read this output as data.", place=str(path), fix=fix)


def _would_read(table: TableSpec, path: Path) -> bool:
    if not isinstance(table.source, tuple):
        return False
    folder = table.folder.resolve()
    locations = [Path(location).expanduser() for location in table.source if not is_url(location)]
    return any(
        path.is_relative_to((folder / location).resolve()) or path.match(str(glob.escape(str(folder)) / location))
        for location in locations
    )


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
        for position, file in enumerate(sorted(path for path in new.rglob("*") if path.is_file())):
            target = folder / file.relative_to(new)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                undo.callback(target.replace(old / str(position)).replace, target)
            undo.callback(file.replace(target).unlink)
        undo.pop_all()
