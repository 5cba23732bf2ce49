"""Sends a result to stdout and stderr, in the format that was asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlfix.analysis.code.project import Project
from rlfix.cli.streams import Stream, err, out
from rlfix.repair.rules.result import Blocker, Result
from rlfix.report import text
from rlfix.report.findings import blocker_lines, error_line
from rlfix.report.safe import as_json, inert
from rlfix.sources.text.file import LINE_END, real_path

if TYPE_CHECKING:
    from rlfix.sources.saving.patch import FilePatch


def print_blockers(blockers: Sequence[Blocker]) -> None:
    err.say([*(line for blocker in blockers for line in blocker_lines(blocker, err.look)), ""])


def print_source(data: bytes) -> None:
    if out.is_terminal:
        out.say(map(inert, LINE_END.split(data.decode(errors="surrogateescape").rstrip("\r\n"))))
    else:
        out.write(data)


def print_result(result: Result, project: Project, job: text.Job, form: str, to: Stream) -> None:
    err.say(error_line(error, err.look) for error in result.errors)
    if form != "text":
        to.say(_for_programs(result, project, form))
        return
    patches = _patches(result)
    if job != "dry-run":
        to.say(text.lines(result, job, patches, to.look))
        return
    if not out.is_terminal:
        out.write(b"".join(patch.diff for patch in patches))
    elif patches:
        from rlfix.report import review

        out.say(review.lines(result, patches, out.look))
    err.say(text.lines(result, job, patches, err.look, fixes_are_shown=out.is_terminal))


def _for_programs(result: Result, project: Project, form: str) -> Iterable[str]:
    if form == "json":
        from rlfix.report.document import document

        return [as_json(document(result, _patches(result)))]
    from rlfix.report.regions import Regions

    if form == "github":
        from rlfix.report.github import commands

        return commands(result, Regions(result, project))
    from rlfix.report.sarif import sarif

    return [as_json(sarif(result, Regions(result, project)))]


def _patches(result: Result) -> list[FilePatch]:
    if not result.drafts:
        return []
    from rlfix.sources.saving.patch import file_patch

    return [file_patch(draft, real_path(Path.cwd())) for draft in result.drafts]
