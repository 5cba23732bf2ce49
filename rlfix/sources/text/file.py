"""One source file: its bytes, the Python text in them, and the way back from edited text to bytes."""

from __future__ import annotations

import bisect
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rlfix.sources.text.encoding import encode_source
from rlfix.sources.text.keywords import unmask_async

# Python ends a line at these alone; str.splitlines also breaks at form feeds and U+2028.
LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

MEGABYTE = 1_000_000
MAX_SOURCE_BYTES = 8 * MEGABYTE
MAX_NOTEBOOK_BYTES = 250 * MEGABYTE
NOT_REGULAR = "is not a regular file"


class SourceError(Exception):
    """A file cannot be read, parsed or written. The other files are still done."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line


@dataclass(frozen=True, order=True)
class Position:
    """A place in the user's file. Lines and columns count from 1, columns in characters."""

    path: Path
    line: int
    column: int
    cell: int | None = None


def split_lines(text: str) -> list[str]:
    """Each with its end."""
    return _LINE.findall(text)


def line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in LINE_END.finditer(text))]


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


@dataclass(frozen=True)
class SourceFile:
    path: Path
    data: bytes
    text: str
    encoding: str = "utf-8"
    has_async_masks: bool = False
    skipped: tuple[SourceError, ...] = ()  # why parts of the file, a notebook's cells, are left out of `text`

    @cached_property
    def _line_starts(self) -> list[int]:
        return line_starts(self.text)

    def position(self, offset: int) -> Position:
        line = bisect.bisect_right(self._line_starts, offset)
        return Position(self.path, line, offset - self._line_starts[line - 1] + 1)

    def unmasked(self, text: str) -> str:
        """Any part of the text, edited or not, as the user would write it."""
        return unmask_async(text) if self.has_async_masks else text

    def encode(self, text: str, origin: Callable[[int], int]) -> bytes:
        """The file's bytes for an edited `text`; `origin` leads an offset in it back to one in `self.text`."""
        try:
            return encode_source(self.unmasked(text), origin, self.unmasked(self.text), self.data, self.encoding)
        except UnicodeError:
            raise SourceError(self.path, f"the edit cannot be written in its encoding, {self.encoding}") from None

    def runnable(self, text: str, data: bytes) -> bytes:
        """The Python source to execute for an edited `text`, which is saved as `data`. It has the lines of `text`."""
        return data

    def sections(self, text: str, origin: Callable[[int], int]) -> dict[int | None, str]:
        """The code that the user would see after an edit, by cell; a plain file is one section, None."""
        return {None: self.unmasked(text)}


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a FIFO would wait for ever
            raise SourceError(path, NOT_REGULAR)
        check_size(path, status.st_size)
        return path.read_bytes()
    except OSError as error:
        raise SourceError(path, f"cannot be read: {error.strerror}") from None


def check_size(path: Path, size: int) -> None:
    limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SOURCE_BYTES
    if size > limit:
        raise SourceError(path, f"is too large: {size / MEGABYTE:.1f} MB, and the limit is {limit // MEGABYTE} MB")
