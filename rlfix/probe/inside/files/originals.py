"""The file functions as they were before the guard replaced them."""

from __future__ import annotations

import os

access = os.access
chdir = os.chdir
chmod = os.chmod
getcwd = os.getcwd
link = os.link
lstat = os.lstat
mkdir = os.mkdir
open = os.open
readlink = os.readlink
replace = os.replace
rmdir = os.rmdir
scandir = os.scandir
stat = os.stat
symlink = os.symlink
unlink = os.unlink
utime = os.utime

BINARY = getattr(os, "O_BINARY", 0)


def mode_of(path: str | None) -> int:
    """The type and permissions of what lies at `path`, without following a link; 0 if nothing does."""
    try:
        return 0 if path is None else lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0
