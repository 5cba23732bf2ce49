"""Stand-ins for the file commands that wrappers and `os.system` use, so that `rm -rf runs` is diverted too."""

from __future__ import annotations

import contextlib
import errno
import getopt
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Callable

from ..protocol import FOLDER_VARIABLE, PROBED_VARIABLE, RunFolder
from . import guard, originals
from .overlay import Overlay

# The flags that each command understands. Any other is refused, since ignoring it could do the wrong thing.
_FLAGS = {"rm": "dfrRv", "rmdir": "v", "mkdir": "pv", "touch": "", "mv": "fTv", "cp": "afLpPrRTv"}
_LONG_FLAGS = {"--force": "f", "--recursive": "r", "--parents": "p", "--verbose": "v", "--archive": "a"}


def main(tool: str, words: list[str]) -> int:
    folder = RunFolder(os.environ[FOLDER_VARIABLE])
    guard.install()
    guard.activate(Overlay(folder, folder.read_settings().root))
    try:
        given, paths = getopt.gnu_getopt(words, _FLAGS[tool], [flag[2:] for flag in _LONG_FLAGS])
    except getopt.GetoptError as error:
        print(f"{tool}: {error} in a run of rlfix", file=sys.stderr)
        return 1
    flags = {_LONG_FLAGS.get(flag, flag[1:]) for flag, _ in given}
    if flags & {"R", "a"}:
        flags.add("r")
    if len(paths) < (2 if tool in ("mv", "cp") else 0 if "f" in flags else 1):
        print(f"{tool}: missing operand", file=sys.stderr)
        return 1
    status = 0
    for operands in _operands(tool, paths, flags):
        try:
            _TOOLS[tool](flags, *operands)
        except OSError as error:
            print(f"{tool}: {error}", file=sys.stderr)
            status = 1
    return status


def _operands(tool: str, paths: list[str], flags: set[str]) -> Iterator[tuple[str, ...]]:
    if tool not in ("mv", "cp"):
        yield from ((path,) for path in paths)
        return
    *sources, target = paths
    is_into = len(sources) > 1 or (os.path.isdir(target) and "T" not in flags)
    for source in sources:
        yield source, os.path.join(target, os.path.basename(source.rstrip(os.sep))) if is_into else target


def _remove(flags: set[str], path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path) and flags & {"r", "d"}:
        (shutil.rmtree if "r" in flags else os.rmdir)(path)
    elif os.path.lexists(path) or "f" not in flags:
        os.unlink(path)


def _make_folder(flags: set[str], path: str) -> None:
    if "p" in flags:
        os.makedirs(path, exist_ok=True)
    else:
        os.mkdir(path)
    # A wrapper's own `cd` and `> log` are beyond the guard, and need the folder to exist.
    if PROBED_VARIABLE not in os.environ:
        parts = os.path.abspath(path).split(os.sep)
        for depth in range(2, len(parts) + 1):
            with contextlib.suppress(OSError):
                originals.mkdir(os.sep.join(parts[:depth]))


def _touch(_flags: set[str], path: str) -> None:
    if os.path.exists(path):
        os.utime(path)
    else:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))


def _copy(flags: set[str], source: str, target: str) -> None:
    if "r" in flags and os.path.isdir(source):
        shutil.copytree(source, target, symlinks="L" not in flags, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target, follow_symlinks=not flags & {"a", "P"})


def _move(_flags: set[str], source: str, target: str) -> None:
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)


_TOOLS: dict[str, Callable[..., None]] = {
    "rm": _remove,
    "rmdir": lambda _flags, path: os.rmdir(path),
    "mkdir": _make_folder,
    "touch": _touch,
    "mv": _move,
    "cp": _copy,
}
