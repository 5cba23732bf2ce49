"""A notebook's JSON: its language, its code cells, and where each cell's source stands in it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlfix.sources.text.file import SourceError, read_bytes

_DECODER = json.JSONDecoder()
_BETWEEN_VALUES = re.compile(r"[ \t\r\n,:]*")
_PYTHON_KERNEL = re.compile(rb'"kernelspec":\s*\{[^{}]*"language":\s*"python"')
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class CellSource:
    number: int  # among all cells, from 1
    start: int  # of its JSON value in the document
    end: int
    code: str


def has_foreign_kernel(path: Path) -> bool:
    """False for a notebook that cannot be read, so that it is named with its cause later."""
    try:
        with path.open("rb") as file:  # Jupyter writes the kernel last, which saves reading the images
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            if _PYTHON_KERNEL.search(file.read()):
                return False
        return _foreign_language(_loaded(path, document_of(path, read_bytes(path)))) is not None
    except (OSError, SourceError):
        return False


def document_of(path: Path, data: bytes) -> str:
    """The JSON text. A byte order mark stays in it, so that it is written back."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        problem = "is cut off" if error.reason == "unexpected end of data" else "is not in the encoding UTF-8"
        raise SourceError(path, f"is not a valid notebook: it {problem}") from None


def _loaded(path: Path, document: str) -> dict[str, Any]:
    try:
        notebook = json.loads(document.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise SourceError(path, f"is not a valid notebook: {_json_problem(error)}", error.lineno) from None
    except (RecursionError, MemoryError, ValueError):
        raise SourceError(path, "is not a valid notebook: its JSON is too large or nested too deeply") from None
    if not isinstance(notebook, dict):
        raise SourceError(path, "is not a valid notebook: its JSON is no object")
    return notebook


def _json_problem(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty"
    if rest.startswith("<<<<<<<"):
        return "its JSON holds a merge conflict"
    if error.doc.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if error.msg.startswith("Unterminated") or (re.fullmatch(r"[\w.+\\-]*\s*", rest) and error.msg != "Extra data"):
        return "its JSON is cut off"
    return f"its JSON is malformed ({error.msg})"


def _foreign_language(notebook: dict[str, Any]) -> str | None:
    metadata = notebook.get("metadata")
    for section, key in (("kernelspec", "language"), ("language_info", "name")):
        part = metadata.get(section) if isinstance(metadata, dict) else None
        if isinstance(part, dict) and isinstance(language := part.get(key), str) and language:
            return None if "python" in language.lower() else language
    return None


def code_cells(path: Path, document: str) -> list[CellSource]:
    notebook = _loaded(path, document)
    if language := _foreign_language(notebook):
        raise SourceError(path, f"is a notebook in {language[:40]!r}, not in Python")
    if "worksheets" in notebook and "cells" not in notebook:
        raise SourceError(path, "is in notebook format 3 or older; run `jupyter nbconvert --to notebook --inplace`")
    cells = notebook.get("cells")
    if not isinstance(cells, list) or not all(isinstance(cell, dict) for cell in cells):
        raise SourceError(path, "is not a valid notebook: it has no list of cells")
    found = []
    places = value_spans(document, _members(document, document.index("{"))["cells"][0])
    for number, (cell, (start, _)) in enumerate(zip(cells, places, strict=True), 1):
        if cell.get("cell_type") == "code" and "source" in cell:
            source = cell["source"]
            parts = source if isinstance(source, list) else [source]
            if not all(isinstance(part, str) for part in parts):
                raise SourceError(path, f"is not a valid notebook: the source of cell {number} is not text")
            found.append(CellSource(number, *_members(document, start)["source"], "".join(parts)))
    return found


def value_spans(document: str, opening: int) -> Iterator[tuple[int, int]]:
    """The spans of an array's items, or of an object's keys and values in turn. The JSON is known to be valid."""
    end = opening + 1
    while document[start := next(_BETWEEN_VALUES.finditer(document, end)).end()] not in "]}":
        end = _DECODER.raw_decode(document, start)[1]
        yield start, end


def _members(document: str, opening: int) -> dict[str, tuple[int, int]]:
    spans = value_spans(document, opening)
    return {json.loads(document[start:end]): next(spans) for start, end in spans}
