"""Copies a user's file into scratch space, at a cost that is bounded however large the file is."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Iterator

from . import originals

LIMIT_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20


def is_too_large(path: str) -> bool:
    """Holes cost nothing to copy, so only the data counts."""
    status = originals.lstat(path)
    return min(status.st_size, 512 * getattr(status, "st_blocks", status.st_size)) > LIMIT_BYTES


def copy(source: str, target: str, *, with_data: bool = True) -> None:
    """Without its data, the copy is one hole of the same size. If another process was faster, its copy stays."""
    status = originals.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        with contextlib.suppress(FileExistsError):
            originals.symlink(originals.readlink(source), target)
        return
    draft = os.path.join(os.path.dirname(target), f".rlfix-{os.getpid()}-{threading.get_ident()}")
    with open(draft, "wb", opener=originals.open) as writer:
        if with_data:
            with open(source, "rb", buffering=0, opener=originals.open) as reader:
                for start, end in _data_ranges(reader.fileno(), status.st_size):
                    reader.seek(start)
                    writer.seek(start)
                    for position in range(start, end, _CHUNK_BYTES):
                        writer.write(reader.read(min(_CHUNK_BYTES, end - position)))
        writer.truncate(status.st_size)
    originals.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    originals.chmod(draft, stat.S_IMODE(status.st_mode))
    try:
        originals.link(draft, target)
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        originals.replace(draft, target)
        return
    originals.unlink(draft)


def _data_ranges(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
        except (AttributeError, OSError) as error:
            if getattr(error, "errno", None) == errno.ENXIO:  # only a hole is left
                return
            start, end = end, size
        yield start, end
