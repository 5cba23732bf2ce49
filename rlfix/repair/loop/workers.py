"""Shares the analysis out, over several cores where that pays. How it is shared out changes no finding."""

from __future__ import annotations

import gc
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rlfix.analysis.code.importers import Importers
from rlfix.analysis.code.module import Module
from rlfix.analysis.code.project import Project
from rlfix.analysis.facts import Facts
from rlfix.analysis.queries.coverage import Uncovered, in_order, uncovered
from rlfix.repair.evidence.tracebacks import Pasted
from rlfix.repair.loop.proposals import propose
from rlfix.repair.rules.result import Proposal
from rlfix.repair.rules.settings import Settings
from rlfix.sources.text.draft import Draft
from rlfix.sources.text.file import SourceError

WORTH_WORKERS = 24  # files; fewer are done before a worker has started
KEPT_CHARACTERS = 3_000_000  # of source, whose trees and traces a process keeps for the groups that import them
Unit = tuple[Path, ...]  # files that serve the same programs, and are judged together
Group = tuple[Unit, ...]  # units that share traces
Progress = Callable[[int, int], None]


@dataclass
class Found:
    proposals: list[Proposal] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)
    coverage: list[Uncovered] = field(default_factory=list)


@dataclass
class Pass:
    """What a worker is given, once. Trees pickle slower than they parse, so it reads for itself."""

    root: Path
    drafts: tuple[Draft, ...]
    importers: Importers
    editable: frozenset[Path]
    settings: Settings
    with_edits: bool
    pasted: Pasted | None
    project: Project | None = None

    def analyse(self, group: Group) -> Found:
        project, found = self._project(), Found()
        for unit in group:
            named = self.editable.intersection(unit)
            modules, errors = _read(project, unit)
            facts = Facts(project, modules, self.pasted.failure(project) if self.pasted else None)
            proposals, crashes = propose(facts, self.settings.rules, self.settings, self.editable, self.with_edits)
            found.proposals += [proposal for proposal in proposals if proposal.position.path in named]
            found.errors += [error for error in errors + crashes if error.path in named]
            found.coverage += uncovered(facts, self.editable)
        return found

    def _project(self) -> Project:
        if self.project and self.project.parsed_characters > KEPT_CHARACTERS:
            self.project = None
            gc.collect()
        if self.project is None:
            self.project = Project(self.root, self.drafts, self.importers)
        return self.project


def _read(project: Project, unit: Unit) -> tuple[list[Module], list[SourceError]]:
    modules: list[Module] = []
    errors: list[SourceError] = []
    for path in unit:
        try:
            modules.append(project.module(path))
            errors += modules[-1].draft.source.skipped
        except SourceError as error:
            errors.append(error)
    return modules, errors


_workers_pass: list[Pass] = []


def _start_worker(given: Pass) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    gc.disable()
    _workers_pass.append(given)


def _analyse_in_worker(group: Group) -> Found:
    return _tidily(_workers_pass[0], group)


def _tidily(current: Pass, group: Group) -> Found:
    found = current.analyse(group)
    gc.collect(0)  # the group's traces are garbage now; the trees that survive are not looked at again
    return found


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Trees are millions of objects that all stay alive, so looking for garbage among them would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def groups(importers: Importers, paths: Sequence[Path]) -> list[Group]:
    """Units that some program uses both of are in one group, so that it is followed once."""
    by_root: dict[Path, list[Unit]] = {}
    for unit in importers.units(sorted(paths)):
        joined = {id(units): units for root in importers.roots(unit[0]) if (units := by_root.get(root))}
        merged = [*(other for units in joined.values() for other in units), unit]
        by_root.update((root, merged) for member in merged for root in importers.roots(member[0]))
    return sorted({tuple(units) for units in by_root.values()})


class Analyser:
    def __init__(
        self, paths: Sequence[Path], settings: Settings, pasted: Pasted | None, progress: Progress | None
    ) -> None:
        self.paths, self.settings, self.pasted, self.progress = frozenset(paths), settings, pasted, progress
        self.found: dict[Group, Found] = {}

    @_without_collecting()
    def refresh(self, project: Project, edited: set[Path] | None, with_edits: bool) -> None:
        """Analyses all that the `edited` files bear on; at first, everything."""
        importers = project.importers(self.paths)
        if edited is None:
            stale = groups(importers, list(self.paths))
        else:
            stale = [group for group in self.found if any(not edited.isdisjoint(unit) for unit in group)]
        drafts = tuple(draft for draft in project.drafts.values() if draft.layers)
        current = Pass(project.root, drafts, importers, self.paths, self.settings, with_edits, self.pasted)
        done, total = 0, sum(map(self._named_in, stale))
        for group, found in zip(stale, self._results(current, project, stale), strict=True):
            self.found[group] = found
            done += self._named_in(group)
            if self.progress:
                self.progress(done, total)

    def _named_in(self, group: Group) -> int:
        return sum(path in self.paths for unit in group for path in unit)

    def _results(self, current: Pass, project: Project, stale: Sequence[Group]) -> Iterator[Found]:
        if len(self.paths) <= WORTH_WORKERS:
            current.drafts = tuple(project.drafts.values())  # with any source that is not on disk
            current.project = project
            yield from map(current.analyse, stale)
        elif self.settings.jobs == 1 or len(stale) == 1:
            yield from (_tidily(current, group) for group in stale)
        else:
            from concurrent.futures import ProcessPoolExecutor

            workers = min(self.settings.jobs, len(stale))
            with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(current,)) as pool:
                yield from pool.map(_analyse_in_worker, stale)

    @property
    def proposals(self) -> list[Proposal]:
        return list({x.key: x for found in self.found.values() for x in found.proposals}.values())

    @property
    def errors(self) -> list[SourceError]:
        return [error for found in self.found.values() for error in found.errors]

    @property
    def coverage(self) -> list[Uncovered]:
        return in_order(gap for found in self.found.values() for gap in found.coverage)
