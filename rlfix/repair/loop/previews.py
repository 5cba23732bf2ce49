"""A fix as the report shows it: the lines that it changes, and the statements that it moves."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from rlfix.analysis.code.project import Project
from rlfix.repair.rules.result import Moved
from rlfix.repair.rules.rule import Move
from rlfix.sources.text.draft import Edit, splice
from rlfix.sources.text.file import LINE_END

Lines = tuple[str, ...]


def changed_lines(project: Project, edits: Sequence[Edit]) -> tuple[Lines, Lines]:
    """Those that the edits take out, and those that they put in."""
    removed: Lines = ()
    added: Lines = ()
    for path in dict.fromkeys(edit.path for edit in edits):
        draft = project.draft(path)
        old, new = _in_one_file(draft.text, [edit for edit in edits if edit.path == path])
        removed, added = removed + tuple(map(draft.source.unmasked, old)), added + new
    return removed, added


def moved(move: Move) -> Moved:
    module = move.before.module
    numbers = dict.fromkeys(line for x in move.statements for line in range(x.line, x.end_line + 1))
    lines = tuple(module.line(number).rstrip() for number in numbers)
    next_code = module.line(move.before.line).strip()
    return Moved(lines, move.statements[0].position, move.before.position, next_code, move.keep)


def _in_one_file(text: str, edits: list[Edit]) -> tuple[Lines, Lines]:
    start = text.rfind("\n", 0, min(edit.start for edit in edits)) + 1
    end = text.find("\n", max(edit.end for edit in edits)) + 1 or len(text)
    shifted = (Edit(edit.path, edit.start - start, edit.end - start, edit.text) for edit in edits)
    old, new = LINE_END.split(text[start:end]), LINE_END.split(splice(text[start:end], shifted))
    if len(old) == len(new) <= 2:
        return tuple(filter(None, old)), tuple(filter(None, new))
    changes = [change for change in difflib.SequenceMatcher(None, old, new).get_opcodes() if change[0] != "equal"]
    removed = (line for _, first, last, _, _ in changes for line in old[first:last])
    added = (line for _, _, _, first, last in changes for line in new[first:last])
    return tuple(filter(None, removed)), tuple(filter(None, added))
