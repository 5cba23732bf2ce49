"""What `os.scandir` returns for a folder of the overlay."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import Any, Callable


class Entry:
    """Like `os.DirEntry`, which cannot be made from Python."""

    def __init__(self, name: Any, path: Any, absolute: str, native: os.DirEntry[str] | None) -> None:
        self.name = name
        self.path = path
        self._absolute = absolute
        # It knows its type without a system call, but not where a link leads in the overlay.
        self._native = None if native is None or native.is_symlink() else native

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._native.is_dir() if self._native else self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._native.is_file() if self._native else self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._native is None and self._is(stat.S_ISLNK, follow_symlinks=False)

    def is_junction(self) -> bool:
        return False

    def _is(self, has_type: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return has_type(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except FileNotFoundError:
            return False


class Listing:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
