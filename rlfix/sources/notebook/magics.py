"""Turns a notebook cell into plain Python with as many lines, and back."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rlfix.sources.text.file import split_lines

PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "debug", "memit", "wandb"}

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
# The only quotes are those of a simple key, or `print("a = %d" % a)` would pass for an assignment.
_TARGETS = r"""[\w.*(\[](?:\[["'][\w ]*["']\]|[\w.,:*()\[\] \t])*=[ \t]*"""
_ASSIGNED_MAGIC = re.compile(rf"({_TARGETS})[!%]")
_MAGIC = re.compile(r"[%!?]|[\w.*()\[\]-]+\?\??\s*$")
# IPython takes these without their `%`. `mv /= 2` and `env .reset()` are Python; a lone name does nothing either way.
_COMMANDS = "pip3?|conda|mamba|uv|cd|ls|ll|cat|mkdir|rmdir|rm|cp|mv|env|run|matplotlib|load_ext|tensorboard"
_GOES_ON_AS_PYTHON = r"[-/]+=|\.\w|(?:if|in|is|not|and|or)\s"
_AUTOMAGIC = re.compile(rf"""(?:{_COMMANDS})[ \t]+(?!{_GOES_ON_AS_PYTHON})[-\w~./$"']|(?:ls|pwd)\s*$""")
_FUTURE_IMPORT = re.compile(r"from\s+__future__\s+import\s+[\w\s,]+(?:#.*)?$")
_TOKEN = re.compile(r"""\\(?:\r\n|.)|'''|\"\"\"|["'#()\[\]{}]""", re.DOTALL)
# The masks are as long as `%time `, so what is timed stays where it is, and is repaired.
_TIME, _TIME_MASK, _ASSIGNED_TIME_MASK = "%time ", "0o00; ", "\t \t \t "
_TIMED = re.compile(rf"({_TARGETS})?{_TIME} *(?!(?:for|while|with|if|try|def|class|async)\b)[\w(\[]")


def cell_magic(code: str) -> str | None:
    return match[1] if (match := _CELL_MAGIC.match(code)) else None


def margin_of(code: str) -> str:
    """The indentation that all lines share, which IPython takes off before it runs a cell."""
    indents = [line.removesuffix(line.lstrip(" \t")) for line in split_lines(code) if _takes_margin(line)]
    shortest = min(indents, key=len, default="")
    return shortest if all(indent.startswith(shortest) for indent in indents) else ""


def without_margin(code: str, margin: str) -> str:
    return "".join(line.removeprefix(margin) if _takes_margin(line) else line for line in split_lines(code))


def with_margin(lines: Iterable[str], margin: str) -> str:
    return "".join(margin + line if _takes_margin(line) else line for line in lines)


def _takes_margin(line: str) -> bool:
    """The body of a cell magic is a cell of its own, and may be indented under it."""
    return bool(line.strip()) and cell_magic(line) is None


class Masks:
    """The lines that one notebook's text hides. Each mask ends in a numbered comment, so edits may move it."""

    def __init__(self, code: str) -> None:
        self._tag = "# notebook line "
        while self._tag in code:
            self._tag += "~"
        self._mask = re.compile(rf"([ \t]*).*{self._tag}(\d+)")
        self._keeps_timed = _TIME_MASK not in code and _ASSIGNED_TIME_MASK not in code
        self._hidden: list[str] = []

    def hide_all(self, code: str) -> str:
        return "".join(map(self._hide, split_lines(code)))

    def hide_magics(self, code: str, hide_future: bool) -> str:
        """`hide_future`: a cell may start with `from __future__`, but the middle of a module may not."""
        lines, statement, magic_goes_on = [], _Statement(), False
        for line in split_lines(code):
            bare = line.lstrip(" \t")
            indent = line[: len(line) - len(bare)]
            if magic_goes_on:
                masked = self._hide(line)
            elif statement.is_open:
                masked = line
            elif self._keeps_timed and (timed := _TIMED.match(bare)):
                masked = line.replace(_TIME, _ASSIGNED_TIME_MASK if timed[1] else _TIME_MASK, 1)
            elif assigned := _ASSIGNED_MAGIC.match(bare):
                masked = indent + self._hide(bare, f'{assigned[1]}"".splitlines()  ')
            elif bare.startswith("%%"):
                masked = self._hide(line)
            elif _MAGIC.match(bare) or _AUTOMAGIC.match(line) or (hide_future and _FUTURE_IMPORT.match(line)):
                masked = indent + self._hide(bare, "pass  " if indent else "")
            else:
                masked = line
            magic_goes_on = self.is_mask(masked) and line.rstrip("\r\n").endswith("\\")
            statement.read(masked)
            lines.append(masked)
        return "".join(lines)

    def is_mask(self, line: str) -> bool:
        return self._tag in line

    def restore(self, line: str) -> str:
        if self.is_mask(line) and (match := self._mask.match(line)):
            return match[1] + self._hidden[int(match[2])] + line[match.end() :]
        if self._keeps_timed and line.lstrip(" \t").startswith(_TIME_MASK):
            return line.replace(_TIME_MASK, _TIME, 1)
        if self._keeps_timed and re.match(rf"[ \t]*{_TARGETS}{_ASSIGNED_TIME_MASK}", line):
            return line.replace(_ASSIGNED_TIME_MASK, _TIME, 1)
        return line

    def _hide(self, line: str, stand_in: str = "") -> str:
        content = line.rstrip("\r\n")
        self._hidden.append(content)
        return f"{stand_in}{self._tag}{len(self._hidden) - 1}{line[len(content) :]}"


class _Statement:
    """Follows strings and brackets from line to line: inside them, a leading `%` or `!=` is Python's."""

    def __init__(self) -> None:
        self._quote, self._depth, self._continued = "", 0, False

    @property
    def is_open(self) -> bool:
        return bool(self._quote or self._depth > 0 or self._continued)

    def read(self, line: str) -> None:
        self._continued, offset = False, 0
        while match := _TOKEN.search(line, offset):
            token, offset = match[0], match.end()
            if token[0] == "\\":
                self._continued = token[1] in "\r\n"
            elif self._quote:
                if token.startswith(self._quote):
                    self._quote, offset = "", match.start() + len(self._quote)
            elif token == "#":
                break
            elif token[0] in "\"'":
                self._quote = token
            else:
                self._depth += 1 if token in "([{" else -1
