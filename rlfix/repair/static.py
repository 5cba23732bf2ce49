"""Checks and repairs from the source alone."""

from __future__ import annotations

from rlfix.analysis.project import Project
from rlfix.repair.analysing import Analyser
from rlfix.repair.choices import MAX_PASSES, Accept, Choices
from rlfix.repair.imports import without_unused_imports
from rlfix.repair.result import Proposal, Result, Status


def check(project: Project, analyser: Analyser, with_edits: bool = False) -> Result:
    analyser.refresh(project, None, with_edits)
    return Result(len(analyser.paths), analyser.proposals, errors=analyser.errors, coverage=analyser.coverage)


def repair(project: Project, analyser: Analyser, accept: Accept | None = None) -> Result:
    choices = Choices(analyser.settings.unsafe, accept)
    fixed: list[Proposal] = []
    analyser.refresh(project, None, with_edits=True)
    for _ in range(MAX_PASSES):
        chosen = choices.next_pass(analyser.proposals)
        if not chosen:
            break
        project, made = choices.apply(project, chosen)
        for proposal in made:
            proposal.status = Status.FIXED
        fixed += made
        edited = {edit.path for proposal in made for edit in proposal.edits}
        analyser.refresh(project, edited, with_edits=True)
    project = without_unused_imports(project, analyser.paths)
    findings = fixed + choices.left(analyser.proposals)
    return Result(len(analyser.paths), findings, project.changed(), analyser.errors, coverage=analyser.coverage)
