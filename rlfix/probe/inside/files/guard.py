"""Replaces Python's file functions with ones that work on the overlay."""

from __future__ import annotations

import builtins
import functools
import importlib
import io
import os
import sys
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any, Callable

from . import originals
from .operations import Operations
from .overlay import Overlay

# A method of `Operations`, and the functions of `os` that it stands in for.
_FUNCTIONS = {
    "open": "open",
    "inspect": "stat statvfs pathconf getxattr listxattr",
    "inspect_link": "lstat readlink",
    "access": "access",
    "change": "chmod lchmod fchmod chown lchown fchown chflags lchflags utime setxattr removexattr",
    "truncate": "truncate",
    "create": "mkdir mkfifo mknod",
    "symlink": "symlink",
    "link": "link",
    "unlink": "unlink remove",
    "rmdir": "rmdir",
    "rename": "rename replace",
    "listdir": "listdir",
    "scandir": "scandir",
    "chdir": "chdir fchdir",
    "getcwd": "getcwd getcwdb",
}
_CAPABILITIES = ("supports_dir_fd", "supports_fd", "supports_follow_symlinks", "supports_effective_ids")

_operations: Operations | None = None


class _Guarded:
    """An object and not a function, since built-in functions do not become methods when a class holds them."""

    def __init__(self, original: Callable[..., Any], operation: str, module: str) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = module
        self._original = original
        self._operation = operation

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if _operations is None:
            return self._original(*arguments, **options)
        try:
            return getattr(_operations, self._operation)(self._original, *arguments, **options)
        except OSError as error:
            # Name the program's path, and not the one in scratch space.
            if arguments:
                error.filename = arguments[0] if isinstance(arguments[0], int) else os.fspath(arguments[0])
                if self._operation in ("rename", "link", "symlink") and len(arguments) > 1:
                    error.filename2 = os.fspath(arguments[1])
            raise

    def __reduce__(self) -> str:
        return self._original.__name__

    def __repr__(self) -> str:
        return repr(self._original)


class _GuardedOpen(_Guarded):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # Through an opener, the file object keeps the name that the program gave.
        if _operations is not None and len(arguments) < 8 and options.get("opener") is None:
            options["opener"] = _opener
        return self._original(*arguments, **options)


class _StandsInForFileIO(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _FileIO) if cls is _GuardedFileIO else super().__instancecheck__(instance)


_FileIO = io.FileIO


class _GuardedFileIO(_FileIO, metaclass=_StandsInForFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def install() -> None:
    """Put the replacements in place. They behave as the originals until `activate`."""
    replacements: dict[Any, Any] = {builtins.open: _GuardedOpen(builtins.open, "open", "io")}
    for operation, names in _FUNCTIONS.items():
        for original in (getattr(os, name) for name in names.split() if hasattr(os, name)):
            replacements[original] = _Guarded(original, operation, "os")
            for capability in (getattr(os, name) for name in _CAPABILITIES):
                if original in capability:
                    capability.add(replacements[original])
    probe = __name__.rsplit(".", 2)[0]
    for name, module in list(sys.modules.items()):
        if name not in ("posix", "nt") and not name.startswith(f"{probe}.") and hasattr(module, "__dict__"):
            _rebind(module, replacements)
            if name.partition(".")[0] in ("pathlib", "glob"):  # their classes hold references as well
                for holder in [value for value in vars(module).values() if isinstance(value, type)]:
                    _rebind(holder, replacements)
    io.FileIO = _GuardedFileIO  # type: ignore[misc]


def activate(overlay: Overlay) -> None:
    global _operations
    _operations = Operations(overlay)
    _guard_imports(overlay)


def _opener(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _rebind(holder: Any, replacements: dict[Any, Any]) -> None:
    for name, value in list(vars(holder).items()):
        function = value.__func__ if type(value) is staticmethod else value
        if type(function) is BuiltinFunctionType and function in replacements:
            setattr(holder, name, replacements[function])


def _guard_imports(overlay: Overlay) -> None:
    """The import system has its own line to the file system, and must find served and generated modules."""

    def stat(path: str) -> os.stat_result:
        is_library = overlay.is_untouched_library(os.path.join(path, ""))
        return originals.stat(path if is_library else overlay.for_importing(overlay.resolve(path)))

    machinery: Any = importlib.import_module("importlib._bootstrap_external")
    machinery._os = SimpleNamespace(**{**vars(machinery._os), "stat": stat, "listdir": os.listdir, "getcwd": os.getcwd})
    importlib.invalidate_caches()
