"""Replaces files whole or not at all."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rlfix.sources.text.file import SourceError, read_bytes


@dataclass(frozen=True)
class Replacement:
    path: Path  # a real path: replacing a link would cut it
    old: bytes
    new: bytes

    def check(self) -> None:
        """Raises unless the file is as it was read, and is meant to be written."""
        if read_bytes(self.path) != self.old:
            raise SourceError(self.path, "was changed while rlfix ran, and is left as it is")
        # A rename asks only the folder's permission, and root is never refused, so the mode has to be asked.
        with writing(self.path):
            if not self.path.stat().st_mode & stat.S_IWUSR or not os.access(self.path, os.W_OK):
                raise SourceError(self.path, "is read-only, and is left as it is")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(path, f"cannot be written: {error.strerror or error}") from None


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A private file that is on the disk when the block ends. It is never written through a link."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, where the system has a way."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def replace_together(steps: Sequence[tuple[Replacement, Path]]) -> None:
    """Replaces all the files or none, each by way of the temporary file that is paired with it."""
    try:
        for change, temporary in steps:
            with writing(change.path):
                _stage(temporary, change.new, change.path)
        for change, temporary in steps:
            change.check()  # as late as can be, for an editor knows nothing of our lock
            with writing(change.path):
                os.replace(temporary, change.path)
    except BaseException:
        _roll_back(steps)
        raise


def _roll_back(steps: Sequence[tuple[Replacement, Path]]) -> None:
    replaced = [(change, temporary) for change, temporary in steps if not os.path.lexists(temporary)]
    for _, temporary in steps:
        remove(temporary)
    for change, temporary in replaced:
        try:
            with suppress(OSError, SourceError):  # the journal still has the old bytes
                if read_bytes(change.path) == change.new:
                    _stage(temporary, change.old, change.path)
                    os.replace(temporary, change.path)
        finally:
            remove(temporary)


def _stage(temporary: Path, data: bytes, like: Path) -> None:
    with new_file(temporary) as file:
        file.write(data)
    if sys.platform != "win32":
        status = like.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):  # the group can often be kept, the owner not
            with suppress(OSError):
                os.chown(temporary, owner, group)
    with suppress(PermissionError):  # FAT and some network disks have no modes
        shutil.copystat(like, temporary)
        os.utime(temporary)  # with the old time, a stale .pyc could pass for this text
