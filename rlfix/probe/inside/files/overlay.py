"""A copy-on-write view of the whole file system, shared by all processes of a run.

A path shows the run's own copy if there is one, and otherwise the user's file (see `Moves`). Apart from `resolve`,
the methods take resolved paths as the program sees them, and return paths to hand to the operating system.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys

from ..protocol import SYSTEM_FOLDERS, RunFolder, is_within
from . import copying, originals
from .moves import Moves
from .originals import mode_of

# Their links lead to pipes and descriptors, which only the kernel can follow.
_MAGIC_FOLDERS = frozenset({"/proc", "/dev/fd"})
_MAXIMUM_LINKS = 40
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Overlay:
    def __init__(self, folder: RunFolder, root: str) -> None:
        self._folder = folder
        self._root = root
        self._moves = Moves(folder.moves)
        self._exempt = tuple(top + os.sep for top in (folder.shared, *SYSTEM_FOLDERS))
        self._libraries = tuple({os.path.join(prefix, "lib", "") for prefix in (sys.prefix, sys.base_prefix)})

    def is_untouched_library(self, path: str) -> bool:
        """A shortcut for the thousands of reads that importing makes."""
        if not path.startswith(self._libraries) or ".." in path:
            return False
        return not originals.access(self._folder.copy_of(os.path.dirname(path)), os.F_OK)

    def is_exempt(self, path: str) -> bool:
        """Scratch space itself, and devices, are used directly."""
        if not (path + os.sep).startswith(self._exempt):
            return False
        is_project = is_within(path, self._root) and self._root != os.sep  # which may lie in /dev/shm
        return is_within(path, self._folder.shared) or not is_project

    def current_folder(self) -> str:
        return self._folder.original_of(originals.getcwd())

    def resolve(self, path: str, *, follow: bool = True) -> str:
        """The absolute path without links, as the program sees them; `follow` is about the last component."""
        self._moves.refresh()
        if os.name == "nt":
            path = os.path.normpath(os.path.join(self.current_folder(), path))
        elif not os.path.isabs(path):
            path = os.path.join(self.current_folder(), path)
        current, pending = self._split(self._folder.original_of(path))
        links = 0
        while pending:
            name = pending.pop()
            if name == os.pardir:
                current = os.path.dirname(current)
            elif name not in ("", os.curdir):
                current = os.path.join(current, name)
                if current in _MAGIC_FOLDERS:
                    return os.path.join(current, *reversed(pending))
                shown, mode = self._look_up(current) if pending or follow else ("", 0)
                if pending and stat.S_ISREG(mode):
                    raise os_error(errno.ENOTDIR)
                if stat.S_ISLNK(mode):
                    links += 1
                    if links > _MAXIMUM_LINKS:
                        raise os_error(errno.ELOOP)
                    current, names = self._split(os.path.join(os.path.dirname(current), originals.readlink(shown)))
                    pending += names
        return self._folder.original_of(current)

    def for_reading(self, path: str) -> str:
        """Where nothing shows, the result does not exist either."""
        if self.is_exempt(path):
            return path
        copy, source = self._folder.copy_of(path), self._moves.source_of(path)
        mode = mode_of(copy)
        # A folder of the user's keeps its identity and permissions when the run writes into it.
        if source is None or (mode and not (stat.S_ISDIR(mode) and stat.S_ISDIR(mode_of(source)))):
            return copy
        return source

    def for_opening(self, path: str, flags: int) -> tuple[str, int]:
        """Make the file ready for `os.open` with these flags; returns the path and the flags to use."""
        shown = self.for_reading(path)
        if not flags & _WRITE_FLAGS or self.is_exempt(path):
            return shown, flags
        mode = mode_of(shown)
        if not mode:
            return (self.for_creating(path) if flags & os.O_CREAT else shown), flags
        if stat.S_ISDIR(mode):
            return self._make_folder(path), flags  # fails as it should, unless this is O_TMPFILE
        if shown == self._folder.copy_of(path) or not stat.S_ISREG(mode):
            return shown, flags
        if flags & os.O_CREAT and flags & os.O_EXCL:
            raise os_error(errno.EEXIST)
        if flags & os.O_TRUNC:
            return self._copy(path, shown, with_data=False), flags
        if not copying.is_too_large(shown):
            return self._copy(path, shown), flags
        if flags & os.O_WRONLY:
            return self._copy(path, shown, with_data=False), flags
        # Large data sets are often opened for update and only read. Reading works, and a write fails.
        return shown, flags & ~(_WRITE_FLAGS | os.O_APPEND)

    def for_creating(self, path: str) -> str:
        """For a name that must not exist yet."""
        if self.is_exempt(path):
            return path
        if mode_of(self.for_reading(path)):
            raise os_error(errno.EEXIST)
        return self._make_room(path)

    def for_changing(self, path: str) -> str | None:
        """For a change of attributes. None where it is not worth a copy: the user's folders and huge files."""
        shown = self.for_reading(path)
        if self.is_exempt(path) or shown == self._folder.copy_of(path):
            return shown
        mode = originals.lstat(shown).st_mode
        if (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not copying.is_too_large(shown):
            return self._copy(path, shown)
        return None

    def is_too_large_to_update(self, path: str) -> bool:
        shown = self.for_reading(path)
        is_users = not self.is_exempt(path) and shown != self._folder.copy_of(path)
        return is_users and stat.S_ISREG(mode_of(shown)) and copying.is_too_large(shown)

    def for_importing(self, path: str) -> str:
        """Like `for_reading`, but a folder's time changes when the run writes to it, as import caches expect."""
        copy = self._folder.copy_of(path)
        return copy if mode_of(copy) else self.for_reading(path)

    def working_folder(self, path: str) -> str:
        """The folder to change into, such that `current_folder` gives `path` back."""
        shown = self.for_reading(path)
        return shown if shown == path or not stat.S_ISDIR(mode_of(shown)) else self._make_folder(path)

    def entries(self, path: str) -> dict[str, os.DirEntry[str] | None]:
        """A folder's names, with the system's own entry where it has one."""
        shown = self.for_reading(path)
        with originals.scandir(shown) as listing:
            entries: dict[str, os.DirEntry[str] | None] = {entry.name: entry for entry in listing}
        if self.is_exempt(path):
            return entries
        for name, source in self._moves.redirects_in(path).items():
            entries.pop(name, None)
            if mode_of(source):
                entries[name] = None
        with contextlib.suppress(FileNotFoundError), originals.scandir(self._folder.copy_of(path)) as listing:
            entries.update((entry.name, entry) for entry in listing)
        return entries

    def remove(self, path: str, *, is_folder: bool) -> None:
        remove = originals.rmdir if is_folder else originals.unlink
        if self.is_exempt(path):
            remove(path)
            return
        self._check_replaceable(path, originals.lstat(self.for_reading(path)).st_mode, by_folder=is_folder)
        copy = self._make_room(path)
        if mode_of(self._moves.source_of(path)):
            self._moves.record(path, None, is_folder)
        with contextlib.suppress(FileNotFoundError):
            remove(copy)

    def rename(self, old: str, new: str) -> None:
        is_folder = stat.S_ISDIR(originals.lstat(self.for_reading(old)).st_mode)
        if old == new:
            return
        if is_within(new, old):
            raise os_error(errno.EINVAL)
        replaced = mode_of(self.for_reading(new))
        if replaced:
            self._check_replaceable(new, replaced, by_folder=is_folder)
        old_copy, new_copy = self._make_room(old), self._make_room(new)
        has_source = not self.is_exempt(old) and bool(mode_of(self._moves.source_of(old)))
        if has_source and self.is_exempt(new) and (is_folder or self.for_changing(old) is None):
            raise os_error(errno.EXDEV)  # on which `shutil.move` copies
        if mode_of(old_copy):
            originals.replace(old_copy, new_copy)
        elif mode_of(new_copy):
            (originals.rmdir if is_folder else originals.unlink)(new_copy)
        if not self.is_exempt(new) and is_folder and replaced:
            self._moves.record(new, None, is_folder)
        if has_source or (is_folder and not self.is_exempt(old)):
            self._moves.record(old, None if self.is_exempt(new) else new, is_folder)

    def _check_replaceable(self, path: str, mode: int, *, by_folder: bool) -> None:
        if stat.S_ISDIR(mode) != by_folder:
            raise os_error(errno.ENOTDIR if by_folder else errno.EISDIR)
        if by_folder and self.entries(path):
            raise os_error(errno.ENOTEMPTY)

    def _split(self, path: str) -> tuple[str, list[str]]:
        """A start that is known to hold no link, and the names that follow it, last first."""
        start = os.path.splitdrive(path)[0] + os.sep
        if path.startswith(self._root + os.sep) and self._moves.source_of(self._root) == self._root:
            start = self._root
        return start, path[len(start) :].split(os.sep)[::-1]

    def _look_up(self, path: str) -> tuple[str, int]:
        """Where the entry for `path` lies, and its mode."""
        if self.is_exempt(path):
            return path, mode_of(path)
        copy = self._folder.copy_of(path)
        mode = mode_of(copy)
        source = None if mode else self._moves.source_of(path)
        return (copy, mode) if source is None else (source, mode_of(source))

    def _copy(self, path: str, source: str, *, with_data: bool = True) -> str:
        copy = self._make_room(path)
        copying.copy(source, copy, with_data=with_data)
        return copy

    def _make_room(self, path: str) -> str:
        """The place of `path`'s copy, with its folder made."""
        if self.is_exempt(path):
            return path
        parent = os.path.dirname(path)
        if not stat.S_ISDIR(originals.lstat(self.for_reading(parent)).st_mode):
            raise os_error(errno.ENOTDIR)
        self._make_folder(parent)
        return self._folder.copy_of(path)

    def _make_folder(self, path: str) -> str:
        copy = self._folder.copy_of(path)
        if not mode_of(copy):
            parent = os.path.dirname(path)
            if parent != path:
                self._make_folder(parent)
            with contextlib.suppress(FileExistsError):
                originals.mkdir(copy)
        return copy
