"""Who may use a ledger: whoever may write its database. Each file and folder made beside it is given to them."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from plb_engine.errors import InputError

_OWNER, _GROUP, _OTHERS = 0o600, 0o060, 0o006
_UNCHANGED = -1


@dataclass(frozen=True)
class Permissions:
    mode: int = _OWNER
    owner: int = _UNCHANGED
    group: int = _UNCHANGED

    @classmethod
    def like(cls, *files: Path) -> Self:
        """Those of the first file that exists, less any right to read alone. With none, the owner's only."""
        for file in files:
            with suppress(FileNotFoundError):
                status = file.stat()
                shared = _GROUP * bool(status.st_mode & stat.S_IWGRP) | _OTHERS * bool(status.st_mode & stat.S_IWOTH)
                return cls(_OWNER | shared, status.st_uid, status.st_gid)
        return cls()

    @classmethod
    def for_group(cls, name: str) -> Self:
        """A Unix group, by name or number."""
        if os.name != "posix":
            raise InputError("This system has no Unix groups.", fix="Share the ledger's folder.", code="bad-group")
        import grp

        try:
            group = int(name) if name.isdecimal() and len(name) < 10 else grp.getgrnam(name).gr_gid
        except (KeyError, ValueError):
            raise InputError(f"There is no group {name!r}.", fix="`id -Gn` lists yours.", code="bad-group") from None
        if os.geteuid() and group not in (os.getegid(), *os.getgroups()):
            raise InputError(f"You are not in the group {name!r}.", fix="`id -Gn` lists yours.", code="bad-group")
        return cls(_OWNER | _GROUP, group=group)

    def opener(self, path: str, flags: int) -> int:
        """For `open`."""
        descriptor = os.open(path, flags, _OWNER)
        self.give(descriptor)
        return descriptor

    def give(self, file: Path | int, more: int = 0) -> None:
        """Only root can give a file away. One that another member made is as it should be already."""
        if os.name == "posix":
            with suppress(PermissionError):
                os.chown(file, _UNCHANGED if os.geteuid() else self.owner, self.group)
            with suppress(PermissionError):
                os.chmod(file, self.mode | more)

    def make_folder(self, folder: Path) -> None:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700, parents=True)
            self._give_folder(folder)

    def open_folder(self, folder: Path) -> None:
        """Let the group replace files in a new ledger's folder. One that holds other files is not opened unasked."""
        self.make_folder(folder)
        if not self._may_replace_in(folder) and not any(folder.iterdir()):
            self._give_folder(folder)
        if not self._may_replace_in(folder):
            reason = "The group's members could not replace each other's files in this folder."
            raise InputError(reason, place=str(folder), fix="Put the ledger in a new folder.", code="bad-group")

    def _give_folder(self, folder: Path) -> None:
        may_search = (self.mode & 0o444) >> 2
        self.give(folder, may_search | stat.S_ISGID * bool(self.mode & _GROUP))

    def _may_replace_in(self, folder: Path) -> bool:
        status = folder.stat()
        needed = stat.S_IRWXG if status.st_gid == self.group else stat.S_IRWXO
        return status.st_mode & (needed | stat.S_ISVTX) == needed
