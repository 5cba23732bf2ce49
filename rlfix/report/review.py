"""A patch as a person reviews it: each hunk with its reasons and their evidence, and notebooks as code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rlfix.repair.rules.result import Proposal, Result
from rlfix.report.findings import evidence
from rlfix.report.look import Look
from rlfix.report.safe import shown
from rlfix.sources.saving.patch import FilePatch
from rlfix.sources.text.file import Position

Touch = tuple[Position, Proposal]


def lines(result: Result, patches: Sequence[FilePatch], look: Look) -> Iterator[str]:
    touches = _touches(result)
    for patch in patches:
        for cell, hunks in groupby(patch.hunks, key=lambda hunk: hunk.cell):
            yield look.line((shown(patch.path) + (f" (cell {cell})" if cell else ""), "strong"))
            here = touches.get((patch.path, cell), [])
            for hunk in hunks:
                last = hunk.line + len(hunk.lines) - len(hunk.added)
                yield look.line((hunk.header, "faint"))
                yield from _reasons([fix for at, fix in here if hunk.line <= at.line <= last], look)
                yield from look.diff(hunk.lines)
                yield ""


def _touches(result: Result) -> dict[tuple[Path, int | None], list[Touch]]:
    """Where in the user's files each fix edits, which need not be where its finding stands."""
    owners = {id(edit): fix for fix in result.fixed for edit in fix.edits}
    touches: dict[tuple[Path, int | None], list[Touch]] = {}
    for draft in result.drafts:
        for edit, below in draft.history():
            if fix := owners.get(id(edit)):
                position = below.position(edit.start)
                touches.setdefault((draft.path, position.cell), []).append((position, fix))
    return touches


def _reasons(fixes: list[Proposal], look: Look) -> Iterator[str]:
    if not fixes:
        yield from look.prose("The imports follow the other edits.", lead=("# ", "faint"))
    fixes.sort(key=lambda fix: (fix.rule.modernises, fix.position.line))
    for code, name, message, why in dict.fromkeys((x.code, x.rule.name, x.message, evidence(x)) for x in fixes):
        yield from look.prose((f"{code} {name}", "name"), f": {message}", (f" {why}", "faint"), lead=("# ", "faint"))
