"""A notebook as one Python module, and the way back from that module, edited, to its cells."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from rlfix.sources.notebook.document import CellSource, code_cells, document_of
from rlfix.sources.notebook.magics import PYTHON_CELL_MAGICS, Masks, cell_magic, margin_of, with_margin, without_margin
from rlfix.sources.notebook.spelling import Speller
from rlfix.sources.text.file import MAX_SOURCE_BYTES, MEGABYTE, Position, SourceError, SourceFile, split_lines
from rlfix.sources.text.keywords import ASYNC_MASK, mask_async
from rlfix.sources.text.parsing import parse

# An empty line follows each cell, so that the end of one cell and the start of the next are different places.
_SEPARATOR = "\n"


@dataclass(frozen=True)
class Cell:
    source: CellSource
    start: int  # in the notebook's text
    end: int  # where its separator stands
    is_python: bool
    margin: str  # taken off its lines in the notebook's text


@dataclass(frozen=True)
class Notebook(SourceFile):
    cells: tuple[Cell, ...] = ()
    masks: Masks = field(default_factory=lambda: Masks(""), compare=False)

    def position(self, offset: int) -> Position:
        place = super().position(offset)
        if not self.cells:
            return place
        cell = self.cells[bisect.bisect_right(self.cells, offset, key=lambda cell: cell.start) - 1]
        line = place.line - super().position(cell.start).line + 1
        return Position(self.path, line, place.column + len(cell.margin), cell.source.number)

    def runnable(self, text: str, data: bytes) -> bytes:
        text = self.unmasked(text)
        # Jupyter pays no heed to a `coding:` comment, and Python would.
        head = "".join(split_lines(text)[:2])
        return (re.sub(r"(?m)^([ \t\f]*#.*coding)[:=]", r"\1 ", head) + text[len(head) :]).encode()

    def encode(self, text: str, origin: Callable[[int], int]) -> bytes:
        document, codes = document_of(self.path, self.data), self.sections(text, origin)
        sources = [cell.source for cell in self.cells]
        speller, parts, done = Speller(document, sources), [], 0
        for source in sources:
            if codes[source.number] != source.code:
                parts += [document[done : source.start], speller.rewritten(source, codes[source.number])]
                done = source.end
        return ("".join(parts) + document[done:]).encode()

    def sections(self, text: str, origin: Callable[[int], int]) -> dict[int | None, str]:
        shares = self._share_out(split_lines(self.unmasked(text)), origin)
        self._move_code_to_python_cells(shares)
        return {cell.source.number: self._code(cell, lines) for cell, lines in zip(self.cells, shares, strict=True)}

    def _share_out(self, lines: list[str], origin: Callable[[int], int]) -> list[list[str]]:
        origins = [origin(offset) for offset in accumulate(map(len, lines[:-1]), initial=0)][: len(lines)]
        # What was inserted in front of a separator has the separator's origin too, so the last such line is it.
        empty = {origins[index]: index for index, line in enumerate(lines) if line == _SEPARATOR}
        shares, first = [], 0
        for cell in self.cells:
            last = empty.get(cell.end, -1)
            if last >= first:
                following = last + 1
            else:  # an edit took the separator with it
                later = (index for index in range(first, len(lines)) if origins[index] > cell.end)
                following = last = next(later, len(lines))
            shares.append(lines[first:last])
            first = following
        if shares:
            shares[-1] += lines[first:]
        return shares

    def _move_code_to_python_cells(self, shares: list[list[str]]) -> None:
        """An import put at the top of the module must not land in a `%%bash` cell."""
        carried: list[str] = []
        for cell, lines in zip(self.cells, shares, strict=True):
            if cell.is_python:
                lines[:0], carried = carried, []
            else:
                carried += [line for line in lines if not self.masks.is_mask(line)]
                lines[:] = filter(self.masks.is_mask, lines)
        if carried:
            python = [lines for cell, lines in zip(self.cells, shares, strict=True) if cell.is_python]
            if not python:
                raise SourceError(self.path, "has no Python cell that could take the edit")
            python[-1] += carried

    def _code(self, cell: Cell, masked: list[str]) -> str:
        old, lines = cell.source.code, [self.masks.restore(line) for line in masked]
        if cell_magic(old) is not None and cell_magic("".join(lines)) is None:  # it works only as the first line
            lines.sort(key=lambda line: not line.lstrip().startswith("%%"))
        code = with_margin(lines, cell.margin)
        if old.endswith("\n"):
            return code
        return code.removesuffix("\n") if old.endswith("\r") else re.sub(r"\r?\n\Z", "", code)


def decode_notebook(path: Path, data: bytes) -> Notebook:
    sources = code_cells(path, document_of(path, data))
    everything = "\n".join(source.code for source in sources)
    if len(everything) > MAX_SOURCE_BYTES:
        raise SourceError(path, f"is too large: the limit for its code is {MAX_SOURCE_BYTES // MEGABYTE} MB")
    masks, may_mask_async = Masks(everything), ASYNC_MASK not in everything
    parts, cells, skipped, start, has_code = [], [], [], 0, False
    for source in sources:
        code = source.code + "\n" if source.code and not source.code.endswith("\n") else source.code
        is_python = cell_magic(code) in (None, *PYTHON_CELL_MAGICS)
        margin = margin_of(code)
        if is_python:
            text = masks.hide_magics(without_margin(code, margin), hide_future=has_code)
            text = mask_async(text) if may_mask_async else text
            try:
                has_code = bool(parse(path, text).body) or has_code
            except SourceError as error:
                skipped.append(SourceError(path, f"cell {source.number} is left out: {error.cause}"))
                is_python = False
        if not is_python:
            text, margin = masks.hide_all(code), ""
        parts += [text, _SEPARATOR]
        cells.append(Cell(source, start, start + len(text), is_python, margin))
        start += len(text) + len(_SEPARATOR)
    text = "".join(parts)
    return Notebook(
        path, data, text, "utf-8", may_mask_async and ASYNC_MASK in text, tuple(skipped), tuple(cells), masks
    )
