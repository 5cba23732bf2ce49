"""Rewrites a cell's source in the layout and the escapes of the notebook's own JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from rlfix.sources.notebook.document import CellSource, value_spans
from rlfix.sources.text.file import split_lines

_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Speller:
    """Writes strings with the escapes that the notebook's own code has: `\\u00e9` or `é`, `\\u003c` or `<`."""

    def __init__(self, document: str, cells: list[CellSource]) -> None:
        self._ascii_only = document.isascii() and "\\u" in document
        self._document = document
        self._usual = _escapes_in("".join(document[cell.start : cell.end] for cell in cells))

    def rewritten(self, cell: CellSource, code: str) -> str:
        """The JSON value for a cell's new code. Lines that stay keep their very spelling."""
        old = self._document[cell.start : cell.end]
        if old.startswith('"'):
            return '"' + "".join(self._respelled(split_lines(code), [old])) + '"'
        spans = list(value_spans(old, 0))
        # nbformat also starts an item after a form feed or U+2028; other writers do not.
        lines = code.splitlines(keepends=True) if len(spans) == len(cell.code.splitlines()) else split_lines(code)
        items = [f'"{line}"' for line in self._respelled(lines, [old[start:end] for start, end in spans])]
        if not spans or not items:
            return f"[{', '.join(items)}]"
        opening, closing = old[: spans[0][0]], old[spans[-1][1] :]
        if len(spans) == 1 and len(split_lines(cell.code)) > 1:
            return opening + '"' + "".join(item[1:-1] for item in items) + '"' + closing
        separator = old[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + opening[1:]
        return opening + separator.join(items) + closing

    def _respelled(self, lines: list[str], literals: list[str]) -> Iterator[str]:
        known: dict[str, list[str]] = {}
        for literal in reversed(literals):
            for spelling in reversed(_spelled_lines(literal[1:-1])):
                known.setdefault(json.loads(f'"{spelling}"'), []).append(spelling)
        escapes = self._usual | _escapes_in("".join(literals))
        for line in lines:
            spellings = known.get(line)
            yield spellings.pop() if spellings else "".join(escapes.get(c) or self._plain(c) for c in line)

    def _plain(self, character: str) -> str:
        return json.dumps(character, ensure_ascii=self._ascii_only or bool(_SURROGATE.match(character)))[1:-1]


def _escapes_in(spelled: str) -> dict[str, str]:
    return {json.loads(f'"{escape}"'): escape for escape in dict.fromkeys(_ESCAPE.findall(spelled))}


def _spelled_lines(spelled: str) -> list[str]:
    ends = [match.end() for match in _ESCAPE.finditer(spelled) if match[0].lower() in ("\\n", "\\u000a")]
    return [spelled[start:end] for start, end in zip([0, *ends], [*ends, len(spelled)], strict=True)]
