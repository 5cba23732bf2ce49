"""Reads a pasted error: plain, IPython and Windows tracebacks, and anomaly-mode output."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlfix.analysis.code.module import AnySite, Module
from rlfix.analysis.code.project import Project
from rlfix.analysis.model.trace import Failure

_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")
_PREFIX = re.compile(r"^(?:\[rank\d+\]: ?|\(\w+ pid=\d+\) |> ?)+")  # torchrun, Ray, and quoting
_PLAIN = re.compile(r'^\s*File "(?P<file>[^"]+)", line (?P<line>\d{1,9})')
_IPYTHON = (
    re.compile(r"^\s*File (?P<file>[^\"].*?):(?P<line>\d{1,9})(?:, in .*)?$"),
    re.compile(r"^\s*(?P<file>Cell In ?\[\d+\]|Input In \[\d+\])(?:, line (?P<line>\d{1,9}))?"),
    re.compile(r"^(?P<file>\S.*?\.py|<ipython-input-[^>]*>) in \S.*(?P<line>)$"),
)
_ARROW = re.compile(r"^-*> *(?P<line>\d{1,9}) (?P<code>.*)")
_NOT_CODE = re.compile(r"\s*(\d+\s|\d+$|[~^]+\s*$|$)")  # IPython's numbered context, carets, or nothing
_ERROR = re.compile(r"^\s*(?:[\w.]+\.)?(\w*(?:Error|Exception)): ?(.*)")
_FORWARD = "Traceback of forward call that caused the error"
MAX_LINE = 2000


class UnreadableTraceback(ValueError):
    pass


@dataclass(frozen=True)
class Entry:
    file: str
    line: int
    code: str = ""


@dataclass(frozen=True)
class Pasted:
    error: str
    entries: tuple[Entry, ...]
    paths: tuple[Path, ...] = ()  # the files that it may be about

    def failure(self, project: Project) -> Failure:
        modules = [module for path in self.paths if (module := project.readable(path))]
        return Failure(self.error, tuple(site for entry in self.entries if (site := _locate(entry, modules))))


def read_traceback(text: str, paths: Sequence[Path] = ()) -> Pasted:
    entries: list[Entry] = []
    current, found = entries, None
    for line in map(_cleaned, re.split(r"\r\n|\r|\n", text)):
        if _FORWARD in line:
            current = []  # anomaly mode's frames are of another moment than the failure
        elif "Traceback (most recent call last)" in line:
            current = entries = []
        elif header := _header(line):
            current.append(header)
        elif current and (arrow := _ARROW.match(line)):
            current[-1] = replace(current[-1], line=int(arrow["line"]), code=arrow["code"].strip())
        elif error := _ERROR.match(line):
            # Of chained errors the first is the cause, unless it is only a bare header that a later one completes.
            if found is None or not found.entries:
                found = Pasted(f"{error[1]}: {error[2].strip()}", tuple(entries), tuple(paths))
        elif current and not current[-1].code and line.startswith("  ") and not _NOT_CODE.match(line):
            current[-1] = replace(current[-1], code=line.strip())
    if found is None:
        raise UnreadableTraceback("it holds no line like `RuntimeError: ...`")
    return found


def _cleaned(line: str) -> str:
    plain = _COLOURS.sub("", line[:MAX_LINE])
    return plain if _ARROW.match(plain) and plain.startswith("-") else _PREFIX.sub("", plain)


def _header(line: str) -> Entry | None:
    for pattern in (_PLAIN, *_IPYTHON):
        if match := pattern.match(line):
            return Entry(match["file"], int(match["line"] or 0))
    return None


def _locate(entry: Entry, modules: list[Module]) -> AnySite | None:
    parts = re.split(r"[\\/]", entry.file)
    if {"site-packages", "dist-packages"} & set(parts):
        return None
    is_cell = not entry.file.endswith(".py") or any("ipykernel" in part for part in parts)
    named = modules if is_cell else [module for module in modules if module.path.name == parts[-1]]
    for module in sorted(named, key=lambda module: -_shared_tail(module.path.parts, parts)):
        if line := _line_in(module, entry, trusts_number=not is_cell):
            return module.statement_at(line)
    return None


def _shared_tail(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((count for count, (mine, theirs) in enumerate(pairs) if mine != theirs), len(other))


def _line_in(module: Module, entry: Entry, trusts_number: bool) -> int | None:
    """The line of today's text. The file may have been edited since, so quoted code counts for more than a number."""
    lines = module.draft.source.text.split("\n")
    same = [number for number, line in enumerate(lines, 1) if entry.code and line.split() == entry.code.split()]
    if not same and (entry.code or not trusts_number or not 0 < entry.line <= len(lines)):
        return None
    if len(same) > 1 and not trusts_number:
        return None
    original = min(same, key=lambda number: abs(number - entry.line), default=entry.line)
    start = sum(len(line) + 1 for line in lines[: original - 1])
    indent = len(lines[original - 1]) - len(lines[original - 1].lstrip())
    offset = module.draft.current(start + indent)
    return module.text.count("\n", 0, offset) + 1
