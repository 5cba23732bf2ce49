"""The file functions of `os`, done on the overlay. Each takes the original function first."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any, Callable

from . import originals
from .listing import Entry, Listing
from .overlay import Overlay, os_error

Function = Callable[..., Any]


class Operations:
    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        # The system knows a descriptor only by the file behind it, which may lie elsewhere than the program thinks.
        self._opened: dict[int, tuple[str, int]] = {}

    def resolve(self, path: Any, dir_fd: int | None = None, *, follow: bool = True) -> str:
        if isinstance(path, int):
            return self._path_of(path)
        name = os.fsdecode(path)
        if not name:
            raise os_error(errno.ENOENT)
        if dir_fd is not None and not os.path.isabs(name):
            name = os.path.join(self._path_of(dir_fd), name)
        return self.overlay.resolve(name, follow=follow)

    def open(self, original: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC) and self._is_library_file(path):
            return int(original(path, flags, mode))
        resolved = self.resolve(path, dir_fd, follow=not flags & (getattr(os, "O_NOFOLLOW", 0) | os.O_EXCL))
        descriptor = int(original(*self.overlay.for_opening(resolved, flags), mode))
        self._opened[descriptor] = resolved, os.fstat(descriptor).st_ino
        return descriptor

    def inspect(self, original: Function, path: Any, *rest: Any, dir_fd: int | None = None, **options: Any) -> Any:
        if not isinstance(path, int) and not self._is_library_file(path):
            path = self.overlay.for_reading(self.resolve(path, dir_fd, follow=options.get("follow_symlinks", True)))
        return original(path, *rest, **options)

    def inspect_link(self, original: Function, path: Any, *, dir_fd: int | None = None) -> Any:
        shown = self.overlay.for_reading(self.resolve(path, dir_fd, follow=False))
        return original(_spelled_like(path, shown))

    def access(self, original: Function, path: Any, mode: int, **options: Any) -> bool:
        try:
            return bool(self.inspect(original, path, mode, **options))
        except OSError:
            return False

    def change(self, original: Function, path: Any, *rest: Any, dir_fd: int | None = None, **options: Any) -> None:
        follow = options.get("follow_symlinks", not original.__name__.startswith("l"))
        resolved = self.resolve(path, dir_fd, follow=follow)
        if isinstance(path, int) and self._is_own(path, resolved):
            original(path, *rest, **options)
            return
        copy = self.overlay.for_changing(resolved)
        if copy is not None:
            by_path = {"fchmod": originals.chmod, "fchown": getattr(os, "chown", None)}.get(original.__name__)
            (by_path or original)(copy, *rest, **options)

    def truncate(self, original: Function, path: Any, length: int) -> None:
        if not isinstance(path, int):
            path, _ = self.overlay.for_opening(self.resolve(path), os.O_WRONLY | (0 if length else os.O_TRUNC))
        original(path, length)

    def create(self, original: Function, path: Any, *rest: Any, dir_fd: int | None = None, **options: Any) -> None:
        original(self.overlay.for_creating(self.resolve(path, dir_fd, follow=False)), *rest, **options)

    def symlink(
        self, original: Function, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        original(src, self.overlay.for_creating(self.resolve(dst, dir_fd, follow=False)), target_is_directory)

    def link(self, original: Function, src: Any, dst: Any, **options: Any) -> None:
        new = self.overlay.for_creating(self.resolve(dst, options.get("dst_dir_fd"), follow=False))
        # A link to the user's own file would let writes through.
        follow = options.get("follow_symlinks", True)
        copy = self.overlay.for_changing(self.resolve(src, options.get("src_dir_fd"), follow=follow))
        if copy is None:
            raise os_error(errno.EXDEV)
        original(copy, new)

    def unlink(self, _original: Function, path: Any, *, dir_fd: int | None = None) -> None:
        self.overlay.remove(self.resolve(path, dir_fd, follow=False), is_folder=False)

    def rmdir(self, _original: Function, path: Any, *, dir_fd: int | None = None) -> None:
        self.overlay.remove(self.resolve(path, dir_fd, follow=False), is_folder=True)

    def rename(
        self, _original: Function, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        self.overlay.rename(self.resolve(src, src_dir_fd, follow=False), self.resolve(dst, dst_dir_fd, follow=False))

    def listdir(self, _original: Function, path: Any = None) -> list[Any]:
        path = os.curdir if path is None else path
        return [_spelled_like(path, name) for name in self.overlay.entries(self.resolve(path))]

    def scandir(self, _original: Function, path: Any = None) -> Listing:
        path = os.curdir if path is None else path
        folder = self.resolve(path)
        prefix = "" if isinstance(path, int) else os.fsdecode(path)
        return Listing(
            Entry(
                _spelled_like(path, name),
                _spelled_like(path, os.path.join(prefix, name)),
                os.path.join(folder, name),
                native,
            )
            for name, native in self.overlay.entries(folder).items()
        )

    def chdir(self, _original: Function, path: Any) -> None:
        originals.chdir(self.overlay.working_folder(self.resolve(path)))

    def getcwd(self, original: Function) -> Any:
        return _spelled_like(original(), self.overlay.current_folder())

    def _is_library_file(self, path: Any) -> bool:
        return isinstance(path, str) and self.overlay.is_untouched_library(path)

    def _is_own(self, descriptor: int, path: str) -> bool:
        """Whether a descriptor is something else than a file of the user's."""
        name = _system_path_of(descriptor)
        return self.overlay.is_exempt(path if name is None else name) or not os.path.isabs(name or path)

    def _path_of(self, descriptor: int) -> str:
        path, inode = self._opened.get(descriptor, ("", -1))
        if inode == os.fstat(descriptor).st_ino:
            return path
        name = _system_path_of(descriptor)
        if name is None:
            raise os_error(errno.EBADF)
        return self.overlay.resolve(name)


def _system_path_of(descriptor: int) -> str | None:
    try:
        if sys.platform == "darwin":
            import fcntl

            get_path = 50
            return os.fsdecode(fcntl.fcntl(descriptor, get_path, bytes(1024)).rstrip(b"\0"))
        return originals.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None


def _spelled_like(example: Any, path: str) -> str | bytes:
    return os.fsencode(path) if not isinstance(example, int) and isinstance(os.fspath(example), bytes) else path
