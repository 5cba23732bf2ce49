"""Indents the lines of edited or moved code. A line that begins within a string is never touched."""

from __future__ import annotations

import io
import tokenize
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_BREAKS = (tokenize.NL, tokenize.NEWLINE, tokenize.COMMENT)


class _Continuation(NamedTuple):
    """A line within brackets. Lines and columns count from 0."""

    line: int
    bracket_line: int
    aligned_at: int | None  # the column after its bracket, unless that ends its line


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, this breaks only where Python does."""
    return io.StringIO(text, newline="").readlines()


def _tokens(text: str) -> list[tokenize.TokenInfo]:
    """In brackets, so that any indentation will do. The tokens' lines count from 1, and the first is a column off."""
    return list(tokenize.generate_tokens(io.StringIO(f"({text}\n)", newline=None).readline))


def reindented(statements: str, old: str, new: str) -> str:
    """Whole lines that are indented by `old`, indented by `new` instead."""
    in_strings = {line for token in _tokens(statements) for line in range(token.start[0], token.end[0])}
    return "".join(
        new + line.removeprefix(old) if line.startswith(old) and line.strip() and number not in in_strings else line
        for number, line in enumerate(_lines(statements))
    )


def realigned(old: str, new: str, column: int) -> str:
    """`new` replaces `old`, which starts at `column`. Lines that were aligned with a bracket move as it has."""
    if "\n" not in new:
        return new
    before, after = list(_continuations(old, column)), list(_continuations(new, column))
    if len(before) != len(after):
        return new
    lines, shifts = _lines(new), dict[int, int]()
    for was, now in zip(before, after, strict=True):
        code = lines[now.line].lstrip(" ")
        indent, shift = len(lines[now.line]) - len(code), shifts.get(now.bracket_line, 0)
        if was.aligned_at is not None and now.aligned_at is not None and indent >= was.aligned_at:
            shift += now.aligned_at - was.aligned_at
        if code.strip() and not code.startswith("\t"):
            shifts[now.line] = shift
            lines[now.line] = " " * (indent + shift) + code
    return "".join(lines)


def _continuations(text: str, column: int) -> Iterator[_Continuation]:
    brackets: list[tuple[int, int | None]] = []
    for token, following in pairwise(_tokens(text)):
        line, end = token.end[0] - 1, token.end[1]
        if token.type == tokenize.OP and token.string in _OPENING:
            aligned_at = end if line else column + end - 1
            brackets.append((line, None if following.type in _BREAKS else aligned_at))
        elif token.type == tokenize.OP and token.string in _CLOSING:
            brackets.pop()
        elif token.type == tokenize.NL and line + 1 < len(_lines(text)):
            yield _Continuation(line + 1, *brackets[-1])
