"""Renders edits as a patch that `git apply` takes, and reads its files, hunks and counts back."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfix.sources.saving.matching import LineMatcher
from rlfix.sources.text.draft import Draft

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Hunk:
    """Of the code as the user sees it, which in a notebook is not the file's JSON."""

    header: str
    lines: tuple[str, ...]  # each opens with a sign or a space, and has no line end
    line: int
    cell: int | None = None  # in a notebook; `line` then counts within it

    @property
    def removed(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] == "-"]

    @property
    def added(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] == "+"]


@dataclass(frozen=True)
class FilePatch:
    path: Path
    diff: bytes  # of the file as it is on disk
    hunks: tuple[Hunk, ...]

    @property
    def removed(self) -> int:
        return sum(len(hunk.removed) for hunk in self.hunks)

    @property
    def added(self) -> int:
        return sum(len(hunk.added) for hunk in self.hunks)


def file_patch(draft: Draft, folder: Path) -> FilePatch:
    name = _header_name(draft.path, folder)
    # No `diff --git` header: with one, git skips the patch silently in a subfolder.
    header = b"--- %s\n+++ %s\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))
    body = b"".join(_unified(_LINE.findall(draft.source.data), _LINE.findall(draft.data)))
    return FilePatch(draft.path, header + body if body else b"", tuple(_hunks(draft)))


def _hunks(draft: Draft) -> Iterator[Hunk]:
    from unidiff.patch import PatchSet

    before = draft.source.sections(draft.source.text, lambda offset: offset)
    for cell, code in draft.source.sections(draft.text, draft.origin).items():
        if code != before[cell]:
            diff = [line.decode() for line in _unified(_code_lines(before[cell]), _code_lines(code))]
            headers = (line[:-1] for line in diff if line.startswith("@@"))
            [parsed] = PatchSet(["--- a\n", "+++ a\n", *diff])
            for header, hunk in zip(headers, parsed, strict=True):
                yield Hunk(header, tuple(str(line)[:-1] for line in hunk), hunk.source_start, cell)


def _code_lines(code: str) -> list[bytes]:
    return [line + b"\n" for line in code.encode(errors="backslashreplace").splitlines()]


def _header_name(path: Path, folder: Path) -> bytes:
    # git refuses `../`, so a file outside the folder is named from the folder that holds both.
    base = Path(os.path.commonpath([path, folder]))
    return os.fsencode(path.relative_to(base).as_posix())


def _quoted(name: bytes) -> bytes:
    if not re.search(rb'[\x00-\x1f"\\\x7f-\xff]', name):
        return name + b"\t" * (b" " in name)
    return b'"' + re.sub(rb'[\x00-\x1f"\\\x7f-\xff]', lambda match: b"\\%03o" % match[0][0], name) + b'"'


def _unified(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[bytes]:
    for group in LineMatcher(old, new).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
        for kind, start, end, new_start, new_end in group:
            if kind == "equal":
                lines = [b" " + line for line in old[start:end]]
            else:
                lines = [b"-" + line for line in old[start:end]] + [b"+" + line for line in new[new_start:new_end]]
            yield from (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)
