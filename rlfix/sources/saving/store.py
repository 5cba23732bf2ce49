"""The hidden folder that holds a project's journal, and the lock that makes two runs take turns."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlfix.sources.saving.atomic import new_file, remove

STORE = ".rlfix"
IGNORE_FILE = ".gitignore"
_LOCK = "lock"
_IGNORE_ALL = b"*\n"


@contextmanager
def locked_store(root: Path) -> Iterator[Path]:
    """The folder, for this process alone. The system drops the lock when a process dies, so none is ever stale."""
    store = root / STORE
    handle = _acquire(store)
    try:
        for stray in store.glob("*.tmp"):
            remove(stray)
        ignore = store / IGNORE_FILE
        if ignore.is_symlink() or not ignore.is_file() or ignore.read_bytes() != _IGNORE_ALL:
            put(ignore, _IGNORE_ALL)
        yield store
    finally:
        with suppress(OSError):
            if set(os.listdir(store)) <= {_LOCK, IGNORE_FILE}:
                remove(store / IGNORE_FILE)
                remove(store / _LOCK)
                store.rmdir()
        os.close(handle)


def put(path: Path, data: bytes) -> None:
    """Writes one of the store's own files, whole or not at all."""
    temporary = path.with_name(f"{path.name}.tmp")
    try:
        with new_file(temporary) as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        remove(temporary)


def _acquire(store: Path) -> int:
    lock = store / _LOCK
    while True:
        with suppress(FileExistsError):
            store.mkdir()
        if store.is_symlink() or lock.is_symlink():  # a cloned repository can bring links that lead anywhere
            raise OSError(errno.ELOOP, "it is a symbolic link, or holds one")
        try:
            handle = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if store.is_dir() and not os.access(store, os.W_OK):
                raise
            continue  # the last holder has just cleared the folder away
        try:
            _wait_for(handle)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(handle), lock.stat()):
                    return handle
        except BaseException:
            os.close(handle)
            raise
        os.close(handle)


def _wait_for(handle: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            try:
                return msvcrt.locking(handle, msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # its way to say that ten seconds have passed
                    raise
    else:
        import fcntl

        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
        except OSError as error:
            # Cluster disks are often mounted without locks. Each file is still checked and replaced whole.
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
